"""Which categories a generator leaves out, or makes too seldom."""

from __future__ import annotations

import numpy as np
from scipy import special

from evalcore.arrays import Flags, Floats, Integers
from evalcore.evidence import Chart
from evalcore.metrics.estimates import Estimate
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.intervals import bounded_estimate
from evalcore.metrics.images.measurement import AGAINST_REFERENCE, CONDITIONS, Measurement, require_features
from evalcore.metrics.images.voting import Votes, labelling, vote
from evalcore.phrases import listed
from evalcore.result import Direction, Metric, Result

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
