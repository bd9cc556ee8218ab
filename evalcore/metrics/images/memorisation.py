"""Whether generated images lie closer to the training set than real images that it never held."""

import math
from collections.abc import Mapping

import numpy as np

from evalcore._util.arrays import Flags, Floats
from evalcore.errors import NotApplicableError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.images.features import Features, check_dimensions
from evalcore.metrics.images.galleries import gallery
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    Measurement,
    require_distinct,
    require_features,
)
from evalcore.metrics.images.neighbours import NEIGHBOURS, Lookup, look_up, look_up_held_out
from evalcore.protocol import Setting, SettingLike
from evalcore.result import Direction, Metric, Result
from evalcore.stats.intervals import Estimate, wilson
from evalcore.stats.significance import beta_binomial_tail

MEMORISATION_RATE = Metric(
    "memorisation_rate",
    "Memorisation",
    Direction.LOWER,
    protocol=AGAINST_REFERENCE,
    conditions=CONDITIONS,
    share=True,
    about="The share of generated images that are copies: those closer to one training image than held-out "
    "real images come, beyond chance. It misses copies that the extractor sees as different.",
)

FALSE_POSITIVE_RATE = 0.01
MIN_HELD_OUT = 20
# A generator is called a copier only on evidence this strong.
SIGNIFICANCE_LEVEL = 0.001


def memorisation_rate(
    *,
    training: Features,
    generated: Features,
    held_out: Features | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The share of generated images that are suspiciously close to one training image, beyond chance.

    An image's ratio is its distance to the nearest training image over its distance to the tenth nearest.
    A copy has a low ratio, while a blur, which is nearer to everything, does not. The threshold is the ratio
    that 1% of held-out images fall below, and the value is (share below it − 1%) / 99%, at least 0.
    `details["copies"]` says whether that is more than chance can explain.

    Args:
        held_out: Real images that the generator never saw. Left out, each training image is held out in turn.
    """
    require_features("memorisation_rate", at_least=1, training=training, generated=generated)
    require_distinct("memorisation_rate", at_least=MIN_HELD_OUT, training=training)
    measurement = Measurement(generated, training, dataset=dataset)
    null_ratios, notes = _held_out_ratios(training, held_out)
    rank = max(int(FALSE_POSITIVE_RATE * (len(null_ratios) + 1)), 1)
    threshold, by_chance = float(np.sort(null_ratios)[rank - 1]), rank / (len(null_ratios) + 1)

    found = look_up(generated, training)
    ratios = _ratios(found)
    flagged = ratios < threshold
    by_ratio = np.argsort(ratios, kind="stable")
    closest = by_ratio[np.sort(np.unique(found.neighbours[by_ratio, 0], return_index=True)[1])]
    # A collapsed generator's many images near one training image are one piece of evidence.
    sources = int(flagged[closest].sum())
    trials = round(sources / flagged.mean()) if sources else len(flagged)
    # The threshold is itself a random order statistic, so the rate below it has a beta distribution.
    p_value = beta_binomial_tail(sources, trials, rank, len(null_ratios) + 1 - rank)
    if copies := p_value < SIGNIFICANCE_LEVEL:
        notes.insert(
            0,
            f"This generator copies. {flagged.mean():.1%} of its images lie very close to one training "
            f"image, against {by_chance:.1%} of held-out real images.",
        )
    tally = f"{flagged.sum():,} of {len(flagged):,} close, {by_chance:.1%} by chance"
    result = measurement.result(
        MEMORISATION_RATE,
        [_excess_share(flagged[:size], by_chance, len(null_ratios)) for size in measurement.sizes],
        scorer=_scorer(held_out),
        gallery=gallery(
            "Generated images nearest to a training image, beside it",
            generated,
            found.rows[closest],
            neighbours=(training, found.neighbours[closest, 0]),
            ratio=ratios[closest],
        ),
        charts=[_chart(ratios, null_ratios)],
        details={"copies": copies, "p_value": p_value, "threshold": threshold, "by_chance": by_chance},
        caption=f"copies: {tally}" if copies else tally,
        notes=notes,
    )
    return with_protocol(result, protocol)


def _ratios(found: Lookup) -> Floats:
    nearest, farthest = found.distances[:, 0], found.distances[:, -1]
    return np.divide(nearest, farthest, out=np.zeros_like(nearest), where=nearest > 0)


def _excess_share(flagged: Flags, by_chance: float, held_out: int) -> Estimate:
    """Copies are flagged always and other images by chance. The threshold's own error counts too."""
    count = len(flagged)
    value = max(float(flagged.mean() - by_chance) / (1 - by_chance), 0.0)
    share = max((float(flagged.sum()) + 1) / (count + 2), by_chance)
    of_threshold = (1 - value) * math.sqrt(by_chance * (1 - by_chance) / (held_out + 2))
    error = math.hypot(math.sqrt(share * (1 - share) / count), of_threshold) / (1 - by_chance)
    # The rate below a threshold in the tail is skewed: it can be several times what is expected.
    seen, (least, most) = max(float(flagged.mean()), by_chance), wilson(by_chance, held_out + 1)
    low, high = wilson(seen, count)
    below = math.hypot(seen - low, (1 - value) * (most - by_chance)) / (1 - by_chance)
    above = math.hypot(high - seen, (1 - value) * (by_chance - least)) / (1 - by_chance)
    method = "Wilson, by generated image, with the error of the held-out threshold"
    return Estimate(value, error, max(value - below, 0.0), min(value + above, 1.0), method)


def _held_out_ratios(training: Features, held_out: Features | None) -> tuple[Floats, list[str]]:
    """The ratios of real images that were not copied, and any note on them."""
    if held_out is None:
        return _ratios(look_up_held_out(training)), []
    require_features("memorisation_rate", at_least=1, held_out=held_out)
    check_dimensions(training, held_out)
    training.extraction.shared_with(held_out.extraction)
    ratios = _ratios(look_up(held_out, training))
    leaked = ratios == 0
    if held_out.contents is not None and training.contents is not None:
        leaked |= np.isin(held_out.contents, training.contents)[held_out.order]
    if (count := np.count_nonzero(~leaked)) < MIN_HELD_OUT:
        raise NotApplicableError(
            f"memorisation_rate needs at least {MIN_HELD_OUT} held-out images that are not in the "
            f"training set, but there are {count}."
        )
    note = f"{leaked.sum():,} held-out images are in the training set, and were left out of the yardstick."
    return ratios[~leaked], [note] if leaked.any() else []


def _scorer(held_out: Features | None) -> Setting:
    rule = f"nearest over {NEIGHBOURS}th nearest, below {1 - FALSE_POSITIVE_RATE:.0%} of"
    if held_out is None:
        return Setting(f"{rule} training images, each held out in turn")
    return Setting(f"{rule} {len(held_out):,} held-out images", held_out.identity.fingerprints)


def _chart(ratios: Floats, null_ratios: Floats) -> Chart:
    edges = np.linspace(0, 1, 11)
    generated, held_out = (
        (np.histogram(side, edges)[0] / len(side)).tolist() for side in (ratios, null_ratios)
    )
    return Chart(
        "bars",
        "Closeness to one training image",
        f"Distance to the nearest over distance to the {NEIGHBOURS}th (0 is a copy)",
        "Share of generated images",
        [f"{low:.1f}–{low + 0.1:.1f}" for low in edges[:-1]],
        generated,
        held_out,
        "Held-out real images",
    )
