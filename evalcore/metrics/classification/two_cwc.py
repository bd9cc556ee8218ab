"""2CWC: "confident when correct, correct when confident, safe when incorrect"."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Floats
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.likelihood.perplexity import BY_TOKEN
from evalcore.metrics.likelihood.predictions import Predictions, evidence_of, require_ranks, result_of
from evalcore.metrics.likelihood.ranks import Ranks
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Estimator, Metric, Result
from evalcore.stats.estimators import exp_or_infinity

TWO_CWC = Metric(
    "two_cwc",
    "2CWC",
    Direction.NONE,
    Estimator.EXP_RATIO,
    protocol=BY_TOKEN,
    about="Perplexity over the most that a well-behaved model of this accuracy would have; at most 1 passes. "
    "It does not rank: a model that is always wrong can pass.",
)
# Probabilities come back from their logarithms a few digits short, and exactly 0.85 should count.
ROUNDING_MARGIN = 1 - 1e-6


@dataclass(frozen=True, slots=True)
class _Thresholds:
    first: float
    second: float
    second_share: float
    rest: float

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value <= 1:
                raise EvalcoreError(
                    f"The 2CWC threshold {name} must be above 0 and at most 1, but got {value!r}."
                )

    def bound(self, accuracy: float, labels: int) -> float:
        if labels < 2:
            raise EvalcoreError("2CWC needs at least two labels.")
        second = self.second_share if labels > 2 else 1.0
        return float(
            self.first**-accuracy
            * self.second ** -(second * (1 - accuracy))
            * (self.rest / max(labels - 2, 1)) ** -((1 - second) * (1 - accuracy))
        )


class _Criterion(NamedTuple):
    name: str
    reached: float
    wanted: float


def two_cwc_bound(
    accuracy: float,
    labels: int,
    *,
    first: float = 0.85,
    second: float = 0.3,
    second_share: float = 0.75,
    rest: float = 0.1,
) -> float:
    """The highest perplexity that a model of this accuracy can have while it meets the thresholds.

    >>> round(two_cwc_bound(0.68, 1000), 12)
    3.114701791657
    """
    if not 0 <= accuracy <= 1:
        raise EvalcoreError(f"accuracy is a share from 0 to 1, but got {accuracy!r}.")
    return _Thresholds(first, second, second_share, rest).bound(accuracy, labels)


def two_cwc(
    predictions: Predictions,
    *,
    first: float = 0.85,
    second: float = 0.3,
    second_share: float = 0.75,
    rest: float = 0.1,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """Perplexity ÷ the bound for the model's own accuracy. At most 1 passes.

    `details` holds the bound, the three rates in the name, and each criterion beside what it asks for.

    Args:
        first: The probability that the true label should have when it ranks first.
        second: The probability that it should have when it ranks second.
        second_share: The share of errors in which it should rank second.
        rest: The probability that the labels below second place should have between them.
    """
    thresholds = _Thresholds(first, second, second_share, rest)
    ranks, labels = require_ranks(predictions, "2CWC").ranks, predictions.setup.label_count
    correct = ranks.within_top(1)
    # The bound's logarithm is linear in accuracy, so each example has a share of it.
    when_wrong, when_right = (math.log(thresholds.bound(accuracy, labels)) for accuracy in (0, 1))
    columns = evidence_of(predictions, ranks.nll - when_right * correct - when_wrong * (1 - correct))
    accuracy = math.fsum(correct) / len(correct)
    criteria = _criteria(ranks, thresholds, labels)
    failed = [criterion for criterion in criteria if criterion.reached < criterion.wanted * ROUNDING_MARGIN]
    bound = thresholds.bound(accuracy, labels)
    perplexity = exp_or_infinity(math.fsum(ranks.nll) / len(correct))
    rates = _rates(ranks, thresholds)
    names, reached, wanted = zip(*criteria, strict=True)
    result = result_of(
        predictions,
        TWO_CWC,
        columns,
        scorer=f"first {first:g}, second {second:g} in {second_share:.0%} of errors, rest {rest:g}",
        settings=asdict(thresholds),
        charts=[
            Chart(
                "bars",
                "Perplexity against its 2CWC bound",
                "",
                "Perplexity",
                ["perplexity"],
                [perplexity],
                [bound],
                "Bound",
            ),
            Chart("bars", "The 2CWC criteria", "", "Reached", names, reached, wanted, "Wanted"),
        ],
        notes=[
            ", ".join(
                f"{name.replace('_', ' ')} {rate:.1%}" for name, rate in rates.items() if rate is not None
            ).capitalize()
            + ".",
            *(
                f"Falls short on the {name}: {value:.3g}, where {least:.3g} is wanted."
                for name, value, least in failed
            ),
        ],
    )
    passes = result.value <= 1 + 1e-12
    details = {
        **result.details,
        "passes": passes,
        "perplexity": perplexity,
        "bound": bound,
        "accuracy": accuracy,
        **rates,
        "criteria": [criterion._asdict() for criterion in criteria],
        "failed": [criterion.name for criterion in failed],
    }
    result = replace(
        result, caption=f"{'passes' if passes else 'fails'} at {accuracy:.1%} accuracy", details=details
    )
    return with_protocol(result, protocol)


def _rates(ranks: Ranks, thresholds: _Thresholds) -> dict[str, float | None]:
    correct, probability = ranks.within_top(1), np.exp(-ranks.nll)
    safe = (ranks.within_top(2) - correct) * (probability >= thresholds.second * ROUNDING_MARGIN)
    errors = (1 - correct).sum()
    return {
        "confident_when_correct": _mean(
            (probability >= thresholds.first * ROUNDING_MARGIN).astype(float), correct
        ),
        "correct_when_confident": _mean(
            correct, (ranks.confidence >= thresholds.first * ROUNDING_MARGIN).astype(float)
        ),
        "safe_when_incorrect": float(safe.sum() / errors) if errors else None,
    }


def _criteria(ranks: Ranks, thresholds: _Thresholds, labels: int) -> list[_Criterion]:
    """Probabilities are geometric means, which the bound limits. A case that never arose is left out."""
    first, top_two = ranks.within_top(1), ranks.within_top(2)

    def probability(weights: Floats) -> float | None:
        loss = _mean(ranks.nll, weights)
        return None if loss is None else math.exp(-loss)

    errors = (1 - first).sum()
    measured = [
        ("probability when first", probability(first), thresholds.first),
        (
            "share of errors in second place",
            (top_two - first).sum() / errors if errors else None,
            thresholds.second_share,
        ),
        ("probability when second", probability(top_two - first), thresholds.second),
        ("probability when lower", probability(1 - top_two), thresholds.rest / max(labels - 2, 1)),
    ]
    return [
        _Criterion(name, float(reached), wanted) for name, reached, wanted in measured if reached is not None
    ]


def _mean(values: Floats, weights: Floats) -> float | None:
    counted = weights > 0
    return float(np.average(values[counted], weights=weights[counted])) if counted.any() else None
