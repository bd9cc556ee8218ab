"""How often each 95% interval covers the truth, and each test claims a difference that is not there.

Every case draws results from a known population, through the library's own metrics and `compare`.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import signal, special

import evalcore as ec
from evalcore._util.arrays import Floats
from evalcore.analysis.candidates import build_candidates
from evalcore.run import Run

Pair = tuple[ec.Result, ec.Result]
Draw = Callable[[np.random.Generator, bool], Pair]
"""Draws a baseline and a candidate, with a real difference between them or with none."""


@dataclass(frozen=True)
class Case:
    """A way to draw results, the baseline's true value, and the candidate's when there is a difference."""

    draw: Draw
    baseline: float
    candidate: float


class Rates(NamedTuple):
    value_coverage: float
    delta_coverage: float
    false_positives: float
    power: float


def simulate(case: Case, trials: int, seed: int = 0) -> Rates:
    random = np.random.default_rng(seed)
    counts = np.zeros(4)
    for _ in range(trials):
        baseline, candidate = case.draw(random, True)
        real, none = ec.compare(baseline, candidate), ec.compare(*case.draw(random, False))
        counts += [
            _covers(baseline, case.baseline),
            _covers(real, case.candidate - case.baseline),
            none.outcome is not ec.Outcome.INCONCLUSIVE,
            real.outcome is not ec.Outcome.INCONCLUSIVE,
        ]
    return Rates(*(counts / trials).tolist())


def _covers(estimate: ec.Result | ec.Comparison, truth: float) -> bool:
    return estimate.low is not None and estimate.high is not None and estimate.low <= truth <= estimate.high


def documents(count: int, *, unevenness: float) -> Case:
    """Documents of log-normal length, each with its own difficulty and its own gain."""
    loss, gain = 3.0, 0.035

    def draw(random: np.random.Generator, differ: bool) -> Pair:
        lengths = np.clip(random.lognormal(3.5, unevenness, count), 2, 600).astype(int)
        scored = np.arange(lengths.max()) < lengths[:, None]
        shared = loss + random.normal(0, 0.3, (count, 1)) + random.normal(0, 0.3, scored.shape)
        own = random.normal(0, 0.03, (2, count, 1)) + random.normal(0, 0.1, (2, *scored.shape))
        return _perplexity(shared + own[0], scored), _perplexity(shared + own[1] - gain * differ, scored)

    return Case(draw, math.exp(loss), math.exp(loss - gain))


def one_long_text(tokens: int = 4000, memory: int = 30) -> Case:
    """Losses that drift, so that neighbouring tokens are alike for about `memory` tokens."""
    loss, gain, kept = 3.0, 0.02, 1 - 1 / memory

    def draw(random: np.random.Generator, differ: bool) -> Pair:
        noise = random.normal(0, math.sqrt(1 - kept**2), (3, 1, tokens + 10 * memory))
        drift = signal.lfilter([1], [1, -kept], noise)[..., -tokens:]
        first, second = loss + 0.4 * drift[0] + 0.05 * drift[1:]
        scored = np.ones(first.shape, bool)
        return _perplexity(first, scored), _perplexity(second - gain * differ, scored)

    return Case(draw, math.exp(loss), math.exp(loss - gain))


def _perplexity(losses: Floats, scored: np.ndarray) -> ec.Result:
    chance = np.exp(-losses)
    predictions = ec.Predictions.from_probs(
        np.stack([1 - chance, chance], axis=-1),
        np.ones(losses.shape, int),
        shift=False,
        scored=scored,
        attention_mask=scored,
        example_ids=range(len(losses)),
        tokenizer="simulated",
        context="full",
        dataset="simulated",
    )
    return ec.perplexity(predictions)


def sampled(prompts: int, samples: int, rate: float, better: float, *, group: int = 1) -> Case:
    """Prompts whose own rates vary widely. Those in one group have the same."""

    def draw(random: np.random.Generator, differ: bool) -> Pair:
        # Quantiles that are mostly shared: what is hard for one model tends to be hard for the other.
        shared, *own = random.normal(size=(3, prompts // group))
        results = []
        for mean, noise in zip((rate, better if differ else rate), own, strict=True):
            quantiles = special.ndtr(0.9 * shared + math.sqrt(0.19) * noise)
            chances = np.repeat(special.betaincinv(3 * mean, 3 * (1 - mean), quantiles), group)
            results.append(
                ec.behaviour_rate(
                    random.random((prompts, samples)) < chances[:, None],
                    prompt_ids=range(prompts),
                    groups=np.arange(prompts) // group if group > 1 else None,
                    behaviour="correct",
                    dataset="simulated",
                )
            )
        return results[0], results[1]

    return Case(draw, rate, better)


def without_evidence(case: Case) -> Case:
    def draw(random: np.random.Generator, differ: bool) -> Pair:
        baseline, candidate = case.draw(random, differ)
        return replace(baseline, evidence=None), replace(candidate, evidence=None)

    return replace(case, draw=draw)


def seeds(count: int, examples: int = 400) -> Case:
    """Each seed trains a model that is a little better or worse, and all are tested on the same examples."""
    rate, better = 0.6, 0.68

    def draw(random: np.random.Generator, differ: bool) -> Pair:
        folded = []
        for mean in (rate, better if differ else rate):
            runs = []
            for seed in range(count):
                outcomes = random.random(examples) < random.normal(mean, 0.03)
                result = ec.behaviour_rate(
                    outcomes, prompt_ids=range(examples), behaviour="correct", dataset="x"
                )
                runs.append(Run(name="simulated", results=(replace(result, seed=seed),)))
            folded.append(build_candidates(runs)[0].results[0])
        return folded[0], folded[1]

    return Case(draw, rate, better)


def frechet(images: int, dimensions: int) -> Case:
    """The truth is the distance that this many images give on average, against one fixed reference."""
    random = np.random.default_rng(1)
    real = ec.Features(random.normal(size=(2000, dimensions)), extractor="simulated")

    def measure(random: np.random.Generator, shift: float) -> ec.Result:
        rows = random.normal(shift, 1.1, (images, dimensions))
        return ec.fid(real=real, generated=ec.Features(rows, extractor="simulated"))

    def draw(random: np.random.Generator, differ: bool) -> Pair:
        return measure(random, 0.2), measure(random, 0.17 if differ else 0.2)

    expected = [np.mean([measure(random, shift).value for _ in range(600)]) for shift in (0.2, 0.17)]
    return Case(draw, *map(float, expected))


CASES: dict[str, Callable[[], Case]] = {
    "Perplexity, 100 uneven documents": lambda: documents(100, unevenness=0.7),
    "Perplexity, 10 uneven documents": lambda: documents(10, unevenness=1),
    "Perplexity, one long text": one_long_text,
    "Accuracy of 70%, 500 examples": lambda: sampled(500, 1, 0.7, 0.75),
    "Accuracy of 70%, 30 examples": lambda: sampled(30, 1, 0.7, 0.85),
    "Accuracy of 70%, 40 groups of 10": lambda: sampled(400, 1, 0.7, 0.78, group=10),
    "Rate of 30%, 50 prompts × 10 samples": lambda: sampled(50, 10, 0.3, 0.38),
    "Rate of 2%, 50 prompts × 10 samples": lambda: sampled(50, 10, 0.02, 0.06),
    "Rate of 2%, 300 prompts × 10 samples": lambda: sampled(300, 10, 0.02, 0.035),
    "Accuracy of 70%, 500 examples, no evidence": lambda: without_evidence(sampled(500, 1, 0.7, 0.75)),
    "Accuracy of 60%, 4 seeds a side": lambda: seeds(4),
    "FID, 200 images in 8 dimensions": lambda: frechet(200, 8),
    "FID, 500 images in 32 dimensions": lambda: frechet(500, 32),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    options = parser.parse_args()
    print(
        f"\nIntervals and tests, {options.trials:,} trials each. Aims: 93 to 97% covered, at most 6% false."
    )
    print(f"  {'':<46}{'value':>8}{'delta':>8}{'false':>8}{'power':>8}")
    for name, case in CASES.items():
        if options.only in name:
            rates = simulate(case(), options.trials)
            print(f"  {name:<46}" + "".join(f"{rate:>8.1%}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
