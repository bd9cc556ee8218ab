"""Saying how runs were measured, where they did not record it: with a preview, and an undo."""

import functools
from collections.abc import Mapping, Sequence

import streamlit as st

from evalcore._util.text import counted, format_time
from evalcore.analysis.unknowns import Effect, OpenField, effect, evals_of, open_fields
from evalcore.catalog.declaring import declarations, undo
from evalcore.errors import EvalcoreError
from evalcore.protocol import FIELD_EXAMPLES, FIELDS, digest
from evalcore.reports.terminal import printable
from evalcore.run import Run
from evalcore.tracking.declarations import new_declaration, write_declaration
from evalcore.tracking.format.documents import DeclarationDocument
from evalcore.tracking.reviews import declare_for_experiment

from ..components import panels
from ..components.actions import write
from ..components.links import View
from ..components.pickers import MAX_RUNS, RunPicker, as_options, asked_runs, choose_experiment, toolbar
from ..components.sign_in import author
from ..server.site import Site

MAX_PREVIEWED = 500
MAX_SUGGESTIONS = 20
DECLARATIONS_PER_PAGE = 10
_SCOPES = {"experiment": "The experiment, and its later runs", "runs": "Chosen runs"}


def show(site: Site, view: View) -> None:
    asked = asked_runs(site, view, "run") or []
    with toolbar():
        panels.heading("Declare a protocol")
        experiment = choose_experiment(site, view, default=asked[0].experiment if asked else None)
        scope = view.switch("for", "For", _SCOPES, "runs" if asked else "experiment")
    picker = RunPicker(site, experiment)
    count = site.catalog.count_runs(experiment=experiment)
    latest = site.cached(
        ("previewed", experiment),
        lambda: site.catalog.load(site.catalog.runs(experiment=experiment, limit=MAX_PREVIEWED).run_id),
    )
    with toolbar():
        runs = latest
        if scope == "runs":
            references = [run.reference for run in asked]
            view.select_many(
                "run", "Runs", picker.options(*asked), references, max_selections=MAX_RUNS, **picker.style
            )
            runs = site.catalog.load(dict.fromkeys(run_id for run in asked for run_id in run.run_ids))
        every = [result for run in runs for result in evals_of(run)]
        metrics = {"": "All"} | as_options(result.metric for result in every)
        metric = view.select("metric", "Only the metric", metrics, width=220) or None
        datasets = {"": "All"} | as_options(result.dataset for result in every)
        dataset = view.select("dataset", "Only on the dataset", datasets, width=220) or None
    only = {"dataset": dataset, "metric": metric}
    fields = open_fields(
        [result for run in runs for result in evals_of(run, **only)],
        beside=[result for run in latest for result in evals_of(run, **only)],
    )
    form, preview = st.columns([5, 6], gap="large")
    with form:
        settings = _settings(view, fields, has_runs=bool(runs))
    with preview:
        if settings:
            declaration = new_declaration(
                settings, **only, whole_experiment=scope == "experiment", author=author(site.hosting)
            )
            left_out = count - len(runs) if scope == "experiment" else 0
            _preview(site, view, experiment, runs, picker.baseline_for([]), declaration, left_out)
        _in_force(site, view, experiment)


def _settings(view: View, fields: Mapping[str, OpenField], *, has_runs: bool) -> dict[str, str]:
    if not fields:
        panels.notice(
            "These results record all that they depend on."
            if has_runs
            else "Choose the runs to declare it for."
        )
        return {}
    panels.show("caption", text="Fill in only what you know. Nothing that a run recorded is replaced.")
    settings = {}
    for name, entry in fields.items():
        typed = view.asked(f"set-{name}") or ""
        seen = [label for label, _ in (entry.recorded + entry.declared).most_common()]
        options = {"": ""} | as_options([*seen, *entry.recorded][:MAX_SUGGESTIONS]) | as_options([typed])
        lacking = f"unknown in {counted(entry.unknown, 'result')}" if entry.unknown else "declared"
        # Streamlit reads a label as Markdown, so a user's own field is shown as code.
        title = (
            name.replace("_", " ").capitalize() if name in FIELDS else f"`{printable(name).replace('`', '')}`"
        )
        label = f"{title} ({lacking})"
        example = f"Such as {FIELD_EXAMPLES[name]}" if name in FIELD_EXAMPLES else None
        view.select(f"set-{name}", label, options, typed, accept_new_options=True, placeholder=example)
        if typed.strip():
            settings[name] = typed
    return settings


def _preview(
    site: Site,
    view: View,
    experiment: str,
    runs: Sequence[Run],
    baseline: Run,
    declaration: DeclarationDocument,
    left_out: int,
) -> None:
    run_ids = [run.run_id for run in runs]
    before, after = list(runs), site.catalog.assuming(run_ids, declaration)
    if baseline.run_id not in run_ids:
        covered = declaration.whole_experiment
        before += site.catalog.load([baseline.run_id])
        after += site.catalog.assuming([baseline.run_id], declaration) if covered else before[-1:]
    found = effect(before, after, baseline.run_id)
    panels.show("declaring", effect=found, declaration=declaration, baseline=baseline, left_out=left_out)
    if site.hosting.read_only:
        panels.notice("This dashboard is read-only. Use “evalcore declare” to store it.", key="read-only")
        return
    pressed = st.button(
        "Declare", type="primary", disabled=not (found.run_ids or declaration.whole_experiment)
    )
    if pressed and write(site, view, functools.partial(_store, site, experiment, found, declaration)):
        cleared = {f"set-{name}": None for name in declaration.settings}
        view.go(**cleared, **({"dataset": None} if "dataset" in declaration.settings else {}))
        st.rerun()


def _store(site: Site, experiment: str, found: Effect, declaration: DeclarationDocument) -> None:
    if declaration.whole_experiment:
        declare_for_experiment(experiment, declaration, site.address)
    elif found.run_ids:
        write_declaration(found.run_ids, declaration, site.address)
    else:
        raise EvalcoreError("It would change nothing.")


def _in_force(site: Site, view: View, experiment: str) -> None:
    found = site.cached(("declarations", experiment), lambda: declarations(site.catalog, experiment))
    page, pages = view.page_of(len(found), each=DECLARATIONS_PER_PAGE)
    if found:
        panels.show("caption", key="in-force", text="Declared so far")
    for each in found[(page - 1) * DECLARATIONS_PER_PAGE : page * DECLARATIONS_PER_PAGE]:
        with st.container(border=True, horizontal=True, vertical_alignment="center", wrap=False):
            byline = f"{each.document.author}, {format_time(each.written)}"
            panels.show(
                "declared",
                key=f"declared-{digest(each.batch)}",
                declared=each,
                byline=byline,
                experiment=experiment,
            )
            withdraw = functools.partial(undo, site.catalog, each.batch, author=author(site.hosting))
            if (
                not site.hosting.read_only
                and st.button("Undo", key=f"undo-{each.batch}")
                and write(site, view, withdraw)
            ):
                st.rerun()
    if pages > 1:
        panels.show("pager", view=view, page=page, pages=pages)
