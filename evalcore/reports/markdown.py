"""Users' text in Markdown, where it must stay text."""

from __future__ import annotations

import re
from collections.abc import Sequence

from evalcore.reports.plain import visible

# GitHub links or notifies for these even when they are escaped, but never inside code.
_LINKED = (
    r"(?:(?<!\w)@[\w/-]+|\b[\w.+-]{1,64}@[\w-]+\.[\w.]+|#\d+\b|:[\w+-]+:|(?:\b\w+://|\bwww\.)[^\s|`\\]*)+"
)
_ACTIVE = re.compile(rf"({_LINKED})|[\\`*\[\]|~$<>&]|(?<![^\W_])_|_(?![^\W_])|^[#+-]|(?<=^\d)[.)]")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def escape(text: str) -> str:
    r"""Text that Markdown shows as typed.

    >>> print(escape("a|b *c* top_1 <i> @ann"))
    a\|b \*c\* top_1 &lt;i&gt; `@ann`
    """
    return _ACTIVE.sub(
        lambda found: f"`{found[0]}`" if found[1] else _ENTITIES.get(found[0], f"\\{found[0]}"), visible(text)
    )


def code(text: str) -> str:
    """Text as a code span, outside a table."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{visible(text)}{padding}{fence}"


def pipe_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of cells that are already escaped."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, [":--"] * len(header), *rows))
