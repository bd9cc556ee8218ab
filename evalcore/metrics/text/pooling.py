"""Which samples a diversity measure compares with each other, and the interval that follows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count
from typing import Literal

import numpy as np

from evalcore.arrays import Flags, Floats, Integers
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.metrics.clusters import jackknife_error
from evalcore.metrics.estimates import t_95
from evalcore.metrics.samples import Samples
from evalcore.metrics.text.ngrams import Corpus
from evalcore.phrases import counted
from evalcore.protocol import Setting, digest
from evalcore.result import Estimator, Metric, Result

Within = Literal["prompt", "all"]
# Given which samples are present, each one's part of a numerator and of a denominator.
_Shares = Callable[[Flags], tuple[Floats, Floats | Integers | Flags]]

_JACKKNIFE_GROUPS = 20


class Pooled:
    """Samples, and which of them are compared with each other."""

    def __init__(self, samples: Samples | Iterable[str], within: Within | None, dataset: str | None) -> None:
        if within not in (None, "prompt", "all"):
            raise EvalcoreError(f'within is "prompt" or "all", but got {within!r}.')
        self._samples = samples if isinstance(samples, Samples) else Samples(samples)
        self._dataset = dataset
        self._within = within or ("all" if self._samples.depth.samples == 1 else "prompt")
        outputs = self._samples.texts("Measuring diversity")
        self._present = np.array([output is not None for output in outputs])
        self.texts = [output or "" for output in outputs]
        self.pools = self._samples.codes * (self._within == "prompt")

    def corpus(self) -> Corpus:
        return Corpus(self.texts, self.pools)

    def result(self, metric: Metric, shares: _Shares, *, needs: str, **settings: int) -> Result:
        samples = self._samples
        totals, weights = (samples.sums(part) for part in shares(self._present))
        if not weights.any():
            raise NotApplicableError(
                f"{metric.label} needs {needs}{' in a prompt' * (self._within == 'prompt')}."
            )
        if self._within == "prompt":
            totals, weights = totals / np.maximum(weights, 1), (weights > 0).astype(np.float64)
        failed = np.count_nonzero(~self._present)
        result = samples.result(
            metric,
            {"total": totals, "weight": weights},
            scorer=Setting.of({"within": self._within, **settings}),
            dataset=self._dataset,
            caption=counted(len(samples) - failed, "sample") + (f", {failed:,} failed" if failed else ""),
            details={"samples": len(samples), "failed": int(failed), "missing": samples.depth.missing},
        )
        if self._within == "all":
            result = self._as_whole_set(result, shares)
        if result.low is None or result.high is None:
            return result
        return replace(result, low=max(result.low, 0.0), high=min(result.high, 1.0))

    def _as_whole_set(self, result: Result, shares: _Shares) -> Result:
        """Pooled, a sample's share depends on all the others, so the jackknife has to measure afresh."""
        groups = self._jackknife_groups()
        parts = int(groups.max()) + 1
        sums = [[part.sum() for part in shares(self._present & (groups != left))] for left in range(parts)]
        error = jackknife_error(np.array([total / weight if weight else math.nan for total, weight in sums]))
        whole = replace(result.definition, estimator=Estimator.WHOLE_SET)
        if not error:
            return replace(result, definition=whole, stderr=None, low=None, high=None, method="")
        margin = t_95(parts - 1) * error
        return replace(
            result,
            definition=whole,
            stderr=error,
            low=result.value - margin,
            high=result.value + margin,
            method=f"jackknife over {parts} groups of prompts, at this number of samples",
        )

    def _jackknife_groups(self) -> Integers:
        """Prompts dealt into groups in an order that their content decides, and their place does not."""
        samples = self._samples
        names = samples.groups or samples.prompts or samples.ids
        if names is None:
            # Copies of one text must scatter as other samples do, so each is told apart by a number.
            copies: defaultdict[str, Iterator[int]] = defaultdict(count)
            names = [f"{next(copies[text])} {text}" for text in self.texts]
        shuffled = np.unique([digest(name) for name in names], return_inverse=True)[1]
        groups: Integers = shuffled[samples.codes] % _JACKKNIFE_GROUPS
        return groups
