"""Fingerprints of a user's code, which its comments, its layout and the version of Python do not change."""

import ast
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from evalcore.protocol import Scheme, Setting, digest, fingerprint


def callable_setting(function: Callable[..., object]) -> Setting:
    """A `scorer` that changes with a function's code, its constants and its helpers in the same module.

    It does not change with comments, layout or the file's place.
    """
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__).strip("<>")
    return Setting(name, (fingerprint(Scheme.CONTENT, _described(function, set()) or name),))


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
    names = {*_names(function.__code__), *function.__code__.co_freevars} & known.keys()
    own = [
        (name, known[name])
        for name in sorted(names)
        if not callable(known[name]) or getattr(known[name], "__module__", None) == function.__module__
    ]
    defaults = [function.__defaults__, sorted((function.__kwdefaults__ or {}).items())]
    return [_source(function.__code__), _described([own, defaults], seen)]


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _source(code: CodeType) -> object:
    """The code as its syntax, or as its bytecode where there is no source or a line has several lambdas."""
    with suppress(OSError, SyntaxError):
        tree = ast.parse("".join(inspect.findsource(code)[0]))
        found = [node for node in ast.walk(tree) if _first_line(node) == code.co_firstlineno]
        if len(found) == 1:
            return syntax_digest(found[0])
    constants = [
        _source(constant) if isinstance(constant, CodeType) else _described(constant, set())
        for constant in code.co_consts
    ]
    return [code.co_code.hex(), code.co_names, constants]


def _first_line(node: ast.AST) -> int | None:
    if isinstance(node, ast.FunctionDef):
        return min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return node.lineno if isinstance(node, ast.Lambda) else None


def syntax_digest(node: ast.AST) -> str:
    """`ast.unparse` and `ast.dump` change between versions of Python, and stored fingerprints must not.

    >>> syntax_digest(ast.parse("f(x,1)  # note")) == syntax_digest(ast.parse("f( x, 1 )"))
    True
    """
    return digest(_spelled(node))


def _spelled(part: object) -> str:
    if isinstance(part, list):
        return f"[{','.join(map(_spelled, part))}]"
    if isinstance(part, ast.Constant | ast.MatchSingleton):
        return ascii(part.value)
    if not isinstance(part, ast.AST):
        return ascii(part)
    # Each version adds fields, which are empty in code that earlier ones can read.
    fields = {name: value for name, value in sorted(ast.iter_fields(part)) if value}
    if isinstance(part, ast.JoinedStr):  # Some versions pad a format with empty text.
        fields["values"] = [piece for piece in part.values if getattr(piece, "value", None) != ""]
    return f"{type(part).__name__}({','.join(f'{name}={_spelled(value)}' for name, value in fields.items())})"
