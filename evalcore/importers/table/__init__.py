"""A table of results as people keep it in a spreadsheet: long, wide, or with a column for each model."""

from evalcore.errors import EvalcoreError
from evalcore.importers.files import ResultsFile
from evalcore.importers.table.layout import TableSchema
from evalcore.importers.table.runs import TableResult, distinct_results, gather_runs, table_results
from evalcore.inputs.files import logger
from evalcore.inputs.tables.reading import read_sheets
from evalcore.inputs.tables.table import Table
from evalcore.run import Run

#: Nearly any file can be read as a table of some kind, so the other formats are tried first.
LAST_RESORT = True


def read(file: ResultsFile) -> list[Run]:
    """A workbook's sheets are read together. Those that hold no results, such as notes, are left out."""
    sheets = read_sheets(file.path)
    # Any JSON object reads as a table, so a model's configuration must not pass for its results.
    doubtful = isinstance(file.json, dict) and (len(sheets[0]) == 1 or sheets[0].is_nested)
    schemas = [
        schema for sheet in sheets if (schema := TableSchema.of(sheet, file.columns, doubtful=doubtful))
    ]
    several = len(schemas) > 1
    entries = distinct_results(e for schema in schemas for e in table_results(schema, one_of_several=several))
    if not entries:
        raise EvalcoreError(
            f"{file.path}: is not from lm-eval or Inspect, nor a table of results, which needs the columns "
            "'metric' and 'value', or 'model' and a column of numbers for each metric. "
            f"It has {sheets[0].listed_names}. Name others with --column, as in --column model=Net."
        )
    for sheet in sheets:
        _warn_of_unused_rows(sheet, entries)
    return gather_runs(entries, file)


def _warn_of_unused_rows(sheet: Table, entries: list[TableResult]) -> None:
    used = {entry.row for entry in entries if entry.table is sheet}
    if not used:
        logger.warning(f"{sheet.path}: left out sheet {sheet.sheet!r}, which holds no new results.")
    elif rows := [row for row in range(len(sheet)) if row not in used]:
        first = [sheet.values(name)[rows[0]] for name in sheet.names]
        sheet.warn_left_out(sheet.row_numbers[rows].tolist(), "no value, or a duplicate", first)
