"""A table of results as people keep it in a spreadsheet: long, wide, or with a column for each model."""

from evalcore.errors import EvalcoreError
from evalcore.importers.files import ResultsFile
from evalcore.importers.table.layout import TableSchema
from evalcore.importers.table.runs import gather_runs, table_entries
from evalcore.inputs.tables.reading import read_sheets
from evalcore.run import Run

#: Nearly any file can be read as a table of some kind, so the other formats are tried first.
LAST_RESORT = True


def read(file: ResultsFile) -> list[Run]:
    """A workbook's sheets are read together. Those that hold no results, such as notes, are passed over."""
    sheets = read_sheets(file.path)
    # Any JSON object reads as a table, so a model's configuration must not pass for its results.
    doubtful = isinstance(file.json, dict) and (len(sheets[0]) == 1 or sheets[0].is_nested)
    layouts = [
        layout for sheet in sheets if (layout := TableSchema.of(sheet, file.columns, doubtful=doubtful))
    ]
    entries = [
        entry for layout in layouts for entry in table_entries(layout, one_of_several=len(layouts) > 1)
    ]
    if not entries:
        raise EvalcoreError(
            f"{file.path}: is not from lm-eval or Inspect, nor a table of results, which needs the columns "
            "'metric' and 'value', or 'model' and a column of numbers for each metric. "
            f"It has {sheets[0].listed_names}. Name others with --column, as in --column model=Net."
        )
    return gather_runs(entries, file)
