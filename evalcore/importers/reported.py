"""A Result from the value and error that another tool reported, and the examples behind them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.evidence import SUM_COLUMNS, Evidence, has_sums
from evalcore.metrics.clusters import Clusters
from evalcore.metrics.estimates import Z_95, Estimate, estimate, exp_or_infinity, normal_estimate, wilson
from evalcore.protocol import Setting
from evalcore.result import Estimator, Metric, Result

_METHOD = "from the reported standard error"


def reported_result(
    metric: Metric,
    value: float,
    *,
    stderr: float | None,
    n: int | None,
    settings: Mapping[str, Setting | None],
    examples: pa.Table | None = None,
    **fields: Any,
) -> Result:
    """The reported value and error are kept as they are. Sums in `examples` stay only if they give the value.

    `settings` may hold more fields than the metric depends on. `fields` are further attributes of the Result.
    """
    if metric.share and not 0 <= value <= 1 and not math.isnan(value):
        metric = replace(metric, share=False, estimator=Estimator.RATIO)  # Some tasks report out of 100.
    if stderr is not None and not 0 <= stderr < math.inf:
        stderr = None
    if examples is not None and reproduces(examples, metric, value):
        if metric.estimator is Estimator.WHOLE_SET:
            metric = replace(metric, estimator=Estimator.RATIO)
        found = estimate(Clusters.of(examples), metric.estimator)
        found = found._replace(value=value, stderr=found.stderr if stderr is None else stderr)
    else:
        found = _from_error(metric, value, stderr, n)
        if examples is not None:
            examples = examples.drop_columns([name for name in SUM_COLUMNS if name in examples.column_names])
    return Result(
        definition=metric,
        n=n,
        protocol={name: known for name in metric.protocol_fields if (known := settings.get(name))},
        conditions={name: known for name in metric.condition_fields if (known := settings.get(name))},
        evidence=None if examples is None else Evidence.of(examples),
        **found._asdict(),
        **fields,
    )


def with_sums(
    examples: pa.Table, totals: Sequence[float], weights: Sequence[float] | None = None
) -> pa.Table:
    """Add each example's part of the value. Without `weights`, all count equally."""
    weight = np.ones(len(totals)) if weights is None else weights
    return examples.append_column("total", pa.array(totals, pa.float64())).append_column(
        "weight", pa.array(weight, pa.float64())
    )


def reproduces(examples: pa.Table, metric: Metric, value: float) -> bool:
    """Whether the examples' sums give this value, so that they can be trusted for paired statistics."""
    if not has_sums(examples) or not len(examples):
        return False
    totals, weights = (examples[name].to_numpy() for name in ("total", "weight"))
    if not (np.abs(totals) < 1e100).all() or not ((weights >= 0) & (weights < 1e100)).all():
        return False
    ratio = Clusters.of(examples).ratio
    found = exp_or_infinity(ratio) if metric.estimator is Estimator.EXP_RATIO else ratio
    return math.isclose(found, value, rel_tol=1e-6, abs_tol=1e-9)


def _from_error(metric: Metric, value: float, stderr: float | None, n: int | None) -> Estimate:
    if stderr is None or not math.isfinite(value):
        return Estimate(value)
    if metric.estimator is Estimator.RATE:
        # An error of 0 at a rate of 0 or 1 says only that no example differed, so there the count speaks.
        trials = value * (1 - value) / stderr / stderr if stderr and 0 < value < 1 else n
        if trials and trials > 1e-9:
            return Estimate(value, stderr, *wilson(value, trials), f"Wilson, {_METHOD}")
    if not stderr:
        return Estimate(value, stderr)
    if metric.estimator is Estimator.EXP_RATIO and value > 0:
        factor = exp_or_infinity(Z_95 * stderr / value)
        return Estimate(value, stderr, value / factor, value * factor, _METHOD)
    return normal_estimate(value, stderr, _METHOD)
