"""A metric over time or over training, as lines that break wherever a comparison would not hold."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, NamedTuple

from evalcore.analysis.params import comparable_params, hyperparameters
from evalcore.analysis.series import RunResult, condition_identities, entries
from evalcore.comparison.rule import apply_rule
from evalcore.comparison.verdicts import Reason, Verdict
from evalcore.result import Result
from evalcore.run import Run


class Point(NamedTuple):
    x: datetime | int
    run: Run
    result: Result


@dataclass(frozen=True, slots=True)
class Segment:
    """Points that may be joined.

    Attributes:
        reasons: Why it is not joined to the segment before it.
        verified: False when it is not known that its points were measured alike.
        apart: Why it cannot be read against the chart's main segment, on whichever line that is.
    """

    points: list[Point]
    reasons: Sequence[Reason]
    verified: bool
    apart: Sequence[Reason] = ()


@dataclass(frozen=True, slots=True)
class Line:
    name: str
    segments: Sequence[Segment]


def trend(
    runs: Iterable[Run],
    dataset: str,
    metric: str,
    *,
    by: Literal["date", "step"],
    baseline: str | None = None,
) -> list[Line]:
    """By date, one line through all the runs. By step, one for each training run's checkpoints.

    Args:
        baseline: A run's id. Its segment is the main one, or else the longest that is verified is.
    """
    lines: dict[Hashable, list[Point]] = defaultdict(list)
    names: dict[Hashable, str] = {}
    for run in runs:
        found = entries([run], dataset, metric, every_step=by == "step")
        has_curve = len({entry.result.step for entry in found}) > 1
        for entry in found:
            x = entry.run.started if by == "date" else entry.result.step
            if x is not None:
                key, name = ("", "") if by == "date" else _training_run(entry, has_curve)
                names[key, entry.result.variant] = " · ".join(filter(None, [name, entry.result.variant]))
                lines[key, entry.result.variant].append(Point(x, *entry))
    broken = {key: _segments(sorted(points, key=lambda point: point.x)) for key, points in lines.items()}
    if not broken:
        return []
    _, main = max(
        (
            (segment, point)
            for segments in broken.values()
            for segment in segments
            for point in segment.points
        ),
        key=lambda at: (at[1].run.run_id == baseline, at[0].verified, len(at[0].points)),
    )
    return [Line(names[key], [_beside(main, each) for each in segments]) for key, segments in broken.items()]


def _beside(main: Point, segment: Segment) -> Segment:
    rule_results = (apply_rule(main.result, segment.points[index].result) for index in (0, -1))
    return replace(
        segment, apart=next((rule_result.reasons for rule_result in rule_results if rule_result.reasons), ())
    )


def _training_run(entry: RunResult, has_curve: bool) -> tuple[Hashable, str]:
    run, result = entry
    if has_curve or run.model is None:
        return run.run_id or run.name, run.name
    others = frozenset(item for item in condition_identities(result).items() if item[0] != "model")
    others |= frozenset(comparable_params(hyperparameters(run)).items())
    name = run.model if result.seed is None else f"{run.model} (seed {result.seed})"
    return (run.model, result.seed, others), name


def _segments(points: Sequence[Point]) -> list[Segment]:
    segments: list[Segment] = []
    for point in points:
        reasons: Sequence[Reason] = ()
        verified = apply_rule(point.result, point.result).verdict is Verdict.COMPARABLE
        if segments:
            last = segments[-1]
            # Against its start too, since small steps can add up to a confounded one.
            rule_results = [apply_rule(last.points[index].result, point.result) for index in (-1, 0)]
            allowed = Verdict.COMPARABLE if last.verified else Verdict.UNVERIFIED
            refusal = next(
                (rule_result for rule_result in rule_results if rule_result.verdict is not allowed), None
            )
            if refusal is None and verified == last.verified:
                last.points.append(point)
                continue
            reasons = (refusal or rule_results[0]).reasons
        segments.append(Segment([point], reasons, verified))
    return segments
