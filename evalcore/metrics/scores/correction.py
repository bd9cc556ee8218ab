"""A judge's mean score, corrected by a few trusted labels."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.evidence import Evidence, with_column
from evalcore.metrics.scores.values import per_sample, require_within
from evalcore.metrics.text.rates import refined
from evalcore.metrics.text.samples import Samples
from evalcore.result import Estimator, Result
from evalcore.stats.estimators import Clusters
from evalcore.stats.prediction_powered import MIN_LABELLED, Correction, looks_selected, prediction_powered
from evalcore.stats.scores import Scale


def corrected(
    raw: Result, scores: Floats, trusted: Iterable[object], samples: Samples, scale: Scale
) -> Result:
    """The estimate of the trusted labels' mean over all prompts. `scores` has one a sample."""
    labels = per_sample(trusted, samples, name="trusted")
    if scale.is_bounded:
        require_within(labels, scale.lowest, scale.highest, name="trusted")
    assert raw.evidence is not None
    table, both = raw.evidence.table(), ~np.isnan(scores + labels)
    judged, counts = table["weight"].to_numpy() > 0, samples.sums(both)
    labelled = counts > 0
    units, unit = int(labelled.sum()), "prompt"
    if "cluster" in table.column_names and len(table["cluster"].unique()) > 1:
        units, unit = len(table["cluster"].filter(labelled).unique()), "group"
    if units < MIN_LABELLED:
        raise EvalcoreError(
            f"trusted has labels for {counted(units, unit)} with a score, and a correction needs at least "
            f"{MIN_LABELLED}. Label 30 or more, chosen at random."
        )
    truth, said = (
        samples.sums(np.where(both, each, 0))[labelled] / counts[labelled] for each in (labels, scores)
    )
    everywhere = table["total"].to_numpy()[judged]
    scale = scale.including(labels[both])
    totals = np.zeros(len(table))
    totals[judged], weight, unseen = prediction_powered(everywhere, labelled[judged], said, truth, scale.span)
    table = with_column(table, "total", pa.array(totals))
    table = with_column(table, "trusted", samples.lists(pa.array(labels, from_pandas=True)))
    correction = Correction(units - 2.0, unseen)
    found = correction.estimate(Clusters.of(table), scale)

    shown = f"{raw.value:.1%}" if raw.definition.share else f"{raw.value:.4g}"
    used = counted(np.count_nonzero(both), "trusted label")
    notes = [f"The scorer alone gives {shown}. This is corrected by {used}, taken to be a random sample."]
    if looks_selected(everywhere, labelled[judged]):
        notes.append("The labelled prompts score unlike the rest, so they do not look like a random sample.")
    if unused := np.count_nonzero(~np.isnan(labels) & ~both):
        notes.append(f"Left out, for want of a score beside it: {counted(unused, 'trusted label')}.")
    scorer = refined(raw.protocol["scorer"], corrected="trusted labels")
    assert scorer is not None
    return replace(
        raw,
        # Each total now depends on which other prompts were labelled, so a part of them says nothing.
        definition=replace(raw.definition, estimator=Estimator.WHOLE_SET),
        protocol={**raw.protocol, "scorer": scorer},
        caption=f"raw {shown}, corrected by {used}",
        notes=(*notes, *raw.notes),
        details={
            **raw.details,
            "raw": raw.value,
            "trusted": int(np.count_nonzero(both)),
            "judge_weight": weight,
            **scale.as_details(),
            **correction.as_details(),
        },
        evidence=Evidence.of(table),
        **found._asdict(),
    )
