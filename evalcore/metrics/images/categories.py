"""Which categories a generator leaves out, or makes too seldom."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import special

from evalcore._util.arrays import Flags, Floats, Integers
from evalcore._util.text import listed
from evalcore.errors import NotApplicableError
from evalcore.evidence import Chart
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    Measurement,
    require_distinct,
    require_features,
)
from evalcore.metrics.images.neighbours import Lookup, look_up, look_up_held_out
from evalcore.protocol import Scheme, Setting, fingerprint
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, bounded_estimate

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
_CHART_CATEGORIES = 40
_NAMED_CATEGORIES = 10

VOTERS = 5
# Below this accuracy on real images, a reader is warned.
_TRUSTED_ACCURACY = 0.7


def category_coverage(*, real: Features, generated: Features, dataset: str | None = None) -> Result:
    """Σ min(generated share, real share) over the categories in `real.labels`.

    The nearest real images vote on each image's category. The real shares come from the same vote, so that
    its leanings cancel. `details` lists the categories that are `missing` and `under_represented`.
    """
    require_features("category_coverage", at_least=2, real=real, generated=generated)
    measurement = Measurement(generated, real, dataset=dataset)
    votes = vote("category_coverage", real, generated)
    expected, found = (_shares(side, len(votes.names)) for side in (votes.real, votes.generated))
    short = _short_beyond_chance(votes)
    missing = short & (found - _strays(votes, found) < MISSING_BELOW * expected)
    thin = short & ~missing & (found < UNDER_REPRESENTED_BELOW * expected)
    missing_names, thin_names = ([votes.names[i] for i in np.flatnonzero(kind)] for kind in (missing, thin))
    shortfalls = [
        (title, names)
        for title, names in (("missing", missing_names), ("under-represented", thin_names))
        if names
    ]
    return measurement.result(
        CATEGORY_COVERAGE,
        [
            _overlap(_shares(votes.generated[:size], len(expected)), expected, size)
            for size in measurement.sizes
        ],
        scorer=labelling(real),
        charts=[_chart(votes.names, found, expected)],
        details={"missing": missing_names, "under_represented": thin_names, "vote_accuracy": votes.accuracy},
        caption=", ".join(f"{len(names):,} of {len(expected):,} {title}" for title, names in shortfalls),
        notes=[
            *(
                f"{title.capitalize()}: {listed(names, most=_NAMED_CATEGORIES)}."
                for title, names in shortfalls
            ),
            *votes.notes,
        ],
    )


def _shares(categories: Integers, count: int) -> Floats:
    return np.bincount(categories, minlength=count) / len(categories)


def _strays(votes: Votes, found: Floats) -> Floats:
    """The share that the vote's mistakes alone would give each category: unmade nines get some fours."""
    wrong = votes.real != votes.truth
    sources = votes.truth[wrong]
    weights = found[sources] / np.bincount(votes.truth)[sources]
    return np.bincount(votes.real[wrong], weights, len(found)).astype(np.float64)


def _short_beyond_chance(votes: Votes) -> Flags:
    """Of the images in each category, a binomial share should be generated ones. Bonferroni, at 5%."""
    generated, real = (
        np.bincount(side, minlength=len(votes.names)) for side in (votes.generated, votes.real)
    )
    chances = special.bdtr(generated, generated + real, generated.sum() / (generated.sum() + real.sum()))
    return np.asarray(chances < 0.05 / len(votes.names))


def _overlap(found: Floats, expected: Floats, size: int) -> Estimate:
    """The minimum has a kink where the shares are equal, so the error comes from redrawing the counts."""
    redrawn = np.random.RandomState(0).multinomial(size, found, 200) / size
    error = max(float(np.minimum(redrawn, expected).sum(axis=1).std(ddof=1)), 1 / size)
    value = min(float(np.minimum(found, expected).sum()), 1.0)
    return bounded_estimate(value, error, "seeded bootstrap by generated image, at this N", highest=1)


def _chart(names: list[str], found: Floats, expected: Floats) -> Chart:
    shown = np.sort(np.argsort(found - expected, kind="stable")[:_CHART_CATEGORIES])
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
        return [note] if self.accuracy < _TRUSTED_ACCURACY else []


def vote(metric: str, real: Features, generated: Features) -> Votes:
    """The commonest category among each image's nearest real images. A tie goes to the nearest of them."""
    names = sorted(set(real.labels or ()), key=_natural)
    if len(names) < 2:
        raise NotApplicableError(
            f"{metric} needs real images of several categories: class folders, or labels."
        )
    require_distinct(metric, at_least=2, real=real)
    places = {name: place for place, name in enumerate(names)}
    truth = np.array([places[label] for label in real.labels or ()])
    held_out = look_up_held_out(real)
    return Votes(
        names, _winners(look_up(generated, real), truth), _winners(held_out, truth), truth[held_out.rows]
    )


def labelling(real: Features) -> Setting:
    """The `scorer` setting of a vote. The same images under other labels are another scorer."""
    counts = Counter(real.labels)
    label = f"vote of the {VOTERS} nearest real images in {len(counts):,} categories"
    return Setting(label, (fingerprint(Scheme.SETTINGS, [VOTERS, sorted(counts.values())]),))


def _winners(found: Lookup, truth: Integers) -> Integers:
    ballots = truth[found.neighbours[:, :VOTERS]]
    support = (ballots[:, :, None] == ballots[:, None, :]).sum(axis=2)
    winners: Integers = ballots[np.arange(len(ballots)), support.argmax(axis=1)]
    return winners


def _natural(name: str) -> tuple[int, str]:
    """Numbers in their own order, so that 2 comes before 10."""
    return len(name) if name.isdecimal() else 2**31, name
