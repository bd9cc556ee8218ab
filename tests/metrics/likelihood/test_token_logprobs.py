import json
import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import evalcore as ec

from support import tiny_lm

read = ec.Predictions.from_token_logprobs

PIECES, IDS, LOGPROBS = ["<s>", "The", " café", " shut"], [1, 40, 41, 42], [None, -1.0, -2.0, -3.0]
TEXT = "The café shut"
NAMED = {"tokenizer": "toy", "context": "full"}
SCORED = list(zip(PIECES, IDS, LOGPROBS, strict=True))[1:]
CANDIDATES = [None] + [
    {7: {"logprob": -0.1, "rank": 1, "decoded_token": "a"}, id_: {"logprob": value, "decoded_token": piece}}
    for piece, id_, value in SCORED
]
CHAT = [{"token": piece, "logprob": value, "bytes": list(piece.encode())} for piece, _, value in SCORED]
ECHO = {"tokens": PIECES, "token_logprobs": LOGPROBS, "text_offset": [0, 0, 3, 8]}
VLLM = [None] + [{key: SimpleNamespace(**each) for key, each in at.items()} for at in CANDIDATES[1:]]
FORMATS = {
    "numbers": LOGPROBS,
    "an array": np.array(LOGPROBS, float),
    "vLLM's output": SimpleNamespace(prompt_logprobs=VLLM, prompt_token_ids=IDS, outputs=[]),
    "vLLM's completion": SimpleNamespace(logprobs=VLLM[1:], token_ids=IDS[1:]),
    "vLLM's JSON": json.loads(
        json.dumps({"choices": [{"prompt_logprobs": CANDIDATES, "prompt_token_ids": IDS}]})
    ),
    "numbered tokens": {**ECHO, "tokens": [f"token_id:{id_}" for id_ in IDS]},
    "an echo": {"choices": [{"text": TEXT, "logprobs": ECHO}]},
    "a chat": SimpleNamespace(logprobs=SimpleNamespace(content=[SimpleNamespace(**each) for each in CHAT])),
    "llama.cpp": {
        "content": TEXT,
        "tokens": [],
        "completion_probabilities": [{**each, "id": id_} for each, id_ in zip(CHAT, IDS[1:], strict=True)],
    },
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_tools_rows_give_the_same_values(name):
    predictions = pickle.loads(pickle.dumps(read([FORMATS[name]], texts=[TEXT])))
    assert ec.perplexity(predictions).value == pytest.approx(math.exp(6 / 3))
    assert ec.bits_per_byte(predictions).value == pytest.approx(6 / math.log(2) / 14)
    assert ec.word_perplexity(predictions).value == pytest.approx(math.exp(6 / 3))


def test_only_the_bytes_of_scored_tokens_count():
    predictions = read([[None, None, -2.0, -3.0]], tokens=[PIECES], texts=[TEXT])
    assert ec.bits_per_byte(predictions).value == pytest.approx(5 / math.log(2) / len(" café shut".encode()))
    lossy = read([[-1.0, -1.0, -1.0]], tokens=[["caf", "\ufffd", "\ufffd"]], texts=["café"])
    assert ec.perplexity(lossy).value == pytest.approx(math.e)
    with pytest.raises(ec.EvalcoreError, match="not among those of its text"):
        ec.bits_per_byte(lossy)
    with pytest.raises(ec.EvalcoreError, match="pass texts="):
        ec.bits_per_byte(read([CHAT]))


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([], {}, "no rows"),
        ([-1.0, -2.0], {}, "Row 0: a row lists one sequence's"),
        ([[-1.0], [-1.0, 0.5]], {}, "Row 1: token 1 .* none is positive"),
        ([[-1.0, "-2"]], {}, "'-2' .* not a number"),
        ([[-1.0, math.nan]], {}, "NaN"),
        ([[{"token": "a", "logprob": -9999.0}]], {}, "-9999, which stands in"),
        ([[-3.4028234663852886e38]], {}, "stands in"),
        ([[{"id": 1, "token": "a", "prob": 1.0}]], {}, "post_sampling_probs"),
        ([{"choices": [{"text": "a", "logprobs": None}]}], {}, "holds no log-probabilities"),
        ([{"choices": [ECHO, ECHO]}], {}, "2 choices"),
        ([CANDIDATES], {}, "2 candidates"),
        ([CANDIDATES], {"tokens": [[1, 40, 41, 99]]}, "id 99"),
        ([LOGPROBS], {"tokens": [IDS[1:]]}, "4 log-probabilities, but 3 tokens"),
        ([LOGPROBS], {"tokens": [IDS, IDS]}, "tokens has 2 rows"),
        ([LOGPROBS], {"tokens": [[1, 2, 3, 0.5]]}, "neither an id nor text"),
        ([LOGPROBS], {"texts": ["a", "b"]}, "texts has 2 entries"),
        ([ECHO], {"texts": ["Another text"]}, "not in its text"),
        ([[None]], {}, "Nothing is scored"),
    ],
)
def test_bad_rows_are_refused_by_their_cause(rows, options, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        ec.perplexity(read(rows, **options))


@pytest.mark.parametrize("metric", [ec.top_k_accuracy, ec.calibration_error, ec.two_cwc])
def test_what_needs_the_whole_vocabulary_is_refused(metric):
    with pytest.raises(ec.EvalcoreError, match="whole vocabulary"):
        metric(read([LOGPROBS]))


def test_rounding_is_no_error_and_an_impossible_token_is_infinite():
    assert ec.perplexity(read([[1e-7, 0]])).value == 1
    assert ec.perplexity(read([[-1, -math.inf]])).value == math.inf


def served(model, *, corpus="w", rows=range(30), skip=1, give=("texts",), **options):
    words = [[f" {corpus}{row}x{place}" for place in range(4 + row % 3)] for row in rows]
    losses = [
        np.random.default_rng(row).exponential(2, len(each)) for row, each in zip(rows, words, strict=True)
    ]
    logprobs = [[None] * skip + list(-each[skip:] - 0.1 * model * np.sqrt(each[skip:])) for each in losses]
    known = {
        "texts": {"texts": list(map("".join, words))},
        "strings": {"tokens": words},
        "ids": {
            "tokens": [[row, *range(100, 99 + len(each))] for row, each in zip(rows, words, strict=True)]
        },
        "names": {"example_ids": [f"doc-{row}" for row in rows]},
    }
    return read(
        logprobs, **{key: each for name in give for key, each in known[name].items()} | NAMED | options
    )


def compared(first, second, metric=ec.perplexity):
    found = ec.compare(metric(first), metric(second))
    return found.verdict, *(reason.field for reason in found.reasons)


@pytest.mark.parametrize("give", ["texts", "strings", "ids", "names"])
def test_rows_pair_by_whatever_identifies_them(give):
    def rows(model, **options):
        return served(model, give=[give], **options)

    shuffled = ec.Predictions.concat([rows(1, rows=range(29, 9, -1)), rows(1, rows=range(10))])
    found = ec.compare(ec.perplexity(rows(0)), ec.perplexity(shuffled))
    assert (found.outcome, found.method) == ("worse", "paired jackknife by example")
    assert compared(rows(0), rows(1, skip=2)) == ("incomparable", "masking")
    assert compared(rows(0), rows(1, context=None)) == ("unverified", "context")
    fewer = ec.compare(ec.perplexity(rows(0)), ec.perplexity(rows(1, rows=range(20))))
    assert (fewer.verdict, fewer.bridge.n, fewer.bridge.outcome) == ("incomparable", 20, "worse")


def test_nothing_is_claimed_that_the_rows_do_not_show():
    assert compared(served(0, give=()), served(1, give=())) == ("unverified", "dataset")
    assert compared(served(0, tokenizer=None), served(1, tokenizer=None)) == ("unverified", "tokenizer")
    assert compared(served(0), served(1, tokenizer="other")) == ("incomparable", "tokenizer")
    assert compared(served(0), served(1, give=["texts", "ids"])) == ("unverified", "masking")
    # Each model's own generations are other texts, whatever ids their prompts have.
    first, second = (served(0, corpus=corpus, give=["strings", "names"]) for corpus in "vw")
    assert compared(first, second) == ("incomparable", "dataset")
    # Whether the unscored first token was a part of the text decides what bits per byte covers.
    assert compared(served(0, skip=0), served(1), ec.bits_per_byte) == ("unverified", "masking")
    spelled = served(1, give=["texts", "strings"])
    assert compared(served(0, skip=0), spelled, ec.bits_per_byte) == ("incomparable", "masking")


@pytest.mark.models
@pytest.mark.parametrize("bos", [True, False])
@pytest.mark.parametrize("give", ["texts", "ids", "strings"])
def test_rows_agree_and_pair_with_a_model_that_is_scored_here(bos, give):
    tokenizer, texts = tiny_lm.make_tokenizer(), tiny_lm.TEXTS
    model = tiny_lm.make_model(tokenizer)
    ids = [[0] * bos + tokenizer(text)["input_ids"] for text in texts]
    rows = [[None, *-tiny_lm.token_losses(model, each)] for each in ids]
    tokens = {"ids": ids, "strings": [[tokenizer.decode([token]) for token in each] for each in ids]}.get(
        give
    )
    options = {"tokens": tokens, "texts": texts, "tokenizer": tokenizer, "model": "served"}
    given = read(rows, context="full", **options)
    same, other, cut = (
        ec.score_texts(model, texts, tokenizer=tokenizer, **settings)
        for settings in ({"bos": bos}, {"bos": not bos}, {"bos": bos, "window": 8})
    )
    for metric in (ec.perplexity, ec.bits_per_byte, ec.word_perplexity):
        assert metric(given).value == pytest.approx(metric(same).value, rel=1e-4)
        found = ec.compare(metric(same), metric(given))
        assert (found.verdict, found.method) == ("comparable", "paired jackknife by example")
        assert compared(same, read(rows, **options), metric) == ("unverified", "context")
        assert compared(other, given, metric)[0] == compared(cut, given, metric)[0] == "incomparable"
    bare = read(rows, texts=texts, model="served")
    assert compared(same, bare) == ("unverified", "tokenizer", "masking", "context")


@pytest.mark.models
def test_an_echo_with_a_generated_token_is_not_taken_for_a_bos():
    tokenizer = tiny_lm.make_tokenizer()
    pieces = [tokenizer.decode([token]) for token in tokenizer("The ferry")["input_ids"]] + [" is"]
    row, options = [None] + [-1.0] * (len(pieces) - 1), {"texts": ["The ferry"], "tokenizer": tokenizer}
    with pytest.raises(ec.EvalcoreError, match="Drop any generated tokens"):
        read([row], tokens=[pieces], **options)
    with pytest.raises(ec.EvalcoreError, match="the tokenizer makes"):
        read([[*row, -1.0]], **options)
