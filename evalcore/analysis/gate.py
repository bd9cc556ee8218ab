"""Whether candidates may pass: every required result is there, can be compared, and is not worse."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.criteria import (
    Amount,
    Criteria,
    Requirement,
    fits,
    is_by_product,
    last_fitting,
    margin_of,
    strays,
)
from evalcore.analysis.merging import non_finite_seeds
from evalcore.analysis.params import seed_of
from evalcore.analysis.standing import Assessment, Check, MarginState, assess
from evalcore.analysis.table import column_filter, compare_runs, unmatched
from evalcore.comparison.verdicts import Verdict
from evalcore.errors import EvalcoreError
from evalcore.result import Direction, Result, ResultKey
from evalcore.run import Run


class Decision(StrEnum):
    """What the gate makes of one result, or of all."""

    PASSED = "passed"
    REGRESSED = "regressed"
    UNDECIDED = "undecided"  # missing, not comparable, impossible to test, or with a margin still open


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What a gate requires. Names may be patterns.

    Attributes:
        metrics, datasets: Which of the baseline's results are required. None means all.
        tolerances: The estimated loss that a result may take, even if it is significant.
        margins: The loss that a result must be shown not to exceed. It then has no tolerance.
        directions: Which way is better, for metrics that do not say.
        criteria: The experiment's, which then say what is required. The rest of the policy overrules them.
    """

    metrics: Sequence[str] = ()
    datasets: Sequence[str] = ()
    tolerances: Mapping[str, Amount] = field(default_factory=dict)
    margins: Mapping[str, Amount] = field(default_factory=dict)
    directions: Mapping[str, Direction] = field(default_factory=dict)
    criteria: Criteria | None = None


@dataclass(frozen=True, slots=True)
class GateCheck:
    """One required result of one candidate, with its tolerance."""

    run: Run
    check: Check
    tolerance: Amount

    @property
    def decision(self) -> Decision:
        check, found = self.check, self.check.comparison
        if found is None or found.verdict is not Verdict.COMPARABLE or math.isnan(found.delta or 0):
            return Decision.UNDECIDED
        if found.direction is Direction.NONE:
            return Decision.PASSED
        if state := check.margin_state:
            shown = {MarginState.HOLDS: Decision.PASSED, MarginState.FAILS: Decision.REGRESSED}
            return shown.get(state, Decision.UNDECIDED)
        if check.is_loss and check.exceeds(check.loss.estimate, self.tolerance):
            return Decision.REGRESSED
        return Decision.UNDECIDED if check.is_lacking else Decision.PASSED

    @property
    def largest_loss(self) -> float | None:
        """The largest that its interval leaves possible. None unless it was tested and has a direction."""
        return max(self.check.loss.largest, 0.0) if self.check.is_tested else None

    @property
    def may_hide_a_loss(self) -> bool:
        """Whether it passed, although a loss beyond its tolerance is not ruled out."""
        has_passed = self.decision is Decision.PASSED and self.check.margin is None
        return has_passed and self.check.exceeds(self.largest_loss or 0, self.tolerance)


@dataclass(frozen=True, slots=True)
class Gate:
    """The gate's findings.

    Attributes:
        obstacles: Sentences on what else keeps it from passing.
    """

    baseline: Run
    candidates: Sequence[Assessment]
    checks: Sequence[GateCheck]
    obstacles: Sequence[str]

    @property
    def family_size(self) -> int:
        """The most tests that Holm's correction was applied over, for any one candidate."""
        return max((each.family_size for each in self.candidates), default=0)

    @property
    def decision(self) -> Decision:
        decisions = {check.decision for check in self.checks}
        if Decision.REGRESSED in decisions:
            return Decision.REGRESSED
        return Decision.UNDECIDED if self.obstacles or Decision.UNDECIDED in decisions else Decision.PASSED


def run_gate(baseline: Run, candidates: Sequence[Run], policy: Policy) -> Gate:
    """Check each candidate on each of the baseline's required results."""
    named = [name for name in (*policy.tolerances, *policy.margins, *policy.directions) if name != "*"]
    keys = (key for run in (baseline, *candidates) for key in run.shown())
    if unknown := [name for name in strays(named, keys) if name not in policy.metrics]:
        raise EvalcoreError(
            f"A tolerance, margin or direction is given for {unknown[0]!r}, but no run has that metric."
        )
    criteria = policy.criteria or Criteria()
    criteria = replace(criteria, directions={**criteria.directions, **policy.directions})
    baseline = criteria.directed(baseline)
    required, usual = _requirements(baseline, policy, criteria), column_filter([baseline])
    # Runs join among the candidates only. One that shares the baseline's name must not vanish into it.
    folded = list(map(criteria.directed, build_candidates(candidates)))
    wanted = set(required) if policy.criteria is None else {*required, *filter(usual, baseline.shown())}
    table = compare_runs(baseline, folded, keep=wanted.__contains__, fold=False)
    # The options name what they want, and so answer for what is absent.
    unmet = [] if policy.metrics or policy.datasets else criteria.unmet(baseline)
    unmet += _unmet(policy, [each.baseline for each in required.values()])
    assessed = assess(table, required, is_blocked=bool(unmet))
    checks = [
        GateCheck(each.run, check, last_fitting(check.key, policy.tolerances) or Amount())
        for each in assessed
        for check in each.checks
    ]
    obstacles = unmet + [f"The run {run.label} did not finish." for run in candidates if run.has_failed]
    # Left out of the mean, a seed that crashed or diverged would make its recipe look safe.
    obstacles += [
        f"{run.label}: seed {seed} did not finish." for run in folded for seed in _lost_seeds(run, required)
    ]
    obstacles += [
        f"{each.run.label}: {each.check.baseline.key}, or a loss, is not finite for seed {seed}."
        for each in checks
        if (found := each.check.comparison) and found.direction is not Direction.NONE
        for seed in non_finite_seeds(found.candidate)
    ]
    obstacles += [f"{run.label}: {problem}" for run in (baseline, *candidates) for problem in run.problems]
    gate = Gate(table.baseline, assessed, checks, obstacles)
    if not gate.family_size and gate.decision is Decision.PASSED:
        why = "No required metric says which way is better" if required else "The baseline has no results"
        obstacles.append(f"{why if table.rows else 'There is no candidate'}, so nothing was tested.")
    return gate


def _requirements(baseline: Run, policy: Policy, criteria: Criteria) -> dict[ResultKey, Requirement]:
    chosen = column_filter([baseline], metrics=policy.metrics, datasets=policy.datasets)
    if policy.criteria is None:
        named = [name for name in (*policy.tolerances, *policy.margins) if name != "*"]
        required = {
            key: Requirement(result)
            for key, result in baseline.shown().items()
            if chosen(key)
            if policy.metrics or not is_by_product(result, baseline) or any(fits(key, name) for name in named)
        }
    else:
        is_narrowed = policy.metrics or policy.datasets
        by_criteria = criteria.requirements(baseline).items()
        required = {key: each for key, each in by_criteria if not is_narrowed or chosen(key)}

    def margin(key: ResultKey, own: Amount | None) -> Amount | None:
        return margin_of(key, policy.margins) or (None if last_fitting(key, policy.tolerances) else own)

    return {key: replace(each, margin=margin(key, each.margin)) for key, each in required.items()}


def _lost_seeds(candidate: Run, required: Collection[ResultKey]) -> list[int]:
    """Those with no run that finished, or with a required result from no run that did."""
    failed, sound = (
        {
            (seed_of(run), key)
            for run in candidate.members
            if run.has_failed is state
            for key in (None, *filter(required.__contains__, run.evals()))
        }
        for state in (True, False)
    )
    return sorted({seed for seed, _ in failed - sound if seed is not None})


def _unmet(policy: Policy, required: Sequence[Result]) -> list[str]:
    """What was asked for by name, and can never be judged."""
    absent = unmatched(policy.metrics, (result.metric for result in required))
    absent += unmatched(policy.datasets, (result.dataset for result in required))
    absent += strays((name for name in policy.margins if name != "*"), (result.key for result in required))
    undirected = {result.metric for result in required if result.definition.direction is Direction.NONE}
    return [f"The baseline has no required result for {name}." for name in dict.fromkeys(absent)] + [
        f"{name} is required, but does not say which way is better."
        for name in dict.fromkeys([*policy.metrics, *policy.margins])
        if name in undirected
    ]
