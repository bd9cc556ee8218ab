import warnings

import mlflow.data
import numpy as np
import pandas as pd
import pytest
from mlflow.entities import DatasetInput

import evalcore as ec

from support.stores import client_of, plain_run

ROWS = np.arange(10_001.0)
TEXTS = pd.DataFrame({"text": ["a", "b"], "label": [0.0, 1.0]})


def compared(first, second):
    """Two runs on these data, and whether MLflow gives them one digest."""
    client, digests = client_of(None), set()
    for name, data in (("first", first), ("second", second)):
        read = mlflow.data.from_numpy if isinstance(data, np.ndarray) else mlflow.data.from_pandas
        with warnings.catch_warnings(action="ignore"):
            dataset = read(data, name="val")._to_mlflow_entity()
        digests.add(dataset.digest)
        run_id = plain_run(client, name, {"acc": 0.5}, params={"n": 2, "scorer": "ours"})
        client.log_inputs(run_id, [DatasetInput(dataset)])
    catalog = ec.Catalog()
    return ec.compare(*(catalog.run(name).result("acc") for name in ("first", "second"))).verdict, len(
        digests
    ) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pd.DataFrame({"x": ROWS}), pd.DataFrame({"x": [*ROWS[:-1], -1]})),
        (TEXTS.assign(ids=[[1], [2]]), TEXTS.assign(ids=[[3], [4]])),
        (TEXTS.assign(label=[True, False]), TEXTS.assign(label=[False, True])),
        (TEXTS.assign(text=["a", None]), TEXTS.assign(text=["b", None])),
        (ROWS, np.append(ROWS[:-1], -1)),
    ],
)
def test_other_data_with_one_digest_are_not_taken_for_the_same(first, second):
    assert compared(first, second) == ("unverified", True)


@pytest.mark.parametrize("data", [TEXTS, ROWS[:100]])
def test_a_digest_of_all_the_data_proves_them_the_same(data):
    assert compared(data, data.copy()) == ("comparable", True)


def test_another_order_of_rows_is_not_called_another_dataset():
    assert compared(TEXTS, TEXTS[::-1]) == ("unverified", False)
