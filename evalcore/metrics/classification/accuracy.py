"""Top-k accuracy."""

from collections.abc import Mapping

from evalcore.errors import require_count
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.likelihood.perplexity import BY_TOKEN
from evalcore.metrics.likelihood.predictions import Predictions, evidence_of, require_ranks, result_of
from evalcore.protocol import SettingLike
from evalcore.result import Direction, Estimator, Metric, Result


def top_k_accuracy(
    predictions: Predictions, *, k: int = 1, protocol: Mapping[str, SettingLike] | None = None
) -> Result:
    """The share of targets that are among the `k` highest scores.

    A tie that straddles the k-th place earns what breaking it at random would earn on average, so the order
    of the labels does not matter, and a constant model gets k / labels.

    >>> top_k_accuracy(Predictions.from_logits([[0, 0, 0, 0], [9, 1, 2, 3]], [2, 0]), k=1).value
    0.625
    """
    k = require_count(k, name="k")
    hits = require_ranks(predictions, "Top-k accuracy").ranks.within_top(k)
    place = "first" if k == 1 else f"in the top {k}"
    metric = Metric(
        f"top_{k}_accuracy",
        f"Top-{k} accuracy",
        Direction.HIGHER,
        Estimator.RATE,
        protocol=BY_TOKEN,
        share=True,
        about=f"How often the target ranked {place}. It ignores how sure the model was.",
    )
    labels = predictions.setup.label_count
    result = result_of(
        predictions,
        metric,
        evidence_of(predictions, hits),
        scorer=f"top {k}, ties shared",
        settings={"k": k},
        caption=f"{round(hits.sum(), 1):,.10g} of {len(hits):,}",
        notes=[f"With {labels:,} labels, every target is in the top {k}."] if k >= labels else [],
    )
    return with_protocol(result, protocol)
