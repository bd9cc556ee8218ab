"""Comparing by byte or by word where a tokenizer has lost some of the text."""

import math

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Flags
from evalcore.comparison.settings import field_agrees
from evalcore.metrics.likelihood.scored import TRIVIAL_LOSS, describe_loss
from evalcore.protocol import Scheme, Setting
from evalcore.result import Estimator, Result

# What a lost byte is taken to have saved at most: twice its size, as it is rare text that gets lost.
BITS_PER_LOST_BYTE = 16


def loses_unalike(baseline: Result, candidate: Result) -> bool:
    """Whether, of one text, their tokenizers left the two models different things to predict."""
    if _detail(baseline, "decoded") == _detail(candidate, "decoded"):
        return False
    other_text = field_agrees(baseline, candidate, "dataset", Scheme.CONTENT) is False
    return not other_text and not field_agrees(baseline, candidate, "dataset", Scheme.TOKENS)


def loss_matters(baseline: Result, candidate: Result) -> bool:
    """Whether unlike losses of text are too large to ignore, or large enough to explain a lead."""
    return loses_unalike(baseline, candidate) and any(
        _is_flattered(*sides) for sides in ((baseline, candidate), (candidate, baseline))
    )


def masking_with_loss(result: Result) -> Setting:
    masking = result.protocol.get("masking", Setting("unknown"))
    if not (lost := _detail(result, "lost_bytes")):
        return masking
    return Setting(f"{masking}, but {describe_loss(lost, masking.details['bytes'])}")


def rows_kept_alike(first: pa.Table, second: pa.Table) -> Flags:
    """The paired rows of which both tokenizers keep everything, or the same part."""
    alike = _hashes(first, "decoded_hash") == _hashes(second, "decoded_hash")
    tokens = _hashes(first, "token_hash")
    return np.asarray(alike | ((tokens != "") & (tokens == _hashes(second, "token_hash"))), bool)


def _hashes(table: pa.Table, name: str) -> np.ndarray:
    return np.array(table[name].to_pylist() if name in table.column_names else [""] * len(table), object)


def _detail(result: Result, name: str) -> int | None:
    return result.protocol["masking"].details.get(name) if "masking" in result.protocol else None


def _is_flattered(result: Result, other: Result) -> bool:
    if not (lost := _detail(result, "lost_bytes")):
        return False
    size = _detail(result, "bytes") or 1
    lead = other.value - result.value
    if result.definition.estimator is Estimator.EXP_RATIO and lead > 0:
        lead = math.log2(other.value / result.value)
    saved = BITS_PER_LOST_BYTE * lost / (_detail(result, "words") or size)
    return lost > TRIVIAL_LOSS * size or 0 < lead <= saved
