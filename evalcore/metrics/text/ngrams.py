"""The n-grams of many texts as arrays of numbers, so that no metric has to compare texts in pairs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalcore.metrics.text.words import words

Ints = NDArray[np.int64]


class Counts(NamedTuple):
    """How often each text holds each of its n-grams, in order of n-gram. Pools share no n-gram numbers."""

    grams: Ints
    texts: Ints
    times: Ints

    def where(self, keep: NDArray[np.bool_] | Ints) -> Counts:
        return Counts(self.grams[keep], self.texts[keep], self.times[keep])


class Corpus:
    """Texts as word numbers. Each text belongs to a pool, and is only ever compared within it."""

    def __init__(self, texts: Iterable[str], pools: Ints) -> None:
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        lengths: list[int] = []

        def numbered() -> Iterator[int]:
            for found in map(words, texts):
                lengths.append(len(found))
                yield from map(numbers.__getitem__, found)

        self._words = np.fromiter(numbered(), dtype=np.int32)
        self._vocabulary = len(numbers)
        self.lengths = np.array(lengths, dtype=np.int64)
        self.pools = pools

    def sizes(self, n: int) -> Ints:
        """How many n-grams each text has."""
        return np.maximum(self.lengths - n + 1, 0)

    def counts(self, n: int) -> Counts:
        *_, (grams, texts) = self._occurrences(n)
        return self._counted(grams, texts)

    def counts_up_to(self, n: int) -> Iterator[Counts]:
        return (self._counted(grams, texts) for grams, texts in self._occurrences(n))

    def _occurrences(self, longest: int) -> Iterator[tuple[Ints, Ints]]:
        """For each length in turn, every n-gram's number and text. It is a shorter n-gram and one word."""
        ends = np.cumsum(self.lengths)
        texts = np.repeat(np.arange(len(ends)), self.lengths)
        grams, last = self.pools[texts], np.arange(len(texts))
        for _ in range(longest):
            inside = last < ends[texts]
            grams, texts, last = grams[inside], texts[inside], last[inside]
            grams = np.unique(grams * self._vocabulary + self._words[last], return_inverse=True)[1]
            yield grams, texts
            last = last + 1

    def _counted(self, grams: Ints, texts: Ints) -> Counts:
        pairs, times = np.unique(grams * len(self.lengths) + texts, return_counts=True)
        return Counts(pairs // len(self.lengths), pairs % len(self.lengths), times)


def run_starts(ordered: Ints) -> NDArray[np.bool_]:
    """Where each run of equal values begins."""
    starts = np.ones(len(ordered), dtype=np.bool_)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts
