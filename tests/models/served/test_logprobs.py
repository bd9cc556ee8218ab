"""Scoring through an echo of the prompt, in the form that vLLM gives it."""

import math

import pytest

import evalcore as ec
from evalcore.errors import EvalcoreError

from support import tiny_lm
from support.mock_api import Raw, error


def echo(pieces, logprobs):
    """With the one token that is written after the prompt."""
    given = {"tokens": [*pieces, "!"], "token_logprobs": [None, *logprobs, -50.0]}
    usage = {"prompt_tokens": len(pieces), "completion_tokens": 1}
    return Raw(200, {"choices": [{"text": "", "logprobs": given}], "usage": usage})


def by_letters(body):
    return echo(["<s>", *body["prompt"]], [-math.log(4)] * len(body["prompt"]))


def test_without_a_tokenizer_each_text_is_scored_whole(api):
    api.answer = by_letters
    predictions = ec.score_texts(api.endpoint(), ["abc", "", "de"], dataset="letters")
    result = ec.perplexity(predictions)
    assert (result.value, ec.bits_per_byte(predictions).value) == pytest.approx((4, 2))
    assert "tokenizer" not in result.protocol
    assert "Scoring took 7 input and 2 output tokens" in result.notes[-1]
    with pytest.raises(EvalcoreError, match="with a window needs the model's tokenizer"):
        ec.score_texts(api.endpoint(), ["abc"], window=2)


def test_a_text_that_failed_is_never_left_out_and_only_it_is_asked_again(api):
    for response in (error(500), echo(["<s>", "d", "e"], [-1, -9999.0]), echo(["<s>", "d", "e"], [-1, None])):
        api.answer = lambda body, response=response: response if body["prompt"] == "de" else by_letters(body)
        with pytest.raises(EvalcoreError, match="1 of 2 texts could not be scored"):
            ec.score_texts(api.endpoint(), ["abc", "de"])
    api.answer = by_letters
    assert ec.perplexity(ec.score_texts(api.endpoint(), ["abc", "de"])).value == pytest.approx(4)
    assert [body["prompt"] for body in api.asked].count("abc") == 1


ONLY_WRITTEN = {
    "choices": [{"logprobs": {"tokens": ["!"], "token_logprobs": [-1.0]}}],
    "usage": {"prompt_tokens": 9, "completion_tokens": 1},
}


@pytest.mark.parametrize("response", ["text alone", error(404), Raw(200, ONLY_WRITTEN)])
def test_a_server_that_gives_no_echo_is_refused(api, response):
    api.answer = lambda body: response
    with pytest.raises(EvalcoreError, match="needs the log-probabilities of a prompt"):
        ec.score_texts(api.endpoint(), ["abc", "de"])
    assert len(api.asked) == 1


@pytest.mark.models
@pytest.mark.parametrize(
    "options",
    [
        {"window": 16},
        {"window": 16, "stride": 5, "convention": "transformers"},
        {"bos": False},
        {"prompts": 5 * ["Say: "], "window": 32},
        {"prompts": 5 * ["Say: "], "chat_template": True},
    ],
)
def test_with_the_tokenizer_a_served_model_is_scored_as_a_local_one(api, options):
    tokenizer = tiny_lm.make_tokenizer()
    tokenizer.chat_template, model = tiny_lm.CHAT, tiny_lm.make_model(tokenizer)
    api.entry["max_model_len"] = 256
    api.answer = lambda body: echo(
        [tokenizer.decode([token]) for token in body["prompt"]],
        [-float(loss) for loss in tiny_lm.token_losses(model, body["prompt"])],
    )
    served = ec.score_texts(api.endpoint(tokenizer=tokenizer), tiny_lm.TEXTS, **options)
    local = ec.score_texts(model, tiny_lm.TEXTS, tokenizer=tokenizer, **options)
    for measure in (ec.perplexity, ec.bits_per_byte):
        assert measure(served).value == pytest.approx(measure(local).value, rel=1e-5)
        assert ec.compare(measure(local), measure(served)).verdict == "comparable"

    with pytest.raises(EvalcoreError, match="do not belong together"):
        ec.score_texts(
            api.endpoint(tokenizer=tiny_lm.make_tokenizer(270).train_new_from_iterator(["ke lam"], 270)),
            ["a"],
        )
    with pytest.raises(EvalcoreError, match="has room for 254"):
        ec.score_texts(api.endpoint(tokenizer=tokenizer), [20 * tiny_lm.TEXTS[0]], window=256)
