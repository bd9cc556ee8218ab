"""Python values to Arrow columns and back, without coercing one type into another."""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from evalcore.phrases import encodable

#: Holds lists, objects and columns of mixed types, each cell as JSON.
MIXED = pa.json_(pa.large_string())

_TYPES = {
    frozenset[type](): pa.null(),
    frozenset([str]): pa.large_string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def to_column(values: Sequence[Any]) -> pa.Array:
    kinds = frozenset(map(type, values)) - {type(None)}
    try:
        if kinds in _TYPES:
            return pa.array(values, _TYPES[kinds])
    except UnicodeEncodeError:
        return to_column([value and encodable(value) for value in values])
    except (OverflowError, pa.ArrowInvalid):
        pass  # Integers too long for Arrow, such as hashes, keep every digit as JSON.
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    texts = [None if value is None else encodable(encode(value)) for value in values]
    return pa.ExtensionArray.from_storage(MIXED, pa.array(texts, pa.large_string()))


def to_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    values: list[Any] = column.to_pylist()
    if column.type == MIXED:
        return [None if text is None else json.loads(text) for text in values]
    return values


def join_columns(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column from its parts, whose types may differ where they come from JSON or a workbook."""
    types = {part.type for part in parts} - {pa.null()} or {pa.null()}
    if len(types) > 1:
        return pa.chunked_array([to_column([value for part in parts for value in to_values(part)])])
    (kind,) = types
    chunks = [chunk for part in parts for chunk in part.chunks]
    return pa.chunked_array([c if c.type == kind else pa.nulls(len(c), kind) for c in chunks], kind)
