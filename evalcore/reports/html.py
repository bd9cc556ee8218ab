"""The one HTML renderer. The dashboard shows its fragments, and the exports wrap them in a page."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from evalcore.reports.paper.layout import MISSING, PaperLayout, joined
from evalcore.reports.review.report import ReviewReport
from evalcore.reports.standings import standing_name
from evalcore.reports.table.layout import Layout
from evalcore.reports.table.settings import DifferingSettings
from evalcore.reports.terminal import printable
from evalcore.reports.wording import COMMANDS_HEADING
from evalcore.result import ResultKey

CellLink = Callable[[str, ResultKey], str]
"""The address of a cell, from its run's reference and its column."""

RunLink = Callable[[str], str]
"""The address of a run, from its reference."""

_TEMPLATES = Path(__file__).with_name("templates")
_DEFAULTS: dict[str, object] = {
    "cell_link": None,
    "run_link": None,
    "sort_link": None,
    "printable": False,
    "page_links": (),
    "standing_name": standing_name,
    "commands_heading": COMMANDS_HEADING,
}


def table_html(
    layout: Layout,
    *,
    cell_link: CellLink | None = None,
    run_link: RunLink | None = None,
    sort_link: Callable[[ResultKey], str] | None = None,
    dense: bool = False,
) -> str:
    """A table with its footnotes and signatures, as a fragment that needs `stylesheet()`.

    Args:
        sort_link: The address at which the rows are sorted by a column.
        dense: Whether a cell holds only its value and a mark, so that a large table fits a screen.
    """
    links = {"cell_link": cell_link, "run_link": run_link, "sort_link": sort_link}
    if not dense:
        return _render("table", layout=layout, **links)
    # Its headings are narrow, so what they all share is said once.
    names = {metric.key: (metric.key.dataset, metric.title) for metric in layout.metrics if metric.key}
    shared = set.intersection(*map(set, names.values())) if len(names) > 1 else set()
    short = {key: " · ".join(part for part in parts if part not in shared) for key, parts in names.items()}
    return _render("dense", layout=layout, short=short, shared=" · ".join(sorted(shared)), **links)


def table_page(layout: Layout) -> str:
    """A table as one offline file that prints well."""
    return _page(layout.title, _render("export", layout=layout, printable=True))


def paper_html(layout: PaperLayout) -> str:
    """A paper's table, as a fragment with a style of its own, which suits a notebook or a page."""
    return _render("paper", layout=layout, joined=joined, missing=MISSING)


def paper_page(layout: PaperLayout) -> str:
    """A paper's table as one offline file."""
    return _page(layout.caption, paper_html(layout))


def review_html(
    report: ReviewReport,
    *,
    cell_link: CellLink | None = None,
    run_link: RunLink | None = None,
    table: bool = True,
    rows: slice = slice(None),
    page_links: Sequence[tuple[str, str]] = (),
) -> str:
    """A review without its title, as a fragment that needs `stylesheet()`.

    Args:
        table: Whether it has the table of every result.
        rows: Which of the candidates it shows.
        page_links: The text and the address of links to the others.
    """
    links = {"cell_link": cell_link, "run_link": run_link, "page_links": page_links}
    return _render("review", report=report, table=table, rows=rows, **links)


def review_page(report: ReviewReport) -> str:
    """A review as one offline file that prints well."""
    return _page(report.title, _render("review", report=report, printable=True, table=True, rows=slice(None)))


def settings_html(differing: DifferingSettings) -> str:
    """The settings that differ, as a fragment that needs `stylesheet()`."""
    return _render("settings", differing=differing)


@cache
def stylesheet() -> str:
    """The CSS of every fragment. It applies within class `ec` only, and follows `color-scheme`."""
    return "\n".join((_TEMPLATES / f"{name}.css").read_text("utf-8") for name in ("theme", "table", "review"))


def escaping_templates(folder: Path) -> jinja2.Environment:
    """A folder's templates, which escape every value and refuse an unknown name."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )


def _page(title: str, body: str) -> str:
    """One file that needs no network and runs no script, around fragments from this renderer."""
    return _render("page", title=title, body=Markup(body), stylesheet=Markup(stylesheet()))


def _render(template: str, **values: object) -> str:
    """Fill a template. Every value is escaped, and its control characters are spelled out."""
    return _templates().get_template(f"{template}.html.jinja").render(_DEFAULTS | values)


@cache
def _templates() -> jinja2.Environment:
    return escaping_templates(_TEMPLATES).overlay(finalize=_shown, keep_trailing_newline=True)


def _shown(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
