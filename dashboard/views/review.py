"""The landing page: which of a week's candidates to promote, and the meeting's record."""

import functools
from contextlib import suppress
from datetime import date, timedelta

import streamlit as st

from evalcore._util.text import format_time
from evalcore.analysis.period import Period
from evalcore.analysis.standing import Standing
from evalcore.analysis.table import times_logged
from evalcore.catalog.periods import latest_week
from evalcore.comparison.verdicts import Verdict
from evalcore.errors import EvalcoreError
from evalcore.reports.html import review_html, review_page
from evalcore.reports.review.report import ReviewReport
from evalcore.reports.review.weekly import current_review, freeze, frozen_review
from evalcore.reports.terminal import printable
from evalcore.run import Run, first_run

from ..components import panels
from ..components.actions import pin_button, write
from ..components.decisions import criteria_form, note_form, promote_button
from ..components.drawer import cell_link, open_cell
from ..components.links import View, link, run_link
from ..components.pickers import RunPicker, asked_runs, choose_experiment, toolbar
from ..components.sign_in import author
from ..server.site import Site

_WEEKS_LISTED = 156
MAX_CELLS = 400
CANDIDATES_PER_PAGE = 25


def show(site: Site, view: View) -> None:
    top, controls = toolbar(), toolbar()
    with controls:
        experiment = choose_experiment(site, view, width=190)
        period = _choose_period(site, view, experiment)
        frozen = _choose_version(site, view, experiment, period)
    may_write = not frozen and not site.hosting.read_only
    with top:
        title, buttons = st.container(), st.container(horizontal=True, width="content")
    if may_write:
        with buttons:  # before the review, which criteria that cannot be read would stop
            criteria_form(site, experiment)
    if frozen:
        read = functools.partial(frozen_review, site.catalog, experiment=experiment, review_id=frozen)
        report = site.cached(("frozen", experiment, frozen), read)
    else:
        with controls:
            report = _live(site, view, experiment, period)
    with title:
        name = "Weekly review" if period.is_week else "Review"
        panels.heading(name, badge=f"Frozen on {report.frozen}" if frozen else "")
    with buttons:
        if may_write:
            note_form(site, report)
            _freeze_button(site, view, report)
        st.download_button(
            "Download",
            lambda: review_page(report),
            file_name=report.file_name,
            mime="text/html",
            on_click="ignore",
            icon=":material/download:",
        )
    if may_write:
        with controls:
            st.space("stretch")
            promote_button(site, view, report)
    if may_write and (unverified := _unverified(report)):
        panels.show("unverified", href=link("declare", run=unverified))
    _draw(site, view, report)
    open_cell(site, view, report.layout)


def prepare(site: Site) -> None:
    """Work out the page as it first opens: the latest week of the experiment that was last used."""
    experiments = site.cached("experiments", site.catalog.experiments)
    for experiment in experiments.name[experiments.runs > 0][:1]:
        RunPicker(site, experiment)
        _report(site, experiment, _latest_week(site, experiment), None)


def _latest_week(site: Site, experiment: str) -> Period:
    return site.cached(("week", experiment), lambda: latest_week(site.catalog, experiment))


def _report(site: Site, experiment: str, period: Period, baseline: Run | None) -> ReviewReport:
    return site.cached(
        ("review", experiment, period, baseline and baseline.reference),
        lambda: current_review(
            site.catalog, experiment=experiment, period=period, baseline=baseline, remember=site.cached
        ),
        (site.state_of(experiment), baseline, baseline and times_logged(baseline)),
    )


def _unverified(report: ReviewReport) -> list[str]:
    """The baseline and the candidates that a declaration could settle, if none is ahead without it."""
    scores = report.scorecard.scores if report.scorecard else []
    if not (report.layout and report.baseline and scores) or scores[0].standing is Standing.AHEAD:
        return []
    doubted = {
        cell.reference: None for cell in report.layout.every_cell() if cell.verdict is Verdict.UNVERIFIED
    }
    return [report.baseline, *doubted][:CANDIDATES_PER_PAGE] if doubted else []


def _draw(site: Site, view: View, report: ReviewReport) -> None:
    count = len(report.scorecard.scores) if report.scorecard else 0
    page, pages = view.page_of(count, each=CANDIDATES_PER_PAGE)
    start, end = (page - 1) * CANDIDATES_PER_PAGE, page * CANDIDATES_PER_PAGE
    links = [("← Those before", view.link(page=page - 1))] if page > 1 else []
    links += [(f"{count - end:,} more of {count:,} →", view.link(page=page + 1))] if page < pages else []
    has_room = sum(report.tally.values()) <= MAX_CELLS
    draw = functools.partial(
        review_html,
        report,
        cell_link=cell_link,
        run_link=run_link,
        table=has_room,
        rows=slice(start, end),
        page_links=links,
    )
    panels.show_html(site.cached(view.link(), draw, (report,)), key="review", base=view.link())
    if not has_room and not report.scorecard:
        panels.notice("The table of every result is too large for this page. It is in the download.")


def _choose_period(site: Site, view: View, experiment: str) -> Period:
    latest = chosen = _latest_week(site, experiment)
    try:
        chosen = Period.parse(view.asked("week") or str(latest))
    except EvalcoreError as error:
        view.problems.append(str(error))
    first = site.cached("experiments", site.catalog.experiments).set_index("name").first_started[experiment]
    earlier = (Period.week_of(latest.first - timedelta(weeks=back)) for back in range(_WEEKS_LISTED))
    periods = {latest, chosen, *(week for week in earlier if week.end > first)}
    for each in site.catalog.frozen_reviews(experiment):
        with suppress(EvalcoreError):
            periods.add(Period.parse(each.week))
    options = {str(period): period.label for period in sorted(periods, reverse=True)}
    view.select("week", "Week", options, str(chosen), resets=["frozen"], width=280)
    with st.popover("Dates", icon=":material/date_range:"):
        key = f"dates {chosen}"

        def changed() -> None:
            if len(days := st.session_state[key]) == 2:
                view.go(week=str(Period(*sorted(days))), frozen=None, page=None)

        days, limits = (chosen.first, chosen.last), (date.min, date.max)
        st.date_input("From and to, in UTC", days, *limits, key=key, on_change=changed, format="YYYY-MM-DD")
    return chosen


def _choose_version(site: Site, view: View, experiment: str, period: Period) -> str:
    """The id of a frozen review, or nothing for the live one."""
    stored = site.catalog.frozen_reviews(experiment, week=str(period))
    options = {"": "Live"} | {
        each.review_id: f"Frozen {number}: {format_time(each.written)}, {printable(each.author)}"
        for number, each in enumerate(stored, 1)
    }
    width = 300 if view.asked("frozen") else 110
    return (
        view.select("frozen", "Version", options, width=width) if stored else view.choose("frozen", options)
    )


def _live(site: Site, view: View, experiment: str, period: Period) -> ReviewReport:
    picker = RunPicker(site, experiment)
    asked = next(iter(asked_runs(site, view, "baseline") or ()), None)
    if asked and picker.pinned and first_run(asked.reference) == first_run(picker.pinned.reference):
        asked = None
    with st.spinner("Testing the results", show_time=True):
        report = _report(site, experiment, period, asked)
    if report.baseline:
        baseline = picker.led_by(first_run(report.baseline)) or site.catalog.run(report.baseline)
        view.select(
            "baseline", "Baseline", picker.options(baseline), baseline.reference, width=200, **picker.style
        )
        pin_button(site, view, experiment, baseline, report.week)
    return report


def _freeze_button(site: Site, view: View, report: ReviewReport) -> None:
    def keep() -> None:
        view.go(frozen=freeze(site.catalog, report, author=author(site.hosting)), baseline=None)

    about = "Keep this review as it reads now, with its criteria, whatever happens to its runs later."
    if st.button("Freeze", icon=":material/ac_unit:", help=about) and write(site, view, keep):
        st.rerun()
