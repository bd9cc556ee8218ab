"""What a meeting writes down: its criteria, its notes, and whom it promotes.

Each form is a fragment, so that typing does not draw the page again, and its text outlasts the page's reruns.
"""

import functools
from collections.abc import Callable
from typing import Any

import streamlit as st

from evalcore.analysis.criteria import Amount, Criteria, full_name
from evalcore.analysis.standing import Standing
from evalcore.catalog.criteria import result_directions, set_criteria
from evalcore.errors import EvalcoreError
from evalcore.reports.review.report import ReviewReport
from evalcore.reports.review.weekly import promote_from
from evalcore.reports.terminal import printable
from evalcore.result import Direction
from evalcore.tracking.reviews import NOTE_LIMIT, add_note

from ..server.site import Site
from . import panels
from .actions import attempt, write
from .links import View
from .pickers import as_options, toolbar
from .sign_in import author

_DECISIONS = ("Ship", "Hold", "Run again", "Reject")


def note_form(site: Site, report: ReviewReport) -> None:
    """A note stays a draft, with its subject, until it is saved."""
    form = _Form(f"note {report.experiment}", "Saved under “Notes and decisions”")
    with st.popover("Add a note", icon=":material/edit_note:", key=form.key), st.container(width=420):
        _note_fields(site, report, form)


@st.fragment
def _note_fields(site: Site, report: ReviewReport, form: "_Form") -> None:
    # A candidate's runs and name change as results arrive. The one that was chosen stays as it was.
    subjects: dict[str, str] = st.session_state.setdefault(f"{form.key} subjects", {})
    chosen = st.session_state.get(f"{form.key} about")
    headings = report.layout.runs if report.layout else ()
    current = {each.reference or "": each.title for each in (*headings[1:], *headings[:1])}
    kept = {chosen: subjects[chosen]} if chosen in subjects else {}
    subjects |= current | kept
    options = kept | {reference: name for reference, name in current.items() if name not in kept.values()}
    text = st.text_area(
        "Note", max_chars=NOTE_LIMIT, placeholder="What was seen, and what happens next", **form.kept("text")
    )
    with st.container(horizontal=True):
        about = st.selectbox(
            "About",
            options,
            None,
            lambda reference: printable(subjects[reference]),
            placeholder="The whole review",
            **form.kept("about"),
        )
        decision = st.selectbox(
            "Decision", _DECISIONS, None, placeholder="None", accept_new_options=True, **form.kept("decision")
        )
    save = functools.partial(
        add_note,
        report.experiment,
        text,
        week=report.week,
        reference=about,
        subject=about and subjects[about],
        decision=decision,
        author=author(site.hosting),
        tracking_uri=site.address,
    )
    form.save_button(site, save)


def criteria_form(site: Site, experiment: str) -> None:
    """Edit what the experiment's candidates are judged on."""
    form = _Form(f"criteria {experiment}", "The criteria are saved")
    popover = st.popover("Criteria", icon=":material/rule:", key=form.key, on_change="rerun")
    if popover.open:
        with popover, st.container(width=520):
            _criteria_fields(site, experiment, form)


@st.fragment
def _criteria_fields(site: Site, experiment: str, form: "_Form") -> None:
    try:
        saved = site.catalog.criteria(experiment)
    except EvalcoreError:  # Saving others is the remedy.
        saved = None
    criteria, version = (saved.criteria, saved.criteria_id) if saved else (Criteria(), "")
    known = site.cached(("directions", experiment), lambda: result_directions(site.catalog, experiment))
    names = as_options([*criteria.names, *(key.metric for key in known), *map(full_name, known)])

    def choose(label: str, chosen: list[str], options: dict[str, str], placeholder: str) -> list[str]:
        return st.multiselect(
            label,
            options,
            chosen,
            lambda name: options.get(name, name),
            placeholder=placeholder,
            accept_new_options=True,
            **form.kept(f"{label} {version}"),
        )

    improve = choose("Should improve", list(criteria.improve), names, "Every result of the baseline's")
    margins = {}
    for place, name in enumerate(choose("Guardrails", list(criteria.guardrails), names, "None")):
        with toolbar(wrap=False):
            st.text(f"{printable(name)} may lose", width=300)
            margins[name] = st.text_input(
                f"Loss allowed in guardrail {place + 1}",
                str(criteria.guardrails.get(name) or ""),
                placeholder="1pp, 2% or 0.05",
                label_visibility="collapsed",
                **form.kept(f"margin {name} {version}"),
            )
    directions: dict[str, Direction] = {}
    if undirected := as_options([*criteria.directions, *(key.metric for key in known if not known[key])]):
        for way in (Direction.HIGHER, Direction.LOWER):
            given = [name for name, own in criteria.directions.items() if own is way]
            label = f"{way.capitalize()} is better"
            directions |= dict.fromkeys(choose(label, given, undirected, "For metrics that do not say"), way)
    st.caption("A guardrail with a margin must be shown to hold it. One without must not be found worse.")

    def save() -> None:
        guardrails = {name: Amount.parse(text) if text.strip() else None for name, text in margins.items()}
        edited = Criteria(improve=improve, guardrails=guardrails, directions=directions)
        set_criteria(site.catalog, experiment, edited, author=author(site.hosting))

    form.save_button(site, save)


def promote_button(site: Site, view: View, report: ReviewReport) -> None:
    """Make a candidate the baseline. The one that is ahead is chosen already."""
    scores = {
        heading.reference or "": (heading, score) for heading, score, _ in report.score_lines() if score
    }
    if not scores:
        return
    first, (_, best) = next(iter(scores.items()))
    leader = first if best.standing is Standing.AHEAD else None
    reference = st.selectbox(
        "Candidate",
        scores,
        0 if leader else None,
        lambda each: printable(scores[each][0].title),
        key=f"promoted {leader}",
        placeholder="Choose a candidate",
        width=220,
    )

    def make_baseline() -> None:
        assert reference is not None
        promote_from(site.catalog, report, site.catalog.run(reference), author=author(site.hosting))
        view.go(baseline=None)

    # Its key holds the candidate, so that a click never goes to another that has taken its place since.
    is_clicked = st.button(
        "Promote",
        key=f"promote {reference}",
        type="primary" if reference == leader and not best.needs_confirmation else "secondary",
        icon=":material/keep:",
        help="Make it the baseline of everyone's reviews, and record that.",
        disabled=reference is None,
    )
    if is_clicked and write(site, view, make_baseline):
        st.rerun()


class _Form:
    """Fields that keep what was typed until it is saved, and then start anew."""

    def __init__(self, name: str, confirmation: str) -> None:
        self._name = name
        self.key = f"{name} {st.session_state.setdefault(f'{name} saved', 0)}"
        if st.session_state.pop(f"{name} is new", False):
            st.toast(confirmation, icon=":material/check:", duration=2)

    def kept(self, field: str) -> dict[str, Any]:
        return {"key": f"{self.key} {field}", "persist_state": "session"}

    def save_button(self, site: Site, save: Callable[[], object]) -> None:
        if st.button("Save", type="primary", key=f"{self.key} save"):
            st.session_state[f"{self.key} failure"] = attempt(site, save)
            if not st.session_state[f"{self.key} failure"]:
                st.session_state[f"{self._name} saved"] += 1
                st.session_state[f"{self._name} is new"] = True
                st.rerun()
        if failure := st.session_state.get(f"{self.key} failure"):
            panels.notice(
                f"{failure} What you typed is kept.", key=f"failure-{self._name.split()[0]}", tone="caution"
            )
