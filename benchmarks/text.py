"""Self-BLEU beside NLTK, and how self-BLEU, overlap and a samples file scale with their size."""

from __future__ import annotations

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

import evalcore as ec
from benchmarks.harness import Measured, heading, measure, show, target

VOCABULARY = np.array([f"w{rank}" for rank in range(50_000)], dtype=object)
# Ten times the size may cost this many times as much, and still count as close to linear.
NEARLY_TEN = 13


def prose(count: int, *, seed: int, length: int = 30) -> Iterator[str]:
    """Random texts whose words follow Zipf's law, so that short n-grams recur as they do in real text."""
    random = np.random.default_rng(seed)
    for start in range(0, count, 10_000):
        ranks = (len(VOCABULARY) ** random.random((min(10_000, count - start), length))).astype(int) - 1
        yield from map(" ".join, VOCABULARY[ranks].tolist())


def nltk_self_bleu(outputs: list[str]) -> float:
    words, smoothing = [output.split() for output in outputs], SmoothingFunction().method1
    scores = [
        sentence_bleu(words[:index] + words[index + 1 :], own, smoothing_function=smoothing)
        for index, own in enumerate(words)
    ]
    return math.fsum(scores) / len(scores)


def self_bleu() -> None:
    heading("Self-BLEU of outputs of 30 words, with its interval")
    outputs = list(prose(300, seed=0))
    peer, ours = measure(partial(nltk_self_bleu, outputs), repeats=1), measure(partial(ec.self_bleu, outputs))
    show(f"300: NLTK, {peer.value:.12f}", peer)
    show(f"300: evalcore, {ours.value.value:.12f}", ours)
    if not math.isclose(peer.value, ours.value.value, rel_tol=1e-12):
        raise SystemExit("The two values of self-BLEU differ.")
    sizes = {count: measure(partial(ec.self_bleu, list(prose(count, seed=0)))) for count in (10_000, 100_000)}
    for count, measured in sizes.items():
        show(f"{count:,}: evalcore", measured)
    target("time at ten times the size", sizes[100_000].seconds / sizes[10_000].seconds, at_most=NEARLY_TEN)


def overlap(folder: Path) -> None:
    heading("evalcore score overlap: 10,000 test rows, 100 of them planted in the training rows")
    test = list(prose(10_000, seed=1))
    pd.DataFrame({"text": test}).to_json(folder / "test.jsonl", orient="records", lines=True)
    planted = test[:50] + [f"changed {text.partition(' ')[2]}" for text in test[50:100]]
    runs = {}
    for count in (100, 100_000, 1_000_000):
        rows = pd.DataFrame({"text": [*prose(count - 100, seed=2), *planted]})
        rows.to_json(folder / "train.jsonl", orient="records", lines=True)
        runs[count] = command(folder, "overlap", "test.jsonl", "train.jsonl")
        if "100 of 10,000 test examples" not in runs[count].value:
            raise SystemExit(f"The planted rows were not found:\n{runs[count].value}")
    scaling(runs)


def samples_file(folder: Path) -> None:
    heading("evalcore score samples: a CSV file with 10 samples a prompt; two rates, pass@5 and all-5")
    runs = {}
    for count in (100, 100_000, 1_000_000):
        flags = np.random.default_rng(3).random((2, count)) < 0.3
        rows = {"prompt_id": np.arange(count) // 10, "passed": flags[0], "refusal": flags[1]}
        pd.DataFrame({**rows, "output": list(prose(count, seed=4, length=12))}).to_csv(folder / "samples.csv")
        runs[count] = command(folder, "samples", "samples.csv", "-k", "5")
    scaling(runs)


def command(folder: Path, *arguments: str) -> Measured[str]:
    """Run a score command in a process of its own, and give its output, its time and its peak memory."""
    store = f"sqlite:///{folder / 'mlflow.db'}"
    start = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", _WITH_PEAK, "score", *arguments, "--tracking-uri", store],
        cwd=folder,
        text=True,
    )
    return Measured(output, time.perf_counter() - start, int(output.split()[-2]) / 1024)


def scaling(runs: dict[int, Measured[str]]) -> None:
    for count, measured in runs.items():
        show(f"{count:,} rows, start to finish (peak memory)", measured)
    start_up, small, large = runs.values()
    growth = (large.seconds - start_up.seconds) / (small.seconds - start_up.seconds)
    target("time at ten times the size, less start-up", growth, at_most=NEARLY_TEN)
    target("peak memory at ten times the size", large.extra_mb / small.extra_mb, at_most=NEARLY_TEN)


_WITH_PEAK = """
from evalcore.cli import main
main(standalone_mode=False)
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def main() -> None:
    self_bleu()
    with tempfile.TemporaryDirectory() as folder:
        # Creating the store is no part of any timing.
        ec.log(ec.self_bleu(["warm", "up"]), tracking_uri=f"sqlite:///{folder}/mlflow.db")
        overlap(Path(folder))
        samples_file(Path(folder))


if __name__ == "__main__":
    main()
