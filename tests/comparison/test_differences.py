import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import evalcore as ec
from evalcore.comparison.compare import adjust_family
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import Evidence

from support.measured import classifier, language, rate, under


def accuracy(outcomes, **options):
    options = {"behaviour": "correct", "dataset": "quiz", "prompt_ids": range(len(outcomes)), **options}
    return ec.behaviour_rate(outcomes, **options)


def from_counts(*, both=0, lost=0, gained=0, neither=0, **options):
    counts = [both, lost, gained, neither]
    return [accuracy(np.repeat(side, counts), **options) for side in ([1, 1, 0, 0], [1, 0, 1, 0])]


def perplexity(losses, **options):
    chance = np.exp(-np.asarray(losses))
    probabilities, targets = np.stack([1 - chance, chance], axis=-1), np.ones(chance.shape, int)
    options = {"tokenizer": "t", "context": "full", "example_ids": range(len(chance)), **options}
    return ec.perplexity(ec.Predictions.from_probs(probabilities, targets, shift=False, **options))


def test_documents_of_one_length_give_the_paired_t_test():
    random = np.random.default_rng(0)
    before = random.normal(3, 0.5, (15, 1)) + random.normal(0, 0.1, (15, 20))
    after = before - 0.035 + random.normal(0, 0.03, (15, 1))
    expected = stats.ttest_rel(after.mean(1), before.mean(1))
    baseline, candidate = perplexity(before), perplexity(after)
    found = ec.compare(baseline, candidate)
    assert baseline.low < candidate.value < baseline.high
    assert (found.outcome, found.method) == ("better", "paired jackknife by example")
    assert found.delta == pytest.approx(math.exp(after.mean()) - math.exp(before.mean()))
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.relative[1:] == pytest.approx(np.expm1(expected.confidence_interval()))


def test_one_text_is_compared_by_blocks():
    before = np.random.default_rng(1).uniform(1, 4, (1, 400))
    after = before + np.random.default_rng(2).normal(0.02, 0.1, (1, 400))
    found = ec.compare(perplexity(before), perplexity(after))
    blocks = [losses.reshape(20, 20).mean(1) for losses in (after, before)]
    assert found.p_value == pytest.approx(stats.ttest_rel(*blocks).pvalue)
    assert "within this text" in found.method


@given(st.integers(0, 60), st.integers(0, 60))
def test_binary_outcomes_get_the_exact_mcnemar_test(lost, gained):
    found = ec.compare(*from_counts(both=30, lost=lost, gained=gained, neither=20))
    assert found.p_value == pytest.approx(
        stats.binomtest(gained, lost + gained).pvalue if lost + gained else 1
    )
    assert found.delta == pytest.approx((gained - lost) / (50 + lost + gained))
    assert found.low <= found.delta <= found.high
    assert found.low < found.high
    assert found.low <= 0 <= found.high or found.p_value < 0.05


def test_groups_are_the_units():
    alone = ec.compare(*from_counts(gained=20, neither=80))
    grouped = ec.compare(*from_counts(gained=20, neither=80, groups=np.arange(100) // 10))
    assert (alone.outcome, grouped.outcome) == ("better", "inconclusive")
    assert grouped.p_value == 0.5


@given(st.permutations(range(40)))
def test_examples_pair_by_id_and_never_by_position(order):
    found, expected = ec.compare(rate(), rate(1, rows=order)), ec.compare(rate(), rate(1))
    assert (found.low, found.high, found.p_value) == pytest.approx(
        (expected.low, expected.high, expected.p_value)
    )


def test_repeated_documents_pair_one_to_one():
    rows = [0, 1, 1, 2, 3, 3, 3, 4]
    found = ec.compare(ec.perplexity(language(rows=rows)), ec.perplexity(language(rows=rows[::-1])))
    assert (found.method, found.delta, found.p_value) == ("paired jackknife by example", 0, 1)


def test_examples_without_identity_are_not_paired():
    found = ec.compare(*(ec.top_k_accuracy(classifier(model, ids=None)) for model in (0, 1)))
    assert found.method.startswith("unpaired")


def test_unpaired_rates_get_newcombes_interval():
    # Newcombe (1998), Statistics in Medicine 17, 873-890: 56/70 against 48/80, method 10.
    sides = [accuracy(np.arange(count) < hits) for hits, count in [(48, 80), (56, 70)]]
    found = ec.compare(*(replace(side, evidence=None, protocol=sides[0].protocol) for side in sides))
    assert (found.low, found.high) == pytest.approx((0.0524, 0.3339), abs=5e-5)


def test_without_an_error_there_is_no_claim():
    bare = [replace(rate(model), stderr=None, low=None, high=None, evidence=None) for model in (0, 1)]
    found = ec.compare(*bare)
    assert (found.verdict, found.low, found.p_value, found.outcome) == ("comparable", None, None, None)
    assert found.delta == bare[1].value - bare[0].value


def test_evidence_that_cannot_be_read_leaves_an_unpaired_test():
    def lost(columns):
        raise EvidenceUnavailableError("gone")

    found = ec.compare(rate(), replace(rate(1), evidence=Evidence(lost)))
    assert found.method.startswith("unpaired")
    assert found.notes == ["The stored examples cannot be read, so the test is not paired and may mislead."]
    assert ec.compare(rate(), replace(rate(1), evidence=None)).notes == []


def test_a_change_between_unnamed_models_says_that_they_may_differ_too():
    def notes(**model):
        return ec.compare(*(under(rate(n), sampling={"steps": n}, **model) for n in (1, 2))).notes

    assert notes() == ["Neither names its model, so more than the sampling may differ."]
    assert notes(model="mine") == []


def test_an_infinite_perplexity_makes_no_claim():
    found = ec.compare(perplexity([[1.0], [2.0]]), perplexity([[1.0], [np.inf]]))
    assert (found.delta, found.outcome) == (math.inf, None)


@pytest.mark.parametrize(
    ("direction", "outcome"), [("higher", "better"), ("lower", "worse"), ("none", "higher")]
)
def test_the_outcome_follows_the_direction(direction, outcome):
    assert ec.compare(*from_counts(gained=12, neither=30, direction=direction)).outcome == outcome


@given(st.integers(0, 1000), st.integers(2, 12), st.floats(0, 3))
def test_a_perplexitys_interval_agrees_with_its_test_and_mirrors(seed, documents, shift):
    random = np.random.default_rng(seed)
    before = random.uniform(0.5, 6, (documents, 3))
    sides = perplexity(before), perplexity(before + random.uniform(-0.4, 0.4, before.shape) + shift**3)
    found, mirrored = ec.compare(*sides), ec.compare(*sides[::-1])
    assert found.low <= found.delta <= found.high
    assert (found.low > 0 or found.high < 0) == (found.p_value < 0.05)
    assert (mirrored.low, mirrored.high) == pytest.approx((-found.high, -found.low), rel=1e-5)


def test_an_inconclusive_comparison_says_what_would_settle_it():
    found = ec.compare(*from_counts(both=600, lost=90, gained=110, neither=200))
    # Connor's (1987) size for McNemar's test at 80% power, with 20% discordant and a difference of 2%.
    needed = (1.96 * math.sqrt(0.2) + 0.8416 * math.sqrt(0.2 - 0.02**2)) ** 2 / 0.02**2
    assert found.outcome == "inconclusive"
    assert found.examples_needed == pytest.approx(needed, rel=0.03)
    assert found.detectable == pytest.approx(2.8 * math.sqrt(0.2 / 1000), rel=0.02)


def test_holm_withdraws_a_claim_that_only_luck_supports():
    lucky = ec.compare(*from_counts(gained=6, neither=40))
    grey = ec.compare(rate(), rate(samples=2))
    family, size = adjust_family([lucky, grey, ec.compare(rate(), rate())])
    assert (lucky.outcome, family[0].outcome, size) == ("better", "inconclusive", 2)
    assert family[0].adjusted_p_value == pytest.approx(2 * 2 / 2**6)


def test_a_linearised_whole_set_metric_is_paired():
    found = ec.compare(*(ec.balanced_accuracy(classifier(model)) for model in (0, 1)))
    assert found.method == "paired sign flips by example"
    assert found.delta == pytest.approx(found.candidate.value - found.baseline.value)


def test_token_accuracy_that_did_not_change_is_uncertain_by_tokens_and_not_by_documents():
    result = ec.top_k_accuracy(language())
    found = ec.compare(result, result)
    assert 0 < found.high == -found.low < 4 / result.evidence.table()["weight"].to_numpy().sum()


def test_two_ways_to_shift_the_targets_still_pair():
    found = ec.compare(
        ec.perplexity(language()), ec.perplexity(language(shift=False, rows=range(11, -1, -1)))
    )
    assert (found.method, found.delta) == ("paired jackknife by example", 0)


def test_the_rounding_of_float32_is_no_regression():
    losses = np.random.default_rng(0).uniform(1, 4, (30, 10))
    rounded = ec.compare(perplexity(losses), perplexity(losses * (1 + 2**-23)))
    assert (rounded.outcome, rounded.p_value, rounded.examples_needed) == ("inconclusive", 1, None)
    assert ec.compare(perplexity(losses), perplexity(losses * 1.0001)).outcome == "worse"


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_difference_that_was_missed_is_not_called_detectable(count):
    found = ec.compare(*from_counts(gained=count))
    assert (found.outcome, found.delta, found.detectable) == ("inconclusive", 1, None)
    # Six changes in one direction are the fewest that McNemar's test can call significant.
    assert found.examples_needed >= 6


def test_several_samples_a_prompt_are_not_called_binary():
    assert ec.compare(rate(), rate()).method == "paired sign flips by example"
