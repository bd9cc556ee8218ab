"""Mean scores, win rates and their correction by trusted labels."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec
from evalcore.analysis.seeds import fold_results

SEEDS = st.integers(0, 10**6)


def reward(values, ids=None, **options):
    ids = range(len(values)) if ids is None else ids
    return ec.mean_score(
        values, prompt_ids=ids, **{"name": "reward", "scorer": "rm", "dataset": "chat", **options}
    )


def wins(outcomes, **options):
    given = {"opponent": "v1", "judge": "j3", "prompt_ids": range(len(outcomes)), "dataset": "chat"}
    return ec.win_rate(outcomes, **{**given, **options})


def pair(seed=0, count=200, gain=0.1):
    random = np.random.default_rng(seed)
    before = random.uniform(0, 10, count)
    return before, before + gain + random.uniform(-1, 1, count)


@given(SEEDS, st.integers(25, 300))
def test_the_paired_test_is_scipys_in_any_row_order(seed, count):
    before, after = pair(seed, count)
    order = np.random.default_rng(seed).permutation(count)
    found, expected = ec.compare(reward(before), reward(after[order], order)), stats.ttest_rel(after, before)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))
    own = stats.ttest_1samp(before, 0).confidence_interval()
    assert (found.baseline.low, found.baseline.high) == pytest.approx(tuple(own))


def test_prompts_and_groups_are_the_units():
    before, after = (side.reshape(50, 4) for side in pair())
    expected = stats.ttest_rel(after.mean(axis=1), before.mean(axis=1)).pvalue
    ids = np.arange(200) // 4
    for measured in (
        reward,
        lambda side: reward(side.ravel(), ids),
        lambda side: reward(side.ravel(), groups=ids),
    ):
        assert ec.compare(measured(before), measured(after)).p_value == pytest.approx(expected)
    assert reward([[1, None, 3], [8], []]).evidence.table()["scores"].to_pylist() == [
        [1, None, 3],
        [8],
        [None],
    ]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, pd.NA, 3], dtype=object),
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        [np.float32(1), math.nan, np.int64(3)],
        iter([1, None, 3]),
    ],
)
def test_missing_scores_are_counted_in_any_container(values):
    found = reward(values, list("abc"))
    assert (found.value, found.details["missing"], found.caption) == (2, 1, "2 scores, 1 missing")


def test_ids_are_one_in_any_type_and_those_of_other_metrics():
    rate = ec.behaviour_rate([1, 0, 1], prompt_ids=[7, 8, 9], behaviour="correct", dataset="chat")
    for ids in (
        [7.0, 8.0, 9.0],
        ["7", 8, "9"],
        pd.Series(["7", "8", "9"]),
        pd.Series([7, 8, 9], dtype="category"),
    ):
        assert reward([1, 2, 3], ids).protocol["dataset"] == rate.protocol["dataset"]


def test_very_many_ids_still_identify_their_dataset():
    before, after = pair(count=100_001, gain=0.003)
    ids = np.arange(len(before))
    baseline = reward(before, ids)
    assert ec.compare(baseline, reward(after[::-1], ids[::-1])).p_value == pytest.approx(
        stats.ttest_rel(after, before).pvalue
    )
    assert ec.compare(baseline, reward(after, ids + 1)).verdict == "incomparable"
    assert ec.compare(baseline, reward(after, ids, dataset="code")).verdict == "incomparable"
    assert ec.compare(baseline, reward(after[:50])).bridge.n == 50


def test_constant_scores_claim_no_certainty():
    assert reward([10] * 8).low is None
    wilson = stats.binomtest(8, 8).proportion_ci(method="wilson")
    assert reward([10] * 8, bounds=(1, 10)).low == pytest.approx(1 + 9 * wilson.low)
    same = ec.compare(reward([10] * 8), reward([10] * 8))
    assert (same.outcome, same.low) == ("inconclusive", -math.inf)
    assert ec.compare(reward([1, 5, 9]), reward([1, 5, 9])).low < -1


@pytest.mark.parametrize(("count", "changed"), [(4, 4), (100, 4), (100, 5), (100, 7)])
def test_a_few_equal_changes_get_the_sign_test(count, changed):
    before = np.arange(count) % 7
    found = ec.compare(reward(before), reward(before + (np.arange(count) < changed)))
    assert found.p_value == pytest.approx(stats.binomtest(changed, changed).pvalue)
    assert (found.low > 0) <= (found.outcome == "better") <= (found.low >= 0)


@given(SEEDS, st.floats(0.05, 0.6), st.booleans(), st.sampled_from([1, 4]))
def test_losing_the_worst_scores_is_never_a_gain(seed, share, has_ids, samples):
    scores = pair(seed)[0].reshape(-1, samples)
    ids = {"prompt_ids": range(len(scores))} if has_ids else {}
    sides = scores, np.where(scores < np.quantile(scores, share), np.nan, scores)
    found = ec.compare(*(ec.mean_score(side, name="reward", dataset="chat", **ids) for side in sides))
    assert found.verdict == "comparable"
    assert found.outcome in (None, "inconclusive")
    assert "missing" in found.notes[0]


def test_missing_scores_make_no_claim_through_seeds_bridges_or_suites():
    scores = pair()[0]
    kept = np.where(scores < 3, np.nan, scores)
    seeds = (fold_results([reward(side), reward(side + 0.01)], "ab") for side in (scores, kept))
    assert ec.compare(*seeds).outcome is None
    assert ec.compare(reward(scores), reward(kept[:150])).bridge.outcome is None
    suites = (
        ec.suite_average([reward(side), reward(scores, dataset="code")], name="core")
        for side in (scores, kept)
    )
    assert ec.compare(*suites).outcome is None
    won = (scores > 5).astype(float)
    assert ec.compare(wins(won), wins(np.where(scores < 3, np.nan, won))).outcome is None


@pytest.mark.parametrize("measured", [reward, wins])
def test_dropping_the_rows_of_the_worst_samples_is_never_a_gain(measured):
    scores = np.sort(np.random.default_rng(0).uniform(size=(200, 4)))
    dropped = [row[index % 2 :] for index, row in enumerate(scores)]
    assert ec.compare(measured(scores), measured(dropped)).outcome is None
    seeds = (fold_results([measured(side), measured(side)], "ab") for side in (scores, dropped))
    assert ec.compare(*seeds).outcome is None


@pytest.mark.parametrize("ids", [{"prompt_ids": range(12)}, {}])
def test_losing_half_of_a_small_set_is_no_pass(ids):
    scores = pair(count=12)[0]
    sides = scores, np.where(np.arange(12) % 2, np.nan, scores)
    found = ec.compare(*(ec.mean_score(side, name="reward", dataset="chat", **ids) for side in sides))
    assert (found.verdict, found.outcome) == ("comparable", None)


def test_unequal_numbers_of_ratings_on_both_sides_are_no_loss():
    random = np.random.default_rng(0)
    sides = [[random.uniform(size=random.choice([2, 3])) + gain for _ in range(200)] for gain in (0, 0.06)]
    means = ([row.mean() for row in side] for side in sides)
    assert ec.compare(*map(reward, sides)).p_value == pytest.approx(stats.ttest_rel(*means).pvalue)


def test_one_name_pooled_in_another_way_is_grey():
    scores, named = pair()[0], {"scorer": "rm", "prompt_ids": range(200), "dataset": "chat"}
    mean, exponential = (ec.Metric("reward", "Reward", "higher", each) for each in ("ratio", "exp_ratio"))
    assert ec.compare(reward(scores), ec.measure(mean, scores, **named)).verdict == "comparable"
    for other in (
        ec.measure(exponential, scores, **named),
        ec.measure(mean, scores, weights=np.arange(200), **named),
        ec.corpus_score(lambda outputs, _: np.median(outputs), scores, range(200), name="reward", **named),
    ):
        found = ec.compare(reward(scores), other)
        assert (found.verdict, found.reasons[0].field, found.bridge) == ("incomparable", "scorer", None)


def test_a_metric_of_ones_own_depends_on_how_its_samples_were_drawn():
    metric = ec.Metric("wer", "Word error rate", "lower", "ratio")
    drawn = (ec.Samples(prompt_ids=[*"abc"], model=model, prompt=model) for model in "xy")
    assert (
        ec.compare(*(ec.measure(metric, [1, 2, 3], samples=each) for each in drawn)).verdict == "confounded"
    )


def test_no_errors_in_a_few_words_claim_no_certainty():
    metric = ec.Metric("wer", "Word error rate", "lower", "ratio")
    perfect = ec.measure(metric, [0] * 8, weights=[5] * 8, prompt_ids=range(8))
    assert (perfect.low, ec.compare(perfect, perfect).high) == (None, math.inf)


def test_opposite_directions_are_noted():
    before, after = pair()
    assert "baseline takes lower" in ec.compare(reward(before, direction="lower"), reward(after)).notes[0]


def test_a_gain_survives_a_few_missing_scores_and_those_that_both_lack():
    before, after = pair(gain=0.5)
    after[:3] = np.nan
    assert ec.compare(reward(before), reward(after)).outcome == "better"
    before[:60] = after[:60] = np.nan
    found = ec.compare(reward(before), reward(after))
    assert found.p_value == pytest.approx(stats.ttest_rel(after[60:], before[60:]).pvalue, rel=0.5)
    assert reward([4, None], count_missing_as=0).value == 2


def test_what_was_measured_otherwise_is_grey():
    scores, games = pair()[0], [1, 0, 0.5, 1]
    labels = np.where(np.arange(200) < 30, scores, np.nan)
    for field, baseline, candidate in [
        ("scorer", reward(scores), reward(scores, scorer="rm-2")),
        ("scorer", reward(scores), reward(scores, count_missing_as=0)),
        ("scorer", reward(scores), reward(scores, trusted=labels)),
        ("bounds", reward(scores, bounds=(0, 10)), reward(scores, bounds=(0, 100))),
        ("rubric", reward(scores, protocol={"rubric": 1}), reward(scores, protocol={"rubric": 2})),
        ("opponent", wins(games), wins(games, opponent="v2")),
        ("scorer", wins(games), wins(games, judge="j4")),
        ("position", wins(games, shown_first=[1] * 4), wins(games, shown_first=[0] * 4)),
    ]:
        found = ec.compare(baseline, candidate)
        assert (found.verdict, [reason.field for reason in found.reasons]) == ("incomparable", [field])
        assert found.bridge is None


def test_wins_without_ties_get_wilson_and_mcnemar():
    before, after = [1] * 20 + [0] * 20, [0] * 3 + [1] * 29 + [0] * 8
    assert ec.compare(wins(before), wins(after)).p_value == pytest.approx(stats.binomtest(3, 15).pvalue)
    assert wins(after).low == pytest.approx(stats.binomtest(29, 40).proportion_ci(method="wilson").low)


def test_a_judge_that_likes_the_first_and_not_the_longer_is_shown_to():
    first, longer = np.arange(400) % 2 == 0, np.arange(400) % 4 < 2
    games = np.where(first, np.arange(400) % 20 < 16, np.arange(400) % 20 < 8)
    found = wins(games, shown_first=first, lengths=5 + 10 * longer, opponent_lengths=[10] * 400)
    position, length = found.details["position_bias"], found.details["length_bias"]
    assert (position["value"], length["value"]) == pytest.approx((0.4, 0))
    assert position["high"] - 0.4 == pytest.approx(1.96 * math.sqrt((0.16 + 0.24) / 200), rel=0.02)
    assert length["low"] < 0 < length["high"]
    assert "80.0% when shown first" in found.notes[0]


def judged(seed, bias, count=2000, labels=200):
    random = np.random.default_rng(seed)
    truth = np.random.default_rng(0).normal(5, 1, count) + random.normal(0, 0.3, count)
    return truth + bias + random.normal(0, 0.6, count), np.where(
        random.permutation(count) < labels, truth, np.nan
    )


@given(SEEDS)
def test_the_correction_is_that_of_ppi_plus_plus(seed):
    scores, labels = judged(seed, bias=1)
    truth, said, rest = labels[~np.isnan(labels)], scores[~np.isnan(labels)], scores[np.isnan(labels)]
    tuned = np.cov(truth, said, bias=True)[0, 1] / (1 + len(said) / len(rest)) / scores.var(ddof=1)
    error = math.hypot(stats.sem(tuned * rest), stats.sem(truth - tuned * said))
    found = reward(scores, trusted=labels)
    assert found.value == pytest.approx(tuned * rest.mean() + np.mean(truth - tuned * said))
    assert found.stderr == pytest.approx(error, rel=0.08)
    assert found.details["raw"] == pytest.approx(scores.mean())
    assert found.caption == f"raw {scores.mean():.4g}, corrected by 200 trusted labels"


def test_a_judges_flattery_is_a_gain_only_until_it_is_corrected():
    (before, first), (after, second) = judged(1, bias=0), judged(2, bias=1)
    assert ec.compare(reward(before), reward(after)).outcome == "better"
    assert ec.compare(reward(before, trusted=first), reward(after, trusted=second)).outcome == "inconclusive"
    assert ec.compare(reward(before, trusted=first), reward(after, trusted=second + 0.4)).outcome == "better"
    assert reward(before, trusted=before - 1).value == pytest.approx(before.mean() - 1)
    chosen = reward(before, trusted=np.where(before > 6, before, np.nan))
    assert "do not look like a random sample" in chosen.notes[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: reward([1, 2], ["a"]), "prompt_ids has 1 entries, but there are 2"),
        (lambda: reward([1, 2], ["a", None]), "prompt_ids is missing at index 1"),
        (lambda: reward([1, 2], ["a", "a"], groups=[1, 2]), "prompt 'a' disagree on groups"),
        (lambda: reward([1, 2], pd.array(["a", None], "string")), "prompt_ids is missing at index 1"),
        (lambda: reward([1, 10**400]), "must be below"),
        (lambda: reward(np.ones((3, 2)), trusted=np.ones((2, 3))), "Row 0 of trusted spans"),
        (lambda: ec.mean_score([[1, 2], [3, 4]], samples=ec.Samples(prompts=[*"abab"])), "Row 0 of values"),
        (lambda: reward([1, "7"]), "index 1 holds the text '7'"),
        (lambda: reward(np.array(["1", "good"])), "index 0 holds the text"),
        (lambda: reward([1, math.inf]), "must be finite"),
        (lambda: reward([]), "empty"),
        (lambda: reward([None, None]), "All 2 scores are missing"),
        (lambda: reward([1, 11], bounds=(1, 10)), "from 1 to 10, but index 1 holds 11"),
        (lambda: reward([1, 2], bounds=(10, 1)), "bounds are the lowest and the highest"),
        (lambda: reward([1, 2], direction="up"), "direction is"),
        (lambda: reward([1, 2], name=""), "needs a name"),
        (lambda: reward([1, 2], trusted=[1]), "trusted has 1 entries"),
        (lambda: reward([1, 2, 3], trusted=[1, None, None]), "labels for 1 prompt"),
        (lambda: wins([1, 2]), "1 is a win.*index 1 holds 2"),
        (lambda: wins([1, 0], judge=None), "without its judge"),
        (lambda: wins([1, 0], lengths=[3, 4]), "both lengths and opponent_lengths"),
        (lambda: wins([1, 0], shown_first=[1, 2]), "shown_first must be true or false"),
        (lambda: ec.measure(ec.Metric("m", "M", "lower", "ratio", "horizon"), [1]), "tuple of names"),
        (lambda: ec.measure(ec.Metric("m", "M", "lower"), [1]), "use corpus_score"),
        (lambda: ec.measure(ec.Metric("m", "M", "lower", "ratio"), [1], weights=[-1]), "at least 0"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        call()
