"""The demo's store: the sample runs that ship with evalcore, given dates in recent weeks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock

from evalcore.comparison.weeks import Week
from evalcore.errors import EvalcoreError
from evalcore.folders import data_folder
from evalcore.progress import Progress, silent
from evalcore.protocol import digest
from evalcore.run import Run
from evalcore.tracking import log_run
from evalcore.tracking.bundles import load_bundle
from evalcore.tracking.reviews import pin_baseline

SAMPLE_DATA = Path(__file__).resolve().parents[1] / "sample_data"

_OPENS_ON = "language-models"
_RUNS_IN_LAST_WEEK = 7
_EARLIER_WEEKS = 3


def demo_store(samples: Path = SAMPLE_DATA, progress: Progress = silent) -> Path:
    """The demo's database, built on first use. It is then left alone, so that notes and pins last."""
    bundles = sorted(samples.glob("*/*/run.json"))
    if not bundles:
        raise EvalcoreError(f"The sample runs are missing from {samples}. Install evalcore-dashboard again.")
    edition = digest(b"".join(bundle.read_bytes() for bundle in bundles))
    folder = data_folder(f"demo/{edition}")
    database, built = folder / "mlflow.db", folder / "built"
    with FileLock(folder / "lock"):
        if not (built.exists() and database.exists()):
            _fill(database, [bundle.parent for bundle in bundles], progress)
            built.touch()
    return database


def illustrative_dates(count: int, now: datetime) -> list[datetime]:
    """Dates in order, none in the future. The last several share a week, which the first is never in."""
    start = Week.of(now).start
    if now - start < timedelta(days=1):
        start -= timedelta(weeks=1)
    recent = min(count - 1, _RUNS_IN_LAST_WEEK)
    earlier = _between(start - timedelta(weeks=_EARLIER_WEEKS), start, count - recent)
    return [*earlier, *_between(start, min(now, start + timedelta(days=5)), recent)]


def _between(start: datetime, end: datetime, count: int) -> Iterator[datetime]:
    return (start + (end - start) * (index + 0.5) / count for index in range(count))


def _fill(database: Path, bundles: list[Path], progress: Progress) -> None:
    """A build that was interrupted carries on where it stopped, as a store keeps one run for each origin."""
    runs = {bundle: load_bundle(bundle) for bundle in bundles}
    experiments: dict[str, list[Path]] = {}
    for bundle, run in runs.items():
        experiments.setdefault(run.experiment or bundle.parent.name, []).append(bundle)
    now, done = datetime.now(UTC), 0
    for experiment, members in experiments.items():
        # The dashboard opens on the experiment that was used last.
        delay = timedelta(minutes=experiment == _OPENS_ON)
        for bundle, date in zip(members, illustrative_dates(len(members), now), strict=True):
            progress("Building the demo's store", done, len(bundles))
            run_id, _ = log_run(
                _dated(runs[bundle], bundle, date + delay), experiment=experiment, tracking_uri=database
            )
            if bundle == members[0]:
                pin_baseline(experiment, run_id, tracking_uri=database)
            done += 1


def _dated(run: Run, bundle: Path, date: datetime) -> Run:
    return replace(run, started=date, origin=f"demo:{bundle.parent.name}/{bundle.name}")
