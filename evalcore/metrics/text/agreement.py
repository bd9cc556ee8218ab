"""How well a judge's verdicts match reference labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.metrics.entries import text_array
from evalcore.metrics.outcomes import Outcomes
from evalcore.metrics.rates import rate_result
from evalcore.metrics.samples import Samples, first_seen_codes
from evalcore.metrics.text.verdicts import (
    Verdicts,
    changed,
    cohens_kappa,
)
from evalcore.protocol import Setting
from evalcore.result import Direction, Estimator, Metric, Result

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
    kappa = cohens_kappa(said, right, clusters[list(pairs)])
    undefined = ("Kappa is undefined: every verdict and reference label is the same.",) * (len(labels) == 1)
    disagreements = [
        Disagreement(samples.ids[index] if samples.ids else str(index + 1), verdict, label)
        for index, (verdict, label) in pairs.items()
        if verdict != label
    ]
    beyond_chance = replace(rate, definition=KAPPA, caption="", notes=undefined, **kappa._asdict())
    return rate, beyond_chance, disagreements
