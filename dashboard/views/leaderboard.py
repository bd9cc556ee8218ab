"""Candidates ranked on one metric, within each protocol."""

import streamlit as st

from evalcore.analysis.leaderboard import Group, leaderboard
from evalcore.analysis.series import near_the_best
from evalcore.result import replicate_values

from ..components import panels
from ..components.charts import DIVERGED_FACTOR, AxisScale
from ..components.links import View, link
from ..components.pickers import (
    baseline_of,
    choose_experiment,
    choose_tracked_series,
    most_runs,
    runs_with,
    toolbar,
)
from ..server.site import Site

MAX_RUNS = 2000
GROUPS_PER_PAGE = 12
ROWS_PER_GROUP = 50


def show(site: Site, view: View) -> None:
    with toolbar():
        panels.heading("Leaderboard")
        experiment = choose_experiment(site, view)
        series = choose_tracked_series(site, view, experiment)
    dataset, metric, _ = series[0]
    pinned = baseline_of(site, experiment)
    most, top = most_runs(view, MAX_RUNS), None if view.asked("rows") == "all" else ROWS_PER_GROUP
    view.show(rows=None if top else "all")

    def rank() -> tuple[list[Group], int]:
        runs, count = runs_with(site, experiment, series, most=most)
        return leaderboard(runs, dataset, metric, baseline=pinned, top=top), count

    with st.spinner("Testing for ties"):
        groups, count = site.cached(
            ("leaderboard", experiment, dataset, metric, most, top), rank, site.state_of(experiment)
        )
    if most and count > most:
        panels.show("latest", most=most, count=count, view=view)
    page, pages = view.page_of(len(groups), each=GROUPS_PER_PAGE)
    panels.show(
        "leaderboard",
        first=groups[0],
        groups=[
            (group, _scale(group)) for group in groups[(page - 1) * GROUPS_PER_PAGE : page * GROUPS_PER_PAGE]
        ],
        definition=groups[0].placements[0].result.definition,
        declare_link=link("declare", experiment=experiment),
        view=view,
        page=page,
        pages=pages,
    )


def _scale(group: Group) -> AxisScale | None:
    """A lone value has nothing to stand beside."""
    results = [placement.result for placement in group.placements]
    values, direction = (result.value for result in results), results[0].definition.direction
    low, high = near_the_best(values, direction, factor=DIVERGED_FACTOR)
    near = (result for result in results if low <= result.value <= high)
    ends = (value for result in near for value in (result.low, result.high, *replicate_values(result)))
    return AxisScale.spanning(ends) if len(results) > 1 else None
