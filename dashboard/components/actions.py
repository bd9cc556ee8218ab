"""The dashboard's writes all go through here, so that `--read-only` has one place to stop them."""

import functools
from collections.abc import Callable

import streamlit as st

from evalcore.errors import EvalcoreError
from evalcore.run import Run
from evalcore.tracking.reviews import pin_baseline

from ..server.site import Site
from .links import View


def write(site: Site, view: View, change: Callable[[], object]) -> bool:
    """Make a change, and wait until the catalog has it. A refusal is told at the top of the page."""
    if site.hosting.read_only:
        return False
    try:
        with st.spinner("Saving"):
            change()
            site.catalog.try_refresh()
    except EvalcoreError as error:
        view.problems.append(f"Nothing was saved. {error}")
        return False
    return True


def pin_button(site: Site, view: View, experiment: str | None, run: Run) -> None:
    """Offer to make a run its experiment's baseline, unless it is that already."""
    if site.hosting.read_only or not experiment or not run.results:
        return
    pinned = site.catalog.baseline(experiment)
    if pinned and pinned.reference == run.reference.partition("+")[0]:
        return
    about = "Everyone's reviews of this experiment will be against this run."
    pin = functools.partial(pin_baseline, experiment, run.reference, tracking_uri=site.address)
    if st.button("Pin as baseline", icon=":material/keep:", help=about) and write(site, view, pin):
        st.rerun()
