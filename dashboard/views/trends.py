"""One metric over time or over training."""

from typing import Literal

from evalcore._util.text import listed
from evalcore.analysis.trends import trend
from evalcore.reports.numbers import format_value

from ..components import charts, panels
from ..components.links import View
from ..components.pickers import choose_experiment, choose_tracked_series, most_runs, runs_with, toolbar
from ..server.site import Site

MAX_RUNS = 500
SEGMENTS_PER_PAGE = 60


def show(site: Site, view: View) -> None:
    with toolbar():
        panels.heading("Trends")
        experiment = choose_experiment(site, view)
        series = choose_tracked_series(site, view, experiment)
        dataset, metric, _ = series[0]
        most = most_runs(view, MAX_RUNS)
        key = "trend", experiment, dataset, metric, most
        runs, count = site.cached(key, lambda: runs_with(site, experiment, series, most=most))
        steps = [result.step for run in runs for result in run.results if result.step is not None]
        default = "step" if len(steps) > len(runs) / 2 and len(set(steps)) > 1 else "date"
        chosen = view.switch("by", "Along", {"date": "By date", "step": "By step"}, default)
    by: Literal["date", "step"] = "step" if chosen == "step" else "date"
    pinned = site.catalog.baseline(experiment)
    baseline = pinned.run_id if pinned else None
    lines = site.cached((*key, by), lambda: trend(runs, dataset, metric, by=by, baseline=baseline))
    if not lines:
        panels.notice(
            "None of these results has a step. Log checkpoints with step=, or --step, to see them here."
        )
        return
    segments = [(line, segment) for line in lines for segment in line.segments]
    main = min((segment for _, segment in segments), key=lambda segment: bool(segment.apart))
    definition = main.points[0].result.definition
    figure = charts.trend_figure(lines, definition, "Step" if by == "step" else "")
    far = charts.focus(figure, [point for _, segment in segments for point in segment.points])
    if most and count > most:
        panels.show("latest", most=most, count=count, view=view)
    charts.draw(figure, key="trend", alt=f"{definition.label} on {dataset}, by {by}")
    if far:
        named = (f"{point.run.label} ({format_value(point.result)})" for point in far)
        panels.notice(f"Far behind the rest, and off the chart: {listed(named)}.", key="far")
    page, pages = view.page_of(len(segments), each=SEGMENTS_PER_PAGE)
    panels.show(
        "breaks",
        segment_status=charts.segment_status,
        segments=segments[(page - 1) * SEGMENTS_PER_PAGE : page * SEGMENTS_PER_PAGE],
        definition=definition,
        view=view,
        page=page,
        pages=pages,
    )
