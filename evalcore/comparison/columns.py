"""Which series a table, a gate or a review is about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from evalcore.result import ResultKey
from evalcore.run import Run


def matches(name: str, pattern: str) -> bool:
    """Whether a name is the one given, or fits a pattern such as `top_*`."""
    return name == pattern or fnmatchcase(name, pattern)


def unmatched(patterns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The patterns that none of the names fits."""
    known = set(names)
    return [pattern for pattern in patterns if not any(matches(name, pattern) for name in known)]


def column_filter(
    runs: Iterable[Run], *, metrics: Sequence[str] = (), datasets: Sequence[str] = (), subtasks: bool = False
) -> Callable[[ResultKey], bool]:
    """Whether a series is wanted. Subtasks fold into their group, unless asked for or datasets are named."""
    unfolded = set()
    for results in (run.shown() for run in runs):
        measured = {(key.dataset, key.metric) for key in results}
        for key, result in results.items():
            # A subtask hides only behind a group that has a figure for the same metric.
            if subtasks or datasets or (result.details.get("group"), key.metric) not in measured:
                unfolded.add((key.dataset, key.metric))
    wanted = {
        (dataset, metric)
        for dataset, metric in unfolded
        if _is_chosen(metric, metrics) and _is_chosen(dataset, datasets)
    }
    return lambda key: (key.dataset, key.metric) in wanted


def _is_chosen(name: str, patterns: Sequence[str]) -> bool:
    return not patterns or any(matches(name, pattern) for pattern in patterns)
