"""An index of test texts, against which any number of training texts can be checked a batch at a time.

Nothing is sampled, as it is in MinHash, so no pair above the threshold is missed.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from evalcore.arrays import Integers
from evalcore.metrics.text.ngrams import run_starts

Hashes = NDArray[np.uint64]

#: An n-gram in more different test texts than this is their template, and is ignored. That also bounds the
#: work for each training word, which keeps the search linear.
TEMPLATE_TEXTS = 20
#: A test text with fewer n-grams than this could turn up in a longer text by chance.
TELLING_NGRAMS = 10

_MIX = np.uint64(0x9E3779B97F4A7C15)


class ShingleIndex:
    """Which test texts hold each word n-gram. Texts are given as lists of words, and must all differ."""

    def __init__(self, texts: Sequence[Sequence[str]], n: int) -> None:
        self._n, self._texts = n, len(texts)
        hashes, owners = _shingles(texts, n)
        self._grams, numbers = np.unique(hashes, return_inverse=True)
        grams, owners = np.divmod(_distinct(numbers * len(texts) + owners), len(texts))
        holders = np.bincount(grams, minlength=len(self._grams))
        self._template = holders > TEMPLATE_TEXTS
        self._holders = np.where(self._template, 0, holders)
        self._starts = np.cumsum(self._holders) - self._holders
        self._owners = owners[~self._template[grams]]
        self._sizes = np.bincount(self._owners, minlength=len(texts))
        # Most training n-grams are in no test text. One look at a sparse table spares them the binary search.
        bits = min(max(16 * len(self._grams), 2).bit_length(), 28)
        self._shift = np.uint64(64 - bits)
        self._possible = np.zeros(2**bits, dtype=np.bool_)
        self._possible[self._grams >> self._shift] = True

    def matches(self, texts: Sequence[Sequence[str]], threshold: float) -> Iterator[tuple[int, int, float]]:
        """The (training text, test text, similarity) of each pair at or above the threshold."""
        if not len(self._owners):
            return iter(())
        hashes, sources = _shingles(texts, self._n)
        lengths = np.bincount(sources, minlength=len(texts))
        sources, grams = self._known(hashes, sources)
        lengths -= np.bincount(sources[self._template[grams]], minlength=len(texts))

        sources, grams = np.divmod(_distinct(sources * len(self._grams) + grams), len(self._grams))
        holders = self._holders[grams]
        places = np.repeat(self._starts[grams] - np.cumsum(holders) + holders, holders) + np.arange(
            holders.sum()
        )
        pairs, shared = np.unique(
            np.repeat(sources, holders) * self._texts + self._owners[places], return_counts=True
        )
        train, test = np.divmod(pairs, self._texts)
        similarity = shared / np.maximum(self._sizes[test], np.minimum(lengths[train], TELLING_NGRAMS))
        close = similarity >= threshold
        return zip(train[close].tolist(), test[close].tolist(), similarity[close].tolist(), strict=True)

    def _known(self, hashes: Hashes, sources: Integers) -> tuple[Integers, Integers]:
        """The text and number of each n-gram that some test text holds."""
        possible = self._possible[hashes >> self._shift]
        hashes, sources = hashes[possible], sources[possible]
        grams = np.minimum(np.searchsorted(self._grams, hashes), len(self._grams) - 1)
        known = self._grams[grams] == hashes
        return sources[known], grams[known]


def _shingles(texts: Sequence[Sequence[str]], n: int) -> tuple[Hashes, Integers]:
    """A 64-bit hash of every n-gram, and the text that it is in. The hashes hold within one process."""
    owners = np.repeat(np.arange(len(texts)), [len(words) for words in texts])
    words = np.fromiter(map(hash, chain.from_iterable(texts)), np.int64, len(owners)).view(np.uint64)
    count = max(len(words) - n + 1, 0)
    hashes = words[:count]
    for offset in range(1, n if count else 0):
        hashes = hashes * _MIX + words[offset : offset + count]
    whole = owners[:count] == owners[n - 1 : n - 1 + count]
    return hashes[whole], owners[:count][whole]


def _distinct(values: Integers) -> Integers:
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]
