"""A list of runs, or one that has just been logged, for the terminal and as JSON."""

from collections.abc import Sequence
from datetime import UTC

from evalcore._util.text import counted
from evalcore.analysis.table import column_filter
from evalcore.protocol import FIELDS, with_own_fields
from evalcore.reports.numbers import format_interval, format_value
from evalcore.reports.records import dump_document, run_record
from evalcore.reports.terminal import aligned, printable
from evalcore.reports.wording import metric_heading
from evalcore.result import Result, settings_of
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
    remarks = [printable(f"{run.name}: {problem}") for run in runs for problem in run.problems]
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
        lines += ["", *map(printable, notes)]
    logged = f"Logged {counted(len(results), 'result')} as run “{run.name}” ({short_id(run.run_id)})."
    return "\n".join([*lines, "", printable(logged)])


def _settings_in_use(results: Sequence[Result]) -> list[tuple[str, str]]:
    """Each field on which the results agree. The JSON has the rest, such as each metric's scorer."""
    rows = []
    for name in with_own_fields(FIELDS, (name for result in results for name in settings_of(result))):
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
