"""One run in detail: its results, how each was measured, and where it came from."""

import streamlit as st

from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.result import Result
from evalcore.run import Run

from ..components import charts, panels
from ..components.actions import pin_button
from ..components.charts import AxisScale
from ..components.examples import galleries_of
from ..components.links import View, key_parameters
from ..components.pickers import toolbar
from ..server.site import Site

MAX_SIDEWAYS_BARS = 8


def show(site: Site, view: View) -> None:
    if not (reference := view.asked("run")):
        raise EvalcoreError("This link names no run. Choose one on the Runs page.")
    run = site.catalog.run(reference)
    view.show(run=run.reference)
    st.session_state["experiment"] = run.experiment
    with toolbar(wrap=False):
        pinned = site.catalog.baseline(run.experiment or "")
        panels.show("run", run=run, is_baseline=pinned is not None and pinned.reference == run.reference)
        _choose_step(view, run)
        pin_button(site, view, run.experiment, run)
    view.problems += run.problems
    shown = run.shown()
    if not shown:
        panels.notice("This run has no results.")
        panels.show("provenance", run=run)
        return
    asked = view.asked("dataset"), view.asked("metric"), view.asked("variant") or ""
    result = next((result for key, result in shown.items() if key == asked), next(iter(shown.values())))
    view.show(**key_parameters(result.key))
    by_dataset: dict[str, list[Result]] = {}
    for each in shown.values():
        by_dataset.setdefault(each.dataset, []).append(each)
    overview, detail = st.columns([3, 7], gap="medium")
    with overview:
        panels.show("results", run=run, by_dataset=by_dataset, chosen=result.key)
        panels.show("provenance", run=run)
    with detail:
        _detail(run, result)


def _choose_step(view: View, run: Run) -> None:
    steps = sorted({result.step for result in run.results if result.step is not None}, reverse=True)
    if len(steps) > 1 or run.step is not None:
        options = {run.run_id: "Latest"} | {f"{run.run_id}@{step}": f"{step:,}" for step in steps}
        view.select("run", "Step", options, run.reference, width=130)


def _detail(run: Run, result: Result) -> None:
    drawings: list[Chart] = []
    has_examples, missing = False, ""
    try:
        if result.evidence:
            drawings = result.evidence.charts()
            has_examples = bool(result.evidence.table(["total"]).column_names)
    except EvalcoreError as error:
        missing = str(error)
    panels.show("result", run=run, result=result, has_examples=has_examples, missing=missing)
    for index, chart in enumerate(drawings):
        with st.container(border=True, gap=None):
            _draw(chart, key=f"chart-{index}")
    panels.show("protocol", result=result, galleries=galleries_of(result))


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
