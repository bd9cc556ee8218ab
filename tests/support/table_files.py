"""One table saved in each of the ways that people and their programs save it."""

import csv
import gzip
import io
import json

import openpyxl
import pandas as pd


def delimited(columns, *, separator=",", line_end="\n", **options):
    text = io.StringIO()
    # With a line end of LF alone, older versions of the csv module leave a CR in a cell unquoted.
    has_return = any("\r" in str(cell) for cells in columns.values() for cell in cells)
    options = {"quoting": csv.QUOTE_ALL} if has_return else options
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, **options)
    writer.writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def workbook(rows):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(saved)
    return saved.getvalue()


def frame(columns):
    return pd.DataFrame(columns)


#: Each holds any text exactly.
EXACT = {
    "csv": lambda c: delimited(c).encode(),
    "csv, all quoted": lambda c: delimited(c, quoting=csv.QUOTE_ALL).encode(),
    "csv, BOM and CRLF": lambda c: delimited(c, line_end="\r\n").encode("utf-8-sig"),
    "csv, semicolons": lambda c: delimited(c, separator=";").encode(),
    "csv, gzip": lambda c: gzip.compress(delimited(c).encode(), mtime=0),
    "tsv, UTF-16": lambda c: delimited(c, separator="\t", line_end="\r\n").encode("utf-16"),
    "json": lambda c: json.dumps(records(c), indent=1).encode(),
    "json, columns": lambda c: json.dumps(c).encode(),
    "json lines": lambda c: "\n".join(json.dumps(r, ensure_ascii=False) for r in records(c)).encode(),
    "parquet": lambda c: frame(c).to_parquet(),
}
SAVED = EXACT | {
    "csv, Windows-1252": lambda c: delimited(c).encode("cp1252"),
    "csv, UTF-16 without a mark": lambda c: delimited(c).encode("utf-16-be"),
    "csv, CR": lambda c: delimited(c, line_end="\r", quoting=csv.QUOTE_ALL).encode(),
    "csv, title and empty rows": lambda c: f"Results, May\n,,,\n\n{delimited(c)},,,\n\n".encode(),
    "csv, sep line": lambda c: f"sep=;\n{delimited(c, separator=';')}".encode(),
    "csv, pandas index": lambda c: frame(c).to_csv().encode(),
    "csv, decimal commas": lambda c: frame(c).to_csv(sep=";", decimal=",", index=False).encode(),
    "json, pandas": lambda c: frame(c).to_json().encode(),
    "json, pandas split": lambda c: frame(c).to_json(orient="split").encode(),
    "json, pandas index": lambda c: frame(c).to_json(orient="index").encode(),
    "json, wrapped": lambda c: json.dumps({"version": 1, "rows": records(c)}).encode(),
    "parquet, gzip": lambda c: gzip.compress(frame(c).to_parquet(), mtime=0),
    "xlsx": lambda c: workbook([list(c), *zip(*c.values(), strict=True)]),
    "xlsx, title and margin": lambda c: workbook(
        [["Results"], [], [None, *c], *([None, *row] for row in zip(*c.values(), strict=True))]
    ),
}
