"""Finding sequences that one side saw only in part."""

import numpy as np
import pytest

from evalcore.comparison.families.tokens import find_excerpts

WHOLES = [[1, 2, 3, 4], [1, 2, 5, 6], [7, 8, 5, 6]]


def pairs(first, second, *, anywhere):
    found = find_excerpts(*([np.array(row) for row in side] for side in (first, second)), anywhere=anywhere)
    return None if found is None else sorted(zip(*found, strict=True))


@pytest.mark.parametrize(
    ("parts", "anywhere", "expected"),
    [
        ([[7, 8], [1, 2, 5], [1, 2]], False, [(0, 2), (1, 1), (2, 0)]),
        ([[3, 4], [8, -100, 6], [2, 5]], True, [(0, 0), (1, 2), (2, 1)]),
        ([[3, 4]], False, None),  # read without its opening
        ([[4, 1]], True, None),  # across two sequences
        ([[7, 8], [7, 8]], False, None),  # two of one
        ([[5, 6]], True, []),  # the ending of either of two
    ],
)
def test_each_part_is_found_in_a_whole_of_its_own(parts, anywhere, expected):
    assert pairs(parts, WHOLES, anywhere=anywhere) == expected
    assert pairs(WHOLES, parts, anywhere=anywhere) == (expected and sorted(pair[::-1] for pair in expected))


def test_repeated_sequences_pair_one_to_one():
    first, second = zip(*pairs([[2, 3], [2, 3]], [[1, 2, 3], [1, 2, 3]], anywhere=True), strict=True)
    assert sorted(first) == sorted(second) == [0, 1]
