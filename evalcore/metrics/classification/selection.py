"""Selecting examples by their top k labels, for a model that is reliable without being confident."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from evalcore._util.text import listed
from evalcore.errors import EvalcoreError, require_count
from evalcore.metrics.estimates import all_with_protocol
from evalcore.metrics.likelihood.predictions import Predictions, evidence_of, require_classifier, result_of
from evalcore.metrics.likelihood.sums import sum_columns
from evalcore.protocol import SettingLike, digest
from evalcore.result import Direction, Estimator, Metric, Result

SELECTION_PRECISION = Metric(
    "selection_precision",
    "Selection precision",
    Direction.HIGHER,
    Estimator.RATE,
    protocol=("masking",),
    share=True,
    about="Of the examples whose top labels were all chosen ones, the share that truly have a chosen label. "
    "It says nothing of those left behind.",
)
SELECTION_YIELD = Metric(
    "selection_yield",
    "Selection yield",
    Direction.NONE,
    Estimator.RATE,
    protocol=("masking",),
    share=True,
    about="The share of all examples that are selected. More is better only while the precision holds.",
)


class Selection(NamedTuple):
    """How pure the selected examples are, and how many of all examples they are."""

    precision: Result
    selected: Result


def selection(
    predictions: Predictions, *, k: int, protocol: Mapping[str, SettingLike] | None = None
) -> Selection:
    """Select the examples whose top `k` labels are all among the predictions' `chosen` labels.

    An example is not selected if a label that was not chosen ties for one of those places.

    >>> probs, labels = [[0.4, 0.4, 0.2], [0.5, 0.2, 0.3]], ["cat", "dog", "car"]
    >>> pets = Predictions.from_probs(probs, ["dog", "car"], labels=labels, chosen=["cat", "dog"])
    >>> [result.value for result in selection(pets, k=2)]
    [1.0, 0.5]
    """
    k, chosen = require_count(k, name="k"), require_classifier(predictions, "selection").setup.chosen
    if not chosen:
        raise EvalcoreError("selection needs the chosen labels: pass chosen= when you make the predictions.")
    if k > len(chosen):
        raise EvalcoreError(f"The top {k} labels can never all be among {len(chosen)} chosen ones.")
    scored = predictions.scored
    selected = (predictions.ranks.chosen_lead >= k).astype(float)
    belongs = np.isin(predictions.setup.label_names(), chosen)[scored.targets]
    right, count = selected * belongs, int(selected.sum())
    scorer = f"top {k} among {listed(chosen)}"
    settings = {"k": k, "chosen": digest("\0".join(chosen))}
    columns = evidence_of(predictions, selected)
    precision = result_of(
        predictions,
        SELECTION_PRECISION,
        columns | sum_columns(right, selected, scored.counts),
        scorer=scorer,
        settings=settings,
        caption=f"{int(right.sum()):,} of {count:,} selected",
        notes=[] if count else ["Nothing was selected, so there is no precision."],
    )
    share = result_of(
        predictions,
        SELECTION_YIELD,
        columns,
        scorer=scorer,
        settings=settings,
        caption=f"{count:,} of {len(selected):,}",
        details={"recall": float(right.sum() / belongs.sum()) if belongs.any() else None},
    )
    return Selection(*all_with_protocol([precision, share], protocol))
