"""The landing page: a week's new results against the baseline, and the meeting's record."""

import functools
from datetime import timedelta

import streamlit as st

from evalcore._util.text import format_time
from evalcore.analysis.review import Week
from evalcore.errors import EvalcoreError
from evalcore.reports.html import review_html, review_page
from evalcore.reports.review.report import ReviewReport
from evalcore.reports.review.weekly import current_review, freeze, frozen_review, latest_week
from evalcore.reports.terminal import printable
from evalcore.tracking.reviews import NOTE_LIMIT, add_note

from ..components import panels
from ..components.actions import pin_button, write
from ..components.drawer import cell_link, open_cell
from ..components.links import View, run_link
from ..components.pickers import RunPicker, asked_runs, choose_experiment, toolbar
from ..components.sign_in import author
from ..server.site import Site

_WEEKS_LISTED = 156
MAX_CELLS = 400
_DECISIONS = ("Ship", "Hold", "Run again", "Reject")


def show(site: Site, view: View) -> None:
    top = toolbar()
    with toolbar():
        experiment = choose_experiment(site, view)
        week = _choose_week(site, view, experiment)
        frozen = _choose_version(site, view, experiment, week)
        if frozen:
            read = functools.partial(frozen_review, site.catalog, experiment=experiment, review_id=frozen)
            report = site.cached(("frozen", experiment, frozen), read)
        else:
            report = _live(site, view, experiment, week)
    with top:
        panels.heading("Weekly review", badge=f"Frozen on {report.frozen}" if frozen else "")
        if not frozen and not site.hosting.read_only:
            _note_form(site, view, report)
            _freeze_button(site, view, report)
        st.download_button(
            "Download",
            lambda: review_page(report),
            file_name=report.file_name,
            mime="text/html",
            on_click="ignore",
            icon=":material/download:",
        )
    has_room = sum(report.tally.values()) <= MAX_CELLS
    draw = functools.partial(review_html, report, cell_link=cell_link, run_link=run_link, table=has_room)
    panels.show_html(site.cached(view.link(), draw), key="review", base=view.link())
    if not has_room:
        panels.notice("The table of every result is too large for this page. It is in the download.")
    open_cell(site, view, report.layout)


def _choose_week(site: Site, view: View, experiment: str) -> Week:
    latest = chosen = site.cached(("week", experiment), lambda: latest_week(site.catalog, experiment))
    try:
        chosen = Week.parse(view.asked("week") or str(latest))
    except EvalcoreError as error:
        view.problems.append(str(error))
    first = site.cached("experiments", site.catalog.experiments).set_index("name").first_started[experiment]
    earlier = (Week(latest.start - timedelta(weeks=back)) for back in range(_WEEKS_LISTED))
    weeks = sorted({latest, chosen, *(week for week in earlier if week.end > first)}, reverse=True)
    options = {str(week): week.label for week in weeks}
    view.select("week", "Week", options, str(chosen), resets=["frozen"], width=270)
    return chosen


def _choose_version(site: Site, view: View, experiment: str, week: Week) -> str:
    """The id of a frozen review, or nothing for the live one."""
    stored = site.catalog.frozen_reviews(experiment, week=str(week))
    options = {"": "Live"} | {
        each.review_id: f"Frozen {number}: {format_time(each.written)}, {printable(each.author)}"
        for number, each in enumerate(stored, 1)
    }
    return view.select("frozen", "Version", options, width=300) if stored else view.choose("frozen", options)


def _live(site: Site, view: View, experiment: str, week: Week) -> ReviewReport:
    picker = RunPicker(site, experiment)
    asked = next(iter(asked_runs(site, view, "baseline") or ()), None)
    if asked and picker.pinned and _first_run(asked.reference) == _first_run(picker.pinned.reference):
        asked = None
    work = functools.partial(current_review, site.catalog, experiment=experiment, week=week, baseline=asked)
    with st.spinner("Testing this week's results"):
        report = site.cached(("review", experiment, week, asked and asked.reference), work)
    if report.baseline:
        baseline = picker.led_by(report.baseline) or site.catalog.run(report.baseline)
        view.select(
            "baseline", "Baseline", picker.options(baseline), baseline.reference, width=230, **picker.style
        )
        pin_button(site, view, experiment, baseline)
    return report


def _first_run(reference: str) -> str:
    return reference.partition("+")[0]


def _note_form(site: Site, view: View, report: ReviewReport) -> None:
    # A new key is a new, empty and closed form. A note that could not be saved keeps the old one.
    saved = st.session_state.setdefault("notes saved", 0)
    if st.session_state.pop("note is new", False):
        st.toast("Saved under “Notes and decisions”", icon=":material/check:", duration=2)
    runs = {run.heading.reference or "": printable(run.heading.title) for run in report.runs}
    with (
        st.popover("Add a note", icon=":material/edit_note:", key=f"note-{saved}"),
        st.form(f"note-form-{saved}", border=False, width=400),
    ):
        text = st.text_area("Note", max_chars=NOTE_LIMIT, placeholder="What was seen, and what happens next")
        with st.container(horizontal=True):
            about = st.selectbox("About", runs, None, runs.__getitem__, placeholder="The whole week")
            decision = st.selectbox("Decision", _DECISIONS, None, placeholder="None", accept_new_options=True)
        submitted = st.form_submit_button("Save", type="primary")
    save = functools.partial(
        add_note,
        report.experiment,
        text,
        week=report.week,
        run_id=about and _first_run(about).partition("@")[0],
        decision=decision,
        author=author(site.hosting),
        tracking_uri=site.address,
    )
    if submitted and write(site, view, save):
        st.session_state["notes saved"] += 1
        st.session_state["note is new"] = True
        st.rerun()


def _freeze_button(site: Site, view: View, report: ReviewReport) -> None:
    def keep() -> None:
        view.go(frozen=freeze(site.catalog, report, author=author(site.hosting)), baseline=None)

    about = "Keep this review as it reads now, whatever happens to its runs later."
    if st.button("Freeze", icon=":material/ac_unit:", help=about) and write(site, view, keep):
        st.rerun()
