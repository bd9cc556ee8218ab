"""`evalcore score samples`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from evalcore.cli._endpoints import endpoint_options, judge_endpoint, judge_endpoint_options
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
    help="exact, normalised, contains, contains:PHRASE|PHRASE, regex:PATTERN, json, judge, column:NAME or "
    "python:FILE.py:FUNCTION.  [default: every true/false column]",
)
@click.option(
    "--score",
    "scores",
    metavar="[NAME=]COLUMN",
    multiple=True,
    help="A numeric column to average, or NAME=judge for a served judge's grades.  "
    "[default: those ending in score, reward, grade or rating]",
)
@click.option(
    "--prompts",
    type=PATH,
    metavar="FILE",
    multiple=True,
    help="A table with a row a prompt, or an OpenAI batch's input, to join by id. May be repeated.",
)
@click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="The scores' lowest and highest.")
@click.option("--trusted", metavar="COLUMN", help="Trusted labels for a few rows, which correct the score.")
@click.option("--count-missing-as", type=float, metavar="SCORE", help="The score of an empty cell.")
@click.option("-k", "--k", "ks", type=COUNT, multiple=True, help="Add pass@k and all-k.")
@click.option("--diversity", is_flag=True, help="Add distinct-n, self-BLEU, duplicates and repetition.")
@direction_options("behaviour or score")
@click.option(
    "--count-failed-as",
    type=bool,
    metavar="yes|no",
    help="The outcome of a failed sample.  [default: reported beside the rate]",
)
@click.option("--per-prompt", type=PATH, metavar="FILE", help="Write each prompt's k of n to this CSV file.")
@judge_option
@judge_endpoint_options
@rubric_option
@condition_options
@drawing_options
@endpoint_options
@column_options(**SAMPLE_COLUMNS)
@encoding_option
@scoring_options
def command(
    scoring: Scoring,
    file: Path,
    checks: tuple[str, ...],
    scores: tuple[str, ...],
    prompts: tuple[Path, ...],
    bounds: tuple[float, float] | None,
    trusted: str | None,
    count_missing_as: float | None,
    diversity: bool,
    per_prompt: Path | None,
    judge: str | None,
    rubric: str | None,
    conditions: dict[str, Any],
    judging: dict[str, Any],
    drawing: dict[str, Any],
    serving: dict[str, Any],
    columns: dict[str, str | None],
    **rating: Any,
) -> None:
    """Measure behaviour rates, mean scores, pass@k and diversity.

    FILE is a table with a row a sample: `prompt_id`, and true/false columns, numeric scores or an
    `output` to check. With --draw it has a row a prompt, and the samples come from a Hugging Face model
    or, with --base-url, a served one. It may also be an OpenAI batch's output or EvalPlus's results.
    A column may be a path, such as meta.ok.

    \b
    evalcore score samples results.csv -k 5
    evalcore score samples graded.csv --score grade --bounds 1 10 --judge j3
    evalcore score samples outputs.jsonl --check correct=normalised --check 'refusal=regex:(?i)sorry'
    evalcore score samples prompts.csv --draw 8 --model HuggingFaceTB/SmolLM2-135M-Instruct
    """
    from evalcore.cli.score._listing import check_destination, write_rows
    from evalcore.metrics.text.judges import judge_setting
    from evalcore.metrics.text.suite import PromptTally, diversity_results, prompt_tallies, rate_results
    from evalcore.models.served.usage import usage_results
    from evalcore.models.suites.checks import column_check, parse_check, served_judge
    from evalcore.models.suites.grading import Grades, take_directions
    from evalcore.models.suites.sample_files import SampleFile, score_results
    from evalcore.protocol import condition_settings

    drawing = given_options(drawing, serving)
    asked = served_judge(judge_endpoint(judge, judging), rubric)
    grades = {text: each for text in scores if (each := Grades.parse(text, asked, bounds))}
    scores = tuple(text for text in scores if text not in grades)
    if drawing and conditions["sampling"]:
        raise EvalcoreError(
            "--draw records its own settings. Give --temperature and the like, not --sampling."
        )
    if drawing and scores:
        raise EvalcoreError("--score reads scores from the file, and samples from --draw have none yet.")
    check_destination(per_prompt, file)
    table, scorer = SampleFile(file, columns, prompts=prompts), judge_setting(judge, rubric)
    scored = (
        {} if drawing else table.score_columns(scores, trusted=trusted, by_default=not (checks or grades))
    )
    if not scored and ((bounds and not grades) or trusted or count_missing_as is not None):
        raise EvalcoreError("--bounds, --trusted and --count-missing-as need a score. Name one with --score.")
    with progress_bars() as progress:
        chosen = [parse_check(text, table, scorer=scorer, judge=asked) for text in checks]
        if drawing:
            samples = drawn_samples(
                table, scoring, serving, system_prompt=conditions["prompt"], progress=progress, **drawing
            )
            samples.conditions |= condition_settings(retrieval=conditions["retrieval"])
            source, scoring = None if serving["base_url"] else scoring.model, replace(scoring, model=None)
        else:
            source, scoring = None, scoring.named_by(table)
            samples = table.samples(dataset=scoring.dataset, **conditions)
            if not chosen:
                table.warn_of_unused_numbers()
            chosen = chosen or [column_check(table, name, scorer=scorer) for name in table.behaviours()]
        if not chosen and not scored and samples.outputs is None:
            raise table.table.error(
                f"has no true/false column and no output. Its columns are {table.table.listed_names}. "
                "Name a column of numbers with --score"
            )
        checked = [check(samples, progress) for check in chosen]
        directions = take_directions(rating, [*scored, *(each.name for each in grades.values())])
        tests = {name for name, _ in table.source.tests.values()}.difference(rating["lower"])
        rating["higher"] = [
            *rating["higher"],
            *(each.behaviour for each in checked if each.behaviour in tests),
        ]
        results = rate_results(checked, **rating)
        options = {"scorer": scorer, "bounds": bounds, "count_missing_as": count_missing_as}
        results += score_results(table, scored, samples, directions=directions, **options)
        results += [each.result(samples, directions.get(each.name), progress) for each in grades.values()]
        if diversity or not (chosen or scores or grades or samples.outputs is None):
            results += diversity_results(samples, progress=progress)
    if per_prompt:
        write_rows(per_prompt, PromptTally._fields, prompt_tallies(checked))
    scoring.finish([*results, *usage_results(samples)], source=source)
