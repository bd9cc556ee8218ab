"""One run's results, for the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from evalcore.comparison.replicates import spread
from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, Setting
from evalcore.reports.numbers import count_of, format_interval, format_value
from evalcore.reports.plain import aligned, visible
from evalcore.reports.strict_json import dump_document
from evalcore.result import Direction, Metric, Result
from evalcore.run import Run

SHORT_ID = 8

_ARROWS = {Direction.LOWER: " ↓", Direction.HIGHER: " ↑", Direction.NONE: ""}


def logged_as_json(run: Run) -> str:
    """What was just logged, for a program."""
    return dump_document(run_record(run))


def logged_as_text(run: Run) -> str:
    """What was just logged, for a person: the values, how they were measured, and any notes on them."""
    results = run.results
    several_datasets = len({result.dataset for result in results}) > 1
    rows = [
        (
            result.dataset if several_datasets else "",
            " · ".join(filter(None, [metric_heading(result.definition), result.variant])),
            format_value(result),
            format_interval(result) or "none",
            "" if result.n is None else f"{result.n:,}",
            result.caption,
        )
        for result in results
    ]
    lines = aligned([("Dataset", "Metric", "Value", "95% interval", "n", ""), *rows], right={2, 4})
    if settings := _settings_in_use(results):
        lines += ["", *aligned(settings, header_rows=0)]
    if notes := _notes(results):
        lines += ["", *map(visible, notes)]
    logged = f"Logged {count_of(len(results), 'result')} as run “{run.name}” ({run.run_id[:SHORT_ID]})."
    return "\n".join([*lines, "", visible(logged)])


def metric_heading(metric: Metric) -> str:
    """A metric's label, with an arrow that points the better way."""
    return metric.label + _ARROWS[metric.direction]


def run_record(run: Run) -> dict[str, object]:
    """A run as JSON values, with its results at every step."""
    return {
        "run_id": run.run_id,
        "name": run.name,
        "model": run.model,
        "experiment": run.experiment,
        "started": run.started.isoformat() if run.started else None,
        "status": run.status,
        "problems": run.problems,
        "results": [result_record(result) for result in run.results],
    }


def result_record(result: Result) -> dict[str, object]:
    """A result as JSON values, with every digit."""
    return {
        "dataset": result.dataset,
        "metric": result.metric,
        "variant": result.variant,
        "step": result.step,
        "value": result.value,
        "stderr": result.stderr,
        "low": result.low,
        "high": result.high,
        "n": result.n,
        "direction": result.definition.direction,
        "method": result.method,
        "protocol": _labels(result.protocol),
        "conditions": _labels(result.conditions),
        "seed": result.seed,
        "seed_spread": spread(result),
        "split": result.split,
        "caption": result.caption,
        "notes": result.notes,
    }


def _labels(settings: Mapping[str, Setting]) -> dict[str, str]:
    return {name: setting.label for name, setting in settings.items()}


def _settings_in_use(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Each field on which the results agree. The JSON has the rest, such as each metric's scorer."""
    rows = []
    for name in (*CONDITION_FIELDS, *PROTOCOL_FIELDS):
        settings = (result.protocol.get(name) or result.conditions.get(name) for result in results)
        if len(labels := {setting.label for setting in settings if setting}) == 1:
            rows.append((name.replace("_", " "), labels.pop()))
    return rows


def _notes(results: Sequence[Result]) -> list[str]:
    about: dict[str, dict[str, None]] = {}
    for result in results:
        for note in result.notes:
            about.setdefault(note, {})[result.definition.label] = None
    every = {result.definition.label for result in results}
    return [
        f"{'Note' if set(labels) == every else ', '.join(labels)}: {note}" for note, labels in about.items()
    ]
