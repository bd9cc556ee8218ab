"""Where a difference lies: the examples that flipped, and the slices that moved."""

from dataclasses import dataclass
from typing import NamedTuple

from evalcore.comparison.changes import SCORE_COLUMNS, ExampleChanges, example_changes
from evalcore.comparison.compare import Comparison
from evalcore.comparison.pairing import Pairing
from evalcore.comparison.verdicts import Outcome, Verdict, claim
from evalcore.stats.corrections import holm
from evalcore.stats.estimators import Clusters
from evalcore.stats.significance import Difference, paired_difference

# More are ids under another name.
MAX_SLICES = 500


class SliceChange(NamedTuple):
    """One slice's difference. Its p-value and outcome are after Holm's correction over the slices."""

    name: str
    n: int
    difference: Difference
    p_value: float
    outcome: Outcome | None


@dataclass(frozen=True, slots=True)
class Movement:
    """The examples of a comparison, and every slice that could be tested, the clearest change first."""

    examples: ExampleChanges
    slices: list[SliceChange]

    @property
    def moved(self) -> list[SliceChange]:
        return [each for each in self.slices if each.outcome is not Outcome.INCONCLUSIVE]


def movement(comparison: Comparison) -> Movement:
    """Raises EvalcoreError if the examples cannot be set side by side. The message says why."""
    changes = example_changes(comparison, SCORE_COLUMNS)
    return Movement(changes, _slices(changes) if changes.basis.verdict is Verdict.COMPARABLE else [])


def _slices(changes: ExampleChanges) -> list[SliceChange]:
    frame = changes.frame
    groups = frame[(frame.baseline_row >= 0) & (frame.candidate_row >= 0)].groupby("slice")
    if not 1 < groups.ngroups <= MAX_SLICES:
        return []
    tested = []
    for name, rows in groups:
        first, second = rows["baseline_row"].to_numpy(), rows["candidate_row"].to_numpy()
        before, after = map(Clusters.of, Pairing(changes.baseline, changes.candidate, first, second).shared())
        found = paired_difference(before, after, changes.basis.candidate.definition.estimator)
        # A slice that is one group, or one text, shows nothing of others like it.
        if found and found.p_value is not None and "within" not in after.unit:
            tested.append((str(name), len(rows), found))
    adjusted = holm([found.p_value or 0.0 for *_, found in tested])
    slices = [
        SliceChange(name, n, found, p_value, claim(found.delta, p_value, changes.basis.direction))
        for (name, n, found), p_value in zip(tested, adjusted, strict=True)
    ]
    return sorted(slices, key=lambda each: (each.p_value, -abs(each.difference.delta)))
