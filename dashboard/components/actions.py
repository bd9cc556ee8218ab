"""The dashboard's writes all go through here, so that `--read-only` has one place to stop them."""

import functools
from collections.abc import Callable

import streamlit as st

from evalcore.analysis.baseline import is_member
from evalcore.catalog.baselines import promote
from evalcore.errors import EvalcoreError
from evalcore.run import Run

from ..server.site import Site
from .links import View
from .pickers import baseline_of
from .sign_in import author


def attempt(site: Site, change: Callable[[], object]) -> str:
    """Make a change, and wait until the catalog has it. Returns why that failed, or nothing."""
    if site.hosting.read_only:
        return "Nothing was saved, as this dashboard is read-only."
    try:
        with st.spinner("Saving"):
            change()
            site.catalog.try_refresh()
    except EvalcoreError as error:
        return f"Nothing was saved. {error}"
    return ""


def write(site: Site, view: View, change: Callable[[], object]) -> bool:
    """The same, with a failure told at the top of the page."""
    if failure := attempt(site, change):
        view.problems.append(failure)
    return not failure


def pin_button(site: Site, view: View, experiment: str | None, run: Run, week: str | None = None) -> None:
    """Offer to make a run its experiment's baseline, unless it is that already."""
    if site.hosting.read_only or not experiment or not run.results:
        return
    pinned = baseline_of(site, experiment)
    if pinned and all(is_member(each, pinned) for each in run.members or (run,)):
        return
    about = "Everyone's reviews of this experiment will be against this run."
    pin = functools.partial(promote, site.catalog, experiment, run, week=week, author=author(site.hosting))
    # Its key holds the run, so that a click never goes to another that has taken its place since.
    is_clicked = st.button("Pin as baseline", key=f"pin {run.reference}", icon=":material/keep:", help=about)
    if is_clicked and write(site, view, pin):
        st.rerun()
