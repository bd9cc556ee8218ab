"""Small results made by the real metrics, which differ from a default only in what a test names."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

import evalcore as ec
from evalcore.protocol import condition_settings
from evalcore.run import Run

VOCABULARY = 40
TEXTS = [f"Document {index} says {'more and ' * (index % 5)}no more." for index in range(12)]


def under(result, *, step=None, seed=None, **conditions):
    return replace(result, conditions=condition_settings(**conditions), step=step, seed=seed)


def without(result, *fields):
    return replace(
        result, protocol={name: known for name, known in result.protocol.items() if name not in fields}
    )


def run(name, *results, day=0, **conditions):
    conditions.setdefault("model", name)
    return Run(
        name=name,
        run_id=f"id-{name}",
        model=conditions["model"],
        started=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=day),
        results=tuple(under(result, **conditions) for result in results),
    )


def language(
    model=0, *, rows=range(12), corpus=0, split=0, skip=0, pad=0, texts=False, ids=False, hide=0, **options
):
    """A model's predictions for documents of uneven length.

    `split` picks how the text is cut into tokens. `skip` leaves each document's first tokens unscored, and
    `hide` does so by replacing them with -100, as `cut` does from that token on.
    `score_padding` scores every position.
    """
    width = 40 + pad
    logits, targets = np.zeros((len(rows), width, VOCABULARY)), np.zeros((len(rows), width), int)
    scored = np.zeros(targets.shape, bool)
    for place, row in enumerate(rows):
        length = 10 + 2 * row + split
        targets[place, :length] = np.random.default_rng([corpus, split, row]).integers(1, VOCABULARY, length)
        logits[place, :length] = np.random.default_rng([model, row]).normal(size=(length, VOCABULARY))
        scored[place, skip:length] = True
    targets[:, :hide] = -100
    if cut := options.pop("cut", None):
        targets[:, cut:] = -100
    scored |= options.pop("score_padding", False)
    options = {"tokenizer": f"tokenizer-{split}", "context": "full", "dataset": "val", **options}
    if texts:
        options["texts"] = [f"{TEXTS[row]} ({corpus})" for row in rows]
    if ids:
        options["example_ids"] = [f"doc-{row}" for row in rows]
    if not options.setdefault("shift", True):
        logits, targets, scored = logits[:, :-1], targets[:, 1:], scored[:, 1:]
    return ec.Predictions.from_logits(logits, targets, scored=scored, **options)


def classifier(model=0, *, rows=range(200), labelling=0, classes=5, skill=1.5, ids="img-{}", **options):
    targets = np.random.default_rng(labelling).integers(0, 5, 400)
    logits = np.random.default_rng([model, classes]).normal(size=(400, classes))
    logits[np.arange(400), targets] += skill
    options = {"dataset": "digits", "example_ids": ids and [ids.format(row) for row in rows], **options}
    return ec.Predictions.from_logits(logits[list(rows)], targets[list(rows)], **options)


def outcomes(model=0, *, rows=range(40), samples=6, chance=0.4):
    return (np.random.default_rng(model).random((80, 12)) < chance)[list(rows), :samples]


def rate(model=0, *, rows=range(40), samples=6, chance=0.4, ids="p{}", **options):
    options = {"behaviour": "correct", "dataset": "probes", "scorer": "answer key", **options}
    found = outcomes(model, rows=rows, samples=samples, chance=chance)
    return ec.behaviour_rate(found, prompt_ids=[ids.format(row) for row in rows], **options)


def images(model=0, *, count=120, reference=0, real=150, extractor="toy", order=1, **options):
    """The keyword arguments of an image metric."""
    space = sum(str(extractor).encode())
    first = np.random.default_rng([reference, space]).normal(size=(300, 4))[:real][::order]
    second = np.random.default_rng([model, space, 1]).normal(0.3, size=(300, 4))[:count]
    sets = {"real": first, "generated": second}
    return {name: ec.Features(rows, extractor=extractor, **options) for name, rows in sets.items()}
