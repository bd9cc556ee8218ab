"""The demo's store: the sample runs that ship with evalcore, given dates in recent weeks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow.parquet as pq
from filelock import FileLock

from evalcore._util.files import data_folder
from evalcore._util.progress import Progress, silent
from evalcore.analysis.criteria import Amount, Criteria
from evalcore.analysis.period import Period
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvalcoreError, StoreNotFoundError
from evalcore.protocol import digest
from evalcore.tracking import log_run
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.format.bundles import load_bundle
from evalcore.tracking.format.stored_run import Point
from evalcore.tracking.logging import log_points
from evalcore.tracking.reviews import pin_baseline, set_criteria

from .. import ROOT

SAMPLE_RUNS = ROOT / "sample_runs" / "runs"

_OPENS_ON = "language-models"
_CRITERIA = {
    "assistant": Criteria(
        improve=["quiz/correct_rate"], guardrails={"unanswerable/refusal_rate": Amount(10, "pp")}
    ),
}
_LOGS = "logs.parquet"
_RUNS_IN_LAST_WEEK = 7
_EARLIER_WEEKS = 3


def demo_store(
    tracking_uri: StoreLike = None, *, samples: Path = SAMPLE_RUNS, progress: Progress = silent
) -> Address:
    """The demo's store, filled on first use. It is then left alone, so that changes to it last.

    Args:
        tracking_uri: A store to use in place of the demo's own. It must hold no runs of anyone's.
    """
    bundles = [file.parent for file in sorted(samples.glob("*/*/run.json"))]
    if not bundles:
        raise EvalcoreError(f"The sample runs are missing from {samples}. Install evalcore-dashboard again.")
    edition = digest(b"".join((bundle / "run.json").read_bytes() for bundle in bundles))
    folder = data_folder(f"demo/{edition}")
    address, origins = Address.of(tracking_uri or folder / "mlflow.db"), set(map(_origin, bundles))
    filled = folder / f"filled-{address.key}"
    with FileLock(folder / "lock"):
        with suppress(StoreNotFoundError), FullCatalog(address) as catalog:
            if tracking_uri and not catalog.sql("SELECT origin FROM runs").origin.isin(origins).all():
                raise EvalcoreError(
                    f"{address} has other runs, so it gets no samples. To open it, use `evalcore ui`."
                )
            if filled.exists() and catalog.count_runs():
                return address
        _fill(address, bundles, progress)
        filled.touch()
    return address


def illustrative_dates(count: int, now: datetime) -> list[datetime]:
    """Dates in order, none in the future. The last several share a week, which the first is never in."""
    start = Period.week_of(now).start
    if now - start < timedelta(days=1):
        start -= timedelta(weeks=1)
    recent = min(count - 1, _RUNS_IN_LAST_WEEK)
    earlier = _between(start - timedelta(weeks=_EARLIER_WEEKS), start, count - recent)
    return [*earlier, *_between(start, min(now, start + timedelta(days=5)), recent)]


def _between(start: datetime, end: datetime, count: int) -> Iterator[datetime]:
    return (start + (end - start) * (index + 0.5) / count for index in range(count))


def _fill(address: Address, bundles: list[Path], progress: Progress) -> None:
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
            run = replace(runs[bundle], started=date + delay, origin=_origin(bundle))
            run_id, is_new = log_run(run, experiment=experiment, tracking_uri=address)
            if is_new and (bundle / _LOGS).exists():
                log_points(run_id, _training_logs(bundle / _LOGS, date + delay), tracking_uri=address)
            if is_new and bundle == members[0]:
                pin_baseline(experiment, run_id, tracking_uri=address)
                if experiment in _CRITERIA:
                    set_criteria(experiment, _CRITERIA[experiment], author="demo", tracking_uri=address)
            done += 1


def _training_logs(file: Path, started: datetime) -> Iterator[Point]:
    for row in pq.read_table(file).to_pylist():
        time = round((started.timestamp() + row["seconds"]) * 1000)
        yield Point(row["key"], row["step"], time, row["value"])


def _origin(bundle: Path) -> str:
    return f"demo:{bundle.parent.name}/{bundle.name}"
