"""`evalcore score rag`"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalcore._util.text import listed
from evalcore.cli._options import PATH, encoding_option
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

if TYPE_CHECKING:
    from evalcore.models.suites.sample_files import SampleFile

_SPELLINGS = {
    "retrieved": ("retrieved", "retrieved_ids", "retrieved_passages", "retrieved_context_ids"),
    "gold": ("gold", "gold_ids", "gold_id", "gold_passages", "relevant_ids", "reference_context_ids"),
    "cited": ("cited", "cited_ids", "citations"),
    "supported": ("supported", "supports", "support"),
    "correct": ("correct", "answer_correct", "is_correct"),
}


@click.command("rag")
@click.argument("file", type=PATH)
@click.option(
    "--check",
    help="What makes an answer right, as in `score samples`.  [default: a `correct` column, or contains]",
)
@click.option("--supports", metavar="FILE.py:FUNCTION", help="supports(source, answer) judges each citation.")
@click.option("--passages", type=PATH, help="A table with `id` and `text`, for --supports.")
@click.option("--all-gold", is_flag=True, help="Every gold passage must be retrieved, not just one.")
@judge_option
@rubric_option
@condition_options
@column_options(
    retrieved="The ids of the passages retrieved, or true/false.  [default: retrieved]",
    gold="The ids of the passages with the evidence.  [default: gold]",
    cited="The ids of the passages cited.  [default: cited]",
    supported="True or false for each citation.  [default: supported]",
    **SAMPLE_COLUMNS,
)
@encoding_option
@scoring_options
def command(
    scoring: Scoring,
    file: Path,
    check: str | None,
    supports: str | None,
    passages: Path | None,
    all_gold: bool,
    judge: str | None,
    rubric: str | None,
    conditions: dict[str, Any],
    columns: dict[str, str | None],
) -> None:
    """Measure retrieval, answers and citations apart, and say where failures arise.

    FILE is a table with a row an answer: `prompt_id`, `retrieved`, `gold`, and `output` with `expected` or a
    true/false `correct`. `cited` is optional. Several ids are a list, or are separated by | ; or a comma.
    """
    from evalcore.metrics.text.judges import judge_setting
    from evalcore.metrics.text.rag import rag
    from evalcore.models.callables import import_callable
    from evalcore.models.suites.checks import column_check, parse_check
    from evalcore.models.suites.sample_files import SampleFile

    if passages and not supports:
        raise click.UsageError("--passages goes with --supports.")
    table, scorer = SampleFile(file, columns, _SPELLINGS), judge_setting(judge, rubric)
    scoring = scoring.named_by(table)
    samples = table.samples(dataset=scoring.dataset, **conditions)
    with progress_bars() as progress:
        if check is None and "correct" in table.columns:
            correct = column_check(table, table.columns["correct"], scorer=scorer)
        else:
            correct = parse_check(check or "contains", table, scorer=scorer)
        findings = rag(
            correct(samples, progress),
            retrieved=_retrieved(table, judged=bool(supports)),
            gold=_ids(table, "gold"),
            cited=_ids(table, "cited"),
            supports=import_callable(supports) if supports else _support_labels(table),
            passages=_passages(passages) if passages else None,
            all_gold=all_gold,
            scorer=scorer,
            progress=progress,
        )
    scoring.finish(list(findings))


def _passages(path: Path) -> dict[object, str]:
    from evalcore.inputs.files import logger
    from evalcore.inputs.texts import read_documents

    documents = read_documents(path, id_column="id")
    texts: dict[object, str] = dict(documents)
    if replaced := [repr(id_) for id_, text in documents if text != texts[id_]]:
        logger.warning(f"{path}: left out all but the last row with the id {listed(replaced)}.")
    return texts


def _ids(file: SampleFile, role: str) -> list[list[str]] | None:
    if role not in file.columns:
        return None
    # pandas writes the id 7 as 7.0 in a column that has an empty cell.
    lists = file.table.lists(file.columns[role])
    return [[re.sub(r"^(\d+)\.0$", r"\1", entry) for entry in entries] for entries in lists]


def _retrieved(file: SampleFile, *, judged: bool) -> Any:
    """Passage ids; or, where nothing could judge those, whether the evidence was retrieved."""
    column = file.require("retrieved")
    if file.table.is_flags(column) and not ("gold" in file.columns and file.table.is_numbers(column)):
        return [None if flag != flag else bool(flag) for flag in file.table.flags(column)]
    if not judged:
        file.require("gold")
    return _ids(file, "retrieved")


def _support_labels(file: SampleFile) -> Any:
    from evalcore.inputs.tables import cells

    if (column := file.columns.get("supported")) is None:
        return None
    labels: list[Any] = []
    for row, entries in enumerate(file.table.lists(column)):
        try:
            flags = [cells.flag(entry) for entry in entries]
        except cells.CellError as error:
            raise file.table.error(f"a label {error}", row=row, column=column) from None
        labels.append(flags if len(flags) > 1 else flags[0] if flags else None)
    return labels
