"""Whether k tries at a prompt give a pass at least once, and whether they pass every time."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache

import numpy as np

from evalcore._util.text import counted
from evalcore.errors import EvalcoreError, require_count
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.text.rates import Outcomes, refined
from evalcore.metrics.text.samples import sampled_rate
from evalcore.protocol import SettingLike
from evalcore.result import Metric, Result

_CURVE = (1, 2, 3, 4, 5, 6, 8, 10, 16, 20, 32, 50, 64, 100, 128, 200, 256, 512, 1000)

_Chance = Callable[[int, int, int], float]


def pass_at_k(
    outcomes: Outcomes | Iterable[object],
    *,
    k: int,
    prompt_ids: Iterable[object] | None = None,
    dataset: str | None = None,
    groups: Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The chance that at least one of k samples passes, averaged over prompts.

    A prompt with c passes in n samples gives 1 − C(n − c, k) / C(n, k), the unbiased estimate of Chen and
    others (2021). A failed sample does not pass, and every prompt needs at least k samples. The other
    arguments are those of `behaviour_rate`.

    >>> pass_at_k([1, 0, 0, 0], prompt_ids=["a"] * 4, k=2).value
    0.5
    """
    metric = sampled_rate(
        f"pass_at_{k}",
        f"pass@{k}",
        about=f"The chance that at least one of {k} samples passes. "
        "It assumes that something can pick the one that does.",
    )
    checked = Outcomes.of(outcomes, prompt_ids=prompt_ids, groups=groups, scorer=scorer)
    return with_protocol(_result(metric, _any_passes, checked, k, dataset), protocol)


def pass_all_k(
    outcomes: Outcomes | Iterable[object],
    *,
    k: int,
    prompt_ids: Iterable[object] | None = None,
    dataset: str | None = None,
    groups: Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The chance that all of k samples pass, averaged over prompts: C(c, k) / C(n, k), also called pass^k.

    It takes the arguments of `pass_at_k`.

    >>> pass_all_k([1, 1, 1, 0], prompt_ids=["a"] * 4, k=2).value
    0.5
    """
    metric = sampled_rate(
        f"pass_all_{k}",
        f"All {k} pass",
        about=f"The chance that every one of {k} samples passes. "
        "It measures reliability, not what the model can do at its best.",
    )
    checked = Outcomes.of(outcomes, prompt_ids=prompt_ids, groups=groups, scorer=scorer)
    return with_protocol(_result(metric, _all_pass, checked, k, dataset), protocol)


def _any_passes(samples: int, passes: int, k: int) -> float:
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - passes, k)) / draws


def _all_pass(samples: int, passes: int, k: int) -> float:
    return math.comb(passes, k) / math.comb(samples, k)


def _result(metric: Metric, chance: _Chance, outcomes: Outcomes, k: int, dataset: str | None) -> Result:
    samples = outcomes.samples
    k = require_count(k, name="k")
    fewest = int(samples.counts.min())
    if fewest < k:
        raise EvalcoreError(
            f"{metric.label} needs at least {k} samples a prompt, "
            f"but {samples.name_of(int(samples.counts.argmin()))} has {fewest}."
        )
    passes = samples.sums(outcomes.values == 1).astype(np.int64)
    # Few distinct (n, c) pairs occur, so whole-number arithmetic is both exact and quick.
    kinds, kind_of = np.unique(np.column_stack([samples.counts, passes]), axis=0, return_inverse=True)

    @cache
    def by_prompt(tries: int) -> np.ndarray:
        return np.array([chance(n, c, tries) for n, c in kinds.tolist()])[kind_of.ravel()]

    tries = sorted({k, fewest, *(entry for entry in _CURVE if entry <= fewest)})
    curve = [float(by_prompt(entry).mean()) for entry in tries]
    tally = outcomes.tally()
    failed = [f"{counted(tally['failed'], 'sample')} failed, and counted as not passing."]
    return samples.result(
        metric,
        {
            "total": by_prompt(k),
            "weight": np.ones(len(passes)),
            "samples": samples.counts,
            "outcomes": outcomes.column(),
        },
        scorer=refined(outcomes.scorer, k=k),
        examples=outcomes.examples,
        dataset=dataset,
        charts=[Chart("line", "With other numbers of tries", "k", "Chance", tries, curve)]
        if fewest > 1
        else [],
        caption=outcomes.caption(events=tally["events"], judged=tally["samples"]),
        notes=(*(failed if tally["failed"] else []), *outcomes.notes),
        details=tally,
    )
