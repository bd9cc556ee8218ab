"""A user's scores as floats, with the samples that they belong to, or an error that names the cause."""

import math
import numbers
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from evalcore._util.arrays import Floats, Integers, as_numpy
from evalcore.errors import EvalcoreError
from evalcore.metrics.examples import is_absent
from evalcore.metrics.scores.prompts import BareSamples
from evalcore.metrics.text.samples import Samples, as_list

# The cube of anything larger is no float, and skewness needs it.
MAX_SCORE = 1e100


def read_scores(
    values: Iterable[object],
    *,
    name: str,
    prompt_ids: Iterable[object] | None,
    groups: Iterable[object] | None,
    samples: Samples | None,
) -> tuple[Floats, Samples]:
    """One score a sample, from one entry a sample or from one row of samples a prompt."""
    scores, rows = _flattened(values, name)
    if not len(scores):
        raise EvalcoreError(f"{name} is empty, so there is nothing to measure.")
    return scores, samples_of(len(scores), rows, name, prompt_ids=prompt_ids, groups=groups, samples=samples)


def samples_of(
    count: int,
    rows: Integers | None,
    name: str,
    *,
    prompt_ids: Iterable[object] | None,
    groups: Iterable[object] | None,
    samples: Samples | None,
) -> Samples:
    """Those that were given, or else bare ones. `rows` has the row of each of the `count` in `name`."""
    if samples is None:
        return BareSamples(count if rows is None else int(rows[-1]) + 1, prompt_ids, groups, rows)
    if not isinstance(samples, Samples):
        raise EvalcoreError(f"samples takes an ec.Samples, but got {type(samples).__name__}.")
    if prompt_ids is not None or groups is not None:
        raise EvalcoreError("Samples know their prompts: give prompt_ids and groups to Samples.")
    _require_shape(count, rows, samples, name)
    return samples


def per_sample(values: Iterable[object], samples: Samples, *, name: str) -> Floats:
    """Further numbers, in the shape that the scores had."""
    found, rows = _flattened(values, name)
    _require_shape(len(found), rows, samples, name)
    return found


def _require_shape(count: int, rows: Integers | None, samples: Samples, name: str) -> None:
    samples.require_length(count, name=name)
    if rows is not None and len(
        split := np.flatnonzero((np.diff(rows) == 0) & (np.diff(samples.codes) != 0))
    ):
        raise EvalcoreError(
            f"Row {rows[split[0]]} of {name} spans the samples of several prompts. "
            "Give a row a prompt, or one entry a sample, in the samples' order."
        )


def require_within(scores: Floats, lowest: float, highest: float, *, name: str, meaning: str = "") -> None:
    if len(outside := np.flatnonzero((scores < lowest) | (scores > highest))):
        span = f"from {lowest:g} to {highest:g}" if highest < math.inf else f"at least {lowest:g}"
        raise EvalcoreError(
            f"{name} must be {span}{meaning}, but index {outside[0]} holds {scores[outside[0]]:g}."
        )


def as_number(value: Any) -> float | None:
    """One number in whichever library's type, NaN if it is absent, and None if it is something else."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if is_absent(value):
        return math.nan
    return float(value) if isinstance(value, numbers.Real | Decimal) else None


def _flattened(values: Any, name: str) -> tuple[Floats, Integers | None]:
    """With NaN for what is absent, and the row that each came from if there were rows."""
    rows = None
    if isinstance(values, np.ma.MaskedArray) or hasattr(values, "to_pylist"):
        values = values.tolist()
    array = as_numpy(values) if hasattr(values, "__array__") else None
    if array is not None and array.dtype.kind in "biuf" and array.ndim in (1, 2):
        scores = array.astype(np.float64).ravel()
        rows = np.arange(len(array)).repeat(array.shape[1]) if array.ndim == 2 else None
    else:
        entries = as_list(values if array is None or not array.ndim else array, name=name)
        if entries and all(isinstance(entry, list | tuple) or getattr(entry, "ndim", 0) for entry in entries):
            # An empty row is a prompt that lost all its samples, and must still be counted.
            nested = [list(entry) or [None] for entry in entries]
            rows = np.arange(len(nested)).repeat([len(entry) for entry in nested])
            entries = [score for entry in nested for score in entry]
        if not set(map(type, entries)) <= {float, int, bool, type(None)}:
            entries = [_checked(entry, name, index) for index, entry in enumerate(entries)]
        try:
            scores = np.array(entries, dtype=np.float64)
        except OverflowError:
            raise EvalcoreError(f"{name} must be below {MAX_SCORE:g}, but one is far above.") from None
    if len(huge := np.flatnonzero(np.abs(scores) > MAX_SCORE)):
        raise EvalcoreError(
            f"{name} must be finite, and below {MAX_SCORE:g}, but index {huge[0]} holds {scores[huge[0]]:g}. "
            "Write None for a score that is missing."
        )
    return scores, rows


def _checked(value: object, name: str, index: int) -> float:
    if (number := as_number(value)) is None:
        raise EvalcoreError(
            f"{name} must be numbers, or None where one is missing, but index {index} holds "
            f"{'the text ' * isinstance(value, str)}{value!r:.60}."
        )
    return number
