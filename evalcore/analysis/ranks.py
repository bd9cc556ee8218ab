"""Ranks that claim no more than the data show."""

from collections.abc import Sequence

from evalcore.comparison.difference import may_pair, measure_difference
from evalcore.evidence import prefetch
from evalcore.result import Result
from evalcore.stats.significance import SIGNIFICANCE


def shared_ranks(ordered: Sequence[Result]) -> list[int]:
    """The rank of each of these comparable results, given best first. Those that are tied share one."""
    prefetch(result.evidence for result in ordered if may_pair(ordered[0], result))
    ranks: list[int] = []
    for place, result in enumerate(ordered, 1):
        tied = ranks and _cannot_be_told_apart(ordered[ranks[-1] - 1], result)
        ranks.append(ranks[-1] if tied else place)
    return ranks


def _cannot_be_told_apart(leader: Result, other: Result) -> bool:
    if leader.value == other.value:
        return True
    p_value = measure_difference(leader, other).p_value
    return p_value is not None and p_value >= SIGNIFICANCE
