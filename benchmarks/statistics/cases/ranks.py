"""Leaderboards of equal models."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

import evalcore as ec
from benchmarks.statistics.cases.likelihood import LOSS, predictions
from benchmarks.statistics.cases.seeds import trained
from benchmarks.statistics.simulation import Random, Ranking


def accuracies(models: int, examples: int, better: float) -> Callable[[Random], Sequence[ec.Result]]:
    return lambda random: list(trained(random, examples, [[0.7]] * models + [[better]]))


def perplexities(random: Random) -> list[ec.Result]:
    """Each model has a long tail of documents that it fails on."""
    shared, present = random.normal(LOSS, 0.3, (30, 1)), np.ones((30, 2), bool)
    losses = (shared - gain + 0.1 * random.lognormal(0, 1, (30, 2)) for gain in [0] * 10 + [0.3])
    return [ec.perplexity(predictions(each, present)) for each in losses]


def recipes(random: Random) -> list[ec.Result]:
    means = [0.6] * 6 + [0.9]
    return list(trained(random, 300, [random.normal(mean, 0.02, 3) for mean in means]))


def without_evidence(random: Random) -> list[ec.Result]:
    return [replace(result, evidence=None) for result in accuracies(10, 300, 0.9)(random)]


CASES = [
    Ranking("Ranks of 20 equal models, 300 examples", accuracies(20, 300, 0.88)),
    Ranking("Ranks of 3 equal models, 300 examples", accuracies(3, 300, 0.83)),
    Ranking("Ranks of 10 equal models, no evidence", without_evidence),
    Ranking("Ranks of 10 equal models with long-tailed losses", perplexities, hard=True),
    Ranking("Ranks of 6 equal recipes, 3 seeds each", recipes, hard=True),
]
