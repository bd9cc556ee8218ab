"""A legacy `mlruns` folder. MLflow's own reader refuses these by default, and writes to those it opens."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from evalcore.catalog.sources.base import Checkpoint, Source
from evalcore.tracking.backend.address import is_mlruns
from evalcore.tracking.backend.databases import no_store
from evalcore.tracking.format.documents import BASELINE_TAG, now_in_milliseconds
from evalcore.tracking.format.stored_run import (
    IGNORED_METRIC_PREFIXES,
    IGNORED_TAGS,
    StoredExperiment,
    StoredRun,
    metric_value,
)

_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}
_COARSE_TIMES_MILLISECONDS = 2000
# Every value is read as text, so that an id or a name of digits stays as it was written.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class FolderSource(Source):
    few_runs = 200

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
        return filter(None, map(_read_run, self._run_folders()))

    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        wanted = set(run_ids)
        return filter(None, (_read_run(folder) for folder in self._run_folders() if folder.name in wanted))

    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        after = (since.position[0] - _COARSE_TIMES_MILLISECONDS) / 1000
        return filter(
            None, (_read_run(folder) for folder in self._run_folders() if _modified(folder) > after)
        )

    @property
    def _root(self) -> Path:
        return Path(self.address.path or "")

    def _run_folders(self) -> Iterator[Path]:
        return (meta.parent for meta in self._root.glob("[0-9]*/*/meta.yaml"))


def _read_run(folder: Path) -> StoredRun | None:
    meta = _active_meta(folder)
    if "artifact_uri" not in meta:
        return None
    tags, started = _values(folder / "tags"), str(meta.get("start_time"))
    metrics = {
        key: last
        for key, history in _values(folder / "metrics").items()
        if not key.startswith(IGNORED_METRIC_PREFIXES) and (last := _last_value(history))
    }
    return StoredRun(
        folder.name,
        str(meta.get("run_name") or tags.get("mlflow.runName", "")),
        folder.parent.name,
        _STATUSES.get(str(meta.get("status")), "FINISHED"),
        int(started) if started.isdecimal() else 0,
        str(meta["artifact_uri"]),
        {key: value for key, value in tags.items() if key not in IGNORED_TAGS},
        _values(folder / "params"),
        metrics,
    )


def _active_meta(folder: Path) -> dict[str, Any]:
    """Empty for what is deleted or half written."""
    try:
        meta = yaml.load((folder / "meta.yaml").read_bytes(), _LOADER)
    except (OSError, yaml.YAMLError):
        return {}
    return meta if isinstance(meta, dict) and meta.get("lifecycle_stage", "active") == "active" else {}


def _values(folder: Path) -> dict[str, str]:
    """A file a key, where a slash in the key makes a subfolder. Links are not followed."""
    found = {}
    for parent, _, names in () if folder.is_symlink() else os.walk(folder):
        for path in (Path(parent, name) for name in names if name != ".DS_Store"):
            if path.is_file() and not path.is_symlink():
                with suppress(FileNotFoundError):
                    found[path.relative_to(folder).as_posix()] = path.read_bytes().decode(errors="replace")
    return found


def _last_value(history: str) -> tuple[float, int] | None:
    """Each line is `time value [step]`. MLflow's latest has the highest step, then time, then value."""
    points = []
    for line in history.splitlines():
        with suppress(ValueError):
            time, value, step, *_ = [*line.split(), "0"]
            points.append((int(step), int(time), metric_value(value)))
    return (max(points)[2], max(points)[0]) if points else None


def _modified(folder: Path) -> float:
    paths = (folder / name for name in ("meta.yaml", "tags", "params", "metrics"))
    return max((path.stat().st_mtime for path in paths if path.exists()), default=0)
