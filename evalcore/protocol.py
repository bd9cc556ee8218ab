"""How a result was measured (its protocol) and what was tested (its conditions)."""

from __future__ import annotations

import hashlib
import json
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from typing import Any

from evalcore.errors import EvalcoreError, require_whole

PROTOCOL_FIELDS = (
    "dataset",
    "tokenizer",
    "masking",
    "context",
    "sample_count",
    "extractor",
    "preprocessing",
    "reference",
    "scorer",
)
CONDITION_FIELDS = ("model", "prompt", "sampling", "retrieval")
FIELDS = (*CONDITION_FIELDS, *PROTOCOL_FIELDS)
FIELD_EXAMPLES = {
    "dataset": "wikitext-2",
    "tokenizer": "gpt2",
    "masking": "all tokens",
    "context": "window=1024,stride=512",
    "sample_count": "1200",
    "extractor": "inception-v3",
    "preprocessing": "bicubic 299",
    "reference": "cifar10-train",
    "scorer": "exact match",
    "model": "gpt2",
    "prompt": "shots=5",
    "sampling": "temperature=0.7,top_p=0.9",
    "retrieval": "bm25",
}

#: Sampling settings, each with the other names that it goes by.
SAMPLING_SYNONYMS = {"temperature": "temp", "max_new_tokens": "max_tokens", "guidance_scale": "cfg_scale"}
_CANONICAL_NAMES = {other: usual for usual, others in SAMPLING_SYNONYMS.items() for other in others.split()}

# A prompt or a model's name is text, even if it has an equals sign.
_MADE_OF_VALUES = ("sampling", "retrieval")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?|-?\.[0-9]+")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


class Scheme(StrEnum):
    """What a fingerprint is taken over, strongest evidence first.

    Stored fingerprints name their scheme, so a change to how one is computed needs a new version here.
    """

    CODE = "code/1"  # a function's code, with every value that it uses
    MODEL = "model/1"  # weights and buffers, each in its layer, and the configuration that runs them
    ASKED = "asked/1"  # the prompts that were put to the model, with those that errored
    CONTENT = "content/1"  # the texts, prompts, inputs, images, vocabulary or weights themselves
    TOKENS = "tokens/1"  # a dataset's token sequences, without padding
    FEATURES = "features/1"  # feature rows, where the images are not at hand
    MOMENTS = "moments/1"  # rounded sums of features, which a mean and covariance give too
    IDS = "ids/1"
    SORTED_IDS = "ids/2"  # one hash of them all, where they are too many to hash each
    CLASS_COUNTS = "class-counts/1"  # can tell two datasets apart, but never proves them the same
    POSITIONS = "positions/1"  # which tokens of which examples were scored
    SCORED_BYTES = "byte-spans/2"  # which bytes of which texts were scored, and how many end tokens
    BYTE_SPANS = "byte-spans/1"  # likewise, but it counts the pieces of a last character as end tokens
    UNCUT = "uncut/1"  # what is left of a context when its window cut no document
    UNTEMPLATED = "untemplated/1"  # what is left of a prompt that went through no chat template
    WHOLE_SPLIT = "whole-split/1"  # every example of a split, however many that is
    DECLARED = "declared/1"  # a declared name, with the part that had been known
    MLFLOW_SCORER = "mlflow-scorer/1"  # what MLflow records of a scorer, and the judges that it asked
    ALL_SETTINGS = "settings/2"  # the values below, with any that an importer once overlooked
    SETTINGS = "settings/1"  # named values, such as a window and a stride


@dataclass(frozen=True, slots=True)
class Setting:
    """The value of one protocol field or condition. A field that is not known has no Setting.

    Two settings are compared by their fingerprints where they share a scheme, and by their labels otherwise.

    Attributes:
        label: What a person reads.
        fingerprints: Digests of content, each written `scheme/version:hex`.
        details: Small JSON values that say more, such as the counts behind a sample count.
            Under "unknown" they say why the label proves nothing, if so. Equal fingerprints then still show
            two settings to be the same; if they are "partial", only unequal ones count.
        declared: True when a user stated it afterwards, and it was not measured.
    """

    label: str
    fingerprints: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    declared: bool = False

    @classmethod
    def of(cls, value: SettingLike, *, label: str | None = None) -> Setting:
        """Make a setting from a name, a number or a mapping of named values.

        >>> Setting.of({"top_p": 0.9, "temperature": 1.0}).label
        'temperature=1, top_p=0.9'
        """
        if isinstance(value, Setting):
            return value
        plain = _plain(value)
        if isinstance(plain, dict):
            described = ", ".join(f"{name}={_describe(item)}" for name, item in plain.items()) or "none"
            return cls(label or described, (fingerprint(Scheme.SETTINGS, plain),), plain)
        return cls(label or _describe(plain))

    @property
    def doubt(self) -> str:
        """Why it is not known, though something was recorded. Empty if it is known."""
        doubt = self.details.get("unknown")
        return (doubt if isinstance(doubt, str) else f"“{self.label}” does not identify it") if doubt else ""

    @property
    def is_served(self) -> bool:
        """Whether it is a model or a judge that a server answered for."""
        return "server" in self.details

    def fingerprint(self, scheme: Scheme) -> str | None:
        """The fingerprint taken under `scheme`, if there is one."""
        return self.by_scheme.get(scheme)

    @property
    def by_scheme(self) -> Mapping[Scheme, str]:
        """Its fingerprints of known schemes, strongest first."""
        return _by_scheme(tuple(self.fingerprints))

    def __str__(self) -> str:
        return self.label


SettingLike = Setting | str | int | float | Mapping[str, Any]

#: The scorer of outcomes that came with no word of who decided them.
GIVEN_LABELS = Setting("given labels")


@lru_cache(maxsize=2**13)
def _by_scheme(fingerprints: tuple[str, ...]) -> dict[Scheme, str]:
    """A table asks this of the same few settings a million times."""
    named = {entry.partition(":")[0]: entry for entry in reversed(fingerprints) if ":" in entry}
    return {scheme: named[scheme] for scheme in Scheme if scheme in named}


def with_own_fields(known: tuple[str, ...], names: Iterable[str]) -> list[str]:
    """The `known` fields that are among these names, in their order, and then the user's own fields."""
    return list(_in_order(known, frozenset(names)))


@lru_cache(maxsize=1024)
def _in_order(known: tuple[str, ...], given: frozenset[str]) -> list[str]:
    return [name for name in known if name in given] + sorted(given.difference(FIELDS))


def sample_count(**counts: int | str) -> Setting:
    """The `sample_count` setting for named counts.

    The rule knows the names `examples`, `samples` (a prompt), `generated` and `reference`.

    >>> sample_count(examples=1200, samples=10).label
    '1,200 examples × 10 samples'
    """
    parts = [
        f"{count:,} {name.removesuffix('s') if count == 1 else name}"
        if isinstance(count, int)
        else f"{count} {name}"
        for name, count in counts.items()
    ]
    return Setting.of(counts, label=(" × " if "samples" in counts else ", ").join(parts))


def stated_n(protocol: Mapping[str, Setting]) -> int | None:
    """How many examples, or generated images, a protocol's `sample_count` speaks of."""
    counts = protocol["sample_count"].details if "sample_count" in protocol else {}
    n = counts.get("examples", counts.get("generated"))
    return n if isinstance(n, int) and n < 2**63 else None


def digest(content: str | bytes | memoryview) -> str:
    """A short, stable hash of one piece of content."""
    if isinstance(content, str):
        content = content.encode("utf-8", "surrogatepass")
    return hashlib.sha256(content).hexdigest()[:16]


def is_digest(name: str) -> bool:
    """Whether a name that was read from a store is a digest, and so cannot lead out of a folder."""
    return re.fullmatch("[0-9a-f]{16}", name) is not None


def fingerprint(scheme: Scheme, value: object) -> str:
    """Fingerprint a JSON value. The order of keys does not matter, and 1.0 is 1."""
    return f"{scheme}:{digest(json.dumps(_plain(value)))}"


def fingerprint_set(scheme: Scheme, members: Iterable[str]) -> str:
    """Fingerprint a collection of digests. Repeats count; order does not."""
    return f"{scheme}:{digest(','.join(sorted(members)))}"


def under_older_scheme(entry: str) -> str:
    """A fingerprint under the scheme that its own extends. Where it adds nothing, the two are then equal."""
    return entry.replace(Scheme.ASKED, Scheme.CONTENT).replace(Scheme.ALL_SETTINGS, Scheme.SETTINGS)


def _plain(value: object) -> Any:
    """One spelling for values that mean the same, whichever library's types they came in."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return int(float(value)) if float(value).is_integer() else float(value)
    if isinstance(value, Mapping):
        return {str(name): _plain(value[name]) for name in sorted(value, key=str)}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    raise EvalcoreError(
        f"A setting is text, a number, or a list or dict of those, but got {type(value).__name__}."
    )


def _describe(plain: object) -> str:
    return plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)


def condition_settings(**given: SettingLike | None) -> dict[str, Setting]:
    """Settings for the conditions that were given. A seed is a replicate, so it is no part of `sampling`.

    >>> condition_settings(sampling="max_tokens=64,do_sample=True,seed=3")["sampling"].label
    'do_sample=true, max_new_tokens=64'
    """
    read = {field: _read(field, value) for field, value in given.items() if value is not None}
    if isinstance(sampling := read.get("sampling"), Mapping):
        read["sampling"] = {
            _canonical_name(name, sampling): sampling[name] for name in sampling if name != "seed"
        }
    return {field: Setting.of(value) for field, value in read.items()}


def seed_in(sampling: SettingLike | None) -> int | None:
    """The seed that was given among the sampling settings, if one was."""
    values = _read("sampling", sampling or "")
    return require_whole(values.get("seed"), name="seed") if isinstance(values, Mapping) else None


def is_made_of_values(field: str, text: str) -> bool:
    """Whether text gives a condition as values, so that their order and spelling do not matter."""
    return isinstance(_read(field, text), Mapping)


def named_texts(text: str) -> dict[str, str]:
    """The parts of text such as `window=1024, stride=512`. Empty unless all of it has that form."""
    parts = [part.partition("=") for part in text.split(",")]
    named = {name.strip(): value.strip() for name, _, value in parts}
    return named if len(named) == len(parts) and all(named) and all(named.values()) else {}


def _typed_value(text: str) -> Any:
    """Numbers as numbers and truth as truth, so that 1024 and 1024.0, or True and true, are one value."""
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text.lower(), text)


def _read(field: str, value: SettingLike) -> SettingLike:
    named = named_texts(value) if field in _MADE_OF_VALUES and isinstance(value, str) else {}
    if named and all(map(str.isidentifier, named)):
        return {name: _typed_value(text) for name, text in named.items()}
    return value


def _canonical_name(name: str, given: Mapping[str, Any]) -> str:
    usual = _CANONICAL_NAMES.get(name, name)
    return name if usual in given else usual
