"""The variety of generated text, within each prompt and pooled."""

from collections.abc import Iterator

import numpy as np

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random

VOCABULARY = 200
_WORDS = np.array([f"w{index}" for index in range(VOCABULARY)])


def outputs(prompts: int, samples: int, *, stock: float, more: float, phrases: int, loops: float) -> Draw:
    """Words by Zipf's law.

    Args:
        stock, more: The share of samples that are one of a few stock `phrases`, and the third model's share.
        loops: The share of prompts whose samples say the same words twice, doubled for the third model.
    """
    chances = 1 / np.arange(1, VOCABULARY + 1)
    chances /= chances.sum()
    known = np.random.default_rng(0).choice(VOCABULARY, (phrases, 10), p=chances)
    ids = np.arange(prompts).repeat(samples)

    def draw(random: Random) -> Iterator[Measured]:
        for share, looping in ((stock, loops), (stock, loops), (more, 2 * loops)):
            words = random.choice(VOCABULARY, (len(ids), 10), p=chances)
            stuck = (random.random(prompts) < looping)[ids]
            words[stuck, 5:] = words[stuck, :5]
            copied = random.random(len(ids)) < share
            words[copied] = known[random.integers(phrases, size=copied.sum())]
            found = ec.Samples(map(" ".join, _WORDS[words].tolist()), prompt_ids=ids, dataset="simulated")
            yield ec.distinct_n(found), ec.self_bleu(found), ec.duplicate_outputs(found), ec.repetition(found)

    return draw


CASES = [
    Case("Diversity, 40 prompts × 5 samples", outputs(40, 5, stock=0.4, more=0.65, phrases=2, loops=0.3)),
    Case(
        "Diversity with rare copies, 30 prompts × 4 samples",
        outputs(30, 4, stock=0.15, more=0.5, phrases=1, loops=0.1),
        hard=True,
    ),
    Case("Pooled diversity, 150 outputs", outputs(150, 1, stock=0.3, more=0.6, phrases=5, loops=0.2)),
    Case(
        "Pooled diversity with rare copies, 80 outputs",
        outputs(80, 1, stock=0.25, more=0.8, phrases=40, loops=0.05),
        hard=True,
    ),
]
