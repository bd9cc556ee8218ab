"""Scoring texts with small real models, against one plain torch pass at a time."""

import math
from contextlib import nullcontext

import numpy as np
import pytest

import evalcore as ec
from evalcore._util.files import cache_folder
from evalcore.models.distributed import World
from evalcore.models.language import scoring
from evalcore.models.language.forward import Scorer

from support.bigrams import verdict
from support.tiny_lm import CHAT, END, TEXTS, make_model, make_tokenizer, save_model, token_losses

pytestmark = pytest.mark.models

PROMPTS, COMPLETIONS = ["The ferry leaves", "Rinse the ", "", "Le café"], [" at ten.", "rice well", "Yes", ""]


@pytest.fixture(scope="module")
def tokenizer():
    pytest.importorskip("torch")
    return make_tokenizer()


@pytest.fixture(scope="module")
def model(tokenizer):
    return make_model(tokenizer)


@pytest.fixture
def score(model, tokenizer):
    return lambda texts=TEXTS, **options: ec.score_texts(model, texts, **{"tokenizer": tokenizer, **options})


def totals(predictions):
    return ec.perplexity(predictions).evidence.table()["total"].to_pylist()


@pytest.mark.parametrize("batch_size", [None, 1, 3])
@pytest.mark.parametrize("window", [256, 16, 7])
def test_lm_evals_rolling_windows_at_any_batch_size(score, model, tokenizer, window, batch_size):
    expected = []
    for text in TEXTS:
        tokens, loss = [0, *tokenizer.encode(text)], 0
        for start in range(0, len(tokens) - 1, window):
            end = min(start + window, len(tokens) - 1)
            loss += token_losses(model, tokens[max(0, end - window) : end + 1])[start - end :].sum()
        expected.append(loss)
    assert totals(score(window=window, batch_size=batch_size)) == pytest.approx(expected, rel=1e-5)


def test_a_stride_of_one_gives_every_token_a_full_window(score, model, tokenizer):
    tokens = [0, *tokenizer.encode(TEXTS[0])]
    expected = [
        token_losses(model, tokens[max(0, index - 8) : index + 1])[-1] for index in range(1, len(tokens))
    ]
    predictions = score(TEXTS[:1], window=8, stride=1)
    assert predictions.ranks.nll == pytest.approx(expected, abs=1e-4)
    (contexts,) = ec.perplexity(predictions).evidence.table()["context_lengths"].to_pylist()
    assert contexts == [min(index, 8) for index in range(1, len(tokens))]


@pytest.mark.parametrize("stride", [16, 5])
def test_the_loop_of_the_transformers_guide(score, model, tokenizer, stride):
    tokens, losses, done = tokenizer.encode(TEXTS[3]), [], 0
    for begin in range(0, len(tokens) - 1, stride):
        end = min(begin + 16, len(tokens))
        if end > done:
            losses += token_losses(model, tokens[begin:end])[done - end :].tolist()
        done = end
    predictions = score(TEXTS[3:4], window=16, stride=stride, convention="transformers")
    assert predictions.ranks.nll == pytest.approx(losses, abs=1e-4)


def test_the_bos_is_never_doubled(score):
    expected = totals(score())
    assert totals(score(tokenizer=make_tokenizer(adds_bos=True))) == expected
    assert totals(score([END + text for text in TEXTS])) == expected


def test_without_a_bos_the_first_token_is_not_scored_and_the_context_says_so(score, model, tokenizer):
    predictions = score(bos=False)
    expected = [token_losses(model, tokenizer.encode(text)).sum() for text in TEXTS]
    assert totals(predictions) == pytest.approx(expected, rel=1e-5)
    assert "context" in verdict(score(), predictions)


def test_windows_are_equal_when_they_cut_no_document(score):
    assert verdict(score(), score(window=200, stride=50)) == "comparable"
    assert verdict(score(), score(window=16)) == ["context"]
    assert verdict(score(window=16), score(window=16, stride=8)) == ["context"]
    assert verdict(score(window=16), score(TEXTS[::-1], window=16, batch_size=2)) == "comparable"


def test_completions_are_the_tokens_of_the_whole_text_that_end_after_the_prompt(score, model, tokenizer):
    expected = []
    for prompt, completion in zip(PROMPTS, COMPLETIONS, strict=True):
        tokens = [0, *tokenizer.encode(prompt + completion)]
        past = [
            len(tokenizer.decode(tokens[1 : index + 1]).encode()) > len(prompt.encode())
            for index in range(1, len(tokens))
        ]
        expected.append(token_losses(model, tokens)[past].sum() if completion else 0)
    completions, whole = score(COMPLETIONS, prompts=PROMPTS), score(map(str.__add__, PROMPTS, COMPLETIONS))
    assert totals(completions) == pytest.approx(expected, rel=1e-5)
    for metric in (ec.perplexity, ec.bits_per_byte, ec.word_perplexity):
        assert verdict(whole, completions, metric) == ["masking"]
        bridge = ec.compare(metric(whole), metric(completions)).bridge
        assert bridge.baseline.value == pytest.approx(metric(completions).value, rel=1e-5)


def test_a_chat_template_is_context_and_which_template_it_is_belongs_to_the_model(score, model):
    chatty, other = make_tokenizer(adds_bos=True), make_tokenizer()
    chatty.chat_template, other.chat_template = CHAT, "Be brief. " + CHAT
    options = {"texts": [" at ten.", " well"], "prompts": ["When?", "Rinse it"]}
    chat = score(**options, tokenizer=chatty, chat_template=True)
    reply = other.encode(" at ten.")
    expected = token_losses(model, other.encode(f"{END}user: When?\nreply:") + reply)[-len(reply) :].sum()
    assert totals(chat)[0] == pytest.approx(expected, rel=1e-5)
    assert ec.bits_per_byte(chat).caption == "13 bytes"
    assert verdict(score(**options), chat) == ["context"]
    comparison = ec.compare(
        ec.perplexity(chat), ec.perplexity(score(**options, tokenizer=other, chat_template=True))
    )
    assert (comparison.verdict, [reason.field for reason in comparison.changed]) == ("comparable", ["model"])


@pytest.mark.parametrize(
    ("kind", "settings", "splits_head"),
    [
        ("llama", {"intermediate_size": 32}, True),
        ("gpt_neox", {"intermediate_size": 32}, True),
        ("phi", {"intermediate_size": 32}, True),
        ("opt", {"ffn_dim": 32, "word_embed_proj_dim": 8}, True),
        ("gemma2", {"intermediate_size": 32, "head_dim": 8, "num_key_value_heads": 2}, False),
        ("granite", {"intermediate_size": 32, "logits_scaling": 4.0}, False),
    ],
)
def test_other_architectures_including_those_that_change_their_logits(tokenizer, kind, settings, splits_head):
    model = make_model(tokenizer, kind=kind, **settings)
    assert Scorer(model).splits_head == splits_head
    expected = [token_losses(model, [0, *tokenizer.encode(text)]).sum() for text in TEXTS]
    assert totals(ec.score_texts(model, TEXTS, tokenizer=tokenizer)) == pytest.approx(expected, rel=1e-5)


def test_a_masked_language_model_is_refused(tokenizer):
    with pytest.raises(ec.EvalcoreError, match="looks at later tokens"):
        ec.score_texts(make_model(tokenizer, kind="bert", intermediate_size=32), TEXTS, tokenizer=tokenizer)


def test_a_model_in_training_is_scored_without_dropout_and_left_as_it_was(score, tokenizer):
    training = make_model(tokenizer).train()
    modules = list(training.modules())
    assert totals(ec.score_texts(training, TEXTS, tokenizer=tokenizer)) == totals(score())
    assert list(training.modules()) == modules
    assert all(module.training for module in modules)


def test_an_interrupted_run_resumes_with_the_same_result(model, tokenizer, tmp_path):
    def interrupt(task, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    def share_done_at_the_start(source, **options):
        seen = []
        predictions = ec.score_texts(
            source, TEXTS, **options, progress=lambda _, done, total: seen.append(done / total)
        )
        return seen[0], predictions

    named = save_model(tmp_path / "model")
    expected = ec.score_texts(named, TEXTS, window=8)
    with pytest.raises(KeyboardInterrupt):
        ec.score_texts(named, TEXTS, window=8, batch_size=1, progress=interrupt)
    (saved,) = cache_folder("scoring").iterdir()
    assert share_done_at_the_start(save_model(tmp_path / "other", seed=1), window=8)[0] == 0
    assert share_done_at_the_start(model, tokenizer=tokenizer, window=8)[0] == 0
    assert share_done_at_the_start(named, window=9)[0] == 0
    share, resumed = share_done_at_the_start(named, window=8, batch_size=4)
    assert 0.5 < share < 0.6
    assert resumed.ranks.nll == pytest.approx(expected.ranks.nll, abs=1e-4)
    assert ec.perplexity(resumed).protocol == ec.perplexity(expected).protocol
    assert not saved.exists()


def test_a_process_that_gets_no_batch_has_empty_predictions_that_still_join(score, monkeypatch):
    monkeypatch.setattr(World, "gather", lambda world, shard: [shard] if world.leads else None)
    shards = []
    for rank in (1, 0):
        monkeypatch.setattr(scoring, "torchrun_world", lambda _, rank=rank: nullcontext(World(rank, 2)))
        shards.append(score(distributed=True))
    assert totals(ec.Predictions.concat(shards)) == totals(score())


def test_empty_documents_count_for_nothing(score):
    result = ec.perplexity(score(["", *TEXTS]))
    assert (result.value, result.n) == (ec.perplexity(score()).value, len(TEXTS))
    assert math.isfinite(result.stderr)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 257}, "reads at most 256"),
        ({"window": 0}, "window must be a whole number"),
        ({"texts": ["", ""]}, "Nothing is scored"),
        ({"texts": "one text"}, "one entry an example"),
        ({"prompts": ["a"]}, "prompts has 1 entries"),
        ({"chat_template": True}, "needs prompts"),
        ({"chat_template": True, "prompts": TEXTS}, "no chat template"),
        ({"tokenizer": None}, "with its tokenizer="),
        ({"example_ids": np.zeros(len(TEXTS))}, "appears 5 times"),
    ],
)
def test_bad_arguments_name_their_cause(score, options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        score(**options)
