"""Values from JSON that other programs wrote. What is absent, or of another type, reads as empty."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from evalcore._util.text import encodable
from evalcore.inputs.tables.cells import as_text

Json = dict[str, Any]


def mapping(value: object, *keys: str) -> Json:
    """The object found by following `keys`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def sequence(value: object) -> list[Any]:
    """A list, or a single value as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


def mappings(value: object) -> list[Json]:
    return [item for item in sequence(value) if isinstance(item, dict)]


def text(value: object) -> str:
    return encodable(as_text(value))


def number(value: object) -> float | None:
    """A number, also where NumPy's types made it a string. "N/A" is None."""
    if isinstance(value, int | float | str):
        with suppress(ValueError, OverflowError):
            return float(value)
    return None


def count(value: object) -> int | None:
    found = number(value)
    return int(found) if found is not None and 0 <= found < 2**53 and found.is_integer() else None


def finite(value: object) -> float | None:
    found = number(value)
    return found if found is not None and math.isfinite(found) else None


def picked(values: Mapping[str, Any], names: Iterable[str]) -> Json:
    """Those of `names` that are set. Versions differ in whether they write the ones that are not."""
    return {name: values[name] for name in names if values.get(name) not in (None, "", [], {})}
