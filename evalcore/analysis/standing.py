"""Where a candidate stands against the baseline, under criteria. The review and the gate both ask here.

The rule follows Schultzberg, Ankargren and Frånberg, "Risk-aware product decisions in A/B tests with
multiple metrics" (2024). One gain is enough, so gains are corrected for their number. Every margin must hold,
so margins need no correction.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from evalcore.analysis.attribution import Doubt, baseline_doubt, candidate_doubts
from evalcore.analysis.criteria import Amount, Requirement
from evalcore.analysis.table import ComparisonTable, Row
from evalcore.comparison.compare import Comparison, adjust_family
from evalcore.comparison.difference import checkpoints_difference, spread
from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.result import Direction, Result, ResultKey, is_folded, replicate_values
from evalcore.run import Run
from evalcore.stats.corrections import holm
from evalcore.stats.intervals import Z_95, t_95
from evalcore.stats.significance import SIGNIFICANCE, Difference

# Sums round, so a loss of exactly the amount allowed may come out a hair above it.
_ROUNDING = 1e-9
# A distance of this many half-widths of the interval is shown with 80% power.
_POWER_FACTOR = (Z_95 + 0.8416) / Z_95
MAX_SEEDS_ADVISED = 30


class Standing(StrEnum):
    """In the order in which a meeting wants to hear of them."""

    AHEAD = "ahead"
    TRADE_OFF = "trade_off"
    INCOMPLETE = "incomplete"
    INCONCLUSIVE = "inconclusive"
    BEHIND = "behind"
    NOT_COMPARABLE = "not_comparable"


class MarginState(StrEnum):
    """What the interval shows of the loss that is allowed."""

    HOLDS = "holds"
    FAILS = "fails"
    OPEN = "open"


class Loss(NamedTuple):
    """A change and the ends of its interval. A gain is a negative loss."""

    least: float
    estimate: float
    largest: float


class Need(NamedTuple):
    """About how much data would settle a result. An amount of None is more than can be told."""

    unit: str
    amount: int | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """One required result of one candidate.

    Attributes:
        comparison: None if the candidate lacks the result.
        loss_of_every_seed: Where each seed is worse than each of the baseline's, beyond the error of the
            examples: the least loss that this shows.
        doubt: Why it may not be of the checkpoint that is judged. It then shows neither a gain nor a loss.
    """

    key: ResultKey
    baseline: Result
    is_goal: bool
    margin: Amount | None
    comparison: Comparison | None
    loss_of_every_seed: float | None = None
    doubt: Doubt | None = None

    @property
    def lost_evidence(self) -> str:
        """Why its examples cannot be read, if so. The weaker test that is left may miss a regression."""
        difference = self.comparison.difference if self.comparison else None
        return difference.lost_evidence if difference else ""

    @property
    def has_direction(self) -> bool:
        """A gate also requires results that have none, though they can only be present or not."""
        return self.baseline.definition.direction is not Direction.NONE

    @property
    def is_tested(self) -> bool:
        """Whether it could have been found better or worse."""
        found = None if self.doubt else self.comparison
        return bool(found and found.adjusted_p_value is not None and found.direction is not Direction.NONE)

    @property
    def is_lacking(self) -> bool:
        """Whether it is missing, grey or untested."""
        return not self.is_tested or bool(self.lost_evidence)

    @property
    def outcome(self) -> Outcome | None:
        return None if self.doubt or self.comparison is None else self.comparison.outcome

    @property
    def is_gain(self) -> bool:
        return self.outcome is Outcome.BETTER

    @property
    def is_loss(self) -> bool:
        """Whether it is shown to be worse, by however little."""
        return self.outcome is Outcome.WORSE or self.loss_of_every_seed is not None

    @property
    def is_loss_of_checkpoints(self) -> bool:
        """Whether every seed is worse, though they are too few for a claim about the recipe."""
        return self.is_loss and self.outcome is not Outcome.WORSE

    @property
    def leaning(self) -> Outcome | None:
        """What an inconclusive result would be as the only test, and with its seeds taken as they are."""
        found = self.comparison
        if found is None or self.outcome is not Outcome.INCONCLUSIVE or self.is_loss or self.is_lacking:
            return None
        sides = self.baseline, found.candidate
        p_value = checkpoints_difference(*sides).p_value if any(map(is_folded, sides)) else found.p_value
        if p_value is None or p_value >= SIGNIFICANCE:
            return None
        return Outcome.WORSE if self.loss.estimate > 0 else Outcome.BETTER

    @property
    def is_worse(self) -> bool:
        """Whether it is a loss that is not shown to be within its margin."""
        return self.is_loss and self.margin_state is not MarginState.HOLDS

    @property
    def loss(self) -> Loss:
        found = self.comparison
        assert found is not None
        return _as_loss(found.difference, found.direction)

    def exceeds(self, loss: float, amount: Amount) -> bool:
        return loss > amount.allowed(self.baseline) * (1 + _ROUNDING)

    @property
    def margin_state(self) -> MarginState | None:
        """None if it has no margin."""
        if self.margin is None:
            return None
        if self.comparison is None or not self.is_tested:
            return MarginState.OPEN
        least, _, largest = self.loss
        narrowest, widest = self.margin.readings(self.baseline)
        if self.is_loss and self.exceeds(max(least, self.loss_of_every_seed or -math.inf), widest):
            return MarginState.FAILS
        # An exact test that finds no gain stretches its interval to zero, which then excludes no loss.
        ends_at_zero = not largest and least < 0 and (self.comparison.p_value or 0) >= SIGNIFICANCE
        if self.is_lacking or self.exceeds(largest, narrowest) or (ends_at_zero and not self.margin.number):
            return MarginState.OPEN
        return MarginState.HOLDS

    def need(self, *, of_margin: bool) -> Need | None:
        """What would show the change seen to be real, or on which side of the margin it lies."""
        found = self.comparison
        if found is None or self.is_lacking or found.low == found.high:
            return None
        least, loss, largest = self.loss
        distance = loss - (self.margin.allowed(self.baseline) if of_margin and self.margin else 0)
        reach = loss - least if distance > 0 else largest - loss
        wanted = abs(distance) / _POWER_FACTOR
        sides = self.baseline, found.candidate
        if any(map(is_folded, sides)):
            of_examples = checkpoints_difference(*sides).margin or 0.0
            if of_examples < wanted:
                return Need("seed", _seeds_needed(sides, math.sqrt(wanted**2 - of_examples**2)))
            # Neither alone would settle it, so the larger part of the error is named, with no count.
            if reach > 1.1 * of_examples:
                return Need("seed" if reach > math.sqrt(2) * of_examples else "example", None)
        return _examples_needed(found.n, reach, wanted)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """One candidate under the criteria.

    Attributes:
        row: All of its cells, with their p-values adjusted.
        family_size: How many of its required results were tested.
        is_blocked: Whether the criteria ask for something that the baseline cannot give.
        needs_confirmation: Whether its gains might be luck among all the candidates that it was tried with.
    """

    row: Row
    checks: Sequence[Check]
    family_size: int
    is_blocked: bool = False
    needs_confirmation: bool = False

    @property
    def run(self) -> Run:
        return self.row.run

    @cached_property
    def gains(self) -> list[Check]:
        """In what should improve."""
        return [check for check in self.checks if check.is_goal and check.is_gain]

    @cached_property
    def losses(self) -> list[Check]:
        """Those that no margin excuses."""
        return [check for check in self.checks if check.is_worse]

    @cached_property
    def lacking(self) -> list[Check]:
        return [check for check in self.checks if check.is_lacking and check.has_direction]

    @cached_property
    def open_margins(self) -> list[Check]:
        return [each for each in self.checks if each.margin_state is MarginState.OPEN and not each.is_lacking]

    @property
    def other_losses(self) -> list[Comparison]:
        """Where it is worse on what the criteria leave out."""
        required = {check.key for check in self.checks}
        others = (cell for key, cell in self.row.cells.items() if key not in required)
        return [cell for cell in others if cell.outcome is Outcome.WORSE]

    @property
    def undirected_moves(self) -> list[Comparison]:
        """Changes that are shown, in results that do not say which way is better."""
        return [cell for cell in self.row.cells.values() if cell.outcome in (Outcome.HIGHER, Outcome.LOWER)]

    @property
    def uncompared(self) -> list[Comparison]:
        """What the criteria leave out, and could be worse unseen, as it is grey or the baseline lacks it."""
        required = {check.key for check in self.checks}
        others = (cell for key, cell in self.row.cells.items() if key not in required)
        directed = (cell for cell in others if cell.candidate.definition.direction is not Direction.NONE)
        return [cell for cell in directed if cell.verdict is not Verdict.COMPARABLE]

    @cached_property
    def is_unsound(self) -> bool:
        """Whether its results are of a job that broke, or not all of them can be read."""
        return self.run.has_failed or self.run.has_diverged or bool(self.run.problems)

    @cached_property
    def standing(self) -> Standing:
        if all(cell.verdict is not Verdict.COMPARABLE for cell in self.row.cells.values()):
            return Standing.NOT_COMPARABLE
        if self.losses:
            return Standing.TRADE_OFF if any(check.is_gain for check in self.checks) else Standing.BEHIND
        if self.lacking or self.is_unsound or self.is_blocked or not self.family_size:
            return Standing.INCOMPLETE
        return Standing.AHEAD if self.gains and not self.open_margins else Standing.INCONCLUSIVE


def assess(
    table: ComparisonTable, required: Mapping[ResultKey, Requirement], *, is_blocked: bool = False
) -> list[Assessment]:
    """Judge each candidate by its own tests, so that no other changes its standing."""
    found = [_assessed(row, table.baseline, required, is_blocked) for row in table.rows]
    p_values = {
        (place, check.key): check.comparison.p_value or 0.0
        for place, each in enumerate(found)
        for check in each.checks
        if check.comparison and check.is_tested
    }
    among_all = dict(zip(p_values, holm(list(p_values.values())), strict=True))
    return [
        replace(each, needs_confirmation=True)
        if each.gains and all(among_all[place, check.key] >= SIGNIFICANCE for check in each.gains)
        else each
        for place, each in enumerate(found)
    ]


def best_first(found: Sequence[Assessment]) -> list[Assessment]:
    """By standing; then sure leads first; then by their gains in what should improve."""

    def kind(each: Assessment) -> tuple[int, bool, bool]:
        return list(Standing).index(each.standing), not each.gains, each.needs_confirmation

    return [each for _, alike in groupby(sorted(found, key=kind), kind) for each in _by_gain(list(alike))]


def _by_gain(alike: Sequence[Assessment]) -> list[Assessment]:
    """By the sum of their changes, each as a share of the largest in that result."""
    # Where some have gains, the results that nobody improved would only add noise to the order.
    improved = {check.key for each in alike for check in each.gains}
    losses: dict[ResultKey, dict[int, float]] = {}
    for place, each in enumerate(alike):
        for check in each.checks:
            is_counted = check.key in improved if improved else check.is_goal
            if is_counted and check.is_tested and math.isfinite(check.loss.estimate):
                losses.setdefault(check.key, {})[place] = check.loss.estimate
    totals = [0.0] * len(alike)
    for column in losses.values():
        largest = max(map(abs, column.values())) or 1.0
        for place in range(len(alike)):
            totals[place] += column.get(place, largest) / largest
    return [alike[place] for place in sorted(range(len(alike)), key=totals.__getitem__)]


def _assessed(
    row: Row, baseline: Run, required: Mapping[ResultKey, Requirement], is_blocked: bool
) -> Assessment:
    # What cannot decide the standing takes no share of the level from what can.
    judged = {
        key: cell.candidate
        for key, cell in row.cells.items()
        if key in required and cell.direction is not Direction.NONE and cell.verdict is Verdict.COMPARABLE
    }
    doubts = {
        key: doubt or baseline_doubt(required[key].baseline, baseline)
        for key, doubt in candidate_doubts(judged, row.run).items()
    }
    deciding = [key for key, doubt in doubts.items() if doubt is None]
    others = [key for key in row.cells if key not in deciding]
    (family, size), (rest, _) = (
        adjust_family([row.cells[key] for key in keys]) for keys in (deciding, others)
    )
    adjusted = dict(zip([*deciding, *others], [*family, *rest], strict=True))
    checks = [
        Check(
            key=key,
            baseline=each.baseline,
            is_goal=each.is_goal,
            margin=None if each.baseline.definition.direction is Direction.NONE else each.margin,
            comparison=adjusted.get(key),
            loss_of_every_seed=_loss_of_every_seed(adjusted[key], size) if key in deciding else None,
            doubt=doubts.get(key),
        )
        for key, each in required.items()
    ]
    row = Row(row.run, {key: adjusted[key] for key in row.cells})
    return Assessment(row=row, checks=checks, family_size=size, is_blocked=is_blocked)


def _loss_of_every_seed(found: Comparison, family_size: int) -> float | None:
    """One bad seed alone would be called worse. A second that is as bad must not clear it."""
    if found.baseline is None or found.outcome not in (Outcome.INCONCLUSIVE, Outcome.WORSE):
        return None
    sides = found.baseline, found.candidate
    sign = 1 if found.direction is Direction.LOWER else -1
    before, after = ([sign * value for value in replicate_values(side)] for side in sides)
    if not any(map(is_folded, sides)) or (gap := min(after) - max(before)) <= 0:
        return None
    fixed = checkpoints_difference(*sides)
    if fixed.p_value is None or fixed.p_value * family_size >= SIGNIFICANCE:
        return None
    least, loss, _ = _as_loss(fixed, found.direction)
    return shown if (shown := gap - (loss - least)) > 0 else None


def _as_loss(found: Difference | None, direction: Direction) -> Loss:
    assert found is not None
    low, high = -math.inf if found.low is None else found.low, math.inf if found.high is None else found.high
    return Loss(low, found.delta, high) if direction is Direction.LOWER else Loss(-high, -found.delta, -low)


def _examples_needed(n: int | None, reach: float, wanted: float) -> Need:
    if not n or n == 1 or not 1 < reach / (wanted or math.inf) < 1000:
        return Need("example", None)
    needed = math.ceil(n * (reach / wanted) ** 2)
    return Need("example", max(round(needed, 2 - len(str(needed))), n + 1))


def _seeds_needed(sides: Sequence[Result], reach: float) -> int | None:
    """How many on each side would bring their part of the interval down to `reach`."""
    deviation = max(spread(side) or 0.0 for side in sides)
    counts = range(min(len(replicate_values(side)) for side in sides) + 1, MAX_SEEDS_ADVISED + 1)
    return next((k for k in counts if t_95(2 * k - 2) * deviation * math.sqrt(2 / k) <= reach), None)
