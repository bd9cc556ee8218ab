"""Runs ranked on one metric, within each protocol."""

from evalcore.analysis.leaderboard import Group, leaderboard
from evalcore.result import replicate_values

from ..components import panels
from ..components.charts import AxisScale
from ..components.links import View
from ..components.pickers import choose_experiment, choose_tracked_series, runs_with, toolbar
from ..server.site import Site

MAX_RUNS = 2000
MAX_GROUPS = 12


def show(site: Site, view: View) -> None:
    with toolbar():
        panels.heading("Leaderboard")
        experiment = choose_experiment(site, view)
        series = choose_tracked_series(site, view, experiment)
    dataset, metric, _ = series[0]
    pinned = site.catalog.baseline(experiment)
    baseline = pinned.reference if pinned else None

    def rank() -> tuple[list[Group], int]:
        runs, count = runs_with(site, experiment, series, most=MAX_RUNS)
        return leaderboard(runs, dataset, metric, baseline=baseline), count

    groups, count = site.cached(("leaderboard", experiment, dataset, metric), rank)
    if count > MAX_RUNS:
        panels.notice(f"These are the latest {MAX_RUNS:,} of {count:,} runs.")
    panels.show(
        "leaderboard",
        groups=[(group, _scale(group)) for group in groups[:MAX_GROUPS]],
        hidden_groups=len(groups[MAX_GROUPS:]),
        definition=groups[0].placements[0].result.definition,
    )


def _scale(group: Group) -> AxisScale | None:
    """A lone value has nothing to stand beside."""
    results = [placement.result for placement in group.placements]
    ends = (value for result in results for value in (result.low, result.high, *replicate_values(result)))
    return AxisScale.spanning(ends) if len(results) > 1 else None
