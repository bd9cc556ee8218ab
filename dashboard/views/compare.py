"""Runs × metrics against a baseline."""

import functools
from collections.abc import Hashable, Sequence
from itertools import islice

import streamlit as st

from evalcore.analysis.table import ComparisonTable, choose_table
from evalcore.reports.formats import Format, formats
from evalcore.reports.html import settings_html, table_html
from evalcore.reports.table.building import lay_out
from evalcore.reports.table.layout import Layout
from evalcore.reports.table.settings import differing_settings
from evalcore.run import Run

from ..components import panels
from ..components.actions import pin_button
from ..components.charts import AxisScale
from ..components.drawer import cell_link, open_cell
from ..components.links import View, run_link
from ..components.pickers import MAX_RUNS, RunPicker, as_options, asked_runs, choose_experiment, toolbar
from ..server.site import Site

_TABS = {"table": "Table", "intervals": "Intervals", "settings": "Settings that differ", "export": "Export"}
LINES_PER_PAGE = 100
PLOTS_PER_PAGE = 12
_PREVIEW_CHARACTERS = 200_000


def show(site: Site, view: View) -> None:
    top = toolbar()
    with toolbar():
        baseline, runs = _choose_runs(site, view)
        metrics = _choose_names(view, "metric", [baseline, *runs])
    with top:
        panels.heading("Compare")
        tab = view.switch("tab", "Show", _TABS)
        with st.popover("Options", icon=":material/tune:"):
            datasets = _choose_names(view, "dataset", [baseline, *runs])
            transposed = view.tick("transpose", "Metrics down, runs across")
            holm = view.tick("holm", "Correct for the number of tests (Holm)")
            seeds = view.tick("each-seed", "Show each seed apart")
            subtasks = view.tick("subtasks", "Show the subtasks of groups")

    def work() -> tuple[ComparisonTable, Layout]:
        table = choose_table(
            baseline, runs, metrics=metrics, datasets=datasets, subtasks=subtasks, fold=not seeds
        )
        table = table.adjusted() if holm else table
        return table, lay_out(table, transposed=transposed)

    key = baseline, *runs, metrics, datasets, transposed, holm, seeds, subtasks
    with st.spinner("Testing each result against the baseline's"):
        table, layout = site.cached(key, work, lasting=True)
    with top:
        _download(layout, formats()["csv"], "CSV")
    if tab == "table":
        _table(site, view, layout, key)
    elif tab == "intervals":
        _intervals(view, table)
    elif tab == "settings":
        panels.show_html(settings_html(differing_settings(table)), key="settings")
    else:
        _export(view, layout)
    open_cell(site, view, layout)


def _choose_runs(site: Site, view: View) -> tuple[Run, list[Run]]:
    named, runs = asked_runs(site, view, "baseline") or [], asked_runs(site, view, "run")
    own = next((run.experiment for run in (*named, *(runs or ()))), None)
    experiment = choose_experiment(site, view, default=own, width=190)
    picker = RunPicker(site, experiment)
    runs = picker.recent()[::-1] if runs is None else runs
    baseline = named[0] if named else picker.baseline_for(runs)
    options = picker.options(baseline, *runs)
    view.select("baseline", "Baseline", options, baseline.reference, width=210)
    pin_button(site, view, experiment, baseline)
    references = [run.reference for run in runs if run.reference != baseline.reference]
    view.select_many("run", "Runs", options, references, max_selections=MAX_RUNS, placeholder="Choose runs")
    # A baseline that is replaced becomes a candidate again, if it was one.
    view.show(run=[run.reference for run in runs] or "")
    return baseline, runs


def _choose_names(view: View, kind: str, runs: Sequence[Run]) -> tuple[str, ...]:
    """Some of the metrics, or of the datasets, that these runs have."""
    names = as_options(getattr(result, kind) for run in runs for result in run.results)
    asked = view.asked_all(kind) or ()
    view.problems += [
        f"None of these runs has the {kind} “{name[:100]}”." for name in asked if name not in names
    ]
    chosen = tuple(name for name in asked if name in names)
    view.select_many(kind, f"{kind.capitalize()}s", names, chosen, placeholder="All", width=230)
    return chosen


def _table(site: Site, view: View, layout: Layout, key: Hashable) -> None:
    parts = list(layout.parts(columns=len(layout.across) + 1, lines=LINES_PER_PAGE))
    page, pages = view.page_of(len(parts), each=1)
    draw = functools.partial(
        table_html, parts[page - 1] if parts else layout, cell_link=cell_link, run_link=run_link
    )
    panels.show_html(site.cached((key, page), draw, lasting=True), key="table", base=view.link())
    if pages > 1:
        panels.show("pager", view=view, page=page, pages=pages)


def _intervals(view: View, table: ComparisonTable) -> None:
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


def _export(view: View, layout: Layout) -> None:
    with toolbar():
        name = view.switch("format", "Format", {name: each.label for name, each in formats().items()}, "md")
        chosen = formats()[name]
        _download(layout, chosen, f"Download {chosen.label}", primary=True)
    content = chosen.render(layout)
    if isinstance(content, bytes):
        panels.notice("This format is a file to download, with the same greys and reasons as the table.")
    elif len(content) > _PREVIEW_CHARACTERS:
        panels.notice("This is too long to preview. Download it, or choose fewer runs or metrics.")
    else:
        st.code(content, language={"md": "markdown", "latex": "latex", "json": "json"}.get(name), height=420)


def _download(layout: Layout, chosen: Format, label: str, *, primary: bool = False) -> None:
    st.download_button(
        label,
        lambda: chosen.render(layout),
        file_name=f"comparison{chosen.suffix}",
        mime=chosen.mime,
        on_click="ignore",
        icon=":material/download:",
        type="primary" if primary else "secondary",
    )
