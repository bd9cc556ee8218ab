"""Data on which the usual tests claim too much, one telling example each. The simulation has their rates."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evalcore as ec
from benchmarks.statistics.cases.images import features
from benchmarks.statistics.cases.likelihood import predictions
from benchmarks.statistics.cases.rates import correct

from support.measured import rate


def perplexity(losses):
    return ec.perplexity(predictions(losses[:, None], np.ones((len(losses), 1), bool)))


def test_one_failed_document_leaves_room_for_several():
    before = np.random.default_rng(0).normal(3, 0.3, 100)
    after = before - 0.2 + 5 * (np.arange(100) == 0)
    found = ec.compare(perplexity(before), perplexity(after))
    assert stats.ttest_rel(after, before).pvalue < 0.01
    assert found.outcome == "inconclusive"
    # One event is consistent with 5.57 (Poisson), each of which adds 0.05 to the mean loss.
    assert math.log1p(found.relative.high) == pytest.approx(-0.2 + 0.05 * stats.gamma.ppf(0.975, 2), abs=0.01)
    assert ec.compare(perplexity(before), perplexity(after - 0.2)).outcome == "better"


def test_a_gain_on_few_documents_says_what_it_cannot_see():
    def notes(count, gain):
        before = np.random.default_rng(0).normal(3, 0.3, count)
        return ec.compare(perplexity(before), perplexity(before * (1 - gain))).notes

    assert "rarer than 1 in 10" in notes(30, 0.1)[0]
    assert notes(30, 0) == notes(100, 0.1) == []


def test_one_sample_a_prompt_that_shows_nothing_is_no_proof_of_less():
    one, twenty = np.zeros((50, 1), bool), np.zeros((50, 20), bool)
    twenty[:30, 0] = True  # at this rate of 3%, 50 samples show nothing 22% of the time
    assert ec.compare(correct(one), correct(twenty)).bridge.outcome == "inconclusive"


def test_a_small_class_that_is_all_right_leaves_doubt():
    targets = np.repeat([0, 1], [5, 5000])
    found = ec.balanced_accuracy(ec.Predictions.from_probs(np.eye(2)[targets], targets))
    assert found.low == pytest.approx((1 + stats.binomtest(5, 5).proportion_ci(method="wilson").low) / 2)


@pytest.mark.parametrize("normal_interval", [True, False])
def test_a_reported_error_of_three_values_gets_welchs_test(normal_interval):
    def reported(mean, error):
        reach = error * (stats.norm.ppf(0.975) if normal_interval else stats.t.ppf(0.975, 2))
        return replace(
            rate(), value=mean, stderr=error, low=mean - reach, high=mean + reach, n=3, evidence=None
        )

    expected = stats.ttest_ind_from_stats(0.5, 0.01 * 3**0.5, 3, 0.55, 0.02 * 3**0.5, 3, equal_var=False)
    assert ec.compare(reported(0.5, 0.01), reported(0.55, 0.02)).p_value == pytest.approx(expected.pvalue)


def test_pooled_samples_are_not_paired_by_their_shares():
    def pooled(seed):
        words = np.random.default_rng(seed).integers(12, size=(60, 8)).astype(str)
        return ec.self_bleu(ec.Samples(map(" ".join, words), prompt_ids=range(60), dataset="x"))

    assert ec.compare(pooled(0), pooled(1)).method.startswith("unpaired")


@pytest.mark.parametrize(
    "stored", [{}, dict.fromkeys(["stderr", "low", "high"])], ids=["today", "version 0.1"]
)
def test_pooled_duplicates_are_worse_than_none(stored):
    none, many = (
        ec.duplicate_outputs(
            ec.Samples([f"text {row % kinds}" for row in range(60)], prompt_ids=range(60), dataset="x")
        )
        for kinds in (60, 25)
    )
    assert ec.compare(replace(none, **stored), many).outcome == "worse"


@pytest.fixture(scope="module")
def distances():
    """FIDs against one small reference, by how far the generator is shifted."""
    random = np.random.default_rng(3)
    real = features(random, 100, 4)
    return {shift: ec.fid(real=real, generated=features(random, 3000, 4, shift)) for shift in (1, 0.8, -1)}


def test_the_references_noise_cancels_only_where_generators_err_alike(distances):
    alike, opposite = (ec.compare(distances[1], distances[shift]) for shift in (0.8, -1))
    assert abs(alike.delta) < distances[1].high - distances[1].value
    assert (alike.outcome, opposite.outcome) == ("better", "inconclusive")
    # The reference's mean has the error √(2 / 100), and moves the two distances by twice that, opposite ways.
    assert opposite.difference.margin == pytest.approx(1.96 * 4 * math.sqrt(2 / 100), rel=0.25)


def test_the_references_noise_survives_the_store(distances, tracking_uri):
    for shift, result in distances.items():
        ec.log(result, run_name=str(shift), tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        stored = [catalog.run(name).results[0] for name in ("1", "0.8")]
    assert ec.compare(*stored).difference == ec.compare(distances[1], distances[0.8]).difference


@pytest.mark.parametrize(
    "noise", [None, "text", {"error": 1}, {"error": "NaN", "blocks": [], "sample": "", "n": 1}]
)
def test_a_result_without_it_still_compares(distances, noise):
    found = ec.compare(replace(distances[1], details={"reference_noise": noise}), distances[-1])
    assert (found.outcome, found.method) == (
        "inconclusive",
        "unpaired, from the two intervals, allowing for the reference set",
    )
