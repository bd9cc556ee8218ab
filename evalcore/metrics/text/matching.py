"""Matching a stream of training examples against a test set."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from evalcore.errors import EvalcoreError
from evalcore.metrics.entries import as_texts, trimmed
from evalcore.metrics.text.shingles import ShingleIndex
from evalcore.metrics.text.words import words
from evalcore.phrases import shortened

#: The pairs that are listed for each test example and kind. All are counted.
PAIRS_KEPT = 10

_BATCH_CHARACTERS = 2**19
_EXCERPT = 300


class Pair(NamedTuple):
    """A test example and a training example that overlap. `kind` is "exact", "near" or "source"."""

    test_id: str
    train_id: str
    kind: str
    similarity: float | None
    test_text: str
    train_text: str


class Example(NamedTuple):
    id: str
    text: str
    source: str | None


class Search:
    """The matches so far. Test examples with the same text, or the same source, share one record of them."""

    def __init__(self, tests: Sequence[Example], n: int, threshold: float) -> None:
        self.read, self.saw_text, self.sourced = 0, False, False
        self._tests, self._threshold = tests, threshold
        self._spaced = [evenly_spaced(entry.text) for entry in tests]
        self._sources = {entry.source for entry in tests} - {None}
        self._by_words: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for text in dict.fromkeys(filter(None, self._spaced)):
            self._by_words[_words_of(text)].append(text)
        self._wordings = list(self._by_words)
        self._index = ShingleIndex(self._wordings, n)
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._best: defaultdict[tuple[str, str | None], list[tuple[float, int, str, str]]] = defaultdict(list)

    def check(self, batch: Sequence[Example]) -> None:
        wordings = [_words_of(entry.text) for entry in batch]
        found = {
            (row, self._wordings[test]): similarity
            for row, test, similarity in self._index.matches(wordings, self._threshold)
        }
        found |= {(row, wording): 1.0 for row, wording in enumerate(wordings) if wording in self._by_words}
        for (row, wording), similarity in found.items():
            spaced = evenly_spaced(batch[row].text)
            for text in self._by_words[wording]:
                self._record("exact" if text == spaced else "near", text, similarity, batch[row], row)
        for row, entry in enumerate(batch):
            if entry.source in self._sources:
                self._record("source", entry.source, 0, entry, row)
        self.sourced = self.sourced or any(entry.source for entry in batch)
        self.saw_text = self.saw_text or any(wordings)
        self.read += len(batch)

    def counts(self, kind: str) -> Any:
        return np.array([self._counts[self._key(kind, index)] for index in range(len(self._tests))])

    def pairs(self, index: int) -> list[Pair]:
        """A test example's closest pairs, the strongest kind first."""
        test = self._tests[index]
        return [
            Pair(test.id, train_id, kind, similarity or None, shortened(test.text, _EXCERPT), text)
            for kind in ("exact", "near", "source")
            for similarity, _, train_id, text in sorted(
                self._best.get(self._key(kind, index), ()), reverse=True
            )
        ]

    def _key(self, kind: str, index: int) -> tuple[str, str | None]:
        return kind, self._tests[index].source if kind == "source" else self._spaced[index]

    def _record(self, kind: str, key: str | None, similarity: float, train: Example, row: int) -> None:
        self._counts[kind, key] += 1
        best = self._best[kind, key]
        keep = heapq.heappush if len(best) < PAIRS_KEPT else heapq.heappushpop
        keep(best, (similarity, -self.read - row, train.id, shortened(train.text, _EXCERPT)))


def evenly_spaced(text: str) -> str:
    return " ".join(trimmed(text).split())


def _words_of(text: str) -> tuple[str, ...]:
    """A text of nothing but punctuation can still be duplicated."""
    return tuple(words(text) or text.split())


def read_examples(entries: Iterable[object], name: str) -> Iterator[Example]:
    if (
        isinstance(entries, str | bytes | Mapping)
        or hasattr(entries, "columns")
        or not isinstance(entries, Iterable)
    ):
        raise EvalcoreError(f"{name} needs one entry an example, but got one {type(entries).__name__}.")
    for number, entry in enumerate(entries, start=1):
        match entry:
            case str():
                yield Example(str(number), entry, None)
            case (str(id_), str(text), str(source)):
                yield Example(id_, text, source or None)
            case (id_, str(text), *source) if len(source) <= 1:
                yield _named(id_, text, source[0] if source else None, number)
            case {"text": str(text), **others}:
                yield _named(others.get("id"), text, others.get("source"), number)
            case _:
                raise EvalcoreError(
                    f"Example {number:,} of {name} should be a text, an (id, text, source) tuple "
                    f"or a mapping with a text, but is {entry!r:.60}."
                )


def _named(id_: object, text: str, source: object, number: int) -> Example:
    name, origin = as_texts([id_, source], name="An example's id or source")
    return Example(name or str(number), text, origin or None)


def batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    """Batches that are small enough for their words to stay in the processor's cache."""
    batch: list[Example] = []
    size = 0
    for example in examples:
        batch.append(example)
        size += len(example.text) + 1
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
