"""Real models against lm-eval's log-likelihoods and the WikiText-2 recipe, and the greys between them."""

import functools
import json
from pathlib import Path

import pytest

import evalcore as ec
from evalcore.metrics.likelihood.tokenizers import encode_texts
from evalcore.models.language.causal_lm import load_causal_lm
from evalcore.models.language.documents import read_corpus

from support.bigrams import verdict

pytestmark = pytest.mark.models

DISTILGPT2, GPT2, PYTHIA = "distilbert/distilgpt2", "openai-community/gpt2", "EleutherAI/pythia-14m"
OWN_TEXTS = Path(__file__).parents[3] / "sample_runs" / "data" / "language" / "held-out.jsonl"


@pytest.fixture(scope="module")
def load():
    pytest.importorskip("torch")
    return functools.cache(lambda name: load_causal_lm(name, device="cpu"))


@pytest.mark.parametrize(
    ("name", "batch_size"),
    [("distilgpt2", None), ("distilgpt2_len128", 7), ("pythia14m", 1), ("pythia14m", 4)],
)
def test_every_document_matches_lm_eval(load, reference, name, batch_size):
    expected = json.loads(reference("perplexity/lm_eval/reference.json").read_text())[name]
    corpus = read_corpus(reference("perplexity/lm_eval/documents.jsonl"), id_column="id")
    window = expected["max_length"]
    predictions = ec.score_texts(load(expected["model"]), corpus.texts, window=window, batch_size=batch_size)
    evidence = ec.perplexity(predictions).evidence.table()
    assert evidence["weight"].to_pylist() == [entry["tokens"] for entry in expected["documents"]]
    losses = [-entry["loglikelihood"] for entry in expected["documents"]]
    # pythia-14m magnifies float32 rounding: plain torch moves its short documents by 2e-5 between processors.
    tolerance = 5e-5 if name == "pythia14m" else 1e-5
    assert evidence["total"].to_pylist() == pytest.approx(losses, rel=tolerance)
    for metric in (ec.bits_per_byte(predictions), ec.word_perplexity(predictions)):
        assert metric.value == pytest.approx(expected[metric.metric], rel=3e-5)


def test_the_first_eight_windows_of_wikitext_2(load, reference):
    gpt2 = load(GPT2)
    (text,) = read_corpus(reference("perplexity/wikitext2/wiki.test.raw"), lines=True).joined().texts
    (encoded,) = encode_texts(gpt2.tokenizer, [text])
    assert len(encoded.tokens) == 287_644
    opening = text.encode()[: encoded.edges[8 * 1024]].decode()
    result = ec.perplexity(ec.score_texts(gpt2, [opening], convention="transformers"))
    assert result.details["scored"] == 8 * 1023
    # The figure was made with torch's float32 cross_entropy, whose sum loses about 1e-5 of a nat.
    assert result.value == pytest.approx(33.6441, rel=2e-5)


def test_real_models_compare_or_grey_for_the_right_reasons(load):
    texts = read_corpus(OWN_TEXTS).texts[:3]
    baseline, gpt2, pythia = (ec.score_texts(load(name), texts) for name in (DISTILGPT2, GPT2, PYTHIA))
    tokenizers = [
        ec.perplexity(entry).protocol["tokenizer"].fingerprints for entry in (baseline, gpt2, pythia)
    ]
    assert tokenizers[0] == tokenizers[1] != tokenizers[2]
    assert verdict(baseline, gpt2) == "comparable"
    assert verdict(baseline, pythia) == ["tokenizer"]
    assert verdict(baseline, pythia, ec.bits_per_byte) == "comparable"
    assert verdict(baseline, ec.score_texts(load(DISTILGPT2), texts, window=32)) == ["context"]
