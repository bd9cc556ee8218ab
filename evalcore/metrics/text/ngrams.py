"""Text as words, and many texts' n-grams as arrays, the same way for diversity, overlap and checks."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Flags, Integers

# Thai, kana and Han are written without spaces, so each character stands for a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


class _Separators(dict[int, str]):
    """A translation table, filled as characters are met. Regex's \\w would cut words at vowel signs."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "So" or _UNSPACED.match(character):
            self[code] = f" {character} "
        elif category == "Cf":  # soft hyphens and zero-width marks
            self[code] = ""
        else:
            self[code] = character if category[0] in "LMN" else " "
        return self[code]


_SEPARATORS = _Separators()


def casefold(text: str) -> str:
    """Text without its case, and with one spelling for characters that have several."""
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """The runs of letters and digits in a text, without their case.

    >>> words("It's 10 o'clock, 東京!")
    ['it', 's', '10', 'o', 'clock', '東', '京']
    """
    return casefold(text).translate(_SEPARATORS).split()


class Counts(NamedTuple):
    """How often each text holds each of its n-grams, in order of n-gram. Pools share no n-gram numbers."""

    grams: Integers
    texts: Integers
    times: Integers

    def where(self, keep: Flags | Integers) -> Counts:
        return Counts(self.grams[keep], self.texts[keep], self.times[keep])


class NgramCorpus:
    """Texts as word numbers. Each text belongs to a pool, and is only ever compared within it."""

    def __init__(self, texts: Iterable[str], pools: Integers) -> None:
        # No word is empty, so the empty word, number 0, marks where each text ends.
        numbers: defaultdict[str, int] = defaultdict(count(1).__next__, {"": 0})
        ended = chain.from_iterable([*words(text), ""] for text in texts)
        self._words = np.fromiter(map(numbers.__getitem__, ended), dtype=np.int32)
        self._vocabulary = len(numbers)
        self.lengths: Integers = np.diff(np.flatnonzero(self._words == 0), prepend=-1) - 1
        self.pools = pools

    def sizes(self, n: int) -> Integers:
        """How many n-grams each text has."""
        return np.maximum(self.lengths - n + 1, 0)

    def counts(self, n: int) -> Counts:
        return deque(self.counts_up_to(n), maxlen=1).pop()

    def counts_up_to(self, n: int) -> Iterator[Counts]:
        """The counts of single words, then of pairs, and so on. Each n-gram is a shorter one and a word."""
        texts = np.repeat(np.arange(len(self.lengths), dtype=np.int32), self.lengths + 1)
        grams, places = self.pools[texts], np.arange(len(texts))
        for _ in range(n):
            following = self._words[places]
            inside = np.flatnonzero(following)
            keys, order = stable_sort(grams[inside] * self._vocabulary + following[inside])
            order = inside[order]
            texts, places, new = texts[order], places[order] + 1, run_starts(keys)
            grams = np.cumsum(new) - 1
            firsts = np.flatnonzero(new | run_starts(texts))
            times = np.diff(firsts, append=len(texts))
            yield Counts(grams[firsts].astype(np.int32), texts[firsts], times.astype(np.int32))


def stable_sort(keys: Integers) -> tuple[Integers, Integers]:
    """Keys of at least 0 in order, and the place that each came from.

    Where a key and its place fit in one number, sorting those is several times as fast as argsort.
    """
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        order = np.argsort(keys, kind="stable")
        return keys[order], order
    packed = np.sort(keys << bits | np.arange(len(keys)))
    return packed >> bits, packed & (1 << bits) - 1


def run_starts(ordered: Integers) -> Flags:
    """Where each run of equal values begins."""
    starts = np.ones(len(ordered), dtype=np.bool_)
    starts[1:] = ordered[1:] != ordered[:-1]
    return starts
