"""The review of an experiment in a store: made afresh, frozen, or read back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from evalcore._util.text import format_time, listed
from evalcore.analysis.criteria import Criteria
from evalcore.analysis.period import Period
from evalcore.analysis.review import Review, default_baseline, review_runs
from evalcore.analysis.standing import Assessment, Check
from evalcore.analysis.table import Remember, afresh, times_logged
from evalcore.catalog import FullCatalog
from evalcore.catalog.baselines import lost_baseline, pinned_baseline, promote
from evalcore.catalog.periods import latest_week, other_runs_of, runs_of_period
from evalcore.comparison.slices import movement
from evalcore.errors import EvalcoreError
from evalcore.reports.review import findings
from evalcore.reports.review.movements import moved
from evalcore.reports.review.report import Moved, Remark, ReviewReport, Scorecard
from evalcore.reports.review.scorecard import ScorecardWriter
from evalcore.reports.standings import standing_name
from evalcore.reports.table.building import lay_out
from evalcore.reports.wording import scope_legend
from evalcore.run import Run, short_id
from evalcore.tracking.reviews import Note, Promotion, SavedCriteria, freeze_review

# Finding what moved reads a result's examples again. For any other change, its cell does so when opened.
MAX_CANDIDATES_EXPLAINED, MAX_CHANGES_EXPLAINED = 6, 3


def current_review(
    catalog: FullCatalog,
    *,
    experiment: str | None = None,
    period: Period | None = None,
    baseline: Run | None = None,
    remember: Remember = afresh,
) -> ReviewReport:
    """Review a period as the store now has it.

    Args:
        experiment: Defaults to the one most recently used.
        period: Defaults to the experiment's latest week.
        baseline: Defaults to the pinned one, or else to the latest earlier run that was measured alike.
    """
    experiment = catalog.find_experiment(experiment)
    period = period or latest_week(catalog, experiment)
    new, earlier = runs_of_period(catalog, experiment, period)
    lost, pinned, why = None, None, "chosen for this review"
    if baseline is None:
        lost, pinned = lost_baseline(catalog, experiment), pinned_baseline(catalog, experiment)
        baseline, why = (
            (pinned, "which is pinned") if pinned else _default_baseline(new, earlier, period.noun)
        )
    if baseline and not pinned:
        earlier += other_runs_of(catalog, experiment, baseline, {run.run_id for run in (*new, *earlier)})
    saved = catalog.criteria(experiment)
    criteria = saved.criteria if saved else Criteria()
    review = review_runs(
        baseline, new, earlier, criteria, is_recent=period.holds, is_whole=bool(pinned), remember=remember
    )
    layout, scorecard, summary = None, None, f"No result was logged in this {period.noun}."
    if review.table and review.table.columns and any(run.results for run in new):
        writer = ScorecardWriter(review)
        layout, summary = lay_out(review.table, remember=remember), writer.sentence(period.noun)
        scorecard = _with_changes(writer.scorecard(), review.candidates, review.table.baseline, remember)
        if lost:
            summary = f"A run of the promoted baseline “{lost}” was deleted. {summary}"
    tally = findings.tally(layout.every_cell() if layout else ())
    promotions = catalog.promotions(experiment)
    decided = [(each.promotion_id, _promoted(each)) for each in promotions if period.overlaps(each.week)]
    decided += [
        (note.note_id, _remark(catalog, note))
        for note in catalog.notes(experiment)
        if period.overlaps(note.week)
    ]
    return ReviewReport(
        experiment=experiment,
        week=str(period),
        period=period.label,
        baseline=review.table.baseline.reference if review.table else None,
        summary=summary,
        basis=_basis(review, why, saved, tally),
        tally=tally,
        alerts=findings.alerts(review, new, lost_baseline=lost),
        runs=findings.run_findings(layout) if layout else [],
        layout=layout,
        scorecard=scorecard,
        remarks=[remark for _, remark in sorted(decided, key=lambda pair: pair[0])],
        promotions=list(map(_promoted, reversed(promotions))),
    )


def promote_from(
    catalog: FullCatalog, report: ReviewReport, candidate: Run, *, text: str = "", author: str | None = None
) -> None:
    """Promote a candidate, under the name and with the standing that this review gives it, if it does."""
    standing = None
    for score in report.scorecard.scores if report.scorecard else ():
        if set(score.runs) == set(candidate.run_ids) and score.step == candidate.last_step:
            step = candidate.held_in_place().step
            candidate = replace(candidate, name=score.name.replace(f"@{step}", "", 1))
            standing = standing_name(score.standing) + ", but to be confirmed" * score.needs_confirmation
    promote(
        catalog, report.experiment, candidate, week=report.week, standing=standing, text=text, author=author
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
    period: Period | None = None,
    review_id: str | None = None,
) -> ReviewReport:
    """The frozen review with this id, or else the one frozen last, of this period if one is given."""
    experiment = catalog.find_experiment(experiment)
    stored = catalog.frozen_reviews(experiment)
    fitting = [
        each
        for each in stored
        if review_id in (None, each.review_id) and (period is None or str(period) == each.week)
    ]
    if not fitting:
        wanted = f" {review_id!r}" if review_id else f" of {period}" if period else ""
        others = f" It has frozen {listed(each.week for each in reversed(stored))}." if stored else ""
        raise EvalcoreError(f"The experiment {experiment!r} has no frozen review{wanted}.{others}")
    return ReviewReport.from_json(fitting[-1].read())


def _default_baseline(new: Sequence[Run], earlier: Sequence[Run], noun: str) -> tuple[Run | None, str]:
    run = default_baseline(new, earlier)
    if any(run is each for each in new):
        return run, f"the earliest suitable run of this {noun}, as none is pinned"
    return run, f"the latest earlier run measured most like this {noun}'s, as none is pinned"


def _with_changes(
    scorecard: Scorecard, candidates: Sequence[Assessment], baseline: Run, remember: Remember
) -> Scorecard:
    changed = [place for place, each in enumerate(candidates) if each.gains or each.losses]
    scores = list(scorecard.scores)
    for place in changed[:MAX_CANDIDATES_EXPLAINED]:
        found = candidates[place]
        checks = [*found.gains[:1], *found.losses, *found.gains[1:]][:MAX_CHANGES_EXPLAINED]
        name, state = (
            ("changes", baseline.reference, found.run.reference),
            (checks, times_logged(baseline, found.run)),
        )
        scores[place] = replace(scores[place], changes=remember(name, partial(_changes, checks), state))
    return replace(scorecard, scores=scores)


def _changes(checks: Sequence[Check]) -> list[Moved]:
    found = []
    for check in checks:
        with suppress(EvalcoreError):  # Not every result has examples.
            assert check.comparison is not None
            found.append(moved(check.key, movement(check.comparison)))
    return found


def _basis(review: Review, why: str, saved: SavedCriteria | None, tally: dict[str, int]) -> list[str]:
    if review.table is None:
        return []
    basis = [f"The baseline is “{review.table.baseline.label}”, {why}."]
    if saved and saved.criteria:
        basis.append(f"The criteria were set by {saved.author} on {format_time(saved.written)}.")
    else:
        basis.append(
            "With no criteria set, a gain in any of the baseline's results counts, and so does a loss."
        )
    if review.candidates:
        basis.append(findings.summary(tally, len(review.candidates)))
    if sizes := {each.family_size for each in review.candidates} - {0}:
        basis.append(
            f"Claims are made at the 5% level after Holm's correction over each candidate's own tests, "
            f"of which it has {'at most ' * (len(sizes) > 1)}{max(sizes):,}. "
            + scope_legend({cell.about for row in review.table.rows for cell in row.cells.values()})
        )
    if any(cell.bridge for row in review.table.rows for cell in row.cells.values()):
        basis.append("A bridge is a test of its own, and changes no standing.")
    return basis


def _remark(catalog: FullCatalog, note: Note) -> Remark:
    about = note.subject or ""
    if note.run_id and not about:
        names = (run.name for run in catalog.load([note.run_id], series=[]))
        about = next(names, f"the deleted run {short_id(note.run_id)}")
    byline = f"{note.author}, {format_time(note.written)}"
    return Remark(note.text, byline, decision=note.decision or "", about=about)


def _promoted(promotion: Promotion) -> Remark:
    facts = [
        f"It replaces “{promotion.replaces}”." if promotion.replaces else "",
        f"Its standing was “{promotion.standing}”." if promotion.standing else "",
        promotion.text,
    ]
    byline = f"{promotion.author}, {format_time(promotion.written)}"
    return Remark(
        " ".join(filter(None, facts)), byline, decision="Promoted", about=promotion.name, is_promotion=True
    )
