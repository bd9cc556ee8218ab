"""One metric over the settings that were tried: which is best, and how sure that is."""

import functools
import math
import re
from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from evalcore._util.text import file_stem
from evalcore.analysis.sweeps import (
    Axis,
    Sweep,
    Trial,
    costs_of,
    far_behind,
    pareto_front,
    spans_decades,
    sweep,
    trainers_of,
)
from evalcore.errors import EvalcoreError
from evalcore.reports import sweeps as wording
from evalcore.reports.figures.style import COLOURS
from evalcore.reports.numbers import number
from evalcore.reports.terminal import printable
from evalcore.result import Direction, ResultKey
from evalcore.run import Run
from evalcore.tracking.training_runs import is_speed

from ..components import charts, downloads, panels, sweep_charts
from ..components.links import View
from ..components.pickers import as_options, choose_experiment, choose_tracked_series, most_runs, toolbar
from ..server.site import Site

MAX_RUNS = 1000
TRIALS_PER_PAGE = 25
MAX_COLUMNS = 6
_TABS = {"param": "By param", "parallel": "Parallel", "pareto": "Pareto"}
# In the order in which they are offered.
_COSTS = (
    "train.*(runtime|seconds|time)",
    "flos|flops",
    "param(eter)?s",
    "^cost",
    "latency",
    "cost|time|memory|tokens",
)


def show(site: Site, view: View) -> None:
    with toolbar():
        panels.heading("Sweeps")
        experiment = choose_experiment(site, view, width=190)
        series = choose_tracked_series(site, view, experiment)
        where = view.text("where", "Filter", placeholder="lr < 1e-3", live=False, width=200)
    dataset, metric, _ = series[0]
    most = most_runs(view, MAX_RUNS)

    with st.spinner("Testing for ties"):
        key = "sweep", experiment, dataset, metric, where, most
        found, trainers, count = site.cached(
            key, lambda: _sweep(site, experiment, series, where, most), site.state_of(experiment)
        )
    panels.show("sweep", answer=wording.answer(found), found=found, experiment=experiment, key="answer")
    if most and count > most:
        panels.show("latest", most=most, count=count, view=view)
    with (controls := toolbar()):
        tab = view.switch("tab", "Show", _TABS)
    if not found.axes and tab != "pareto":
        panels.notice(
            "No param varies among these runs. Log hyperparameters as MLflow params to sweep over them."
        )
    elif tab == "param":
        _by_param(view, found, controls)
    elif tab == "parallel":
        charts.draw(
            sweep_charts.parallel_figure(found),
            key="parallel",
            alt="Each setting as a line across its params",
        )
        if (more := len(found.axes) - sweep_charts.MAX_PARALLEL_AXES) > 0:
            panels.notice(f"The {more} params that matter least are not drawn. Each is under “By param”.")
    else:
        _pareto(site, view, found, experiment, trainers, controls)
    page, pages = view.page_of(len(found.trials), each=TRIALS_PER_PAGE)
    panels.show(
        "trials",
        trials=found.trials[(page - 1) * TRIALS_PER_PAGE : page * TRIALS_PER_PAGE],
        axes=found.axes[:MAX_COLUMNS],
        value_text=wording.value_text,
        view=view,
        page=page,
        pages=pages,
    )


def _sweep(
    site: Site, experiment: str, series: Sequence[ResultKey], where: str, most: int | None
) -> tuple[Sweep, dict[str, list[Run]], int]:
    """Also the runs that trained what other jobs evaluated, and how many runs there are in all."""
    catalog, (dataset, metric, _) = site.catalog, series[0]
    listed = catalog.runs(experiment=experiment)
    fits = listed.run_id.isin(catalog.runs(experiment=experiment, where=where).run_id)
    measured = listed.run_id.isin(catalog.runs(experiment=experiment, dataset=dataset, metric=metric).run_id)
    trains = ~measured & (listed.results > listed.evals) & listed.model.isin(listed.model[measured].dropna())
    # A seed that crashed may have no result, and its row must still say so.
    wanted = measured | listed.status.isin(["FAILED", "KILLED"])
    chosen = listed[wanted & (fits | listed.model.isin(listed.model[trains & fits]))]
    runs = catalog.load(chosen.run_id[:most][::-1], series=series)
    others = listed.run_id[trains & listed.model.isin(chosen.model[:most])]
    trainers = trainers_of(runs, catalog.load(others, series=[]))
    # An eval job fits a filter such as `lr < 1e-3` through the run that trained its model.
    fitting = set(listed.run_id[fits])
    kept = [
        run for run in runs if any(each.run_id in fitting for each in (run, *trainers.get(run.run_id, ())))
    ]
    if not any(run.results for run in kept):
        raise EvalcoreError("No run that has this metric fits the filter.")
    return sweep(kept, dataset, metric, trainers), trainers, len(chosen)


def _by_param(view: View, found: Sweep, controls: DeltaGenerator) -> None:
    # Two values draw no curve, and read well as colours.
    axes = {axis.name: axis for axis in sorted(found.axes, key=lambda axis: -min(len(axis.levels), 3))}
    with controls:
        axis = axes[
            view.select(
                "param", "Param", as_options(axes), resets=["colour"], width=230, label_visibility="collapsed"
            )
        ]
        few = [
            name for name, other in axes.items() if other is not axis and len(other.values) <= len(COLOURS)
        ]
        colours = {name: f"Colour by {printable(name)}" for name in few} | {"-": "One colour"}
        colour = axes.get(view.select("colour", "Colour", colours, width=230, label_visibility="collapsed"))
        scale = _scale(view, found)
        downloads.figure(
            lambda: sweep_charts.param_figure(found, axis, colour, scale=scale),
            lambda: sweep_charts.sweep_as_csv(found),
            _file_stem("sweep", found, axis.name),
        )
    figure, table = st.columns([7, 4], gap="medium")
    with figure:
        alt = f"{found.trials[0].result.definition.label} against {axis.name}"
        charts.draw(sweep_charts.param_figure(found, axis, colour, scale=scale), key="param", alt=alt)
    with table:
        _levels(found, axis)


def _levels(found: Sweep, axis: Axis) -> None:
    share = found.trials[0].result.definition.share

    def figure(value: float) -> str:
        return "–" if math.isnan(value) else f"{number(100 * value, 1)}%" if share else number(value)

    panels.show(
        "levels",
        axis=axis,
        found=found,
        about=wording.about_param(found, axis),
        figure=figure,
        value_text=wording.value_text,
    )


def _scale(view: View, found: Sweep) -> str:
    """One run that diverged would otherwise flatten all the others."""
    if far_behind(found):
        return view.switch("scale", "Scale", {"focus": "Near the best", "linear": "All", "log": "Log"})
    is_wide = found.direction is Direction.LOWER and spans_decades(
        trial.result.value for trial in found.ranked
    )
    return view.switch("scale", "Scale", {"linear": "Linear", "log": "Log"}, "log" if is_wide else "linear")


def _pareto(
    site: Site,
    view: View,
    found: Sweep,
    experiment: str,
    trainers: Mapping[str, Sequence[Run]],
    controls: DeltaGenerator,
) -> None:
    series = site.cached(("series", experiment), lambda: site.catalog.series(experiment=experiment))
    keys = {f"metrics.{key}": key for key in map(ResultKey, series.dataset, series.metric, series.variant)}
    options = {
        name: printable(_title(key)) for name, key in keys.items() if key != found.trials[0].result.key
    }
    options |= {
        f"params.{axis.name}": f"{printable(axis.name)} (param)" for axis in found.axes if axis.is_numeric
    }
    if not options:
        panels.notice("These runs have no other metric, and no numeric param, to take as a cost.")
        return
    likely = (
        name for pattern in _COSTS for name in options if re.search(pattern, name.partition(".")[2], re.I)
    )
    with controls:
        chosen = view.choose("cost", options, next(likely, None))
        view.select(
            "cost",
            "Cost",
            {name: f"Cost: {label}" for name, label in options.items()},
            chosen,
            width=330,
            label_visibility="collapsed",
        )
        scale = _scale(view, found)
    sign = 1
    if key := keys.get(chosen):
        jobs = [run_id for trial in found.trials for run_id in trial.run.run_ids]
        run_ids = dict.fromkeys([*jobs, *(run.run_id for job in jobs for run in trainers.get(job, ()))])
        runs: list[Run] = site.cached(
            ("costs", key, *run_ids), lambda: site.catalog.load(run_ids, series=[key])
        )
        costs = costs_of(found.trials, runs, key, trainers)
        is_gain = any(each.definition.direction is Direction.HIGHER for run in runs for each in run.results)
        sign = -1 if is_gain or is_speed(key.metric) else 1
    else:
        name = chosen.removeprefix("params.")
        costs = {trial: float(trial.settings[name]) for trial in found.trials if name in trial.settings}
    front: list[Trial] = (
        [] if found.direction is Direction.NONE else pareto_front(found.ranked, costs, sign=sign)
    )
    title = f"{options[chosen]} ({'lower' if sign > 0 else 'higher'} is better)"
    draw = functools.partial(sweep_charts.pareto_figure, found, costs, front, title, scale=scale)
    with controls:
        far = far_behind(found) if scale == "focus" else []
        downloads.figure(
            lambda: sweep_charts.with_names(
                draw(), found, costs, [each for each in front if each not in far]
            ),
            lambda: sweep_charts.sweep_as_csv(found, costs, front),
            _file_stem("pareto", found, options[chosen]),
        )
    figure, table = st.columns([7, 4], gap="medium")
    with figure:
        charts.draw(draw(), key="pareto", alt=f"Quality against {title}")
    with table:
        rows = [(trial, wording.setting_text(trial, found), number(costs[trial])) for trial in front]
        panels.show("front", rows=rows, lacking=sum(trial not in costs for trial in found.ranked))


def _file_stem(kind: str, found: Sweep, across: str) -> str:
    first = found.trials[0]
    return file_stem(kind, first.run.experiment or "", first.result.metric, "against", across)


def _title(key: ResultKey) -> str:
    return str(key).removesuffix(" on unnamed")
