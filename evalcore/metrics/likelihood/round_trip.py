"""How much of a text its tokens lose: to unknown tokens, lower-casing, or stripped accents and spaces.

A model is never charged for what its tokenizer has dropped, so such a loss flatters it by byte and by word.
"""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Integers
from evalcore.metrics.likelihood.tokenizers import Spans
from evalcore.protocol import digest


class TokenizedText(NamedTuple):
    """A text with all its tokens, and the tokens that were scored with their spans, if those are known."""

    text: str
    tokens: Integers
    scored: Integers
    spans: Spans | None


def round_trip_columns(
    tokenizer: Any, texts: Sequence[TokenizedText], special_ids: Collection[int]
) -> dict[str, pa.Array]:
    """For each text, how many scored bytes decoding loses, and if any, a digest of what it gives."""
    found = [_round_trip(tokenizer, text, special_ids) for text in texts]
    return {
        "lost_bytes": pa.array([lost for lost, _ in found], pa.int64()),
        "decoded_hash": pa.array([digest(decoded) if lost else "" for lost, decoded in found], pa.string()),
    }


def _round_trip(tokenizer: Any, entry: TokenizedText, special_ids: Collection[int]) -> tuple[int, str]:
    whole = _nearest_decoding(tokenizer, entry.tokens, entry.text)
    if not whole[0] or entry.spans is None:
        return whole
    # What is lost from a prompt, or beyond a cut, gains the model nothing.
    inside = (entry.spans[:, 0] < entry.spans[:, 1]) | ~np.isin(entry.scored, list(special_ids))
    tokens, spans, data = entry.scored[inside], entry.spans[inside], entry.text.encode()
    if len(tokens) == len(entry.tokens):
        return whole
    breaks = [0, *(np.flatnonzero(spans[1:, 0] != spans[:-1, 1]) + 1), len(spans)] if len(spans) else []
    parts = [
        _nearest_decoding(
            tokenizer, tokens[first:stop], data[spans[first, 0] : spans[stop - 1, 1]].decode(errors="ignore")
        )
        for first, stop in pairwise(breaks)
    ]
    return sum(lost for lost, _ in parts), "\0".join(decoded for _, decoded in parts)


def _nearest_decoding(tokenizer: Any, tokens: Integers, text: str) -> tuple[int, str]:
    """The bytes of the text that the best decoding of its tokens lacks, and that decoding."""
    text, found = _canonical(text), []
    unknown = getattr(tokenizer, "unk_token", None) or getattr(
        getattr(tokenizer, "model", None), "unk_token", None
    )
    for decoded in map(_canonical, _decodings(tokenizer, tokens.tolist())):
        if decoded == text:
            return 0, decoded
        known = decoded.replace(unknown, "") if unknown and unknown not in text else decoded
        found.append((_bytes_apart(text, known), decoded))
    return min(found)


def _canonical(text: str) -> str:
    """Canonically equivalent Unicode is the same text.

    Many tokenizers open a text with a space, and a stretch of tokens may start or end within a character.
    """
    return unicodedata.normalize("NFC", text).strip("\ufffd").removeprefix(" ")


def _decodings(tokenizer: Any, tokens: list[int]) -> Iterator[str]:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        yield tokenizer.convert_tokens_to_string(tokenizer.convert_ids_to_tokens(tokens))
        return
    yield backend.decode(tokens, skip_special_tokens=False)
    if backend.decoder is None:
        # A tokenizer that was trained without a decoder need not have lost anything.
        from tokenizers import decoders

        pieces = list(map(backend.id_to_token, tokens))
        usual = decoders.Fuse(), decoders.ByteLevel(), decoders.Metaspace(), decoders.BPEDecoder()
        yield from (decoder.decode(pieces) for decoder in (*usual, decoders.WordPiece(cleanup=False)))


def _bytes_apart(text: str, decoded: str) -> int:
    """Roughly the edit distance of two unequal texts, in linear time. Pairs show characters that moved."""
    ours, theirs = Counter(text), Counter(decoded)
    missing = sum(len(character.encode()) * count for character, count in (ours - theirs).items())
    moved = (Counter(pairwise(text)) - Counter(pairwise(decoded))).total() // 2
    return max(missing, (theirs - ours).total(), moved, 1)
