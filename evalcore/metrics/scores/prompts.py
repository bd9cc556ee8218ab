"""Which prompt each score belongs to, where only ids are known. A million take no loop in Python."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Integers
from evalcore._util.text import encodable
from evalcore.errors import EvalcoreError
from evalcore.metrics.examples import Examples, as_ids
from evalcore.metrics.text.samples import Samples
from evalcore.protocol import Scheme, Setting

# Up to here, ids get the fingerprint that every other metric gives them, which takes a hash of each.
MAX_HASHED_IDS = 100_000


class BareSamples(Samples):
    """Samples without texts, whose ids stay in Arrow.

    Args:
        count: How many entries `prompt_ids` and `groups` must have.
        rows: For each sample, which entry it belongs to. Left out, each entry is one sample.
    """

    def __init__(
        self,
        count: int,
        prompt_ids: Iterable[object] | None,
        groups: Iterable[object] | None,
        rows: Integers | None = None,
    ) -> None:
        self.dataset = self.seed = self.outputs = self.ids = None
        self.prompts = self.expected = self.groups = self.slices = None
        self.conditions, self.notes = {}, ()
        ids, ordered, codes = _id_array(prompt_ids, "prompt_ids", count), None, np.arange(count)
        if ids is not None:
            ordered = ids.sort()
            is_new = np.append(True, pc.not_equal(ordered[1:], ordered[:-1]))
            if not is_new.all():
                encoded = ids.dictionary_encode()
                ids, ordered = encoded.dictionary, ordered.filter(is_new)
                codes = encoded.indices.to_numpy().astype(np.int64)
        clusters = _id_array(groups, "groups", count)
        if clusters is not None and ids is not None and len(ids) < count:
            clusters = _group_of_each_prompt(clusters, codes, ids)
        self.codes = codes if rows is None else codes[rows]
        self.counts = np.bincount(self.codes)
        self._order = np.argsort(self.codes, kind="stable")
        self._offsets = np.concatenate([[0], np.cumsum(self.counts)])
        if ids is None or len(ids) <= MAX_HASHED_IDS:
            self.examples = Examples(ids=ids and ids.to_pylist(), groups=clusters and clusters.to_pylist())
        else:
            self.examples = _ManyExamples(table={"id": ids, "cluster": clusters}, ordered=ordered)


@dataclass(frozen=True, kw_only=True)
class _ManyExamples(Examples):
    table: dict[str, pa.Array]
    ordered: pa.Array

    def columns(self) -> dict[str, pa.Array]:
        return {name: column for name, column in self.table.items() if column is not None}

    def dataset(self, name: str | None) -> Setting:
        offsets = np.frombuffer(self.ordered.buffers()[1], np.int32, len(self.ordered) + 1)
        hashed = hashlib.sha256(offsets.astype("<i4").tobytes())
        hashed.update(self.ordered.buffers()[2][: offsets[-1]])
        marks = {"numbered": pc.all(pc.utf8_is_decimal(self.ordered)).as_py(), "unnamed": not name}
        return Setting(
            name or f"unnamed {hashed.hexdigest()[10:16]}",
            (f"{Scheme.SORTED_IDS}:{hashed.hexdigest()[:16]}",),
            {mark: True for mark, holds in marks.items() if holds},
        )


def _id_array(values: Any, name: str, count: int) -> pa.Array | None:
    """As `as_ids`, which is left whatever Arrow does not take for whole numbers or text."""
    if values is None:
        return None
    if hasattr(values, "__len__") and not isinstance(values, str | bytes | dict | set):
        with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            array = pa.chunked_array([pa.array(values)]).combine_chunks()
            is_text = array.type in (pa.string(), pa.large_string())
            if (is_text or pa.types.is_integer(array.type)) and len(array) == count and not array.null_count:
                return array.cast(pa.string())
    return pa.array(map(encodable, as_ids(values, name=name, count=count)), pa.string())


def _group_of_each_prompt(groups: pa.Array, codes: Integers, ids: pa.Array) -> pa.Array:
    kept = groups.take(np.unique(codes, return_index=True)[1])
    if (index := pc.index(pc.equal(kept.take(codes), groups), False).as_py()) >= 0:
        raise EvalcoreError(
            f"The samples of prompt {ids[codes[index]].as_py()!r:.60} disagree on groups: "
            f"{kept[codes[index]].as_py()!r:.80} and {groups[index].as_py()!r:.80}."
        )
    return kept
