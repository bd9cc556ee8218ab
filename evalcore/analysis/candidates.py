"""Runs that differ only in their seed, folded into one."""

import math
import os.path
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore.comparison.difference import spread
from evalcore.comparison.families import FAMILIES
from evalcore.comparison.pairing import Pairer
from evalcore.comparison.rule import protocol_differences
from evalcore.errors import UnmatchedSeedsError
from evalcore.evidence import Evidence
from evalcore.protocol import Setting
from evalcore.result import Estimator, Result
from evalcore.run import Run
from evalcore.stats.intervals import bounded_estimate

_COLUMNS_OF_EVERY_SEED = ("cluster", "weight", "input", "expected", "slice")
# These describe how it was measured. Other details are one seed's own figures.
_DETAILS_OF_EVERY_SEED = [
    "group",
    "subtasks",
    *(name for family in FAMILIES for name in family.protocol_details),
]


def fold_seeds(runs: Iterable[Run]) -> list[Run]:
    """Replace each set of replicates by one run that holds their means, where its first member stood.

    Replicates have the same results, protocols, conditions and step, and each its own seed.
    """
    groups: list[list[Run]] = []
    by_setup: dict[Hashable, list[list[Run]]] = {}
    for run in runs:
        similar = by_setup.setdefault(_setup(run), []) if _seed(run) is not None else []
        group = next((group for group in similar if _replicates(run, group)), None)
        if group is None:
            similar.append(group := [])
            groups.append(group)
        group.append(run)
    return [_fold_runs(group) if len(group) > 1 else group[0] for group in groups]


def _seed(run: Run) -> int | None:
    seeds = {result.seed for result in run.results}
    return seeds.pop() if len(seeds) == 1 else None


def _setup(run: Run) -> Hashable:
    """Training seeds give other weights, so the model goes by its name alone."""
    return run.model or run.name, frozenset(
        (key, result.step, frozenset(result.protocol), frozenset(_conditions_by_name(result).items()))
        for key, result in run.shown().items()
    )


def _conditions_by_name(result: Result) -> dict[str, Setting]:
    return {
        name: Setting(setting.label) if name == "model" else setting
        for name, setting in result.conditions.items()
    }


def _replicates(run: Run, group: Sequence[Run]) -> bool:
    if any(_seed(member) == _seed(run) for member in group):
        return False
    first = group[0].shown()
    return not any(
        protocol_differences(first[key], result, use_evidence=False) for key, result in run.shown().items()
    )


def _fold_runs(runs: Sequence[Run]) -> Run:
    shown = [run.shown() for run in runs]
    results = tuple(_fold_results([results[key] for results in shown], runs) for key in shown[0])
    names = {run.name for run in runs}
    stem = os.path.commonprefix(list(names))  # noqa: RUF071
    if len(names) > 1:
        stem = runs[0].model or stem.rstrip(" -_/=") or runs[0].name
    return replace(runs[0], name=f"{stem} ({len(runs)} seeds)", results=results)


def _fold_results(results: Sequence[Result], runs: Sequence[Run]) -> Result:
    first, count = results[0], len(results)
    replicates = [
        {"run_id": run.run_id, "seed": result.seed, "value": result.value}
        for run, result in zip(runs, results, strict=True)
    ]
    shared = {name: first.details[name] for name in _DETAILS_OF_EVERY_SEED if name in first.details}
    summable = first.definition.estimator is not Estimator.WHOLE_SET and first.evidence is not None
    folded = replace(
        first,
        value=sum(result.value for result in results) / count,
        conditions=_conditions_by_name(first),
        seed=None,
        caption=f"mean of {count} seeds",
        notes=tuple(note for note in first.notes if all(note in result.notes for result in results)),
        details={**shared, "replicates": replicates},
        evidence=Evidence(lambda columns: _mean_evidence(results, columns)) if summable else None,
    )
    deviation = spread(folded)
    if not deviation:
        # Seeds that all agree say nothing of the error, so each one's own interval stands.
        return folded if deviation == 0 else replace(folded, stderr=None, low=None, high=None, method="")
    low, high = (0.0, 1.0) if first.definition.estimator is Estimator.RATE else (-math.inf, math.inf)
    error, method = deviation / math.sqrt(count), f"t interval between {count} seeds"
    found = bounded_estimate(folded.value, error, method, lowest=low, highest=high, units=count)
    return replace(folded, **found._asdict())


def _mean_evidence(results: Sequence[Result], columns: Sequence[str] | None) -> pa.Table:
    """Each example's total, averaged over the seeds."""
    totals = []
    for result in results:
        pairing = Pairer(results[0], result).load([*_COLUMNS_OF_EVERY_SEED, "total"])
        if pairing is None or not pairing.is_complete or "total" not in pairing.candidate.column_names:
            raise UnmatchedSeedsError("The examples of these seeds cannot be matched with each other.")
        rows = pairing.candidate_rows[np.argsort(pairing.baseline_rows)]
        totals.append(pairing.candidate["total"].to_numpy()[rows])
        table = pairing.baseline
    table = table.drop_columns("total").append_column("total", pa.array(np.mean(totals, axis=0)))
    return Evidence.of(table).table(columns)
