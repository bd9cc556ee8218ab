"""What identifies a set of examples: the one source of pairing keys, clusters and dataset fingerprints."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from evalcore.errors import EvalcoreError
from evalcore.protocol import Scheme, Setting, digest, fingerprint_set


@dataclass(frozen=True, slots=True, kw_only=True)
class Examples:
    """Whatever is known about who the examples are. Each sequence has one entry an example.

    Attributes:
        contents: Digests of the examples themselves, such as their text.
        token_hashes: Digests of their token sequences.
        groups: Examples in one group, such as passages of one book, are not independent.
    """

    ids: Sequence[str] | None = None
    contents: Sequence[str] | None = None
    token_hashes: Sequence[str] | None = None
    groups: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.ids is not None and len(set(self.ids)) < len(self.ids):
            repeated, times = Counter(self.ids).most_common(1)[0]
            raise EvalcoreError(
                f"Example ids must be unique, but {repeated!r} appears {times} times. "
                "To say that examples belong together, give them a group."
            )

    def dataset(self, name: str | None) -> Setting | None:
        """The `dataset` setting, or None when neither a name nor the examples say what it is."""
        digests = {
            Scheme.CONTENT: self.contents,
            Scheme.TOKENS: self.token_hashes,
            Scheme.IDS: None if self.ids is None else [digest(entry) for entry in self.ids],
        }
        fingerprints = tuple(
            fingerprint_set(scheme, members) for scheme, members in digests.items() if members is not None
        )
        if not fingerprints:
            return Setting(name, declared=True) if name else None
        # Ids that are plain numbers mean something only within a dataset of one name.
        marks = {"numbered": self.ids is not None and all(map(str.isdecimal, self.ids)), "unnamed": not name}
        details = {mark: True for mark, holds in marks.items() if holds}
        return Setting(name or f"unnamed {fingerprints[0][-6:]}", fingerprints, details)

    def columns(self) -> dict[str, pa.Array]:
        """The identity columns of the evidence."""
        known = {
            "id": self.ids,
            "content": self.contents,
            "token_hash": self.token_hashes,
            "cluster": self.groups,
        }
        return {name: pa.array(values, pa.string()) for name, values in known.items() if values is not None}


def as_ids(values: Iterable[object], *, name: str, count: int | None = None) -> list[str]:
    """A user's ids as text, so that 7, 7.0 and "7" are one id. `name` is the argument, for errors."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise EvalcoreError(f"{name} needs one entry an example, but got one {type(values).__name__}.")
    entries = values.tolist() if hasattr(values, "tolist") else list(values)
    if count is not None and len(entries) != count:
        raise EvalcoreError(f"{name} has {len(entries):,} entries, but there are {count:,} examples.")
    return [
        entry if isinstance(entry, str) else _as_id(entry, name, index) for index, entry in enumerate(entries)
    ]


def is_absent(value: object) -> bool:
    """Whether a value is None, NaN or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or (isinstance(value, float) and value != value)


def _as_id(value: object, name: str, index: int) -> str:
    if is_absent(value) or (isinstance(value, numbers.Real) and math.isnan(value)):
        raise EvalcoreError(f"{name} is missing at index {index}.")
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value)
