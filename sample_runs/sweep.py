"""The demo's sweep: small networks trained by SGD on scikit-learn's copy of the UCI handwritten digits.

python -m sample_runs.sweep
"""

import itertools
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import evalcore as ec
from evalcore.result import Result
from evalcore.run import Run
from sample_runs.saving import save_area

TRAINING_IMAGES = 1000
BATCH_SIZE = 32
STEPS = 600
EVALUATED_AT = (100, 200, 400, 600)
LOGGED_EVERY = 5
WARMUP_STEPS = 50
GRID = {"width": (16, 256), "lr": (0.003, 0.02, 0.1, 0.5, 2.5), "seed": (0, 1, 2)}


def train(width: int, lr: float, seed: int) -> tuple[Run, pa.Table]:
    """One hidden layer, momentum, and a warm-up with a linear decay. Gives the run and its logs."""
    pixels, labels = load_digits(return_X_y=True)
    pixels = (pixels - pixels[:TRAINING_IMAGES].mean(0)) / 8
    rng = np.random.default_rng(seed)
    weights = [
        rng.normal(0, 0.18, (64, width)),
        np.zeros(width),
        rng.normal(0, width**-0.5, (width, 10)),
        np.zeros(10),
    ]
    velocities = list(map(np.zeros_like, weights))
    results, logs, spent = [], [], 0.0
    for step in range(1, STEPS + 1):
        began = time.perf_counter()
        rate = lr * min(step / WARMUP_STEPS, (STEPS + 1 - step) / (STEPS - WARMUP_STEPS))
        rows = rng.integers(TRAINING_IMAGES, size=BATCH_SIZE)
        loss, gradients = _gradients(weights, pixels[rows], labels[rows])
        for weight, velocity, gradient in zip(weights, velocities, gradients, strict=True):
            velocity[:] = 0.9 * velocity + gradient
            weight -= rate * velocity
        spent += time.perf_counter() - began
        if step % LOGGED_EVERY == 0:
            norm = float(np.sqrt(sum((gradient**2).sum() for gradient in gradients)))
            logged = {"train_loss": loss, "learning_rate": rate, "grad_norm": norm}
            logs += [(name, step, spent, value) for name, value in logged.items()]
        if step in EVALUATED_AT:
            results.append(replace(_accuracy(weights, pixels, labels), step=step, seed=seed))
    logs.append(("train_runtime", STEPS, spent, spent))
    params = {"width": str(width), "lr": str(lr), "batch_size": str(BATCH_SIZE)}
    run = Run(name=f"mlp-w{width}-lr{lr}-s{seed}", model="mlp", results=tuple(results), params=params)
    return run, pa.table(list(zip(*logs, strict=True)), names=["key", "step", "seconds", "value"])


def _forward(weights: list[Any], pixels: Any) -> tuple[Any, Any]:
    hidden = np.maximum(pixels @ weights[0] + weights[1], 0)
    return hidden, hidden @ weights[2] + weights[3]


def _gradients(weights: list[Any], pixels: Any, labels: Any) -> tuple[float, list[Any]]:
    hidden, logits = _forward(weights, pixels)
    log_probs = log_softmax(logits, axis=1)
    error = (np.exp(log_probs) - np.eye(10)[labels]) / len(labels)
    back = error @ weights[2].T * (hidden > 0)
    loss = -log_probs[np.arange(len(labels)), labels].mean()
    return float(loss), [pixels.T @ back, back.sum(0), hidden.T @ error, error.sum(0)]


def _accuracy(weights: list[Any], pixels: Any, labels: Any) -> Result:
    rows = np.arange(TRAINING_IMAGES, len(labels))
    ids = [f"digit-{row}" for row in rows]
    predictions = ec.Predictions.from_logits(
        _forward(weights, pixels[rows])[1], labels[rows], example_ids=ids, dataset="digits"
    )
    result = ec.top_k_accuracy(predictions, k=1)
    return replace(result, conditions={"model": ec.Setting("mlp")}, split="selection")


if __name__ == "__main__":
    trained = [train(*setting) for setting in itertools.product(*GRID.values())]  # type: ignore[arg-type]
    save_area(
        "sweep", (run for run, _ in trained), experiment="digit-sweep", logs=[logs for _, logs in trained]
    )
