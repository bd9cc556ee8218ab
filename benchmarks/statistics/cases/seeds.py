"""Training seeds. A claim is about the recipe where both sides have several, and else about checkpoints."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

import evalcore as ec
from benchmarks.statistics.cases.images import features
from benchmarks.statistics.cases.likelihood import LOSS, predictions
from benchmarks.statistics.cases.rates import correct
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore.analysis.seeds import fold_results


def folded(results: Sequence[ec.Result]) -> ec.Result:
    seeded = [replace(result, seed=seed) for seed, result in enumerate(results)]
    return fold_results(seeded, [""] * len(seeded)) if len(seeded) > 1 else seeded[0]


def trained(random: Random, examples: int, recipes: Sequence[ArrayLike]) -> Iterator[ec.Result]:
    """Each recipe's checkpoints, of these true accuracies. A recipe has strengths that its seeds share."""
    difficulty = random.normal(0, math.sqrt(0.7), examples)
    for accuracies in recipes:
        shared = difficulty + random.normal(0, math.sqrt(0.15), examples)
        noise = random.normal(0, math.sqrt(0.15), (np.size(accuracies), examples))
        yield folded([correct(row[:, None]) for row in special.ndtr(shared + noise) < np.c_[accuracies]])


def recipes(seeds: Sequence[int], examples: int, spread: float, better: float) -> Draw:
    """The recipes' mean accuracies are the truth, and each seed is a little better or worse."""
    means = list(zip((0.7, 0.7, better), seeds, strict=True))
    return lambda random: trained(random, examples, [random.normal(mean, spread, k) for mean, k in means])


def checkpoints(*accuracies: Sequence[float]) -> Draw:
    """The truth is these checkpoints' own accuracy."""
    return lambda random: trained(random, 500, accuracies)


def one_against_three(random: Random) -> Iterator[Measured]:
    """The lone run's own interval is about its checkpoint, so it is not held to the recipe's truth."""
    lone, *others = trained(
        random, 1000, [random.normal(0.7, 0.02, 1), *random.normal([[0.7], [0.85]], 0.02, (2, 3))]
    )
    yield from (replace(lone, low=None, high=None), *others)


def perplexities(random: Random) -> Iterator[Measured]:
    shared, present = random.normal(LOSS, 0.3, (40, 1)), np.ones((40, 4), bool)
    for gain in (0, 0, 0.1):
        recipe = shared - gain + random.normal(0, 0.07, (40, 1))
        seeds = (recipe + random.normal(0, 0.015) + random.normal(0, 0.05, (40, 4)) for _ in range(3))
        yield folded([ec.perplexity(predictions(losses, present)) for losses in seeds])


def distances(random: Random) -> Iterator[Measured]:
    real = features(random, 100, 4)
    for shift in (1, -1, 0):
        made = (features(random, 200, 4, random.normal(shift, 0.05)) for _ in range(3))
        yield folded([ec.fid(real=real, generated=generated) for generated in made])


_ONE_SEED = "one seed cannot show how seeds vary, so the claim is only about the checkpoints"

CASES = [
    Case("Recipes, 5 seeds a side", recipes([5] * 3, 500, 0.02, 0.8)),
    Case("Recipes, 5 steady seeds a side, 200 examples", recipes([5] * 3, 200, 0.003, 0.82), hard=True),
    Case("Recipes, 3 seeds a side that vary widely", recipes([3] * 3, 1000, 0.05, 0.45), hard=True),
    Case("Recipes, 2 seeds a side", recipes([2] * 3, 500, 0.02, 0.4), hard=True),
    Case("Recipes, 2 seeds against 5", recipes([2, 5, 5], 500, 0.02, 0.5), hard=True),
    Case("Recipes' perplexity, 3 seeds a side", perplexities, hard=True),
    Case("Recipes' FID, 3 seeds a side, opposite errors", distances, hard=True),
    Case("Checkpoints, 1 against 1", checkpoints([0.7], [0.7], [0.79])),
    Case("Recipes, 1 seed against 3", one_against_three, hard=True),
    Case("Checkpoints, 1 against 2 that are both worse", checkpoints([0.85], [0.82, 0.88], [0.6, 0.7])),
    Case("Checkpoints at 98%, 1 against 5", checkpoints([0.98], [0.98] * 5, [0.94] * 5), hard=True),
    Case(
        "1 seed a side, misread as the recipe", recipes([1] * 3, 1000, 0.02, 0.8), hard=True, limit=_ONE_SEED
    ),
]
