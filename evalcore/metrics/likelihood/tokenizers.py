"""A tokenizer's identity by content, and which bytes and words of a text its tokens cover."""

import codecs
import json
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore._util.arrays import Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.likelihood.padding import IGNORED, run_length
from evalcore.metrics.likelihood.sums import chunks, lists
from evalcore.protocol import Scheme, Setting, digest

# Case, accents, spacing and digits: what normalisers and pre-tokenizers treat differently. Their effect is
# fingerprinted, as their configuration is spelled differently by each version of the library.
_PROBE = "Évalcore's  ﬁrst 12345 cafe\u0301s,\n\n\tnaïve 図書館 🙂 x=f(y); "

Spans = Integers
"""The start and stop, in a text's UTF-8 bytes, of each scored token. Shaped (tokens, 2)."""


@dataclass(frozen=True, slots=True)
class TokenizerInfo:
    """A tokenizer's `tokenizer` setting, and the ids that pad, begin or end a sequence."""

    setting: Setting
    special_ids: frozenset[int] = frozenset()


class Encoded:
    """A text's tokens, without special ones added.

    Args:
        edges: May be a function, so that finding them can wait until a GPU is busy.
    """

    def __init__(self, tokens: Integers, edges: Integers | Callable[[], Integers] | None) -> None:
        self.tokens, self._edges = tokens, edges

    @property
    def edges(self) -> Integers | None:
        """Token i stands for the UTF-8 bytes edges[i]:edges[i + 1]. None if the tokenizer has no offsets."""
        if callable(self._edges):
            self._edges = self._edges()
        return self._edges


# Predictions are made a batch at a time, and reading a vocabulary takes longer than reducing a batch.
_last_digest: list[tuple[Any, int, str]] = []


def describe_tokenizer(tokenizer: Any) -> TokenizerInfo | None:
    """Identify a tokenizer object, or one that is known only by name."""
    if tokenizer is None:
        return None
    if isinstance(tokenizer, str | Setting):
        return TokenizerInfo(Setting.of(tokenizer))
    if not hasattr(tokenizer, "get_vocab"):
        raise EvalcoreError(
            f"tokenizer is a name or a Hugging Face tokenizer, but got a {type(tokenizer).__name__}."
        )
    content = _content_digest(tokenizer)
    name = PurePath(str(getattr(tokenizer, "name_or_path", ""))).name or "tokenizer"
    special_ids = [getattr(tokenizer, f"{role}_token_id", None) for role in ("pad", "bos", "eos")]
    return TokenizerInfo(
        Setting(f"{name} ({content[:6]})", (f"{Scheme.CONTENT}:{content}",)),
        frozenset(token for token in special_ids if token is not None),
    )


def _content_digest(tokenizer: Any) -> str:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    size = backend.get_vocab_size() if hasattr(backend, "get_vocab_size") else len(tokenizer.get_vocab())
    for seen, seen_size, content in _last_digest:
        if seen is tokenizer and seen_size == size:
            return content
    merges = json.loads(backend.to_str())["model"].get("merges", []) if hasattr(backend, "to_str") else []
    parts = [
        sorted(tokenizer.get_vocab().items()),
        [pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        _probe(tokenizer),
    ]
    content = digest(json.dumps(parts))
    _last_digest[:] = [(tokenizer, size, content)]
    return content


def _probe(tokenizer: Any) -> list[int]:
    try:
        return list(map(int, encode_texts(tokenizer, [_PROBE])[0].tokens))
    except Exception:  # a closed vocabulary refuses unknown words, with a bare Exception
        return []


def encode_texts(tokenizer: Any, texts: Sequence[str]) -> list[Encoded]:
    """Tokenize whole texts, whatever truncation and padding the tokenizer was left with."""
    if not texts:
        return []
    if getattr(tokenizer, "is_fast", False):
        encodings = tokenizer(
            list(texts), add_special_tokens=False, return_attention_mask=False, verbose=False
        ).encodings
    elif hasattr(tokenizer, "to_str"):
        encodings = _unlimited(tokenizer).encode_batch(list(texts), add_special_tokens=False)
    else:
        ids = (tokenizer.encode(text, add_special_tokens=False) for text in texts)
        return [Encoded(np.array(tokens, np.int32), None) for tokens in ids]
    return [
        Encoded(np.array(encoding.ids, np.int32), partial(_byte_edges, text, encoding))
        for text, encoding in zip(texts, encodings, strict=True)
    ]


def can_encode(tokenizer: Any) -> bool:
    """Whether `encode_texts` can say which bytes this tokenizer's tokens stand for."""
    return bool(getattr(tokenizer, "is_fast", False)) or hasattr(tokenizer, "to_str")


def can_decode(tokenizer: Any) -> bool:
    """Whether it is the tokenizer itself, and can turn tokens back into text."""
    return can_encode(tokenizer) or hasattr(tokenizer, "convert_tokens_to_string")


def _character_edges(text: str) -> Integers:
    """Where each character starts in the text's UTF-8 bytes, and then where the last one ends."""
    data = np.frombuffer(text.encode(), np.uint8)
    return np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))


def _unlimited(tokenizer: Any) -> Any:
    """A `tokenizers.Tokenizer` that neither truncates nor pads. The user's own is left as it is."""
    if not (tokenizer.truncation or tokenizer.padding):
        return tokenizer
    copy = type(tokenizer).from_str(tokenizer.to_str())
    copy.no_truncation()
    copy.no_padding()
    return copy


def _byte_edges(text: str, encoding: Any) -> Integers:
    """Every byte goes to one token: what lies between two tokens' offsets goes to the second.

    An accent that a normaliser has composed with its letter lies there too, and stays with the letter.
    """
    characters = _character_edges(text)
    ends = np.fromiter(map(itemgetter(1), [(0, 0), *encoding.offsets]), np.int64)
    if not unicodedata.is_normalized("NFC", text):
        starts = np.fromiter(map(itemgetter(0), encoding.offsets), np.int64)
        for token in np.flatnonzero(starts > ends[:-1]):
            while token and ends[token] < starts[token] and _joins_previous(text[ends[token]]):
                ends[token] += 1
    edges = np.maximum.accumulate(characters[ends])
    edges[1:][-1:] = characters[-1]
    if text.isascii():
        return edges
    # Offsets count characters, and a byte-level token can hold part of one. Its length then says how much.
    exact = np.cumsum([0, *map(len, encoding.tokens)])
    rounded_up = characters[np.searchsorted(characters[:-1], exact)]
    return exact if exact[-1] == edges[-1] and np.array_equal(rounded_up, edges) else edges


def _joins_previous(character: str) -> bool:
    """A mark, or a Hangul vowel or final consonant."""
    return unicodedata.category(character).startswith("M") or "\u1161" <= character <= "\u11c2"


def place_in_text(
    row: Integers, positions: Integers, text: Encoded, special_ids: Collection[int]
) -> tuple[Integers, Integers, Spans | None]:
    """Find a row in its text, of which it may be any stretch.

    Returns the row with what was cut or hidden restored from the text, the scored positions in that, and
    their spans. If the scored tokens are not in the text, the row is returned as it is, without spans.
    """
    shift = _shift_into(text.tokens, row, positions, special_ids)
    if shift is None or text.edges is None:
        return row, positions, None
    restored = np.concatenate([row[: max(-shift, 0)], text.tokens, row[len(text.tokens) - shift :]])
    return restored, positions + max(shift, 0), spans_at(text.edges, positions + shift)


def _shift_into(
    text: Integers, row: Integers, positions: Integers, special_ids: Collection[int]
) -> int | None:
    """What to add to an index of the row for the same token of the text. Special tokens lie outside it."""
    is_special = np.isin(row, list(special_ids))
    plain = positions[~is_special[positions]]
    start = run_length(row, {IGNORED, *special_ids})
    # A row usually opens its text. If its opening is hidden it is a completion, and is sought from the end.
    shifts = [] if len(plain) and IGNORED in row[:start] else [-start]
    if len(plain):
        shifts += (np.flatnonzero(text == row[plain[0]])[::-1] - plain[0]).tolist()
    for shift in shifts:
        inside = (positions + shift >= 0) & (positions + shift < len(text))
        if (
            is_special[positions[~inside]].all()
            and (text[positions[inside] + shift] == row[positions[inside]]).all()
        ):
            return shift
    return None


def spans_at(edges: Integers, positions: Integers) -> Spans:
    """The spans of the tokens at `positions`. Those beyond either end of the text are empty."""
    return edges.take(np.stack([positions, positions + 1], axis=1), mode="clip")


def spans_column(rows: Sequence[Spans | None]) -> pa.Array:
    """Each example's spans, flattened, or null where they are not known."""
    return pa.array([None if spans is None else spans.ravel() for spans in rows], pa.large_list(pa.int64()))


def merge_spans(spans: Spans) -> list[list[int]]:
    """The same bytes as the fewest spans, which no longer depend on how the text was tokenized."""
    merged: list[list[int]] = []
    for chunk in chunks(spans):
        if len(full := chunk[chunk[:, 0] < chunk[:, 1]]):
            breaks = [0, *(np.flatnonzero(full[1:, 0] != full[:-1, 1]) + 1), len(full)]
            runs = [[int(full[first, 0]), int(full[stop - 1, 1])] for first, stop in pairwise(breaks)]
            if merged and merged[-1][1] == runs[0][0]:
                merged[-1][1] = runs.pop(0)[1]
            merged += runs
    return merged


def words_in(text: memoryview, spans: Spans) -> Integers:
    """How many words end in each span of some UTF-8: `len(re.split(r"\\s+", text))` in all, as in lm-eval."""
    # A word ends where a run of spaces starts, and where the text ends. Room that stays empty costs nothing.
    ends, found, size, after_space = np.empty(len(text) // 2 + 2, np.int64), 0, 0, False
    for piece in codecs.iterdecode(map(bytes, chunks(np.frombuffer(text, np.uint8))), "utf-8"):
        is_space = np.strings.isspace(np.frombuffer(piece.encode("utf-32-le"), "<U1"))
        edges = _character_edges(piece) + size
        own = edges[:-1][is_space & ~np.append(after_space, is_space[:-1])]
        ends[found : (found := found + len(own))] = own
        size, after_space = edges[-1], is_space[-1]
    ends[found] = size
    last_bytes, counts = ends[: found + 1], np.empty(len(spans), np.int32)
    np.maximum(last_bytes, 1, out=last_bytes)
    for counted, chunk in zip(chunks(counts), chunks(spans), strict=True):
        counted[:] = np.diff(last_bytes.searchsorted(chunk, side="right"))[:, 0]
    return counts


def token_texts(texts: pa.ChunkedArray, spans: Sequence[Spans]) -> pa.Array:
    """Each span's text, a list a text. A character that is split between tokens is shown with the last."""
    counts = np.array([len(own) for own in spans])
    # Spans do not overlap, so the texts' own size is room enough.
    data = np.empty(texts.nbytes, np.uint8)
    kind, width = (pa.string(), np.int32) if len(data) < 2**31 else (pa.large_string(), np.int64)
    offsets, done = np.zeros(counts.sum() + 1, width), 0
    for text, own in zip(texts, spans, strict=True):
        source = np.frombuffer(text.as_buffer(), np.uint8)
        for chunk in chunks(own):
            starts, stops = _character_starts(source, chunk).T
            sizes, filled = stops - starts, offsets[done]
            ends = sizes.cumsum()
            offsets[done + 1 : (done := done + len(chunk)) + 1] = filled + ends
            data[filled : filled + ends[-1]] = source[np.arange(ends[-1]) + np.repeat(stops - ends, sizes)]
    return lists(pa.Array.from_buffers(kind, done, [None, pa.py_buffer(offsets), pa.py_buffer(data)]), counts)


def _character_starts(text: NDArray[np.uint8], places: Integers) -> Integers:
    """Each place in some UTF-8, moved back to the start of its character."""
    places = np.minimum(places, len(text))
    while (
        len(text) and (within := (text.take(places, mode="clip") & 0xC0 == 0x80) & (places < len(text))).any()
    ):
        places -= within
    return places
