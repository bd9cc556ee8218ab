"""The mean of seeds: its interval, and whether a test of it is of the recipe or of the checkpoints."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evalcore as ec
from benchmarks.statistics.cases.likelihood import predictions
from benchmarks.statistics.cases.seeds import folded
from evalcore.stats.estimators import Clusters

from support.measured import classifier


def accuracy(right, count=400):
    return ec.behaviour_rate(
        np.arange(count) < right, prompt_ids=range(count), behaviour="correct", dataset="x"
    )


def seeds(*right):
    return folded([accuracy(each) for each in right])


def test_the_interval_holds_the_examples_error_and_the_seeds():
    found, values = seeds(196, 200, 204), np.array([196, 200, 204]) / 400
    of_seeds = stats.t.ppf(0.975, 2) * stats.sem(values)
    of_examples = stats.binomtest(200, 400).proportion_ci(method="wilson").high - 0.5
    assert found.high - 0.5 == pytest.approx(math.hypot(of_seeds, of_examples), rel=1e-3)


def test_two_seeds_that_are_both_clearly_worse_are_called_worse():
    found = ec.compare(accuracy(340), seeds(240, 280))
    assert (found.outcome, found.delta) == ("worse", pytest.approx(-0.2))
    assert found.low < (240 - 340) / 400 < (280 - 340) / 400 < found.high < 0
    assert "holds for each seed" in found.notes[0]


def test_seeds_on_both_sides_of_a_checkpoint_make_no_claim():
    found = ec.compare(accuracy(300), seeds(200, 320))
    assert found.outcome == "inconclusive"
    assert "their seeds vary too much" in found.notes[0]


def test_checkpoints_that_differ_do_not_show_that_recipes_do():
    found = ec.compare(seeds(340, 342), seeds(240, 280))
    assert found.outcome == "inconclusive"
    assert found.notes[0].startswith("These checkpoints differ")
    assert ec.compare(seeds(340, 342), seeds(240, 244)).outcome == "worse"


def test_seeds_with_no_errors_of_their_own_speak_for_one_test_set():
    def bare(*values):
        return folded(
            [replace(accuracy(0), value=v, stderr=None, low=None, high=None, evidence=None) for v in values]
        )

    found = ec.compare(bare(0.5, 0.52, 0.51), bare(0.6, 0.63, 0.61))
    assert found.p_value == pytest.approx(
        stats.ttest_ind([0.5, 0.52, 0.51], [0.6, 0.63, 0.61], equal_var=False).pvalue
    )
    assert "this test set" in found.notes[0]
    assert found.candidate.method.endswith("on this test set")


@pytest.mark.parametrize("shape", [(30, 4), (1, 400)], ids=["documents", "one text"])
def test_perplexities_are_compared_by_the_mean_that_is_shown(shape):
    """Seeds of about 5 and 45 have a mean above 20, and a geometric mean below it."""
    random = np.random.default_rng(0)
    lone, *replicates = (
        ec.perplexity(predictions(math.log(value) + random.normal(0, 0.1, shape), np.ones(shape, bool)))
        for value in (20, 5, 45)
    )
    mean = folded(replicates)
    found = ec.compare(lone, mean)
    assert math.exp(Clusters.of(mean.evidence.table()).ratio) == pytest.approx(mean.value)
    assert found.delta == pytest.approx(np.mean([each.value for each in replicates]) - lone.value)
    assert found.low < 0 < found.delta < found.high


def test_seeds_that_select_other_examples_keep_their_mean_precision():
    mean = folded([ec.selection(classifier(seed, chosen=[0, 1]), k=1).precision for seed in range(3)])
    clusters = Clusters.of(mean.evidence.table())
    assert clusters.is_bounded
    assert clusters.ratio == pytest.approx(mean.value, abs=0.005)


def masked(seed, unscored, texts=50):
    """The same losses whatever is left unscored. Each text opens with dear tokens."""
    losses = np.random.default_rng(seed).exponential(1, (50, 20)) + 3 * (np.arange(20) < 8)
    tokens = np.random.default_rng(0).integers(99, size=(50, 20))
    rows = [[None if at in unscored else -loss for at, loss in enumerate(row)] for row in losses[:texts]]
    found = ec.Predictions.from_token_logprobs(
        rows,
        tokens=tokens[:texts].tolist(),
        texts=["".join(f" {token:02}" for token in row) for row in tokens[:texts]],
        tokenizer="pairs",
        context="full",
    )
    return replace(ec.perplexity(found), seed=seed)


@pytest.mark.parametrize("texts", [50, 40])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("unscored", [(), range(12, 20)], ids=["more tokens", "as many, but others"])
def test_seeds_are_not_bridged_as_if_they_had_scored_the_same_tokens(unscored, count, texts):
    baseline = [masked(seed, unscored) for seed in range(count)]
    candidate = folded([masked(seed, range(8), texts) for seed in range(2)])
    found = ec.compare(folded(baseline) if count > 1 else baseline[0], candidate)
    assert (found.verdict, found.bridge) == ("incomparable", None)


def test_seeds_that_scored_the_same_tokens_of_fewer_texts_are_bridged():
    sides = (folded([masked(seed, range(8), texts) for seed in range(2)]) for texts in (50, 40))
    bridge = ec.compare(*sides).bridge
    assert (bridge.kind, bridge.n, bridge.outcome) == ("shared_examples", 40, "inconclusive")
    assert bridge.delta == pytest.approx(0, abs=1e-3)
