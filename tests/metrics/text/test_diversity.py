import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

import evalcore as ec
from evalcore.metrics.text.ngrams import stable_sort

texts = st.lists(st.sampled_from("abcd"), max_size=9).map(" ".join)
pools = st.lists(texts, min_size=2, max_size=6)
MEASURES = [ec.distinct_n, ec.self_bleu, ec.duplicate_outputs, ec.repetition]


def nltk_self_bleu(outputs, n=4):
    words = [output.split() for output in outputs]
    return np.mean(
        [
            sentence_bleu(words[:index] + words[index + 1 :], own, [1 / n] * n, SmoothingFunction().method1)
            for index, own in enumerate(words)
        ]
    )


def by_prompt(rows, **options):
    ids = [prompt for prompt, row in enumerate(rows) for _ in row]
    return ec.Samples([output for row in rows for output in row], prompt_ids=ids, **options)


def babble(count, seed, vocabulary=30):
    return [
        " ".join(map(str, row)) for row in np.random.default_rng(seed).integers(vocabulary, size=(count, 8))
    ]


@given(pools, st.integers(1, 5))
def test_self_bleu_equals_nltks(outputs, n):
    assert ec.self_bleu(outputs, n=n).value == pytest.approx(nltk_self_bleu(outputs, n), abs=1e-12)


@given(st.lists(pools, min_size=1, max_size=4))
def test_within_prompts_each_is_measured_on_its_own(rows):
    assert ec.self_bleu(by_prompt(rows), within="prompt").value == pytest.approx(
        np.mean([nltk_self_bleu(row) for row in rows]), abs=1e-12
    )
    assert ec.duplicate_outputs(by_prompt(rows)).value == pytest.approx(
        np.mean([1 - len(set(row)) / len(row) for row in rows])
    )


@given(pools, st.integers(1, 3))
def test_distinct_n_and_repetition_equal_their_definitions(outputs, n):
    grams = [
        [tuple(words[i : i + n]) for i in range(len(words) - n + 1)] for words in map(str.split, outputs)
    ]
    repeated = [1 - len(set(own)) / len(own) if own else 0 for own in grams]
    assert ec.repetition(outputs, n=n).value == pytest.approx(np.mean(repeated))
    if every := [gram for own in grams for gram in own]:
        assert ec.distinct_n(outputs, n=n).value == pytest.approx(len(set(every)) / len(every))


@pytest.mark.parametrize("measure", MEASURES)
def test_order_changes_neither_value_nor_interval(measure):
    outputs = babble(60, 0, vocabulary=4) + babble(10, 0, vocabulary=4)
    forward, backward = measure(outputs), measure(outputs[::-1])
    assert (forward.value, forward.low, forward.high) == pytest.approx(
        (backward.value, backward.low, backward.high)
    )


@pytest.mark.parametrize("measure", [ec.distinct_n, ec.self_bleu])
def test_the_pooled_error_is_no_smaller_than_the_spread_between_draws(measure):
    results = [measure(babble(80, seed)) for seed in range(40)]
    ratio = np.mean([result.stderr for result in results]) / np.std(
        [result.value for result in results], ddof=1
    )
    assert 0.9 < ratio < 2


@pytest.mark.parametrize("measure", MEASURES)
def test_a_failed_sample_is_counted_and_is_no_empty_text(measure):
    result = measure(["a b c d e", None, "a b x x x x x", None])
    assert result.value == measure(["a b c d e", "a b x x x x x"]).value
    assert result.caption == "2 samples, 2 failed"


@given(st.lists(st.integers(0, 3)), st.sampled_from([1, 2**61]))
def test_the_sort_is_stable_for_small_and_huge_keys(keys, scale):
    ordered, places = stable_sort(np.array(keys, dtype=np.int64) * scale)
    assert places.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
    assert ordered.tolist() == [key * scale for key in sorted(keys)]


def test_case_and_punctuation_make_no_new_words():
    assert ec.distinct_n(["Yes, yes. YES! ｙｅｓ"], n=1).value == 0.25


def test_a_collapsed_model_is_told_from_a_varied_one():
    varied = [babble(4, seed) for seed in range(15)]
    collapsed = [row[:1] * 4 for row in varied]
    for measure in MEASURES[:3]:
        assert ec.compare(measure(by_prompt(varied)), measure(by_prompt(collapsed))).outcome == "worse"


def test_another_number_of_samples_is_grey_and_has_no_bridge():
    many, few = (ec.self_bleu(by_prompt([babble(count, seed) for seed in range(9)])) for count in (6, 3))
    comparison = ec.compare(many, few)
    assert ([reason.field for reason in comparison.reasons], comparison.bridge) == (["sample_count"], None)


def test_pooled_values_are_never_bridged_as_if_they_were_sums():
    whole, part = (ec.distinct_n(by_prompt([[text] for text in babble(40, 0)[:count]])) for count in (40, 20))
    comparison = ec.compare(whole, part)
    assert (comparison.verdict, comparison.bridge) == ("incomparable", None)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ec.self_bleu(["alone"]), "at least two outputs"),
        (lambda: ec.distinct_n(["one", ""]), "at least 2 words"),
        (lambda: ec.distinct_n(["one"], n=0), "n must be"),
        (lambda: ec.distinct_n(["one"], within="model"), "within is"),
        (lambda: ec.distinct_n("one text"), "one entry a sample"),
        (lambda: ec.distinct_n([["nested"]]), "should hold text"),
        (lambda: ec.repetition(ec.Samples(prompt_ids=[1])), "needs the samples' outputs"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        call()
