"""The mean of one result over its replicate seeds, with its uncertainty."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Floats
from evalcore.comparison.difference import CHECKPOINTS, is_linearised, spread
from evalcore.comparison.families import FAMILIES
from evalcore.comparison.pairing import Pairer
from evalcore.errors import UnmatchedSeedsError
from evalcore.evidence import SUM_COLUMNS, Evidence, has_sums, prefetch, with_column
from evalcore.metrics.scores.suite import is_suite
from evalcore.protocol import Setting
from evalcore.result import Estimator, Result
from evalcore.stats.estimators import Clusters
from evalcore.stats.intervals import Estimate, Reach, t_95
from evalcore.stats.reference_noise import ReferenceNoise
from evalcore.stats.scores import missing_shares

_COLUMNS_OF_EVERY_SEED = ("input", "expected", "slice")
# These describe how it was measured. Other details are one seed's own figures.
_DETAILS_OF_EVERY_SEED = ("group", "subtasks")


class _Interval(NamedTuple):
    stderr: float | None
    low: float | None
    high: float | None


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
    for family in FAMILIES:
        shared |= family.folded_details(results)
    value, fixed = sum(result.value for result in results) / count, _mean_interval(results)
    if fixed:
        shared[CHECKPOINTS] = list(fixed)
    noises = [noise for result in results if (noise := ReferenceNoise.in_details(result.details))]
    if len(noises) == count:
        shared |= ReferenceNoise.mean(noises).as_details()
    folded = replace(
        first,
        value=value,
        conditions=conditions_by_name(first),
        seed=None,
        caption=f"mean of {count} seeds",
        notes=tuple(note for note in first.notes if all(note in result.notes for result in results)),
        details={**shared, "replicates": replicates},
        evidence=Evidence(lambda columns: _mean_evidence(results, columns)) if _has_examples(first) else None,
    )
    return replace(folded, **_with_seeds(folded, count, fixed)._asdict())


def _has_examples(result: Result) -> bool:
    """Whether its evidence may hold sums over examples that are the same for every seed."""
    identified = "dataset" in result.protocol and bool(result.protocol["dataset"].fingerprints)
    return result.evidence is not None and (
        identified or result.definition.estimator is not Estimator.WHOLE_SET
    )


def _mean_interval(results: Sequence[Result]) -> _Interval | None:
    """The mean of the seeds' own errors and intervals. They share their examples, so it does not shrink."""
    own = np.array([(result.stderr, result.low, result.high) for result in results], dtype=np.float64)
    stderr, low, high = own.mean(axis=0).tolist()
    if not math.isfinite(low + high):
        return _Interval(stderr, None, None) if math.isfinite(stderr) else None
    return _Interval(stderr if math.isfinite(stderr) else None, low, high)


def _with_seeds(folded: Result, count: int, fixed: _Interval | None) -> Estimate:
    """An interval that covers both retraining and the choice of examples."""
    value, deviation = folded.value, spread(folded)
    if deviation is None or not (deviation or fixed):
        return Estimate(value)
    if fixed and not deviation:
        return Estimate(value, *fixed, folded.method)
    error = deviation / math.sqrt(count)
    examples = Reach.of(Estimate(value, *fixed)) if fixed else None
    below, above = (math.hypot(t_95(count - 1) * error, side) for side in (examples or Reach(0, 0))[:2])
    definition = folded.definition
    is_share = definition.estimator is Estimator.RATE or (definition.share and 0 <= value <= 1)
    lowest = 0.0 if is_share or definition.estimator is Estimator.EXP_RATIO else -math.inf
    scope = "with the error of the examples" if examples else "on this test set"
    return Estimate(
        value,
        math.hypot(error, fixed.stderr or 0.0) if fixed else error,
        max(value - below, min(lowest, value)),
        min(value + above, max(1.0, value) if is_share else math.inf),
        f"t interval between {count} seeds, {scope}",
    )


def _mean_evidence(results: Sequence[Result], columns: Sequence[str] | None) -> pa.Table:
    """Each example's sums, averaged over the seeds so that they give the mean of their values."""
    prefetch(result.evidence for result in results)
    tables, shown = [], [name for name in _COLUMNS_OF_EVERY_SEED if columns is None or name in columns]
    for result in results:
        pairing = Pairer(results[0], result).load([*shown, *SUM_COLUMNS])
        if pairing is None or not pairing.is_complete or not has_sums(table := pairing.candidate):
            raise UnmatchedSeedsError("The examples of these seeds cannot be matched with each other.")
        # A suite's rows are its members' own, and are read member by member.
        is_whole = result.definition.estimator is Estimator.WHOLE_SET and not is_suite(result)
        if is_whole and not is_linearised(result, Clusters.of(table)):
            raise UnmatchedSeedsError(
                "This metric is no sum over examples, so its seeds have no mean by example."
            )
        rows = pairing.candidate_rows[np.argsort(pairing.baseline_rows)]
        tables.append(table if pairing.in_step else table.take(rows))
    table = _with_positions(tables[0], results[0]) if "positions" in (columns or ()) else tables[0]
    for name, sums in zip(("total", "weight"), _mean_sums(results, tables, "total", "weight"), strict=True):
        table = with_column(table, name, pa.array(sums))
    if any("missing" in each.column_names for each in tables):
        table = with_column(table, "missing", pa.array(np.mean([*map(missing_shares, tables)], axis=0)))
    if is_suite(results[0]):
        table = with_column(table, "samples", pa.array(np.sum([each["samples"] for each in tables], axis=0)))
    elif results[0].definition.share:
        counts = [each["samples" if "samples" in each.column_names else "weight"] for each in tables]
        table = with_column(table, "samples", pa.array(np.ceil(counts).sum(axis=0).astype(np.int64)))
    blocks = ("block_totals", "block_weights")
    cuts = {len(each[blocks[0]][0]) if blocks[0] in each.column_names else 0 for each in tables}
    if len(table) == len(cuts) == 1 and 0 not in cuts:
        for name, sums in zip(blocks, _mean_sums(results, tables, *blocks), strict=True):
            table = with_column(table, name, pa.array([sums]))
    else:
        table = table.select([name for name in table.column_names if name not in blocks])
    return Evidence.of(table.replace_schema_metadata()).table(columns)


def _with_positions(table: pa.Table, seed: Result) -> pa.Table:
    """Seeds scored the same tokens, and a bridge has to see that the other side did too."""
    found = seed.evidence.table(["positions"]).columns if seed.evidence else []
    return with_column(table, "positions", found[0]) if found else table


def _mean_sums(results: Sequence[Result], tables: Sequence[pa.Table], *names: str) -> tuple[Floats, Floats]:
    """The mean of the seeds' totals and weights, whose ratio moves with each unit as the mean value does."""
    totals, weights = (
        np.array(
            [pc.list_flatten(table[name]) if name.startswith("block_") else table[name] for table in tables],
            float,
        )
        for name in names
    )
    weight = weights[0] if (weights == weights[0]).all() else weights.mean(axis=0)
    values = np.array([result.value for result in results])
    if results[0].definition.estimator is not Estimator.EXP_RATIO or not np.isfinite(values.sum()):
        return totals.mean(axis=0), weight
    # The mean of perplexities leans on the worst seed, and lies above the perplexity of the mean loss.
    shares = values / values.sum()
    return shares @ totals + weight * (math.log(values.mean()) - shares @ np.log(values)), weight
