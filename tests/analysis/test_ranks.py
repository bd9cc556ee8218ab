import math
from dataclasses import replace

import numpy as np

import evalcore as ec
from evalcore.analysis import ranks
from evalcore.analysis.ranks import shared_ranks

from support.measured import rate


def reported(value, stderr=0.01):
    return replace(rate(), value=value, stderr=stderr, low=None, high=None, n=None, evidence=None)


def test_two_results_are_ranked_as_they_are_compared():
    pair = [reported(0.535), reported(0.5)]
    assert (ec.compare(*pair).outcome, shared_ranks(pair)) == ("worse", [1, 2])


def test_a_gap_that_the_best_of_many_would_show_by_chance_is_a_tie():
    assert shared_ranks([reported(0.535), *[reported(0.5)] * 19]) == [1] * 20
    assert shared_ranks([reported(0.56), *[reported(0.5)] * 19]) == [1] + [2] * 19


def test_results_with_no_test_are_not_ranked_apart():
    assert shared_ranks([reported(value, None) for value in (0.9, 0.5, 0.1)]) == [1, 1, 1]


def test_a_vague_result_is_tied_with_the_best_and_ties_no_others():
    assert shared_ranks([reported(0.9), reported(0.7), reported(0.6, 0.3)]) == [1, 2, 1]
    assert shared_ranks([reported(0.95, None), reported(0.9), reported(0.5)]) == [1, 1, 3]


def test_an_infinite_value_is_last():
    assert shared_ranks([reported(3), reported(math.inf, None), reported(math.inf, None)]) == [1, 2, 2]
    assert shared_ranks([]) == []


def test_fifty_rows_take_about_one_test_each(monkeypatch):
    measure, calls = ranks.measure_difference, []
    monkeypatch.setattr(ranks, "measure_difference", lambda *pair: calls.append(pair) or measure(*pair))
    assert shared_ranks([reported(value, 0.001) for value in np.linspace(0.9, 0.1, 50)]) == [*range(1, 51)]
    assert len(calls) == 49
