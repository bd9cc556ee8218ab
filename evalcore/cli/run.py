"""`evalcore run`"""

from pathlib import Path
from typing import Any

import click

from evalcore.cli._endpoints import endpoint_options, judge_endpoint_options
from evalcore.cli._options import COUNT, LOADING_OPTIONS, PATH, against_option, encoding_option, option_group
from evalcore.cli.score._options import Scoring, candidate_options


@click.command("run")
@click.argument("models", metavar="[SUITE.toml] MODEL...", nargs=-1, required=True)
@click.option("--like", metavar="BASELINE", help="Repeat this run's evals, in place of a suite's.")
@click.option(
    "--data",
    "files",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="With --like: a file of the baseline's data.  [default: the examples in the store]",
)
@click.option(
    "--check",
    "functions",
    metavar="python:FILE.py:FUNCTION",
    multiple=True,
    help="With --like: a function that scored the baseline.",
)
@against_option
@click.option("--force", is_flag=True, help="Run what is already logged again, as a new run.")
@click.option("--batch-size", type=COUNT, metavar="N", help="Windows or samples at once, in every eval.")
@click.option(
    "--revision", "revisions", multiple=True, help="A branch, tag or commit on the hub. May be repeated."
)
@option_group("loading", *LOADING_OPTIONS[1:])
@endpoint_options
@judge_endpoint_options
@encoding_option
@candidate_options
def command(
    models: tuple[str, ...],
    like: str | None,
    files: tuple[Path, ...],
    functions: tuple[str, ...],
    revisions: tuple[str, ...],
    scoring: Scoring,
    **options: Any,
) -> None:
    """Run a suite of evals on each model, or measure it as a baseline was, and log one run a model.

    SUITE.toml has a [[lm]] or [[samples]] table for each eval, with the options of `evalcore score`.
    `laptop` names a small one that comes with evalcore. MODEL is a Hugging Face name, a folder, a Trainer's
    output folder, or with --base-url the name of a served model.

    What is already logged is skipped, so repeat an interrupted command to resume it. Start it with torchrun
    to share it between processes.

    \b
    evalcore run laptop distilbert/distilgpt2 out/checkpoint-500
    evalcore run --like prod out/checkpoint-500
    evalcore run suite.toml llama3.2 --base-url http://localhost:11434/v1
    """
    if like is None and (files or functions):
        raise click.UsageError("--data and --check go with --like. A suite names its own.")
    if like is None and len(models) < 2:
        raise click.UsageError(
            "Give a suite and a model, as in `evalcore run laptop gpt2`, or --like BASELINE."
        )
    if any(each.endswith(".toml") for each in models[like is None :]):
        raise click.UsageError("Give one suite or --like first, and then the models.")
    from evalcore.cli._evaluation import Evaluation

    evaluation = Evaluation(scoring=scoring, **options)
    checkpoints = evaluation.checkpoints(models[like is None :], revisions)
    plan = evaluation.suite(models[0]) if like is None else evaluation.repeats(like, files, functions)
    if not evaluation.run(plan, checkpoints):
        raise SystemExit(1)
