"""What went into format_1.zip, a store as the first release wrote it. The archive is never made again.

The data is made up, by arithmetic alone, so that no library's random numbers can change it.
"""

from dataclasses import replace

import numpy as np

import evalcore as ec

TEXTS = ["The tide turns at noon.", "Café au lait, s'il vous plaît.", "Twelve swifts.", "It rained."]


def waves(*shape, phase=0):
    return np.sin(np.arange(np.prod(shape)) ** 2 % 97 + phase).reshape(shape)


def measurements(phase):
    tokens = np.arange(48).reshape(4, 12) * 5 % 17
    setup = {"shift": True, "tokenizer": "toy", "context": {"window": 12}, "dataset": "notes", "texts": TEXTS}
    language = ec.Predictions.from_logits(waves(4, 12, 17, phase=phase), tokens, **setup)
    labels, ids = ["cat", "dog", "fox"], [f"photo-{row}" for row in range(30)]
    classes = ec.Predictions.from_logits(
        waves(30, 3, phase=phase), np.arange(30) % 3, labels=labels, example_ids=ids, dataset="pets"
    )
    outcomes, prompts = waves(20, 4, phase=phase) > 0, [f"p{row}" for row in range(20)]
    real, generated = (
        ec.Features(np.round(rows, 3), extractor="toy")
        for rows in (waves(60, 3), waves(50, 3, phase=phase + 1))
    )
    return [
        ec.perplexity(language),
        ec.bits_per_byte(language),
        ec.top_k_accuracy(classes),
        ec.two_cwc(classes),
        ec.behaviour_rate(outcomes, prompt_ids=prompts, behaviour="correct", dataset="quiz/ü"),
        ec.pass_at_k(outcomes, prompt_ids=prompts, k=2, dataset="quiz/ü"),
        ec.fid(real=real, generated=generated),
        ec.kid(real=real, generated=generated),
    ]


def impossible():
    """An infinite value, with no context recorded."""
    never = ec.Predictions.from_probs([[[1.0, 0.0]]], [[1]], shift=False, tokenizer="toy", dataset="coins")
    return replace(ec.perplexity(never), notes=("a long note " * 900,))
