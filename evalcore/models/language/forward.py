"""Running a model over batches of windows, without holding a batch's logits where the model allows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.ranks import Integers, Ranks, rank_targets
from evalcore.models.language.windows import Window
from evalcore.models.loading import require_torch

_LOGITS_AT_ONCE = 1 << 24
_LOGITS_AT_ONCE_ON_DEVICE = 1 << 27
# Changing the last token should move the first logits by rounding only: this share of what it moves its own.
_LOOKS_AHEAD = 0.05


class Scorer:
    """Scores windows with one model.

    Most models end in one linear layer. It is then applied apart from the rest, to the scored positions
    only and to a few hundred at a time. Others, such as those that cap their logits, are run whole.
    """

    def __init__(self, model: Any) -> None:
        self._torch = require_torch()
        self._model = model
        self._head = model.get_output_embeddings()
        self._on_cpu = model.device.type == "cpu"
        self.vocabulary, self.splits_head = self._probe()
        self._buffer: Any = None

    @property
    def batch_tokens(self) -> int:
        """How many tokens make a good batch. A CPU gains nothing from large ones, which leave its cache."""
        tokens = 1024 if self._on_cpu else 16384
        return tokens if self.splits_head else min(tokens, _LOGITS_AT_ONCE_ON_DEVICE * 2 // self.vocabulary)

    def __call__(self, batch: Sequence[Window], inputs: Sequence[Integers]) -> Ranks:
        """The ranks of the batch's scored tokens, window after window. `inputs` holds every document."""
        # Padding goes on the right, where a causal model cannot see it, so no attention mask is needed.
        tokens = np.zeros((len(batch), max(window.length for window in batch)), np.int64)
        scored = np.zeros(tokens.shape, bool)
        for row, (document, start, first, stop) in enumerate(batch):
            tokens[row, : stop - 1 - start] = inputs[document][start : stop - 1]
            scored[row, first - 1 - start : stop - 1 - start] = True
        targets = np.concatenate([inputs[window.document][window.first : window.stop] for window in batch])
        try:
            with self._torch.inference_mode():
                return self._rank(
                    self._torch.from_numpy(tokens).to(self._model.device), np.nonzero(scored), targets
                )
        except self._torch.OutOfMemoryError as error:
            raise EvalcoreError(
                f"The device ran out of memory on {len(batch)} windows of {tokens.shape[1]:,} tokens. "
                "Try a smaller --batch-size or --window, or --dtype bfloat16."
            ) from error

    def _rank(self, tokens: Any, where: tuple[Integers, ...], targets: Integers) -> Ranks:
        if not self.splits_head:
            return rank_targets(self._model(tokens, use_cache=False).logits, where, targets)
        hidden = self._model.base_model(tokens, use_cache=False)[0][where]
        step = max((_LOGITS_AT_ONCE if self._on_cpu else _LOGITS_AT_ONCE_ON_DEVICE) // self.vocabulary, 1)
        parts = []
        for start in range(0, len(targets), step):
            logits = self._logits(hidden[start : start + step], step)
            parts.append(rank_targets(logits, (np.arange(len(logits)),), targets[start : start + step]))
        return Ranks.concat(parts)

    def _logits(self, hidden: Any, most: int) -> Any:
        torch, head = self._torch, self._head
        if not (
            self._on_cpu
            and type(head) is torch.nn.Linear
            and hidden.dtype == head.weight.dtype == torch.float32
        ):
            return head(hidden)
        # One buffer serves every part: fresh memory of this size costs as much as ranking what is put in it.
        if self._buffer is None:
            self._buffer = np.empty((most, self.vocabulary), np.float32)
        logits = np.matmul(hidden.numpy(), head.weight.detach().numpy().T, out=self._buffer[: len(hidden)])
        return logits if head.bias is None else np.add(logits, head.bias.detach().numpy(), out=logits)

    def _probe(self) -> tuple[int, bool]:
        """The width of the logits, and whether the head alone makes them from the base model's output."""
        torch, model = self._torch, self._model
        tokens = torch.tensor([[1, 2, 3], [1, 2, 0]], device=model.device)
        with torch.inference_mode():
            logits = model(tokens, use_cache=False).logits
            if (logits[0, 0] - logits[1, 0]).abs().max() > _LOOKS_AHEAD * (
                logits[0, 2] - logits[1, 2]
            ).abs().max():
                raise EvalcoreError(
                    "This model looks at later tokens, as masked language models do, so it has no perplexity."
                )
            if self._head is None or model.base_model is model:
                return logits.shape[-1], False
            try:
                apart = self._head(model.base_model(tokens, use_cache=False)[0])
            except (RuntimeError, TypeError, ValueError):
                return logits.shape[-1], False
        return logits.shape[-1], apart.shape == logits.shape and torch.equal(apart.float(), logits.float())
