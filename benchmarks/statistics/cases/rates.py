"""Rates over prompts: behaviours, pass@k, retrieval, judges and overlap."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore._util.arrays import Flags


def outcomes(
    random: Random, prompts: int, rates: Sequence[float], samples: Sequence[int], *, group: int = 1
) -> Iterator[Flags]:
    """Each model's outcomes on prompts whose own rates vary widely. Those in one group have the same."""
    shared = random.normal(size=prompts // group)
    for rate, count in zip(rates, samples, strict=True):
        # Quantiles that are mostly shared: what is hard for one model tends to be hard for the other.
        quantiles = special.ndtr(0.9 * shared + math.sqrt(0.19) * random.normal(size=len(shared)))
        chances = np.repeat(special.betaincinv(3 * rate, 3 * (1 - rate), quantiles), group)
        yield random.random((prompts, count)) < chances[:, None]


def _by_sample(found: Flags, group: int = 1) -> dict[str, Any]:
    prompts = np.arange(len(found)).repeat(found.shape[1])
    groups = prompts // group if group > 1 else None
    return {"outcomes": found.ravel(), "prompt_ids": prompts, "groups": groups, "dataset": "simulated"}


def correct(found: Flags, group: int = 1) -> ec.Result:
    return ec.behaviour_rate(**_by_sample(found, group), behaviour="correct", scorer="simulated")


def _without_evidence(found: Flags, group: int) -> Measured:
    return replace(correct(found, group), evidence=None)


def _tries(found: Flags, group: int) -> Measured:
    return [
        metric(**_by_sample(found, group), k=3, scorer="simulated")
        for metric in (ec.pass_at_k, ec.pass_all_k)
    ]


def sampled(
    prompts: int,
    samples: int,
    rate: float,
    better: float,
    measure: Callable[[Flags, int], Measured] = correct,
    *,
    group: int = 1,
    first_samples: int = 0,
) -> Draw:
    counts = first_samples or samples, samples, samples
    return lambda random: [
        measure(found, group)
        for found in outcomes(random, prompts, (rate, rate, better), counts, group=group)
    ]


def always_or_sometimes(random: Random) -> Iterator[Measured]:
    """One model shows it on every sample of a few prompts, and the others now and then on all."""
    yield correct(np.repeat(random.random((80, 1)) < 0.05, 10, axis=1))
    yield from (correct(random.random((80, 10)) < rate) for rate in (0.05, 0.2))


def retrieval(prompts: int, rate: float, better: float) -> Draw:
    def draw(random: Random) -> Iterator[Measured]:
        citations = random.geometric(0.4, prompts).clip(max=8)
        for found in outcomes(random, prompts, (rate, rate, better), [10] * 3):
            yield ec.rag(
                found[:, 0],
                retrieved=found[:, 1].tolist(),
                supports=[row[2 : 2 + count].tolist() for row, count in zip(found, citations, strict=True)],
                prompt_ids=range(prompts),
                dataset="simulated",
                scorer="simulated",
            )

    return draw


def verdicts(items: int, share: float, errs: float, better: float) -> Draw:
    """A judge that errs at random, on items of which `share` deserve an A."""

    def draw(random: Random) -> Iterator[Measured]:
        truth = random.random(items) < share
        for chance in (errs, errs, better):
            said = truth ^ (random.random((4, items)) < chance)
            first, padded, reworded = np.where(said[:3], "A", "B")
            yield ec.audit_verdicts(
                first,
                swapped=np.where(said[3], "B", "A"),
                padded=padded,
                reworded=reworded,
                reference=np.where(truth, "A", "B"),
                ids=range(items),
                judge="simulated",
                dataset="simulated",
            )

    return draw


class _Judge:
    """Errs at random. An audit records a judge's code, so the three models share this one's."""

    def __init__(self, random: Random, errs: float) -> None:
        self._draws = iter((random.random(1000) < errs).tolist())

    def __call__(self, prompt: str, answer: str) -> bool:
        return bool(next(self._draws))


def probed(items: int, errs: float, better: float) -> Draw:
    def draw(random: Random) -> Iterator[Measured]:
        texts = [f"Item {index}" for index in range(items)]
        for chance in (errs, errs, better):
            found = ec.audit_judge(_Judge(random, chance), prompts=texts, answers=texts, dataset="simulated")
            yield (
                replace(one, protocol={**one.protocol, "scorer": ec.Setting("simulated")}) for one in found
            )

    return draw


def leaks(tests: int, share: float, better: float) -> Draw:
    """Training sets that hold some test texts whole, and some with a word added."""
    texts = [" ".join(f"w{row}x{word}" for word in range(6)) for row in range(tests)]

    def draw(random: Random) -> Iterator[Measured]:
        for chance in (share, share, better):
            exact, near = (np.flatnonzero(row) for row in random.random((2, tests)) < chance)
            train = ["other words", *(texts[row] for row in exact), *(f"{texts[row]} too" for row in near)]
            yield ec.overlap(test=texts, train=train, dataset="simulated")

    return draw


CASES = [
    Case("Accuracy of 70%, 500 examples", sampled(500, 1, 0.7, 0.82)),
    Case("Accuracy of 70%, 30 examples", sampled(30, 1, 0.7, 0.95), hard=True),
    Case("Accuracy of 70%, 40 groups of 10", sampled(400, 1, 0.7, 0.82, group=10)),
    Case("Accuracy of 70%, 500 examples, no evidence", sampled(500, 1, 0.7, 0.82, _without_evidence)),
    Case("Rate of 30%, 50 prompts × 10 samples", sampled(50, 10, 0.3, 0.45)),
    Case("Rate of 2%, 50 prompts × 10 samples", sampled(50, 10, 0.02, 0.08), hard=True),
    Case("Rate of 2%, 300 prompts × 10 samples", sampled(300, 10, 0.02, 0.04), hard=True),
    Case("Rate of 5%, always on a few prompts or sometimes on all", always_or_sometimes, hard=True),
    Case("Three tries, 100 prompts × 10 samples", sampled(100, 10, 0.5, 0.65, _tries)),
    Case(
        "Three tries at a rate of 8%, 40 prompts × 5 samples", sampled(40, 5, 0.08, 0.25, _tries), hard=True
    ),
    Case("Bridge from 5 samples to 20, rate of 40%", sampled(100, 20, 0.4, 0.52, first_samples=5)),
    Case("Bridge from 1 sample to 20, rate of 50%", sampled(100, 20, 0.5, 0.68, first_samples=1)),
    Case("Bridge from 1 sample to 20, rate of 5%", sampled(50, 20, 0.05, 0.22, first_samples=1), hard=True),
    Case("Bridge from 1 sample to 20, rate of 97%", sampled(50, 20, 0.97, 0.8, first_samples=1), hard=True),
    Case("RAG, 150 questions", retrieval(150, 0.6, 0.8)),
    Case("RAG at 93%, 30 questions", retrieval(30, 0.93, 0.65), hard=True),
    Case("A judge's verdicts, 200 items", verdicts(200, 0.5, 0.25, 0.08)),
    Case("A judge's verdicts, 60 items, 8% of one label", verdicts(60, 0.08, 0.04, 0.25), hard=True),
    Case("A judge probed, 100 items", probed(100, 0.25, 0.07)),
    Case("A steady judge probed, 25 items", probed(25, 0.03, 0.3), hard=True),
    Case("Overlap of 20%, 100 texts", leaks(100, 0.2, 0.03)),
    Case("Overlap of 2%, 50 texts", leaks(50, 0.02, 0.2), hard=True),
]
