"""Whether k tries at a prompt give a pass at least once, and whether they pass every time."""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from evalcore._util.arrays import Floats, Integers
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
    count_failed_as: bool | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The chance that at least one of k samples passes, averaged over prompts.

    A prompt with c passes in n samples gives 1 − C(n − c, k) / C(n, k), the unbiased estimate of Chen and
    others (2021). Every prompt needs at least k samples. A failed sample does not pass, but one whose
    request to a served model or judge failed is left out. `count_failed_as` overrides both.
    The other arguments are those of `behaviour_rate`.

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
    return with_protocol(_result(metric, _any_passes, checked, k, dataset, count_failed_as), protocol)


def pass_all_k(
    outcomes: Outcomes | Iterable[object],
    *,
    k: int,
    prompt_ids: Iterable[object] | None = None,
    dataset: str | None = None,
    groups: Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    count_failed_as: bool | None = None,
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
    return with_protocol(_result(metric, _all_pass, checked, k, dataset, count_failed_as), protocol)


def _any_passes(samples: int, passes: int, k: int) -> float:
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - passes, k)) / draws


def _all_pass(samples: int, passes: int, k: int) -> float:
    return math.comb(passes, k) / math.comb(samples, k)


def _result(
    metric: Metric,
    chance: _Chance,
    outcomes: Outcomes,
    k: int,
    dataset: str | None,
    count_failed_as: bool | None,
) -> Result:
    samples = outcomes.samples
    k = require_count(k, name="k")
    if samples.counts.min() < k:
        raise EvalcoreError(
            f"{metric.label} needs at least {k} samples a prompt, "
            f"but {samples.name_of(int(samples.counts.argmin()))} has {samples.counts.min()}."
        )
    unknown = outcomes.unanswered & (count_failed_as is None)
    passed = (outcomes.values == 1) | (outcomes.failed & bool(count_failed_as))
    passes, lost = (samples.sums(flags).astype(np.int64) for flags in (passed, unknown))
    answered = samples.counts - lost
    if not (enough := answered >= k).any():
        cause = f"{metric.label} needs {counted(k, 'answered sample')} of a prompt, but no prompt has them."
        raise EvalcoreError(" ".join([cause, *outcomes.notes, *samples.notes]))

    fewest = int(answered[enough].min())
    tries = sorted({k, fewest, *(entry for entry in _CURVE if entry <= fewest)})
    by_prompt = _by_prompt(chance, answered[enough], passes[enough], tries)
    totals = np.zeros(len(passes))
    totals[enough] = by_prompt[k]
    columns = {"total": totals, "weight": enough.astype(np.float64), "samples": answered}
    tally, notes = outcomes.tally(), []
    if decided := tally["failed"] - int(lost.sum()):
        notes.append(
            f"{counted(decided, 'sample')} failed, and counted as {'not ' * (not count_failed_as)}passing."
        )
    if lost.any():
        least, most = (_by_prompt(chance, samples.counts, each, [k])[k] for each in (passes, passes + lost))
        columns["missing"] = np.where(enough, _open_share(totals, least, most), 1.0)
        few = np.count_nonzero(~enough)
        short = f", with {counted(few, 'prompt')} that had fewer than {k} answered" if few else ""
        notes.append(
            f"{counted(lost.sum(), 'sample')} left out for want of an answer{short}. "
            f"Over all, it would lie between {least.mean():.1%} and {most.mean():.1%}."
        )
    curve = [float(by_prompt[entry].mean()) for entry in tries]
    return samples.result(
        metric,
        {**columns, "outcomes": outcomes.column()},
        scorer=refined(outcomes.scorer, k=k, **({"failed": "yes"} if count_failed_as else {})),
        examples=outcomes.examples,
        dataset=dataset,
        charts=[Chart("line", "With other numbers of tries", "k", "Chance", tries, curve)]
        if fewest > 1
        else [],
        caption=outcomes.caption(events=int(passes.sum()), judged=int(answered.sum())),
        notes=(*notes, *outcomes.notes),
        details=tally | (outcomes.errors() if lost.any() else {}),
    )


def _by_prompt(chance: _Chance, counts: Integers, passes: Integers, ks: Iterable[int]) -> dict[int, Floats]:
    # Few distinct (n, c) pairs occur, so whole-number arithmetic is both exact and quick.
    kinds, kind_of = np.unique(np.column_stack([counts, passes]), axis=0, return_inverse=True)
    return {k: np.array([chance(n, c, k) for n, c in kinds.tolist()])[kind_of.ravel()] for k in ks}


def _open_share(estimates: Floats, least: Floats, most: Floats) -> Floats:
    """The share of each estimate that, set to 0 or to 1, takes it as far as its lost samples could."""
    tiny = np.finfo(np.float64).tiny
    falls = (estimates - least) / np.maximum(estimates, tiny)
    rises = (most - estimates) / np.maximum(1 - estimates, tiny)
    return np.maximum(falls, rises).clip(0, 1)
