"""Whole histories of plain metrics. They are read when asked for, so that they cost a start nothing."""

import math
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore.catalog.snapshot import SyncState
from evalcore.catalog.sources import source_for
from evalcore.catalog.sources.base import Checkpoint, MetricId, Sample, restore_nan
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import unavailable
from evalcore.tracking.format.stored_run import Point, StoredRun
from evalcore.tracking.reading import clamp_timestamp

MAX_CACHED_BYTES = 128 * 2**20
RUNS_PER_READ = 50
#: A value that is logged late, at an earlier step, leaves no trace in a finished run's last values.
FINISHED_FRESH_SECONDS = 60

_LINKS = ("model_id", "dataset", "digest")
_ENTRY_BYTES = 2000  # what a table costs beside its data


class _Entry(NamedTuple):
    points: pa.Table
    last: str
    checkpoint: Checkpoint | None
    read_at: float


class Histories:
    """Any thread may call it. It has a connection of its own, so that it never waits for a sync."""

    def __init__(self, address: Address, state: SyncState) -> None:
        self._source, self._state = source_for(address), state
        self._lock = threading.RLock()
        self._cache: OrderedDict[MetricId, _Entry] = OrderedDict()
        self._bytes = 0
        self._closed = False
        self._interruptions = 0

    def points(self, run: StoredRun, key: str, *, beside: Sequence[StoredRun] = ()) -> pa.Table:
        """step, time, value, model_id, dataset and digest, by step and then time. No link is a null.

        Args:
            beside: Runs whose history of this key is wanted next, as some stores read them faster together.
        """
        metric = _metric_id(run, key)
        with self._lock:
            if not self._is_fresh(run, key):
                others = (each for each in beside if key in each.metrics and not self._is_fresh(each, key))
                try:
                    self._keep(
                        list({each.run_id: each for each in (run, *others)}.values())[:RUNS_PER_READ], key
                    )
                except StoreUnavailableError:
                    if metric not in self._cache:
                        raise
            self._cache.move_to_end(metric)
            points = self._cache[metric].points
            while self._bytes > MAX_CACHED_BYTES:
                self._bytes -= _size(self._cache.popitem(last=False)[1].points)
            return points

    def points_at(self, run: StoredRun, step: int) -> tuple[Point, ...]:
        """A run's values at one step, where they are not its last. A metric logged with no step has none."""
        found = []
        for key in (key for key, (_, last, _) in run.metrics.items() if last not in (0, step)):
            points = self.points(run, key)
            for row in points.filter(pc.equal(points["step"], step)).to_pylist():
                found.append(
                    Point(key, step, row["time"], row["value"], *(row[name] or "" for name in _LINKS))
                )
        return tuple(found)

    def steps(self, run: StoredRun) -> set[int]:
        """Every step at which a run logged a plain metric."""
        stepped = (key for key, (_, last, _) in run.metrics.items() if last)
        return {step for key in stepped for step in self.points(run, key)["step"].to_numpy().tolist()}

    def read_for_sql(self, experiment_ids: Any, run_ids: Any, keys: Any, linked: Any) -> pa.Array:
        """A list of points for each metric. A query may pass over them all, so none is kept."""
        columns = (column.to_pylist() for column in (experiment_ids, run_ids, keys))
        metrics = list(map(MetricId, *columns))
        by_key: dict[str, list[tuple[MetricId, bool]]] = {}
        for metric, is_linked in zip(metrics, linked.to_pylist(), strict=True):
            by_key.setdefault(metric.key, []).append((metric, is_linked))
        lists, interruptions = {}, self._interruptions
        for wanted in by_key.values():
            for start in range(0, len(wanted), RUNS_PER_READ):
                if self._interruptions != interruptions:
                    raise EvalcoreError("The query was interrupted.")
                for metric, points in self._read(dict(wanted[start : start + RUNS_PER_READ])).items():
                    timed = points.set_column(1, "time", points["time"].cast(pa.timestamp("ms", "UTC")))
                    rows = timed.select(["step", "time", "value", "dataset", "model_id"]).to_struct_array()
                    lists[metric] = pa.ListArray.from_arrays([0, len(rows)], rows.combine_chunks())
        return pa.concat_arrays([lists[metric] for metric in metrics])

    def interrupt(self) -> None:
        """Stop reading for SQL. DuckDB only looks for an interrupt after thousands of histories."""
        self._interruptions += 1

    def forget(self) -> None:
        with self._lock:
            self._cache.clear()
            self._bytes = 0

    def close(self) -> None:
        """From now on, each read makes its own connection."""
        with self._lock:
            self._closed = True
            self._source.close()

    def _is_fresh(self, run: StoredRun, key: str) -> bool:
        """A sync keeps its checkpoint for as long as it finds the store unchanged."""
        entry = self._cache.get(_metric_id(run, key))
        if entry is None or entry.last != _last(run, key):
            return False
        is_recent = time.monotonic() - entry.read_at < FINISHED_FRESH_SECONDS
        return entry.checkpoint is self._state.checkpoint or (is_recent and run.status != "RUNNING")

    def _keep(self, runs: Sequence[StoredRun], key: str) -> None:
        checkpoint = self._state.checkpoint
        found = self._read({_metric_id(run, key): any(p.key == key for p in run.points) for run in runs})
        for run, (metric, points) in zip(runs, found.items(), strict=True):
            old = self._cache.pop(metric, None)
            self._bytes += _size(points) - (_size(old.points) if old else 0)
            self._cache[metric] = _Entry(points, _last(run, key), checkpoint, time.monotonic())

    def _read(self, linked: dict[MetricId, bool]) -> dict[MetricId, pa.Table]:
        """One key of several runs, given whether each has linked points."""
        found = {}
        with self._lock:
            try:
                self._source.marks()  # This notices a database that was replaced.
                for metric, samples in zip(linked, self._source.histories(list(linked)), strict=True):
                    links = self._source.linked_points(metric) if linked[metric] else []
                    found[metric] = _table(samples, links and restore_nan(links, metric.key, samples))
            except Exception as error:
                self._source.close()
                if isinstance(error, EvalcoreError):
                    raise
                raise unavailable(self._source.address, error) from None
            if self._closed:
                self._source.close()
        return found


def _metric_id(run: StoredRun, key: str) -> MetricId:
    return MetricId(run.experiment_id, run.run_id, key)


def _last(run: StoredRun, key: str) -> str:
    return repr((run.metrics[key], run.status))  # as text, in which NaN equals itself


def _table(samples: Sequence[Sample], links: list[Point]) -> pa.Table:
    if links:
        known = {(point.step, point.time) for point in links}
        samples = [*(point[1:4] for point in links), *(each for each in samples if each[:2] not in known)]
    steps, times, values = zip(*samples, strict=True) if samples else ((), (), ())
    numbers = np.array(values, dtype=float)  # None becomes NaN.
    numbers[np.abs(numbers) == sys.float_info.max] *= math.inf
    columns = {
        "step": np.array(steps, dtype=np.int64),
        "time": np.array(times, dtype=np.int64).clip(0, clamp_timestamp(sys.maxsize)),
        "value": numbers,
    }
    unlinked = pa.nulls(len(samples) - len(links), pa.string())
    named = {
        name: pa.concat_arrays(
            [pa.array([getattr(point, name) or None for point in links], pa.string()), unlinked]
        )
        for name in _LINKS
    }
    return pa.table(columns | named).take(np.lexsort((numbers, columns["time"], columns["step"])))


def _size(points: pa.Table) -> int:
    return int(points.nbytes) + _ENTRY_BYTES
