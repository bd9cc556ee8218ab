"""Long evidence is worked on a part at a time. With parts of a few tokens, nothing may show the seams."""

import math
import pickle
import re

import numpy as np
import pytest

import evalcore as ec
from evalcore.comparison.families import shared_tokens
from evalcore.metrics.likelihood import sums

from support.tiny_lm import TEXTS, make_tokenizer

pytestmark = pytest.mark.models

DOCUMENTS = [*TEXTS, " a\u00a0\u2003b \n"]


@pytest.fixture(autouse=True, params=[7, 200])
def _small_parts(request, monkeypatch):
    for module in (sums, shared_tokens):
        monkeypatch.setattr(module, "CHUNK_VALUES", request.param)
    monkeypatch.setattr("evalcore.evidence.BATCH_BYTES", 8 * request.param)


@pytest.fixture(scope="module")
def tokenizer():
    pytest.importorskip("transformers")
    return make_tokenizer()


def losses(tokenizer, text):
    return np.array([1 + token % 7 / 3 for token in tokenizer.encode(text)])


def predict(tokenizer, texts, *, skip=0):
    rows = [
        [None if at < skip else -loss for at, loss in enumerate(losses(tokenizer, text))] for text in texts
    ]
    tokens = list(map(tokenizer.encode, texts))
    return ec.Predictions.from_token_logprobs(
        rows, tokens=tokens, texts=texts, tokenizer=tokenizer, context="full"
    )


@pytest.mark.parametrize("texts", [DOCUMENTS, TEXTS[3:4]])
def test_sums_words_and_token_texts(tokenizer, texts):
    predictions = predict(tokenizer, texts)
    results = [metric(predictions) for metric in (ec.perplexity, ec.bits_per_byte, ec.word_perplexity)]
    by_token, by_byte, by_word = pickle.loads(pickle.dumps(results))
    totals = [losses(tokenizer, text).sum() for text in texts]
    assert by_token.evidence.table()["total"].to_pylist() == pytest.approx(totals)
    assert list(map("".join, by_token.evidence.table()["token_texts"].to_pylist())) == texts
    assert by_byte.value == pytest.approx(sum(totals) / math.log(2) / len("".join(texts).encode()))
    bits = by_byte.evidence.table(["token_values"])["token_values"].to_pylist()
    assert bits[-1] == pytest.approx(losses(tokenizer, texts[-1]) / math.log(2))
    words = by_word.evidence.table()["token_weights"].to_pylist()
    assert list(map(sum, words)) == [len(re.split(r"\s+", text)) for text in texts]
    assert ("block_totals" in by_byte.evidence.table().column_names) == (len(texts) == 1)


@pytest.mark.parametrize("texts", [DOCUMENTS, DOCUMENTS[::-1], DOCUMENTS[::3], TEXTS[3:4]])
def test_a_bridge_on_shared_positions_in_any_order(tokenizer, texts):
    whole, masked = ec.perplexity(predict(tokenizer, DOCUMENTS)), predict(tokenizer, texts, skip=4)
    bridge = ec.compare(whole, ec.perplexity(masked)).bridge
    kept = {text: own for text in texts if len(own := losses(tokenizer, text)[4:])}
    assert bridge.baseline.value == pytest.approx(math.exp(np.concatenate([*kept.values()]).mean()))
    assert (bridge.delta, bridge.n) == (0, len(kept))
    for side in (bridge.baseline, bridge.candidate):
        rows = side.evidence.table().to_pylist()
        assert {row["input"]: row["token_values"] for row in rows} == {
            text: own.tolist() for text, own in kept.items()
        }


def test_stored_evidence_is_bridged_a_batch_at_a_time(tokenizer, tracking_uri, monkeypatch):
    monkeypatch.setattr("evalcore.tracking.format.evidence.BATCH_BYTES", 64)
    monkeypatch.setattr("evalcore.tracking.format.evidence._ROW_GROUP_BYTES", 2000)
    results = [ec.perplexity(predict(tokenizer, DOCUMENTS, skip=skip)) for skip in (0, 1)]
    runs = [ec.log(result, tracking_uri=tracking_uri) for result in results]
    stored = [ec.Catalog(tracking_uri).run(run).result("perplexity") for run in runs]
    assert len(list(stored[0].evidence.batches(["tokens"]))) > 1
    kept = np.concatenate([losses(tokenizer, text)[1:] for text in DOCUMENTS])
    assert ec.compare(*stored).bridge.baseline.value == pytest.approx(math.exp(kept.mean()))
