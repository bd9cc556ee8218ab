"""Several samples a prompt from a local or a served model, with the settings that shaped them."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Unpack

import numpy as np

from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError, require_count
from evalcore.metrics.examples import as_ids
from evalcore.metrics.text.samples import Samples, as_list
from evalcore.models.cache import OutputCache
from evalcore.models.distributed import World, torchrun_world
from evalcore.models.language.causal_lm import CausalLM, LoadOptions, as_causal_lm, evaluating
from evalcore.models.language.decoding import Decoding, prompt_setting, sample_seeds
from evalcore.models.language.stepping import Stepper
from evalcore.models.language.tokenization import render_chat
from evalcore.models.loading import require_torch, require_transformers
from evalcore.models.served.drawing import Prompting, draw_served
from evalcore.models.served.endpoint import Endpoint
from evalcore.protocol import digest


class _Request(NamedTuple):
    """One sample to draw. Its seed alone decides it, whatever else is in its batch."""

    tokens: tuple[int, ...]
    seed: int


class _Reply(NamedTuple):
    """A sample, or None if the model's logits were not numbers, and whether it ended before the limit."""

    text: str | None
    finished: bool


def draw_samples(
    model: Any,
    prompts: Iterable[str],
    *,
    tokenizer: Any = None,
    samples: int = 5,
    prompt_ids: Iterable[object] | None = None,
    expected: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    slices: Iterable[object] | None = None,
    dataset: str | None = None,
    system_prompt: str | None = None,
    chat_template: bool | None = None,
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    max_new_tokens: int = 128,
    stop: str | Sequence[str] = (),
    seed: int = 0,
    batch_size: int = 32,
    distributed: bool = False,
    progress: Progress = silent,
    **loading: Unpack[LoadOptions],
) -> Samples:
    """Draw `samples` answers to each prompt. The lists are those of Samples, with one entry a prompt.

    A sample depends on its prompt, its number and the seed, and not on batching or order. A named model's
    samples are kept in the cache folder, so an interrupted run resumes, and nothing is drawn twice.

    Args:
        model: A hub name, a folder, an Endpoint, or a Hugging Face model, which then needs `tokenizer`.
        chat_template: Whether to use the model's chat template; by default, if it has one. Without it, the
            system prompt and an empty line go before each prompt.
        temperature: 0 always takes the likeliest token.
        stop: A sample ends before the first of these texts.
        distributed: Share the work between torchrun's processes, which must all call this alike. Rank 0 gets
            the Samples, and the others get ones whose outputs are None. Only rank 0 asks an Endpoint.
        revision, device, dtype, trust_remote_code: How a named model is loaded.
    """
    decoding = Decoding(
        temperature, top_p, top_k, max_new_tokens, (stop,) if isinstance(stop, str) else tuple(stop)
    )
    samples, batch_size = require_count(samples, name="samples"), require_count(batch_size, name="batch_size")
    texts = as_ids(prompts, name="prompts")
    given = {"prompt_ids": prompt_ids, "expected": expected, "groups": groups, "slices": slices}
    columns: dict[str, Any] = {
        name: _repeated(as_list(values, name=name), samples, name=name, count=len(texts))
        for name, values in {"prompts": texts, **given}.items()
        if values is not None
    }
    Samples(**columns)  # refuses bad lists before the slow part

    if isinstance(model, Endpoint):
        if given_too := [*loading, *(["tokenizer"] if tokenizer is not None else [])]:
            raise EvalcoreError(f"{min(given_too)} is for a local model, but {model.model} is served.")
        if distributed and os.environ.get("RANK", "0") != "0":  # There is nothing to gather, so no torch.
            return Samples(**columns, dataset=dataset)
        prompting = Prompting(system_prompt or None, chat_template)
        return draw_served(model, columns, prompting, decoding, dataset=dataset, seed=seed, progress=progress)

    lm = as_causal_lm(model, tokenizer, loading)
    if chat_template and not lm.tokenizer.chat_template:
        raise EvalcoreError(f"{lm.setting.label} has no chat template, so it cannot be prompted as a chat.")
    own_format = chat_template is None or bool(chat_template)
    templated = own_format and bool(lm.tokenizer.chat_template)
    tokens = {text: _encode(lm.tokenizer, text, system_prompt, templated) for text in texts}
    seeds = sample_seeds(columns["prompts"], seed)
    requests = [_Request(tokens[text], own) for text, own in zip(columns["prompts"], seeds, strict=True)]
    room = lm.longest_prompt(max_new_tokens)
    fitting = [request for request in requests if 0 < len(request.tokens) <= room]
    if not fitting:
        raise EvalcoreError(
            f"No prompt leaves room for {max_new_tokens:,} new tokens in the context of {lm.setting.label}."
        )
    with evaluating(lm.model), torchrun_world(distributed) as world:
        replies = _replies(lm, fitting, decoding, batch_size, progress, world)
    return Samples(
        [replies[each].text if each in replies else None for each in requests] if world.leads else None,
        **columns,
        dataset=dataset,
        model=lm.setting,
        prompt=prompt_setting(system_prompt or None, own_format=own_format, templated=templated),
        sampling=decoding.settings(),
        seed=seed,
        notes=_notes(list(replies.values()), unfit=len(requests) - len(fitting), limit=max_new_tokens),
    )


def _repeated(values: list[Any], times: int, *, name: str, count: int) -> list[Any]:
    if len(values) != count:
        raise EvalcoreError(f"{name} has {len(values):,} entries, but there are {counted(count, 'prompt')}.")
    return [value for value in values for _ in range(times)]


def _encode(tokenizer: Any, text: str, system_prompt: str | None, templated: bool) -> tuple[int, ...]:
    if not templated:
        return tuple(tokenizer.encode(f"{system_prompt}\n\n{text}" if system_prompt else text, verbose=False))
    # The template has already placed any special tokens.
    rendered = render_chat(tokenizer, text, system_prompt)
    return tuple(tokenizer.encode(rendered, add_special_tokens=False, verbose=False))


def _replies(
    lm: CausalLM,
    requests: Sequence[_Request],
    decoding: Decoding,
    batch_size: int,
    progress: Progress,
    world: World,
) -> dict[_Request, _Reply]:
    """Every request's reply on the leader, and none on the others."""
    source = json.dumps([lm.cache_key, sorted(eos_ids(lm)), decoding.settings()])
    keys = {request: digest(json.dumps(request)) for request in requests}
    # Longest first, so that a batch too large for the device fails at once.
    ordered = sorted(requests, key=lambda request: (-len(request.tokens), request.tokens))
    # They are shared out before the cache is read, in which each process may find other things.
    batches = world.share([ordered[at : at + batch_size] for at in range(0, len(ordered), batch_size)])
    own = [request for batch in batches for request in batch]
    with OutputCache("samples", lm.cache_key and digest(source)) as cache:
        replies = {
            request: _Reply(*json.loads(saved)) for request in own if (saved := cache.get(keys[request]))
        }
        waiting = [request for request in own if request not in replies]
        stepper = Stepper(lm.model, decoding.max_new_tokens)
        for start in range(0, len(waiting), batch_size):
            progress("Sampling", len(own) - len(waiting) + start, len(own))
            batch = waiting[start : start + batch_size]
            for _, alike in groupby(batch, lambda request: stepper.group(len(request.tokens))):
                group = list(alike)
                replies |= zip(group, _generate(lm, stepper, group, decoding), strict=True)
            cache.put({keys[request]: json.dumps(replies[request]).encode() for request in batch})
    progress("Sampling", len(own), len(own))
    return {request: reply for shard in world.gather(replies) or () for request, reply in shard.items()}


def _notes(replies: Sequence[_Reply], *, unfit: int, limit: int) -> list[str]:
    causes = {
        f"cut off at the limit of {counted(limit, 'new token')}": sum(
            not reply.finished for reply in replies
        ),
        "not drawn, as the prompt was empty or too long for the model": unfit,
        "lost to logits that were not numbers": sum(reply.text is None for reply in replies),
    }
    return [f"{counted(count, 'sample')} {cause}." for cause, count in causes.items() if count]


def _generate(
    lm: CausalLM, stepper: Stepper, requests: Sequence[_Request], decoding: Decoding
) -> list[_Reply]:
    """Draw one batch. A prompt is read once however many samples it has, and a finished sample leaves."""
    torch = require_torch()
    prompts = list(dict.fromkeys(request.tokens for request in requests))
    streams = [np.random.default_rng(request.seed) for request in requests]
    generated: list[list[int]] = [[] for _ in requests]
    replies: dict[int, _Reply] = {}
    ends = eos_ids(lm)
    active = list(range(len(requests)))
    with torch.inference_mode():
        batch = stepper.start(prompts)
        batch.keep([prompts.index(request.tokens) for request in requests])
        while True:
            chosen = _choose(batch.logits, [streams[index].random() for index in active], decoding)
            for index, token in zip(active, chosen, strict=True):
                if reply := _extend(lm.tokenizer, generated[index], token, ends, decoding):
                    replies[index] = reply
            rows = [row for row, index in enumerate(active) if index not in replies]
            if not rows:
                return [replies[index] for index in range(len(requests))]
            if len(rows) < len(active):
                batch.keep(rows)
            active = [active[row] for row in rows]
            batch.append([generated[index][-1] for index in active])


def _choose(logits: Any, uniforms: Sequence[float], decoding: Decoding) -> list[int | None]:
    """Each row's next token, where its uniform number falls among the cumulated probabilities."""
    torch, transformers = require_torch(), require_transformers()
    highest = logits.amax(dim=1, keepdim=True)
    if decoding.temperature == 0:
        tokens = logits.argmax(dim=1)
    else:
        scores = (logits - highest) / decoding.temperature
        if decoding.top_k is not None:
            scores = transformers.TopKLogitsWarper(decoding.top_k)(None, scores)
        if decoding.top_p < 1:
            scores = transformers.TopPLogitsWarper(decoding.top_p)(None, scores)
        cumulated = scores.softmax(dim=1).cumsum(dim=1)
        # In (0, 1], so that the token found always has some probability.
        shares = cumulated.new_tensor([1 - uniform for uniform in uniforms])[:, None]
        tokens = torch.searchsorted(cumulated, shares * cumulated[:, -1:])[:, 0]
    usable = highest[:, 0].isfinite().tolist()
    return [token if finite else None for token, finite in zip(tokens.tolist(), usable, strict=True)]


def _extend(
    tokenizer: Any, generated: list[int], token: int | None, ends: set[int], decoding: Decoding
) -> _Reply | None:
    """Add a token to a sample, and return the sample if that ends it."""
    if token is None:
        return _Reply(None, finished=True)
    if token not in ends:
        generated.append(token)
    over = token in ends or len(generated) == decoding.max_new_tokens
    if not over and not decoding.stop:
        return None
    text = tokenizer.decode(generated, skip_special_tokens=True)
    if (stopped := decoding.until_stop(text)) is not None:
        return _Reply(stopped, finished=True)
    return _Reply(text, finished=token in ends) if over else None


def eos_ids(lm: CausalLM) -> set[int]:
    """The tokens that end a sample."""
    configured = getattr(lm.model.generation_config, "eos_token_id", None)
    ends = [*(configured if isinstance(configured, list) else [configured]), lm.tokenizer.eos_token_id]
    return {token for token in ends if token is not None}
