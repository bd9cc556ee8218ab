"""Candidates × metrics against a baseline."""

import functools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from urllib.parse import quote

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from evalcore._util.text import file_stem
from evalcore.analysis.arrangement import narrowed, sort_columns, sort_rows
from evalcore.analysis.table import ComparisonTable, choose_table, times_logged
from evalcore.comparison.verdicts import Verdict
from evalcore.errors import EvalcoreError
from evalcore.reports.figures.intervals import differences_figure
from evalcore.reports.formats import Format, formats
from evalcore.reports.html import settings_html, table_html
from evalcore.reports.table.building import lay_out
from evalcore.reports.table.layout import Layout
from evalcore.reports.table.settings import differing_settings
from evalcore.reports.terminal import printable
from evalcore.result import ResultKey
from evalcore.run import Run

from ..components import downloads, panels
from ..components.actions import pin_button
from ..components.charts import AxisScale
from ..components.drawer import cell_link, open_cell
from ..components.finder import finder
from ..components.links import View, key_id, link, run_link
from ..components.pickers import MAX_RUNS, RunPicker, as_options, asked_runs, choose_experiment, toolbar
from ..server.site import Site
from .tables import MAX_COLUMNS, MAX_ROWS

_TABS = {
    "table": "Table",
    "dense": "Dense",
    "intervals": "Intervals",
    "settings": "Settings that differ",
    "export": "Export",
}
_ONLY = {
    "": "Any result",
    "changed": "A change",
    "better": "A gain",
    "worse": "A loss",
    "grey": "A grey",
    "unverified": "An unverified result",
}
_ROW_ORDERS = {"": "As chosen", "name": "Name", "better": "Most gains", "worse": "Most losses"}
_COLUMN_ORDERS = {"": "Dataset", "metric": "Metric", "changed": "Most changes", "worse": "Most losses"}
MAX_ROOMY_CELLS = 400
LINES_PER_PAGE = 100
PLOTS_PER_PAGE = 12


def show(site: Site, view: View) -> None:
    top = toolbar()
    with toolbar():
        baseline, runs = _choose_runs(site, view)
        finding = st.container(width="content")
        metrics = _choose_names(view, "metric", [baseline, *runs])
    with top:
        panels.heading("Compare")
        tabs = st.container(width="content")
        arranging = st.popover("Sort and filter", icon=":material/filter_list:")
        with st.popover("Options", icon=":material/tune:"):
            datasets = _choose_names(view, "dataset", [baseline, *runs])
            transposed = view.tick("transpose", "Metrics down, runs across")
            holm = view.tick("holm", "Correct for the number of tests (Holm)")
            seeds = view.tick("each-seed", "Show each seed apart")
            subtasks = view.tick("subtasks", "Show the subtasks of groups")

    def work() -> ComparisonTable:
        table = choose_table(
            baseline,
            runs,
            metrics=metrics,
            datasets=datasets,
            subtasks=subtasks,
            fold=not seeds,
            remember=site.cached,
        )
        return table.adjusted() if holm else table

    state = baseline, *runs, times_logged(baseline, *runs)
    key: Hashable = *(run.reference for run in (baseline, *runs)), metrics, datasets, holm, seeds, subtasks
    with st.spinner("Testing each result against the baseline's", show_time=True):
        whole = site.cached(key, work, state)
    with arranging:
        table = _arranged(site, view, whole)
    key = key, transposed, *(row.run.reference for row in table.rows), *(each.key for each in table.columns)
    layout = site.cached(key, lambda: lay_out(table, transposed=transposed), state)
    with tabs:
        is_large = len(whole.rows) * len(whole.columns) > MAX_ROOMY_CELLS
        tab = view.switch("tab", "Show", _TABS, "dense" if is_large else "table")
    if tab != "intervals":
        with top:
            _download(table, layout, formats()["csv"], "CSV")
    if (len(table.rows), len(table.columns)) != (len(whole.rows), len(whole.columns)):
        panels.show("narrowed", table=table, whole=whole, href=view.link(search=None, where=None, only=None))
    if any(cell.verdict is Verdict.UNVERIFIED for cell in layout.every_cell()):
        unverified = [row.run for row in narrowed(table, finding="unverified").rows]
        panels.show(
            "unverified", href=link("declare", run=[run.reference for run in (table.baseline, *unverified)])
        )
    if tab in ("table", "dense"):
        _table(site, view, layout, key, state, dense=tab == "dense")
    elif tab == "intervals":
        _intervals(view, table, top)
    elif tab == "settings":
        panels.show_html(settings_html(differing_settings(table)), key="settings")
    else:
        _export(view, table, layout)
    with finding:
        # Closed, it costs nothing.
        search = st.popover("Find", icon=":material/search:", key="finder", on_change="rerun")
        if search.open:
            with search, st.container(width=560):
                finder(site, view, [run.reference for run in runs])
    open_cell(site, view, layout)


def _choose_runs(site: Site, view: View) -> tuple[Run, list[Run]]:
    named, runs = asked_runs(site, view, "baseline") or [], asked_runs(site, view, "run")
    own = next((run.experiment for run in (*named, *(runs or ()))), None)
    experiment = choose_experiment(site, view, default=own, width=170)
    picker = RunPicker(site, experiment)
    runs = picker.recent()[::-1] if runs is None else runs
    baseline = named[0] if named else picker.baseline_for(runs)
    options = picker.options(baseline, *runs)
    view.select("baseline", "Baseline", options, baseline.reference, width=200, **picker.style)
    pin_button(site, view, experiment, baseline)
    references = [run.reference for run in runs if run.reference != baseline.reference]
    style = {"max_selections": MAX_RUNS, "placeholder": "Choose candidates", **picker.style}
    view.select_many("run", "Runs", options, references, **style)
    # A baseline that is replaced becomes a candidate again, if it was one.
    view.show(run=[run.reference for run in runs] or "")
    return baseline, runs


def _arranged(site: Site, view: View, table: ComparisonTable) -> ComparisonTable:
    words = view.text("search", "Rows with these words", placeholder="Name, model or experiment")
    where = view.text("where", "Rows whose runs have", placeholder="lr < 1e-3", live=False)
    only = view.select("only", "Rows and columns with", _ONLY)
    by_column = {key_id(column.key): column.key for column in table.columns}
    labels = {name: printable(str(key)) for name, key in by_column.items()}
    rows = view.select("sort", "Sort rows by", _ROW_ORDERS | labels)
    reverse = view.tick("reverse", "Reverse the rows")
    columns = view.select("columns", "Sort columns by", _COLUMN_ORDERS)
    fitting = None
    try:
        fitting = set(site.catalog.runs(where=where).run_id) if where else None
    except EvalcoreError as error:
        view.problems.append(str(error))
    table = sort_rows(table, by_column.get(rows, rows), reverse=reverse) if rows else table
    table = sort_columns(table, columns) if columns else table
    return narrowed(table, words=words, run_ids=fitting, finding=only)


def _choose_names(view: View, kind: str, runs: Sequence[Run]) -> tuple[str, ...]:
    """Some of the metrics, or of the datasets, that these runs have."""
    names = as_options(getattr(result, kind) for run in runs for result in run.results)
    asked = view.asked_all(kind) or ()
    view.problems += [
        f"None of these runs has the {kind} “{name[:100]}”." for name in asked if name not in names
    ]
    chosen = tuple(name for name in asked if name in names)
    view.select_many(kind, f"{kind.capitalize()}s", names, chosen, placeholder="All", width=190)
    return chosen


def _table(site: Site, view: View, layout: Layout, key: Hashable, state: Hashable, *, dense: bool) -> None:
    parts = list(layout.parts(columns=len(layout.across) + 1, lines=LINES_PER_PAGE))
    page, pages = view.page_of(len(parts), each=1)
    order = view.asked("sort"), view.asked("reverse")

    def sort_link(column: ResultKey) -> str:
        """Of a repeated parameter the last counts, so this overrides the view's own."""
        again = order == (key_id(column), None) or order == (key_id(column), "")
        return f"&sort={quote(key_id(column), safe='')}&reverse={'1' * again}&page="

    draw = functools.partial(
        table_html,
        parts[page - 1] if parts else layout,
        cell_link=cell_link,
        run_link=run_link,
        sort_link=sort_link,
        dense=dense,
    )
    panels.show_html(site.cached((key, page, dense, order), draw, state), key="table", base=view.link())
    if pages > 1:
        panels.show("pager", view=view, page=page, pages=pages)


def _intervals(view: View, table: ComparisonTable, controls: DeltaGenerator) -> None:
    columns = [
        column
        for column in table.columns
        if column.baseline and any(column.key in row.cells for row in table.rows)
    ]
    page, pages = view.page_of(len(columns), each=PLOTS_PER_PAGE)
    plots = []
    for column in islice(columns, (page - 1) * PLOTS_PER_PAGE, page * PLOTS_PER_PAGE):
        cells = [row.cells[column.key] for row in table.rows if column.key in row.cells]
        plots.append(
            (
                column,
                AxisScale.spanning(
                    [0, *(end for cell in cells for end in (cell.low, cell.delta, cell.high))]
                ),
            )
        )
    if plots:
        shown = replace(table, columns=[column for column, _ in plots])
        with controls:
            downloads.figure(
                lambda: differences_figure(shown),
                lambda: str(formats()["csv"].render(lay_out(shown))),
                _file_stem("intervals", table),
            )
    panels.show(
        "deltas",
        plots=plots,
        rows=table.rows,
        cell_link=cell_link,
        base=view.link(),
        view=view,
        page=page,
        pages=pages,
    )


def _export(view: View, table: ComparisonTable, layout: Layout) -> None:
    with toolbar():
        name = view.switch("format", "Format", {name: each.label for name, each in formats().items()}, "md")
        chosen = formats()[name]
        _download(table, layout, chosen, f"Download {chosen.label}", primary=True)
        runs = [run.reference for run in (table.baseline, *(row.run for row in table.rows))]
        columns = [key_id(column.key) for column in table.columns]
        href = link(
            "tables", experiment=table.baseline.experiment, run=runs[:MAX_ROWS], column=columns[:MAX_COLUMNS]
        )
        panels.show("to_paper", href=href)
    downloads.preview(name, chosen.render(layout))


def _file_stem(kind: str, table: ComparisonTable) -> str:
    return file_stem(kind, table.baseline.experiment or "", "against", table.baseline.label)


def _download(
    table: ComparisonTable, layout: Layout, chosen: Format, label: str, *, primary: bool = False
) -> None:
    name = _file_stem("comparison", table) + chosen.suffix
    downloads.button(label, lambda: chosen.render(layout), name, chosen.mime, primary=primary)
