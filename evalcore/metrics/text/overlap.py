"""How much of a test set is also in a training set, which is streamed and may be of any size."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore._util.arrays import Integers
from evalcore._util.progress import Progress, silent
from evalcore._util.text import counted, truncate
from evalcore.errors import EvalcoreError, require_count
from evalcore.evidence import Chart
from evalcore.inputs.settings import protocol_settings
from evalcore.metrics.estimates import Findings, result_from_evidence
from evalcore.metrics.examples import Examples
from evalcore.metrics.text.ngrams import run_starts, words
from evalcore.metrics.text.samples import as_texts, text_array, trimmed
from evalcore.protocol import Setting, SettingLike, digest, sample_count
from evalcore.result import Direction, Estimator, Metric, Result

_metric = partial(Metric, direction=Direction.LOWER, estimator=Estimator.RATE, share=True)
_METRICS = {
    "any": _metric(
        "overlap_rate",
        "Overlap with training",
        about="The share of test examples with a duplicate or a shared source in the training set. "
        "Paraphrases and translations escape it.",
    ),
    "exact": _metric(
        "exact_duplicate_rate",
        "Exact duplicates",
        about="The share of test examples that are in the training set, apart from spacing.",
    ),
    "near": _metric(
        "near_duplicate_rate",
        "Near duplicates",
        about="The share of test examples with no exact duplicate, but with most of their phrases in one "
        "training text. Paraphrases escape it.",
    ),
    "source": _metric(
        "shared_source_rate",
        "Shared sources",
        about="The share of test examples whose source document also gave a training example.",
    ),
}

#: The pairs that are listed for each test example and kind. All are counted.
MAX_PAIRS = 10

_BATCH_CHARACTERS = 2**19
_EXCERPT = 300

Hashes = NDArray[np.uint64]

#: An n-gram in more different test texts than this is their template, and is ignored. That also bounds the
#: work for each training word, which keeps the search linear.
TEMPLATE_TEXTS = 20
#: A test text with fewer n-grams than this could turn up in a longer text by chance.
TELLING_NGRAMS = 10

_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class OverlapFindings(Findings):
    """The share of test examples with any overlap and with each kind, and the pairs behind them."""

    any: Result
    exact: Result
    near: Result
    source: Result | None
    pairs: list[Pair] = field(repr=False)


def overlap(
    *,
    test: Iterable[object],
    train: Iterable[object],
    n: int = 3,
    threshold: float = 0.6,
    dataset: str | None = None,
    progress: Progress = silent,
    protocol: Mapping[str, SettingLike] | None = None,
) -> OverlapFindings:
    """Find exact duplicates, near duplicates and shared sources. `train` is read once, and is not kept.

    An example is a text, an (id, text) or (id, text, source) tuple, or a mapping with those keys. A test
    example is a near duplicate if at least `threshold` of its word n-grams are in one training example.

    >>> found = overlap(test=["Red sky at night", "Quite new"], train=["red sky, at night!", "Old news"])
    >>> found.near.value, found.pairs[0].train_id
    (0.5, '1')
    """
    protocol_settings(protocol)  # A mistake is told before the work, and not after.
    if not 0 < threshold <= 1:
        raise EvalcoreError(f"threshold must be above 0 and at most 1, but got {threshold!r}.")
    tests = list(_read_examples(test, "test"))
    if not any(entry.text.strip() for entry in tests):
        raise EvalcoreError("The test set has no examples with any text.")
    contents = [digest(_evenly_spaced(entry.text)) for entry in tests]
    examples = Examples(ids=[entry.id for entry in tests], contents=contents)
    search = Search(tests, require_count(n, name="n"), threshold)
    for batch in batches(_read_examples(train, "train")):
        search.check(batch)
        progress("Reading the training set", search.read, None)
    if not search.saw_text:
        raise EvalcoreError("The training set has no examples with any text.")

    exact, near, source = (search.counts(kind) for kind in ("exact", "near", "source"))
    shown = {"exact": exact > 0, "near": (near > 0) & (exact == 0)}
    notes = [f"Checked against {counted(search.read, 'training example')}."]
    if search.sourced != any(entry.source for entry in tests):
        notes.append("Sources were not compared, as only one of the two sets has them.")
    elif search.sourced:
        shown["source"] = source > 0
    bars = [int(flags.sum()) for flags in shown.values()]
    chart = Chart("bars", "Kinds of overlap", "Kind", "Test examples", list(shown), bars)
    near_rule = {"n": n, "threshold": threshold}
    scorers: dict[str, SettingLike] = {"exact": "same text", "near": near_rule, "source": "same source"}
    scorers["any"] = {**near_rule, "sources": "source" in shown}
    shown["any"] = exact + near + source > 0

    pairs = [search.pairs(index) for index in range(len(tests))]
    columns = {
        **examples.columns(),
        "weight": np.ones(len(tests)),
        "input": text_array([entry.text for entry in tests]),
        "slice": [found[0].kind if found else "no overlap" for found in pairs],
        "train_id": text_array([found[0].train_id if found else None for found in pairs]),
        "train_text": text_array([found[0].train_text if found else None for found in pairs]),
        "similarity": pa.array([found[0].similarity if found else None for found in pairs], pa.float64()),
        "duplicates": exact + near,
    }
    shared = {"dataset": examples.dataset(dataset), "sample_count": sample_count(examples=len(tests))}
    results = {
        kind: result_from_evidence(
            _METRICS[kind],
            pa.table({**columns, "total": flags.astype(np.float64)}),
            dataset=dataset,
            protocol={**shared, "scorer": Setting.of(scorers[kind])},
            charts=[chart],
            caption=f"{flags.sum():,} of {counted(len(tests), 'test example')}",
            notes=tuple(notes),
            details={"events": int(flags.sum()), "training_examples": search.read},
        )
        for kind, flags in shown.items()
    }
    listed = [pair for found in pairs for pair in found]
    findings = OverlapFindings(
        results["any"], results["exact"], results["near"], results.get("source"), listed
    )
    return findings.with_protocol(protocol)


class Pair(NamedTuple):
    """A test example and a training example that overlap. `kind` is "exact", "near" or "source"."""

    test_id: str
    train_id: str
    kind: str
    similarity: float | None
    test_text: str
    train_text: str


class TextExample(NamedTuple):
    id: str
    text: str
    source: str | None


class Search:
    """The matches so far. Test examples with the same text, or the same source, share one record of them."""

    def __init__(self, tests: Sequence[TextExample], n: int, threshold: float) -> None:
        self.read, self.saw_text, self.sourced = 0, False, False
        self._tests, self._threshold = tests, threshold
        self._spaced = [_evenly_spaced(entry.text) for entry in tests]
        self._sources = {entry.source for entry in tests} - {None}
        self._by_words: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        for text in dict.fromkeys(filter(None, self._spaced)):
            self._by_words[_words_of(text)].append(text)
        self._wordings = list(self._by_words)
        self._index = ShingleIndex(self._wordings, n)
        self._counts: Counter[tuple[str, str | None]] = Counter()
        self._best: defaultdict[tuple[str, str | None], list[tuple[float, int, str, str]]] = defaultdict(list)

    def check(self, batch: Sequence[TextExample]) -> None:
        wordings = [_words_of(entry.text) for entry in batch]
        found = {
            (row, self._wordings[test]): similarity
            for row, test, similarity in self._index.matches(wordings, self._threshold)
        }
        found |= {(row, wording): 1.0 for row, wording in enumerate(wordings) if wording in self._by_words}
        for (row, wording), similarity in found.items():
            spaced = _evenly_spaced(batch[row].text)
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
            Pair(test.id, train_id, kind, similarity or None, truncate(test.text, _EXCERPT), text)
            for kind in ("exact", "near", "source")
            for similarity, _, train_id, text in sorted(
                self._best.get(self._key(kind, index), ()), reverse=True
            )
        ]

    def _key(self, kind: str, index: int) -> tuple[str, str | None]:
        return kind, self._tests[index].source if kind == "source" else self._spaced[index]

    def _record(self, kind: str, key: str | None, similarity: float, train: TextExample, row: int) -> None:
        self._counts[kind, key] += 1
        best = self._best[kind, key]
        keep = heapq.heappush if len(best) < MAX_PAIRS else heapq.heappushpop
        keep(best, (similarity, -self.read - row, train.id, truncate(train.text, _EXCERPT)))


def _evenly_spaced(text: str) -> str:
    return " ".join(trimmed(text).split())


def _words_of(text: str) -> tuple[str, ...]:
    """A text of nothing but punctuation can still be duplicated."""
    return tuple(words(text) or text.split())


def _read_examples(entries: Iterable[object], name: str) -> Iterator[TextExample]:
    if (
        isinstance(entries, str | bytes | Mapping)
        or hasattr(entries, "columns")
        or not isinstance(entries, Iterable)
    ):
        raise EvalcoreError(f"{name} needs one entry an example, but got one {type(entries).__name__}.")
    for number, entry in enumerate(entries, start=1):
        match entry:
            case str():
                yield TextExample(str(number), entry, None)
            case (str(id_), str(text), str(source)):
                yield TextExample(id_, text, source or None)
            case (id_, str(text), *source) if len(source) <= 1:
                yield _named(id_, text, source[0] if source else None, number)
            case {"text": str(text), **others}:
                yield _named(others.get("id"), text, others.get("source"), number)
            case _:
                raise EvalcoreError(
                    f"Example {number:,} of {name} should be a text, an (id, text, source) tuple "
                    f"or a mapping with a text, but is {entry!r:.60}."
                )


def _named(id_: object, text: str, source: object, number: int) -> TextExample:
    name, origin = as_texts([id_, source], name="An example's id or source")
    return TextExample(name or str(number), text, origin or None)


def batches(examples: Iterable[TextExample]) -> Iterator[list[TextExample]]:
    """Batches that are small enough for their words to stay in the processor's cache."""
    batch: list[TextExample] = []
    size = 0
    for example in examples:
        batch.append(example)
        size += len(example.text) + 1
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class ShingleIndex:
    """Which test texts hold each word n-gram. Texts are given as lists of words, and must all differ.

    Nothing is sampled, as it is in MinHash, so no pair above the threshold is missed.
    """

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
