"""A metric written as version 0.1 documented it, with the imports that it promised."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import evalcore as ec
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.examples import Examples, as_ids
from evalcore.protocol import Setting, sample_count
from evalcore.result import Direction, Estimator, Metric

ABSOLUTE_ERROR = Metric(
    "absolute_error",
    "Mean absolute error",
    Direction.LOWER,
    Estimator.RATIO,
    about="How far off a forecast is on average. It does not tell in which direction.",
)


def absolute_error(forecasts, truths, *, ids, dataset=None):
    errors = np.abs(np.subtract(forecasts, truths, dtype=float))
    examples = Examples(ids=as_ids(ids, name="ids", count=len(errors)))
    evidence = pa.table({**examples.columns(), "total": errors, "weight": np.ones(len(errors))})
    protocol = {
        "dataset": examples.dataset(dataset),
        "sample_count": sample_count(examples=len(errors)),
        "scorer": Setting("absolute error"),
    }
    return result_from_evidence(ABSOLUTE_ERROR, evidence, dataset=dataset, protocol=protocol)


def test_it_is_still_stored_and_tested(tracking_uri):
    errors = np.random.default_rng(0).gamma(2, [[3], [1]], (2, 40))
    for name, own in zip(("old", "new"), errors, strict=True):
        ec.log(
            absolute_error(own, 0, ids=range(40), dataset="rainfall"), model=name, tracking_uri=tracking_uri
        )
    with ec.Catalog(tracking_uri) as catalog:
        found = ec.compare(*(catalog.run(name).results[0] for name in ("old", "new")))
    assert found.outcome == "better"
    assert found.p_value == pytest.approx(stats.ttest_rel(*errors).pvalue)
