"""Predictions from torch tensors and real tokenizers, as a user's own loop makes them."""

import math
import re

import numpy as np
import pytest

import evalcore as ec

from support.bigrams import pad, predict, verdict
from support.tiny_lm import TEXTS, make_model, make_tokenizer, token_losses

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def tokenizer(torch):
    return make_tokenizer()


def read(tokenizer, texts=TEXTS, *, keep=slice(None), bos=True, end=False, **options):
    """The bigram model's predictions for the texts, right-padded with the end token."""
    rows = [[0] * bos + tokenizer.encode(text)[keep] + [0] * end for text in texts]
    tokens, mask = pad(rows)
    options = {"tokenizer": tokenizer, "texts": texts, "attention_mask": mask, **options}
    return predict(tokens, vocabulary=len(tokenizer), **options)


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
def test_tensors_of_any_float_type_agree_with_cross_entropy(torch, dtype):
    generator = torch.Generator().manual_seed(0)
    logits = (torch.randn(3, 20, 4000, generator=generator) * 5).to(getattr(torch, dtype)).requires_grad_()
    labels = torch.randint(4000, (3, 20), generator=generator)
    labels[1, :7] = labels[2, 15:] = -100
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].double().transpose(1, 2), labels[:, 1:])
    result = ec.perplexity(ec.Predictions.from_logits(logits, labels, shift=True))
    assert result.value == pytest.approx(loss.exp().item(), rel=1e-6)


def test_a_tokenizer_is_its_content_and_not_its_name_or_its_state(tokenizer, tmp_path):
    from transformers import AutoTokenizer

    def fingerprints(entry):
        return ec.perplexity(predict(np.array([[1, 2]]), tokenizer=entry)).protocol["tokenizer"].fingerprints

    tokenizer.save_pretrained(tmp_path / "a" / "tokenizer")
    make_tokenizer(290).save_pretrained(tmp_path / "b" / "tokenizer")
    same, other = (AutoTokenizer.from_pretrained(tmp_path / name / "tokenizer") for name in "ab")
    same(TEXTS, padding=True, truncation=True, max_length=3)
    assert (
        fingerprints(same.backend_tokenizer)
        == fingerprints(same)
        == fingerprints(tokenizer)
        != fingerprints(other)
    )


def test_another_tokenizer_greys_perplexity_and_bridges_by_bits_per_byte(tokenizer):
    first, second = read(tokenizer), read(make_tokenizer(280))
    assert verdict(first, second) == ["tokenizer"]
    assert (
        verdict(first, second, ec.bits_per_byte) == verdict(first, second, ec.word_perplexity) == "comparable"
    )
    bridge = ec.compare(ec.perplexity(first), ec.perplexity(second)).bridge
    assert bridge.delta == ec.bits_per_byte(second).value - ec.bits_per_byte(first).value


def test_one_text_has_the_same_blocks_under_any_tokenizer(tokenizer):
    results = [
        ec.bits_per_byte(read(entry, ["".join(TEXTS) * 3])) for entry in (tokenizer, make_tokenizer(260))
    ]
    assert "paired jackknife by block" in ec.compare(*results).method


def test_bytes_and_words_are_counted_as_lm_eval_counts_them(tokenizer):
    predictions = read(tokenizer)
    loss = predictions.ranks.nll.sum()
    size, words = (
        sum(len(text.encode()) for text in TEXTS),
        sum(len(re.split(r"\s+", text)) for text in TEXTS),
    )
    assert ec.bits_per_byte(predictions).value == pytest.approx(loss / size / math.log(2))
    assert ec.word_perplexity(predictions).value == pytest.approx(math.exp(loss / words))
    assert list(map("".join, ec.perplexity(predictions).evidence.table()["token_texts"].to_pylist())) == TEXTS


@pytest.mark.parametrize(
    ("options", "part"), [({"keep": slice(9)}, slice(9)), ({"bos": False}, slice(1, None))]
)
def test_a_text_that_is_cut_is_divided_by_the_bytes_that_were_scored(tokenizer, options, part):
    predictions = read(tokenizer, **options)
    size = sum(len(token) for text in TEXTS for token in tokenizer.tokenize(text)[part])
    assert ec.bits_per_byte(predictions).value == pytest.approx(
        predictions.ranks.nll.sum() / size / math.log(2)
    )
    assert "masking" in verdict(read(tokenizer), predictions, ec.bits_per_byte)


def test_truncation_is_masking_and_bridges_to_the_part_that_both_scored(tokenizer):
    short = read(tokenizer, keep=slice(9), model=1)
    for metric in (ec.perplexity, ec.bits_per_byte):
        assert verdict(read(tokenizer), short, metric) == ["masking"]
        direct = metric(short).value - metric(read(tokenizer, keep=slice(9))).value
        assert ec.compare(metric(read(tokenizer)), metric(short)).bridge.delta == pytest.approx(direct)


def test_a_named_tokenizer_gives_bytes_only_for_whole_texts(tokenizer):
    tokens, mask = pad([[0, *tokenizer.encode(text)] for text in TEXTS])
    options = {"vocabulary": len(tokenizer), "texts": TEXTS, "attention_mask": mask}
    named = ec.bits_per_byte(predict(tokens, **options))
    assert named.value == pytest.approx(ec.bits_per_byte(read(tokenizer)).value)
    assert "only named" in named.notes[0]
    with pytest.raises(ec.EvalcoreError, match="needs the tokenizer"):
        ec.bits_per_byte(predict(tokens, scored=tokens % 2 == 0, **options))


def test_texts_that_do_not_hold_the_tokens_are_refused(tokenizer):
    tokens = np.array([tokenizer.encode("one thing")])
    with pytest.raises(ec.EvalcoreError, match="not among those of its text"):
        ec.bits_per_byte(predict(tokens, vocabulary=300, tokenizer=tokenizer, texts=["another"]))


@pytest.mark.parametrize("texts", [TEXTS, None])
def test_masking_by_pad_id_loses_the_real_ends_when_pad_is_eos_and_is_seen(tokenizer, texts):
    tokens, mask = pad([[0, *tokenizer.encode(text), 0] for text in TEXTS])
    options = {"vocabulary": len(tokenizer), "tokenizer": tokenizer, "texts": texts}
    right, wrong = (
        predict(tokens, attention_mask=mask, **options),
        predict(tokens, scored=tokens != 0, **options),
    )
    assert len(right.ranks.nll) == len(wrong.ranks.nll) + len(TEXTS) == mask.sum() - len(TEXTS)
    assert verdict(right, wrong) == ["masking"]
    if texts:
        assert verdict(right, wrong, ec.bits_per_byte) == ["masking"]


def test_scored_padding_is_pointed_out(tokenizer):
    assert "seem to score padding" in ec.perplexity(read(tokenizer, attention_mask=None)).notes[0]
    assert not ec.perplexity(read(tokenizer, end=True)).notes


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_users_own_loop_compares_with_score_texts(torch, tokenizer, side):
    model = make_model(tokenizer)
    batch = make_tokenizer(adds_bos=True)(TEXTS, padding=True, padding_side=side, return_tensors="pt")
    tokens, mask = batch["input_ids"], batch["attention_mask"]
    logits = model(tokens, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0)).logits
    own = ec.Predictions.from_logits(
        logits, tokens, shift=True, attention_mask=mask, tokenizer=tokenizer, context="full"
    )
    losses = np.concatenate([token_losses(model, [0, *tokenizer.encode(text)]) for text in TEXTS])
    assert ec.perplexity(own).value == pytest.approx(math.exp(losses.mean()), rel=1e-5)
    ours, theirs = ec.perplexity(ec.score_texts(model, TEXTS, tokenizer=tokenizer)), ec.perplexity(own)
    assert [reason.field for reason in ec.compare(ours, theirs).reasons] == ["model"]
