"""Running a model over batches of windows, without holding a batch's logits where the model allows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Integers
from evalcore.metrics.likelihood.ranks import Ranks, start_ranking
from evalcore.models.language.architectures import (
    PROBE_TOKENS,
    is_encoder_decoder,
    length_thresholds,
    own_logits,
    probe_logits,
    rounding,
)
from evalcore.models.language.tokenization import Tokenized
from evalcore.models.language.windows import Window, group_by_length
from evalcore.models.loading import require_torch

MAX_LOGITS = 1 << 25
MAX_LOGITS_ON_DEVICE = 1 << 27
CHECKED_TOKENS = 64


class _Padded(NamedTuple):
    """Windows as one tensor, the places in it whose predictions are scored, and what those should predict."""

    tokens: Any
    where: tuple[Integers, ...]
    targets: Integers
    sources: list[Integers]

    @classmethod
    def of(cls, windows: Sequence[Window], documents: Sequence[Tokenized], device: Any) -> _Padded:
        # Padding goes on the right, where a causal model cannot see it, so no attention mask is needed.
        tokens = np.zeros((len(windows), max(window.length for window in windows)), np.int64)
        scored = np.zeros(tokens.shape, bool)
        for row, (document, start, first, stop) in enumerate(windows):
            tokens[row, : stop - 1 - start] = documents[document].inputs[start : stop - 1]
            scored[row, first - 1 - start : stop - 1 - start] = True
        targets = np.concatenate([documents[row].inputs[first:stop] for row, _, first, stop in windows])
        sources = [source for window in windows if len(source := documents[window.document].source)]
        return cls(require_torch().from_numpy(tokens).to(device), np.nonzero(scored), targets, sources)


class Logits(NamedTuple):
    """Some of a model's logits, the places in them that are scored, and what those should predict."""

    scores: Any
    where: tuple[Integers, ...]
    targets: Integers

    def rows(self, start: int, count: int) -> Any:
        """A run of the scored places, as a tensor."""
        if len(self.where) == 1:  # every row is scored
            return require_torch().as_tensor(self.scores[start : start + count])
        return self.scores[tuple(axis[start : start + count] for axis in self.where)]


class Scorer:
    """Scores windows with one model.

    Most models end in one linear layer. It is then applied apart from the rest, to the scored positions
    only and to some hundreds at a time. Others, such as those that cap their logits, are run whole.

    Neither that nor batching may move a loss, so both are checked against the model's own forward pass on
    real windows. A model that fails is given each window alone.
    """

    def __init__(self, model: Any) -> None:
        self._torch = require_torch()
        self._model = model
        self._head = model.get_output_embeddings()
        self._on_cpu = model.device.type == "cpu"
        self._thresholds = length_thresholds(model)
        self._checked: set[tuple[int, bool]] = set()
        self.batches = True
        self.vocabulary, self.splits_head = self._probe()
        self._chunk_rows = max((MAX_LOGITS if self._on_cpu else MAX_LOGITS_ON_DEVICE) // self.vocabulary, 1)
        if self._on_cpu and self.splits_head and _is_plain_float32(self._head):
            self._head = _NumpyHead(self._head, self._chunk_rows)

    @property
    def batch_tokens(self) -> int:
        """How many tokens make a good batch. A CPU gains nothing from large ones, which leave its cache."""
        tokens = 1024 if self._on_cpu else 16384
        return tokens if self.splits_head else min(tokens, MAX_LOGITS_ON_DEVICE * 2 // self.vocabulary)

    def logits(
        self, batch: Sequence[Window], documents: Sequence[Tokenized], *, sparing: bool = False
    ) -> Iterator[Logits]:
        """The logits of a batch's scored tokens, window after window. Each piece is valid until the next.

        Args:
            sparing: Whether a model that is run whole is given one window at a time, to save memory.
        """
        groups = [group for _, side in groupby(batch, self._regime) for group in group_by_length(list(side))]
        together = self.splits_head or not sparing
        if together and self.batches:
            self.batches = all(self._agrees(group, documents) for group in groups)
        if not (together and self.batches):
            groups = [[window] for window in batch]
        return self._run([_Padded.of(windows, documents, self._model.device) for windows in groups])

    def _regime(self, window: Window) -> int:
        return sum(window.length > threshold for threshold in self._thresholds)

    def _agrees(self, group: Sequence[Window], documents: Sequence[Tokenized]) -> bool:
        """Whether the shortest window's last losses, beside the longest, are those that it has alone.

        Only the first group with padding and the first without are checked, in each regime of lengths.
        """
        sizes = {window: (len(documents[window.document].source), window.length) for window in group}
        ordered = sorted(group, key=sizes.__getitem__, reverse=True)
        longest, shortest = ordered[0], ordered[-1]
        kind = self._regime(longest), sizes[shortest] < sizes[longest]
        if len(group) == 1 or kind in self._checked:
            return True
        if shortest.length > 2:  # the first positions say too little
            self._checked.add(kind)
        shortest = shortest._replace(first=max(shortest.start + 1, shortest.stop - CHECKED_TOKENS))
        pair = _Padded.of([longest._replace(first=longest.stop), shortest], documents, self._model.device)
        batched = Ranks.concat([start_ranking(*piece)() for piece in self._run([pair])]).nll
        tokens = pair.tokens[1:, : shortest.length]
        logits = own_logits(self._model, tokens, last=len(batched), sources=pair.sources[1:])
        alone = start_ranking(logits[0], (np.arange(len(batched)),), pair.targets)().nll
        size = alone[np.isfinite(alone)].max(initial=1)
        return bool(np.allclose(batched, alone, rtol=0, atol=rounding(self._model) * size))

    def _run(self, parts: Sequence[_Padded]) -> Iterator[Logits]:
        if self.splits_head:
            return self._run_in_chunks(parts)
        return (
            Logits(own_logits(self._model, tokens, sources=sources), where, targets)
            for tokens, where, targets, sources in parts
        )

    def _run_in_chunks(self, parts: Sequence[_Padded]) -> Iterator[Logits]:
        body = self._model.base_model
        states = []
        for tokens, where, *_ in parts:
            # Copied first, as a copy waits for all that the device has been given.
            index = self._torch.from_numpy(np.stack(where)).to(tokens.device)
            output = body(tokens, use_cache=False)[0]
            states.append(output[tuple(index.to(output.device))])
        hidden = self._torch.cat(states)
        targets = np.concatenate([part.targets for part in parts])
        count = math.ceil(len(targets) / self._chunk_rows)
        return (
            Logits(self._head(rows), (np.arange(len(rows)),), wanted)
            for rows, wanted in zip(hidden.tensor_split(count), np.array_split(targets, count), strict=True)
        )

    def _probe(self) -> tuple[int, bool]:
        """The width of the logits, and whether the head alone makes them from the base model's output."""
        torch, model = self._torch, self._model
        tokens = torch.tensor(PROBE_TOKENS, device=model.device)
        with torch.no_grad():
            logits = probe_logits(model)
            if self._head is None or model.base_model is model or is_encoder_decoder(model):
                return logits.shape[-1], False
            try:
                apart = self._head(model.base_model(tokens, use_cache=False)[0])
            except (RuntimeError, TypeError, ValueError):
                return logits.shape[-1], False
        return logits.shape[-1], apart.shape == logits.shape and torch.equal(apart.float(), logits.float())


class _NumpyHead:
    """A linear layer in NumPy, whose BLAS is half as fast again as torch's on AMD processors.

    One buffer serves every call, as fresh memory of this size costs as much as ranking what is put in it.
    """

    def __init__(self, layer: Any, rows: int) -> None:
        # Weights that are mapped from a file may be unaligned, and NumPy would copy them for every product.
        self._weight = np.require(layer.weight.detach().numpy(), requirements="A")
        self._bias = None if layer.bias is None else layer.bias.detach().numpy()
        self._buffer = np.empty((rows, len(self._weight)), np.float32)

    def __call__(self, hidden: Any) -> Any:
        logits = np.matmul(hidden.float().numpy(), self._weight.T, out=self._buffer[: len(hidden)])
        return logits if self._bias is None else np.add(logits, self._bias, out=logits)


def _is_plain_float32(layer: Any) -> bool:
    torch = require_torch()
    return type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32
