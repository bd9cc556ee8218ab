"""How features were made: the `extractor` and `preprocessing` settings."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.protocol import Setting, SettingLike

INCEPTION = "inception"
# One label for every extractor, so that a change of extractor is not reported a second time as preprocessing.
OWN_PREPROCESSING = Setting("the extractor's own", details={"own": True})


class Extraction(NamedTuple):
    """An extractor and its preprocessing. Either is None where it is not known."""

    extractor: Setting | None
    preprocessing: Setting | None

    @classmethod
    def of(cls, extractor: SettingLike | None, preprocessing: SettingLike | None) -> Extraction:
        if isinstance(extractor, str):
            extractor = extractor_name(extractor) or None
        if preprocessing is None and extractor is not None:
            preprocessing = OWN_PREPROCESSING
        return cls(*(None if given is None else Setting.of(given) for given in (extractor, preprocessing)))

    def shared_with(self, other: Extraction) -> Extraction:
        """What is known of both. Features that are known to be made in different ways are refused."""
        return Extraction(*map(_shared, self._fields, self, other))


def extractor_name(name: str) -> str:
    """One name for an extractor that goes by several.

    >>> extractor_name("facebook/dinov2-base"), extractor_name("Inception-v3")
    ('dinov2-base', 'inception')
    """
    name = name.strip()
    if name.lower() in {INCEPTION, "inception-v3", "inception_v3", "inceptionv3", "inception-v3-compat"}:
        return INCEPTION
    return name.removeprefix("facebook/") if name.startswith("facebook/dinov2") else name


def _shared(field: str, one: Setting | None, other: Setting | None) -> Setting | None:
    if one is None or other is None:
        return None
    measured = one.fingerprints and other.fingerprints
    if one.fingerprints != other.fingerprints if measured else one.label != other.label:
        second = "another of that name" if one.label == other.label else repr(other.label)
        raise EvalcoreError(
            f"One set's {field} is {one.label!r} and another's is {second}. "
            "Distances between their features would mean nothing."
        )
    fuller = max(one, other, key=lambda setting: (len(setting.fingerprints), len(setting.details)))
    return replace(fuller, declared=one.declared or other.declared)
