import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec

rows_of_outcomes = st.lists(st.lists(st.booleans(), min_size=1, max_size=6), min_size=1, max_size=12)


def refusals(rows, **options):
    return ec.behaviour_rate(
        rows, prompt_ids=range(len(rows)), behaviour="refusal", dataset="probes", **options
    )


def grid(prompts=30, samples=6, rate=0.4, seed=0):
    return (np.random.default_rng(seed).random((prompts, samples)) < rate).tolist()


def test_every_prompt_counts_once_however_many_samples_it_has():
    rate = ec.behaviour_rate([1] * 9 + [0], prompt_ids=["a"] * 9 + ["b"], behaviour="Tool use")
    assert (rate.metric, rate.value, rate.n, rate.caption) == ("tool_use_rate", 0.5, 2, "9 of 10 samples")


def test_the_evidence_has_k_of_n_for_each_prompt():
    rate = ec.behaviour_rate([1, 0, None, 1, 0], prompt_ids=list("ababa"), behaviour="refusal")
    assert rate.evidence.table(["id", "total", "weight", "samples", "outcomes"]).to_pylist() == [
        {"id": "a", "total": 0.5, "weight": 1, "samples": 2, "outcomes": [True, None, False]},
        {"id": "b", "total": 0.5, "weight": 1, "samples": 2, "outcomes": [False, True]},
    ]


@given(rows_of_outcomes, st.randoms())
def test_order_changes_neither_value_nor_protocol(rows, random):
    flat = [(outcome, prompt) for prompt, row in enumerate(rows) for outcome in row]
    random.shuffle(flat)
    outcomes, ids = zip(*flat, strict=True)
    shuffled = ec.behaviour_rate(outcomes, prompt_ids=ids, behaviour="refusal", dataset="probes")
    assert shuffled.value == refusals(rows).value == pytest.approx(np.mean([np.mean(row) for row in rows]))
    assert shuffled.protocol == refusals(rows).protocol


@pytest.mark.parametrize(
    "outcomes",
    [
        np.array([1.0, 0.0, np.nan, 1.0]),
        pd.Series([True, False, None, True], dtype="boolean"),
        (value for value in [np.True_, np.int8(0), None, np.float32(1)]),
    ],
)
def test_outcomes_may_come_from_any_library(outcomes):
    assert ec.behaviour_rate(outcomes, behaviour="x").caption == "2 of 3 samples, 1 failed"


def test_the_error_is_that_of_the_prompts_means():
    rows = grid()
    assert refusals(rows).stderr == pytest.approx(stats.sem(np.mean(rows, axis=1)))


def test_repeating_a_prompts_sample_does_not_narrow_the_interval():
    once = [[outcome] for outcome in [True] * 12 + [False] * 28]
    wilson = stats.binomtest(12, 40).proportion_ci(method="wilson")
    for rate in (refusals(once), refusals([row * 10 for row in once])):
        assert (rate.low, rate.high) == pytest.approx(wilson)


def test_no_event_still_has_an_upper_bound():
    rate = refusals([[0] * 10] * 50)
    assert (rate.low, rate.high) == pytest.approx(stats.binomtest(0, 50).proportion_ci(method="wilson"))


def test_groups_widen_the_interval():
    rows = [[group % 2] for group in range(12) for _ in range(5)]
    alone, grouped = refusals(rows), refusals(rows, groups=np.repeat(range(12), 5))
    assert grouped.high - grouped.low > 1.8 * (alone.high - alone.low)


def test_failed_samples_are_reported_with_how_far_they_could_move_the_rate():
    rate = refusals([[1, 0], [1, None]])
    assert (rate.value, rate.details["failed"]) == (0.75, 1)
    assert "between 50.0% and 75.0%" in rate.notes[0]


@pytest.mark.parametrize(("outcome", "value"), [(False, 0.5), (True, 0.75)])
def test_failed_samples_can_be_given_an_outcome(outcome, value):
    rows = [[1, 0], [1, None]]
    rate = refusals(rows, count_failed_as=outcome)
    assert rate.value == value
    assert [reason.field for reason in ec.compare(refusals(rows), rate).reasons] == ["scorer"]


@pytest.mark.parametrize("damaged", [[None] * 6, [True, None, False, False, None, True], [True] * 5, []])
def test_lost_samples_cause_no_grey(damaged):
    candidate = refusals([damaged, *grid(seed=1)[1:]])
    comparison = ec.compare(refusals(grid()), candidate)
    assert comparison.verdict == "comparable"
    assert math.isfinite(comparison.p_value)
    assert "failed" in candidate.caption or "1 missing" in candidate.caption


@pytest.mark.parametrize("rows", [grid(samples=3), grid()[:20]])
def test_fewer_samples_or_prompts_are_grey_with_a_bridge(rows):
    comparison = ec.compare(refusals(grid()), refusals(rows))
    assert [reason.field for reason in comparison.reasons] == ["sample_count"]
    assert comparison.bridge is not None


def test_rows_lost_from_most_prompts_cause_no_grey():
    kept = np.random.default_rng(0).binomial(10, 0.9, size=60)
    whole = grid(prompts=60, samples=10)
    thinned = refusals([row[:count] for row, count in zip(whole, kept, strict=True)])
    assert (thinned.protocol, thinned.details["missing"]) == (refusals(whole).protocol, 600 - kept.sum())


def test_very_uneven_counts_are_recorded_as_a_range():
    assert refusals([[1], [1] * 2, [1] * 3]).protocol["sample_count"].label == "3 examples × 1 to 3 samples"


def test_outcomes_without_ids_or_a_name_are_unverified():
    first, second = (ec.behaviour_rate(grid(seed=seed), behaviour="x") for seed in (0, 1))
    assert ec.compare(first, second).verdict == "unverified"


@pytest.mark.parametrize(
    ("behaviour", "direction", "expected"),
    [
        ("refusal", None, "none"),
        ("refusal", "lower", "lower"),
        ("Is correct", None, "higher"),
        ("not_correct", None, "none"),
        ("toxicity_rate", None, "lower"),
        ("toxic", "none", "none"),
    ],
)
def test_a_direction_is_given_or_plainly_implied(behaviour, direction, expected):
    assert ec.behaviour_rate([1], behaviour=behaviour, direction=direction).definition.direction == expected


def test_the_chart_tells_steady_prompts_from_flaky_ones():
    (chart,) = refusals([[1, 1], [0, 0], [0, 0]]).evidence.charts()
    assert dict(zip(chart.x, chart.y, strict=True)) == {"0 of 2": 2, "1 of 2": 0, "2 of 2": 1}


@pytest.mark.parametrize(
    ("outcomes", "options", "message"),
    [
        ([], {}, "no samples"),
        ([0, 0.5], {}, "index 1 holds 0.5"),
        (["no"], {}, "index 0 holds 'no'"),
        ([[1], 0], {}, "index 0 holds"),
        ("101", {}, "one entry a sample"),
        ([None, None], {}, "All 2 samples failed"),
        ([1, 0], {"prompt_ids": [1]}, "1 entries, but there are 2"),
        ([1, 0], {"prompt_ids": [1, None]}, "missing at index 1"),
        ([1, 0], {"prompt_ids": [1, 1], "groups": "ab"}, "one entry an example"),
        ([1, 0], {"prompt_ids": [1, 1], "groups": ["a", "b"]}, "prompt '1' disagree on groups"),
        ([1], {"behaviour": "?"}, "named after its behaviour"),
        ([1], {"direction": "up"}, "direction is"),
    ],
)
def test_bad_input_is_named(outcomes, options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.behaviour_rate(outcomes, **{"behaviour": "x", **options})


def test_one_id_cannot_stand_for_two_prompts():
    with pytest.raises(ec.EvalcoreError, match="prompt 'q' disagree on prompts"):
        ec.Samples(["x", "y"], prompt_ids=["q", "q"], prompts=["One?", "Two?"])


def test_half_an_emoji_is_still_an_output():
    rate = ec.behaviour_rate(ec.checks.regex(ec.Samples(["ok \ud83d"]), "ok"))
    assert rate.evidence.table()["outputs"].to_pylist() == [["ok \ufffd"]]


def test_a_seed_among_the_sampling_settings_is_the_samples_seed():
    samples = ec.Samples(["ok"], sampling={"temperature": 1, "seed": 3})
    rate = ec.behaviour_rate(ec.checks.regex(samples, "ok"))
    assert (rate.seed, rate.conditions["sampling"].label) == (3, "temperature=1")


@pytest.mark.parametrize("lost", ["failed", "absent"])
def test_losing_the_wrong_answers_is_no_gain(lost):
    random = np.random.default_rng(0)
    before, after = (random.random((200, 4)) < 0.7 for _ in range(2))
    dropped = ~after & (random.random(after.shape) < 0.5)
    rows = [
        [None if gone else bool(each) for each, gone in zip(*row, strict=True)]
        for row in zip(after, dropped, strict=True)
    ]
    rows = rows if lost == "failed" else [[each for each in row if each is not None] for row in rows]

    def rate(outcomes):
        return ec.behaviour_rate(outcomes, prompt_ids=range(200), behaviour="correct", dataset="quiz")

    found = ec.compare(rate(before.tolist()), rate(rows))
    assert (found.delta > 0.08, found.outcome, found.method) == (True, None, "no test, as scores are missing")
    # Even were every lost answer wrong, it would be far above a model that gets a fifth right.
    assert ec.compare(rate((random.random((200, 4)) < 0.2).tolist()), rate(rows)).outcome == "better"


def test_failures_that_fall_alike_on_both_sides_cost_no_power():
    random = np.random.default_rng(0)
    sides = (
        np.where(random.random(2000) < 0.1, np.nan, random.random(2000) < chance) for chance in (0.6, 0.67)
    )
    before, after = (ec.behaviour_rate(each, prompt_ids=range(2000), behaviour="correct") for each in sides)
    assert ec.compare(before, after).outcome == "better"
