"""The drawer that a click on a cell opens: its reason, its bridge and its examples.

Its words come from the table's layout, so that a frozen review's cells read as they did.
"""

import functools
import shlex
from typing import Any
from urllib.parse import quote

import streamlit as st

from evalcore.analysis.table import compare_runs
from evalcore.comparison.changes import Change
from evalcore.comparison.compare import Comparison
from evalcore.comparison.slices import movement
from evalcore.errors import EvalcoreError
from evalcore.reports.review.movements import slices_sentence
from evalcore.reports.table.layout import Cell, Layout
from evalcore.result import Result, ResultKey, replicate_values
from evalcore.run import Run, first_run

from ..server.site import Site
from . import examples, panels
from .examples import galleries_of
from .links import View, examples_link

_EXAMPLES_PREVIEWED = 3  # of each way


def cell_link(reference: str, key: ResultKey) -> str:
    """What to add to the view's own link, which a large table would otherwise repeat by the megabyte."""
    return "".join(f"&cell={_quoted(part)}" for part in (reference, *key))


@functools.lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    return quote(text, safe="@")


def open_cell(site: Site, view: View, layout: Layout | None) -> None:
    """Open the cell that the address names, if it names one."""
    if not (asked := st.query_params.get_all("cell")):
        return
    cells = layout.every_cell() if layout else ()
    # A link may name a candidate by its first run alone.
    fitting = (cell for cell in cells if asked[0] in (cell.reference, first_run(cell.reference)))
    cell = next((cell for cell in fitting if cell.verdict and list(cell.key) == asked[1:]), None)
    if layout is None or cell is None:
        view.problems.append("The link's cell is not in this table.")
        return
    view.show(cell=asked)
    column = [metric.key for metric in layout.metrics].index(cell.key)
    run = next(run for run in layout.runs if run.reference == cell.reference)

    @st.dialog("Against the baseline", width=640, position="right", on_dismiss=lambda: view.go(cell=None))
    def drawer() -> None:
        sides = [("Baseline", layout.runs[0], layout.cells[0][column]), ("Candidate", run, cell)]
        panels.show(
            "cell", cell=cell, metric=layout.metrics[column], sides=sides, command=_command(site, cell)
        )
        try:
            panels.show("preview", **_preview(site, layout.runs[0].reference or "", cell))
        except EvalcoreError as error:
            if not cell.is_grey:  # for which the drawer has already said why
                panels.notice(error, key="preview", tone="same")

    drawer()


def _command(site: Site, cell: Cell) -> str:
    """Whoever copies it is not in the dashboard's folder or environment, so it names the store."""
    return cell.command and f"{cell.command} --tracking-uri {shlex.quote(str(site.catalog.address))}"


def comparison_of(site: Site, baseline: Run, run: Run, result: Result) -> Comparison | None:
    """One of a run's results against its counterpart. None if the run is the baseline itself."""
    table = compare_runs(
        baseline, [run], keep=lambda key: key.metric == result.metric, fold=False, remember=site.cached
    )
    cells = (cell for row in table.rows for cell in row.cells.values())
    return next((cell for cell in cells if cell.candidate.key == result.key), None)


def _preview(site: Site, baseline_reference: str, cell: Cell) -> dict[str, Any]:
    baseline, run = site.catalog.run(baseline_reference), site.catalog.run(cell.reference)
    result = run.shown().get(ResultKey(*(str(cell.record.get(name)) for name in ResultKey._fields)))
    if result is None or (comparison := comparison_of(site, baseline, run, result)) is None:
        raise EvalcoreError("The store no longer has this result, so its examples cannot be shown.")
    preview: dict[str, Any] = {
        "href": examples_link(baseline, run, result.key, cell.record.get("adjusted_p_value")),
        "seed": result.seed,
        "seeds": len(replicate_values(result)),
        "changes": [],
        "counts": {},
        "slices": "",
    }
    if comparison.baseline is None or galleries_of(result):
        return preview
    moved = movement(comparison)
    changes, counts = moved.examples, moved.examples.frame.change.value_counts()
    flipped = changes.frame[~changes.frame.change.isin([Change.SAME, Change.UNMATCHED])]
    return preview | {
        "changes": flipped.groupby("change").head(_EXAMPLES_PREVIEWED).to_dict("records"),
        "slices": slices_sentence(moved),
        "label": changes.basis.candidate.definition.label,
        "counts": {change.value: counts[change] for change in Change if change in counts},
        "example_value": functools.partial(examples.example_value, changes.basis.candidate.definition),
    }
