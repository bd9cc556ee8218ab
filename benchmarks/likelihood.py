"""Loss and rank from logits beside torch, scoring beside lm-eval, and the memory of 10 million tokens."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import io
import json
import logging
import math
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy import special

import evalcore as ec
from benchmarks.harness import Measured, heading, measure, measure_in_turn, show, target
from evalcore.metrics.likelihood.ranks import Ranks
from evalcore.metrics.likelihood.scored import Setup
from evalcore.metrics.likelihood.sums import lists
from evalcore.metrics.likelihood.tokenizers import describe_tokenizer, spans_at
from evalcore.metrics.suites import language_metrics
from evalcore.models.language.causal_lm import CausalLM, load_causal_lm
from evalcore.protocol import Setting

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


def made_up_predictions(documents: int, length: int, *, run: str) -> ec.Predictions:
    """As `score_texts` makes them, of one text of random words, which are tokens of 4.5 bytes on average.

    The run "masked" leaves each document's first tenth unscored, and "retokenized" has other token ids.
    """
    rng, first = np.random.default_rng(0), length // 10 if run == "masked" else 0
    letters = np.array(list("etaoinshrdlucmfwé"))
    words = np.array(
        [" " + "".join(rng.choice(letters, rng.integers(2, 6))) for _ in range(VOCABULARY)], object
    )
    tokens = ((rng.zipf(1.2, (documents, length)) - 1) % VOCABULARY).astype(np.int32)
    sizes, at = np.array([len(word.encode()) for word in words]), np.arange(first, length, dtype=np.int32)
    spans = np.stack([spans_at(np.append(0, sizes[row].cumsum()), at) for row in tokens])
    counts, positions = np.full(documents, len(at)), np.tile(at, documents)
    rows = {
        "text": pa.array(["".join(words[row]) for row in tokens], pa.large_string()),
        "tokens": lists(tokens.ravel() + (run == "retokenized"), np.full(documents, length)),
        "positions": lists(positions, counts),
        "context_lengths": lists(positions % 1024 + 1, counts),
        "padded": pa.array([False] * documents),
        "spans": lists(spans.ravel(), 2 * counts),
    }
    ranks, rng = Ranks.zeros(len(positions)), np.random.default_rng(len(run))
    ranks.nll[:], ranks.above[:] = rng.exponential(3, len(positions)), rng.geometric(0.3, len(positions)) - 1
    ranks.tied[:] = 1
    setup = Setup(
        sequences=True,
        label_count=VOCABULARY + 1,
        dataset="words",
        model=Setting(run),
        tokenizer=describe_tokenizer("other" if run == "retokenized" else "words"),
        context=Setting("window 1024"),
    )
    return ec.Predictions(setup, pa.table(rows), ranks)


def _alone(call: Callable[[], Any]) -> Measured[Any]:
    """Memory that setting up has freed is first given back, or the call would use it unseen."""
    pa.default_memory_pool().release_unused()
    ctypes.CDLL(None).malloc_trim(0)
    return measure(call, repeats=1)


def _measure_and_log(store: str, run: str, documents: int, length: int) -> Measured[Any]:
    def work(predictions: ec.Predictions, name: str) -> str:
        return ec.log(language_metrics(predictions), run_name=name, tracking_uri=store)

    work(made_up_predictions(4, 50, run=run), f"small {run}")  # imports are not the work
    return _alone(partial(work, made_up_predictions(documents, length, run=run), run))


def _bridge(store: str, run: str) -> Measured[Any]:
    def work(*results: ec.Result) -> str:
        bridge = ec.compare(*results).bridge
        assert bridge is not None
        return bridge.kind

    catalog = ec.Catalog(store)
    work(*(catalog.run(f"small {name}").result("perplexity") for name in ("baseline", run)))
    return _alone(partial(work, *(catalog.run(name).result("perplexity") for name in ("baseline", run))))


def many_tokens(documents: int, length: int) -> None:
    heading(f"{documents:,} × {length:,} tokens, with their text, in an SQLite store")
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as pool:  # type: ignore[call-overload]
        store, runs = f"sqlite:///{folder}/mlflow.db", ("baseline", "retokenized", "masked")
        logged = [pool.submit(_measure_and_log, store, run, documents, length).result() for run in runs]
        show("five metrics, measured and logged", logged[0])
        target("extra memory, MB", max(each.extra_mb for each in logged), at_most=400)
        for run in runs[1:]:
            bridged = pool.submit(_bridge, store, run).result()
            show(f"two stored perplexities, bridged by {bridged.value}", bridged)
            target("extra memory, MB", bridged.extra_mb, at_most=200)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="more documents and more batch sizes")
    parser.add_argument("--memory", action="store_true", help="only the memory of 10 million tokens")
    arguments = parser.parse_args()
    full = arguments.full
    many_tokens(10_000, 1000)
    if full:
        many_tokens(1, 10_000_000)
    if arguments.memory:
        return
    reduce_logits()
    score_documents(*((128, (1, 2, 4, 8, 16)) if full else (48, (1, 2, 4))))


if __name__ == "__main__":
    main()
