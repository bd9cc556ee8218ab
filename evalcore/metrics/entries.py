"""A user's lists, with one entry a sample, as plain texts, answers and flags."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.arrays import Floats
from evalcore.errors import EvalcoreError
from evalcore.metrics.examples import as_ids
from evalcore.phrases import encodable

Answers = tuple[str, ...]

SEVERAL = (list, tuple, set, frozenset, np.ndarray)


def as_flags(values: Iterable[object], *, name: str) -> Floats:
    """Yes-or-no values as 1 and 0, with NaN for those that are absent."""
    numeric = isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf"
    if numeric and (np.isin(flags := np.array(values, dtype=np.float64), (0, 1)) | np.isnan(flags)).all():
        return flags
    entries = as_list(values, name=name)
    return np.array([as_flag(entry, name, index) for index, entry in enumerate(entries)], dtype=np.float64)


def as_flag(value: Any, name: str, index: int) -> float:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float) and value in (0, 1):
        return value
    if is_absent(value):
        return np.nan
    raise EvalcoreError(
        f"{name} must be true or false (1 or 0), or None for a failed sample, "
        f"but index {index} holds {value!r:.60}."
    )


def as_list(values: Iterable[object], *, name: str) -> list[Any]:
    """A user's list, array, tensor or Series as a list of plain values."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise EvalcoreError(f"{name} needs one entry a sample, but got one {type(values).__name__}.")
    return list(values.tolist() if hasattr(values, "tolist") else values)


def as_texts(values: Iterable[object], *, name: str) -> list[str | None]:
    """A user's texts, with None for those that are absent. A number stands for its digits."""
    return [
        value if isinstance(value, str) else _as_text(value, name) for value in as_list(values, name=name)
    ]


def as_answers(values: Iterable[object], *, name: str = "expected") -> list[Answers]:
    """Each entry as a tuple of trimmed texts, whether it was one text, several or none."""
    lists = (
        [entry]
        if isinstance(entry, str)
        else as_texts(entry if isinstance(entry, SEVERAL) else [entry], name=name)
        for entry in as_list(values, name=name)
    )
    return [tuple(trimmed(text) for text in texts if text and not text.isspace()) for texts in lists]


def trimmed(text: str) -> str:
    """A text without the space around it, and with one spelling of each accented letter."""
    return unicodedata.normalize("NFC", text.strip())


def is_absent(value: object) -> bool:
    """Whether a value is None, NaN or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)


def text_array(texts: Sequence[str | None]) -> pa.Array:
    """Texts for the evidence. Half an emoji, as a cut-off sample can end in, has no UTF-8 form."""
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeEncodeError:
        return text_array([text and encodable(text) for text in texts])


def _as_text(value: object, name: str) -> str | None:
    if is_absent(value):
        return None
    if not isinstance(value, int | float | np.number):
        raise EvalcoreError(f"{name} should hold text, but holds a {type(value).__name__}: {value!r:.60}.")
    return as_ids([value], name=name)[0]
