import itertools
import math
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore.analysis.sweeps import far_behind, pareto_front, sweep
from evalcore.reports.sweeps import about_param, answer

from support.measured import run, without

IDS = [f"q{number}" for number in range(400)]


def trial(right, *, scorer="key", seed=None, status="FINISHED", **params):
    result = ec.behaviour_rate(
        np.arange(400) < right, prompt_ids=IDS, behaviour="correct", dataset="quiz", scorer=scorer
    )
    name = " ".join(map(str, [*params.values(), seed]))
    made = run(name, result, model="net", seed=seed)
    return replace(made, params={key: str(value) for key, value in params.items()}, status=status)


def swept(runs):
    return sweep(runs, "quiz", "correct_rate")


def test_the_best_setting_is_named_and_what_failed_or_was_scored_otherwise_is_not():
    rights = {0.001: 200, 0.01: 320, 0.1: 260}
    runs = [trial(right + wd, lr=lr, wd=wd) for lr, right in rights.items() for wd in (0, 30)]
    runs += [trial(400, lr=1, wd=0, status="FAILED"), trial(399, lr=0.5, wd=0, scorer="lenient")]
    found = swept(runs)
    said = answer(found)
    assert said.headline.startswith("lr=0.01, wd=30 is the best: 87.5%")
    assert said.sentences[0].startswith("It is shown to be ahead of 5 other settings")
    assert said.sentences[-2:] == [
        "1 setting failed or diverged.",
        "Grey, and left out for the scorer: 1 setting.",
    ]
    lr, wd = found.axes
    assert [(level.low, level.trials) for level in lr.levels] == [(0.001, 2), (0.01, 2), (0.1, 2), (1, 1)]
    assert lr.levels[1].median == (320 + 350) / 2 / 400
    assert (
        about_param(found, lr)
        == "With the other params held equal, lr=0.01 has the best value in 2 of 2 cases."
    )
    assert "3 of 3 cases" in about_param(found, wd)


def test_a_lead_within_the_noise_is_a_tie_and_an_unverified_one_is_no_claim():
    runs = [trial(300 + step, lr=10.0**-step) for step in range(3)]
    found = swept(runs)
    assert "is tied with 2 other settings" in answer(found).headline
    assert "lr=0.01 is the lowest that was tried" in about_param(found, found.axes[0])
    unknown = [replace(each, results=(without(each.results[0], "scorer"),)) for each in runs]
    said = answer(swept(unknown))
    assert said.headline.startswith("lr=0.01 has the best value")
    assert said.sentences[0] == "No claim is made, as these runs do not record their scorer."


def test_a_random_search_is_read_in_bands_and_finds_the_param_that_matters():
    rng = np.random.default_rng(0)
    draws = zip(10 ** rng.uniform(-5, -1, 40), rng.uniform(0, 1, 40), strict=True)
    runs = [trial(380 - 10 * abs(math.log10(lr) + 3), lr=lr, dropout=dropout) for lr, dropout in draws]
    found = swept([*runs, trial(40, lr=1.0, dropout=0.5)])
    assert (found.axes[0].name, found.axes[0].is_logarithmic, len(found.axes[0].levels)) == ("lr", True, 5)
    assert found.axes[0].influence > 0.6 > 0.2 > found.axes[1].influence
    assert [each.settings["lr"] for each in far_behind(found)] == [1]


def test_seeds_that_stopped_early_are_one_setting():
    runs = [
        replace(made, results=(replace(made.results[0], step=100 + right + seed),))
        for lr, rights in {0.001: (320, 324, 320), 0.01: (344, 200, 220)}.items()
        for seed, right in enumerate(rights)
        for made in [trial(right, lr=lr, seed=seed)]
    ]
    best, other = swept(runs).trials
    assert (best.settings, best.run.notes) == ({"lr": 0.001}, ("seeds ended at steps 420 to 425",))
    assert math.isclose(other.result.value, (344 + 200 + 220) / 1200)


TRIALS = swept(
    [trial(right, size=index) for index, right in enumerate([100, 200, 200, 300, 350, 390])]
).ranked


@given(st.lists(st.integers(1, 4), min_size=6, max_size=6))
def test_the_pareto_front_is_what_nothing_beats(prices):
    costs = dict(zip(TRIALS, prices, strict=True))
    points = {(each.result.value, costs[each]) for each in TRIALS}
    beaten = {b for a, b in itertools.permutations(points, 2) if a[0] >= b[0] and a[1] <= b[1]}
    assert [(each.result.value, costs[each]) for each in pareto_front(TRIALS, costs)] == sorted(
        points - beaten
    )
