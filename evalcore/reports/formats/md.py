"""Markdown, in GitHub's dialect."""

import re
from collections.abc import Sequence

from evalcore.reports.formats import Format
from evalcore.reports.table.layout import Cell, Heading, Layout
from evalcore.reports.terminal import printable

# GitHub links or notifies for these even when they are escaped, but never inside code.
_LINKED = (
    r"(?:(?<!\w)@[\w/-]+|\b[\w.+-]{1,64}@[\w-]+\.[\w.]+|#\d+\b|:[\w+-]+:|(?:\b\w+://|\bwww\.)[^\s|`\\]*)+"
)
_ACTIVE = re.compile(rf"({_LINKED})|[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])|^[#+-]|(?<=^\d)[.)]")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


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


def escape(text: str) -> str:
    r"""Text that Markdown shows as typed.

    >>> print(escape("a|b *c* top_1 <i> @ann"))
    a\|b \*c\* top_1 &lt;i&gt; `@ann`
    """
    return _ACTIVE.sub(
        lambda found: f"`{found[0]}`" if found[1] else _ENTITIES.get(found[0], f"\\{found[0]}"),
        printable(text),
    )


def code(text: str) -> str:
    """Text as a code span, outside a table."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def pipe_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of cells that are already escaped."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, [":--"] * len(header), *rows))
