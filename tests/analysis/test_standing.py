"""Standings. Each result has an error of 0.01, so a change of 0.028 is just significant on its own."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.decisions import SCENARIOS
from evalcore.analysis.criteria import Criteria, parse_guardrails
from evalcore.analysis.review import review_runs
from evalcore.reports.review.scorecard import ScorecardWriter
from evalcore.result import Direction

from support.review_runs import make_run, reported

GREY, UNTESTED, MISSING = "grey", "untested", "missing"


def run(name, quality, safety, **options):
    def result(metric, change):
        if change == GREY:
            return replace(reported(0.5, metric=metric), protocol=reported(0.5).protocol | {"scorer": other})
        return (
            reported(0.5, None, metric=metric)
            if change == UNTESTED
            else reported(0.5 + change, metric=metric)
        )

    other = replace(reported(0).protocol["scorer"], label="another")
    changes = {"quality": quality, "safety": safety}
    return make_run(name, [result(*pair) for pair in changes.items() if pair[1] != MISSING], **options)


def reviewed(*candidates, improve=(), guardrails=()):
    criteria = Criteria(improve=improve, guardrails=parse_guardrails(guardrails))
    return review_runs(run("base", 0, 0), candidates, [], criteria)


def sentence(*candidates, **criteria):
    return ScorecardWriter(reviewed(*candidates, **criteria)).sentence("week")


@pytest.mark.parametrize(
    ("quality", "safety", "by_default", "with_a_margin"),
    [
        (GREY, GREY, "not_comparable", "not_comparable"),
        (GREY, MISSING, "not_comparable", "not_comparable"),
        (0.1, -0.1, "trade_off", "trade_off"),
        (-0.1, 0.1, "trade_off", "trade_off"),
        (0, -0.1, "behind", "behind"),
        (GREY, -0.1, "behind", "behind"),
        (0.1, GREY, "incomplete", "incomplete"),
        (0.1, MISSING, "incomplete", "incomplete"),
        (0.1, UNTESTED, "incomplete", "incomplete"),
        (0.1, 0, "ahead", "ahead"),
        (0, 0.1, "ahead", "inconclusive"),  # A guardrail's gain is not what was asked for.
        (0.1, -0.025, "ahead", "inconclusive"),  # Its interval reaches a loss of 0.053.
        (0.1, -0.04, "trade_off", "trade_off"),  # Worse, and not shown to be within the margin.
        (0.01, 0, "inconclusive", "inconclusive"),
    ],
)
def test_the_first_standing_that_applies(quality, safety, by_default, with_a_margin):
    candidate = run("new", quality, safety)
    guarded = reviewed(candidate, improve=["quality"], guardrails=["safety=0.05"])
    assert (reviewed(candidate).candidates[0].standing, guarded.candidates[0].standing) == (
        by_default,
        with_a_margin,
    )


def test_a_loss_within_its_margin_is_a_cost_and_no_trade_off():
    told = sentence(run("new", 0.1, -0.04), improve=["quality"], guardrails=["safety=0.1"])
    assert told == (
        "“new” is ahead of the baseline “base” on Quality (+0.100), "
        "at a cost in Safety (−0.040) that is within its margin."
    )


def test_a_lead_with_no_margin_says_what_loss_is_not_ruled_out():
    assert "one of up to 0.048 in Safety is not ruled out" in sentence(run("new", 0.1, -0.02))


def test_a_loss_that_the_criteria_leave_out_is_still_told():
    assert "worse on Safety, which the criteria leave out" in sentence(
        run("new", 0.1, -0.2), improve=["quality"]
    )


def test_a_candidate_that_cannot_be_compared_is_told_to_mend_that_before_adding_evals():
    (score,) = ScorecardWriter(reviewed(run("new", GREY, MISSING))).scorecard().scores
    assert score.next_step.startswith("Measure this again with the baseline's scorer")


def test_a_crashed_run_is_never_ahead():
    assert reviewed(run("new", 0.3, 0.3, status="FAILED")).candidates[0].standing == "incomplete"


def test_criteria_that_the_baseline_cannot_meet_leave_nobody_ahead():
    review = reviewed(run("new", 0.3, 0.3), guardrails=["latency=1"])
    assert (review.candidates[0].standing, review.unmet) == (
        "incomplete",
        ["The baseline has no required result for latency."],
    )


def test_the_criteria_give_a_metric_its_direction():
    base, new = (
        make_run(name, [reported(value, direction="none")]) for name, value in (("a", 0.5), ("b", 0.3))
    )
    standings = [
        review_runs(base, [new], [], Criteria(directions=dict.fromkeys(["score"][: way is not None], way)))
        .candidates[0]
        .standing
        for way in (None, Direction.LOWER, Direction.HIGHER)
    ]
    assert standings == ["incomplete", "ahead", "behind"]


def test_a_name_may_pick_one_dataset():
    baseline = make_run("base", [reported(0.5, dataset=name) for name in ("arc", "gsm")])
    criteria = Criteria(improve=["arc/score"], guardrails=parse_guardrails(["gsm/*=2%", "0.1"]))
    found = {
        key.dataset: (each.is_goal, str(each.margin)) for key, each in criteria.requirements(baseline).items()
    }
    assert found == {"arc": (True, "0.1"), "gsm": (False, "2%")}


def test_a_lead_that_could_be_luck_among_many_is_marked():
    # z = 2.47 gives p = 0.014, which survives two tests and not ten.
    lucky, others = run("lucky", 0.035, 0), [run(f"try {index}", 0, 0) for index in range(4)]
    alone, among = reviewed(lucky).candidates[0], reviewed(*others, lucky).candidates[0]
    assert [(each.standing, each.needs_confirmation) for each in (alone, among)] == [
        ("ahead", False),
        ("ahead", True),
    ]
    assert "with 5 candidates tried that could be luck" in sentence(*others, lucky)


@pytest.mark.parametrize(
    ("second", "words"), [(0.1, "also beats “second”"), (0.19, "not shown to beat “second”")]
)
def test_of_two_that_are_ahead_the_better_is_named_with_whether_it_beats_the_other(second, words):
    told = sentence(run("second", second, 0), run("first", 0.2, 0))
    assert (told.startswith("“first” is ahead"), words in told) == (True, True)


def test_noise_in_what_nobody_improved_does_not_choose_the_leader():
    told = sentence(run("second", 0.1, 0.01), run("first", 0.2, -0.01), run("third", 0.09, 0.005))
    assert told.startswith("“first” is ahead")


def test_a_leader_that_another_is_shown_to_beat_is_not_named_first():
    # Each wins one result, so their mean ranks tie. Only one of the two wins is real.
    told = sentence(run("second", 0.1, 0.101), run("first", 0.2, 0.1))
    assert (told.startswith("“first” is ahead"), "also beats “second”" in told) == (True, True)


def test_a_large_gain_outweighs_many_slight_edges():
    def three(name, *gains):
        return make_run(name, [reported(0.5 + gain, dataset=f"set {at}") for at, gain in enumerate(gains)])

    crowd = [three(f"try {index}", 0.09, 0.09, 0) for index in range(6)]
    review = review_runs(three("base", 0, 0, 0), [*crowd, three("big", 0.08, 0.08, 0.39)], [])
    assert "“big” is ahead of the baseline “base” on Score on set 2 (+0.390)" in ScorecardWriter(
        review
    ).sentence("week")


def test_a_lucky_seed_that_stopped_early_is_not_shown_without_the_others():
    ended = [
        make_run(f"s{seed}", [reported(value, step=1000 * (seed + 1))], model="new", seed=seed)
        for seed, value in enumerate((0.6, 0.45))
    ]
    review = review_runs(make_run("base", [reported(0.5)]), ended, [])
    assert "it is one seed, and “s1”, another, is not ahead" in ScorecardWriter(review).sentence("week")


@pytest.mark.parametrize("names", [["bench/safety=0.01", "safety=1"], ["safety=0.01", "s*=1", "*=1"]])
def test_the_narrowest_name_gives_the_margin_in_any_order(names):
    for ordered in (names, names[::-1]):
        required = Criteria(guardrails=parse_guardrails(ordered)).requirements(run("base", 0, 0))
        assert [str(each.margin) for key, each in required.items() if key.metric == "safety"] == ["0.01"]


def test_a_lead_says_what_was_not_judged():
    assert "while Safety could not be compared" in sentence(run("new", 0.1, GREY), improve=["quality"])
    base, new = (
        make_run(name, [reported(value), reported(value, metric="refusals", direction="none")])
        for name, value in (("base", 0.1), ("new", 0.6))
    )
    told = ScorecardWriter(review_runs(base, [new], [])).sentence("week")
    assert "a change in Refusals (+0.500) that has no direction" in told


def seeds(name, *changes):
    return [run(f"{name} {seed}", *each, seed=seed, model=name) for seed, each in enumerate(changes)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([(0.15, 0), (0.08, 0)], "looks better on Quality (+0.1"),
        ([(0.1, 0), (0.1, 0), (0.1, -0.4)], "but it looks worse on Safety (−0.1"),
        ([(0.1, 0), (0.1, MISSING), (0.1, MISSING)], "not all its 3 seeds were measured on Safety"),
    ],
)
def test_what_seeds_leave_unsettled_is_told(changes, words):
    base = seeds("base", (0, 0), (0.001, 0.001))
    review = review_runs(base[0], seeds("new", *changes), base[1:])
    assert words in ScorecardWriter(review).sentence("week")


@pytest.mark.parametrize("seed", range(5))
def test_another_candidate_never_changes_a_standing(seed):
    random = np.random.default_rng(seed)
    runs = [run(f"try {index}", *random.normal(0, 0.03, 2)) for index in range(8)]
    criteria = {"guardrails": ["safety=0.04"]}
    together = {each.run.name: each.standing for each in reviewed(*runs, **criteria).candidates}
    assert together == {each.name: reviewed(each, **criteria).candidates[0].standing for each in runs}
    assert len(set(together.values())) > 1


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_few_simulated_decisions_are_near_their_targets(scenario):
    for event, share in scenario.rates(8).items():
        least, most = scenario.targets[event]
        assert least - 1 / 8 <= share <= most + 1 / 8, event
