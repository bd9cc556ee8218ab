"""The log-probabilities of one sequence's tokens, as vLLM, llama.cpp and OpenAI's API return them.

Each tool's objects are read by their field names, so its JSON serves as well, and none is imported.
"""

import math
import numbers
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Floats, Integers
from evalcore.errors import EvalcoreError

# OpenAI gives this for a token outside the top 20, and vLLM for anything lower. llama.cpp gives -3.4e38.
PLACEHOLDER = -9999.0
# A certain token's log-probability can come out just above 0.
MAX_ROUNDING = 1e-4

_NUMBERED_TOKEN = re.compile(r"token_id:([0-9]+)")  # vLLM's return_tokens_as_token_ids
#: Fields that hold a row's entries, each with the field that holds their tokens. The first one set counts.
_HOLDERS = {
    "prompt_logprobs": "prompt_token_ids",
    "token_logprobs": "tokens",
    "completion_probabilities": "",
    "logprobs": "token_ids",
    "content": "",
}


class TokenRow(NamedTuple):
    """One sequence.

    Attributes:
        logprobs: NaN where a token is not scored.
        ids: None unless every token's is known.
        pieces: Each token's UTF-8 bytes. None unless those of all but an unscored first one are known.
    """

    logprobs: Floats
    ids: Integers | None
    pieces: list[bytes | None] | None


class _Entry(NamedTuple):
    logprob: float
    id: int | None = None
    piece: bytes | None = None


def read_rows(rows: Any, tokens: Any = None) -> list[TokenRow]:
    """Check and read a row a sequence. `tokens` has each row's ids or token strings."""
    if _field(rows, "choices") is not None:
        rows = _field(rows, "choices")
    rows = _as_list(rows, "rows needs one row a sequence")
    given = [None] * len(rows) if tokens is None else _as_list(tokens, "tokens needs one row a sequence")
    if len(given) != len(rows):
        raise EvalcoreError(f"tokens has {len(given):,} rows, but there are {len(rows):,} sequences.")
    found = []
    for index, (row, own) in enumerate(zip(rows, given, strict=True)):
        try:
            found.append(_read_row(row, own))
        except EvalcoreError as error:
            raise EvalcoreError(f"Row {index}: {error}") from None
    return found


def _read_row(row: Any, tokens: Any) -> TokenRow:
    values, returned = _unwrapped(row)
    values = _as_list(values, "a row lists one sequence's log-probabilities, as in [[-0.1, -2.3], [-1.2]]")
    named = [_as_list(each, "its tokens must be a list") for each in (tokens, returned) if each is not None]
    for each in named:
        if len(each) != len(values):
            raise EvalcoreError(
                f"it has {len(values):,} log-probabilities, but {len(each):,} tokens. "
                "Give None for each token that is not scored, such as the first."
            )
    entries = [
        _entry(value, names, place) for place, (value, *names) in enumerate(zip(values, *named, strict=True))
    ]
    logprobs = np.array([entry.logprob for entry in entries], np.float64)
    ids, pieces = [entry.id for entry in entries], [entry.piece for entry in entries]
    is_spelled = None not in pieces[int(np.isnan(logprobs[:1]).any()) :]
    return TokenRow(
        logprobs, None if None in ids else np.array(ids, np.int32), pieces if is_spelled else None
    )


def _unwrapped(row: Any) -> tuple[Any, Any]:
    """A response's entries, and the tokens that it lists beside them."""
    if isinstance(row, list | tuple | np.ndarray | str | numbers.Real) or row is None:
        return row, None
    if (choices := _field(row, "choices")) is not None:
        if len(choices) != 1:
            raise EvalcoreError(f"it is a response with {len(choices)} choices. Give each as a row.")
        # vLLM's chat responses hold the prompt's beside the choices.
        if _field(row, "prompt_logprobs") is None:
            return _unwrapped(choices[0])
    for name, beside in _HOLDERS.items():
        if (inner := _field(row, name)) is not None and not isinstance(inner, str):
            values, tokens = _unwrapped(inner)
            return values, _field(row, beside) if tokens is None else tokens
    if isinstance(row, Mapping) or any(hasattr(row, name) for name in _HOLDERS):
        raise EvalcoreError(
            "it holds no log-probabilities. Ask for logprobs or prompt_logprobs in the request."
        )
    return row, None


def _entry(value: Any, names: list[Any], place: int) -> _Entry:
    if type(value) is float and not names:
        return _Entry(_checked(value, place))
    if isinstance(value, Mapping) and value and all(str(key).isdecimal() for key in value):
        key = _chosen(value, names, place)
        value, names = value[key], [*names, int(key)]
    if _field(value, "prob") is not None or _field(value, "probs") is not None:
        raise EvalcoreError(
            f"token {place} has a probability after sampling, and not the model's log-probability. "
            "Ask llama.cpp for n_probs without post_sampling_probs."
        )
    if hasattr(value, "logprob") or (isinstance(value, Mapping) and "logprob" in value):
        spelled = _field(value, "bytes")
        own = [
            spelled and bytes(spelled),
            *(_field(value, name) for name in ("id", "token", "decoded_token")),
        ]
        value, names = _field(value, "logprob"), [*names, *(each for each in own if each not in (None, []))]
    tokens = [_token(name, place) for name in names]
    ids = {token for token in tokens if isinstance(token, int)}
    if len(ids) > 1:
        raise EvalcoreError(f"token {place} is given as both {min(ids)} and {max(ids)}.")
    piece = next((token for token in tokens if isinstance(token, bytes)), None)
    return _Entry(_checked(value, place), min(ids, default=None), piece)


def _chosen(candidates: Mapping[Any, Any], names: list[Any], place: int) -> Any:
    """vLLM lists the likeliest tokens together with the actual one, by id."""
    ids = [token for name in names if isinstance(token := _token(name, place), int)]
    if not ids and len(candidates) > 1:
        raise EvalcoreError(
            f"token {place} has {len(candidates)} candidates, and nothing says which was the actual one. "
            "Pass the ids as tokens=, or each whole output as a row."
        )
    for key in candidates:
        if not ids or int(key) == ids[0]:
            return key
    raise EvalcoreError(f"token {place} has the id {ids[0]}, which is not among its log-probabilities.")


def _token(name: Any, place: int) -> int | bytes:
    if isinstance(name, str):
        numbered = _NUMBERED_TOKEN.fullmatch(name)
        return _token(int(numbered[1]), place) if numbered else name.encode(errors="surrogatepass")
    if isinstance(name, bytes):
        return name
    if isinstance(name, numbers.Integral) and not isinstance(name, bool) and 0 <= int(name) < 2**31:
        return int(name)
    raise EvalcoreError(f"token {place} is {name!r:.40}, which is neither an id nor text.")


def _checked(value: Any, place: int) -> float:
    if value is None:
        return math.nan
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise EvalcoreError(
            f"token {place} has {value!r:.60} for its log-probability, which is not a number."
        )
    number = float(value)
    if math.isnan(number) and place:  # An array has NaN for the first token's None.
        raise EvalcoreError(
            f"token {place} has the log-probability NaN. Give None if it is not to be scored."
        )
    if number > MAX_ROUNDING:
        raise EvalcoreError(
            f"token {place} has the log-probability {number:g}, but none is positive. "
            "Pass natural logarithms, and not probabilities, logits or losses."
        )
    if -math.inf < number <= PLACEHOLDER:
        raise EvalcoreError(
            f"token {place} has {number:g}, which stands in for a log-probability that the server did not "
            "give. Give None to leave the token out, or -inf if its probability is 0."
        )
    return 0.0 if number > 0 else number


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _as_list(values: Any, need: str) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise EvalcoreError(f"{need}, but got {values!r:.40}.")
    return list(values)
