"""A judge's verdicts in one spelling, and the agreement of two lists of them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from evalcore.arrays import Floats, Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.clusters import jackknife_error
from evalcore.metrics.entries import is_absent
from evalcore.metrics.estimates import Estimate, t_95
from evalcore.metrics.samples import first_seen_codes
from evalcore.metrics.text.words import folded

Verdicts = Sequence[str | None]

OTHER_SIDE = {"A": "B", "B": "A", "tie": "tie", None: None}

_SIDES = {"A": "a first 1 left", "B": "b second 2 right", "tie": "tie tied draw equal both neither same"}
_CHOICES = {word: side for side, spellings in _SIDES.items() for word in spellings.split()}
_ANSWERS = dict.fromkeys(["true", "yes", "1"], "yes") | dict.fromkeys(["false", "no", "0"], "no")
_DECORATION = re.compile(r"^\W*(?:(?:answer|response|model|assistant|option|output)[\W_]*)?|(?<!\W)\W+$")


class NotAChoiceError(EvalcoreError):
    """A verdict on two answers that names neither. It keeps its place, so that a file's row can be named."""

    def __init__(self, label: str, column: str, index: int) -> None:
        self.cause, self.column, self.index = f"{label!r:.60} is not A, B or tie", column, index
        super().__init__(f"{column}, item {index + 1}: {self.cause}.")


def as_label(verdict: object) -> str | None:
    """A verdict without its case, spacing and full stop, or None if there is none. 4.0 is "4"."""
    verdict = verdict.tolist() if hasattr(verdict, "tolist") else verdict
    if is_absent(verdict):
        return None
    text = " ".join(folded(str(verdict)).split()).removesuffix(".")
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text) or None


def as_choice(label: str) -> str | None:
    """The side that a label names: "A", "B" or "tie", or None if it is none of them.

    >>> [as_choice(label) for label in ("[[b]]", "answer a", "first", "draw", "maybe")]
    ['B', 'A', 'A', 'tie', None]
    """
    return _CHOICES.get(_DECORATION.sub("", label))


def one_spelling(labels: set[str]) -> dict[str, str]:
    """A spelling for each label under which True is "yes", and "first" is "A", where all are of that kind."""
    if labels <= _ANSWERS.keys():
        return _ANSWERS
    choices = {label: choice for label in labels if (choice := as_choice(label))}
    return choices if len(choices) == len(labels) else {label: label for label in labels}


def changed(first: Verdicts, others: Sequence[Verdicts]) -> Floats:
    """Whether any later verdict on an item differs from the first; NaN if there is nothing to compare."""
    return np.array(
        [
            any(later not in (None, verdict) for later in rest) if verdict and any(rest) else np.nan
            for verdict, *rest in zip(first, *others, strict=True)
        ],
        dtype=np.float64,
    )


def cohens_kappa(first: Sequence[str], second: Sequence[str], clusters: Integers) -> Estimate:
    """Agreement beyond chance (Cohen, 1960), with a jackknife interval over the clusters."""
    codes = first_seen_codes([*first, *second]).reshape(2, -1)
    clusters = np.unique(clusters, return_inverse=True)[1]
    kinds, count = int(codes.max()) + 1, int(clusters.max()) + 1
    left, right = (
        sparse.coo_array((np.ones(len(side)), (clusters, side)), shape=(count, kinds)).tocsr()
        for side in codes
    )
    all_left, all_right = (np.bincount(side, minlength=kinds) for side in codes)
    size, agreed, chance = len(first), np.count_nonzero(codes[0] == codes[1]), all_left @ all_right
    if chance == size**2:
        return Estimate(math.nan)
    value = float((size * agreed - chance) / (size**2 - chance))

    sizes = size - np.bincount(clusters)
    agreements = agreed - np.bincount(clusters, codes[0] == codes[1])
    chances = chance - left @ all_right - right @ all_left + (left * right).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = jackknife_error((sizes * agreements - chances) / (sizes**2 - chances))
    # Perfect agreement, or a judge with one verdict, has no spread from which to tell the error.
    if error is None or error < 1e-12:
        return Estimate(value)
    margin = t_95(count - 1) * error
    return Estimate(value, error, max(value - margin, -1), min(value + margin, 1), "jackknife by prompt")
