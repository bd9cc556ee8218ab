"""How far a model's predictions lie from those of a reference, such as the model before quantisation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from evalcore._util.arrays import Floats
from evalcore.errors import NotApplicableError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.likelihood.perplexity import BY_TOKEN, clip_interval
from evalcore.metrics.likelihood.predictions import Predictions, evidence_of, require_predictions, result_of
from evalcore.metrics.likelihood.ranks import Divergence
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Estimator, Metric, Result

KL_DIVERGENCE = Metric(
    "kl_divergence",
    "KL divergence",
    Direction.LOWER,
    Estimator.RATIO,
    protocol=(*BY_TOKEN, "reference"),
    about="How far the predictions are from the reference model's, in nats a token, and not which is right.",
)
TOP_1_AGREEMENT = Metric(
    "top_1_agreement",
    "Top-1 agreement",
    Direction.HIGHER,
    Estimator.RATE,
    protocol=(*BY_TOKEN, "reference"),
    share=True,
    about="How often the likeliest token is also the reference model's, and not how often it is right.",
)

_PERCENTILES = {"min": 0, "0.1%": 0.1, "1%": 1, "5%": 5, "10%": 10, "25%": 25, "median": 50}
_PERCENTILES |= {"75%": 75, "90%": 90, "95%": 95, "99%": 99, "99.9%": 99.9, "max": 100}


def kl_divergence(predictions: Predictions, *, protocol: Mapping[str, SettingLike] | None = None) -> Result:
    """The mean over scored tokens of KL(reference ‖ model), in nats. It needs `score_texts(against=...)`.

    Its details hold the percentiles of that, and of the change in the right token's probability.
    """
    divergence, nll = _divergence_of(predictions, KL_DIVERGENCE), predictions.ranks.nll
    spread = _percentiles(divergence.kl)
    change = np.exp(-nll) - np.exp(-divergence.reference_nll)
    moved, rms = _percentiles(change), float(np.sqrt(change @ change / len(change)))
    impossible = int(np.isinf(divergence.kl).sum())
    with np.errstate(over="ignore"):
        reference_perplexity = float(np.exp(divergence.reference_nll.mean()))
    result = result_of(
        predictions,
        KL_DIVERGENCE,
        evidence_of(predictions, divergence.kl),
        scorer="mean KL(reference ‖ model) by token, in nats",
        settings={"divergence": "KL(reference, model)", "unit": "token"},
        caption=f"{len(nll):,} tokens",
        notes=[f"At {impossible:,} of {len(nll):,} tokens the model rules out what the reference allows."]
        if impossible
        else [],
        details={
            "percentiles": spread,
            "probability_change": {"mean": float(change.mean()), "rms": rms, "percentiles": moved},
            "reference_perplexity": reference_perplexity,
        },
        charts=[
            _chart("KL divergence by token", "nats", spread),
            _chart("Change in the right token's probability", "model − reference", moved),
        ],
    )
    return with_protocol(clip_interval(0.0, result), protocol)


def top_1_agreement(predictions: Predictions, *, protocol: Mapping[str, SettingLike] | None = None) -> Result:
    """The share of scored tokens at which both models' likeliest token is the same one.

    Ties earn what they would on average if one random order of the vocabulary broke them for both models.
    """
    agreement = _divergence_of(predictions, TOP_1_AGREEMENT).agreement
    result = result_of(
        predictions,
        TOP_1_AGREEMENT,
        evidence_of(predictions, agreement),
        scorer="same top token, ties shared",
        settings={"agreement": "top 1"},
    )
    caption = f"{round(agreement.sum(), 1):,.10g} of {len(agreement):,}"
    return with_protocol(replace(result, caption=caption), protocol)


def _divergence_of(predictions: Predictions, metric: Metric) -> Divergence:
    if (divergence := require_predictions(predictions).divergence) is None:
        raise NotApplicableError(
            f"{metric.label} needs a reference model. Make the predictions with score_texts(against=...)."
        )
    _ = predictions.scored  # which refuses an empty shard
    return divergence


def _percentiles(values: Floats) -> dict[str, float]:
    """Interpolated, as llama.cpp's are, unless there is an infinity to interpolate with."""
    ranks = list(_PERCENTILES.values())
    found = np.percentile(values, ranks, method="linear" if np.isfinite(values).all() else "nearest")
    return dict(zip(_PERCENTILES, found.tolist(), strict=True))


def _chart(title: str, unit: str, percentiles: Mapping[str, float]) -> Chart:
    shown = {name: value for name, value in percentiles.items() if np.isfinite(value)}
    return Chart("bars", title, "percentile", unit, list(shown), list(shown.values()))
