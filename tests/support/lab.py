"""A small lab's store, with a week's traps planted in it. Its results come from the real metrics."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

import evalcore as ec
from evalcore.metrics.text.rates import Outcomes
from evalcore.tracking import log_run
from evalcore.tracking.reviews import pin_baseline

from support import measured

MONDAY = datetime(2026, 3, 9, 9, tzinfo=UTC)
WEEK = "2026-W11"
MARKUP = '<img src=x onerror="window.ran=1"> **bold** [link](x) :red[red] $x$ &amp; %{y}'


def answers(right, *, dataset="sums", prefix=""):
    """Forty sums, asked four times each. `right` says how many of a sum's four answers are right."""
    sums = [(first, sample < right(first)) for first in range(40) for sample in range(4)]
    samples = ec.Samples(
        [f"{prefix}It is {first + 7 + (not correct)}." for first, correct in sums],
        prompt_ids=[f"{prefix}sum-{first}" for first, _ in sums],
        prompts=[f"{prefix}What is {first} plus 7?" for first, _ in sums],
        expected=[str(first + 7) for first, _ in sums],
        slices=[prefix + ("carry" if first % 10 >= 3 else "plain") for first, _ in sums],
        dataset=dataset,
    )
    return ec.behaviour_rate(Outcomes(samples, np.array([correct for _, correct in sums], float), "correct"))


def language(model, **options):
    predictions = measured.language(model, texts=True, **options)
    return ec.perplexity(predictions), ec.bits_per_byte(predictions)


def generated(model, **options):
    sets = measured.images(model, **options)
    return ec.fid(**sets), ec.kid(**sets)


def runs():
    """Each experiment's runs, of which the first is its baseline."""
    run, plain = measured.run, {"prompt": "plain"}
    return {
        "language": [
            run("small", *language(0)),
            run("large", *language(1)),
            run("other-tokenizer", *language(2, split=1)),
            run("short-window", *language(0, context="window=8"), model="small"),
            run("completions-only", ec.perplexity(measured.language(1, texts=True, skip=4)), model="large"),
        ],
        "images": [
            run("generator", *generated(0)),
            run("fewer-images", *generated(1, count=60)),
            run("other-extractor", *generated(1, extractor="other")),
        ],
        MARKUP: [
            run(f"first {MARKUP}", answers(lambda _: 3, dataset=MARKUP, prefix=MARKUP), prompt=MARKUP),
            replace(
                run(MARKUP, answers(lambda _: 1, dataset=MARKUP, prefix=MARKUP), prompt=MARKUP),
                provenance={MARKUP: MARKUP},
            ),
        ],
        "assistant": [
            run("v1", answers(lambda _: 3), **plain),
            run("v2", answers(lambda first: 4 if first % 2 else 3), **plain),
            run(
                "v2-quantised",
                answers(lambda first: 0 if first == 15 else 2 if first % 10 >= 3 else 3),
                **plain,
            ),
            run("v1-retuned", answers(lambda first: {0: 4, 1: 2, 2: 4}.get(first, 3)), **plain),
            run("v2-new-prompt", answers(lambda _: 4), model="v2", prompt="step by step"),
            run("v2-undocumented", measured.without(answers(lambda _: 2), "scorer"), model="v2", **plain),
            run("v2-other-eval", answers(lambda _: 2, dataset="riddles", prefix="Riddle: "), **plain),
            replace(run("v3", answers(lambda _: 3), **plain), status="FAILED"),
        ],
    }


def build(tracking_uri):
    """Log the runs, with each baseline a week before the rest. Returns their ids by name."""
    ids = {}
    for day, (experiment, members) in enumerate(runs().items()):
        for index, run in enumerate(members):
            started = MONDAY + timedelta(days=day if index else -7, hours=index)
            dated = replace(run, started=started)
            ids[run.name], _ = log_run(dated, experiment=experiment, tracking_uri=tracking_uri)
        pin_baseline(experiment, ids[members[0].name], tracking_uri=tracking_uri)
    return ids
