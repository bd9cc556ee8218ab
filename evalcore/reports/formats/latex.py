"""A booktabs table to paste or `\\input` into a paper. One too large for a page becomes several."""

from __future__ import annotations

from evalcore.comparison.verdicts import Verdict
from evalcore.reports.formats import Format
from evalcore.reports.layout import Cell, Heading, Layout
from evalcore.reports.tex import GLYPH_MACRO, escape

_MOST_COLUMNS = 4
_MOST_LINES = 8


def render_latex(layout: Layout) -> str:
    parts = list(layout.parts(columns=_MOST_COLUMNS, lines=_MOST_LINES))
    tables = [
        _table(part, f" (part {index} of {len(parts)})" if len(parts) > 1 else "")
        for index, part in enumerate(parts, 1)
    ]
    macros = [
        r"% Needs \usepackage{booktabs}, and \usepackage{xcolor} to draw in grey.",
        r"\providecommand{\ecgrey}[1]{\ifdefined\textcolor\textcolor[gray]{0.45}{\itshape#1}\else{\itshape#1}\fi}",
        r"\providecommand{\eccell}[2]{\parbox[t]{#1\linewidth}{\raggedright#2\strut}}",
    ]
    if any("\\ecglyph" in table for table in tables):
        macros.append(GLYPH_MACRO)
    return "\n\n".join(["\n".join(macros), *tables]) + "\n"


def _table(layout: Layout, part: str) -> str:
    first = 0.18 if len(layout.across) > 2 else 0.3
    widths = [
        first,
        *[min(0.92 - first, 0.26 * len(layout.across)) / max(len(layout.across), 1)] * len(layout.across),
    ]
    rows = [_row([_heading(item), *map(_cell, cells)], widths) for item, cells in layout.lines()]
    legend = (
        "Bold is the best of those that can be compared. Grey italics cannot be compared with the baseline."
    )
    marks = sorted({cell.footnote for cell in layout.every_cell() if cell.footnote})
    notes = [
        *(f"\\textsuperscript{{{mark}}}{escape(layout.footnotes[mark - 1])}" for mark in marks),
        *(f"\\texttt{{{escape(metric.signature)}}}" for metric in layout.metrics),
    ]
    return "\n".join(
        [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
            f"\\caption[]{{{escape(' '.join([f'{layout.title}{part}.', *layout.legend, legend]))}}}",
            r"\smallskip",
            f"\\begin{{tabular}}{{@{{}}{'l' * len(widths)}@{{}}}}",
            r"\toprule",
            _row([[layout.corner], *map(_heading, layout.across)], widths),
            r"\midrule",
            "\n\\addlinespace\n".join(rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\scriptsize\raggedright",
            *(f"{note}\\par" for note in notes),
            r"\end{table}",
        ]
    )


def _row(cells: list[list[str]], widths: list[float]) -> str:
    boxes = (
        f"\\eccell{{{width:.3f}}}{{" + r"\\ ".join(lines or [""]) + "}"
        for lines, width in zip(cells, widths, strict=True)
    )
    return "\n  & ".join(boxes) + r" \\"


def _heading(item: Heading) -> list[str]:
    return [f"\\strut {escape(item.title)}", *_small(escape(item.detail))]


def _cell(cell: Cell | None) -> list[str]:
    if cell is None:
        return _small("not measured")
    value = f"\\textbf{{\\boldmath {escape(cell.value)}}}" if cell.best else escape(cell.value)
    lines = [
        " ".join([value, *_small(_unbroken(cell.interval))]),
        *_small(escape(cell.n)),
        *_small(f"$\\Delta$~{escape(cell.delta)} {_unbroken(cell.doubt)}" if cell.delta else ""),
        *_small(cell.status + (f"\\textsuperscript{{{cell.footnote}}}" if cell.footnote else "")),
    ]
    muted = cell.is_grey or cell.verdict is Verdict.UNVERIFIED
    return [f"\\ecgrey{{{line}}}" for line in lines] if muted else lines


def _small(text: str) -> list[str]:
    return [f"{{\\scriptsize {text}}}"] if text else []


def _unbroken(interval: str) -> str:
    return escape(interval).replace(" ", "~")


FORMAT = Format("LaTeX", ".tex", "application/x-tex", render_latex)
