"""A change in words: the examples that flipped, and the slices that moved."""

from dataclasses import replace

from evalcore._util.text import counted, listed, truncate
from evalcore.comparison.changes import Change
from evalcore.comparison.compare import Comparison
from evalcore.comparison.slices import Movement, SliceChange
from evalcore.reports.numbers import format_delta, format_delta_interval
from evalcore.reports.review.report import Moved, MovedSlice
from evalcore.reports.wording import subject
from evalcore.result import ResultKey, is_folded

MAX_EXAMPLES, MAX_SLICES_SHOWN, MAX_TEXT_LENGTH = 3, 8, 120


def moved(key: ResultKey, found: Movement) -> Moved:
    frame, basis = found.examples.frame, found.examples.basis
    names = frame["input"].where(frame["input"].notna(), frame["id"])
    worse, better = (names[frame.change == change] for change in (Change.WORSE, Change.BETTER))
    slices = [_slice(each, basis) for each in found.moved[:MAX_SLICES_SHOWN]]
    summary = f"Of {counted(len(frame), 'example')}, {len(better):,} got better and {len(worse):,} worse."
    return Moved(
        key=key,
        subject=subject(basis.candidate),
        summary=" ".join(filter(None, [summary, slices_sentence(found)])),
        better=len(better),
        worse=len(worse),
        better_examples=[truncate(str(name), MAX_TEXT_LENGTH) for name in better[:MAX_EXAMPLES]],
        worse_examples=[truncate(str(name), MAX_TEXT_LENGTH) for name in worse[:MAX_EXAMPLES]],
        slices_tested=len(found.slices),
        slices=slices,
    )


def slices_sentence(found: Movement) -> str:
    """Which slices moved. Empty if there are none to test."""
    if not found.slices:
        return ""
    basis = found.examples.basis
    changes = (_slice(each, basis) for each in found.moved)
    told = listed(
        (f"“{truncate(each.name, 40)}” ({each.change}, {each.outcome})" for each in changes), most=4
    )
    scope = ", for these checkpoints" * any(map(is_folded, filter(None, (basis.baseline, basis.candidate))))
    corrected = f"After Holm's correction over {counted(len(found.slices), 'slice')}{scope}"
    if len(found.moved) == len(found.slices) > 2 and len({each.outcome for each in found.moved}) == 1:
        return f"{corrected}, every one is {found.moved[0].outcome}."
    return f"{corrected}, {told or 'none'} moved."


def _slice(found: SliceChange, basis: Comparison) -> MovedSlice:
    own, difference = replace(basis, difference=found.difference), found.difference
    return MovedSlice(
        name=found.name,
        n=found.n,
        delta=difference.delta,
        adjusted_p_value=found.p_value,
        outcome=found.outcome,
        change=f"{format_delta(own)} {format_delta_interval(own)}",
    )
