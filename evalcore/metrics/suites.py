"""The metrics that are logged together for a language model, and for a classifier."""

from collections.abc import Iterable
from contextlib import suppress

from evalcore.errors import EvalcoreError
from evalcore.metrics.classification.accuracy import top_k_accuracy
from evalcore.metrics.classification.calibration import calibration_error
from evalcore.metrics.classification.per_class import balanced_accuracy
from evalcore.metrics.classification.two_cwc import two_cwc
from evalcore.metrics.likelihood.divergence import kl_divergence, top_1_agreement
from evalcore.metrics.likelihood.perplexity import bits_per_byte_from, perplexity, word_perplexity
from evalcore.metrics.likelihood.predictions import Predictions, require_classifier
from evalcore.result import Result


def language_metrics(predictions: Predictions, *, top_k: Iterable[int] = ()) -> list[Result]:
    """Perplexity and top-k accuracy, with bits per byte and word perplexity where the text allows them.

    Predictions that were made against a reference model also give KL divergence and top-1 agreement.
    """
    results = [by_token := perplexity(predictions)]
    if by_byte := bits_per_byte_from(by_token):
        results.append(by_byte)
    with suppress(EvalcoreError):
        results.append(word_perplexity(predictions))
    results += _accuracies(predictions, top_k)
    if predictions.divergence:
        results += [kl_divergence(predictions), top_1_agreement(predictions)]
    return results


def classifier_metrics(
    predictions: Predictions, *, top_k: Iterable[int] = (), bins: int = 15
) -> list[Result]:
    """Accuracy, perplexity, 2CWC and calibration."""
    return [
        *_accuracies(require_classifier(predictions, "Scoring a classifier"), top_k),
        balanced_accuracy(predictions),
        perplexity(predictions),
        two_cwc(predictions),
        calibration_error(predictions, bins=bins),
    ]


def _accuracies(predictions: Predictions, top_k: Iterable[int]) -> list[Result]:
    wanted = sorted(set(top_k)) or [k for k in (1, 5) if k < predictions.setup.label_count]
    return [top_k_accuracy(predictions, k=k) for k in wanted]
