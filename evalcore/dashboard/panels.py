"""HTML on a page. Users' text goes through here, escaped, and never through Streamlit's Markdown."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import jinja2
import streamlit as st

from evalcore.comparison.replicates import replicate_values
from evalcore.comparison.verdicts import field_names
from evalcore.dashboard import exhibits, links
from evalcore.dashboard.labels import short_names
from evalcore.dashboard.shading import shaded_change, shaded_tokens
from evalcore.phrases import counted, moment
from evalcore.reports import numbers, wording
from evalcore.reports.html import escaping_templates, stylesheet
from evalcore.reports.signatures import signature
from evalcore.reports.wording import metric_heading

ASSETS = Path(__file__).with_name("assets")

_HELPERS = (
    *(counted, moment, field_names, metric_heading, signature, replicate_values, short_names),
    *(numbers.format_value, numbers.format_interval, numbers.format_n),
    *(numbers.format_delta, wording.status, wording.explain),
    *(links.link, links.run_link, links.examples_link),
    *(exhibits.plain, shaded_tokens, shaded_change),
)


def show(template: str, *, key: str | None = None, base: str = "", **values: object) -> None:
    """Fill one of the dashboard's templates, and draw it."""
    html = _templates().get_template(f"{template}.html.jinja").render(values)
    show_html(html, key=key or template, base=base)


def show_html(html: str, *, key: str, base: str = "") -> None:
    """Draw HTML that is already escaped. Its links move within the app, without loading it again.

    Args:
        base: What goes before each link that starts with "&".
    """
    script, style = _assets()
    panel = st.components.v2.component("panel", html='<div class="panel ec"></div>', js=script, css=style)
    panel(data={"html": html, "base": base}, key=f"panel-{key}")


def heading(title: str, subtitle: str = "", *, badge: str = "") -> None:
    show("heading", title=title, subtitle=subtitle, badge=badge)


def notice(text: object, *, key: str = "notice", tone: str = "accent") -> None:
    """A sentence in a box. `tone` is "accent", "caution" or "same", which is grey."""
    show("notice", key=key, text=text, tone=tone)


@cache
def _assets() -> tuple[str, str]:
    own = [(ASSETS / name).read_text("utf-8") for name in ("base.css", "figures.css")]
    return (ASSETS / "panel.js").read_text("utf-8"), "\n".join([*own, stylesheet()])


@cache
def _templates() -> jinja2.Environment:
    templates = escaping_templates(__package__)
    templates.globals |= {helper.__name__: helper for helper in _HELPERS}
    return templates
