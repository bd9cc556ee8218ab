"""The setting that stands for a user's function, such as a check, a judge or an extractor."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from evalcore._util.code_syntax import names_in, syntax_digest, syntax_of
from evalcore._util.code_values import CodeDigest
from evalcore._util.text import listed
from evalcore.protocol import Scheme, Setting, fingerprint

# Stored settings may lack these, so they stay out of the fingerprints that both have.
_FULLER = (Scheme.CODE, Scheme.MODEL)


def callable_setting(function: Callable[..., object]) -> Setting:
    """A setting that changes with a function's code and with every value that it uses.

    It does not change with comments, layout or the file's place. If a value cannot be read, it is unknown.
    """
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__).strip("<>")
    code = CodeDigest(function)
    # Stored results may have only the first, which leaves out dicts, objects and other modules.
    prints = fingerprint(Scheme.CONTENT, _described(function, set()) or name), f"{Scheme.CODE}:{code.value}"
    if not code.opaque:
        return Setting(name, prints)
    doubt = f"{name} uses what cannot be fingerprinted: {listed(dict.fromkeys(code.opaque))}"
    return Setting(name, prints, {"unknown": doubt, "partial": True})


def identity(setting: Setting) -> object:
    """What stands for a setting in the fingerprint of one that is built on it. See `built_on`."""
    return [entry for entry in setting.fingerprints if not entry.startswith(_FULLER)] or setting.label


def built_on(setting: Setting, *parts: Setting | None) -> Setting:
    """A setting that was made from the `identity` of these parts, with their _FULLER ones and doubts."""
    known = list(filter(None, parts))
    for scheme in _FULLER:
        if fuller := [entry for part in known if (entry := part.fingerprint(scheme))]:
            others = (entry for entry in setting.fingerprints if not entry.startswith(scheme))
            own = fingerprint(scheme, [*fuller, *setting.fingerprints])
            setting = replace(setting, fingerprints=(*others, own))
    if doubt := next((part.doubt for part in known if part.doubt), None):
        setting = replace(setting, details={**setting.details, "unknown": doubt, "partial": True})
    return setting


def _described(value: Any, seen: set[int]) -> object:
    """What defines a callable or a constant, as JSON. None for anything else, such as a client or a cache."""
    if isinstance(value, str | int | float | re.Pattern):
        return [value.pattern, value.flags] if isinstance(value, re.Pattern) else value
    if id(value) in seen:
        return None
    seen = seen | {id(value)}
    if isinstance(value, list | tuple | set | frozenset):
        items = [_described(item, seen) for item in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, partial):
        return _described([value.func, value.args, sorted(value.keywords.items())], seen)
    if isinstance(value, FunctionType):
        return _described_function(inspect.unwrap(value), seen)
    if hasattr(value, "__wrapped__"):
        return _described(value.__wrapped__, seen)
    if callable(value) and isinstance(method := _as_method(value), MethodType):
        public = [item for item in getattr(method.__self__, "__dict__", {}).items() if item[0][0] != "_"]
        return _described([method.__func__, sorted(public)], seen)
    return None


def _as_method(value: Any) -> object:
    return value if isinstance(value, MethodType) else value.__call__


def _described_function(function: FunctionType, seen: set[int]) -> object:
    known = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    names = {*names_in(function.__code__), *function.__code__.co_freevars} & known.keys()
    own = [
        (name, known[name])
        for name in sorted(names)
        if not callable(known[name]) or getattr(known[name], "__module__", None) == function.__module__
    ]
    defaults = [function.__defaults__, sorted((function.__kwdefaults__ or {}).items())]
    return [_source(function.__code__), _described([own, defaults], seen)]


def _source(code: CodeType) -> object:
    if (tree := syntax_of(code)) is not None:
        return syntax_digest(tree)
    constants = [
        _source(constant) if isinstance(constant, CodeType) else _described(constant, set())
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]
