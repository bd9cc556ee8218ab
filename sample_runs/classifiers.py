"""The demo's runs of classifiers, on scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak).

python -m sample_runs.classifiers
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import evalcore as ec
from evalcore.metrics.suites import classifier_metrics
from evalcore.run import Run
from sample_runs.saving import save_area

TRAINING_IMAGES = 1000


@cache
def _digits() -> tuple[Any, Any]:
    pixels, labels = load_digits(return_X_y=True)
    return pixels / 16, labels


def _run(
    name: str,
    classifier: Any,
    *,
    model: str = "",
    seed: int | None = None,
    tested: int | None = None,
    temperature: float = 1,
) -> Run:
    pixels, labels = _digits()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        classifier.fit(pixels[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])
    rows = np.arange(TRAINING_IMAGES, len(labels))[:tested]
    probs = classifier.predict_proba(pixels[rows]) ** (1 / temperature)
    predictions = ec.Predictions.from_probs(
        probs / probs.sum(1, keepdims=True),
        labels[rows],
        example_ids=[f"digit-{row}" for row in rows],
        dataset="digits",
    )
    conditions = {"model": ec.Setting(model or name)}
    results = (
        replace(result, conditions=conditions, seed=seed)
        for result in classifier_metrics(predictions, top_k=(1, 2))
    )
    return Run(name=name, model=model or name, results=tuple(results))


def _network(width: int, seed: int) -> Run:
    network = MLPClassifier((width,), alpha=0.03, max_iter=300, random_state=seed)
    return _run(f"mlp-{width}-seed-{seed}", network, model=f"mlp-{width}", seed=seed)


def runs() -> Iterator[Run]:
    """In the order of the demo's dates. The first is the baseline."""
    yield _run("logistic", LogisticRegression(C=3, max_iter=1000))
    for width in (16, 128):
        yield from (_network(width, seed) for seed in range(3))
    yield _run("naive-bayes", GaussianNB(var_smoothing=0.05))
    yield _run("svm-first-300", CalibratedClassifierCV(SVC(), method="temperature"), model="svm", tested=300)
    # Exactly as accurate as the baseline, and too unsure of itself to pass 2CWC.
    yield _run("logistic-softened", LogisticRegression(C=3, max_iter=1000), temperature=2)
    yield _run("svm", CalibratedClassifierCV(SVC(), method="temperature"))


if __name__ == "__main__":
    save_area("classifiers", runs(), experiment="classifiers")
