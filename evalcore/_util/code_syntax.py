"""Digests of code, which its comments, its layout and the version of Python do not change."""

import ast
import functools
import inspect
from contextlib import suppress
from types import CodeType

from evalcore.protocol import digest


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that some code mentions, with those of the functions inside it."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def syntax_of(code: CodeType) -> ast.AST | None:
    """A function's definition. None where there is no source, or a line has several lambdas."""
    with suppress(OSError, SyntaxError):
        found = _definitions("".join(inspect.findsource(code)[0])).get(code.co_firstlineno, [])
        if len(found) == 1:
            return found[0]
    return None


def source_digest(code: CodeType) -> str:
    """A digest of a function's syntax, or else of its bytecode."""
    if (tree := syntax_of(code)) is not None:
        return syntax_digest(tree)
    constants = [
        source_digest(each)
        if isinstance(each, CodeType)
        else sorted(map(ascii, each))
        if isinstance(each, frozenset)
        else each
        for each in code.co_consts
    ]
    return digest(ascii([code.co_code, code.co_names, constants]))


@functools.lru_cache(maxsize=32)
def _definitions(source: str) -> dict[int | None, list[ast.AST]]:
    by_line: dict[int | None, list[ast.AST]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            by_line.setdefault(_first_line(node), []).append(node)
    return by_line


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
