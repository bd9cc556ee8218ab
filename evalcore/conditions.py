"""Conditions as users give them, read alike in Python, at the command line and in a declaration."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from evalcore.errors import require_whole
from evalcore.protocol import Setting, SettingLike

#: Sampling settings, each with the other names that it goes by.
SAMPLING_SYNONYMS = {"temperature": "temp", "max_new_tokens": "max_tokens", "guidance_scale": "cfg_scale"}
_USUAL_NAMES = {other: usual for usual, others in SAMPLING_SYNONYMS.items() for other in others.split()}

# A prompt or a model's name is text, even if it has an equals sign.
_MADE_OF_VALUES = ("sampling", "retrieval")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?|-?\.[0-9]+")
_WORDS = {"true": True, "false": False, "none": None, "null": None}


def condition_settings(**given: SettingLike | None) -> dict[str, Setting]:
    """Settings for the conditions that were given. A seed is a replicate, so it is no part of `sampling`.

    >>> condition_settings(sampling="max_tokens=64,do_sample=True,seed=3")["sampling"].label
    'do_sample=true, max_new_tokens=64'
    """
    read = {field: _read(field, value) for field, value in given.items() if value is not None}
    if isinstance(sampling := read.get("sampling"), Mapping):
        read["sampling"] = {
            _usual_name(name, sampling): sampling[name] for name in sampling if name != "seed"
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


def _usual_name(name: str, given: Mapping[str, Any]) -> str:
    usual = _USUAL_NAMES.get(name, name)
    return name if usual in given else usual
