"""A quick, seeded part of `python -m benchmarks.statistics`, and that nothing is left out of the whole."""

import dataclasses
import inspect
import re
import sys
from collections import defaultdict

import numpy as np
import pytest

import evalcore as ec
from benchmarks.statistics.cases import all_cases
from benchmarks.statistics.simulation import Case, simulate
from evalcore.analysis import ranks
from evalcore.comparison.verdicts import BridgeKind

CASES = all_cases()


def gives_results(function):
    """Whether it returns a Result, several, or a record of them."""
    returned = function.__annotations__.get("return", "")
    kind = function.__globals__.get(returned, returned) if isinstance(returned, str) else returned
    return bool(re.search(r"\bResult\b", f"{returned} {getattr(kind, '__annotations__', '')}"))


def metrics_and_rankings():
    public = (inspect.unwrap(getattr(ec, name)) for name in ec.__all__)
    functions = [found for found in public if inspect.isfunction(found)]
    metrics = [found for found in functions if found.__module__.startswith("evalcore.metrics")]
    rankings = [
        found
        for name, found in inspect.getmembers(ranks, inspect.isfunction)
        if found.__module__ == ranks.__name__ and not name.startswith("_")
    ]
    return [*filter(gives_results, metrics), *rankings]


def reached_by(case):
    """The code that one trial calls, and the kinds of bridge that it crosses."""
    seen = set()

    def note(frame, event, returned):
        seen.add(frame.f_code)
        if event == "return" and isinstance(returned, ec.Bridge):
            seen.add(returned.kind)

    sys.setprofile(note)
    try:
        case.trial(np.random.default_rng(0))
    finally:
        sys.setprofile(None)
    return seen


def test_every_metric_bridge_and_ranking_has_a_tidy_case_and_a_hard_one():
    """To add one, list a `Case` in a module of benchmarks/statistics/cases/."""
    wanted = {found.__code__: found.__name__ for found in metrics_and_rankings()}
    assert {"perplexity", "per_class", "prdc", "rag", "image_metrics", "shared_ranks"} <= {*wanted.values()}
    wanted |= {kind: f"the bridge {kind}" for kind in BridgeKind}
    reached = defaultdict(set)
    for case in CASES.values():
        if not case.limit:
            reached["hard" if case.hard else "tidy"] |= reached_by(case)
    lacking = [
        (name, kind) for key, name in wanted.items() for kind in ("tidy", "hard") if key not in reached[kind]
    ]
    assert lacking == []


@pytest.mark.parametrize(
    ("name", "trials", "power"),
    [
        ("Ranks of 20 equal models, 300 examples", 15, 0.7),
        ("Distances from a mean and covariance, opposite errors", 40, 0.8),
        ("Distances stored without the reference's noise, opposite errors", 30, 0.5),
        ("60 documents, 5% of very high loss", 60, 0.5),
        ("Calibration, perfect, 200 examples", 60, 0.8),
        ("Bridge from 1 sample to 20, rate of 97%", 100, 0.7),
        ("A reported error, n = 3", 500, 0.8),
        ("A bare standard error, n = 3", 500, 0.8),
        ("Balanced accuracy, a class of 5", 30, 0.2),
        ("Recipes, 5 steady seeds a side, 200 examples", 25, 0.8),
        ("Recipes, 1 seed against 3", 25, 0.8),
        ("Checkpoints, 1 against 2 that are both worse", 15, 0.9),
    ],
)
def test_hard_cases_keep_their_level_and_their_power(name, trials, power):
    for rates in simulate(CASES[name], trials).values():
        assert not rates.misses(hard=True, slack=2), rates
        assert rates.power >= power


def test_a_method_that_claims_too_much_is_caught():
    honest = CASES["A reported error, n = 200"]

    def draw(random):
        return (
            dataclasses.replace(one, stderr=one.stderr / 2, low=None, high=None)
            for one in honest.draw(random)
        )

    (rates,) = simulate(Case("half the error", draw), 200).values()
    assert rates.misses(hard=False, slack=2)
    assert rates.false_claims == pytest.approx(0.327, abs=0.08)  # P(|z| > 0.98)
