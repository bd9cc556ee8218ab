"""Plain text, for a terminal or a log."""

import shutil
import textwrap

from rich.cells import cell_len

from evalcore.reports.formats import Format
from evalcore.reports.paper.layout import MISSING, PaperCell, PaperLayout, joined
from evalcore.reports.table.layout import Cell, Heading, Layout
from evalcore.reports.terminal import aligned, printable, side_by_side
from evalcore.reports.wording import COMMANDS_HEADING

MAX_PROSE_WIDTH = 110
_CAPTION_WIDTH = 26


def render_text(layout: Layout) -> str:
    width = shutil.get_terminal_size((120, 24)).columns
    # As many columns as fit the terminal, and the others below them.
    for columns in range(min(max(len(layout.across), 2), max(width // 16, 2)), 1, -1):
        grids = [_grid(part) for part in layout.parts(columns=columns)]
        if all(cell_len(line) <= width for grid in grids for line in grid):
            break
    legend = [*layout.legend, "★ is the best of those that can be compared."]
    prose = min(width, MAX_PROSE_WIDTH)
    commands = layout.commands()
    blocks = [
        *grids,
        _wrapped(" ".join(legend), "", prose),
        [
            line
            for mark, text in enumerate(layout.footnotes, 1)
            for line in _wrapped(text, f"[{mark}] ", prose)
        ],
        # Never wrapped, so that each can be copied.
        [COMMANDS_HEADING, *(f"  {command}" for _, command in commands)] * bool(commands),
        ["Protocol signatures", *(f"  {printable(metric.signature)}" for metric in layout.metrics)],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def _grid(layout: Layout) -> list[str]:
    header = side_by_side([[layout.corner], *map(_heading, layout.across)])
    rows = []
    for item, cells in layout.lines():
        rows += [*side_by_side([_heading(item), *map(_cell, cells)]), [""] * (len(cells) + 1)]
    return aligned(header + rows[:-1], header_rows=len(header))


def _heading(item: Heading) -> list[str]:
    return [item.title, *filter(None, [item.detail])]


def _cell(cell: Cell | None) -> list[str]:
    if cell is None:
        return ["not measured"]
    claim = f"{'░ ' if cell.is_grey else ''}{cell.status}{f' [{cell.footnote}]' if cell.footnote else ''}"
    lines = [
        f"{cell.value}{' ★' if cell.best else ''} {cell.interval}".strip(),
        *textwrap.wrap(printable(", ".join(filter(None, [cell.n, cell.caption]))), _CAPTION_WIDTH),
        claim,
        f"Δ {cell.change}" if cell.delta else "",
        f"░ {cell.cause}" if cell.is_grey else cell.cause,
    ]
    if bridge := cell.bridge:
        lines += [f"bridge, {bridge.n}:", f"  {bridge.status}", f"  Δ {bridge.change}"]
    return [line for line in lines if line]


def _wrapped(text: str, mark: str, width: int) -> list[str]:
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=mark,
        subsequent_indent=" " * len(mark),
        break_long_words=False,
        break_on_hyphens=False,
    )


def render_paper(layout: PaperLayout) -> str:
    """It is the same in any terminal, so that a file of it is too."""
    header = [["", *(item.group for item in layout.columns)]] * bool(layout.column_groups())
    header.append([layout.corner, *(item.title + _marks(item.marks) for item in layout.columns)])
    rows = []
    for group, lines in layout.row_groups():
        rows += [[f"{group}:", *[""] * len(layout.columns)]] * bool(group)
        rows += [[item.title + _marks(item.marks), *map(_paper_cell, cells)] for item, cells in lines]
    grid = aligned(header + rows, right=range(1, len(header[0])), header_rows=len(header))
    notes = _wrapped(layout.method.replace("old is", "old (★) is"), "", MAX_PROSE_WIDTH)
    for note in layout.notes:
        notes += _wrapped(note.text, f"{_marks((note.mark,))} ".lstrip(), MAX_PROSE_WIDTH)
    return "\n\n".join(map("\n".join, [_wrapped(layout.caption, "", MAX_PROSE_WIDTH), grid, notes])) + "\n"


def _paper_cell(cell: PaperCell | None) -> str:
    if cell is None:
        return MISSING
    return " ".join(filter(None, ["★" * cell.bold + _marks(cell.marks).strip(), cell.text, cell.error_text]))


def _marks(marks: tuple[str, ...]) -> str:
    return joined(marks, raised=False)


FORMAT = Format("Text", ".txt", "text/plain", render_text, render_paper)
