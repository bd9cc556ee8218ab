"""A value and its 95% interval, from evidence."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy import special

from evalcore.evidence import Chart, Evidence
from evalcore.metrics.clusters import Clusters, jackknife_error
from evalcore.protocol import Setting
from evalcore.result import UNNAMED_DATASET, Estimator, Metric, Result

Z_95 = float(special.ndtri(0.975))

# With fewer units than this on either side of a rate, their spread says too little about its error.
FEW_EVENTS = 10


class Estimate(NamedTuple):
    """A value with its standard error and 95% interval, each None where it cannot be estimated."""

    value: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    method: str = ""


def result_from_evidence(
    metric: Metric,
    table: pa.Table,
    *,
    dataset: str | None,
    protocol: Mapping[str, Setting | None],
    charts: Sequence[Chart] = (),
    **fields: Any,
) -> Result:
    """The Result of a metric that is a ratio of sums over examples.

    Protocol fields that are None are unknown. `fields` are further attributes of the Result.
    """
    return Result(
        definition=metric,
        dataset=dataset or UNNAMED_DATASET,
        n=len(table),
        protocol={name: known for name in metric.protocol_fields if (known := protocol.get(name))},
        evidence=Evidence.of(table, charts=charts),
        **estimate(Clusters.of(table), metric.estimator)._asdict(),
        **fields,
    )


def estimate(clusters: Clusters, estimator: Estimator) -> Estimate:
    """The value that `estimator` gives on these clusters, with its interval."""
    ratio = clusters.ratio
    error = jackknife_error(clusters.leave_one_out())
    if estimator is Estimator.RATE and math.isfinite(ratio):
        return _rate(clusters, ratio, error)
    if error is None:
        return Estimate(exp_or_infinity(ratio) if estimator is Estimator.EXP_RATIO else ratio)
    margin = t_95(clusters.degrees_of_freedom()) * error
    method = f"jackknife by {clusters.unit}"
    if estimator is Estimator.EXP_RATIO:
        value, low, high = (exp_or_infinity(ratio + shift) for shift in (0, -margin, margin))
        return Estimate(value, value * error, low, high, method) if value < math.inf else Estimate(value)
    return Estimate(ratio, error, ratio - margin, ratio + margin, method)


def normal_estimate(value: float, stderr: float | None, method: str) -> Estimate:
    """An estimate whose error is known by other means, and about normal."""
    if stderr is None or not math.isfinite(stderr) or not math.isfinite(value):
        return Estimate(value)
    return Estimate(value, stderr, value - Z_95 * stderr, value + Z_95 * stderr, method)


def wilson(rate: float, count: float, *, quantile: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for a rate seen in `count` independent trials."""
    pull = quantile**2 / count
    margin = math.sqrt(max(pull * rate * (1 - rate), 0) + pull**2 / 4)
    low, high = ((rate + pull / 2 + shift) / (1 + pull) for shift in (-margin, margin))
    return min(max(low, 0.0), rate), max(min(high, 1.0), rate)


def has_few_events(clusters: Clusters) -> bool:
    """Whether too few units show the event, or too few lack it, for their spread to be trusted."""
    with_event = np.count_nonzero(clusters.totals > 0)
    without_event = np.count_nonzero(clusters.totals < clusters.weights)
    return bool(min(with_event, without_event) < min(FEW_EVENTS, len(clusters)))


def t_95(degrees_of_freedom: float) -> float:
    """How many standard errors a 95% interval reaches to each side."""
    return float(special.stdtrit(degrees_of_freedom, 0.975))


def exp_or_infinity(exponent: float) -> float:
    """exp, where math.exp would raise above 709."""
    with np.errstate(over="ignore"):
        return float(np.exp(exponent))


def _rate(clusters: Clusters, rate: float, error: float | None) -> Estimate:
    binary = np.isin(clusters.weights, (0, 1)).all() and np.isin(clusters.totals, (0, 1)).all()
    if binary or not error or has_few_events(clusters):
        low, high = wilson(rate, clusters.effective_count())
        return Estimate(rate, error, low, high, f"Wilson, one trial for each {clusters.unit}")
    # The number of independent trials that would give the error seen between clusters (Korn and Graubard).
    trials = rate * (1 - rate) / error**2
    low, high = wilson(rate, trials, quantile=t_95(clusters.degrees_of_freedom()))
    return Estimate(rate, error, low, high, f"Wilson, with the jackknife error by {clusters.unit}")
