"""How much of a test set is also in a training set, which is streamed and may be of any size."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from evalcore.errors import EvalcoreError, require_count
from evalcore.evidence import Chart
from evalcore.metrics.entries import text_array
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.examples import Examples
from evalcore.metrics.text.findings import Findings
from evalcore.metrics.text.matching import Pair, Search, batches, evenly_spaced, read_examples
from evalcore.phrases import counted
from evalcore.progress import Progress, silent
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
) -> OverlapFindings:
    """Find exact duplicates, near duplicates and shared sources. `train` is read once, and is not kept.

    An example is a text, an (id, text) or (id, text, source) tuple, or a mapping with those keys. A test
    example is a near duplicate if at least `threshold` of its word n-grams are in one training example.

    >>> found = overlap(test=["Red sky at night", "Quite new"], train=["red sky, at night!", "Old news"])
    >>> found.near.value, found.pairs[0].train_id
    (0.5, '1')
    """
    if not 0 < threshold <= 1:
        raise EvalcoreError(f"threshold must be above 0 and at most 1, but got {threshold!r}.")
    tests = list(read_examples(test, "test"))
    if not any(entry.text.strip() for entry in tests):
        raise EvalcoreError("The test set has no examples with any text.")
    contents = [digest(evenly_spaced(entry.text)) for entry in tests]
    examples = Examples(ids=[entry.id for entry in tests], contents=contents)
    search = Search(tests, require_count(n, name="n"), threshold)
    for batch in batches(read_examples(train, "train")):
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
    protocol = {"dataset": examples.dataset(dataset), "sample_count": sample_count(examples=len(tests))}
    results = {
        kind: result_from_evidence(
            _METRICS[kind],
            pa.table({**columns, "total": flags.astype(np.float64)}),
            dataset=dataset,
            protocol={**protocol, "scorer": Setting.of(scorers[kind])},
            charts=[chart],
            caption=f"{flags.sum():,} of {counted(len(tests), 'test example')}",
            notes=tuple(notes),
            details={"events": int(flags.sum()), "training_examples": search.read},
        )
        for kind, flags in shown.items()
    }
    listed = [pair for found in pairs for pair in found]
    return OverlapFindings(results["any"], results["exact"], results["near"], results.get("source"), listed)
