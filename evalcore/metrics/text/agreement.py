"""A judge's verdicts in one spelling, and how well they match reference labels."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from evalcore._util.arrays import Floats, Integers
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.metrics.examples import is_absent
from evalcore.metrics.text.ngrams import casefold
from evalcore.metrics.text.rates import Outcomes, rate_result
from evalcore.metrics.text.samples import Samples, first_seen_codes, text_array
from evalcore.protocol import Setting
from evalcore.result import Direction, Estimator, Metric, Result
from evalcore.stats.estimators import jackknife_error
from evalcore.stats.intervals import Estimate, bounded_estimate

AGREEMENT = Metric(
    "judge_agreement_rate",
    "Judge: agrees with reference",
    Direction.HIGHER,
    Estimator.RATE,
    share=True,
    about="How often the verdict is the reference label. Chance alone gives a good deal: see kappa.",
)
KAPPA = Metric(
    "judge_kappa",
    "Judge: Cohen's kappa",
    Direction.HIGHER,
    about="Agreement with the reference beyond chance: 1 is perfect, and 0 is what guessing gives. "
    "A near miss counts as any other.",
)

Verdicts = Sequence[str | None]

OTHER_SIDE = {"A": "B", "B": "A", "tie": "tie", None: None}

_SIDES = {"A": "a first 1 left", "B": "b second 2 right", "tie": "tie tied draw equal both neither same"}
_CHOICES = {word: side for side, spellings in _SIDES.items() for word in spellings.split()}
_ANSWERS = dict.fromkeys(["true", "yes", "1"], "yes") | dict.fromkeys(["false", "no", "0"], "no")
_DECORATION = re.compile(r"^\W*(?:(?:answer|response|model|assistant|option|output)[\W_]*)?|(?<!\W)\W+$")


class Disagreement(NamedTuple):
    """An item on which the judge and the reference differ. Without ids, `id` counts from 1."""

    id: str
    verdict: str
    reference: str


def agreement(
    samples: Samples,
    verdicts: Verdicts,
    reference: Verdicts,
    scorer: Setting | None,
    shown: Mapping[str, pa.Array],
    charts: Sequence[Chart],
) -> tuple[Result, Result, list[Disagreement]]:
    """The agreement rate, kappa and the disagreements. `shown` and `charts` join their evidence."""
    key = samples.by_prompt([(label,) if label else () for label in reference], name="reference") or []
    pairs = {
        index: (verdict, label)
        for index, (verdict, label) in enumerate(zip(verdicts, reference, strict=True))
        if verdict and label
    }
    if not pairs:
        raise EvalcoreError(" ".join(["No item has both a verdict and a reference label.", *samples.notes]))
    said, right = zip(*pairs.values(), strict=True)
    uses, due = Counter(said), Counter(right)
    labels = [label for label, _ in (uses + due).most_common(20)]
    usage = Chart(
        "bars",
        "How often each verdict is given",
        "Verdict",
        "Items",
        sorted(labels),
        [uses[label] for label in sorted(labels)],
        [due[label] for label in sorted(labels)],
        "Reference",
    )
    notes = ("The judge and the reference have no label in common.",) if uses.keys().isdisjoint(due) else ()
    agreed = 1 - changed(verdicts, [reference])
    rate = rate_result(
        AGREEMENT,
        Outcomes(samples, agreed, None, scorer, samples.graded_against(key), notes, unit="item"),
        columns={**shown, "expected": text_array([" ".join(label) or None for label in key])},
        charts=[usage, *charts],
    )
    clusters = first_seen_codes(samples.groups)[samples.codes] if samples.groups else samples.codes
    kappa = _cohens_kappa(said, right, clusters[list(pairs)], rate)
    undefined = ("Kappa is undefined: every verdict and reference label is the same.",) * (len(labels) == 1)
    disagreements = [
        Disagreement(samples.ids[index] if samples.ids else str(index + 1), verdict, label)
        for index, (verdict, label) in pairs.items()
        if verdict != label
    ]
    beyond_chance = replace(rate, definition=KAPPA, caption="", notes=undefined, **kappa._asdict())
    return rate, beyond_chance, disagreements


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
    text = " ".join(casefold(str(verdict)).split()).removesuffix(".")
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


def _cohens_kappa(first: Sequence[str], second: Sequence[str], clusters: Integers, rate: Result) -> Estimate:
    """Agreement beyond chance (Cohen, 1960), with a jackknife interval over the clusters.

    A rare label may show no disagreement, so it also holds what the interval of the agreement `rate` implies.
    """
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
    if error is None or rate.low is None or rate.high is None:
        return Estimate(value)
    found = bounded_estimate(value, error, "", lowest=-1, highest=1, units=count)
    low, high = (value + (end - rate.value) / float(1 - chance / size**2) for end in (rate.low, rate.high))
    low, high = max(min(low, found.low or 0.0), -1.0), min(max(high, found.high or 0.0), 1.0)
    return Estimate(value, error, low, high, "jackknife by prompt, and at least the agreement's interval")
