"""`evalcore score samples`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from evalcore.cli._options import COUNT, PATH, direction_options, encoding_option
from evalcore.cli._output import progress_bars
from evalcore.cli.score._options import (
    SAMPLE_COLUMNS,
    Scoring,
    column_options,
    condition_options,
    judge_option,
    rubric_option,
    scoring_options,
)
from evalcore.cli.score._sampling import drawing_options, drawn_samples, given_options
from evalcore.errors import EvalcoreError


@click.command("samples")
@click.argument("file", type=PATH)
@click.option(
    "--check",
    "checks",
    metavar="[NAME=]CHECK",
    multiple=True,
    help="exact, normalised, contains, contains:PHRASE|PHRASE, regex:PATTERN, json, column:NAME or "
    "python:FILE.py:FUNCTION.  [default: every true/false column]",
)
@click.option("-k", "--k", "ks", type=COUNT, multiple=True, help="Add pass@k and all-k.")
@click.option("--diversity", is_flag=True, help="Add distinct-n, self-BLEU, duplicates and repetition.")
@direction_options("behaviour")
@click.option(
    "--count-failed-as",
    type=bool,
    metavar="yes|no",
    help="The outcome of a failed sample.  [default: reported beside the rate]",
)
@click.option("--per-prompt", type=PATH, metavar="FILE", help="Write each prompt's k of n to this CSV file.")
@judge_option
@rubric_option
@condition_options
@drawing_options
@column_options(**SAMPLE_COLUMNS)
@encoding_option
@scoring_options
def command(
    scoring: Scoring,
    file: Path,
    checks: tuple[str, ...],
    diversity: bool,
    per_prompt: Path | None,
    judge: str | None,
    rubric: str | None,
    conditions: dict[str, Any],
    drawing: dict[str, Any],
    columns: dict[str, str | None],
    **rating: Any,
) -> None:
    """Measure behaviour rates, pass@k and diversity.

    FILE is a table with a row a sample: `prompt_id`, and true/false columns or an `output` to check.
    With --draw it has a row a prompt, and the samples come from a Hugging Face model.

    \b
    evalcore score samples results.csv -k 5
    evalcore score samples outputs.jsonl --check correct=normalised --check 'refusal=regex:(?i)sorry'
    evalcore score samples prompts.csv --draw 8 --model HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from evalcore.cli.score._listing import check_destination, write_rows
    from evalcore.cli.score._sample_files import SampleFile, column_check, parse_check
    from evalcore.metrics.text.judges import judge_setting
    from evalcore.metrics.text.suite import PromptTally, diversity_results, prompt_tallies, rate_results
    from evalcore.protocol import condition_settings

    drawing = given_options(drawing)
    if drawing and conditions["sampling"]:
        raise EvalcoreError(
            "--draw records its own settings. Give --temperature and the like, not --sampling."
        )
    check_destination(per_prompt, file)
    table, scorer = SampleFile(file, columns), judge_setting(judge, rubric)
    with progress_bars() as progress:
        chosen = [parse_check(text, table, scorer=scorer, progress=progress) for text in checks]
        if drawing:
            samples = drawn_samples(
                table, scoring, system_prompt=conditions["prompt"], progress=progress, **drawing
            )
            samples.conditions |= condition_settings(retrieval=conditions["retrieval"])
            scoring = replace(scoring, model=None)
        else:
            scoring = table.named(scoring)
            samples = table.samples(dataset=scoring.dataset, **conditions)
            chosen = chosen or [column_check(table, name, scorer=scorer) for name in table.behaviours()]
        if not chosen and samples.outputs is None:
            raise table.table.error(
                f"has no true/false column and no output. Its columns are {table.table.listed_names}"
            )
        checked = [check(samples) for check in chosen]
        results = rate_results(checked, **rating)
        if diversity or not chosen:
            results += diversity_results(samples, progress=progress)
    if per_prompt:
        write_rows(per_prompt, PromptTally._fields, prompt_tallies(checked))
    scoring.finish(results)
