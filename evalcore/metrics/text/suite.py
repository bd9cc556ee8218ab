"""All the results that `score samples` gives for a set of samples."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from evalcore._util.progress import Progress, silent
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.metrics.text.diversity import distinct_n, duplicate_outputs, repetition, self_bleu
from evalcore.metrics.text.pass_at_k import pass_all_k, pass_at_k
from evalcore.metrics.text.rates import Outcomes, rate_metric, rate_result
from evalcore.metrics.text.samples import Samples
from evalcore.result import Direction, Result

_DIVERSITY: tuple[Callable[[Samples], Result], ...] = (
    partial(distinct_n, n=1),
    partial(distinct_n, n=2),
    self_bleu,
    duplicate_outputs,
    repetition,
)


class PromptTally(NamedTuple):
    """k of a prompt's n judged samples showed the behaviour, and others `failed`."""

    prompt: str
    behaviour: str | None
    k: int
    n: int
    failed: int


def prompt_tallies(checked: Sequence[Outcomes]) -> list[PromptTally]:
    tallies = []
    for outcomes in checked:
        samples, failed = outcomes.samples, outcomes.failed
        names = samples.ids or samples.prompts or map(str, range(1, len(samples.counts) + 1))
        sums = (samples.sums(flags).astype(int).tolist() for flags in (outcomes.values == 1, ~failed, failed))
        tallies += [
            PromptTally(name, outcomes.behaviour, *counts) for name, *counts in zip(names, *sums, strict=True)
        ]
    return tallies


def rate_results(
    checked: Sequence[Outcomes],
    *,
    ks: Sequence[int] = (),
    higher: Sequence[str] = (),
    lower: Sequence[str] = (),
    count_failed_as: bool | None = None,
) -> list[Result]:
    """A rate for each behaviour, and pass@k and all-k for those that are a kind of passing.

    Those are the behaviours of which more is better or, if there is none, the ones with no direction.
    """
    directions = {
        rate_metric(name).name: direction
        for direction, names in ((Direction.HIGHER, higher), (Direction.LOWER, lower))
        for name in names
    }
    names = [rate_metric(outcomes.behaviour).name for outcomes in checked]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise EvalcoreError(f"Two checks would both be called {repeated[0]}. Name them apart with NAME=.")
    if unknown := sorted(directions.keys() - names):
        raise EvalcoreError(f"{unknown[0]} has a direction, but is not among the rates: {', '.join(names)}.")
    rates = [
        rate_result(rate_metric(name, directions.get(name)), outcomes, count_failed_as=count_failed_as)
        for name, outcomes in zip(names, checked, strict=True)
    ]
    facing = {
        direction: [index for index, rate in enumerate(rates) if rate.definition.direction is direction]
        for direction in Direction
    }
    passing = facing[Direction.HIGHER] or facing[Direction.NONE]
    if ks and not passing:
        raise EvalcoreError("pass@k needs a check that says which samples pass.")
    return rates + [
        replace(
            measure(checked[index], k=k, count_failed_as=count_failed_as),
            variant=names[index].removesuffix("_rate") * (len(passing) > 1),
        )
        for index in passing
        for k in sorted(set(ks))
        for measure in ((pass_at_k, pass_all_k) if k > 1 else (pass_at_k,))
    ]


def diversity_results(samples: Samples, *, progress: Progress = silent) -> list[Result]:
    """Every diversity measure that the outputs are many and long enough for."""
    results = []
    for done, measure in enumerate(_DIVERSITY):
        progress("Measuring diversity", done, len(_DIVERSITY))
        with suppress(NotApplicableError):
            results.append(measure(samples))
    if not results:
        raise EvalcoreError("Every sample failed, so there is no output to measure.")
    return results
