"""Markdown, in GitHub's dialect."""

from evalcore.reports.formats import Format
from evalcore.reports.layout import Cell, Heading, Layout
from evalcore.reports.markdown import code, escape, pipe_table


def render_markdown(layout: Layout) -> str:
    rows = [[_heading(item), *map(_cell, cells)] for item, cells in layout.lines()]
    legend = "Bold is the best of those that can be compared. Italics cannot be compared with the baseline."
    blocks = [
        pipe_table([layout.corner, *map(_heading, layout.across)], rows),
        " ".join([*map(escape, layout.legend), legend]),
        "\n".join(f"{mark}. {escape(text)}" for mark, text in enumerate(layout.footnotes, 1)),
        "Protocol signatures:",
        "\n".join(f"- {code(metric.signature)}" for metric in layout.metrics),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _heading(item: Heading) -> str:
    return escape(item.title) + (f"<br><sub>{escape(item.detail)}</sub>" if item.detail else "")


def _cell(cell: Cell | None) -> str:
    if cell is None:
        return "not measured"
    value = f"**{cell.value}**" if cell.best else f"*{cell.value}*" if cell.is_grey else cell.value
    claim = f"*{cell.status}*" if cell.is_grey else cell.status
    claim += f"<sup>{cell.footnote}</sup>" if cell.footnote else ""
    claim += f", Δ {cell.change}" if cell.delta else ""
    facts = escape(", ".join(filter(None, [cell.n, cell.caption])))
    lines = [f"{value} {cell.interval}".strip(), f"<sub>{facts}</sub>" if facts else "", claim, cell.cause]
    if bridge := cell.bridge:
        lines.append(f"Bridge, {bridge.n}: {bridge.status}, Δ {bridge.change}")
    return "<br>".join(filter(None, lines))


FORMAT = Format("Markdown", ".md", "text/markdown", render_markdown)
