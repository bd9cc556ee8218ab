"""The weekly review of an experiment in a store: made afresh, frozen, or read back."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from evalcore._util.text import counted, format_time, listed
from evalcore.analysis.review import Review, Week, default_baseline, review_runs
from evalcore.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.reports.review import findings
from evalcore.reports.review.findings import alerts
from evalcore.reports.review.report import Alert, AlertKind, Remark, ReviewReport
from evalcore.reports.table.building import lay_out
from evalcore.run import Run
from evalcore.tracking.reviews import Note, freeze_review

# Each new result is paired with the baseline's, which reads its evidence. Earlier runs are only counted.
MAX_NEW_RUNS = 100
MAX_EARLIER_RUNS = 400


def current_review(
    catalog: FullCatalog,
    *,
    experiment: str | None = None,
    week: Week | None = None,
    baseline: Run | None = None,
) -> ReviewReport:
    """Review a week as the store now has it.

    Args:
        experiment: Defaults to the one most recently used.
        week: Defaults to the experiment's latest that has runs.
        baseline: Defaults to the pinned run, or else to the latest earlier run that was measured alike.
    """
    experiment = catalog.find_experiment(experiment)
    week = week or latest_week(catalog, experiment)
    count = catalog.count_runs(experiment=experiment, since=week.start, until=week.end)
    reviewed = min(count, MAX_NEW_RUNS)
    recent = catalog.runs(experiment=experiment, until=week.end, limit=reviewed + MAX_EARLIER_RUNS)
    runs = catalog.load(recent["run_id"])
    new, earlier = runs[:reviewed][::-1], runs[reviewed:][::-1]
    baseline, why = (
        (baseline, "chosen for this review") if baseline else _baseline(catalog, experiment, new, earlier)
    )
    review = review_runs(baseline, new, earlier)
    layout = lay_out(review.table) if review.table and review.table.rows else None
    tally = findings.tally(layout.every_cell() if layout else ())
    told = alerts(review, new)
    if count > reviewed:
        text = f"This week has {count:,} runs, of which the latest {reviewed} are reviewed."
        told.insert(0, Alert(AlertKind.LEFT_OUT, text))
    return ReviewReport(
        experiment=experiment,
        week=str(week),
        period=week.label,
        baseline=baseline.reference if baseline else None,
        summary=findings.summary(tally, len(layout.runs) - 1) if layout else _nothing_new(count),
        basis=_basis(review, why),
        tally=tally,
        alerts=told,
        runs=findings.run_findings(layout) if layout else [],
        layout=layout,
        remarks=[_remark(catalog, note) for note in catalog.notes(experiment, week=str(week))],
    )


def freeze(catalog: FullCatalog, report: ReviewReport, *, author: str | None = None) -> str:
    """Store a review as it reads now, and return the id that reads it back."""
    review_id = freeze_review(
        report.experiment,
        replace(report, frozen=format_time(datetime.now(UTC))).to_json(),
        week=report.week,
        title=report.summary,
        author=author,
        tracking_uri=catalog.address,
    )
    catalog.try_refresh(thorough=True)
    return review_id


def frozen_review(
    catalog: FullCatalog,
    *,
    experiment: str | None = None,
    week: Week | None = None,
    review_id: str | None = None,
) -> ReviewReport:
    """The frozen review with this id, or else the one frozen last, of this week if one is given."""
    experiment = catalog.find_experiment(experiment)
    stored = catalog.frozen_reviews(experiment)
    fitting = [
        each
        for each in stored
        if review_id in (None, each.review_id) and (week is None or str(week) == each.week)
    ]
    if not fitting:
        wanted = f" {review_id!r}" if review_id else f" of {week}" if week else ""
        others = f" It has frozen {listed(each.week for each in reversed(stored))}." if stored else ""
        raise EvalcoreError(f"The experiment {experiment!r} has no frozen review{wanted}.{others}")
    return ReviewReport.from_json(fitting[-1].read())


def latest_week(catalog: FullCatalog, experiment: str) -> Week:
    """The last week in which a run started, or else this one."""
    started = catalog.runs(experiment=experiment, limit=1)["started"].dropna()
    return Week.of(started.iloc[0].to_pydatetime() if len(started) else datetime.now(UTC))


def _baseline(
    catalog: FullCatalog, experiment: str, new: Sequence[Run], earlier: Sequence[Run]
) -> tuple[Run | None, str]:
    if pinned := catalog.baseline(experiment):
        return pinned, "which is pinned"
    run = default_baseline(new, earlier)
    if any(run is each for each in new):
        return run, "the earliest suitable run of this week, as none is pinned"
    return run, "the latest earlier run measured most like this week's, as none is pinned"


def _basis(review: Review, why: str) -> list[str]:
    if review.table is None:
        return []
    basis = [f"The baseline is “{review.table.baseline.label}”, {why}."]
    if review.table.family_size:
        basis.append(
            f"Claims are made at the 5% level after Holm's correction over this review's "
            f"{counted(review.table.family_size, 'test')}."
        )
    if any(cell.bridge for row in review.table.rows for cell in row.cells.values()):
        basis.append("A bridge is a test of its own.")
    return basis


def _nothing_new(runs: int) -> str:
    return "No new result can be set beside a baseline yet." if runs else "No run started in this week."


def _remark(catalog: FullCatalog, note: Note) -> Remark:
    about = [run.name for run in catalog.load([note.run_id], series=[])] if note.run_id else []
    byline = f"{note.author}, {format_time(note.written)}"
    return Remark(note.text, byline, decision=note.decision or "", about=about[0] if about else "")
