"""A table as one flat row a result, for spreadsheets."""

from __future__ import annotations

from evalcore.reports.layout import Cell, Layout
from evalcore.reports.plain import visible

Field = str | float | None

_IDENTITY = ("run", "run_id", "dataset", "metric", "variant", "step")
_TEST = ("outcome", "delta", "low", "high", "p_value")
_BRIDGE = ("label", "n", "value", "baseline_value", *_TEST)
COLUMNS = (
    *_IDENTITY,
    *("value", "value_stderr", "value_low", "value_high", "seed_spread", "n", "verdict", "reason"),
    *_TEST,
    *("adjusted_p_value", "method", "detectable", "examples_needed", "best"),
    *(f"bridge_{name}" for name in _BRIDGE),
    *("remedy", "caption", "notes", "signature"),
)


def flat_rows(layout: Layout) -> list[list[Field]]:
    """Each result's fields in the order of COLUMNS, the baseline's first."""
    return [[_plain(fields.get(name)) for name in COLUMNS] for fields in map(_fields, layout.every_cell())]


def _fields(cell: Cell) -> dict[str, object]:
    fields = cell.record | {
        "reason": cell.explanation.reason,
        "best": "yes" if cell.best else None,
        "notes": " ".join(cell.explanation.notes),
    }
    if cell.verdict is None:
        own = {f"value_{name}": fields.pop(name) for name in ("stderr", "low", "high", "method")}
        return fields | own | {"verdict": "baseline"}
    return fields | {f"bridge_{name}": value for name, value in (cell.record["bridge"] or {}).items()}


def _plain(value: object) -> Field:
    if isinstance(value, int | float):
        return value
    return None if value is None or value == "" else visible(str(value))
