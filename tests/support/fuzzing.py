"""Seeded damage to files and JSON documents. EVALCORE_FUZZ multiplies the number of cases."""

import copy
import os
import random

_BYTES = [
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\t",
    b"\0",
    b"\xff",
    b"[",
    b"{",
    b"%",
    b"-",
    b"e999",
    b"9" * 30,
    b"\xc2\xb1",
]
_VALUES = [
    None,
    True,
    0,
    -1,
    0.5,
    1e308,
    1e-320,
    10**400,
    float("nan"),
    float("inf"),
    "",
    "x",
    "\ud800",
    "def (",
]
_VALUES += [[], [None], [[1, 2]], [{}], {}, {"": None}, {"a": {"b": [1]}}]


def generators(count):
    return (random.Random(seed) for seed in range(count * int(os.environ.get("EVALCORE_FUZZ", "1"))))


def damaged_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        piece = rng.choice([rng.randbytes(1), rng.choice(_BYTES), b"", data[rng.randrange(at + 1) : at]])
        data[at : at + rng.choice([0, len(piece), len(piece), 1, 20, len(data)])] = piece
    return bytes(data)


def damaged_json(document, rng):
    """The document with a few values removed, or replaced by values of any type."""
    document = copy.deepcopy(document)
    for _ in range(rng.randint(1, 4)):
        parent, key = rng.choice(list(_places(document)))
        if rng.random() < 0.2 and parent is not document:
            del parent[key]
        else:
            parent[key] = copy.deepcopy(rng.choice(_VALUES))
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
