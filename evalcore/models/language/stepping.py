"""The logits of each sequence's next token, step by step, in the fastest way that gives the model's own."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from evalcore.models.language.architectures import (
    decoder_start,
    encoder_inputs,
    forward_arguments,
    is_encoder_decoder,
    length_thresholds,
    own_logits,
    probe_logits,
    rounding,
)
from evalcore.models.loading import require_torch

# What models call the cache that they return and take back.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")


class _Way(NamedTuple):
    padded: bool
    cached: bool


class Stepper:
    """Starts batches for one model, which is tried on a few tokens first.

    Some models count positions from the padding or carry it in their state, and some cannot resume from a
    cache. Those get prompts of one length together, and if need be are run afresh for each token.
    """

    def __init__(self, model: Any, max_new_tokens: int) -> None:
        self._model, self._max_new_tokens = model, max_new_tokens
        self._thresholds = length_thresholds(model)
        self._batch = _DecoderBatch if is_encoder_decoder(model) else Batch

    def group(self, length: int) -> Hashable:
        """Equal for the lengths of prompts that may share a batch."""
        crosses = any(length <= limit < length + self._max_new_tokens for limit in self._thresholds)
        if crosses or not self._way.padded:
            return length
        return tuple(length > limit for limit in self._thresholds)

    def start(self, prompts: Sequence[tuple[int, ...]]) -> "Batch":
        return self._batch(self._model, prompts, cached=self._way.cached)

    @cached_property
    def _way(self) -> _Way:
        with require_torch().no_grad():
            probe_logits(self._model)
        ways = _Way(padded=True, cached=True), _Way(padded=False, cached=True)
        return next(filter(self._agrees, ways), _Way(padded=False, cached=False))

    def _agrees(self, way: _Way) -> bool:
        """Whether a small batch, whose rows are copied and reordered, gives the model's own logits."""
        torch, size = require_torch(), self._model.get_input_embeddings().weight.shape[0]
        tokens = [token % size for token in range(3, 12)]
        prompts = [tuple(tokens[:6]), tuple(tokens[:2:-1])[: 2 if way.padded else 6]]
        with torch.inference_mode():
            try:
                batch = self._batch(self._model, prompts, cached=way.cached)
                batch.keep([1, 0, 1])
                batch.append(tokens[6:])
                batch.keep([2, 1])
                batch.append(tokens[:2])
            except Exception:  # each architecture fails in its own way, and the plainest way raises again
                return False
            rows = (prompts[1], [tokens[8], tokens[0]]), (prompts[0], [tokens[7], tokens[1]])
            for row, found in zip(rows, batch.logits, strict=True):
                own = batch.alone(*row)
                own, found = own[own.isfinite()].float(), found[own.isfinite()]
                if not _spread(found - own) <= rounding(self._model) * _spread(own):
                    return False
        return True


def _spread(logits: Any) -> float:
    """The mean distance from their mean, as adding one number to all logits changes nothing."""
    return float((logits - logits.mean()).abs().mean())


class Batch:
    """Left-padded sequences, their cache, and the logits of each one's next token."""

    logits: Any

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]], *, cached: bool) -> None:
        self._torch, self._model, self._cached = require_torch(), model, cached
        self._accepted, self._thresholds = forward_arguments(model), length_thresholds(model)
        self._cache: Any = None
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._accepted), "")
        width = max(map(len, prompts))
        self._tokens = self._tensor([[0] * (width - len(row)) + list(row) for row in prompts])
        self._mask = self._tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts])
        self._forward()

    def alone(self, prompt: Sequence[int], written: Sequence[int]) -> Any:
        """The model's own logits for what follows one sequence, with no padding and no cache."""
        return own_logits(self._model, self._tensor([[*prompt, *written]]), last=1)[0, 0]

    def keep(self, rows: Sequence[int]) -> None:
        index = self._tensor(rows)
        self._tokens, self._mask, self.logits = self._tokens[index], self._mask[index], self.logits[index]
        if isinstance(self._cache, list):  # RWKV's state
            self._cache = [part[index] for part in self._cache]
        elif self._cache is not None:
            self._cache.reorder_cache(index)

    def append(self, tokens: Sequence[int]) -> None:
        if self._tokens.shape[1] in self._thresholds:
            self._cache = None  # it was made with the frequencies for short sequences
        column = self._tensor(tokens)[:, None]
        self._tokens = self._torch.cat([self._tokens, column], dim=1)
        self._mask = self._torch.cat([self._mask, self._torch.ones_like(column)], dim=1)
        self._forward()

    def _forward(self) -> None:
        if not self._cached:
            self.logits = own_logits(self._model, self._tokens, last=1)[:, 0].float()
            return
        uncached = slice(None) if self._cache is None else slice(-1, None)
        optional = {
            "position_ids": (self._mask.cumsum(1) - 1).clamp(min=0)[:, uncached],
            self._cache_name: self._cache,
            "use_cache": True,
            "logits_to_keep": 1,
        }
        # Each architecture has its own ways, such as a recurrent one that takes the mask only once.
        inputs = self._model.prepare_inputs_for_generation(
            self._tokens[:, uncached],
            attention_mask=self._mask,
            is_first_iteration=self._cache is None,
            **{name: value for name, value in optional.items() if name in self._accepted},
        )
        output = self._model(**inputs)
        self._cache = output.get(self._cache_name)
        self.logits = output.logits[:, -1].float()

    def _tensor(self, values: Sequence[Any]) -> Any:
        return self._torch.tensor(values, device=self._model.device)


class _DecoderBatch(Batch):
    """An encoder reads the prompts once, and the sequences are what its decoder writes."""

    def __init__(self, model: Any, prompts: Sequence[tuple[int, ...]], *, cached: bool) -> None:
        # BART's BOS, or the language to translate into, is part of how it starts and is not drawn.
        forced = getattr(model.generation_config, "forced_bos_token_id", None)
        self._opening = (decoder_start(model), *([] if forced is None else [forced]))
        self._sources, inputs = list(prompts), encoder_inputs(model, prompts)
        self._source_mask = inputs["attention_mask"]
        self._encoded = model.get_encoder()(**inputs) if cached else None
        super().__init__(model, [self._opening] * len(prompts), cached=cached)

    def alone(self, prompt: Sequence[int], written: Sequence[int]) -> Any:
        tokens = self._tensor([[*self._opening, *written]])
        return own_logits(self._model, tokens, last=1, sources=[prompt])[0, 0]

    def keep(self, rows: Sequence[int]) -> None:
        super().keep(rows)
        index, self._sources = self._tensor(rows), [self._sources[row] for row in rows]
        self._source_mask = self._source_mask[index]
        if self._encoded is not None:
            self._encoded = type(self._encoded)(last_hidden_state=self._encoded.last_hidden_state[index])

    def _forward(self) -> None:
        if not self._cached:
            self.logits = own_logits(self._model, self._tokens, last=1, sources=self._sources)[:, 0].float()
            return
        output = self._model(
            encoder_outputs=self._encoded,
            attention_mask=self._source_mask,
            decoder_input_ids=self._tokens if self._cache is None else self._tokens[:, -1:],
            use_cache=True,
            **{self._cache_name: self._cache},
        )
        self._cache, self.logits = output.get(self._cache_name), output.logits[:, -1].float()
