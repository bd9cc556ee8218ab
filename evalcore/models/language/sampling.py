"""Several samples a prompt from a Hugging Face model, with the settings that shaped them."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Unpack

import numpy as np

from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError, require_count
from evalcore.metrics.examples import as_ids
from evalcore.metrics.text.samples import Samples, as_list
from evalcore.models.cache import OutputCache
from evalcore.models.language.causal_lm import CausalLM, LoadOptions, as_causal_lm, evaluating
from evalcore.models.language.stepping import Stepper
from evalcore.models.language.tokenization import render_chat
from evalcore.models.loading import require_torch, require_transformers
from evalcore.protocol import Scheme, Setting, digest, fingerprint


@dataclass(frozen=True, slots=True)
class _Decoding:
    """Everything that shapes a sample. A model's own generation defaults never apply unseen."""

    temperature: float
    top_p: float
    top_k: int | None
    max_new_tokens: int
    stop: tuple[str, ...]

    def __post_init__(self) -> None:
        rules = {
            "temperature": (0 <= self.temperature < math.inf, "at least 0"),
            "top_p": (0 < self.top_p <= 1, "above 0 and at most 1"),
            "top_k": (self.top_k is None or self.top_k >= 1, "at least 1"),
            "max_new_tokens": (self.max_new_tokens >= 1, "at least 1"),
            "stop": (all(self.stop), "text that is not empty"),
        }
        for name, (holds, wanted) in rules.items():
            if not holds:
                raise EvalcoreError(f"{name} must be {wanted}, but got {getattr(self, name)!r}.")

    def settings(self) -> dict[str, Any]:
        """The settings that have an effect."""
        neutral: dict[str, object] = {"top_p": 1, "top_k": None, "stop": ()}
        if self.temperature == 0:
            neutral |= {"top_p": self.top_p, "top_k": self.top_k}
        return {name: value for name, value in asdict(self).items() if (name, value) not in neutral.items()}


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
    progress: Progress = silent,
    **loading: Unpack[LoadOptions],
) -> Samples:
    """Draw `samples` answers to each prompt. The lists are those of Samples, with one entry a prompt.

    A sample depends on its prompt, its number and the seed, and not on batching or order. A named model's
    samples are kept in the cache folder, so an interrupted run resumes, and nothing is drawn twice.

    Args:
        model: A hub name, a folder, or a Hugging Face model, which then needs `tokenizer`.
        chat_template: Whether to use the model's chat template; by default, if it has one. Without it, the
            system prompt and an empty line go before each prompt.
        temperature: 0 always takes the likeliest token.
        stop: A sample ends before the first of these texts.
        revision, device, dtype, trust_remote_code: How a named model is loaded.
    """
    decoding = _Decoding(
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

    lm = as_causal_lm(model, tokenizer, loading)
    if chat_template and not lm.tokenizer.chat_template:
        raise EvalcoreError(f"{lm.setting.label} has no chat template, so it cannot be prompted as a chat.")
    own_format = chat_template is None or bool(chat_template)
    templated = own_format and bool(lm.tokenizer.chat_template)
    tokens = {text: _encode(lm.tokenizer, text, system_prompt, templated) for text in texts}
    requests = _requests(columns["prompts"], tokens, seed)
    room = (lm.longest_context or math.inf) - max_new_tokens
    fitting = [request for request in requests if 0 < len(request.tokens) <= room]
    if not fitting:
        raise EvalcoreError(
            f"No prompt leaves room for {max_new_tokens:,} new tokens in the context of {lm.setting.label}."
        )
    with evaluating(lm.model):
        replies = _replies(lm, fitting, decoding, batch_size, progress)
    return Samples(
        [replies[request].text if request in replies else None for request in requests],
        **columns,
        dataset=dataset,
        model=lm.setting,
        prompt=_prompt_setting(system_prompt or None, own_format=own_format, templated=templated),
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


def _requests(prompts: Sequence[str], tokens: dict[str, tuple[int, ...]], seed: int) -> list[_Request]:
    drawn: Counter[str] = Counter()
    requests = []
    for text in prompts:
        drawn[text] += 1
        requests.append(_Request(tokens[text], int(digest(f"{seed} {drawn[text]} {text}"), 16)))
    return requests


def _replies(
    lm: CausalLM, requests: Sequence[_Request], decoding: _Decoding, batch_size: int, progress: Progress
) -> dict[_Request, _Reply]:
    source = json.dumps([lm.cache_key, sorted(_eos_ids(lm)), decoding.settings()])
    keys = {request: digest(json.dumps(request)) for request in requests}
    with OutputCache("samples", lm.cache_key and digest(source)) as cache:
        replies = {
            request: _Reply(*json.loads(saved)) for request in requests if (saved := cache.get(keys[request]))
        }
        # Longest first, so that a batch too large for the device fails at once.
        waiting = sorted(
            (request for request in requests if request not in replies),
            key=lambda request: (-len(request.tokens), request.tokens),
        )
        stepper = Stepper(lm.model, decoding.max_new_tokens)
        for start in range(0, len(waiting), batch_size):
            progress("Sampling", len(requests) - len(waiting) + start, len(requests))
            batch = waiting[start : start + batch_size]
            for _, alike in groupby(batch, lambda request: stepper.group(len(request.tokens))):
                group = list(alike)
                replies |= zip(group, _generate(lm, stepper, group, decoding), strict=True)
            cache.put({keys[request]: json.dumps(replies[request]).encode() for request in batch})
    progress("Sampling", len(requests), len(requests))
    return replies


def _prompt_setting(system_prompt: str | None, *, own_format: bool, templated: bool) -> Setting:
    """Two models are prompted alike if each is in its own format, and also if neither had a template."""
    label = (system_prompt or "no system prompt") + ("" if own_format else ", no chat template")
    setting = Setting.of({"system_prompt": system_prompt, "chat_template": own_format}, label=label)
    plain = () if templated else (fingerprint(Scheme.UNTEMPLATED, system_prompt),)
    return replace(setting, fingerprints=(*setting.fingerprints, *plain))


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
    lm: CausalLM, stepper: Stepper, requests: Sequence[_Request], decoding: _Decoding
) -> list[_Reply]:
    """Draw one batch. A prompt is read once however many samples it has, and a finished sample leaves."""
    torch = require_torch()
    prompts = list(dict.fromkeys(request.tokens for request in requests))
    streams = [np.random.default_rng(request.seed) for request in requests]
    generated: list[list[int]] = [[] for _ in requests]
    replies: dict[int, _Reply] = {}
    ends = _eos_ids(lm)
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


def _choose(logits: Any, uniforms: Sequence[float], decoding: _Decoding) -> list[int | None]:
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
    tokenizer: Any, generated: list[int], token: int | None, ends: set[int], decoding: _Decoding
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
    if stops := [text.index(stop) for stop in decoding.stop if stop in text]:
        return _Reply(text[: min(stops)], finished=True)
    return _Reply(text, finished=token in ends) if over else None


def _eos_ids(lm: CausalLM) -> set[int]:
    """The tokens that end a sample."""
    configured = getattr(lm.model.generation_config, "eos_token_id", None)
    ends = [*(configured if isinstance(configured, list) else [configured]), lm.tokenizer.eos_token_id]
    return {token for token in ends if token is not None}
