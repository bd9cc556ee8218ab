"""Perplexity and top-k accuracy against worked values, SciPy and scikit-learn."""

import math
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import log_loss, top_k_accuracy_score

import evalcore as ec

from_logits = ec.Predictions.from_logits


def boosted(boost, *, on_target, tokens=3):
    logits, targets = np.zeros((1, tokens, 3)), np.arange(tokens)[None] % 3
    logits[0, np.arange(tokens), (targets[0] + (not on_target)) % 3] = boost
    return logits, targets


def losses(logits, targets):
    return -np.take_along_axis(special.log_softmax(logits.astype(float), -1), targets[..., None], -1)[..., 0]


@pytest.mark.parametrize(
    ("boost", "on_target", "expected"), [(0, True, 3), (1, True, 1.736), (2, False, 9.39), (4, False, 56.6)]
)
def test_worked_perplexities(boost, on_target, expected):
    result = ec.perplexity(from_logits(*boosted(boost, on_target=on_target), shift=False))
    assert result.value == pytest.approx(expected, rel=2e-4)


def test_the_same_total_loss_over_twice_the_tokens_gives_the_square_root():
    probs = np.array([[1 / 3] * 3] * 3 + [[1, 0, 0]] * 3)[None]
    result = ec.perplexity(ec.Predictions.from_probs(probs, [[0] * 6], shift=False))
    assert result.value == pytest.approx(1.732, abs=1e-4)


@given(st.integers(0, 99), st.integers(3, 40), st.sampled_from([np.float64, np.float32]))
def test_a_classifier_agrees_with_scikit_learn_on_every_scale(seed, labels, dtype):
    rng = np.random.default_rng(seed)
    logits, targets = rng.normal(0, 2, (50, labels)).astype(dtype), rng.integers(labels, size=50)
    probs = special.softmax(logits.astype(float), 1)
    for predictions in (
        from_logits(logits, targets),
        ec.Predictions.from_probs(probs.astype(dtype), targets),
        ec.Predictions.from_logprobs(np.log(probs).astype(dtype), targets),
    ):
        expected = math.exp(log_loss(targets, probs, labels=range(labels)))
        assert ec.perplexity(predictions).value == pytest.approx(expected, rel=1e-6)
        accuracy = top_k_accuracy_score(targets, probs, k=2, labels=range(labels))
        assert ec.top_k_accuracy(predictions, k=2).value == pytest.approx(accuracy)


def test_wide_rows_in_many_blocks_with_gaps_and_any_layout():
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((3, 40, 50257), np.float32) * 3
    targets = np.argsort(-logits[:, :, :5000])[:, :, 0]
    scored = rng.random(targets.shape) < 0.8
    ranks = (logits > np.take_along_axis(logits, targets[..., None], -1)).sum(-1)
    for layout in (logits, logits.transpose(1, 0, 2).copy().transpose(1, 0, 2)):
        predictions = from_logits(layout, targets, shift=False, scored=scored)
        expected = math.exp(losses(logits, targets)[scored].mean())
        assert ec.perplexity(predictions).value == pytest.approx(expected, rel=1e-6)
        assert ec.top_k_accuracy(predictions, k=5).value == pytest.approx((ranks[scored] < 5).mean())


def test_reducing_allocates_nothing_like_the_size_of_the_logits_and_leaves_them_alone():
    logits = np.random.default_rng(0).standard_normal((2, 200, 50257), np.float32).astype(np.float16)
    before = logits.copy()
    tracemalloc.start()
    predictions = from_logits(logits, np.zeros((2, 200), int), shift=True)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < logits.nbytes * 0.75
    assert kept < 1e6
    assert len(predictions.ranks.nll) == 398
    assert np.array_equal(logits, before)


def test_shift_pairs_each_position_with_the_next_target():
    rng = np.random.default_rng(1)
    logits, tokens = rng.normal(size=(4, 9, 7)), rng.integers(7, size=(4, 9))
    expected = math.exp(losses(logits[:, :-1], tokens[:, 1:]).mean())
    assert ec.perplexity(from_logits(logits, tokens, shift=True)).value == pytest.approx(expected)


def test_tokens_are_pooled_and_neither_batch_means_nor_perplexities_are_averaged():
    short = ec.Predictions.from_probs([[[0.01, 0.99]]], [[0]], shift=False)
    long = ec.Predictions.from_probs([[[0.5, 0.5]] * 9], [[0] * 9], shift=False)
    assert ec.perplexity(ec.Predictions.concat([short, long])).value == pytest.approx((100 * 2**9) ** 0.1)


@pytest.mark.parametrize(("gap", "dtype"), [(110, np.float32), (20, np.float16), (700, np.float32)])
def test_a_large_logit_gap_stays_finite(gap, dtype):
    result = ec.perplexity(from_logits(np.array([[gap, 0]], dtype), [1]))
    assert math.log(result.value) == pytest.approx(gap)


@pytest.mark.parametrize("offset", [-1e4, -95, -60, 0, 60, 88, 1e4])
def test_adding_a_constant_to_the_logits_changes_nothing(offset):
    logits = np.array([[0, 1, 2, -3], [0.5, 0.25, -8, 0]], np.float32)
    expected = math.exp(losses(logits, np.array([0, 2])).mean())
    assert ec.perplexity(from_logits(logits + offset, [0, 2])).value == pytest.approx(expected, rel=1e-6)


def test_a_loss_above_709_is_infinite_and_not_an_overflow():
    result = ec.perplexity(from_logits([[800.0, 0], [900.0, 0]], [1, 1]))
    assert (result.value, result.low, result.high) == (math.inf, None, None)


def test_a_true_label_of_probability_zero_gives_infinite_perplexity_and_says_so():
    predictions = ec.Predictions.from_probs([[1, 0], [0.5, 0.5]], [1, 0])
    result = ec.perplexity(predictions)
    assert (result.value, result.stderr) == (math.inf, None)
    assert result.notes == ("1 of 2 targets were given probability 0.",)
    assert ec.two_cwc(predictions).details["passes"] is False
    assert ec.top_k_accuracy(predictions, k=1).value == 0.25


def test_a_logit_of_minus_infinity_is_a_masked_label():
    assert ec.perplexity(from_logits([[0, 0, -np.inf]], [0])).value == pytest.approx(2)
    assert ec.perplexity(from_logits([[0, 0, -np.inf]], [2])).value == math.inf


@pytest.mark.parametrize("target", range(10))
def test_tied_logits_score_chance_whichever_label_is_true(target):
    assert ec.top_k_accuracy(from_logits(np.zeros((1, 10)), [target]), k=3).value == pytest.approx(0.3)


def test_a_tie_that_straddles_the_cut_shares_the_places_that_are_left():
    predictions = from_logits([[5, 2, 2, 2, 0]], [3])
    assert [ec.top_k_accuracy(predictions, k=k).value for k in (1, 2, 3, 4)] == pytest.approx(
        [0, 1 / 3, 2 / 3, 1]
    )


def test_the_interval_is_a_t_interval_of_the_log_over_equal_documents():
    rng = np.random.default_rng(2)
    logits, targets = rng.normal(size=(12, 30, 9)), rng.integers(9, size=(12, 30))
    means = losses(logits, targets).mean(1)
    expected = np.exp(stats.t.interval(0.95, 11, means.mean(), stats.sem(means)))
    result = ec.perplexity(from_logits(logits, targets, shift=False))
    assert (result.n, result.low, result.high) == pytest.approx((12, *expected))


def test_repeating_examples_within_their_group_does_not_shrink_the_error():
    rng = np.random.default_rng(3)
    logits, targets = rng.normal(size=(30, 4)), rng.integers(4, size=30)
    repeated = logits.repeat(9, 0), targets.repeat(9)
    once = ec.perplexity(from_logits(logits, targets))
    assert ec.perplexity(from_logits(*repeated, groups=np.arange(270) // 9)).stderr == pytest.approx(
        once.stderr
    )
    assert ec.perplexity(from_logits(*repeated)).stderr < once.stderr / 2.9


def test_one_long_text_gets_twenty_contiguous_blocks():
    rng = np.random.default_rng(4)
    logits, targets = rng.normal(size=(1, 1000, 5)), rng.integers(5, size=(1, 1000))
    result = ec.perplexity(from_logits(logits, targets, shift=False))
    blocks = losses(logits, targets).reshape(20, 50).mean(1)
    assert result.stderr == pytest.approx(result.value * stats.sem(blocks))
    assert "within this text" in result.method


def test_an_interval_never_reaches_below_a_perplexity_of_one():
    assert ec.perplexity(ec.Predictions.from_probs([[0.99, 0.01], [0.3, 0.7]], [0, 0])).low == 1


def test_a_few_tokens_have_no_interval():
    assert ec.perplexity(from_logits(*boosted(1, on_target=True), shift=False)).low is None


ROWS, TARGETS = np.zeros((2, 3)), [0, 1]
BAD_INPUT = {
    r"hold NaN in 1 of 2 scored rows, first at \[1\]": lambda: from_logits([[0, 1], [np.nan, 1]], TARGETS),
    r"hold \+inf": lambda: from_logits([[0, np.inf], [0, 1]], TARGETS),
    "all −inf": lambda: from_logits([[-np.inf] * 2, [0, 1]], TARGETS),
    r"target 3 at \[1\] is out of range": lambda: from_logits(ROWS, [0, 3]),
    r"target -1 at \[0\] is out of range": lambda: from_logits(ROWS, [-1, 0]),
    "whole numbers, but one is 0.5": lambda: from_logits(ROWS, [0.5, 1]),
    "sum to 1.2": lambda: ec.Predictions.from_probs([[0.6, 0.6]], [0]),
    "negative": lambda: ec.Predictions.from_probs([[1.5, -0.5]], [0]),
    "probabilities hold NaN": lambda: ec.Predictions.from_probs([[np.nan, 0.5]], [1]),
    "use from_logits": lambda: ec.Predictions.from_logprobs(ROWS, TARGETS),
    r"shape \(2, 3\) and the targets \(3,\)": lambda: from_logits(ROWS, [0, 1, 2]),
    r"scored has shape \(1,\)": lambda: from_logits(ROWS, TARGETS, scored=[True]),
    "only True and False": lambda: from_logits(ROWS, TARGETS, scored=[0.5, 1]),
    "need `shift`": lambda: from_logits(ROWS[None], [TARGETS]),
    "shift=True is for sequences": lambda: from_logits(ROWS, TARGETS, shift=True),
    "do not form one array": lambda: from_logits([[0, 1], [0]], TARGETS),
    "real numbers": lambda: from_logits([["a", "b"]], [0]),
    "Pass labels=": lambda: from_logits(ROWS, ["cat", "dog"]),
    "'emu' is not one of the 3 labels": lambda: from_logits(ROWS, ["a", "emu"], labels=["a", "b", "c"]),
    "names 'a' more than once": lambda: from_logits(ROWS, TARGETS, labels=["a", "a", "c"]),
    "example_ids has 1 entries": lambda: from_logits(ROWS, TARGETS, example_ids=["a"]),
    "'a' appears 2 times": lambda: ec.perplexity(from_logits(ROWS, TARGETS, example_ids=["a", "a"])),
    "tokenizer is a name": lambda: from_logits(ROWS[None], [TARGETS], shift=True, tokenizer=5),
    "Nothing is scored: every": lambda: ec.perplexity(from_logits(ROWS, [-100, -100])),
    "Nothing is scored: every position": lambda: ec.two_cwc(from_logits(ROWS[:0], [])),
    "no batches": lambda: ec.Predictions.concat([]),
    "Expected Predictions, but got ndarray": lambda: ec.perplexity(ROWS),
    "k must be a whole number": lambda: ec.top_k_accuracy(from_logits(ROWS, TARGETS), k=0),
    "dataset differs: a and b": lambda: ec.Predictions.concat(
        from_logits(ROWS, TARGETS, dataset=name) for name in "ab"
    ),
    "only some have groups": lambda: ec.Predictions.concat(
        [from_logits(ROWS, TARGETS), from_logits(ROWS, TARGETS, groups=[1, 2])]
    ),
    "pass texts=": lambda: ec.bits_per_byte(from_logits(ROWS[None], [TARGETS], shift=False)),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_names_its_cause(message):
    with pytest.raises(ec.EvalcoreError, match=message):
        BAD_INPUT[message]()


def test_positions_that_are_not_scored_may_hold_anything():
    logits = np.array([[[np.nan, np.nan], [0, 0], [np.inf, 0]]])
    predictions = from_logits(logits, [[7, 1, -100]], shift=False, scored=[[False, True, True]])
    assert ec.perplexity(predictions).value == pytest.approx(2)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="'mask'"):
        from_logits(ROWS, TARGETS, mask=[True, False])
