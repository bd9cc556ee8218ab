"""Whether candidates may pass: every required result is there, can be compared, and has not regressed."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.merging import non_finite_seeds
from evalcore.analysis.params import seed_of
from evalcore.analysis.table import column_filter, compare_runs, matches, unmatched
from evalcore.comparison.compare import Comparison, adjust_family
from evalcore.comparison.verdicts import Outcome, Verdict
from evalcore.errors import EvalcoreError
from evalcore.result import Direction, Result
from evalcore.run import Run

# Sums round, so a loss of exactly the tolerance may come out a hair above it.
_ROUNDING = 1e-9


class Decision(StrEnum):
    """What the gate makes of one result, or of all."""

    PASSED = "passed"
    REGRESSED = "regressed"
    UNDECIDED = "undecided"  # missing, not comparable, or impossible to test


@dataclass(frozen=True, slots=True)
class Tolerance:
    """How much worse a result may get: an amount in the metric's own units, or a share of the baseline."""

    amount: float = 0.0
    relative: bool = False

    @classmethod
    def parse(cls, text: str) -> Tolerance:
        """Read `0.05` in the metric's units, `2%` of the baseline's value, or `1.5pp` for a share."""
        number, unit = re.split(r"\s*(%|pp|)$", text.strip(), maxsplit=1)[:2]
        try:
            amount = float(number)
        except ValueError:
            amount = math.nan
        if not 0 <= amount < math.inf:
            raise EvalcoreError(
                f"A tolerance is zero or more, written like 0.05, 2% or 1.5pp, but got {text!r}."
            )
        return cls(amount / 100 if unit else amount, relative=unit == "%")

    def allowed(self, baseline: Result) -> float:
        """The loss that is allowed, in the metric's own units."""
        return self.amount * abs(baseline.value) if self.relative else self.amount


def parse_tolerances(texts: Sequence[str]) -> dict[str, Tolerance]:
    """Read `METRIC=AMOUNT`, and a bare `AMOUNT` for every metric that is not named."""
    named = sorted((text.rpartition("=") for text in texts), key=lambda parts: bool(parts[0]))
    return {metric.strip() or "*": Tolerance.parse(amount) for metric, _, amount in named}


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What a gate requires. Names may be patterns, and the last one that fits a metric holds.

    Attributes:
        metrics, datasets: Which of the baseline's results are required. None means all.
        directions: Which way is better, for metrics that do not say.
    """

    metrics: Sequence[str] = ()
    datasets: Sequence[str] = ()
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    directions: Mapping[str, Direction] = field(default_factory=dict)

    def tolerance(self, metric: str) -> Tolerance:
        fitting = [value for pattern, value in self.tolerances.items() if matches(metric, pattern)]
        return fitting[-1] if fitting else Tolerance()

    def direction(self, result: Result) -> Direction:
        fitting = [value for pattern, value in self.directions.items() if matches(result.metric, pattern)]
        return fitting[-1] if fitting else result.definition.direction


@dataclass(frozen=True, slots=True)
class Check:
    """One required result of one candidate.

    Attributes:
        comparison: None if the candidate lacks the result.
    """

    run: Run
    baseline: Result
    comparison: Comparison | None
    tolerance: Tolerance

    @property
    def is_tested(self) -> bool:
        """Whether it could have been found to regress."""
        return self.comparison is not None and self.comparison.adjusted_p_value is not None

    @property
    def lost_evidence(self) -> str:
        """Why its examples cannot be read, if so. The weaker test that is left may miss a regression."""
        difference = self.comparison.difference if self.comparison else None
        return difference.lost_evidence if difference else ""

    @property
    def decision(self) -> Decision:
        found = self.comparison
        if found is None or found.verdict is not Verdict.COMPARABLE or math.isnan(found.delta or 0):
            return Decision.UNDECIDED
        if found.direction is Direction.NONE:
            return Decision.PASSED
        if found.outcome is None:
            return Decision.UNDECIDED
        if found.outcome is Outcome.WORSE and self.exceeds(found.delta):
            return Decision.REGRESSED
        return Decision.UNDECIDED if self.lost_evidence else Decision.PASSED

    def exceeds(self, delta: float | None) -> bool:
        """Whether a change of this size would be a loss beyond the tolerance."""
        if delta is None or self.comparison is None:
            return False
        loss = delta if self.comparison.direction is Direction.LOWER else -delta
        return loss > self.tolerance.allowed(self.baseline) * (1 + _ROUNDING)


@dataclass(frozen=True, slots=True)
class Gate:
    """The gate's findings.

    Attributes:
        family_size: How many tests Holm's correction was applied over.
        obstacles: Sentences on what else keeps it from passing.
    """

    baseline: Run
    candidates: Sequence[Run]
    checks: Sequence[Check]
    family_size: int
    obstacles: Sequence[str]

    @property
    def decision(self) -> Decision:
        decisions = {check.decision for check in self.checks}
        if Decision.REGRESSED in decisions:
            return Decision.REGRESSED
        return Decision.UNDECIDED if self.obstacles or Decision.UNDECIDED in decisions else Decision.PASSED


def run_gate(baseline: Run, candidates: Sequence[Run], policy: Policy) -> Gate:
    """Check each candidate on each of the baseline's required results."""
    known = {key.metric for run in (baseline, *candidates) for key in run.shown()} | {"*", *policy.metrics}
    if strays := unmatched([*policy.tolerances, *policy.directions], known):
        raise EvalcoreError(
            f"A tolerance or direction is given for {strays[0]!r}, but no run has that metric."
        )
    keep = column_filter([baseline], metrics=policy.metrics, datasets=policy.datasets)
    # Runs join among the candidates only. One that shares the baseline's name must not vanish into it.
    folded = build_candidates(_directed(run, policy) for run in candidates)
    table = compare_runs(_directed(baseline, policy), folded, keep=keep, fold=False)
    required = {column.key: column.baseline for column in table.columns if column.baseline}
    checks = [
        Check(row.run, result, row.cells.get(key), policy.tolerance(key.metric))
        for row in table.rows
        for key, result in required.items()
    ]
    checks, family_size = _adjusted(checks)
    obstacles = _unmet(policy, list(required.values()))
    obstacles += [f"The run {run.label} did not finish." for run in candidates if run.has_failed]
    # Left out of the mean, a seed that crashed or diverged would make its recipe look safe.
    obstacles += [
        f"{run.label}: seed {seed} did not finish." for run in candidates for seed in _lost_seeds(run)
    ]
    obstacles += [
        f"{check.run.label}: {check.baseline.key}, or a loss, is not finite for seed {seed}."
        for check in checks
        if check.comparison and check.comparison.direction is not Direction.NONE
        for seed in non_finite_seeds(check.comparison.candidate)
    ]
    obstacles += [f"{run.label}: {problem}" for run in (baseline, *candidates) for problem in run.problems]
    if not family_size and not obstacles and all(check.decision is Decision.PASSED for check in checks):
        why = "No required metric says which way is better" if required else "The baseline has no results"
        obstacles.append(f"{why if table.rows else 'There is no candidate'}, so nothing was tested.")
    return Gate(table.baseline, [row.run for row in table.rows], checks, family_size, obstacles)


def _lost_seeds(candidate: Run) -> list[int]:
    failed, sound = (
        {seed_of(run) for run in candidate.members if run.has_failed is state} for state in (True, False)
    )
    return sorted(seed for seed in failed - sound if seed is not None)


def _unmet(policy: Policy, required: Sequence[Result]) -> list[str]:
    """What was asked for by name, and can never be judged."""
    absent = unmatched(policy.metrics, (result.metric for result in required))
    absent += unmatched(policy.datasets, (result.dataset for result in required))
    undirected = {result.metric for result in required if result.definition.direction is Direction.NONE}
    return [f"The baseline has no required result for {name}." for name in absent] + [
        f"{name} is required, but does not say which way is better."
        for name in policy.metrics
        if name in undirected
    ]


def _directed(run: Run, policy: Policy) -> Run:
    results = (
        replace(result, definition=replace(result.definition, direction=policy.direction(result)))
        for result in run.results
    )
    return replace(run, results=tuple(results))


def _adjusted(checks: Sequence[Check]) -> tuple[list[Check], int]:
    """A metric with no direction cannot regress, so it takes no share of the level from those that can."""
    directed = {
        index: check.comparison
        for index, check in enumerate(checks)
        if check.comparison and check.comparison.direction is not Direction.NONE
    }
    family, size = adjust_family(list(directed.values()))
    adjusted = dict(zip(directed, family, strict=True))
    return [
        replace(check, comparison=adjusted.get(i, check.comparison)) for i, check in enumerate(checks)
    ], size
