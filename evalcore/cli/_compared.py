"""What `compare` and `gate` share: a baseline, candidates, and the choice of results."""

from __future__ import annotations

from collections.abc import Sequence

import click

from evalcore.cli._options import Command
from evalcore.errors import EvalcoreError
from evalcore.run import Run


def compared_runs(command: Command) -> Command:
    """Add the arguments `baseline` and `candidates`, and the options `metrics` and `datasets`."""
    for kind in ("dataset", "metric"):
        explained = f"Only this {kind}, or those that fit a pattern with *. May be repeated."
        command = click.option(f"--{kind}", f"{kind}s", multiple=True, metavar="NAME", help=explained)(
            command
        )
    command = click.argument("candidates", metavar="RUN...", nargs=-1, required=True)(command)
    return click.argument("baseline")(command)


def load_runs(baseline: str, candidates: Sequence[str], tracking_uri: str | None) -> tuple[Run, list[Run]]:
    """The baseline, and the candidates other than it. Records that cannot be read are told on stderr."""
    from evalcore.catalog import Catalog
    from evalcore.reports.plain import visible

    with Catalog(tracking_uri) as catalog:
        first, *named = map(catalog.run, [baseline, *candidates])
    others = [run for run in named if run.reference != first.reference]
    if not others:
        raise EvalcoreError(f"{candidates[0]!r} is the baseline itself. Name another run to set beside it.")
    for run in (first, *others):
        for problem in run.problems:
            click.echo(visible(f"Warning: {run.name}: {problem}"), err=True)
    return first, others
