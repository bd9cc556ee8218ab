"""Trials of a case, and the shares of them that the targets speak of."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

import evalcore as ec
from evalcore.analysis.ranks import shared_ranks
from evalcore.result import Direction, Estimator

MIN_COVERAGE = 0.92
MAX_FALSE_CLAIMS = 0.07
# On tidy data, a gain that an ideal test would all but always find must be found this often.
CLEAR_GAIN, MIN_POWER = 0.99, 0.8

Random = np.random.Generator
#: One model's results on the trial's examples: one, or several in a fixed order.
Measured = ec.Result | Iterable[ec.Result]
Draw = Callable[[Random], Iterable[Measured]]


class Rates(NamedTuple):
    """Shares of the trials.

    Attributes:
        ideal_power: That of a z-test which is told the true spread of the difference.
        withheld: How often there was no test. Such a trial makes no claim, and has no interval to miss.
    """

    trials: int
    value_coverage: float
    delta_coverage: float
    false_claims: float
    power: float
    ideal_power: float = math.nan
    withheld: float = 0.0

    def misses(self, *, hard: bool, slack: float = 0.0) -> bool:
        """Whether a target is missed by more than `slack` standard errors."""
        allowed = slack * math.sqrt(MAX_FALSE_CLAIMS * (1 - MAX_FALSE_CLAIMS) / self.trials)
        return (
            min(self.value_coverage, self.delta_coverage) < MIN_COVERAGE - allowed
            or self.false_claims > MAX_FALSE_CLAIMS + allowed
            or (not hard and self.ideal_power >= CLEAR_GAIN and self.power < MIN_POWER - allowed)
        )


@dataclass(frozen=True)
class Case:
    """A population of examples, and three models.

    Attributes:
        draw: Draws examples, and measures on them a baseline, a model whose true value is the same, and one
            whose true value is not. A grey comparison is followed to its bridge.
        hard: Whether the data are of a kind that defeats the usual methods.
        truth: The true values of the first and third. Left out, they are their means over the trials, which
            suits a metric that is unbiased or that is claimed only at its sample size.
        limit: Why no method can meet the targets here. The figures are shown, and fail nothing.
    """

    name: str
    draw: Draw
    hard: bool = False
    truth: tuple[float, float] | None = None
    limit: str = ""

    def trial(self, random: Random) -> dict[str, Any]:
        sides = ([side] if isinstance(side, ec.Result) else side for side in self.draw(random))
        trial = {}
        for baseline, equal, other in zip(*sides, strict=True):
            none, real = (
                found.bridge or found for found in (ec.compare(baseline, x) for x in (equal, other))
            )
            assert real.baseline, self.name
            assert real.verdict is ec.Verdict.COMPARABLE, f"{self.name}: {real!r}"
            trial[real.candidate.metric] = _Trial(
                _interval(real.baseline.value, real.baseline),
                _interval(none.candidate.value, none.candidate),
                _interval(real.candidate.value, real.candidate),
                _interval(real.candidate.value - real.baseline.value, real),
                none.outcome not in (None, ec.Outcome.INCONCLUSIVE),
                real.outcome not in (None, ec.Outcome.INCONCLUSIVE),
                real.outcome is None,
                real.candidate.definition.estimator is Estimator.EXP_RATIO,
            )
        return trial

    def rates(self, trials: Sequence[Any]) -> Rates:
        baseline, equal, other, delta, false, claimed, withheld, in_logs = map(
            np.array, zip(*trials, strict=True)
        )
        same = np.concatenate([baseline, equal])
        before, after = self.truth or (_mean(side[:, 0], in_logs[0]) for side in (same, other))
        spread = float(np.nanstd(delta[:, 0]))
        return Rates(
            len(trials),
            min(_coverage(baseline, before), _coverage(equal, before), _coverage(other, after)),
            _coverage(delta, after - before),
            float(false.mean()),
            float((claimed & (delta[:, 0] * (after - before) > 0)).mean()),
            float(special.ndtr(abs(after - before) / spread - 1.96)) if spread else math.nan,
            float(withheld.mean()),
        )


@dataclass(frozen=True)
class Ranking:
    """A leaderboard. A false claim is any split between equal models, and power is a clear winner's.

    Attributes:
        draw: Measures equal models and, last, a better one. Coverage is how often the first of the equal
            ones has rank 1 among them, and how often the better one has.
    """

    name: str
    draw: Callable[[Random], Sequence[ec.Result]]
    hard: bool = False
    limit: str = ""

    def trial(self, random: Random) -> dict[str, Any]:
        results = self.draw(random)
        equal, mixed = _ranks(results[:-1]), _ranks(results[1:])
        best = mixed[-1] == 1
        return {results[0].metric: (equal[0] == 1, best, max(equal) > 1, best and mixed.count(1) == 1)}

    def rates(self, trials: Sequence[Any]) -> Rates:
        return Rates(len(trials), *np.mean(trials, axis=0).tolist())


def simulate(case: Case | Ranking, trials: int, *, most: int = 0, seed: int = 0) -> dict[str, Rates]:
    """The rates of each metric in a case. While one is near a target, trials are added, up to `most`."""
    random, seen = np.random.default_rng(seed), defaultdict(list)
    for done in range(trials, max(most, trials) + 1, trials):
        for _ in range(trials):
            for metric, outcome in case.trial(random).items():
                seen[metric].append(outcome)
        found = {metric: case.rates(outcomes) for metric, outcomes in seen.items()}
        near = (
            rates.misses(hard=case.hard, slack=-1) and not rates.misses(hard=case.hard, slack=3)
            for rates in found.values()
        )
        if done >= most or not any(near):
            break
    return found


_Interval = tuple[float, float, float]


class _Trial(NamedTuple):
    baseline: _Interval
    equal: _Interval
    other: _Interval
    delta: _Interval
    false_claim: bool
    claim: bool
    withheld: bool
    in_logs: bool


def _interval(value: float, found: ec.Result | ec.Comparison) -> _Interval:
    return (
        value,
        -math.inf if found.low is None else found.low,
        math.inf if found.high is None else found.high,
    )


def _mean(values: np.ndarray, in_logs: bool) -> float:
    return float(np.exp(np.nanmean(np.log(values))) if in_logs else np.nanmean(values))


def _coverage(intervals: np.ndarray, truth: float) -> float:
    return float(((intervals[:, 1] <= truth + 1e-12) & (truth - 1e-12 <= intervals[:, 2])).mean())


def _ranks(results: Sequence[ec.Result]) -> list[int]:
    """In the order given."""
    sign = 1 if results[0].definition.direction is Direction.LOWER else -1
    order = sorted(range(len(results)), key=lambda index: sign * results[index].value)
    ranks = dict(zip(order, shared_ranks([results[index] for index in order]), strict=True))
    return [ranks[index] for index in range(len(results))]
