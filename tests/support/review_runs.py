"""A week of made-up runs, measured by the real metrics, in which every verdict occurs."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

import evalcore as ec
from evalcore.protocol import Setting, condition_settings, digest
from evalcore.result import Direction, Metric, Result
from evalcore.run import Run

MONDAY = datetime(2026, 3, 9, 9, tzinfo=UTC)
WEEK = "2026-W11"

AWKWARD_NAMES = [
    "=1+1",
    "<img src=x onerror=alert(1)>",
    "a|b",
    "50%_&\\input",
    "[red]x",
    "*bold* _it_ `code` ~~gone~~ $x$",
    "@ann #12 :smile: https://example.org/a_b",
    '<r>"quoted" {braces} ^--#</r>',
    "模型 Модель β=0.9 naïve ąę 🙂",
]


def make_run(name, results, *, day=0, model=None, status="FINISHED", seed=None, **conditions):
    settings = condition_settings(model=model or name, **conditions)
    return Run(
        name=name,
        run_id=digest(f"{name} {day}") * 2,
        model=model or name,
        experiment="Default",
        started=MONDAY + timedelta(days=day),
        status=status,
        results=tuple(replace(result, conditions=settings, seed=seed) for result in results),
    )


def language(skill, *, documents=40, tokenizer="bpe", context="full", seed=0):
    """Perplexity and accuracy of a model that raises the right token's logit by about `skill`."""
    vocabulary = 50 if tokenizer == "bpe" else 60
    text = np.random.default_rng(vocabulary)
    targets, difficulty = text.integers(vocabulary, size=(40, 30)), text.normal(size=(40, 1)) / 2
    logits = text.normal(size=(40, 30, vocabulary)) + np.random.default_rng(seed).normal(size=(40, 30, 1)) / 9
    noise = np.random.default_rng(seed).normal(size=(40, 30)) / 4
    logits += np.eye(vocabulary)[targets] * (skill + difficulty + noise)[..., None]
    predictions = ec.Predictions.from_logits(
        logits[:documents],
        targets[:documents],
        shift=False,
        tokenizer=tokenizer,
        context=context,
        dataset="stories",
        texts=[f"Story {index}. " * 12 for index in range(documents)],
    )
    return [ec.perplexity(predictions), ec.top_k_accuracy(predictions, k=1)]


def quiz(correct, *, of=200, dataset="quiz"):
    outcomes = [index < correct for index in range(of)]
    ids = [f"q{index}" for index in range(of)]
    return ec.behaviour_rate(outcomes, prompt_ids=ids, behaviour="correct", dataset=dataset)


def reported(value, stderr=0.01, *, metric="score", dataset="bench", direction="higher", **fields):
    """A result as another tool reports it, with an error and no examples."""
    protocol = {name: Setting(name) for name in ("dataset", "sample_count", "scorer")}
    definition = Metric(metric, metric.capitalize(), Direction(direction))
    fields = {"n": 100, "protocol": protocol} | fields
    return Result(definition=definition, dataset=dataset, value=value, stderr=stderr, **fields)


@cache
def week_of_runs():
    """By name. The baseline is from the week before."""
    unknown = [replace(result, protocol={**result.protocol}) for result in language(2.2, seed=5)]
    for result in unknown:
        del result.protocol["context"]
    runs = [
        make_run("base", [*language(2), quiz(120)], day=-5, prompt="plain"),
        make_run("gain", [*language(2.3, seed=1), quiz(140), reported(0.5)], prompt="plain"),
        make_run("loss", [*language(1.7, seed=2), quiz(118)], day=1, prompt="plain"),
        make_run("other-tokenizer", language(2.5, tokenizer="unigram"), day=2, prompt="plain"),
        make_run("subset", [*language(2.4, documents=25, seed=3), quiz(120)], day=3, prompt="plain"),
        make_run("two-changes", [*language(2.001, seed=4), quiz(180)], day=3.5, prompt="terse"),
        make_run("undocumented", unknown, day=4, prompt="plain"),
        make_run("crashed", [], day=4.5, status="FAILED"),
    ]
    return {run.name: run for run in runs}
