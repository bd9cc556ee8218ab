"""A run that has just been logged, for the terminal and as JSON."""

from __future__ import annotations

from collections.abc import Sequence

from evalcore.phrases import counted
from evalcore.protocol import FIELDS
from evalcore.reports.numbers import format_interval, format_value
from evalcore.reports.plain import aligned, visible
from evalcore.reports.records import run_record
from evalcore.reports.strict_json import dump_document
from evalcore.reports.wording import metric_heading
from evalcore.result import Result, settings_of
from evalcore.run import Run, short_id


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
    logged = f"Logged {counted(len(results), 'result')} as run “{run.name}” ({short_id(run.run_id)})."
    return "\n".join([*lines, "", visible(logged)])


def _settings_in_use(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Each field on which the results agree. The JSON has the rest, such as each metric's scorer."""
    rows = []
    for name in FIELDS:
        settings = (settings_of(result).get(name) for result in results)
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
