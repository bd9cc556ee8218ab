"""A list of runs, for the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC

from evalcore.comparison.columns import column_filter
from evalcore.phrases import counted
from evalcore.reports.plain import aligned, visible
from evalcore.reports.records import run_record
from evalcore.reports.strict_json import dump_document
from evalcore.run import Run, short_id

_RESULTS_SHOWN = 2


def runs_as_json(runs: Sequence[Run]) -> str:
    return dump_document({"runs": [run_record(run) for run in runs]}) + "\n"


def runs_as_text(runs: Sequence[Run], total: int) -> str:
    """A line a run. A column that would say the same of every run is left out."""
    if not runs:
        return "No runs were found.\n"
    several = len({run.experiment for run in runs}) > 1
    rows = [
        (
            short_id(run.run_id),
            run.name,
            run.model if run.model and run.model != run.name else "",
            (run.experiment or "") if several else "",
            f"{run.started.astimezone(UTC):%Y-%m-%d %H:%M}" if run.started else "",
            run.status.lower() if run.status != "FINISHED" else "",
            _results(run),
        )
        for run in runs
    ]
    lines = aligned([("Id", "Name", "Model", "Experiment", "Started (UTC)", "Status", "Results"), *rows])
    remarks = [visible(f"{run.name}: {problem}") for run in runs for problem in run.problems]
    if total > len(runs):
        remarks.append(f"These are the latest {len(runs):,} of {counted(total, 'run')}. --limit shows more.")
    return "\n".join([*lines, *([""] if remarks else []), *remarks]) + "\n"


def _results(run: Run) -> str:
    """Names and no values, as values in a list would invite comparisons that nothing has checked."""
    keep = column_filter([run])
    metrics = list(dict.fromkeys(key.metric for key in run.shown() if keep(key)))
    more = f" +{len(metrics) - _RESULTS_SHOWN}" if len(metrics) > _RESULTS_SHOWN else ""
    datasets = list(dict.fromkeys(key.dataset for key in run.shown() if keep(key)))
    where = datasets[0] if len(datasets) == 1 else counted(len(datasets), "dataset")
    return f"{', '.join(metrics[:_RESULTS_SHOWN])}{more} on {where}" if metrics else "none"
