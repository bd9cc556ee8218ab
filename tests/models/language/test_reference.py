"""KL divergence and top-1 agreement with a reference model, against torch's own kl_div in float64."""

import copy
import math
import pickle

import numpy as np
import pytest

import evalcore as ec
from evalcore.metrics.likelihood.divergence import kl_divergence, top_1_agreement
from evalcore.metrics.suites import language_metrics
from evalcore.models.language import forward

from support.bigrams import verdict
from support.tiny_lm import TEXTS, make_model, make_tokenizer, save_model

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.models

CAPPED = {
    "kind": "gemma2",
    "intermediate_size": 32,
    "head_dim": 8,
    "num_key_value_heads": 2,
    "pad_token_id": None,
}


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@pytest.fixture(scope="module")
def reference(tokenizer):
    return make_model(tokenizer)


@pytest.fixture(scope="module")
def model(reference):
    return rounded(reference, 8)


@pytest.fixture
def score(model, reference, tokenizer):
    def run(model=model, texts=TEXTS, **options):
        return ec.score_texts(model, texts, **{"tokenizer": tokenizer, "against": reference, **options})

    return run


def rounded(model, steps):
    model = copy.deepcopy(model)
    for weights in model.parameters():
        weights.data = (weights.data * steps).round() / steps
    return model


def log_probabilities(model, tokenizer, width=None):
    with torch.no_grad():
        rows = [model(torch.tensor([[0, *tokenizer.encode(text)]])).logits[0, :-1] for text in TEXTS]
    return torch.cat(rows)[:, :width].double().log_softmax(1)


def by_token(result):
    return np.concatenate(result.evidence.table()["token_values"].to_pylist())


def torchs_kl(found, expected):
    return torch.nn.functional.kl_div(found, expected, log_target=True, reduction="none").sum(1).numpy()


@pytest.mark.parametrize("kinds", [({}, {}), (CAPPED, {}), ({}, CAPPED), (CAPPED, CAPPED)])
def test_each_token_has_torchs_divergence_however_the_logits_are_cut(score, tokenizer, kinds, monkeypatch):
    monkeypatch.setattr(forward, "MAX_LOGITS", 37 * len(tokenizer))
    model, reference = rounded(make_model(tokenizer, **kinds[0]), 8), make_model(tokenizer, **kinds[1])
    found, expected = log_probabilities(model, tokenizer), log_probabilities(reference, tokenizer)
    predictions = score(model, against=reference)
    assert by_token(kl_divergence(predictions)) == pytest.approx(torchs_kl(found, expected), abs=1e-4)
    assert by_token(top_1_agreement(predictions)).tolist() == (found.argmax(1) == expected.argmax(1)).tolist()


def test_the_statistics_that_llama_cpp_prints(score, model, reference, tokenizer):
    found, expected = log_probabilities(model, tokenizer), log_probabilities(reference, tokenizer)
    targets = torch.tensor([token for text in TEXTS for token in tokenizer.encode(text)])[:, None]
    change, kl = (found.exp() - expected.exp()).gather(1, targets).numpy(), torchs_kl(found, expected)
    result = kl_divergence(score())
    spread, moved = result.details["percentiles"], result.details["probability_change"]
    assert [result.value, spread["median"], spread["99%"], spread["max"]] == pytest.approx(
        [kl.mean(), np.median(kl), np.quantile(kl, 0.99), kl.max()], rel=1e-4
    )
    assert [moved["mean"], moved["rms"], moved["percentiles"]["min"]] == pytest.approx(
        [change.mean(), np.sqrt(np.mean(change**2)), change.min()], abs=1e-6
    )
    perplexity = (-expected.gather(1, targets)).mean().exp().item()
    assert result.details["reference_perplexity"] == pytest.approx(perplexity, rel=1e-5)
    assert result.evidence.charts()[0].y[-1] == spread["max"]


def test_the_other_metrics_are_exactly_what_they_are_without_a_reference(score):
    *others, kl, agreement = language_metrics(score(window=16))
    assert others == language_metrics(score(window=16, against=None))
    assert (kl.metric, agreement.metric) == ("kl_divergence", "top_1_agreement")
    with pytest.raises(ec.EvalcoreError, match="needs a reference model"):
        kl_divergence(score(against=None))


@pytest.mark.parametrize("metric", [kl_divergence, top_1_agreement])
def test_only_results_against_one_reference_on_one_text_compare(score, reference, metric):
    coarse, fine = score(), rounded(reference, 64)
    compared = ec.compare(metric(coarse), metric(score(fine)))
    assert compared.verdict == "comparable"
    assert not any("images" in note for note in compared.notes)
    assert compared.method.startswith("paired")
    assert verdict(coarse, score(texts=[text.upper() for text in TEXTS], against=fine), metric) == [
        "dataset",
        "reference",
    ]
    assert verdict(coarse, score(fine, [text.upper() for text in TEXTS]), metric) == ["dataset"]
    grey = ec.compare(metric(coarse), metric(score(against=fine)))
    assert ([reason.field for reason in grey.reasons], grey.bridge) == (["reference"], None)
    assert "with the baseline's reference" in grey.remedy
    bridge = ec.compare(metric(coarse), metric(score(fine, TEXTS[:3]))).bridge
    assert bridge.baseline.value == pytest.approx(metric(score(texts=TEXTS[:3])).value, rel=1e-5)


@pytest.mark.parametrize("widths", [(320, 300), (300, 384)])
def test_padding_that_only_one_vocabulary_has_is_left_out(score, tokenizer, widths):
    model, reference = (make_model(tokenizer, vocab_size=width) for width in widths)
    expected = torchs_kl(*(log_probabilities(side, tokenizer, 300) for side in (model, reference)))
    assert by_token(kl_divergence(score(model, against=reference))) == pytest.approx(expected, abs=1e-4)


def test_ties_and_tokens_that_are_ruled_out(score, tokenizer):
    def always(*tokens):
        logits = torch.full([len(tokenizer)], -math.inf).index_fill(0, torch.tensor(tokens), 0.0)
        model = make_model(tokenizer)
        model.lm_head = torch.nn.Linear(16, len(tokenizer))
        model.lm_head.weight.data, model.lm_head.bias.data = torch.zeros(len(tokenizer), 16), logits
        return model

    same = score(always(1, 2), against=always(1, 2))
    assert (top_1_agreement(same).value, kl_divergence(same).value) == (1, 0)
    wider = score(always(1, 2, 3, 4), against=always(1, 2))
    assert (top_1_agreement(wider).value, kl_divergence(wider).value) == (0.5, pytest.approx(math.log(2)))
    narrower = kl_divergence(score(always(1), against=always(1, 2)))
    assert narrower.value == narrower.details["percentiles"]["max"] == math.inf
    assert math.isfinite(narrower.details["probability_change"]["rms"])


def test_a_named_reference_stays_in_float32_and_an_interrupted_run_resumes(tmp_path):
    def interrupt(task, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    def run(**options):
        tasks.clear()
        options = {"against": named, "progress": lambda task, *_: tasks.append(task), **options}
        return ec.score_texts(named, TEXTS, dtype="bfloat16", window=32, batch_size=1, **options)

    named, tasks = save_model(tmp_path / "tiny"), []
    expected = kl_divergence(run())
    assert (str(expected.conditions["model"]), str(expected.protocol["reference"])) == (
        "tiny (bfloat16)",
        "tiny",
    )
    assert 0 < expected.value < 0.01
    with pytest.raises(KeyboardInterrupt):
        run(progress=interrupt)
    for other in (None, save_model(tmp_path / "other", seed=1)):
        run(against=other)
        assert tasks[0] == "Scoring tokens"
    assert (kl_divergence(run()), tasks[0]) == (expected, "Resuming tokens")


def test_shards_join_only_against_one_reference(score):
    parts = [pickle.loads(pickle.dumps(score(texts=texts))) for texts in (TEXTS[2:], TEXTS[:2])]
    assert kl_divergence(ec.Predictions.concat(parts)).value == pytest.approx(kl_divergence(score()).value)
    with pytest.raises(ec.EvalcoreError, match="reference model differs"):
        ec.Predictions.concat([parts[0], score(against=None)])


def test_a_token_that_was_added_for_padding_makes_no_other_tokenizer(score, tmp_path):
    padded = make_tokenizer()
    padded.add_special_tokens({"pad_token": "<pad>"})
    found = score(tokenizer=padded, against=save_model(tmp_path))
    assert kl_divergence(found).value == pytest.approx(kl_divergence(score()).value, rel=1e-5)


def test_a_reference_that_cannot_serve_is_refused(score, tokenizer, tmp_path):
    broken = make_model(tokenizer)
    broken.transformer.ln_f.bias.data[0] = math.nan
    refusals = {
        "different tokenizers": save_model(tmp_path, size=280),
        "reads at most 32": make_model(tokenizer, max_position_embeddings=32),
        "knows only 260": make_model(tokenizer, vocab_size=260),
        "reference model fails.*NaN": broken,
        "against is a hub name": 3,
    }
    for message, against in refusals.items():
        with pytest.raises(ec.EvalcoreError, match=message):
            score(against=against, batch_size=1)
