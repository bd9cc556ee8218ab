"""A legacy `mlruns` folder. MLflow's own reader refuses these by default, and writes to those it opens."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evalcore.catalog.sources.base import Checkpoint, KnownRuns, Links, MetricId, Sample, Source, SurveyNotes
from evalcore.tracking.backend.address import Address, is_mlruns
from evalcore.tracking.backend.databases import no_store
from evalcore.tracking.dataset_digests import is_covered
from evalcore.tracking.format.documents import BASELINE_TAG, now_in_milliseconds
from evalcore.tracking.format.stored_run import (
    CONTEXT_TAG,
    IGNORED_METRIC_PREFIXES,
    IGNORED_TAGS,
    DatasetInput,
    LoggedModel,
    Point,
    StoredExperiment,
    StoredRun,
    metric_value,
)

_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_COARSE_TIMES_MILLISECONDS = 2000
_TAIL_BYTES = 4096
# Every value is read as text, so that an id or a name of digits stays as it was written.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class FolderSource(Source):
    few_runs = 200

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._running: set[str] = set()  # A line that is added to a file changes no folder's time.
        self._present: set[str] = set()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(position=(now_in_milliseconds(),))

    def experiments(self) -> list[StoredExperiment]:
        if not is_mlruns(self._root):
            raise no_store(self.address)
        return [
            StoredExperiment(
                folder.name, str(meta.get("name", folder.name)), _values(folder / "tags").get(BASELINE_TAG)
            )
            for folder in sorted(self._root.glob("[0-9]*/"))
            if (meta := _active_meta(folder))
        ]

    def all_runs(self) -> Iterator[StoredRun]:
        return self._read(self._run_folders())

    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        wanted = set(run_ids)
        return self._read(folder for folder in self._run_folders() if folder.name in wanted)

    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        after = (since.position[0] - _COARSE_TIMES_MILLISECONDS) / 1000
        folders = list(self._run_folders())
        changed = [each for each in folders if each.name in self._running or _modified(each) > after]
        self._present = {each.name for each in folders} - {each.name for each in changed}
        for run in self._read(changed):
            self._present.add(run.run_id)
            yield run

    def survey(self, known: KnownRuns, notes: SurveyNotes) -> set[str]:
        return known.run_ids() - self._present

    def history(self, metric: MetricId) -> Sequence[Sample]:
        return [point[1:4] for point in self._points(metric)]

    def linked_points(self, metric: MetricId) -> list[Point]:
        return _merged(self._points(metric), self._links().of(metric))

    @property
    def _root(self) -> Path:
        return Path(self.address.path or "")

    def _run_folders(self) -> Iterator[Path]:
        return (meta.parent for meta in self._root.glob("[0-9]*/*/meta.yaml"))

    def _points(self, metric: MetricId) -> list[Point]:
        path = self._root / metric.experiment_id / metric.run_id / "metrics" / metric.key
        return _parse(metric.key, _text(path))

    def _links(self) -> Links:
        """A model's own copy of a metric has the run's id after the step."""
        models, points = [], []
        for folder in self._root.glob("[0-9]*/models/*/"):
            if meta := _active_meta(folder):
                source = str(meta.get("source_run_id"))
                models.append(
                    LoggedModel(folder.name, str(meta.get("name")), "" if source == "null" else source)
                )
                for key, text in _values(folder / "metrics").items():
                    for fields in (line.split(" ") for line in text.splitlines()):
                        for point in (
                            _parse(key, " ".join(fields[:3] + fields[4:])) if len(fields) > 3 else ()
                        ):
                            points.append((fields[3], point._replace(model_id=folder.name)))
        return Links(models, points)

    def _read(self, folders: Iterable[Path]) -> Iterator[StoredRun]:
        links = self._links()
        for folder in folders:
            meta = _active_meta(folder)
            if "artifact_uri" not in meta:
                continue
            tags, started = _values(folder / "tags"), str(meta.get("start_time"))
            recent = {
                key: points
                for key, path in _files(folder / "metrics")
                if not key.startswith(IGNORED_METRIC_PREFIXES) and (points := _recent_points(key, path))
            }
            run = StoredRun(
                folder.name,
                str(meta.get("run_name") or tags.get("mlflow.runName", "")),
                folder.parent.name,
                _STATUSES.get(str(meta.get("status")), "FINISHED"),
                int(started) if started.isdecimal() else 0,
                str(meta["artifact_uri"]),
                {key: value for key, value in tags.items() if key not in IGNORED_TAGS},
                _values(folder / "params"),
                # MLflow's latest has the highest step, then time, then value.
                {last.key: (last.value, last.step, last.time) for last in map(max, recent.values())},
                tuple(sorted(_inputs(folder))) if recent else (),
            )
            (self._running.add if run.status == "RUNNING" else self._running.discard)(run.run_id)
            own = [point for points in recent.values() for point in points]
            yield self._attach(run, links, _merged(own, links.points.get(run.run_id, [])))


def _inputs(folder: Path) -> Iterator[DatasetInput]:
    for used in map(_active_meta, folder.glob("inputs/*/")):
        source, tags = str(used.get("source_id")), used.get("tags")
        dataset = _active_meta(folder.parent / "datasets" / source) if source.isalnum() else {}
        if "digest" in dataset:
            name, digest, *shape = (
                str(dataset.get(part)) for part in ("name", "digest", "schema", "profile")
            )
            context = str(tags.get(CONTEXT_TAG, "")) if isinstance(tags, dict) else ""
            yield DatasetInput(name, digest, context, is_covered(digest, *shape))


def _merged(of_run: list[Point], of_models: list[Point]) -> list[Point]:
    """The linked points. A run's file names their datasets, and only a model's file names the model."""
    known = {(point[:3], point.dataset, point.digest) for point in of_models}
    return of_models + [p for p in of_run if p.dataset and (p[:3], p.dataset, p.digest) not in known]


def _active_meta(folder: Path) -> dict[str, Any]:
    """Empty for what is deleted or half written."""
    try:
        meta = yaml.load((folder / "meta.yaml").read_bytes(), _LOADER)
    except (OSError, yaml.YAMLError):
        return {}
    return meta if isinstance(meta, dict) and meta.get("lifecycle_stage", "active") == "active" else {}


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    """A file a key, where a slash in the key makes a subfolder. Links are not followed."""
    for parent, _, names in () if folder.is_symlink() else os.walk(folder):
        for path in (Path(parent, name) for name in names if name != ".DS_Store"):
            if path.is_file() and not path.is_symlink():
                yield path.relative_to(folder).as_posix(), path


def _values(folder: Path) -> dict[str, str]:
    return {key: _text(path) for key, path in _files(folder)}


def _text(path: Path, *, last_bytes: int | None = None) -> str:
    """A file, or the whole lines at its end. Empty if it has just been removed."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if last_bytes and (start := os.fstat(file.fileno()).st_size - last_bytes) > 0:
            file.seek(start)
            file.readline()
        return file.read().decode(errors="replace")
    return ""


def _recent_points(key: str, path: Path) -> list[Point]:
    """The end of a history, or all of it if that end is out of order or names datasets."""
    points = _parse(key, _text(path, last_bytes=_TAIL_BYTES))
    steps = [point.step for point in points]
    is_plain = steps == sorted(steps) and not any(point.dataset for point in points)
    return points if is_plain else _parse(key, _text(path))


def _parse(key: str, history: str) -> list[Point]:
    """Each line is `time value [step [dataset digest]]`."""
    points = []
    for line in history.splitlines():
        with suppress(ValueError):
            time, value, *rest = line.split()
            step, dataset, digest = int(rest[0]) if rest else 0, " ".join(rest[1:-1]), "".join(rest[2:][-1:])
            if max(abs(step), abs(int(time))) < 2**63:
                points.append(Point(key, step, int(time), metric_value(value), "", dataset, digest))
    return points


def _modified(folder: Path) -> float:
    paths = (folder / name for name in ("meta.yaml", "tags", "params", "metrics"))
    return max((path.stat().st_mtime for path in paths if path.exists()), default=0)
