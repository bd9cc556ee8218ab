"""One metric on one dataset, gathered from many runs."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from evalcore.protocol import Scheme
from evalcore.result import Result, condition_fields
from evalcore.run import Run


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


def condition_identities(result: Result) -> dict[str, Hashable]:
    """A key for each condition that the result depends on. Equal keys are the same condition."""
    keys: dict[str, Hashable] = {
        name: min(setting.fingerprints, default=setting.label)
        for name in condition_fields(result)
        if (setting := result.conditions.get(name))
    }
    if model := result.conditions.get("model"):
        keys["model"] = next(filter(None, map(model.fingerprint, Scheme)), model.label)
    keys["model"] = keys.get("model"), result.step or 0
    return keys
