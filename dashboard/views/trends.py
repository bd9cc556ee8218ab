"""One metric over time or over training."""

from typing import Literal

from evalcore.analysis.trends import trend

from ..components import charts, panels
from ..components.links import View
from ..components.pickers import choose_experiment, choose_tracked_series, runs_with, toolbar
from ..server.site import Site

MAX_RUNS = 500
MAX_SEGMENTS = 60


def show(site: Site, view: View) -> None:
    with toolbar():
        panels.heading("Trends")
        experiment = choose_experiment(site, view)
        series = choose_tracked_series(site, view, experiment)
        dataset, metric, _ = series[0]
        key = "trend", experiment, dataset, metric
        runs, count = site.cached(key, lambda: runs_with(site, experiment, series, most=MAX_RUNS))
        stepped = sum(result.step is not None for run in runs for result in run.results)
        default = "step" if stepped > max(len(runs) / 2, 1) else "date"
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
    charts.draw(figure, key="trend", alt=f"{definition.label} on {dataset}, by {by}")
    left_out = f"These are the latest {MAX_RUNS} of {count:,} runs." if count > MAX_RUNS else ""
    if len(segments) > MAX_SEGMENTS:
        left_out += f" The table has the last {MAX_SEGMENTS} of {len(segments):,} stretches."
    panels.show(
        "breaks",
        segment_status=charts.segment_status,
        segments=segments[-MAX_SEGMENTS:],
        definition=definition,
        left_out=left_out,
    )
