"""A run as MLflow holds it, whichever backend it came from."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import msgspec

from evalcore.tracking.format.documents import METRIC_PREFIX, UPDATED_TAG, WRITER_TAG

#: Metrics that only repeat evalcore's records, or that describe the machine.
IGNORED_METRIC_PREFIXES = (METRIC_PREFIX, "system/")
#: Tags that are long or change often, and that nothing reads.
IGNORED_TAGS = (
    "mlflow.note.content",
    "mlflow.log-model.history",
    "mlflow.runName",
    "mlflow.source.git.diff",
    UPDATED_TAG,
    WRITER_TAG,
)
CONTEXT_TAG = "mlflow.data.context"
PARENT_TAG = "mlflow.parentRunId"

_LAST_LIKELY_MILLISECOND = 10**13


class DatasetInput(NamedTuple):
    """A dataset that `mlflow.log_input` recorded. `covered` says that its digest is of all its data."""

    name: str
    digest: str
    context: str = ""
    covered: bool = False


class LoggedModel(NamedTuple):
    """One of MLflow's logged models, and the run that logged it."""

    model_id: str
    name: str
    source_run_id: str


class Point(NamedTuple):
    """One value of a plain metric, with the model and the dataset that MLflow links it to, if any."""

    key: str
    step: int
    time: int
    value: float
    model_id: str = ""
    dataset: str = ""
    digest: str = ""


class StoredRun(msgspec.Struct, array_like=True, gc=False):
    """A run that is not deleted.

    Attributes:
        started: Milliseconds since 1970.
        metrics: The last value of each plain metric, with its step and its time.
        inputs: Its datasets, sorted.
        points: More values of its plain metrics: the last for each model and dataset that one is linked to.
        models: The models that it logged, and those that its points are linked to.
    """

    run_id: str
    name: str
    experiment_id: str
    status: str
    started: int
    artifact_uri: str
    tags: dict[str, str] = {}
    params: dict[str, str] = {}
    metrics: dict[str, tuple[float, int, int]] = {}
    inputs: tuple[DatasetInput, ...] = ()
    points: tuple[Point, ...] = ()
    models: tuple[LoggedModel, ...] = ()

    def dated(self, milliseconds: int) -> int:
        """A time within this run, or else its start: clients have logged seconds, and microseconds."""
        return milliseconds if self.started < milliseconds < _LAST_LIKELY_MILLISECOND else self.started

    @classmethod
    def of(cls, run: Any) -> StoredRun:
        """The records of one of MLflow's Run objects, without its plain metrics."""
        info = run.info
        started = info.start_time or 0
        return cls(
            info.run_id,
            info.run_name,
            info.experiment_id,
            info.status,
            started,
            info.artifact_uri,
            run.data.tags,
        )


class StoredExperiment(msgspec.Struct, frozen=True):
    """An experiment that is not deleted, with the value of its baseline tag."""

    experiment_id: str
    name: str
    baseline: str | None = None


def metric_value(stored: float | str) -> float:
    """MLflow's databases keep infinity as the largest finite number."""
    value = float(stored)
    return math.copysign(math.inf, value) if abs(value) >= sys.float_info.max else value
