"""A language model small enough to check by hand: each token's logits depend on the token before it alone."""

import numpy as np

import evalcore as ec

VOCABULARY = 30


def table(seed, vocabulary=VOCABULARY):
    return np.random.default_rng(seed).normal(size=(vocabulary, vocabulary))


def documents(seed, count=8):
    """Token sequences of uneven length. No document holds 0 or the last id, which tests use for padding."""
    rng = np.random.default_rng(seed)
    return [rng.integers(1, VOCABULARY - 1, rng.integers(8, 20)) for _ in range(count)]


def pad(rows, *, filler=0, side="right", extra=0):
    """The rows as one array, and its attention mask."""
    width = max(map(len, rows)) + extra
    tokens, mask = np.full((len(rows), width), filler), np.zeros((len(rows), width), bool)
    for index, row in enumerate(rows):
        own = slice(len(row)) if side == "right" else slice(width - len(row), width)
        tokens[index, own], mask[index, own] = row, True
    return tokens, mask


def predict(inputs, targets=None, *, model=0, vocabulary=VOCABULARY, **options):
    options = {"shift": True, "tokenizer": "toy", "context": "full", "dataset": "val", **options}
    logits = table(model, vocabulary)[inputs]
    return ec.Predictions.from_logits(logits, inputs if targets is None else targets, **options)


def verdict(baseline, candidate, metric=ec.perplexity):
    """The fields that grey the comparison, or else its verdict."""
    comparison = ec.compare(metric(baseline), metric(candidate))
    if comparison.verdict == "incomparable":
        return [reason.field for reason in comparison.reasons]
    return comparison.verdict
