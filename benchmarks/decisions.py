"""How often the review and the gate decide wrongly, in simulation. Exits with 1 if a target is missed."""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.statistics.cases.seeds import trained
from benchmarks.statistics.simulation import Random
from evalcore.analysis.criteria import Amount
from evalcore.analysis.gate import Decision, Policy, run_gate
from evalcore.analysis.review import review_runs
from evalcore.analysis.standing import Assessment, Standing
from evalcore.protocol import Setting
from evalcore.run import Run

CROWD = 25


@dataclass(frozen=True)
class Scenario:
    """`trial` says whether each of the events in `targets` occurred. Each has the range it should be in."""

    name: str
    trial: Callable[[Random], Sequence[bool]]
    targets: dict[str, tuple[float, float]]

    def rates(self, trials: int, seed: int = 0) -> dict[str, float]:
        random = np.random.default_rng(seed)
        shares = np.mean([self.trial(random) for _ in range(trials)], axis=0).tolist()
        return dict(zip(self.targets, shares, strict=True))


def models(random: Random, examples: int, accuracies: Sequence[ArrayLike], *, evals: int = 1) -> list[Run]:
    """A candidate for each accuracy, or each list of its seeds'. They differ on the first eval alone."""
    alike = [accuracies[0]] * len(accuracies)
    measured = [trained(random, examples, alike if place else accuracies) for place in range(evals)]
    return [
        Run(
            name=f"model {number}",
            model=f"model {number}",
            run_id=f"{number:032d}",
            results=tuple(
                replace(result, dataset=f"set {place}", conditions={"model": Setting(f"model {number}")})
                for place, result in enumerate(results)
            ),
        )
        for number, results in enumerate(zip(*measured, strict=True))
    ]


def _leads(baseline: Run, candidates: Sequence[Run]) -> list[Assessment]:
    found = review_runs(baseline, candidates, []).candidates
    return [each for each in found if each.standing is Standing.AHEAD]


def equal_week(evals: int) -> Callable[[Random], Sequence[bool]]:
    def trial(random: Random) -> Sequence[bool]:
        baseline, *candidates = models(random, 500, [[0.7]] * (CROWD + 1), evals=evals)
        leads = _leads(baseline, candidates)
        return any(not each.needs_confirmation for each in leads), bool(leads)

    return trial


def week_with_a_gain(random: Random) -> Sequence[bool]:
    baseline, better, *equal = models(random, 500, [[0.7], [0.77], *[[0.7]] * (CROWD - 1)])
    alone, among = _leads(baseline, [better]), _leads(baseline, [*equal, better])
    found = [each for each in among if each.run.run_id == better.run_id]
    is_first = bool(found) and among[0] is found[0]
    return (
        bool(alone),
        bool(found),
        bool(alone) != bool(found),
        is_first,
        is_first and not found[0].needs_confirmation,
    )


def gated(examples: int, loss: float, margin: str, *, seeds: int = 1) -> Callable[[Random], Sequence[bool]]:
    """Whether --no-worse-than passes and fails, and whether the gate passes without it."""

    def trial(random: Random) -> Sequence[bool]:
        spread = 0.02 * (seeds > 1)
        baseline, candidate = models(
            random, examples, random.normal([[0.7], [0.7 - loss]], spread, (2, seeds)).tolist()
        )
        shown, plain = (
            run_gate(baseline, [candidate], policy).decision
            for policy in (Policy(margins={"*": Amount.parse(margin)}), Policy())
        )
        return shown is Decision.PASSED, shown is Decision.REGRESSED, plain is Decision.PASSED

    return trial


def _gate_targets(
    *, passes: tuple[float, float] = (0, 0.05), fails: tuple[float, float] = (0, 1)
) -> dict[str, tuple[float, float]]:
    return {"passes with the margin": passes, "fails with it": fails, "passes without one": (0, 1)}


_FALSE_LEADS = {"a false lead that is not marked": (0, 0.05), "any false lead": (0.0, 1.0)}
SCENARIOS = [
    Scenario("25 equal candidates, 1 eval", equal_week(1), _FALSE_LEADS),
    Scenario("25 equal candidates, 4 evals", equal_week(4), _FALSE_LEADS),
    Scenario(
        "A gain of 7 points on 500 examples",
        week_with_a_gain,
        {
            "found alone": (0, 1),
            "found among 25": (0, 1),
            "found in only one of the two": (0, 0),
            "named first among 25": (0, 1),
            "and needs no confirmation": (0, 1),
        },
    ),
    Scenario("Gate: 5 points worse, 100 examples, margin 1pp", gated(100, 0.05, "1pp"), _gate_targets()),
    Scenario(
        "Gate: 15 points worse, 2 seeds a side, 500 examples, margin 1pp",
        gated(500, 0.15, "1pp", seeds=2),
        _gate_targets(fails=(0.9, 1)),
    ),
    Scenario(
        "Gate: exactly the margin worse, 1,000 examples, margin 3pp",
        gated(1000, 0.03, "3pp"),
        _gate_targets(fails=(0, 0.05)),
    ),
    Scenario("Gate: equal, 5,000 examples, margin 2pp", gated(5000, 0, "2pp"), _gate_targets(passes=(0, 1))),
    Scenario(
        "Gate: equal, 5,000 examples, margin 3pp", gated(5000, 0, "3pp"), _gate_targets(passes=(0.95, 1))
    ),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials, missed = parser.parse_args().trials, 0
    print(f"\nThe review and the gate, over {trials:,} trials each")
    for scenario in SCENARIOS:
        print(scenario.name)
        for event, share in scenario.rates(trials).items():
            least, most = scenario.targets[event]
            missed += (miss := not least <= share <= most)
            print(f"  {event:<36}{share:>8.1%}{'  MISSED' * miss}", flush=True)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
