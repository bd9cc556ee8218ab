"""One run or candidate in detail: its results and curves, how each was measured, and where it came from."""

import re
from collections.abc import Sequence

import numpy as np
import streamlit as st

from evalcore.analysis.curves.groups import Group
from evalcore.analysis.curves.plots import Plot, at_step, plots
from evalcore.analysis.curves.series import is_measurement, stepped_metrics, useful_metrics
from evalcore.analysis.params import seed_of
from evalcore.analysis.telling_params import params_in_order
from evalcore.catalog.candidates import MODEL_PREFIX
from evalcore.catalog.lineage import lineage
from evalcore.comparison.rule import apply_rule
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.evidence import Chart
from evalcore.reports.numbers import number
from evalcore.result import Result, is_training_log
from evalcore.run import Run

from ..components import charts, panels
from ..components.actions import pin_button
from ..components.charts import AxisScale
from ..components.curve_charts import Style, show_plot, usual_smoothing
from ..components.examples import galleries_of
from ..components.links import View, key_parameters
from ..components.pickers import MAX_RUNS, as_options, other_checkpoints, toolbar
from ..server.site import Site

MAX_SIDEWAYS_BARS = 8
MAX_OPEN_PARAMS = 12
MAX_LISTED_STEPS = 1000
MAX_PLOTS = 12
_USUAL_LOGS = re.compile(r"(train_)?(learning_rate|lr|lr_[a-z]*(adam|sgd|prop|lion|muon)[a-z]*|grad_norm)")


def show(site: Site, view: View) -> None:
    if not (reference := view.asked("run")):
        raise EvalcoreError("This link names no run. Choose one on the Runs page.")
    run = site.catalog.run(reference)
    view.show(run=run.reference)
    st.session_state["experiment"] = run.experiment
    pinned = site.catalog.baseline(run.experiment or "")
    whole = site.cached(("whole runs", *run.run_ids), lambda: site.catalog.load(run.run_ids))
    with toolbar():
        panels.show("run", run=run, is_baseline=pinned is not None and pinned.reference == run.reference)
        _choose_step(site, view, run, whole)
        pin_button(site, view, run.experiment, run)
    view.problems += run.problems
    # A mean over seeds does not say that it is of training logs, and its runs do.
    logged = {each.key for member in whole for each in member.results if is_training_log(each)}
    evals = {key: each for key, each in run.shown().items() if key not in logged}
    logs = [each for key, each in run.shown().items() if key in logged]
    asked = view.asked("dataset"), view.asked("metric"), view.asked("variant") or ""
    result = next(
        (each for key, each in run.shown().items() if key == asked), next(iter(evals.values()), None)
    )
    by_dataset: dict[str, list[Result]] = {}
    for each in evals.values():
        by_dataset.setdefault(each.dataset, []).append(each)
    overview, detail = st.columns([3, 7], gap="medium")
    with detail:
        if result:
            view.show(**key_parameters(result.key))
            _detail(run, result)
        else:
            at = "" if run.step is None else " at this step"
            panels.notice(
                f"This run has training logs, and no eval{at}." if logs else "This run has no results."
            )
        further = other_checkpoints(site, [run]) if run.members or reference.startswith(MODEL_PREFIX) else []
        _curves(site, view, run, [*whole, *further], result, is_pinned=pinned is not None)
        if result:
            panels.show("protocol", result=result, galleries=galleries_of(result))
    with overview:
        if evals or logs:
            panels.show("results", run=run, by_dataset=by_dataset, logs=logs, chosen=result and result.key)
        if run.members:
            panels.show("members", run=run, seed_of=seed_of)
        _params(site, view, run, pinned)
        family = site.cached(("lineage", *run.run_ids), lambda: lineage(site.catalog, run))
        panels.show("provenance", run=run, family=family, most=MAX_RUNS)


def _choose_step(site: Site, view: View, run: Run, whole: Sequence[Run]) -> None:
    """The steps of its evals, or else of its logs. A candidate has those that all its sound runs have."""
    members = [each for each in whole if not each.has_failed] or whole
    stepped = stepped_metrics(members)
    metrics = [name for name, each in stepped.items() if not is_training_log(each)] or list(stepped)

    def shared_steps() -> list[int]:
        steps = []
        for member in members:
            own = {each.step for each in member.results if each.metric in metrics and each.step is not None}
            try:
                curves = site.catalog.curves([member.run_id], metrics[:MAX_PLOTS])
            except StoreUnavailableError:  # evalcore's own steps outlast an outage.
                curves = []
            steps.append(own.union(*(each.steps.tolist() for each in curves if each.last.step is not None)))
        return sorted(steps[0].intersection(*steps), reverse=True)

    steps = site.cached(("steps", *run.run_ids), shared_steps)
    if len(steps) < 2 and run.step is None:
        return
    places = np.linspace(0, len(steps) - 1, min(len(steps), MAX_LISTED_STEPS)).round().astype(int)
    options = {} if run.members else {run.run_id: "Latest"}
    options |= {at_step(members, steps[place]): f"{steps[place]:,}" for place in places}
    if run.reference not in options:
        own = "Latest" if run.last_step is None else f"{run.last_step:,}"
        options = {run.reference: own} | {name: label for name, label in options.items() if label != own}
    told = f"{MAX_LISTED_STEPS:,} of {len(steps):,} steps are listed. A link to RUN@STEP opens any other."
    view.select(
        "run", "Step", options, run.reference, width=130, help=told if len(places) < len(steps) else None
    )


def _curves(
    site: Site, view: View, run: Run, whole: Sequence[Run], result: Result | None, *, is_pinned: bool
) -> None:
    """At first the chosen result's, the training loss, and the state of the optimiser."""
    if not (stepped := stepped_metrics(whole)):
        return
    asked = view.asked_all("curve")
    metrics = [name for name in asked or () if name in stepped]

    def work() -> list[Plot]:
        names = metrics
        if asked is None:
            useful = useful_metrics(whole, site.catalog.curves)
            names = [*([result.metric] if result else []), *useful, *filter(_USUAL_LOGS.fullmatch, stepped)]
        found = plots(
            [Group(run.name, tuple(whole))], site.catalog.curves([each.run_id for each in whole], names)
        )
        if asked is None:
            found = [plot for plot in found if sum(len(line.steps) for line in plot.lines) > 1]
        dataset = result.dataset if result else None
        return sorted(found, key=lambda plot: (names.index(plot.metric), dataset not in plot.datasets))

    try:
        chosen = (result.key if result else None) if asked is None else tuple(asked)
        found = site.cached(("run's curves", run.reference, len(whole), chosen), work)
    except StoreUnavailableError:
        panels.notice("The curves cannot be read until the store is back.", key="no-curves", tone="same")
        return
    if not found and asked is None:
        return
    metrics = metrics or list(dict.fromkeys(plot.metric for plot in found))
    with toolbar():
        view.select_many("curve", "Curves", as_options(stepped), metrics)
        view.show(curve=None if asked is None else metrics or "")
        panels.show("run_curves", run=run, metrics=metrics, more=max(len(found) - MAX_PLOTS, 0))
    step = run.last_step if "@" in run.reference else None
    shown = found[:MAX_PLOTS]
    for start in range(0, len(shown), 2):
        columns = st.columns(min(len(shown), 2), gap="medium")
        for place, (column, plot) in enumerate(zip(columns, shown[start : start + 2], strict=False), start):
            style = Style(smoothing=float(usual_smoothing([plot])), step=step, height=230)
            with column:
                show_plot(plot, style, key=f"curve-{place}", is_pinned=is_pinned, table=False)
    panels.show("run_curves_key", plots=shown, usual_smoothing=usual_smoothing, step=step)


def _params(site: Site, view: View, run: Run, pinned: Run | None) -> None:
    if not run.params:
        return
    summaries = site.cached(
        ("params", run.experiment), lambda: site.catalog.params(experiment=run.experiment)
    )
    baseline = pinned if pinned and pinned.run_id not in run.run_ids else None
    params = params_in_order(run, baseline, {each.key for each in summaries if each.varies})
    is_short = len(params) <= MAX_OPEN_PARAMS
    first = params if is_short else [each for each in params[:MAX_OPEN_PARAMS] if each.is_telling]
    panels.show("params", params=first, count=len(params), title="Params")
    if not is_short:
        # Were `expanded` to follow the search, clearing that would shut it.
        opened = st.session_state.setdefault("params/opened", bool(view.asked("search")))
        with st.expander(f"All {len(params):,} params", expanded=opened):
            words = view.search("Name or value", label_visibility="collapsed").casefold().split()
            fitting = [
                each
                for each in params
                if all(word in f"{each.name} {each.value}".casefold() for word in words)
            ]
            panels.show("params", key="all-params", params=fitting, count=len(params), title="")


def _detail(run: Run, result: Result) -> None:
    drawings: list[Chart] = []
    has_examples, missing = False, ""
    try:
        if result.evidence:
            drawings = result.evidence.charts()
            has_examples = bool(result.evidence.table(["total"]).column_names)
    except EvalcoreError as error:
        missing = str(error)
    unknown = apply_rule(result, result, use_evidence=False).unknown if is_measurement(result) else ()
    panels.show(
        "result",
        run=run,
        result=result,
        unknown=unknown,
        number=number,
        has_examples=has_examples,
        missing=missing,
    )
    for index, chart in enumerate(drawings):
        with st.container(border=True, gap=None):
            _draw(chart, key=f"chart-{index}")


def _draw(chart: Chart, *, key: str) -> None:
    """A few named bars lie down, so that their names and values can be read."""
    named = chart.kind == "bars" and all(isinstance(value, str) for value in chart.x)
    if named and len(chart.x) <= MAX_SIDEWAYS_BARS and all(value >= 0 for value in chart.y):
        panels.show(
            "bars", key=key, chart=chart, scale=AxisScale.spanning([0, *chart.y, *(chart.reference or ())])
        )
    else:
        panels.show("caption", key=key, text=chart.title)
        charts.draw(charts.evidence_figure(chart), key=key, alt=chart.title)
