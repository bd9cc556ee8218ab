"""What changes a fingerprint, what must not, and the bridges from a grey."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec

from support.bigrams import VOCABULARY, documents, pad, predict, verdict

DOCUMENTS = documents(0)
TOKENS, MASK = pad(DOCUMENTS)
COLUMNS = np.arange(TOKENS.shape[1])
IDS = [f"doc-{index}" for index in range(len(DOCUMENTS))]
METRICS = [ec.perplexity, ec.two_cwc, lambda predictions: ec.top_k_accuracy(predictions, k=5)]


def whole(rows=DOCUMENTS, **options):
    tokens, mask = pad(rows)
    return predict(tokens, scored=mask, **options)


def padded_batch(rows, how, side, filler, extra):
    tokens, mask = pad(rows, filler=filler, side=side, extra=extra)
    if how == "attention_mask":
        return predict(tokens, attention_mask=mask)
    if how == "scored":
        return predict(tokens, scored=mask & (mask.cumsum(1) > 1))
    # Aligned by hand, so that the targets are every token but the first.
    targets = np.where(mask & (mask.cumsum(1) > 1), tokens, -100)
    return predict(tokens[:, :-1], targets[:, 1:], shift=False)


@given(
    st.integers(0, 50),
    st.sampled_from(["attention_mask", "scored", "-100"]),
    st.sampled_from(["left", "right"]),
    st.sampled_from([0, VOCABULARY - 1]),
    st.integers(0, 4),
    st.integers(1, 8),
)
def test_padding_batching_order_and_sharding_change_nothing(seed, how, side, filler, extra, size):
    rows = documents(seed)
    alone = ec.Predictions.concat(padded_batch([row], how, "right", 0, 0) for row in rows)
    shuffled = [rows[index] for index in np.random.default_rng(seed).permutation(len(rows))]
    batches = [
        padded_batch(shuffled[start : start + size], how, side, filler, extra)
        for start in range(0, len(rows), size)
    ]
    shards = [pickle.dumps(ec.Predictions.concat(part)) for part in (batches[::2], batches[1::2]) if part]
    joined = ec.Predictions.concat(map(pickle.loads, shards))
    for metric in METRICS:
        expected, result = metric(alone), metric(joined)
        assert (result.value, result.n, result.protocol) == (expected.value, expected.n, expected.protocol)
        assert result.stderr == pytest.approx(expected.stderr)


def test_every_way_of_marking_padding_compares():
    left, mask = pad(DOCUMENTS, side="left", extra=2)
    others = [
        predict(TOKENS, np.where(MASK, TOKENS, -100)),
        predict(left, attention_mask=mask),
        predict(left, np.where(mask & (mask.cumsum(1) > 1), left, -100)),
    ]
    for other in others:
        assert verdict(whole(), other) == "comparable"
        assert ec.perplexity(other).value == ec.perplexity(whole()).value


def test_targets_shifted_by_hand_compare_and_pair_with_those_shifted_here():
    by_hand = predict(TOKENS[:, :-1], TOKENS[:, 1:], scored=MASK[:, 1:], shift=False, model=1)
    found, expected = (
        ec.compare(ec.perplexity(whole()), ec.perplexity(other)) for other in (by_hand, whole(model=1))
    )
    assert found.verdict == "comparable"
    assert (found.delta, found.low, found.high) == pytest.approx(
        (expected.delta, expected.low, expected.high)
    )


def test_rows_of_padding_and_empty_shards_are_not_examples():
    tokens, mask = pad([*DOCUMENTS, []])
    empty = predict(tokens[:0])
    for batch in (
        predict(tokens, scored=mask),
        predict(tokens, attention_mask=mask),
        predict(tokens, np.where(mask, tokens, -100)),
    ):
        assert (
            ec.perplexity(ec.Predictions.concat([empty, batch])).protocol == ec.perplexity(whole()).protocol
        )


def test_scoring_the_padding_is_another_protocol():
    assert verdict(whole(), predict(TOKENS)) != "comparable"


MASKS = {
    "prompt": COLUMNS >= 4,
    "alternate": COLUMNS % 2 == 1,
    "ending": COLUMNS < 6,
    "one document": np.arange(len(TOKENS))[:, None] > 0,
}


@pytest.mark.parametrize("name", MASKS)
@pytest.mark.parametrize("metric", METRICS)
def test_masking_real_tokens_changes_masking_alone_and_bridges_to_that_part(name, metric):
    keep = MASK & MASKS[name]
    comparison = ec.compare(metric(whole()), metric(predict(TOKENS, scored=keep, model=1)))
    assert [reason.field for reason in comparison.reasons] == ["masking"]
    rows = keep.any(1)
    direct = ec.compare(*(metric(predict(TOKENS[rows], scored=keep[rows], model=model)) for model in (0, 1)))
    bridge = comparison.bridge
    assert (bridge.delta, bridge.low, bridge.high) == pytest.approx((direct.delta, direct.low, direct.high))


@pytest.mark.parametrize("name", ["prompt", "alternate"])
@pytest.mark.parametrize("ids", [None, IDS])
def test_hiding_tokens_with_minus_100_is_the_same_masking(name, ids):
    keep = MASK & MASKS[name]
    hidden = predict(TOKENS, np.where(keep, TOKENS, -100), model=1, example_ids=ids)
    masked = predict(TOKENS, scored=keep, example_ids=ids)
    assert verdict(masked, hidden) == "comparable"
    comparison = ec.compare(ec.perplexity(whole(example_ids=ids)), ec.perplexity(hidden))
    assert [reason.field for reason in comparison.reasons] == ["masking"]
    direct = ec.compare(ec.perplexity(masked), ec.perplexity(hidden))
    assert (comparison.bridge.delta, comparison.bridge.low) == pytest.approx((direct.delta, direct.low))


def test_other_documents_with_hidden_prompts_are_another_dataset():
    tokens, mask = pad(documents(1))
    hidden = predict(tokens, np.where(mask & (np.arange(tokens.shape[1]) >= 4), tokens, -100))
    assert verdict(whole(), hidden) == ["dataset"]


def test_maskings_that_share_no_position_have_no_bridge():
    odd, even = (ec.perplexity(predict(TOKENS, scored=MASK & (rest == COLUMNS % 2))) for rest in (0, 1))
    assert ec.compare(odd, even).bridge is None


def test_the_bridge_within_one_text_cuts_its_blocks_again():
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(1, 900))
    keep = np.arange(900)[None] >= 300
    part = [ec.perplexity(predict(tokens, scored=keep, model=model)) for model in (0, 1)]
    bridge, direct = ec.compare(ec.perplexity(predict(tokens)), part[1]).bridge, ec.compare(*part)
    assert (bridge.delta, bridge.low, bridge.high) == pytest.approx((direct.delta, direct.low, direct.high))


@pytest.mark.parametrize("position", [0, 5])
def test_one_other_token_is_another_dataset_under_the_same_name(position):
    edited = [row.copy() for row in DOCUMENTS]
    edited[2][position] = edited[2][position] % 20 + 1
    assert verdict(whole(), whole(edited)) == ["dataset"]


def test_each_cause_is_named_alone():
    assert verdict(whole(), whole(DOCUMENTS[:5])) == ["sample_count"]
    assert verdict(whole(), whole(context={"window": 8})) == ["context"]
    assert verdict(whole(), whole(documents(1), tokenizer="other")) == ["tokenizer"]
    assert verdict(whole(), whole(context=None)) == "unverified"


def test_equal_tokens_prove_the_dataset_and_the_tokenizer_whatever_their_names():
    assert verdict(whole(), whole(tokenizer="renamed", dataset="also renamed")) == "comparable"
    assert verdict(whole(tokenizer=None), whole(tokenizer=None)) == "comparable"


LABELS = np.arange(40) % 4
ROWS = [f"row-{index}" for index in range(40)]


def classify(labels=LABELS, *, classes=4, seed=0, **options):
    logits = np.random.default_rng(seed).normal(size=(len(labels), classes))
    return ec.Predictions.from_logits(logits, labels, **{"dataset": "pets", **options})


def test_class_labels_prove_no_identity_so_the_name_is_declared():
    assert verdict(classify(), classify(seed=1)) == "comparable"
    assert ec.perplexity(classify()).protocol["dataset"].declared
    assert verdict(classify(dataset=None), classify(dataset=None)) == "unverified"
    assert verdict(classify(), classify(dataset="cars")) == ["dataset"]
    assert verdict(classify(), classify(LABELS % 3)) == ["dataset"]
    assert verdict(classify(), classify(LABELS[:20])) == ["sample_count"]


def test_ids_identify_a_classifiers_examples_together_with_their_labels():
    known = classify(example_ids=ROWS)
    assert verdict(known, classify(LABELS[::-1], example_ids=ROWS[::-1], dataset="renamed")) == "comparable"
    assert verdict(known, classify(LABELS[::-1], example_ids=ROWS)) == ["dataset"]
    assert verdict(known, classify(LABELS[:30], example_ids=ROWS[:30])) == ["sample_count"]


@pytest.mark.parametrize("ids", [None, ROWS])
def test_masking_a_classifiers_examples(ids):
    assert verdict(classify(example_ids=ids), classify(example_ids=ids, scored=LABELS > 0)) == ["masking"]


def test_a_classifiers_minus_100_masks_a_named_example_and_pads_otherwise():
    hidden = classify(np.where(LABELS > 0, LABELS, -100), example_ids=ROWS)
    assert verdict(classify(example_ids=ROWS), hidden) == ["masking"]
    assert verdict(classify(example_ids=ROWS, scored=LABELS > 0), hidden) == "comparable"
    assert verdict(classify(), classify(np.append(LABELS, [-100, -100]))) == "comparable"


def test_the_label_set_is_the_scorer_and_its_order_is_nothing():
    assert verdict(classify(), classify(classes=5)) == ["scorer"]
    names, logits = np.array(["cat", "dog", "emu", "fox"]), np.random.default_rng(0).integers(3, size=(40, 4))
    first, second = (
        ec.Predictions.from_logits(logits[:, order], names[LABELS], labels=names[order], dataset="pets")
        for order in ([0, 1, 2, 3], [2, 0, 3, 1])
    )
    for metric in (*METRICS, ec.balanced_accuracy, ec.calibration_error):
        assert metric(first).protocol == metric(second).protocol
        assert metric(first).value == pytest.approx(metric(second).value)
    assert ec.per_class(first)["emu"].details == pytest.approx(ec.per_class(second)["emu"].details)
