"""Each text's BLEU against all the others in its pool, without comparing them in pairs.

An n-gram's count is clipped at the most times that any other text holds it. That is the second highest count
for the text that holds it most, and no limit for the rest, so one sort does the work of every comparison.
"""

from __future__ import annotations

import numpy as np

from evalcore.arrays import Flags, Floats, Integers
from evalcore.metrics.text.ngrams import Corpus, Counts, run_starts, stable_sort

# What an order of n-grams with no match counts as: smoothing method 1 of Chen and Cherry (2014).
_NO_MATCH = 0.1


class SelfBleu:
    """Scores a corpus, or any part of it, from one count of its n-grams."""

    def __init__(self, corpus: Corpus, n: int) -> None:
        self._corpus = corpus
        self._orders = [_shared_and_ranked(counts) for counts in corpus.counts_up_to(n)]

    def scores(self, present: Flags) -> Floats:
        """The BLEU of each present text against the others present. NaN for the rest, and for one alone."""
        corpus = self._corpus
        matches = [_matches(counts.where(present[counts.texts]), len(present)) for counts in self._orders]
        precisions = [
            np.maximum(matched, _NO_MATCH) / np.maximum(corpus.sizes(n), 1)
            for n, matched in enumerate(matches, start=1)
        ]
        nearest = np.full(len(present), np.nan)
        nearest[present] = _nearest_lengths(corpus.lengths[present], corpus.pools[present])
        brevity = np.minimum(1 - nearest / np.maximum(corpus.lengths, 1), 0)
        scores: Floats = np.exp(brevity + np.log(precisions).mean(axis=0)) * (matches[0] > 0)
        return scores


def _shared_and_ranked(counts: Counts) -> Counts:
    """The n-grams that several texts hold, each with the text that holds it most often first."""
    shared = counts.where(np.bincount(counts.grams)[counts.grams] > 1)
    most = int(shared.times.max(initial=0))
    return shared.where(stable_sort(shared.grams.astype(np.int64) * most + most - shared.times)[1])


def _matches(ranked: Counts, texts: int) -> Floats:
    leads = run_starts(ranked.grams)
    clipped = ranked.times * ~leads
    clipped[:-1] += clipped[1:] * leads[:-1]  # a leader gets the count of the runner-up
    return np.bincount(ranked.texts, clipped, texts).astype(np.float64)


def _nearest_lengths(lengths: Integers, pools: Integers) -> Floats:
    """The closest length of another text in the pool, the shorter of two as close; NaN if there is none."""
    order = stable_sort(pools * (lengths.max(initial=0) + 1) + lengths)[1]
    gaps = np.where(np.diff(pools[order]) == 0, np.diff(lengths[order]), np.inf)
    below, above = np.append(np.inf, gaps), np.append(gaps, np.inf)
    nearest = np.empty(len(lengths))
    nearest[order] = lengths[order] + np.where(below <= above, -below, above)
    return np.where(np.isfinite(nearest), nearest, np.nan)
