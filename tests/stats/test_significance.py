import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec
from evalcore.stats.intervals import mean_of_rates_interval
from evalcore.stats.significance import sign_flip_test, t_difference, welch_difference


@given(st.lists(st.integers(-10, 10), min_size=1, max_size=10))
def test_sign_flips_are_exact(tenths):
    sums = [abs(np.dot(signs, tenths)) for signs in itertools.product((-1, 1), repeat=len(tenths))]
    assert sign_flip_test(np.array(tenths) / 10) == pytest.approx(np.mean(np.array(sums) >= abs(sum(tenths))))


@given(st.lists(st.integers(-4, 4), min_size=20, max_size=200))
def test_sign_flips_of_many_small_changes_are_exact(changes):
    ways = Counter([0])
    for change in changes:
        ways = sum(
            (Counter({at + sign * change: n for at, n in ways.items()}) for sign in (-1, 1)), Counter()
        )
    extreme = sum(count for total, count in ways.items() if abs(total) >= abs(sum(changes)))
    assert sign_flip_test(np.array(changes, float)) == pytest.approx(extreme / 2 ** len(changes), rel=1e-9)


@pytest.mark.parametrize("count", [60, 400])
def test_sign_flips_of_any_size_agree_with_a_permutation_test(count):
    changes = np.random.default_rng(count).normal(1.5 / math.sqrt(count), 1, count)
    expected = stats.permutation_test(
        (changes,), np.sum, permutation_type="samples", n_resamples=20_000, rng=0
    )
    assert sign_flip_test(changes) == pytest.approx(expected.pvalue, abs=0.015)


@given(st.integers(0, 1000), st.integers(2, 6), st.integers(2, 6))
def test_welchs_test_is_scipys(seed, before, after):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0, 1, before), rng.normal(1, 3, after)
    found = welch_difference(second.mean() - first.mean(), first.tolist(), second.tolist(), "")
    expected = stats.ttest_ind(second, first, equal_var=False)
    assert (found.p_value, found.low, found.high) == pytest.approx(
        (expected.pvalue, *expected.confidence_interval())
    )


@given(st.integers(4, 96))
def test_the_score_interval_of_one_rate_is_wilsons(hits):
    expected = stats.binomtest(hits, 100).proportion_ci(method="wilson")
    assert mean_of_rates_interval(np.array([hits / 100]), np.array([100.0])) == pytest.approx(expected)


@given(st.floats(-6, 6), st.floats(-1, 1), st.integers(2, 100))
def test_a_skewed_interval_agrees_with_its_test(delta, skew, freedom):
    found = t_difference(delta, 1, freedom, "", skew=skew)
    assert (found.low > 0 or found.high < 0) == (found.p_value < 0.05)
    assert found.margin >= stats.t.ppf(0.975, freedom) - 1e-9


def test_a_few_wild_losses_give_a_wide_interval_that_agrees_with_the_t_test():
    rng = np.random.default_rng(0)
    for _ in range(100):
        losses = rng.exponential(rng.choice([5, 20]), (2, count := rng.integers(2, 5)))
        sides = (
            ec.Predictions.from_token_logprobs(
                -own[:, None], tokens=np.arange(count)[:, None], tokenizer="words", context="full"
            )
            for own in losses
        )
        found = ec.compare(*map(ec.perplexity, sides))
        if found.p_value is not None:  # Past what a float holds there is no test.
            assert found.low <= found.delta <= found.high
            assert (found.low <= 0 <= found.high) == (found.p_value >= 0.05)
            assert found.p_value >= stats.ttest_rel(*losses).pvalue - 1e-9  # Skew only adds caution.
