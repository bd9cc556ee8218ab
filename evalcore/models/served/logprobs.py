"""The log-probabilities of given tokens: from an echo of the prompt, or from llama.cpp a token at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evalcore.errors import EvalcoreError
from evalcore.inputs.token_logprobs import read_rows
from evalcore.metrics.likelihood.token_rows import spells
from evalcore.models.served.client import COMPLETIONS, RequestError, Response, dig
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.probing import Served
from evalcore.models.served.replies import Reply

#: Added to one token's logit, it makes that the likeliest. What is reported is from before the bias.
FORCING_BIAS = 1000
#: How many of the likeliest tokens are asked for at first, as a whole vocabulary's run to megabytes.
SHORT_LIST = 256


class Passage(NamedTuple):
    """Tokens, of which those from `first` on are scored."""

    tokens: list[int]
    first: int


def echoed_text(endpoint: Endpoint, text: str) -> Reply:
    """Its value is a row for `Predictions.from_token_logprobs`."""
    response, logprobs, pieces = _echo(endpoint, text, None)
    return Reply.of(response, {"token_logprobs": logprobs, "tokens": pieces})


def echoed_tokens(endpoint: Endpoint, served: Served, tokenizer: Any, passage: Passage) -> Reply:
    """Its value lists the log-probabilities of the scored tokens."""
    response, logprobs, pieces = _echo(endpoint, passage.tokens, len(passage.tokens))
    for token, piece in zip(passage.tokens, pieces, strict=True):
        _require_same_token(endpoint, tokenizer, token, piece)
    return Reply.of(response, _checked(logprobs[passage.first :]))


def _echo(endpoint: Endpoint, prompt: object, count: int | None) -> tuple[Response, list[Any], list[Any]]:
    response = _complete(endpoint, prompt, echo=True, logprobs=1)
    given, read = dig(response.body, "choices", 0, "logprobs"), Reply.of(response).input_tokens
    logprobs, pieces = dig(given, "token_logprobs"), dig(given, "tokens")
    if count and read and read != count:
        raise RequestError("a prompt that the server changed", f"it read {read:,} tokens of {count:,}")
    count = count or read
    if not (count and isinstance(logprobs, list) and isinstance(pieces, list)):
        raise RequestError("a reply that has none")
    # A token that was written after the prompt is left out.
    if not count <= len(logprobs) == len(pieces) <= count + 1:
        raise RequestError("a reply that has them only for other tokens")
    if not all(isinstance(piece, str) for piece in pieces):
        raise RequestError("a malformed reply", "its tokens are not text")
    # The first token has nothing before it, whatever a server puts there.
    return response, [None, *_checked(logprobs[1:count])], pieces[:count]


def forced_tokens(endpoint: Endpoint, served: Served, tokenizer: Any, passage: Passage) -> Reply:
    """As `echoed_tokens`. The server keeps what it has read, so each request costs it one more token."""
    vocabulary = served.facts["n_vocab"] or len(tokenizer)
    if (highest := max(passage.tokens)) >= vocabulary:
        raise EvalcoreError(
            f"The tokenizer gives the token {highest:,}, but {endpoint.model} knows only {vocabulary:,}. "
            "They do not belong together."
        )
    logprobs, spent = [], []
    for place in range(passage.first, len(passage.tokens)):
        before, token = passage.tokens[:place], passage.tokens[place]
        tries = [(token, 1)]
        if "\ufffd" in tokenizer.decode([token]):
            # It reports nothing of a part of a character, which is then sought among the likeliest tokens.
            whole = tokenizer.encode("a", add_special_tokens=False)[-1]
            tries = [(whole, SHORT_LIST), (whole, vocabulary)]
        for forced, listed in tries:
            bias = {str(forced): FORCING_BIAS}
            response = _complete(
                endpoint,
                before,
                logprobs=listed,
                logit_bias=bias,
                samplers=["temperature"],
                cache_prompt=True,
            )
            spent.append(Reply.of(response))
            if spent[-1].input_tokens != len(before):
                raise RequestError("a prompt that the server changed")
            if entry := _entry_of(token, dig(response.body, "choices", 0, "logprobs", "content", 0)):
                break
        else:
            raise RequestError("a reply that has no log-probability of the token")
        _require_same_token(endpoint, tokenizer, token, entry.get("token"))
        logprobs.append(entry.get("logprob"))
    costs = [(each.input_tokens or 0, each.output_tokens or 0, each.seconds or 0) for each in spent]
    return Reply(_checked(logprobs), "", "", *map(sum, zip(*costs, strict=True)))


def _entry_of(token: int, chosen: Any) -> dict[str, Any] | None:
    others = dig(chosen, "top_logprobs")
    entries = [chosen, *(others if isinstance(others, list) else ())]
    return next((entry for entry in entries if dig(entry, "id") == token), None)


def _complete(endpoint: Endpoint, prompt: object, **more: Any) -> Response:
    body = {"model": endpoint.model, "prompt": prompt, "max_tokens": 1, "temperature": 0, **more}
    return endpoint.client.post(COMPLETIONS, body)


def _checked(logprobs: Sequence[Any]) -> list[float]:
    try:
        (row,) = read_rows([list(logprobs)])
    except EvalcoreError:
        row = None
    if row is None or np.isnan(row.logprobs).any():
        raise RequestError("a log-probability that is missing, or only a stand-in")
    return list(map(float, row.logprobs))


def _require_same_token(endpoint: Endpoint, tokenizer: Any, token: int, piece: object) -> None:
    if isinstance(piece, str) and not spells(tokenizer, token, piece.encode(errors="replace")):
        raise EvalcoreError(
            f"The token {token:,} is {tokenizer.decode([token])!r} to the tokenizer, but {piece!r:.40} to "
            f"{endpoint.model}. They do not belong together."
        )
