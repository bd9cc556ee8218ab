"""An experiment as it stood at the end of a period: the runs that logged in it, and those before."""

from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from evalcore.analysis.period import Period
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.result import is_training_log
from evalcore.run import Run
from evalcore.tracking.reading import as_datetime

# Beside the other runs of the period's own models. They offer a baseline, and count as candidates tried.
MAX_EARLIER_RUNS = 400


class PeriodRuns(NamedTuple):
    """Each list is oldest first."""

    new: list[Run]
    earlier: list[Run]


def latest_week(catalog: FullCatalog, experiment: str) -> Period:
    """The last week in which a run started or an eval was logged, or else this one."""
    times = catalog.logging_times(experiment)
    moment = (
        as_datetime(int(times[["started", "last_eval"]].max().max())) if len(times) else datetime.now(UTC)
    )
    return Period.week_of(moment)


def runs_of_period(catalog: FullCatalog, experiment: str, period: Period) -> PeriodRuns:
    """The runs that started or logged in a period, and the earlier ones that a review of it needs."""
    times, span = catalog.logging_times(experiment), period.milliseconds
    times = times[times.started < span.stop]
    reaches_it = (times.started >= span.start) | (times["last"] >= span.start)
    runs = {run.run_id: _as_of(catalog, run, span.stop) for run in catalog.load(times.run_id[reaches_it])}
    new = {
        run_id: run
        for run_id, run in runs.items()
        if (run.started and run.started >= period.start) or any(map(period.holds, run.results))
    }
    before = times[~times.run_id.isin(list(new))]
    wanted = before.model.isin([run.model for run in new.values() if run.model])
    wanted.iloc[-MAX_EARLIER_RUNS:] = True
    runs |= {run.run_id: run for run in catalog.load(before.run_id[wanted & ~before.run_id.isin(list(runs))])}
    return PeriodRuns(list(new.values()), [runs[run_id] for run_id in before.run_id if run_id in runs])


def other_runs_of(catalog: FullCatalog, experiment: str, baseline: Run, known: Collection[str]) -> list[Run]:
    """The baseline's further runs, whenever they were logged, and those that it was promoted with."""
    named: list[Run] = []
    for promotion in catalog.promotions(experiment)[-1:]:
        first, *others = promotion.reference.split("+")
        if first == baseline.reference:
            named = [run for reference in others if (run := _if_present(catalog, reference))]
    listed = list(catalog.runs(experiment=experiment, model=baseline.model).run_id if baseline.model else ())
    ids = {*known, *(run.run_id for run in named)}
    found = [*catalog.load(run_id for run_id in listed[::-1] if run_id not in ids), *named]
    return [run for run in found if run.run_id not in known]


def _if_present(catalog: FullCatalog, reference: str) -> Run | None:
    try:
        return catalog.run(reference)
    except EvalcoreError:
        return None


def _as_of(catalog: FullCatalog, run: Run, end: int) -> Run:
    """A run that went on is taken at the last step that it had evaluated by then."""
    later = [result for result in run.results if result.logged >= end]
    if not later:
        return run
    moved = {result.key for result in later if result.step is not None and not is_training_log(result)}
    steps = [
        int(step) for curve in catalog.curves([run.run_id], moved) for step in curve.steps[curve.times < end]
    ]
    if steps:
        run = next(iter(catalog.load([run.run_id], step=max(steps))), run)
    return replace(run, results=tuple(result for result in run.results if result.logged < end))
