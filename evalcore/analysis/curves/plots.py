"""Many runs' curves of one metric: jobs joined, seeds averaged, and each line judged by the rule."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalcore._util.arrays import Floats
from evalcore.analysis.candidates import told_apart
from evalcore.analysis.curves.groups import Group
from evalcore.analysis.curves.series import LOSS_NAME, Curve, Indices, is_measurement, smooth
from evalcore.analysis.params import seed_of
from evalcore.analysis.peers import recorded_otherwise
from evalcore.comparison.rule import apply_rule, protocol_differences
from evalcore.comparison.verdicts import Reason, Verdict
from evalcore.result import Direction, Result, ResultKey, is_training_log
from evalcore.run import Run, short_id

#: A loss whose last tenth is this many times its first value has diverged, though it is finite.
DIVERGED_FACTOR = 10
#: An eval with fewer points is never smoothed, as the average would trail it by whole checkpoints.
MIN_SMOOTHED_POINTS = 50
_BY_POINT = ("steps", "x", "values", "logged", "low", "high")


class Checkpoint(NamedTuple):
    """A point of a line, as it was logged. `reference` names it as a run or a candidate."""

    step: int
    x: float
    value: float
    reference: str


@dataclass(frozen=True, slots=True, eq=False)
class Line:
    """One run's curve, or the mean of several seeds' curves over the steps that they all cover.

    Attributes:
        group: Its place among the groups.
        parts: For a mean, each seed's own line.
        owners: The run of each point, where several jobs each logged some of the steps.
        logged: Which points `RUN@STEP` gives: not those that are interpolated, or were logged again.
        low, high: For evalcore's own results of one run, their 95% intervals.
        fate: Why it is in no mean, such as "failed" or "diverged".
        reasons: What the verdict rests on.
        hints: What suggests, and does not show, that it was measured otherwise than most.
    """

    name: str
    group: int
    runs: tuple[Run, ...]
    result: Result
    steps: NDArray[np.int64]
    x: Floats
    values: Floats
    logged: NDArray[np.bool_]
    low: Floats | None = None
    high: Floats | None = None
    parts: tuple[Line, ...] = ()
    owners: tuple[Run, ...] = ()
    fate: str = ""
    verdict: Verdict = Verdict.COMPARABLE
    reasons: tuple[Reason, ...] = ()
    hints: tuple[Reason, ...] = ()

    @property
    def is_grey(self) -> bool:
        return self.verdict.is_grey

    @property
    def last(self) -> Checkpoint:
        return self._checkpoint(int(np.argmax(np.where(self.logged, self.steps, self.steps.min() - 1))))

    @property
    def best(self) -> Checkpoint | None:
        """The earliest of its best values, never smoothed. A metric with no direction has none."""
        usable = np.flatnonzero(self.logged & np.isfinite(self.values))
        if self.result.definition.direction is Direction.NONE or not len(usable):
            return None
        return self._checkpoint(usable[np.argmin(self.values[usable] * _sign(self.result))])

    def at(self, step: int) -> Checkpoint | None:
        found = np.flatnonzero(self.logged & (self.steps == step))
        return self._checkpoint(found[0]) if len(found) else None

    def take(self, points: Indices) -> Line:
        """Some of its points, in this order."""
        arrays: dict[str, Any] = {
            name: None if (own := getattr(self, name)) is None else own[points] for name in _BY_POINT
        }
        return replace(
            self, **arrays, owners=tuple(self.owners[each] for each in points) if self.owners else ()
        )

    def smoothed(self, weight: float) -> tuple[Floats, Floats | None, Floats | None]:
        """Its values, and the ends of its band: the lowest and highest seed, or else its intervals."""
        if not self.is_smoothable:
            weight = 0
        if not self.parts:
            return smooth(self.values, weight), *((None, None) if weight else (self.low, self.high))
        parts = (part.take(np.flatnonzero(part.logged)) for part in self.parts)
        seeds = np.array([_on(self.steps, part, smooth(part.values, weight)) for part in parts])
        return _mean_of(seeds), seeds.min(axis=0), seeds.max(axis=0)

    @property
    def is_smoothable(self) -> bool:
        return is_training_log(self.result) or len(self.steps) >= MIN_SMOOTHED_POINTS

    def _checkpoint(self, index: int) -> Checkpoint:
        step = int(self.steps[index])
        runs = [line._owner(step) for line in self.parts or (self,)]
        return Checkpoint(step, float(self.x[index]), float(self.values[index]), at_step(runs, step))

    def _owner(self, step: int) -> Run:
        return self.owners[np.searchsorted(self.steps, step)] if self.owners else self.runs[0]


@dataclass(frozen=True, slots=True, eq=False)
class Plot:
    """One metric's lines: best first, then those in no mean, then the grey ones in no order.

    Attributes:
        datasets: Those that its lines are on.
        lacking: The runs that have no such curve.
        unplaced: Those that have it, but no times or count of tokens to draw it by.
        cut: Those whose times or count of tokens cover only a part of it.
    """

    metric: str
    variant: str
    datasets: tuple[str, ...]
    result: Result
    lines: tuple[Line, ...]
    lacking: tuple[Run, ...]
    unplaced: tuple[Run, ...]
    cut: tuple[Run, ...]

    @property
    def contenders(self) -> list[Line]:
        """The lines whose best values may be set side by side, best first."""
        return [line for line in self.lines if not (line.is_grey or line.fate or line.hints) and line.best]


def at_step(runs: Sequence[Run], step: int) -> str:
    """What names these runs at one step, as a link does."""
    first, *rest = runs
    return "+".join([f"{first.run_id}@{step}", *(f"{short_id(run.run_id)}@{step}" for run in rest)])


def plots(
    groups: Sequence[Group],
    curves: Iterable[Curve],
    *,
    by: str = "step",
    counts: Iterable[Curve] = (),
    baseline: Run | None = None,
) -> list[Plot]:
    """A plot for each metric, or for each of its series where a candidate has several.

    Args:
        by: "step", "time" for seconds since each run's start, or "tokens".
        counts: For tokens, the runs' curves of `counts_of_data`. For time, a training log of each, which
            says when it reached the steps of results that were logged together afterwards.
    """
    by_metric: dict[str, list[Curve]] = defaultdict(list)
    for curve in curves:
        if len(curve.steps) and curve.last.step is not None:
            by_metric[curve.key.metric].append(curve)
    runs = [run for group in groups for run in group.runs]
    places = {run.run_id: place for place, group in enumerate(groups) for run in group.runs}
    marked = told_apart([*runs, *filter(None, [baseline])])
    baseline = marked.pop() if baseline else None
    results = {(run.run_id, each.key, each.step): each for run in marked for each in run.results}
    scale_of = _clock if by == "time" else _cumulative
    scales = {curve.run_id: scale for curve in counts if (scale := scale_of(curve))}
    found = []
    for own in by_metric.values():
        is_split = len({places[curve.run_id] for curve in own}) < len(
            {(places[curve.run_id], curve.key) for curve in own}
        )
        for key in sorted({curve.key for curve in own}) if is_split else [None]:
            chosen = [curve for curve in own if key in (None, curve.key)]
            found.append(_plot(groups, chosen, by, scales, results, baseline))
    return found


_Scales = Mapping[str, tuple[Floats, Floats]]
_Marked = Mapping[tuple[str, ResultKey, int | None], Result]


def _plot(
    groups: Sequence[Group],
    curves: Sequence[Curve],
    by: str,
    scales: _Scales,
    marked: _Marked,
    baseline: Run | None,
) -> Plot:
    by_run = {curve.run_id: curve for curve in curves}
    lines: list[Line] = []
    unplaced, cut = [], []
    for place, group in enumerate(groups):
        own: list[Line] = []
        for run in (run for run in group.runs if run.run_id in by_run):
            curve = by_run[run.run_id]
            x = _along(curve, by, scales)
            if not (placed := np.isfinite(x)).any():
                unplaced.append(run)
                continue
            cut += [run] * (not placed.all())
            whole = Line(group.name, place, (run,), curve.last, curve.steps, x, curve.values, placed)
            own += _stretches(replace(whole, fate=_fate(run, curve)), curve, marked)
        lines += _folded(own if by == "time" else _joined(own))  # Each job has a clock of its own.
    lines = _judged(lines, baseline)
    lines.sort(key=_order)
    keys = sorted({curve.key for curve in curves})
    return Plot(
        keys[0].metric,
        keys[0].variant if len(keys) == 1 else "",
        tuple(dict.fromkeys(key.dataset for key in keys)),
        lines[0].result if lines else curves[0].last,
        tuple(lines),
        tuple(run for group in groups for run in group.runs if run.run_id not in by_run),
        tuple(unplaced),
        tuple(cut),
    )


def _along(curve: Curve, by: str, scales: _Scales) -> Floats:
    """Where each point lies. NaN where that is not known."""
    if by == "time" and (len(curve.times) == 1 or np.ptp(curve.times)):
        return (curve.times - curve.started) / 1000
    if by == "step":
        return curve.steps.astype(float)
    if curve.run_id not in scales:
        return np.full(len(curve.steps), np.nan)
    return np.interp(curve.steps, *scales[curve.run_id], left=np.nan, right=np.nan)


def _clock(curve: Curve) -> tuple[Floats, Floats] | None:
    """Steps, and the seconds since the run's start at which each was reached."""
    return _cumulative(replace(curve, values=(curve.times - curve.started) / 1000))


def _cumulative(curve: Curve) -> tuple[Floats, Floats] | None:
    """Steps, and the tokens seen by each. A count for each batch, which does not only rise, gives none."""
    kept = _latest(curve.steps) & np.isfinite(curve.values)
    steps, seen = curve.steps[kept].astype(float), curve.values[kept]
    if len(seen) < 2 or seen[-1] <= seen[0] or (np.diff(seen) < 0).any():
        return None
    return (np.append(0.0, steps), np.append(0.0, seen)) if steps[0] > 0 else (steps, seen)


def _latest(steps: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which points are the last that was logged at their step."""
    return np.append(steps[1:] != steps[:-1], True)[: len(steps)]


def _fate(run: Run, curve: Curve) -> str:
    if run.has_failed:
        return run.status.lower()
    # Trainer logs a loss of 0 in place of NaN, and so only its eval's loss shows that it diverged.
    is_ranked = curve.last.definition.direction is not Direction.NONE
    if run.has_diverged or (is_ranked and not math.isfinite(curve.last.value)):
        return "diverged"
    finite = curve.values[np.isfinite(curve.values)]
    if not len(finite):
        return ""
    first, last = finite[0], _mean_of(finite[-math.ceil(len(finite) / 10) :])
    is_loss = curve.last.definition.direction is Direction.LOWER and LOSS_NAME.search(curve.key.metric)
    return "diverged" if is_loss and 0 < DIVERGED_FACTOR * first < last else ""


def _stretches(whole: Line, curve: Curve, marked: _Marked) -> Iterator[Line]:
    """A run's line, broken wherever its protocol changes, and without the points that have no place."""
    changes = [
        index
        for index, pair in enumerate(itertools.pairwise(curve.results), 1)
        if protocol_differences(*pair, use_evidence=False)
    ]
    for start, end in itertools.pairwise([0, *changes, len(curve.steps)]):
        result = curve.results[end - 1] if curve.results else curve.last
        if len(kept := start + np.flatnonzero(whole.logged[start:end])):
            yield replace(
                whole,
                result=marked.get((curve.run_id, result.key, result.step), result),
                steps=curve.steps[kept],
                x=whole.x[kept],
                values=curve.values[kept],
                logged=_latest(curve.steps[kept]),
                low=None if curve.low is None else curve.low[kept],
                high=None if curve.high is None else curve.high[kept],
            )


def _joined(lines: Sequence[Line]) -> list[Line]:
    """Jobs that each evaluated other steps of one model and seed, as one line. The latest takes a step."""
    chains: list[list[Line]] = []
    for line in sorted(lines, key=lambda line: _recency(line.runs[0]), reverse=True):
        chain = next((chain for chain in chains if all(_continues(each, line) for each in chain)), None)
        if chain is None:
            chains.append(chain := [])
        chain.append(line)
    found = []
    for chain in chains:
        chain.sort(key=lambda line: line.steps[0])
        arrays = {
            name: None if any(each is None for each in own) else np.concatenate(own)
            for name in _BY_POINT
            for own in [[getattr(line, name) for line in chain]]
        }
        owners = tuple(line.runs[0] for line in chain for _ in line.steps) if len(chain) > 1 else ()
        runs = tuple(line.runs[0] for line in reversed(chain))
        found.append(replace(chain[-1], runs=runs, owners=owners, **arrays))  # type: ignore[arg-type]
    return found


def _continues(first: Line, second: Line) -> bool:
    one, other = first.runs[0], second.runs[0]
    return (
        bool(first.steps[-1] < second.steps[0] or second.steps[-1] < first.steps[0])
        and not (first.fate or second.fate or one is other)
        and one.model is not None
        and (one.model, first.result.seed) == (other.model, second.result.seed)
        and _alike(first, second)
        and seed_of(one) == seed_of(other)
    )


def _folded(lines: Sequence[Line]) -> list[Line]:
    """One group's lines, with a mean in place of the sound seeds that were measured alike."""
    if len(lines) < 2:
        return list(lines)
    ways: list[dict[int, Line]] = []
    apart = []
    for line in sorted(lines, key=lambda line: _recency(line.runs[0]), reverse=True):
        if line.fate or (seed := seed_of(line.runs[0])) is None:
            apart.append(line)
            continue
        way = next((way for way in ways if all(_alike(each, line) for each in way.values())), None)
        if way is None:
            ways.append({seed: line})
        elif seed not in way:
            way[seed] = line
        else:
            is_rerun = way[seed].runs[0] is not line.runs[0] and line.steps[-1] >= way[seed].steps[0]
            apart.append(replace(line, fate="rerun" if is_rerun else ""))
    means = []
    for way in ways:
        behind = _behind(list(way.values()))
        apart += (replace(line, fate="behind") for line in behind)
        seeds = [way[seed] for seed in sorted(way) if way[seed] not in behind]
        if len(seeds) > 1 and (mean := _mean(seeds)):
            means.append(mean)
        else:
            apart += seeds
    return means + [replace(line, name=_own_name(line, lines)) for line in apart]


def _behind(seeds: Sequence[Line]) -> list[Line]:
    """Seeds that would cut a mean short: not half as far as the longest, or running behind a finished one."""
    first, last = min(line.steps[0] for line in seeds), max(line.steps[-1] for line in seeds)
    done = min((line.steps[-1] for line in seeds if line.runs[0].status == "FINISHED"), default=first)
    return [
        line
        for line in seeds
        if line.steps[-1] < (first + last) / 2
        or (line.runs[0].status != "FINISHED" and line.steps[-1] < done)
    ]


def _recency(run: Run) -> tuple[bool, float]:
    return run.status == "FINISHED", run.started.timestamp() if run.started else 0


def _alike(first: Line, second: Line) -> bool:
    one, other = first.result, second.result
    if not is_measurement(one):
        return True
    is_recorded_alike = one.protocol.keys() == other.protocol.keys()
    return is_recorded_alike and not protocol_differences(one, other, use_evidence=False)


def _own_name(line: Line, siblings: Sequence[Line]) -> str:
    run = line.runs[0]
    others = [each.runs[0] for each in siblings if each.runs[0] is not run]
    seed = seed_of(run)
    parts = [line.name]
    if others:
        is_told = seed is not None and seed not in map(seed_of, others)
        parts.append(f"seed {seed}" if is_told else f"run {short_id(run.run_id)}")
    if len(others) < len(siblings) - 1:
        parts.append(f"steps {line.steps[0]:,} to {line.steps[-1]:,}")
    return ", ".join(parts)


def _mean(seeds: Sequence[Line]) -> Line | None:
    """It ends where the first seed does, as a mean over fewer seeds would jump."""
    shared = functools.reduce(np.intersect1d, (seed.steps for seed in seeds))
    if not len(shared):
        return None
    steps = np.unique(np.concatenate([seed.steps for seed in seeds]))
    steps = steps[(steps >= max(each.steps[0] for each in seeds)) & (steps <= shared[-1])]
    return replace(
        seeds[0],
        runs=tuple(run for seed in seeds for run in seed.runs),
        owners=(),
        steps=steps,
        x=_mean_of(np.array([_on(steps, seed, seed.x) for seed in seeds])),
        values=_mean_of(np.array([_on(steps, seed, seed.values) for seed in seeds])),
        logged=np.isin(steps, shared),
        low=None,
        high=None,
        parts=tuple(seeds),
    )


def _mean_of(rows: Floats) -> Floats:
    with np.errstate(over="ignore"):
        mean: Floats = rows.mean(axis=0)
    return mean


def _on(steps: NDArray[np.int64], line: Line, values: Floats) -> Floats:
    """Values that go with a line's points, at other steps. What is not finite leaves a gap."""
    own = values[line.logged]
    return np.interp(steps, line.steps[line.logged], np.where(np.isfinite(own), own, np.nan))


def _judged(lines: Sequence[Line], baseline: Run | None) -> list[Line]:
    """Each line against the baseline's result, or else against the one measured in the usual way."""
    if not lines or not is_measurement(lines[0].result):
        return list(lines)
    uses: Counter[Hashable] = Counter()
    for line in lines:
        uses[_way(line.result)] += len(line.runs)
    ordered = sorted(
        lines, key=lambda line: (-uses[_way(line.result)], bool(line.fate), _recency(line.runs[0])[1])
    )
    own = [
        each
        for each in (baseline.shown().values() if baseline else ())
        if each.metric == lines[0].result.metric
    ]
    keys = {line.result.key for line in lines}
    pinned = next((each for each in own if each.key in keys), None)
    if pinned is None and len(lines) == 1:
        return list(lines)
    reference, against = (pinned, "baseline") if pinned else (ordered[0].result, ordered[0].name)
    # Two curves may each be unverified against the reference, and yet be known to differ from each other.
    coloured: dict[Hashable, Line] = {}
    judged = {}
    for line in ordered:
        # Curves are read at equal steps, so where each has got to is no change of model.
        rule = apply_rule(reference, replace(line.result, step=reference.step), use_evidence=False)
        verdict, reasons, name = rule.verdict, rule.reasons, against
        for rival in () if verdict.is_grey else coloured.values():
            if differing := protocol_differences(rival.result, line.result, use_evidence=False):
                verdict, reasons, name = Verdict.INCOMPARABLE, tuple(differing), rival.name
                break
        if not verdict.is_grey:
            coloured.setdefault(_way(line.result), line)
        reasons = tuple(replace(reason, against=name) for reason in reasons)
        hints = () if verdict.is_grey else tuple(recorded_otherwise(reference, line.result))
        judged[line] = replace(line, verdict=verdict, reasons=reasons, hints=hints)
    return [judged[line] for line in lines]


def _way(result: Result) -> Hashable:
    return frozenset(result.protocol.items())


def _sign(result: Result) -> int:
    return -1 if result.definition.direction is Direction.HIGHER else 1


def _order(line: Line) -> tuple[bool, bool, float]:
    best = None if line.is_grey else line.best
    if best and is_training_log(line.result) and math.isfinite(line.last.value):
        best = line.last  # Its best is only its luckiest batch.
    return line.is_grey, bool(line.fate or line.hints), best.value * _sign(line.result) if best else math.inf
