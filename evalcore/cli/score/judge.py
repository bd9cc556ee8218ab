"""`evalcore score judge`"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalcore.cli._endpoints import judge_endpoint, judge_endpoint_options
from evalcore.cli._options import PATH, encoding_option
from evalcore.cli._output import progress_bars
from evalcore.cli.score._options import Scoring, column_options, judge_option, rubric_option, scoring_options

if TYPE_CHECKING:
    from evalcore.inputs.tables.roles import ColumnRoles
    from evalcore.metrics.text.judges import JudgeFindings
    from evalcore.models.served.endpoint import Endpoint

_PROBES = ("swapped", "padded", "padded_a", "padded_b", "reworded")
_SPELLINGS = {
    "id": ("id", "item_id", "pair_id"),
    "prompt": ("prompt", "question", "query", "input"),
    "answer": ("answer", "answer_a", "response_a", "output_a", "output", "response"),
    "other": ("answer_b", "response_b", "output_b"),
    "verdict": ("verdict", "judgement", "judgment"),
    "reference": ("reference", "reference_label", "label", "human", "gold"),
    "group": ("group", "prompt_id"),
    **{probe: (probe, f"verdict_{probe}", f"{probe}_verdict") for probe in _PROBES},
}


@click.command("judge")
@click.argument("file", type=PATH)
@click.option("--call", metavar="FILE.py:FUNCTION", help="A judge to probe, in place of a file's verdicts.")
@click.option("--reword", metavar="FILE.py:FUNCTION", help="Says an answer in other words for a probe.")
@judge_option
@rubric_option
@judge_endpoint_options
@click.option("--disagreements", type=PATH, metavar="FILE", help="Write every disagreement to this CSV file.")
@column_options(
    id="The item's id.  [default: id]",
    prompt="[default: prompt]",
    answer="The answer, or the first of two.  [default: answer or answer_a]",
    other="The second answer.  [default: answer_b]",
    verdict="[default: verdict]",
    swapped="The verdict with the answers swapped, as given.  [default: swapped]",
    padded="The verdict after padding.  [default: padded, or padded_a and padded_b]",
    reworded="The verdict after rewording.  [default: reworded]",
    reference="The right verdict.  [default: reference]",
)
@encoding_option
@scoring_options
def command(
    scoring: Scoring,
    file: Path,
    call: str | None,
    reword: str | None,
    judge: str | None,
    rubric: str | None,
    judging: dict[str, Any],
    disagreements: Path | None,
    columns: dict[str, str | None],
) -> None:
    """Measure how order, padding and rewording move a judge, and how well it agrees with reference labels.

    FILE has a row an item: the `verdict`, and any of `swapped`, `padded`, `reworded` and `reference`. Of two
    answers, A is always the one that the judge was shown first.

    With --call, FILE has `prompt`, `answer_a` and `answer_b` for judge(prompt, first, second), or `prompt`
    and `answer` for judge(prompt, answer). A served --judge, at --judge-url, takes the same columns. It is
    asked by the --rubric which of two answers is better, or yes or no of one.
    """
    from evalcore.cli.score._listing import check_destination, show_rows, write_rows
    from evalcore.inputs.files import plain_stem
    from evalcore.inputs.tables.reading import read_table
    from evalcore.inputs.tables.roles import ColumnRoles
    from evalcore.metrics.text.agreement import Disagreement

    served = judge_endpoint(judge, judging)
    if reword and not (call or served):
        raise click.UsageError("--reword goes with --call or --judge-url.")
    if served and not rubric:
        raise click.UsageError("--judge-url needs --rubric: a text file that says what to look for.")
    if judge and call:
        raise click.UsageError(
            "--judge names the judge of a file's verdicts. A function is known by its code."
        )
    table = ColumnRoles(read_table(file), columns, _SPELLINGS)
    check_destination(disagreements, file)
    scoring = replace(scoring, model=scoring.model or judge or (call and call.rpartition(":")[2]))
    if probed := served or call:
        findings = _probed(table, probed, reword, rubric, scoring.dataset or plain_stem(file))
    else:
        scoring = scoring.named_by(table)
        findings = _from_verdicts(table, judge or scoring.model, rubric, scoring.dataset)
    if disagreements:
        write_rows(disagreements, Disagreement._fields, findings.disagreements)
    elif not scoring.as_json:
        show_rows("Disagreements", Disagreement._fields, findings.disagreements, option="--disagreements")
    scoring.finish(list(findings))


def _probed(
    file: ColumnRoles, judge: Endpoint | str, reword: str | None, rubric: str | None, dataset: str
) -> JudgeFindings:
    from evalcore.metrics.text.judges import audit_judge
    from evalcore.models.callables import import_callable

    with progress_bars() as progress:
        return audit_judge(
            import_callable(judge) if isinstance(judge, str) else judge,
            prompts=file.table.texts(file.require("prompt")),
            answers=file.table.texts(file.require("answer")),
            others=file.texts("other"),
            reference=file.labels("reference"),
            reword=import_callable(reword) if reword else None,
            ids=file.ids("id"),
            rubric=rubric,
            dataset=dataset,
            progress=progress,
        )


def _from_verdicts(
    file: ColumnRoles, judge: str | None, rubric: str | None, dataset: str | None
) -> JudgeFindings:
    from evalcore.metrics.text.agreement import NotAChoiceError
    from evalcore.metrics.text.judges import audit_verdicts, item_text

    file.require("verdict")
    texts = [column for role in ("prompt", "answer", "other") if (column := file.texts(role))]
    items = [item_text(prompt, answers) for prompt, *answers in zip(*texts, strict=True)]
    try:
        return audit_verdicts(
            file.labels("verdict") or [],
            **{role: file.labels(role) for role in (*_PROBES, "reference")},
            ids=file.ids("id"),
            items=items if "answer" in file.columns else None,
            groups=file.ids("group") or file.texts("prompt"),
            judge=judge,
            rubric=rubric,
            dataset=dataset,
            protocol=None,
        )
    except NotAChoiceError as error:
        raise file.table.error(error.cause, row=error.index, column=file.columns[error.column]) from None
