"""What the catalog asks of a store."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import msgspec

from evalcore.tracking.backend.address import Address
from evalcore.tracking.format.stored_run import (
    IGNORED_METRIC_PREFIXES,
    LoggedModel,
    Point,
    StoredExperiment,
    StoredRun,
)

#: A step, a time in milliseconds and a value, which is None for NaN.
Sample = tuple[int, int, float | None]


class MetricId(NamedTuple):
    """One metric of one run."""

    experiment_id: str
    run_id: str
    key: str


class Links:
    """A store's logged models, and the points that are linked to a model or a dataset, by run."""

    def __init__(self, models: Iterable[LoggedModel] = (), points: Iterable[tuple[str, Point]] = ()) -> None:
        self.models = {model.model_id: model for model in models}
        self.logged_by: dict[str, list[str]] = {}
        for model in self.models.values():
            self.logged_by.setdefault(model.source_run_id, []).append(model.model_id)
        self.points: dict[str, list[Point]] = {}
        for run_id, point in points:
            if not point.key.startswith(IGNORED_METRIC_PREFIXES):
                self.points.setdefault(run_id, []).append(point)

    def of(self, metric: MetricId) -> list[Point]:
        return [point for point in self.points.get(metric.run_id, ()) if point.key == metric.key]


class Checkpoint(msgspec.Struct, frozen=True):
    """How far a store had got at some moment. It is taken before reading, so that no write is missed.

    Attributes:
        marks: Two checkpoints that share one saw the same content. Empty where a store cannot tell.
        position: The source's own numbers, for finding what came after.
        unsettled: The status of each run that had not finished, and "deleted" for those that were.
    """

    marks: frozenset[str] = frozenset()
    position: tuple[int, ...] = ()
    unsettled: dict[str, str] = {}


class SurveyNotes(msgspec.Struct):
    """What a source that cannot survey all runs at once keeps between surveys.

    Attributes:
        deleted: When each run started that it has found deleted.
        turn: Which part of the store comes next.
    """

    deleted: dict[str, int] = {}
    turn: int = 0


class KnownRuns(Protocol):
    """What the catalog holds. See `Index`."""

    def run_ids(self) -> set[str]: ...

    def outlines(self) -> Iterable[tuple[str, str, str | None, str]]: ...


class Source(ABC):
    """A store, read by one thread at a time. Nothing here writes to it."""

    #: Up to this many runs, reading them all is quick enough to do whenever anything may have changed.
    few_runs: int
    #: Where an edit leaves no trace, each sync reads this many of the newest runs, and of the last viewed.
    watched_runs = 0

    def __init__(self, address: Address) -> None:
        self.address = address

    def marks(self) -> frozenset[str]:
        """The marks that a checkpoint would have now. This is all that an unchanged store costs."""
        return frozenset()

    @abstractmethod
    def checkpoint(self) -> Checkpoint: ...

    @abstractmethod
    def experiments(self) -> list[StoredExperiment]:
        """Every experiment. A sync asks for these before it asks for runs."""

    @abstractmethod
    def all_runs(self) -> Iterator[StoredRun]:
        """Every run. One that changes meanwhile may be repeated or left out."""

    @abstractmethod
    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        """Those of these runs that still exist."""

    @abstractmethod
    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        """The runs that are cheap to find as changed: new ones and those with new records, at least."""

    @abstractmethod
    def survey(self, known: KnownRuns, notes: SurveyNotes) -> set[str]:
        """After `touched`, the runs that seem to be edited, deleted or restored, without reading them all."""

    @abstractmethod
    def history(self, metric: MetricId) -> Sequence[Sample]:
        """Every value of a metric, in any order."""

    def histories(self, metrics: Sequence[MetricId]) -> list[Sequence[Sample]]:
        """The history of one key in each of several runs."""
        return list(map(self.history, metrics))

    @abstractmethod
    def linked_points(self, metric: MetricId) -> list[Point]:
        """Those of its values that are linked to a model or a dataset. See `restore_nan`."""

    def _attach(self, run: StoredRun, links: Links, points: Iterable[Point] | None = None) -> StoredRun:
        """Give a run its models, and its last point for each metric, model and dataset."""
        ordered = sorted(links.points.get(run.run_id, ()) if points is None else points)
        last = {(p.key, p.model_id, p.dataset, p.digest): p for p in ordered if p.key in run.metrics}
        kept = list(last.values())
        for key in {point.key for point in kept if point.value == 0}:
            kept = restore_nan(kept, key, self.history(MetricId(run.experiment_id, run.run_id, key)))
        run.points = tuple(sorted(kept, key=lambda point: point._replace(value=0)))
        model_ids = {*links.logged_by.get(run.run_id, ()), *(point.model_id for point in kept)}
        run.models = tuple(links.models[each] for each in sorted(model_ids & links.models.keys()))
        return run

    def close(self) -> None:  # noqa: B027  (not every source keeps something open)
        """Let go of the store. The next call connects again."""


def restore_nan(points: Iterable[Point], key: str, history: Sequence[Sample]) -> list[Point]:
    """MLflow's databases keep a linked NaN as a plain 0. Only the run's own history tells them apart."""
    lost = {(key, step, time, 0) for step, time, value in history if value is None or math.isnan(value)}
    return [point._replace(value=math.nan) if point[:4] in lost else point for point in points]
