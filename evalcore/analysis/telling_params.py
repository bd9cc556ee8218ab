"""A run's params, with those first that tell it from the baseline and from the rest of its experiment."""

from collections.abc import Collection
from typing import NamedTuple

from evalcore.analysis.params import eval_params, hyperparameters, param_value
from evalcore.run import Run


class Param(NamedTuple):
    """`baseline` is the baseline's value, where that is another. Paths and run names are never telling."""

    name: str
    value: str
    baseline: str | None
    varies: bool
    is_telling: bool


def params_in_order(run: Run, baseline: Run | None, varying: Collection[str]) -> list[Param]:
    """Those that differ from the baseline's, those that are `varying`, and then the rest, each by name."""
    meaningful = {*hyperparameters(run), *eval_params(run), "seed"}
    found = []
    for name, value in sorted(run.params.items()):
        theirs = baseline.params.get(name, value) if baseline else value
        differs, varies = param_value(theirs) != param_value(value), name in varying
        found.append(
            Param(
                name, value, theirs if differs else None, varies, name in meaningful and (differs or varies)
            )
        )
    return sorted(found, key=lambda each: (not each.is_telling, each.baseline is None))
