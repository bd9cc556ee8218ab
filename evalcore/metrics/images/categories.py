"""Which categories a generator leaves out, or makes too seldom, by the vote of the nearest real images."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from evalcore._util.arrays import Flags, Floats, Integers
from evalcore._util.text import listed
from evalcore.errors import NotApplicableError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    MAX_CHART_BARS,
    Measurement,
    require_distinct,
    require_features,
)
from evalcore.metrics.images.neighbours import look_up, look_up_held_out
from evalcore.metrics.images.reference import reference_noise, widened, without_chance
from evalcore.protocol import Scheme, Setting, SettingLike, fingerprint
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, bounded_estimate, error_of_mean
from evalcore.stats.significance import significantly_fewer

CATEGORY_COVERAGE = Metric(
    "category_coverage",
    "Category coverage",
    Direction.HIGHER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    share=True,
    about="How much the generated and the real mix of categories overlap. It sees no variety within a "
    "category, and is only as good as the categories that the nearest real images assign.",
)

#: Parts of a category's real share.
MISSING_BELOW = 0.1
UNDER_REPRESENTED_BELOW = 0.5
MAX_NAMED_CATEGORIES = 10
VOTERS = 5
# Below this accuracy on real images, a reader is warned.
MIN_VOTE_ACCURACY = 0.7


def category_coverage(
    *,
    real: Features,
    generated: Features,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """Σ min(generated share, real share) over the categories in `real.labels`.

    The nearest real images vote on each image's category. The real shares come from the same vote, so that
    its biases cancel. `details` lists the categories that are `missing` and `under_represented`.
    """
    require_features("category_coverage", at_least=2, real=real, generated=generated)
    measurement = Measurement(generated, real, dataset=dataset)
    votes = vote("category_coverage", real, generated)
    counts = [np.bincount(side, minlength=len(votes.names)) for side in (votes.generated, votes.real)]
    found, expected = (side / side.sum() for side in counts)
    short = significantly_fewer(*counts)
    missing = short & (found - _misclassified_shares(votes, found) < MISSING_BELOW * expected)
    thin = short & ~missing & (found < UNDER_REPRESENTED_BELOW * expected)
    missing_names, thin_names = ([votes.names[i] for i in np.flatnonzero(kind)] for kind in (missing, thin))
    shortfalls = [
        (title, names)
        for title, names in (("missing", missing_names), ("under-represented", thin_names))
        if names
    ]
    # A real image raises the overlap only if the generator makes enough of its category.
    noise = reference_noise(
        (found >= expected)[votes.real].astype(np.float64), real, generated, size=len(votes.real)
    )
    # The vote would differ with other real images. It moves the real shares too, which offsets about half.
    of_vote = error_of_mean(vote_influences(real, generated, votes, (found < expected).__getitem__)) / 2
    estimates = [_overlap(votes.generated[:size], expected, of_vote) for size in measurement.sizes]
    result = measurement.result(
        CATEGORY_COVERAGE,
        widened(estimates, noise, highest=1),
        scorer=labelling(real),
        charts=[_chart(votes.names, found, expected)],
        details={
            "missing": missing_names,
            "under_represented": thin_names,
            "vote_accuracy": votes.accuracy,
            **noise.as_details(),
        },
        caption=", ".join(f"{len(names):,} of {len(expected):,} {title}" for title, names in shortfalls),
        notes=[
            *(
                f"{title.capitalize()}: {listed(names, most=MAX_NAMED_CATEGORIES)}."
                for title, names in shortfalls
            ),
            *votes.notes,
        ],
    )
    return with_protocol(result, protocol)


def _misclassified_shares(votes: Votes, found: Floats) -> Floats:
    """The share that the vote's mistakes alone would give each category: unmade nines get some fours."""
    wrong = votes.real != votes.truth
    sources = votes.truth[wrong]
    weights = found[sources] / np.bincount(votes.truth)[sources]
    return np.bincount(votes.real[wrong], weights, len(found)).astype(np.float64)


def _overlap(categories: Integers, expected: Floats, of_vote: float) -> Estimate:
    """The minimum has a kink where the shares are equal, so the error comes from redrawing the counts."""
    size = len(categories)
    found = np.bincount(categories, minlength=len(expected)) / size
    redrawn = np.random.RandomState(0).multinomial(size, found, 200) / size
    error = max(float(np.minimum(redrawn, expected).sum(axis=1).std(ddof=1)), 1 / size)
    value = min(float(np.minimum(found, expected).sum()), 1.0)
    return bounded_estimate(
        value, math.hypot(error, of_vote), "seeded bootstrap by generated image, at this N", highest=1
    )


def _chart(names: list[str], found: Floats, expected: Floats) -> Chart:
    shown = np.sort(np.argsort(found - expected, kind="stable")[:MAX_CHART_BARS])
    return Chart(
        "bars",
        "Class coverage" + (f": the {len(shown)} largest shortfalls" if len(shown) < len(names) else ""),
        "Category",
        "Share of generated images",
        [names[place] for place in shown],
        found[shown].tolist(),
        expected[shown].tolist(),
        "Real images",
    )


class Votes(NamedTuple):
    """Categories as places in `names`.

    Attributes:
        generated: Each generated image's category, in the set's seeded order.
        real: The categories that the same vote gives to real images, each held out in turn.
        truth: Those real images' own categories.
    """

    names: list[str]
    generated: Integers
    real: Integers
    truth: Integers

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.real == self.truth))

    @property
    def notes(self) -> list[str]:
        note = (
            f"The nearest real images name a real image's own category only {self.accuracy:.0%} of the time."
        )
        return [note] if self.accuracy < MIN_VOTE_ACCURACY else []


def vote(metric: str, real: Features, generated: Features) -> Votes:
    """The commonest category among each image's nearest real images. A tie goes to the nearest of them."""
    names = sorted(set(real.labels or ()), key=_natural_key)
    if len(names) < 2:
        raise NotApplicableError(
            f"{metric} needs real images of several categories: class folders, or labels."
        )
    require_distinct(metric, at_least=2, real=real)
    truth, held_out = _places(real, names), look_up_held_out(real)
    return Votes(
        names,
        _majority(look_up(generated, real).neighbours, truth),
        _majority(held_out.neighbours, truth),
        truth[held_out.rows],
    )


def vote_influences(
    real: Features, generated: Features, votes: Votes, counts: Callable[[Integers], Flags]
) -> Floats:
    """Each real image's influence on the share of generated images whose vote `counts`, from leaving it out.

    Images are in their sets' seeded orders.
    """
    neighbours, truth = look_up(generated, real).neighbours, _places(real, votes.names)
    matched, lost, flips = counts(votes.generated).astype(np.float64), np.zeros(len(real)), 0
    for voter in range(min(VOTERS, neighbours.shape[1]) if neighbours.shape[1] > 1 else 0):
        changes = matched - counts(_majority(np.delete(neighbours, voter, axis=1), truth))
        lost += np.bincount(neighbours[:, voter], changes, len(real))
        flips += int(np.count_nonzero(changes))
    # In simulation, taking out all that chance adds leaves too little where generators err in opposite ways.
    return without_chance(lost, flips / 2)[real.order] * len(real) / len(generated)


def _places(real: Features, names: list[str]) -> Integers:
    places = {name: place for place, name in enumerate(names)}
    return np.array([places[label] for label in real.labels or ()])


def labelling(real: Features) -> Setting:
    """The `scorer` setting of a vote. The same images under other labels are another scorer."""
    counts = Counter(real.labels)
    label = f"vote of the {VOTERS} nearest real images in {len(counts):,} categories"
    return Setting(label, (fingerprint(Scheme.SETTINGS, [VOTERS, sorted(counts.values())]),))


def _majority(neighbours: Integers, truth: Integers) -> Integers:
    ballots = truth[neighbours[:, :VOTERS]]
    support = (ballots[:, :, None] == ballots[:, None, :]).sum(axis=2)
    winners: Integers = ballots[np.arange(len(ballots)), support.argmax(axis=1)]
    return winners


def _natural_key(name: str) -> tuple[int, str]:
    """Numbers in their own order, so that 2 comes before 10."""
    return len(name) if name.isdecimal() else 2**31, name
