"""Results with no baseline, judged against each other."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from evalcore.analysis.series import RunResult
from evalcore.comparison.compare import Comparison
from evalcore.comparison.rule import apply_rule, protocol_differences
from evalcore.comparison.settings import is_undecided
from evalcore.comparison.verdicts import Reason
from evalcore.result import Result


def against_peers(peers: Sequence[RunResult]) -> list[Comparison | None]:
    """For each of one column's results, a grey comparison if it must not be read against the others.

    Those that were measured in the usual way stay as they are. If no way is the usual one, all are grey.
    """
    groups: list[list[RunResult]] = []
    for peer in peers:
        fitting = (
            group for group in groups if not any(_is_grey(group[end].result, peer.result) for end in (0, -1))
        )
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(peer)
    groups.sort(key=len, reverse=True)
    if len(groups) == 1:
        return [None] * len(peers)
    usual = {id(peer) for peer in groups[0]} if len(groups[0]) > len(groups[1]) else set()
    rivals = [group[end] for group in groups for end in (0, -1)]
    return [None if id(peer) in usual else _against(peer.result, rivals) for peer in peers]


def usual_result(results: Sequence[Result]) -> Result | None:
    """One that was measured as most of these were, among those that record the most."""
    ways = Counter(frozenset(result.protocol.items()) for result in results)
    return max(
        results, key=lambda each: (len(each.protocol), ways[frozenset(each.protocol.items())]), default=None
    )


def measured_otherwise(usual: Result | None, result: Result) -> list[Reason]:
    """The protocol fields in which a result is known to differ from the usual one."""
    found = protocol_differences(usual, result, use_evidence=False) if usual else []
    return [replace(reason, against="usually") for reason in found]


def recorded_otherwise(usual: Result | None, result: Result) -> list[Reason]:
    """Fields of which both keep only a hint, such as a vocabulary's size, and where the hints differ.

    That proves nothing, so the verdict stays unverified. But such a value must not be named the best.
    """
    pairs = ((name, usual.protocol.get(name), own) for name, own in result.protocol.items() if usual)
    return [
        replace(Reason.between(name, theirs, own), against="usually")
        for name, theirs, own in pairs
        if theirs and theirs.doubt and own.doubt and theirs != own and is_undecided(theirs, own)
    ]


def _is_grey(first: Result, second: Result) -> bool:
    return apply_rule(first, second, use_evidence=False).verdict.is_grey


def _against(result: Result, rivals: Sequence[RunResult]) -> Comparison | None:
    if (rival := next((each for each in rivals if _is_grey(each.result, result)), None)) is None:
        return None
    found, name = apply_rule(rival.result, result), rival.run.label
    return Comparison(
        baseline=None,
        candidate=result,
        verdict=found.verdict,
        reasons=[replace(reason, against=name) for reason in found.reasons],
        remedy=f"The baseline has no such result. To set the two side by side, make {name} the baseline.",
    )
