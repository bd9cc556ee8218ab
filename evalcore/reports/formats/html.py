"""One HTML file, which needs no network and prints well."""

from evalcore.reports.formats import Format
from evalcore.reports.html import page, render
from evalcore.reports.layout import Layout


def render_html(layout: Layout) -> str:
    body = render("export", layout=layout, cell_link=None, run_link=None, selected=None, printable=True)
    return page(layout.title, body)


FORMAT = Format("HTML", ".html", "text/html", render_html)
