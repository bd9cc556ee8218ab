"""A check or a task that is known by its code stays the same one under every version of Python."""

import ast

from evalcore._util.code_fingerprints import syntax_digest

# Python 3.12 adds a field to functions, and knows the emoji, which `ast.unparse` then stops escaping.
SOURCE = """
async def check(output, *, limit=0, name=None):
    later = lambda: None
    for (key, value) in {"\U0001fa77": b"1"}.items():
        yield f"{output['a']!r:>{limit}} {value:.2f}", [each for each in key if each], ...
"""


def test_the_digest_is_that_of_the_first_release():
    assert syntax_digest(ast.parse(SOURCE)) == "0f43f0824f1a8e85"


def test_code_that_differs_in_structure_or_in_an_empty_value_is_other_code():
    sources = ["if a:\n b\n c", "if a:\n b\nelse:\n c", "a[b:]", "a[:b]", "0", "0.0", "False", "None", "''"]
    sources += [f"match a:\n case {pattern}: b" for pattern in ("False", "None", "0", "_", "[]", "{}")]
    assert len({syntax_digest(ast.parse(source)) for source in sources}) == len(sources)
