"""JSON that any parser accepts."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

SCHEMA_VERSION = 1


def dump_document(document: Mapping[str, object]) -> str:
    """A versioned document, in which a number that is not finite is "NaN", "Infinity" or "-Infinity"."""
    return json.dumps(_strict({"schema_version": SCHEMA_VERSION, **document}), indent=2, allow_nan=False)


def spelled(value: float) -> float | str:
    """A number, or its name if it is not finite."""
    return float(value) if math.isfinite(value) else json.dumps(value)


def _strict(value: object) -> object:
    if isinstance(value, float):
        return spelled(value)
    if isinstance(value, Mapping):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return _strict(value.tolist()) if hasattr(value, "tolist") else value
