"""Language models' losses, and the bridges between them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import signal

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore._util.arrays import Flags, Floats
from evalcore.metrics.likelihood.ranks import Divergence

LOSS = 3.0
Measure = Callable[[int, Floats, Flags], Measured]
"""Takes which of the three models it is, each token's loss, and which tokens there are."""


def predictions(losses: Floats, present: Flags, *, token: int = 1, **options: Any) -> ec.Predictions:
    chance = np.exp(-np.maximum(losses, 1e-3))
    options = {"scored": present, "tokenizer": "simulated", "example_ids": range(len(losses)), **options}
    return ec.Predictions.from_probs(
        np.stack([1 - chance, chance] if token else [chance, 1 - chance], axis=-1),
        np.full(losses.shape, token),
        shift=False,
        attention_mask=present,
        context="full",
        dataset="simulated",
        **options,
    )


def _texts(present: Flags) -> list[str]:
    """A word of four bytes for each token."""
    return [f"{row:03} " * length for row, length in enumerate(present.sum(axis=1))]


def by_token(_: int, losses: Floats, present: Flags) -> Measured:
    return ec.perplexity(predictions(losses, present))


def by_text(_: int, losses: Floats, present: Flags) -> Measured:
    found = predictions(losses, present, texts=_texts(present))
    return ec.bits_per_byte(found), ec.word_perplexity(found)


def against_a_reference(_: int, losses: Floats, present: Flags) -> Measured:
    """The higher a token's loss, the further it is from the reference, as is a quantised model's."""
    found, own = predictions(losses, present), losses[present]
    divergence = Divergence(0.02 * np.exp(own - LOSS), (own < LOSS + 0.3).astype(float), own)
    found = replace(
        found, setup=replace(found.setup, reference=ec.Setting("reference")), divergence=divergence
    )
    return ec.kl_divergence(found), ec.top_1_agreement(found)


def other_tokenizer(model: int, losses: Floats, present: Flags) -> Measured:
    token = min(model, 1)
    return ec.perplexity(
        predictions(losses, present, token=token, texts=_texts(present), tokenizer=f"t{token}")
    )


def other_masking(model: int, losses: Floats, present: Flags) -> Measured:
    scored = present & (np.arange(present.shape[1]) >= (2 if model else 0))
    return ec.perplexity(predictions(losses, present, scored=scored))


def fewer_documents(model: int, losses: Floats, present: Flags) -> Measured:
    count = len(losses) * (3 if model else 4) // 4
    return by_token(model, losses[:count], present[:count])


def documents(
    count: int,
    measure: Measure = by_token,
    *,
    unevenness: float = 0.7,
    gain: float = 0.03,
    failures: float = 0.0,
    tail: float = 0.0,
) -> Draw:
    """Documents of log-normal length, each with its own difficulty and its own gain.

    Args:
        failures: The share of documents on which the second and third models lose 5 nats a token more. They
            make up for it on the rest.
        tail: The scale of a log-normal loss that those two have on each document, likewise made up for.
    """

    def draw(random: Random) -> Iterator[Measured]:
        lengths = np.clip(random.lognormal(2.7, unevenness, count), 4, 200).astype(int)
        present = np.arange(lengths.max()) < lengths[:, None]
        shared = LOSS + random.normal(0, 0.3, (count, 1)) + random.normal(0, 0.3, present.shape)
        for model in range(3):
            own = random.normal(0, 0.03, (count, 1)) + random.normal(0, 0.1, present.shape)
            if model:
                own += 5 * ((random.random((count, 1)) < failures) - failures)
                own += tail * (random.lognormal(0, 1, (count, 1)) - math.exp(0.5))
            yield measure(model, shared + own - gain * (model == 2), present)

    return draw


def one_long_text(random: Random, tokens: int = 4000, memory: int = 30) -> Iterator[Measured]:
    """Losses that drift, so that neighbouring tokens are alike for about `memory` tokens."""
    kept = 1 - 1 / memory
    noise = random.normal(0, math.sqrt(1 - kept**2), (4, 1, tokens + 10 * memory))
    drift = signal.lfilter([1], [1, -kept], noise)[..., -tokens:]
    for model, losses in enumerate(LOSS + 0.4 * drift[0] + 0.05 * drift[1:]):
        yield by_token(model, losses - 0.03 * (model == 2), np.ones(losses.shape, bool))


def _failing(count: int, measure: Measure = by_token, failures: float = 0.05) -> Draw:
    return documents(count, measure, unevenness=0.3, failures=failures, gain=0.6)


CASES = [
    Case("100 uneven documents", documents(100)),
    Case("30 documents, by byte and word", documents(30, by_text, gain=0.06)),
    Case("10 very uneven documents", documents(10, unevenness=1, gain=0.08), hard=True),
    Case("KL and agreement, 60 documents", documents(60, against_a_reference, gain=0.06)),
    Case(
        "KL and agreement, 10 very uneven documents",
        documents(10, against_a_reference, unevenness=1, gain=0.1),
        hard=True,
    ),
    Case("One long text", one_long_text, hard=True),
    Case("60 documents, 5% of very high loss", _failing(60), hard=True),
    Case("100 documents, 5% of very high loss", _failing(100), hard=True),
    Case("80 documents, 5% of very high loss, by byte and word", _failing(80, by_text), hard=True),
    Case("50 documents with log-normal losses", documents(50, tail=0.3, gain=0.3), hard=True),
    Case(
        "40 documents, 3% of very high loss",
        _failing(40, failures=0.03),
        hard=True,
        limit="30% of such test sets hold no such document, and then look just like a real gain",
    ),
    Case("Bridge to bits per byte, 30 documents", documents(30, other_tokenizer, gain=0.06)),
    Case("Bridge to bits per byte, 5% of very high loss", _failing(80, other_tokenizer), hard=True),
    Case("Bridge to shared positions, 30 documents", documents(30, other_masking, gain=0.06)),
    Case("Bridge to shared positions, 5% of very high loss", _failing(80, other_masking), hard=True),
    Case("Bridge to shared examples, 30 of 40 documents", documents(40, fewer_documents, gain=0.06)),
    Case("Bridge to shared examples, 5% of very high loss", _failing(120, fewer_documents), hard=True),
]
