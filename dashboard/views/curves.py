"""Metrics over training, for many runs together."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import streamlit as st

from evalcore.analysis.curves.groups import Group, replicates
from evalcore.analysis.curves.plots import Plot, plots
from evalcore.analysis.curves.series import counts_of_data, stepped_metrics, useful_metrics
from evalcore.catalog import RunFilters
from evalcore.catalog.candidates import MODEL_PREFIX
from evalcore.catalog.lineage import runs_with_steps
from evalcore.errors import EvalcoreError
from evalcore.reports.terminal import printable
from evalcore.run import Run, short_id

from ..components import panels
from ..components.curve_charts import Style, colour_of, dash_of, show_plot, usual_smoothing
from ..components.links import View
from ..components.pickers import (
    MAX_LISTED,
    MAX_RUNS,
    as_options,
    asked_runs,
    choose_experiment,
    most_runs,
    other_checkpoints,
    toolbar,
)
from ..server.site import Site

USUAL_RUNS = 20
#: So many more are looked at, for seeds of the latest. An experiment with no more is drawn whole.
SPARE_RUNS = 12
PLOTS_PER_PAGE = 6
_AXES = {"step": "Step", "time": "Time", "tokens": "Tokens"}
_SCALES = {"auto": "Auto", "linear": "Linear", "log": "Log"}
_SMOOTHING = {"0": "No smoothing"} | {
    each: f"Smoothing {each}" for each in ("0.6", "0.8", "0.9", "0.99", "0.999")
}


class _Chosen(NamedTuple):
    """The runs to draw, and how many there were to choose from."""

    runs: list[Run]
    groups: list[Group]
    total: int


def show(site: Site, view: View) -> None:
    asked = _asked(site, view)
    top, controls = toolbar(), toolbar()
    with top:
        panels.heading("Curves")
        experiment = choose_experiment(site, view, default=asked[0].experiment if asked else None, width=170)
        _choose_runs(site, view, experiment, asked)
        where = view.text("where", "Filter", placeholder="lr < 1e-3", live=False, width=170)
    with controls:
        by = view.switch("by", "Along", _AXES)
        scale = view.switch("scale", "Scale", _SCALES)
        smoothing_place = st.container(width="content")
        with st.popover("Options", icon=":material/tune:"):
            fold = not view.tick("each-seed", "Show each seed apart")
            log_x = view.tick("log-x", "Log scale across")
            window = _step(view, "from", "From step", -math.inf), _step(view, "to", "To step", math.inf)
    if asked:
        ids, newer = tuple(dict.fromkeys(run_id for run in asked for run_id in run.run_ids)), 0
        chosen = site.cached(("curves of", ids, where, fold), lambda: _named(site, ids, where, fold))
    else:
        until, newer = _until(site, view, experiment)
        filters: RunFilters = {"experiment": experiment, "where": where, "until": until}
        most = most_runs(view, USUAL_RUNS)
        key = "latest curves", experiment, where, until, most, fold
        chosen = site.cached(key, lambda: _latest(site, filters, most, fold))
    ids = tuple(run.run_id for run in chosen.runs)
    with top:
        metrics = _choose_metrics(site, view, chosen.runs)
    if not metrics:
        fits = " that fits the filter" if where else ""
        panels.notice(
            "Choose a metric to draw."
            if stepped_metrics(chosen.runs)
            else f"No run here{fits} has a curve. Log a metric at several steps, with step=, to see it here."
        )
        return
    baseline = site.catalog.baseline(experiment)

    def work() -> list[Plot]:
        counts = site.catalog.curves(ids, counts_of_data(chosen.runs)) if by == "tokens" else []
        if by == "time":
            counts = site.catalog.curves(ids, _useful(site, chosen.runs)[:1])
        curves = site.catalog.curves(ids, metrics)
        found = plots(chosen.groups, curves, by=by, counts=counts, baseline=baseline)
        order = {metric: place for place, metric in enumerate(metrics)}
        return sorted(found, key=lambda plot: order.get(plot.metric, len(order)))

    with st.spinner("Reading the curves"):
        found = site.cached(("curves", experiment, ids, fold, by, *metrics), work)
    with smoothing_place:
        usual = view.choose("smoothing", _SMOOTHING, usual_smoothing(found))
        weight = view.select(
            "smoothing", "Smoothing", _SMOOTHING, usual, width=170, label_visibility="collapsed"
        )
    style = Style(by, float(weight), scale, log_x, window)
    page, pages = view.page_of(len(found), each=PLOTS_PER_PAGE)
    shown = found[(page - 1) * PLOTS_PER_PAGE : page * PLOTS_PER_PAGE]
    lines = sorted(
        (line for plot in shown for line in plot.lines), key=lambda line: (line.is_grey, bool(line.fate))
    )
    # A group has the look of its soundest line.
    looks = {line.group: line for line in reversed(lines)}
    with controls:
        panels.show("curve_count", chosen=chosen, is_named=bool(asked), newer=newer, most=MAX_RUNS, view=view)
    legend = [(chosen.groups[place], looks[place]) for place in sorted(looks)]
    panels.show("curve_legend", legend=legend, colour_of=colour_of, dash_of=dash_of, view=view)
    for start in range(0, len(shown), 2):
        columns = st.columns(min(len(shown), 2), gap="medium")
        for place, (column, plot) in enumerate(zip(columns, shown[start : start + 2], strict=False), start):
            with column:
                show_plot(plot, style, key=f"curve-{place}", is_pinned=baseline is not None)
    panels.show("curve_key", plots=shown, style=style, view=view, page=page, pages=pages)


def _asked(site: Site, view: View) -> list[Run]:
    """`model:NAME` is a model's last checkpoint. Its curve takes the jobs of the earlier ones too."""
    asked = asked_runs(site, view, "run") or []
    names = [name for name in view.asked_all("run") or () if name.startswith(MODEL_PREFIX)]
    named = [run for run in asked if run.model and any(run.model in name for name in names)]
    return [*asked, *other_checkpoints(site, named)]


def _choose_runs(site: Site, view: View, experiment: str, asked: Sequence[Run]) -> None:
    """Runs and not candidates are listed, as seeds find each other, and a list of names costs nothing."""
    listed = site.cached(
        ("run names", experiment), lambda: site.catalog.runs(experiment=experiment, limit=MAX_LISTED)
    )
    names = dict(zip(listed.run_id, listed.name, strict=True)) | {run.reference: run.label for run in asked}
    uses = Counter(names.values())
    options = {
        reference: printable(name) + f" ({'+'.join(map(short_id, reference.split('+')))})" * (uses[name] > 1)
        for reference, name in names.items()
    }
    view.select_many(
        "run",
        "Runs",
        options,
        [run.reference for run in asked],
        placeholder="The latest",
        accept_new_options=True,
        max_selections=max(MAX_RUNS, len(asked)),
        help="Type any other, such as model:NAME, or a run of another experiment.",
    )


def _choose_metrics(site: Site, view: View, runs: Sequence[Run]) -> list[str]:
    stepped, asked = stepped_metrics(runs), view.asked_all("metric")
    if asked:  # People write a name as they logged it.
        labelled = {each.definition.label: name for name, each in stepped.items()}
        asked = [name if name in stepped else labelled.get(name, name) for name in asked]
    metrics = [name for name in asked or () if name in stepped]
    if stepped:
        absent = (name for name in asked or () if name not in stepped)
        view.problems += [f"None of these runs has a curve of “{name[:100]}”." for name in absent]
    if not metrics and asked != []:
        metrics = _useful(site, runs)
    view.select_many("metric", "Metrics", as_options(stepped), metrics, placeholder="Choose metrics")
    # A filter that fits no run must not cost the choice of metrics.
    view.show(metric=(metrics or "") if stepped else asked)
    return metrics


def _useful(site: Site, runs: Sequence[Run]) -> list[str]:
    key = "useful curves", *(run.run_id for run in runs)
    return site.cached(key, lambda: useful_metrics(runs, site.catalog.curves))


def _named(site: Site, run_ids: Sequence[str], where: str, fold: bool) -> _Chosen:
    fitting = set(site.catalog.runs(where=where).run_id if where else run_ids)
    runs = site.catalog.load([run_id for run_id in run_ids if run_id in fitting][:MAX_RUNS])
    return _Chosen(runs, replicates(runs, fold=fold), len(run_ids))


def _latest(site: Site, filters: RunFilters, most: int | None, fold: bool) -> _Chosen:
    """The latest runs that have a curve, with their seeds, and the baseline if it fits the filter."""
    experiment = str(filters["experiment"])
    stepped = runs_with_steps(site.catalog, experiment)
    ids = [run_id for run_id in site.catalog.runs(**filters).run_id if run_id in stepped]
    baseline = site.catalog.baseline(experiment)
    pinned = [baseline.run_id] if baseline and baseline.run_id in ids else []
    runs = site.catalog.load(dict.fromkeys([*ids[: most + SPARE_RUNS if most else MAX_RUNS], *pinned]))
    groups = replicates(runs, fold=fold)
    if most and len(runs) < len(ids):
        wanted = {*ids[:most], *pinned}
        groups = [group for group in groups if any(run.run_id in wanted for run in group.runs)]
        kept = {run.run_id for group in groups for run in group.runs}
        runs = [run for run in runs if run.run_id in kept]
    return _Chosen(runs, groups, len(ids))


def _until(site: Site, view: View, experiment: str) -> tuple[datetime | None, int]:
    """The moment before which the runs began, and how many began since. It makes a link keep its runs."""
    if asked := view.asked("until"):
        try:
            until = datetime.fromisoformat(asked)
            until = until.astimezone(UTC) if until.tzinfo else until.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise EvalcoreError(f"The link's until, “{asked[:100]}”, is not a date or a time.") from None
        view.show(until=asked)
        return until, site.catalog.count_runs(experiment=experiment, since=until)
    for started in site.catalog.runs(experiment=experiment, limit=1).started:
        after = started.to_pydatetime().astimezone(UTC) + timedelta(milliseconds=1)
        view.show(until=after.replace(tzinfo=None).isoformat(timespec="milliseconds"))
    return None, 0


def _step(view: View, name: str, label: str, default: float) -> float:
    text = view.text(name, label, live=False)
    try:
        if math.isfinite(step := float(text.replace(",", ""))):
            return step
    except ValueError:
        pass
    if text:
        view.problems.append(f"{label} “{text[:100]}” is not a number, and is ignored.")
    return default
