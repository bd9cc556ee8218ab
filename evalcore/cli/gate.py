"""`evalcore gate`"""

from pathlib import Path

import click

from evalcore.cli._options import (
    compared_runs,
    direction_options,
    format_option,
    load_runs,
    tracking_uri_option,
)
from evalcore.cli._output import emit, output_option
from evalcore.result import Direction


@click.command("gate")
@compared_runs
@click.option(
    "--tolerance",
    "tolerances",
    multiple=True,
    metavar="[METRIC=]AMOUNT",
    help="How much worse a result may get: 0.05 in its own units, 2% of the baseline's value, or 1.5pp. "
    "May be repeated.  [default: 0]",
)
@direction_options("metric")
@format_option("md", "json")
@output_option
@tracking_uri_option
def command(
    baseline: str,
    candidates: tuple[str, ...],
    metrics: tuple[str, ...],
    datasets: tuple[str, ...],
    tolerances: tuple[str, ...],
    lower: tuple[str, ...],
    higher: tuple[str, ...],
    form: str,
    output: Path | None,
    tracking_uri: str | None,
) -> None:
    """Fail a CI job if a run has regressed, and print Markdown for the pull request.

    Every result of the baseline's is required, unless --metric or --dataset names fewer.

    \b
    Exit codes:
      0  nothing regressed beyond its tolerance
      1  a significant regression
      2  bad input, or a store that cannot be read
      3  a required result is missing, or cannot be compared or tested
    """
    from evalcore.analysis.gate import Policy, parse_tolerances, run_gate
    from evalcore.reports.gate import EXIT_CODES, gate_as_json, gate_as_markdown

    policy = Policy(
        metrics=metrics,
        datasets=datasets,
        tolerances=parse_tolerances(tolerances),
        directions=dict.fromkeys(lower, Direction.LOWER) | dict.fromkeys(higher, Direction.HIGHER),
    )
    gate = run_gate(*load_runs(baseline, candidates, tracking_uri), policy)
    emit(gate_as_json(gate) if form == "json" else gate_as_markdown(gate), output)
    click.get_current_context().exit(EXIT_CODES[gate.decision])
