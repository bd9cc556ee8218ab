"""The app, and the frame around every page: sign-in, navigation, and the state of the store.

`evalcore ui` serves it, and so does `streamlit run dashboard/app.py` in a checkout.
"""

import functools
import logging
import sys
import time
from collections.abc import Callable, Hashable
from datetime import timedelta
from importlib.machinery import ModuleSpec
from pathlib import Path

import streamlit as st

if _STREAMLIT_RUN := not __package__:
    # `streamlit run` imports this file alone. It takes its place in the checkout, installed or not.
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    __package__, __spec__ = "dashboard", ModuleSpec("dashboard.app", None)

from evalcore._util.text import counted, format_time
from evalcore.errors import EvalcoreError

from .components import panels
from .components.links import View
from .components.sign_in import authorize
from .server.asgi import streamlit_run_arguments
from .server.site import BACKOFF_FACTOR, Site
from .views import (
    compare,
    curves,
    declare,
    examples,
    leaderboard,
    review,
    run,
    runs,
    sweeps,
    tables,
    trends,
    welcome,
)

Page = Callable[[Site, View], None]

# By path. The first is the landing page.
PAGES: dict[str, tuple[str, str, Page]] = {
    "": ("Review", ":material/fact_check:", review.show),
    "leaderboard": ("Leaderboard", ":material/leaderboard:", leaderboard.show),
    "compare": ("Compare", ":material/compare_arrows:", compare.show),
    "tables": ("Tables", ":material/table:", tables.show),
    "examples": ("Examples", ":material/manage_search:", examples.show),
    "sweeps": ("Sweeps", ":material/tune:", sweeps.show),
    "curves": ("Curves", ":material/ssid_chart:", curves.show),
    "trends": ("Trends", ":material/show_chart:", trends.show),
    "runs": ("Runs", ":material/list_alt:", runs.show),
    "run": ("Run", ":material/list_alt:", run.show),
    "declare": ("Declare", ":material/edit_note:", declare.show),
}
_REACHED_BY_LINKS = ("run", "declare")
_LOGO = str(panels.ASSETS / "logo.svg")
_POLL_SECONDS = 3
_REMOTE_POLL_SECONDS = 1  # so that an open page soon says that its store hangs
MAX_BACKOFF_SECONDS = 20
MAX_PROBLEMS = 5


def main(site: Site) -> None:
    """Draw one page for one visitor."""
    st.set_page_config(page_icon=_LOGO, layout="wide")
    st.logo(_LOGO, size="large")
    st.html(panels.ASSETS / "page.css")
    pages = [
        st.Page(
            functools.partial(draw, site, path),
            title=title,
            icon=icon,
            url_path=path or "review",
            default=not path,
            visibility="hidden" if path in _REACHED_BY_LINKS else "visible",
        )
        for path, (title, icon, _) in PAGES.items()
    ]
    page = st.navigation(pages, position="top")
    st.set_page_config(page_title=f"{page.title} · evalcore")
    if authorize(site):
        page.run()


def draw(site: Site, path: str) -> None:
    """Draw a page. Whatever goes wrong, the visitor gets a sentence and never a traceback."""
    if not site.tried.is_set():
        with st.spinner("Reading the store. A large one takes a while the first time.", show_time=True):
            site.tried.wait()
    view, stamp, began = View(path), site.stamp, time.monotonic()
    # A place of its own, so that a notice which comes and goes does not rebuild the page below it.
    notices = st.container()
    with notices:
        is_stale = _say_if_stale(site)
    try:
        has_runs = site.is_open and site.cached("count", site.catalog.count_runs)
        (PAGES[path][2] if has_runs else welcome.show)(site.at_current_version(), view)
    except EvalcoreError as error:
        panels.notice(error, key="error", tone="caution")
    except Exception:
        logging.getLogger(__name__).exception("The page %r could not be drawn.", path)
        advice = "This view could not be drawn. Choose another, and report the error in the server's log."
        panels.notice(advice, key="error", tone="caution")
    with notices:
        is_stale = is_stale or _say_if_stale(site)
        if view.problems:
            panels.notice(" ".join(view.problems[:MAX_PROBLEMS]), key="link", tone="caution")
    panels.show("status", view=view, hosting=site.hosting, signed_in=st.user.get("email"))
    rest = min(BACKOFF_FACTOR * (time.monotonic() - began), MAX_BACKOFF_SECONDS)
    poll = st.fragment(_poll_store, run_every=_POLL_SECONDS if site.address.path else _REMOTE_POLL_SECONDS)
    poll(site, stamp, is_stale, time.monotonic() + max(rest, 1))


def _say_if_stale(site: Site) -> bool:
    if not (site.is_open and (status := site.catalog.status).error):
        return False
    snapshot = f"Showing the last snapshot, from {format_time(status.synced)} ({_age(status.age)} old)."
    advice = "The page catches up by itself when the store is back."
    panels.notice(f"{snapshot} {status.error} {advice}", key="stale", tone="caution")
    return True


def _age(age: timedelta) -> str:
    for unit in ("day", "hour", "minute"):
        if count := age // timedelta(**{f"{unit}s": 1}):
            return counted(count, unit)
    return "under a minute"


def _poll_store(site: Site, drawn: Hashable, said_stale: bool, not_before: float) -> None:
    if (site.is_stale and not said_stale) or (site.stamp != drawn and time.monotonic() > not_before):
        st.rerun()


if _STREAMLIT_RUN:
    # Streamlit searches this file's source for a call of st.App, and serves what it makes.
    app = st.App(**streamlit_run_arguments(main, review.prepare))
