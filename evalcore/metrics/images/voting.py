"""Categories for generated images, by the vote of their nearest labelled real images."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from evalcore.arrays import Integers
from evalcore.errors import NotApplicableError
from evalcore.metrics.images.features import Features
from evalcore.metrics.images.lookup import Lookup, look_up, look_up_held_out
from evalcore.metrics.images.measurement import require_distinct
from evalcore.protocol import Scheme, Setting, fingerprint

VOTERS = 5
# Below this accuracy on real images, a reader is warned.
_TRUSTED_ACCURACY = 0.7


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
