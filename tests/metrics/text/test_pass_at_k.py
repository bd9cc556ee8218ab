from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec


@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=7), min_size=1, max_size=5), st.integers(1, 4))
def test_they_equal_a_count_over_every_choice_of_k_samples(rows, k):
    for measure, passes in ((ec.pass_at_k, any), (ec.pass_all_k, all)):
        expected = np.mean([np.mean([passes(chosen) for chosen in combinations(row, k)]) for row in rows])
        assert measure(rows, k=k).value == pytest.approx(expected, abs=1e-14)


def test_thousands_of_samples_neither_overflow_nor_lose_digits():
    assert ec.pass_at_k([[1] + [0] * 4999], k=1000).value == 0.2


def test_too_few_samples_are_refused_and_not_scored_as_a_pass():
    with pytest.raises(
        ec.EvalcoreError, match="pass@3 needs at least 3 samples a prompt, but prompt 'b' has 2"
    ):
        ec.pass_at_k([0] * 5, prompt_ids=list("aaabb"), k=3)


@pytest.mark.parametrize("k", [0, -1, 1.5, True, "2"])
def test_k_is_a_count(k):
    with pytest.raises(ec.EvalcoreError, match="k must be a whole number"):
        ec.pass_at_k([[1, 0]], k=k)


def test_a_failed_sample_does_not_pass():
    result = ec.pass_at_k([[1, None, None, 0]], k=2)
    assert (result.metric, result.value, result.caption) == ("pass_at_2", 0.5, "1 of 4 samples, 2 failed")


def test_the_chart_shows_other_numbers_of_tries():
    (chart,) = ec.pass_at_k([[1, 0, 0, 0]], k=2).evidence.charts()
    assert (chart.x, chart.y) == ([1, 2, 3, 4], [0.25, 0.5, 0.75, 1])
