"""Which columns a table has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from evalcore.comparison.table import ComparisonTable, compare_runs
from evalcore.errors import EvalcoreError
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
    keep = column_filter([baseline, *candidates], metrics=metrics, datasets=datasets, subtasks=subtasks)
    table = compare_runs(baseline, candidates, keep=keep, fold=fold)
    seen = list(dict.fromkeys(column.key.dataset for column in table.columns))

    def place(key: ResultKey) -> tuple[int, int, int]:
        return _position(key.dataset, datasets), seen.index(key.dataset), _position(key.metric, metrics)

    return replace(table, columns=sorted(table.columns, key=lambda column: place(column.key)))


def column_filter(
    runs: Iterable[Run], *, metrics: Sequence[str] = (), datasets: Sequence[str] = (), subtasks: bool = False
) -> Callable[[ResultKey], bool]:
    """Whether a column is wanted. A name that none of the runs has is an error."""
    shown = [run.shown() for run in runs]
    keys = [key for results in shown for key in results]
    _require("metric", metrics, [key.metric for key in keys])
    _require("dataset", datasets, [key.dataset for key in keys])
    unfolded = set()
    for results in shown:
        measured = {(key.dataset, key.metric) for key in results}
        for key, result in results.items():
            # A subtask hides only behind a group that has a figure for the same metric.
            if subtasks or datasets or (result.details.get("group"), key.metric) not in measured:
                unfolded.add((key.dataset, key.metric))

    def keep(key: ResultKey) -> bool:
        named = _is_chosen(key.metric, metrics) and _is_chosen(key.dataset, datasets)
        return named and (key.dataset, key.metric) in unfolded

    if keys and not any(map(keep, keys)):
        raise EvalcoreError(f"No run has {' or '.join(metrics)} on {' or '.join(datasets)}.")
    return keep


def _position(name: str, patterns: Sequence[str]) -> int:
    found = (index for index, pattern in enumerate(patterns) if name == pattern or fnmatchcase(name, pattern))
    return next(found, len(patterns))


def _is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or _position(name, patterns) < len(patterns)


def _require(kind: str, patterns: Sequence[str], names: Sequence[str]) -> None:
    known = sorted(set(names))
    for pattern in patterns:
        if not any(_is_chosen(name, [pattern]) for name in known):
            listed = ", ".join(known[:_MOST_NAMES_LISTED]) + (", …" if known[_MOST_NAMES_LISTED:] else "")
            raise EvalcoreError(
                f"None of these runs has the {kind} {pattern!r}. They have: {listed or 'none'}."
            )
