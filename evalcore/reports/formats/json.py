"""Strict JSON, with every digit."""

from evalcore.reports.formats import Format
from evalcore.reports.records import dump_document
from evalcore.reports.table.layout import Layout
from evalcore.run import first_run


def render_json(layout: Layout) -> str:
    return dump_document(_table_record(layout)) + "\n"


def _table_record(layout: Layout) -> dict[str, object]:
    """`cells` holds the candidates' results, and `baseline_results` what they were compared with."""
    cells = list(layout.every_cell())
    return {
        "baseline": first_run(str(layout.runs[0].reference)),
        "baseline_name": layout.runs[0].title,
        "family_size": layout.family_size,
        "candidates": [
            {"name": run.title, "detail": run.detail, "reference": run.reference} for run in layout.runs
        ],
        "columns": [
            {**metric.key._asdict(), "signature": metric.signature} for metric in layout.metrics if metric.key
        ],
        "baseline_results": [cell.record | {"best": cell.best} for cell in cells if cell.verdict is None],
        "cells": [
            cell.record | {"best": cell.best, "column": cell.key._asdict(), "footnote": cell.footnote}
            for cell in cells
            if cell.verdict is not None
        ],
        "footnotes": layout.footnotes,
    }


FORMAT = Format("JSON", ".json", "application/json", render_json)
