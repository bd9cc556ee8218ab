"""The mean of one result over its replicate seeds, with its uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore.comparison.difference import spread
from evalcore.comparison.families import FAMILIES
from evalcore.comparison.pairing import Pairer
from evalcore.errors import UnmatchedSeedsError
from evalcore.evidence import Evidence
from evalcore.protocol import Setting
from evalcore.result import Estimator, Result
from evalcore.stats.intervals import bounded_estimate

_COLUMNS_OF_EVERY_SEED = ("cluster", "weight", "input", "expected", "slice")
# These describe how it was measured. Other details are one seed's own figures.
_DETAILS_OF_EVERY_SEED = [
    "group",
    "subtasks",
    *(name for family in FAMILIES for name in family.protocol_details),
]


def conditions_by_name(result: Result) -> dict[str, Setting]:
    """Training seeds give other weights, so the model goes by its name alone."""
    return {
        name: Setting(setting.label) if name == "model" else setting
        for name, setting in result.conditions.items()
    }


def fold_results(results: Sequence[Result], run_ids: Sequence[str]) -> Result:
    """The mean of two or more replicates, each of which came from the run with that id."""
    first, count = results[0], len(results)
    replicates = [
        {"run_id": run_id, "seed": result.seed, "value": result.value}
        for run_id, result in zip(run_ids, results, strict=True)
    ]
    shared = {name: first.details[name] for name in _DETAILS_OF_EVERY_SEED if name in first.details}
    summable = first.definition.estimator is not Estimator.WHOLE_SET and first.evidence is not None
    folded = replace(
        first,
        value=sum(result.value for result in results) / count,
        conditions=conditions_by_name(first),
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
