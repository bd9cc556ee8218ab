"""Python code in a form that its comments, its layout and the version of Python do not change."""

import ast

from evalcore.protocol import digest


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
