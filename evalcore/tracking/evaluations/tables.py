"""What `mlflow.models.evaluate` leaves: a table of inputs, target, prediction and each metric's scores."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evalcore._util.redaction import redact
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.artifacts import Artifacts
from evalcore.tracking.evaluations.rows import Evaluation, Row, Score, Scorer
from evalcore.tracking.evaluations.stores import read_schemas
from evalcore.tracking.format.stored_run import StoredRun

_TABLES_TAG = "mlflow.loggedArtifacts"
_RESULTS, _JUDGES = "eval_results_table.json", "genai_custom_metrics.json"
_UNSUFFIXED = ("latency", "token_count")
_NOT_OF_THE_SCORES = ("aggregations", "greater_is_better", "max_workers", "mlflow_version")
_CAVEAT = "MLflow records only this metric's name and version, so one scorer is assumed."

#: MLflow's own means that have no column, as functions of the target and the prediction.
_FROM_PREDICTIONS: dict[str, Callable[[Any, Any], object]] = {
    "accuracy_score": lambda target, prediction: target == prediction,
    "exact_match/v1": lambda target, prediction: target == prediction,
    "mean_absolute_error": lambda target, prediction: abs(target - prediction),
    "mean_squared_error": lambda target, prediction: (target - prediction) ** 2,
}


def has_tables(run: StoredRun) -> bool:
    """Whether a run's tags say that it holds such a table."""
    return _RESULTS in run.tags.get(_TABLES_TAG, "")


def read_tables(address: Address, run: StoredRun) -> Iterator[Evaluation]:
    """An evaluation for each `metric_prefix`."""
    artifacts = Artifacts(address, run.run_id, run.artifact_uri)
    paths = [each["path"] for each in json.loads(run.tags[_TABLES_TAG])]
    judges = _records(artifacts, _JUDGES) if _JUDGES in paths else []
    schemas = read_schemas(address, run)
    given = {column.get("name") for schema in schemas for column in schema.get("mlflow_colspec", ())}
    for path in paths:
        if path.endswith(_RESULTS) and (records := _records(artifacts, path)):
            yield _evaluation(records, path.removesuffix(_RESULTS), given, judges, run)


def _records(artifacts: Artifacts, path: str) -> list[dict[str, Any]]:
    table = json.loads(artifacts.read_logged(path))
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def _evaluation(
    records: Sequence[dict[str, Any]], prefix: str, given: set[str], judges: Sequence[Any], run: StoredRun
) -> Evaluation:
    scored = {
        column.removesuffix("/score"): column
        for column in records[0]
        if column.endswith("/score") or (column.removeprefix(prefix) in _UNSUFFIXED and column not in given)
    }
    plain = [
        name for name in records[0] if name not in scored.values() and not name.endswith("/justification")
    ]
    # What the model made comes last, and is not in the dataset, unless that held the predictions already.
    outputs = [name for name in plain if name not in given] if given.intersection(plain) else []
    outputs = outputs or plain[-1:]
    inputs = [name for name in plain if name not in outputs]
    if not inputs:
        raise ValueError("it has no inputs")
    columns = {key: name for name in scored for key in (f"{name}/{prefix}mean", name) if key in run.metrics}
    derived = {
        key: name
        for name in _FROM_PREDICTIONS
        for key in (prefix + name, f"{prefix}{name}/{prefix}{name.partition('/')[0]}")
        if key in run.metrics and key not in columns
    }
    # The target, if there is one, is the last of the dataset's columns. These metrics show that there is.
    target = inputs.pop() if derived and len(inputs) > 1 else None
    rows = [
        Row(
            inputs={name: record[name] for name in inputs},
            expected={} if target is None else {target: record[target]},
            output={name: record[name] for name in outputs},
            scores={
                key: [Score.of(record[scored[name]], record.get(f"{name}/justification"))]
                for key, name in columns.items()
            }
            | {
                key: [_derived(name, record[target or inputs[-1]], record[outputs[0]])]
                for key, name in derived.items()
            },
        )
        for record in records
    ]
    scorers = {key: _scorer(name.removeprefix(prefix), judges) for key, name in columns.items()}
    return Evaluation(rows, scorers | {key: Scorer(name, name) for key, name in derived.items()})


def _derived(name: str, target: Any, prediction: Any) -> Score:
    try:
        return Score.of(_FROM_PREDICTIONS[name](target, prediction))
    except TypeError:
        return Score(None)


def _scorer(name: str, judges: Sequence[Any]) -> Scorer:
    """A metric that asks a judge has its arguments recorded. Any other has only its name."""
    recorded = [
        each["metric_args"] for each in judges if name in (each["name"], f"{each['name']}/{each['version']}")
    ]
    if not recorded:
        return Scorer(name, name, caveat=_CAVEAT)
    definitions = {
        json.dumps(
            {key: value for key, value in each.items() if key not in _NOT_OF_THE_SCORES}, sort_keys=True
        )
        for each in recorded
    }
    return Scorer(name, sorted(definitions), sorted({redact(str(each.get("model"))) for each in recorded}))
