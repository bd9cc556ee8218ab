"""`evalcore gate`"""

from dataclasses import replace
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
from evalcore.errors import EvalcoreError
from evalcore.result import Direction


@click.command("gate")
@compared_runs
@click.option(
    "--tolerance",
    "tolerances",
    multiple=True,
    metavar="[METRIC=]AMOUNT",
    help="How large a regression may be: 0.05 in its own units, 2% of the baseline's value, or 1.5pp. "
    "May be repeated.  [default: 0]",
)
@click.option(
    "--no-worse-than",
    "margins",
    multiple=True,
    metavar="[METRIC=]AMOUNT",
    help="Pass only if a greater loss is ruled out. Written as for --tolerance, and may be repeated.",
)
@click.option(
    "--criteria",
    "use_criteria",
    is_flag=True,
    help="Require what the criteria of the baseline's experiment do, with their margins, "
    "against the baseline's whole candidate.",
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
    margins: tuple[str, ...],
    use_criteria: bool,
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
      0  every margin is shown to hold, and nothing else regressed beyond its tolerance
      1  a margin is shown to fail, or there is a significant regression
      2  bad input, or a store that cannot be read
      3  a margin is still open, or a required result is missing, or cannot be compared or tested
    """
    from evalcore.analysis.criteria import parse_amounts
    from evalcore.analysis.gate import Policy, run_gate
    from evalcore.catalog import FullCatalog
    from evalcore.catalog.baselines import baseline_for_gate
    from evalcore.reports.gate import EXIT_CODES, gate_as_json, gate_as_markdown

    policy = Policy(
        metrics=metrics,
        datasets=datasets,
        tolerances=parse_amounts(tolerances, noun="tolerance"),
        margins=parse_amounts(margins, noun="margin"),
        directions=dict.fromkeys(lower, Direction.LOWER) | dict.fromkeys(higher, Direction.HIGHER),
    )
    first, others = load_runs(baseline, candidates, tracking_uri)
    if use_criteria:
        with FullCatalog(tracking_uri) as catalog:
            saved = catalog.criteria(first.experiment or "")
            first = baseline_for_gate(catalog, first, others)
        if not (saved and saved.criteria):
            raise EvalcoreError(
                f"The experiment {first.experiment!r} has no criteria. Set them with `evalcore criteria`."
            )
        policy = replace(policy, criteria=saved.criteria)
    gate = run_gate(first, others, policy)
    emit(gate_as_json(gate) if form == "json" else gate_as_markdown(gate), output)
    click.get_current_context().exit(EXIT_CODES[gate.decision])
