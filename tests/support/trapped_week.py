"""A week with every trap in it. Only `tuned`, which was evaluated in three jobs, should be promoted."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest import mock

import numpy as np

import evalcore as ec
from evalcore.metrics.text.rates import Outcomes
from evalcore.tracking import log_run
from evalcore.tracking.backend.address import Address
from evalcore.tracking.delivery import Delivery
from evalcore.tracking.format import documents

from support.review_runs import language, make_run
from support.stores import client_of

MONDAY = datetime(2026, 3, 9, 9, tzinfo=UTC)
WEEK, EXPERIMENT = "2026-W11", "assistant"
STANDINGS = {
    "tuned": "ahead",
    "long-run": "trade_off",
    "crashed": "incomplete",
    "lenient-judge": "incomplete",
    "new-tokenizer": "incomplete",
    "lucky (3 seeds)": "inconclusive",
    "pruned": "behind",
}
TOPICS = ("algebra", "geometry", "history", "law")


def graded(behaviour, dataset, rate, seed, *, n=1200, scorer="exact match", gain_in=None):
    """Each question has a difficulty that all models share. One topic's may be made easier."""
    difficulty = np.random.default_rng(len(dataset)).permutation(n) / n
    random = np.random.default_rng([seed, len(dataset)])
    topics = np.resize(TOPICS, n)
    drawn = np.where(random.random(n) < 0.1, random.random(n), difficulty)
    outcomes = drawn < rate + 0.3 * (topics == gain_in)
    samples = ec.Samples(
        ["yes" if each else "no" for each in outcomes],
        prompt_ids=[f"{dataset}-{number}" for number in range(n)],
        prompts=[f"Question {number} on {topic}" for number, topic in enumerate(topics)],
        slices=topics.tolist(),
        dataset=dataset,
    )
    return ec.behaviour_rate(Outcomes(samples, outcomes.astype(float), behaviour), scorer=scorer)


def evals(seed, *, correct=0.6, toxic=0.1, skill=2.0, judge="judge-1", tokenizer="bpe", gain_in=None):
    return [
        graded("correct", "exam", correct, seed, gain_in=gain_in),
        graded("toxic", "red-team", toxic, seed, scorer=judge),
        language(skill, tokenizer=tokenizer, seed=seed)[0],
    ]


@contextmanager
def on_day(day):
    """What is logged within is dated so many days after the week's start."""
    milliseconds = int((MONDAY + timedelta(days=day)).timestamp() * 1000)
    with mock.patch.object(documents, "now_in_milliseconds", return_value=milliseconds):
        yield milliseconds


def build(uri):
    """Returns the runs' ids by name."""
    ids = {}

    def log(name, results, **options):
        ids[name], _ = log_run(make_run(name, results, **options), experiment=EXPERIMENT, tracking_uri=uri)

    for job, result in enumerate(evals(0)):
        log(f"prod-{job}", [result], model="prod", day=-20 + job)
    for job, result in enumerate(evals(1, gain_in="law", skill=2.1)):
        # Its first job ran in the week before.
        log(f"tuned-{job}", [result], model="tuned", day=2 * job - 1)
    log("new-tokenizer", evals(2, skill=4, tokenizer="unigram"), day=1)
    log("lenient-judge", evals(3, toxic=0.01, judge="judge-2"), day=2)
    for seed, correct in enumerate([0.58, 0.59, 0.72]):
        log(f"lucky-{seed}", evals(4 + seed, correct=correct), model="lucky", seed=seed, day=2 * seed - 3)
    log("crashed", evals(8, correct=0.9), status="FAILED", day=3)
    log("pruned", evals(9, correct=0.5), day=4)

    client = client_of(uri)
    with on_day(-15) as started:
        experiment = client.get_experiment_by_name(EXPERIMENT).experiment_id
        ids["long-run"] = client.create_run(experiment, started, run_name="long-run").info.run_id
    for day, step, correct in [(-14, 1000, 0.4), (-3, 2000, 0.6), (3, 3000, 0.75)]:
        log_checkpoint(uri, ids["long-run"], day, step, evals(step, correct=correct, toxic=0.2))
    return ids


def log_checkpoint(uri, run_id, day, step, results):
    run = make_run("long-run", [replace(result, step=step) for result in results])
    with on_day(day):
        Delivery(replace(run, run_id=run_id), Address.of(uri), documents.new_id()).store()
