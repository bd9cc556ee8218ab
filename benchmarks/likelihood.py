"""Loss and rank from logits beside torch, and scoring documents beside lm-eval."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import logging
import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special

import evalcore as ec
from benchmarks.harness import heading, measure, measure_in_turn, show, target
from evalcore.metrics.suites import language_metrics
from evalcore.models.language.causal_lm import CausalLM, load_causal_lm

POSITIONS, VOCABULARY = 4096, 50257
MODEL = "distilbert/distilgpt2"
TEXTS = Path(__file__).parents[1] / "sample_runs" / "data" / "language"


def reduce_logits() -> None:
    heading(f"Logits to perplexity and top-5 accuracy, {POSITIONS} × {VOCABULARY} float32")
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(POSITIONS, VOCABULARY, generator=generator).mul_(3)
    targets = torch.randint(VOCABULARY, (POSITIONS,), generator=generator)
    logits[torch.arange(POSITIONS), targets] += 10  # so that about a third are in the top 5

    def with_evalcore() -> tuple[float, float]:
        predictions = ec.Predictions.from_logits(
            logits.view(8, -1, VOCABULARY), targets.view(8, -1), shift=False
        )
        return ec.perplexity(predictions).value, ec.top_k_accuracy(predictions, k=5).value

    def with_torch() -> tuple[float, float]:
        loss = torch.nn.functional.cross_entropy(logits, targets)
        return loss.exp().item(), (logits.topk(5).indices == targets[:, None]).any(1).double().mean().item()

    ec.perplexity(ec.Predictions.from_logits(logits[:1], targets[:1]))  # imports are not the work
    ours, theirs = measure_in_turn(with_evalcore, with_torch, rounds=10)
    np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-5)
    show("evalcore, with intervals, fingerprints and evidence", ours)
    show("torch cross_entropy + topk", theirs)
    target("times as fast as torch", theirs.seconds / ours.seconds, at_least=2.5)
    target("extra memory, MB", ours.extra_mb, at_most=50)


def mixed_documents(count: int) -> list[str]:
    """Stretches of the sample texts, with log-normal lengths from a few words to more than a window."""
    lines = [line for file in sorted(TEXTS.glob("*.jsonl")) for line in file.read_text("utf-8").splitlines()]
    words = " ".join(json.loads(line)["text"] for line in lines).split(" ")
    rng = np.random.default_rng(0)
    lengths = rng.permutation(np.exp(4.6 + 1.1 * special.ndtri((np.arange(count) + 0.5) / count))).astype(int)
    return [
        " ".join(words[(start := rng.integers(len(words) - length)) : start + length])
        for length in lengths.clip(1, 2500)
    ]


def with_lm_eval(lm: CausalLM, texts: list[str], batch_size: int) -> list[float]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    harness = HFLM(lm.model, tokenizer=lm.tokenizer, batch_size=batch_size)
    requests = [Instance("loglikelihood_rolling", {}, (text,), index) for index, text in enumerate(texts)]
    with contextlib.redirect_stderr(io.StringIO()):  # it draws a bar for every batch
        return [-value for value in harness.loglikelihood_rolling(requests, disable_tqdm=True)]


def with_score_texts(lm: CausalLM, texts: list[str]) -> Any:
    evidence = language_metrics(ec.score_texts(lm, texts))[0].evidence
    return evidence and evidence.table()["total"].to_pylist()


def score_documents(count: int, batch_sizes: tuple[int, ...]) -> None:
    lm, texts = load_causal_lm(MODEL, device="cpu"), mixed_documents(count)
    lengths = [len(tokens) for tokens in lm.tokenizer(texts, verbose=False)["input_ids"]]
    heading(
        f"{MODEL} on {count} documents of {min(lengths)} to {max(lengths):,} tokens, {sum(lengths):,} in all"
    )
    logging.disable(logging.WARNING)
    with_lm_eval(lm, ["Warm up."], 1)
    with_score_texts(lm, ["Warm up."])
    ours = measure(partial(with_score_texts, lm, texts), repeats=1)
    show(f"evalcore, all metrics: {sum(lengths) / ours.seconds:,.0f} tokens/s", ours)
    best = math.inf
    for size in batch_sizes:
        theirs = measure(partial(with_lm_eval, lm, texts, size), repeats=1)
        np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-5)
        show(f"lm-eval, batch size {size}: {sum(lengths) / theirs.seconds:,.0f} tokens/s", theirs)
        best = min(best, theirs.seconds)
    target("times lm-eval's tokens/s at its best batch size", best / ours.seconds, at_least=1.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="more documents and more batch sizes")
    full = parser.parse_args().full
    reduce_logits()
    score_documents(*((128, (1, 2, 4, 8, 16)) if full else (48, (1, 2, 4))))


if __name__ == "__main__":
    main()
