"""Calibration error: how far confidence is from accuracy."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from evalcore.errors import require_count
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.likelihood.perplexity import BY_TOKEN
from evalcore.metrics.likelihood.predictions import Predictions, evidence_of, require_ranks, result_of
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Metric, Result
from evalcore.stats.estimators import absolute_gap_bias

CALIBRATION_ERROR = Metric(
    "calibration_error",
    "Calibration error",
    Direction.LOWER,
    protocol=BY_TOKEN,
    share=True,
    about="The mean gap between confidence and accuracy. It is inflated by few examples, and a model that "
    "always predicts the base rate scores 0.",
)
# A confidence of 0.7 may arrive as 0.7000000001, and belongs in the bin that ends at 0.7.
_ROUNDING = 1e-6


def calibration_error(
    predictions: Predictions, *, bins: int = 15, protocol: Mapping[str, SettingLike] | None = None
) -> Result:
    """The expected calibration error of the top prediction: Σ |correct − confidence| by bin, over n.

    Bins are of equal width, and include their upper edge. `details["bins"]` is the reliability diagram.

    >>> sure = Predictions.from_probs([[0.9, 0.1]] * 4, [0, 0, 0, 1])
    >>> round(calibration_error(sure).value, 12)
    0.15
    """
    bins = require_count(bins, name="bins")
    ranks = require_ranks(predictions, "Calibration error").ranks
    correct, confidence = ranks.within_top(1), ranks.confidence
    edges, bin_of = np.unique(np.ceil(confidence * bins - _ROUNDING).clip(1, bins), return_inverse=True)
    sizes = np.bincount(bin_of)
    accuracies, confidences = (np.bincount(bin_of, values) / sizes for values in (correct, confidence))
    gaps = sizes * (accuracies - confidences)
    stated, reached = confidences.tolist(), accuracies.tolist()
    diagram = [
        {"low": (edge - 1) / bins, "high": edge / bins, "n": size, "confidence": said, "accuracy": seen}
        for edge, size, said, seen in zip(edges.tolist(), sizes.tolist(), stated, reached, strict=True)
    ]
    result = result_of(
        predictions,
        CALIBRATION_ERROR,
        # Signed by the side on which its bin errs, each position's own gap is its share of the error.
        evidence_of(predictions, np.sign(gaps)[bin_of] * (correct - confidence)),
        scorer=f"{bins} equal bins of confidence",
        settings={"bins": bins},
        caption=f"{'under' if gaps.sum() > 0 else 'over'}confident by {abs(gaps.sum()) / len(correct):.1%}",
        details={"bins": diagram},
        charts=[
            Chart("line", "Reliability", "Confidence", "Accuracy", stated, reached, stated, "Calibrated")
        ],
    )
    if result.low is None or result.high is None:
        return with_protocol(result, protocol)
    noise = np.sqrt(np.bincount(bin_of, (correct - confidence) ** 2))
    low = result.low - absolute_gap_bias(gaps, noise) / len(correct)
    method = f"{result.method}, reaching lower by what noise adds"
    result = replace(result, low=max(low, 0.0), high=min(result.high, 1.0), method=method)
    return with_protocol(result, protocol)
