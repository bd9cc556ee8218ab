"""Decoding a batch of samples, each from a random stream of its own."""

from __future__ import annotations

import inspect
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from evalcore.errors import EvalcoreError
from evalcore.models.causal_lm import CausalLM
from evalcore.models.loading import require_torch, require_transformers


@dataclass(frozen=True, slots=True)
class Decoding:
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
        idle: dict[str, object] = {"top_p": 1, "top_k": None, "stop": ()}
        if self.temperature == 0:
            idle |= {"top_p": self.top_p, "top_k": self.top_k}
        return {name: value for name, value in asdict(self).items() if (name, value) not in idle.items()}


class Request(NamedTuple):
    """One sample to draw. Its seed alone decides it, whatever else is in its batch."""

    tokens: tuple[int, ...]
    seed: int


class Reply(NamedTuple):
    """A sample, or None if the model's logits were not numbers, and whether it ended before the limit."""

    text: str | None
    finished: bool


def decode(lm: CausalLM, requests: Sequence[Request], decoding: Decoding) -> list[Reply]:
    """Draw one batch. A prompt is read once however many samples it has, and a finished sample leaves."""
    torch = require_torch()
    prompts = list(dict.fromkeys(request.tokens for request in requests))
    streams = [np.random.default_rng(request.seed) for request in requests]
    written: list[list[int]] = [[] for _ in requests]
    replies: dict[int, Reply] = {}
    ends = end_tokens(lm)
    active = list(range(len(requests)))
    with torch.inference_mode():
        batch = _Batch(lm.model, prompts)
        batch.keep([prompts.index(request.tokens) for request in requests])
        while True:
            chosen = _choose(batch.logits, [streams[index].random() for index in active], decoding)
            for index, token in zip(active, chosen, strict=True):
                if reply := _extend(lm.tokenizer, written[index], token, ends, decoding):
                    replies[index] = reply
            rows = [row for row, index in enumerate(active) if index not in replies]
            if not rows:
                return [replies[index] for index in range(len(requests))]
            if len(rows) < len(active):
                batch.keep(rows)
            active = [active[row] for row in rows]
            batch.append([written[index][-1] for index in active])


class _Batch:
    """Left-padded sequences, the model's memory of them, and the logits of each one's next token."""

    logits: Any

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]]) -> None:
        self._torch, self._model, self._cache = require_torch(), model, None
        self._accepted = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in self._accepted else "past_key_values"  # its earlier name
        width = max(map(len, prompts))
        self._tokens = self._tensor([[0] * (width - len(row)) + list(row) for row in prompts])
        self._mask = self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts])
        self._forward()

    def keep(self, rows: Sequence[int]) -> None:
        index = self._tensor(rows)
        self._tokens, self._mask, self.logits = self._tokens[index], self._mask[index], self.logits[index]
        if self._cache is not None:
            self._cache.reorder_cache(index)

    def append(self, tokens: Sequence[int]) -> None:
        column = self._tensor(tokens)[:, None]
        self._tokens = self._torch.cat([self._tokens, column], dim=1)
        self._mask = self._torch.cat([self._mask, self._torch.ones_like(column)], dim=1)
        self._forward()

    def _forward(self) -> None:
        unread = slice(None) if self._cache is None else slice(-1, None)
        optional = {
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, unread],
            self._cache_name: self._cache,
            "use_cache": True,
            "logits_to_keep": 1,
        }
        # Each architecture has its own ways, such as a recurrent one that takes the mask only once.
        inputs = self._model.prepare_inputs_for_generation(
            self._tokens[:, unread],
            attention_mask=self._mask,
            is_first_iteration=self._cache is None,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        output = self._model(**inputs)
        self._cache = output.get(self._cache_name) if self._cache_name in self._accepted else None
        self.logits = output.logits[:, -1].float()

    def _tensor(self, values: Sequence[Any]) -> Any:
        return self._torch.tensor(values, device=self._model.device)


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
    sound = highest[:, 0].isfinite().tolist()
    return [token if finite else None for token, finite in zip(tokens.tolist(), sound, strict=True)]


def _extend(
    tokenizer: Any, written: list[int], token: int | None, ends: set[int], decoding: Decoding
) -> Reply | None:
    """Add a token to a sample, and return the sample if that ends it."""
    if token is None:
        return Reply(None, finished=True)
    if token not in ends:
        written.append(token)
    over = token in ends or len(written) == decoding.max_new_tokens
    if not over and not decoding.stop:
        return None
    text = tokenizer.decode(written, skip_special_tokens=True)
    if stops := [text.index(stop) for stop in decoding.stop if stop in text]:
        return Reply(text[: min(stops)], finished=True)
    return Reply(text, finished=token in ends) if over else None


def end_tokens(lm: CausalLM) -> set[int]:
    """The tokens that end a sample."""
    configured = getattr(lm.model.generation_config, "eos_token_id", None)
    ends = [*(configured if isinstance(configured, list) else [configured]), lm.tokenizer.eos_token_id]
    return {token for token in ends if token is not None}
