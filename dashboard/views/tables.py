"""A table for a paper: built with a live preview, saved under a name, and downloaded."""

import functools
import shlex
from collections import Counter
from collections.abc import Sequence

import streamlit as st

from evalcore._util.text import file_stem
from evalcore.analysis.authored import compare_as_specified
from evalcore.analysis.criteria import full_name
from evalcore.analysis.table import column_filter, times_logged
from evalcore.analysis.table_spec import RowSpec, TableSpec
from evalcore.catalog.saved_tables import row_run
from evalcore.errors import EvalcoreError
from evalcore.reports.formats import formats
from evalcore.reports.formats.latex import MAX_PAPER_COLUMNS, MAX_PAPER_ROWS
from evalcore.reports.paper.table import MAX_NAME_LENGTH, Table, content_of, save
from evalcore.reports.terminal import printable
from evalcore.run import Run
from evalcore.tracking.format.documents import TableDocument

from ..components import charts, downloads, panels, table_editor
from ..components.actions import write
from ..components.links import View, given, key_id
from ..components.pickers import RunPicker, as_options, asked_runs, choose_experiment, toolbar
from ..components.sign_in import author
from ..components.table_editor import held_steps, parameters_of
from ..server.site import Site

MAX_ROWS, MAX_COLUMNS = MAX_PAPER_ROWS, MAX_PAPER_COLUMNS
USUAL_ROWS, USUAL_COLUMNS = 5, 6
_TABS = {"table": "Table", "figure": "Figure", "latex": "LaTeX", "md": "Markdown"}
_FORMATS = ("latex", "md", "html", "xlsx", "csv")


def show(site: Site, view: View) -> None:
    with (top := toolbar()):
        panels.heading("Tables")
        experiment = choose_experiment(site, view, width=170)
        saved = _choose_saved(site, view, experiment)
        tab = view.switch("tab", "Show", _TABS)
    preview = st.container()
    spec, runs = _describe(site, view, experiment)
    name = saved.name if saved else ""
    if not spec.columns:
        with preview:
            panels.notice("Choose the table's rows and its columns, below.")
        return
    try:
        table = site.cached(
            ("table", spec),
            lambda: Table(compare_as_specified(spec, runs), site.address),
            (*runs, times_logged(*runs)),
        )
        with preview:
            _preview(table, tab)
            if saved and saved.table:
                _say_how_it_stands(table, saved, parameters_of(spec) != parameters_of(saved.table))
    except EvalcoreError as error:  # The fields stay, so that it can be put right.
        with preview:
            panels.notice(error, key="refused", tone="caution")
        return
    with top:
        stem = file_stem(name or experiment)
        with st.popover("Download", icon=":material/download:"):
            for form in _FORMATS:
                _download(table, form, f"table-{stem}")
        downloads.figure(table.plot, lambda: str(table.export("csv", style="paper")), f"intervals-{stem}")
        if not site.hosting.read_only:
            _save_form(site, view, table, experiment, name)


def _download(table: Table, form: str, stem: str) -> None:
    content, chosen = functools.partial(table.export, form, style="paper"), formats()[form]
    try:
        if form == "latex":  # Only it has a limit, and its refusal must be seen before the click.
            content()
    except EvalcoreError as error:
        panels.notice(error, key=f"no-{form}", tone="caution")
    else:
        downloads.button(chosen.label, content, stem + chosen.suffix, chosen.mime)


def _choose_saved(site: Site, view: View, experiment: str) -> TableDocument | None:
    """An address that names a saved table, and no rows, is given that table's."""
    tables = site.catalog.saved_tables(experiment)
    chosen = view.select(
        "table", "Saved table", {"": "A new table"} | as_options(tables), resets=None, width=200
    )
    if (saved := tables.get(chosen)) and saved.table and view.asked("run") is None:
        own = {"experiment": experiment, "table": chosen, "tab": view.asked("tab")}
        st.query_params.from_dict(given(own | parameters_of(saved.table)))
    return saved


def _describe(site: Site, view: View, experiment: str) -> tuple[TableSpec, list[Run]]:
    picker = RunPicker(site, experiment)
    runs = asked_runs(
        site, view, "run", lambda own: row_run(site.catalog, RowSpec(own, steps=held_steps(view, own)))
    )
    if runs is None:
        recent = picker.recent()
        first = picker.baseline_for(recent)
        alike = (run for run in recent if run.evals().keys() & first.evals().keys())
        runs = [first, *[run for run in alike if run.reference != first.reference][1 - USUAL_ROWS :]]
    runs = runs[:MAX_ROWS]
    labels = picker.options(*runs)
    chosen = {run.reference: labels[run.reference] for run in runs}
    with toolbar():
        baseline = view.select("baseline", "Baseline", chosen, width=200) if chosen else ""
        options = table_editor.options(view)
    left, right = st.columns(2, gap="medium")
    with left, st.container(gap="xsmall"):
        view.select_many("run", "Rows", labels, list(chosen), max_selections=MAX_ROWS, **picker.style)
        rows = table_editor.row_fields(view, chosen)
    with right, st.container(gap="xsmall"):
        columns = table_editor.column_fields(view, _choose_columns(view, runs))
    place = list(chosen).index(baseline) if chosen else 0
    return TableSpec(rows=rows, columns=columns, baseline=place, **options), runs


def _choose_columns(view: View, runs: Sequence[Run]) -> dict[str, str]:
    """At first, those that most of the runs have."""
    uses = Counter(key for run in runs for key in run.shown())
    labels = {key_id(key): printable(full_name(key)) for key in uses}
    if (asked := view.asked_all("column")) is None:
        is_usual = column_filter(runs)
        usual = [key for key, _ in uses.most_common() if is_usual(key)][:USUAL_COLUMNS]
        asked = [key_id(key) for key in uses if key in usual]
    absent = (full_name(table_editor.key_of(own)) for own in asked if own not in labels)
    view.problems += [f"None of these runs has “{name[:100]}”, so it is left out." for name in absent if runs]
    chosen = [own for own in asked if own in labels][:MAX_COLUMNS]
    view.select_many(
        "column", "Columns", labels, chosen, max_selections=MAX_COLUMNS, placeholder="Choose results"
    )
    return {own: labels[own] for own in chosen}


def _preview(table: Table, tab: str) -> None:
    if tab == "table":
        panels.show_html(table._repr_html_(), key="paper")
    elif tab == "figure":
        charts.draw(table.plot(), key="intervals", alt="Each value with its 95% interval")
    else:
        downloads.preview(tab, table.export(tab, style="paper"))


def _say_how_it_stands(table: Table, saved: TableDocument, is_edited: bool) -> None:
    command = shlex.join(["evalcore", "table", saved.name, "--output", f"{file_stem(saved.name)}.tex"])
    has_moved = content_of(table) != saved.content
    panels.show("saved_table", saved=saved, command=command, is_edited=is_edited, has_moved=has_moved)


def _save_form(site: Site, view: View, table: Table, experiment: str, name: str) -> None:
    turn = st.session_state.setdefault("tables saved", 0)
    with st.popover("Save", icon=":material/save:", type="primary", key=f"save table {turn}"):
        typed = st.text_input(
            "Save as", name, max_chars=MAX_NAME_LENGTH, placeholder="main-results", live="200ms"
        ).strip()
        is_taken = typed != name and typed in site.catalog.saved_tables(experiment)
        change = functools.partial(save, table, typed, experiment=experiment, author=author(site.hosting))
        if st.button("Replace that table" if is_taken else "Save the table", key="save") and write(
            site, view, change
        ):
            st.session_state["tables saved"] += 1
            st.query_params.from_dict(
                given({"experiment": experiment, "table": typed, "tab": view.asked("tab")})
            )
            st.rerun()
