"""From a served model and texts to Predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from evalcore._util.progress import Progress
from evalcore._util.text import counted, encodable
from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.predictions import Predictions
from evalcore.metrics.likelihood.ranks import Ranks
from evalcore.metrics.likelihood.scored import Scored
from evalcore.metrics.likelihood.token_rows import reduce_token_rows
from evalcore.metrics.likelihood.tokenizers import encode_texts
from evalcore.models.language.reading import DEFAULT_WINDOW, Reading, TextsToScore
from evalcore.models.loading import first_line
from evalcore.models.served.batches import ask_all
from evalcore.models.served.client import RequestError
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.served.logprobs import Passage, echoed_text, echoed_tokens, forced_tokens
from evalcore.models.served.probing import LLAMA_CPP, Served
from evalcore.models.served.replies import Reply, failures
from evalcore.models.served.usage import usage_note

_TRIAL = "The keeper lit 12 lamps before midnight."


@dataclass(frozen=True, eq=False, repr=False)
class ServedPredictions(Predictions):
    """Predictions whose results say what the requests took."""

    usage: str = ""

    @cached_property
    def scored(self) -> Scored:
        scored = Predictions(self.setup, self.rows, self.ranks).scored
        return replace(scored, notes=(*scored.notes, self.usage))


def score_served(endpoint: Endpoint, given: TextsToScore, progress: Progress) -> Predictions:
    """`score_texts` for an Endpoint. With its tokenizer, the server reads what a local model would.

    Without, the server is given each text whole, and the tokenizer is not known.
    """
    if endpoint.tokenizer is None:
        needs: dict[str, object] = {
            "completions": given.prompts,
            "a window": given.window,
            "a stride": given.stride,
            "a choice of BOS": given.bos,
            "a convention": None if given.convention == "lm-eval" else given.convention,
        }
        if need := next((name for name, value in needs.items() if value is not None), None):
            raise _needs_tokenizer(f"Scoring a served model with {need}")
        return _score_whole(endpoint, given, progress)

    tokenizer, window = _loaded(endpoint.tokenizer), given.window
    served = endpoint.identify()
    is_forced = served.software == LLAMA_CPP
    # The server must have room to write one token, and an echo holds the last scored one too.
    spare = 1 if is_forced else 2
    if window is None:  # A tokenizer that knows of no limit says 1e30.
        stated = served.longest_context or tokenizer.model_max_length
        window = int(stated) - spare if stated < 1e9 else DEFAULT_WINDOW
    reading = Reading(given, tokenizer, window)
    documents, windows = reading.documents, reading.windows
    if served.longest_context and max(cut.length for cut in windows) + spare > served.longest_context:
        raise EvalcoreError(
            f"The window is {window:,} tokens, but the server has room for "
            f"{served.longest_context - spare:,}. Give a smaller window, or serve a longer context."
        )

    passages = [
        Passage(documents[cut.document].inputs[cut.start : cut.stop].tolist(), cut.first - cut.start)
        for cut in windows
    ]
    ask = partial(forced_tokens if is_forced else echoed_tokens, endpoint, served, tokenizer)
    trial = Passage(encode_texts(tokenizer, [_TRIAL])[0].tokens.tolist(), 1)
    replies = _ask_all(endpoint, served, passages, ask, trial, "window", progress)
    setup = reading.setup(endpoint.describe(served), label_count=0)
    nll = 0.0 - np.concatenate([reply.value for reply in replies])
    usage = usage_note("Scoring", replies, endpoint.price)
    return ServedPredictions(setup, reading.rows(), Ranks.zeros(len(nll))._replace(nll=nll), usage=usage)


def _score_whole(endpoint: Endpoint, given: TextsToScore, progress: Progress) -> Predictions:
    texts = given.texts
    served = endpoint.identify()
    if served.software == LLAMA_CPP:
        raise _needs_tokenizer(
            "llama.cpp gives no log-probabilities of a prompt. Asking for each token in turn"
        )
    if not (filled := [encodable(text) for text in texts if text]):
        raise EvalcoreError("Nothing is scored: the documents are empty.")
    replies = _ask_all(endpoint, served, filled, partial(echoed_text, endpoint), _TRIAL, "text", progress)
    echoes = (reply.value for reply in replies)
    named = {name: each.to_pylist() for name, each in given.columns.items()}
    setup, rows, ranks = reduce_token_rows(
        [next(echoes) if text else [] for text in texts],
        {
            "texts": named["text"],
            "example_ids": named.get("id"),
            "groups": named.get("group"),
            "slices": named.get("slice"),
            "context": "full",
            "model": endpoint.describe(served),
            "dataset": given.dataset,
        },
    )
    return ServedPredictions(setup, rows, ranks, usage=usage_note("Scoring", replies, endpoint.price))


def _ask_all(
    endpoint: Endpoint,
    served: Served,
    requests: Sequence[Any],
    ask: Callable[[Any], Reply],
    trial: object,
    noun: str,
    progress: Progress,
) -> list[Reply]:
    try:
        ask(trial)  # It shows a tokenizer that is not the model's, even if every reply is cached.
    except RequestError as error:
        raise EvalcoreError(
            f"{endpoint.model} cannot score texts here, which needs the log-probabilities of a prompt from "
            f"/completions, as vLLM and SGLang give them, or llama.cpp's server. A trial failed with {error}."
        ) from None
    replies = ask_all(
        endpoint,
        served,
        requests,
        ask,
        trial=trial,
        shared={"scoring": noun},
        task=f"Scoring {noun}s",
        progress=progress,
    )
    # A likelihood of the rest would be that of another dataset.
    if failed := sum(bool(reply.failure) for reply in replies):
        kept = " The others are kept, so a rerun asks only for these." if endpoint.cache else ""
        raise EvalcoreError(
            f"{failed:,} of {counted(len(replies), noun)} could not be scored: {failures(replies)}.{kept}"
        )
    return replies


def _needs_tokenizer(what: str) -> EvalcoreError:
    return EvalcoreError(
        f"{what} needs the model's tokenizer. Name it with --served-tokenizer, or tokenizer= of the Endpoint."
    )


def _loaded(tokenizer: Any) -> Any:
    if not isinstance(tokenizer, str | Path):
        if not hasattr(tokenizer, "get_vocab"):
            raise EvalcoreError("tokenizer is a hub name, a folder or a Hugging Face tokenizer.")
        return tokenizer
    try:
        import transformers  # Its tokenizers need no torch.
    except ImportError as error:
        raise EvalcoreError(
            "A tokenizer needs transformers. Install it with: pip install transformers"
        ) from error
    source = str(Path(tokenizer).expanduser())
    if str(tokenizer).startswith((".", "/", "~")) and not Path(source).is_dir():
        raise EvalcoreError(f"The tokenizer's folder {str(tokenizer)!r} does not exist.")
    try:
        return transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # each of the hub and tokenizers raises types of its own
        raise EvalcoreError(f"Cannot load the tokenizer {str(tokenizer)!r}: {first_line(error)}") from error
