"""Classifiers: accuracy, balance between classes, and calibration."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore._util.arrays import Flags, Floats, Integers


def classifier(sizes: Sequence[int], skill: float, better: float) -> Draw:
    """Logits that favour the right class by `skill`, with noise that the models mostly share."""
    targets = np.repeat(np.arange(len(sizes)), sizes)

    def draw(random: Random) -> Iterator[Measured]:
        shared, *own = random.normal(size=(4, len(targets), len(sizes)))
        for lead, noise in zip((skill, skill, better), own, strict=True):
            logits = 1.5 * (0.9 * shared + 0.44 * noise + lead * np.eye(len(sizes))[targets])
            found = ec.Predictions.from_logits(
                logits, targets, example_ids=range(len(targets)), dataset="simulated", chosen=[0, 1]
            )
            yield (
                ec.top_k_accuracy(found),
                ec.perplexity(found),
                ec.two_cwc(found),
                ec.balanced_accuracy(found),
                ec.per_class(found)["0"],
                *ec.selection(found, k=1),
            )

    return draw


def right(random: Random, chances: Sequence[Floats]) -> list[Flags]:
    """Whether each model is right, with these chances. What is hard for one tends to be hard for all."""
    shared = random.normal(size=len(chances[0]))
    return [special.ndtr(0.8 * shared + 0.6 * random.normal(size=len(shared))) < each for each in chances]


def _predictions(targets: Integers, hits: Flags, confidence: Any, classes: int) -> ec.Predictions:
    probs = np.ones((len(targets), classes)) * np.reshape((1 - confidence) / (classes - 1), (-1, 1))
    probs[np.arange(len(targets)), np.where(hits, targets, (targets + 1) % classes)] = confidence
    return ec.Predictions.from_probs(probs, targets, example_ids=range(len(targets)), dataset="simulated")


def recalls(sizes: Sequence[int], *models: Sequence[float]) -> Draw:
    """Each model has its own recall of each class."""
    targets = np.repeat(np.arange(len(sizes)), sizes)

    def draw(random: Random) -> Iterator[Measured]:
        for hits in right(random, [np.array(model)[targets] for model in models]):
            yield ec.balanced_accuracy(_predictions(targets, hits, 0.9, len(sizes)))

    return draw


def overconfident(count: int, *models: tuple[float, float, float]) -> Draw:
    """Each model's confidence is uniform between two ends, and too high by the third figure."""

    def draw(random: Random) -> Iterator[Measured]:
        place = random.random(count)
        stated = [low + (high - low) * place for low, high, _ in models]
        chances = [confidence - model[2] for confidence, model in zip(stated, models, strict=True)]
        for hits, confidence in zip(right(random, chances), stated, strict=True):
            yield ec.calibration_error(_predictions(np.zeros(count, int), hits, confidence, 5))

    return draw


CASES = [
    Case("A classifier, 4 classes of 100", classifier([100] * 4, 1.5, 1.85)),
    Case("A strong classifier, classes of 5, 15 and 60", classifier([5, 15, 60], 2.4, 3.4), hard=True),
    Case(
        "Balanced accuracy, a class of 5",
        recalls([5, 500, 500], [0.88, 0.9, 0.9], [0.68, 1, 1], [0.3, 0.8, 0.8]),
        hard=True,
    ),
    Case(
        "Balanced accuracy, 40 classes of 3",
        recalls([3] * 40, [0.95] * 40, [0.9, 1] * 20, [0.8] * 40),
        hard=True,
    ),
    Case(
        "Calibration, 2,000 examples",
        overconfident(2000, (0.5, 1, 0.1), (0.5, 1, 0.1), (0.5, 1, 0.05)),
        truth=(0.1, 0.05),
    ),
    Case(
        "Calibration, spread against concentrated confidence",
        overconfident(500, (0.3, 1, 0.03), (0.94, 0.99, 0.03), (0.3, 1, 0.2)),
        truth=(0.03, 0.2),
        hard=True,
    ),
    Case(
        "Calibration, perfect, 200 examples",
        overconfident(200, (0.3, 1, 0), (0.8, 1, 0), (0.3, 1, 0.25)),
        truth=(0, 0.25),
        hard=True,
    ),
]
