"""Which columns a table has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from evalcore.comparison.columns import column_filter, matches, unmatched
from evalcore.comparison.table import ComparisonTable, compare_runs
from evalcore.errors import EvalcoreError
from evalcore.phrases import listed
from evalcore.result import ResultKey
from evalcore.run import Run

_MOST_NAMES_LISTED = 20


def choose_table(
    baseline: Run,
    candidates: Sequence[Run],
    *,
    metrics: Sequence[str] = (),
    datasets: Sequence[str] = (),
    subtasks: bool = False,
    fold: bool = True,
) -> ComparisonTable:
    """Compare runs on the chosen columns, which come in the order in which they are named.

    Args:
        metrics, datasets: Names, or patterns such as `top_*`. None means all.
        subtasks: Whether a group such as MMLU shows its subtasks. Those named in `datasets` always show.
        fold: Whether replicate seeds become one row.
    """
    runs = [baseline, *candidates]
    keys = [key for run in runs for key in run.shown()]
    _require("metric", metrics, {key.metric for key in keys})
    _require("dataset", datasets, {key.dataset for key in keys})
    keep = column_filter(runs, metrics=metrics, datasets=datasets, subtasks=subtasks)
    if keys and not any(map(keep, keys)):
        raise EvalcoreError(f"None of these runs has {' or '.join(metrics)} on {' or '.join(datasets)}.")
    table = compare_runs(baseline, candidates, keep=keep, fold=fold)
    seen = list(dict.fromkeys(column.key.dataset for column in table.columns))

    def place(key: ResultKey) -> tuple[int, int, int]:
        return _position(key.dataset, datasets), seen.index(key.dataset), _position(key.metric, metrics)

    return replace(table, columns=sorted(table.columns, key=lambda column: place(column.key)))


def _position(name: str, patterns: Sequence[str]) -> int:
    return next((index for index, pattern in enumerate(patterns) if matches(name, pattern)), 0)


def _require(kind: str, patterns: Sequence[str], names: set[str]) -> None:
    if absent := unmatched(patterns, names):
        known = listed(sorted(names), most=_MOST_NAMES_LISTED) or "no results"
        raise EvalcoreError(f"None of these runs has the {kind} {absent[0]!r}. They have {known}.")
