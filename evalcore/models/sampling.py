"""Several samples a prompt from a Hugging Face model, with the settings that shaped them."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from jinja2 import TemplateError

from evalcore.errors import EvalcoreError, require_count
from evalcore.folders import cache_folder
from evalcore.metrics.entries import as_list
from evalcore.metrics.examples import as_ids
from evalcore.metrics.samples import Samples
from evalcore.models.causal_lm import CausalLM, LoadOptions, as_causal_lm, evaluating
from evalcore.models.decoding import Decoding, Reply, Request, decode, end_tokens
from evalcore.phrases import counted
from evalcore.progress import Progress, silent
from evalcore.protocol import Scheme, Setting, digest, fingerprint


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
    messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    try:
        rendered = tokenizer.apply_chat_template(
            [*messages, {"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
        )
    except TemplateError as error:
        raise EvalcoreError(f"The model's chat template refuses the prompt: {error}") from error
    # The template has already placed any special tokens.
    return tuple(tokenizer.encode(rendered, add_special_tokens=False, verbose=False))


def _requests(prompts: Sequence[str], tokens: dict[str, tuple[int, ...]], seed: int) -> list[Request]:
    drawn: Counter[str] = Counter()
    requests = []
    for text in prompts:
        drawn[text] += 1
        requests.append(Request(tokens[text], int(digest(f"{seed} {drawn[text]} {text}"), 16)))
    return requests


def _replies(
    lm: CausalLM, requests: Sequence[Request], decoding: Decoding, batch_size: int, progress: Progress
) -> dict[Request, Reply]:
    source = json.dumps([lm.cache_key, sorted(end_tokens(lm)), decoding.settings()])
    journal = cache_folder("samples") / f"{digest(source)}.jsonl" if lm.cache_key else Path(os.devnull)
    keys = {request: digest(json.dumps(request)) for request in requests}
    known = _read_journal(journal)
    # Longest first, so that a batch too large for the device fails at once.
    waiting = sorted(
        (request for request in requests if keys[request] not in known),
        key=lambda request: (-len(request.tokens), request.tokens),
    )
    with journal.open("a", encoding="ascii") as file:
        for start in range(0, len(waiting), batch_size):
            progress("Sampling", len(requests) - len(waiting) + start, len(requests))
            batch = waiting[start : start + batch_size]
            drawn = dict(zip(map(keys.__getitem__, batch), decode(lm, batch, decoding), strict=True))
            known |= drawn
            # The line end comes first, so that a line torn by a kill spoils only itself.
            file.write("\n" + json.dumps(drawn))
            file.flush()
    progress("Sampling", len(requests), len(requests))
    return {request: known[keys[request]] for request in requests}


def _read_journal(path: Path) -> dict[str, Reply]:
    known: dict[str, Reply] = {}
    for line in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):
            known |= {key: Reply(*reply) for key, reply in json.loads(line).items()}
    return known


def _prompt_setting(system_prompt: str | None, *, own_format: bool, templated: bool) -> Setting:
    """Two models are prompted alike if each is in its own format, and also if neither had a template."""
    label = (system_prompt or "no system prompt") + ("" if own_format else ", no chat template")
    setting = Setting.of({"system_prompt": system_prompt, "chat_template": own_format}, label=label)
    plain = () if templated else (fingerprint(Scheme.UNTEMPLATED, system_prompt),)
    return replace(setting, fingerprints=(*setting.fingerprints, *plain))


def _notes(replies: Sequence[Reply], *, unfit: int, limit: int) -> list[str]:
    causes = {
        f"cut off at the limit of {counted(limit, 'new token')}": sum(
            not reply.finished for reply in replies
        ),
        "not drawn, as the prompt was empty or too long for the model": unfit,
        "lost to logits that were not numbers": sum(reply.text is None for reply in replies),
    }
    return [f"{counted(count, 'sample')} {cause}." for cause, count in causes.items() if count]
