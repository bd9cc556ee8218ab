"""Who is looking, and whether they may."""

import streamlit as st

from ..server.hosting import Hosting
from ..server.site import Site
from . import panels


def authorize(site: Site) -> bool:
    """Whether to show the store. If not, the page offers to sign in and says nothing about it."""
    if not site.hosting.allow:
        return True
    if st.user.is_logged_in and site.hosting.admits(st.user):
        site.admitted.add(st.context.cookies)
        return True
    with st.columns([1, 2, 1])[1]:
        st.space("large")
        if st.user.is_logged_in:
            who = st.user.get("email") or "This account"
            panels.heading(
                "No access", f"{who} is not on this dashboard's list. Ask whoever runs it to add you."
            )
            st.button("Sign out", on_click=st.logout)
        else:
            panels.heading("evalcore", "Sign in to see your team's results.")
            st.button("Sign in", type="primary", on_click=st.login)
    return False


def author(hosting: Hosting) -> str | None:
    """The name to sign a note with. None is the user who started the dashboard."""
    if hosting.allow:
        return str(st.user["email"])
    if hosting.behind_proxy:
        headers = st.context.headers
        return headers.get("X-Forwarded-Email") or headers.get("X-Forwarded-User") or "anonymous"
    return None
