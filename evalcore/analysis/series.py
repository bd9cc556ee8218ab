"""One metric on one dataset, gathered from many runs."""

import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from evalcore.protocol import Scheme, Setting, under_older_scheme
from evalcore.result import Direction, Result, condition_fields
from evalcore.run import Run

MIN_VALUES_FOR_OUTLIERS = 5


class RunResult(NamedTuple):
    """A result, and the run that it belongs to."""

    run: Run
    result: Result


def entries(runs: Iterable[Run], dataset: str, metric: str, *, every_step: bool = False) -> list[RunResult]:
    """The runs' results for one metric, in every variant: each series' last, or all of its steps."""
    return [
        RunResult(run, result)
        for run in runs
        for result in (run.results if every_step else run.shown().values())
        if (result.dataset, result.metric) == (dataset, metric)
    ]


def near_the_best(values: Iterable[float], direction: Direction, *, factor: float) -> tuple[float, float]:
    """The range of values that are at most `factor` times as far behind the best as three quarters are.

    One run that diverged would otherwise flatten a chart of all the others.

    >>> near_the_best([2, 3, 3, 4, 900], Direction.LOWER, factor=4)
    (-inf, 10)
    """
    sign = -1 if direction is Direction.HIGHER else 1
    costs = sorted(sign * value for value in values if math.isfinite(value))
    if len(costs) < MIN_VALUES_FOR_OUTLIERS or direction is Direction.NONE:
        return -math.inf, math.inf
    gap = costs[(3 * len(costs) - 1) // 4] - costs[0]
    fence = costs[0] + factor * gap if gap else math.inf
    return (-math.inf, fence) if sign > 0 else (-fence, math.inf)


def condition_identities(result: Result) -> dict[str, Hashable]:
    """A key for each condition that the result depends on. Equal keys are the same condition."""
    keys: dict[str, Hashable] = {
        name: _identity(setting)
        for name in condition_fields(result)
        if (setting := result.conditions.get(name))
    }
    if model := result.conditions.get("model"):
        keys["model"] = next(iter(model.by_scheme.values()), model.label)
    keys["model"] = keys.get("model"), result.step or 0
    return keys


def _identity(setting: Setting) -> str:
    fuller = setting.fingerprint(Scheme.ALL_SETTINGS)
    return under_older_scheme(fuller) if fuller else min(setting.fingerprints, default=setting.label)
