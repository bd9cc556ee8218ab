"""Markdown, in GitHub's dialect."""

import re
from collections.abc import Sequence

from evalcore.reports.formats import Format
from evalcore.reports.paper.layout import MISSING, PaperCell, PaperLayout, joined
from evalcore.reports.table.layout import Cell, Heading, Layout
from evalcore.reports.terminal import printable
from evalcore.reports.wording import COMMANDS_HEADING

# GitHub links or notifies for these even when they are escaped, but never inside code.
_LINKED = (
    r"(?:(?<!\w)@[\w/-]+|\b[\w.+-]{1,64}@[\w-]+\.[\w.]+|#\d+\b|:[\w+-]+:|(?:\b\w+://|\bwww\.)[^\s|`\\]*)+"
)
_ACTIVE = re.compile(rf"({_LINKED})|[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])|^[#+-]|^\d+[.)](?!\d)")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def render_markdown(layout: Layout) -> str:
    rows = [[_heading(item), *map(_cell, cells)] for item, cells in layout.lines()]
    legend = "Bold is the best of those that can be compared. Italics cannot be compared with the baseline."
    commands = layout.commands()
    blocks = [
        pipe_table([layout.corner, *map(_heading, layout.across)], rows),
        " ".join([*map(escape, layout.legend), legend]),
        "\n".join(f"{mark}. {escape(text)}" for mark, text in enumerate(layout.footnotes, 1)),
        f"{COMMANDS_HEADING}:" * bool(commands),
        "\n".join(f"- {escape(title)}: {code(command)}" for title, command in commands),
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


def render_paper(layout: PaperLayout) -> str:
    """No cell can span columns here, so a column's heading has its group above it."""
    header = [
        f"{escape(item.group)}<br>" * bool(item.group) + escape(item.title) + _marks(item.marks)
        for item in layout.columns
    ]
    rows = []
    for group, lines in layout.row_groups():
        rows += [[f"*{escape(group).strip()}*", *[""] * len(header)]] * bool(group.strip())
        rows += [[escape(item.title) + _marks(item.marks), *map(_paper_cell, cells)] for item, cells in lines]
    notes = [f"{_marks((note.mark,))} {escape(note.text)}".strip() for note in layout.notes]
    table = pipe_table([layout.corner, *header], rows, numbers=len(header))
    return "\n\n".join([escape(layout.caption), table, escape(layout.method), *notes]) + "\n"


def _paper_cell(cell: PaperCell | None) -> str:
    if cell is None:
        return MISSING
    value = f"**{cell.text}**" if cell.bold else f"*{cell.text}*" if cell.is_grey else cell.text
    return f"{value} {cell.error_text}".strip() + _marks(cell.marks)


def _marks(marks: tuple[str, ...]) -> str:
    return f"<sup>{escape(joined(marks))}</sup>" if any(marks) else ""


FORMAT = Format("Markdown", ".md", "text/markdown", render_markdown, render_paper)


def escape(text: str) -> str:
    r"""Text that Markdown shows as typed.

    >>> print(escape("a|b *c* top_1 <i> @ann"))
    a\|b \*c\* top_1 &lt;i&gt; `@ann`
    """
    return _ACTIVE.sub(
        lambda found: (
            f"`{found[0]}`" if found[1] else _ENTITIES.get(found[0], f"{found[0][:-1]}\\{found[0][-1]}")
        ),
        printable(text),
    )


def code(text: str) -> str:
    """Text as a code span, outside a table."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{printable(text)}{padding}{fence}"


def pipe_table(header: Sequence[str], rows: Sequence[Sequence[str]], *, numbers: int = 0) -> str:
    """A table of cells that are already escaped, of whose columns the last few hold `numbers`."""
    rule = [":--"] * (len(header) - numbers) + ["--:"] * numbers
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
