"""A sweep: one metric over the settings that were tried, with the best of them and how sure that is."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from evalcore.analysis.candidates import at_their_ends
from evalcore.analysis.leaderboard import Group, leaderboard, ranks_where_tested
from evalcore.analysis.params import comparable_params, eval_params, hyperparameters, param_value, seed_of
from evalcore.analysis.peers import against_peers
from evalcore.analysis.series import RunResult, near_the_best
from evalcore.comparison.difference import measure_difference
from evalcore.result import Direction, Result, ResultKey
from evalcore.run import Run
from evalcore.stats.significance import SIGNIFICANCE

Value = str | float

# A numeric param with more values than this is read in bands, as in a random search.
MAX_LEVELS = 12
BANDS = 5
_LOG_SPAN = 20


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    """One candidate of a sweep.

    Attributes:
        settings: Its value of each param that varies.
        is_apart: Whether it was not measured as the others were, and so must not be read against them.
        unfinished: "running" or "pruned", if for that reason it has not got as far as the others.
    """

    run: Run
    result: Result
    settings: Mapping[str, Value]
    rank: int | None = None
    tied: bool = False
    is_apart: bool = False
    unfinished: str = ""

    @property
    def is_sound(self) -> bool:
        return math.isfinite(self.result.value) and not self.run.has_failed

    @property
    def is_contender(self) -> bool:
        """Whether it is read against the others. One that failed is, and comes last."""
        return not (self.is_apart or self.unfinished)


class Level(NamedTuple):
    """The trials at one value of a param, or in a band of its values. In `median` a failure is worst."""

    low: Value
    high: Value
    best: Trial | None
    median: float
    trials: int
    failed: int


@dataclass(frozen=True, slots=True)
class Axis:
    """A param that varies.

    Attributes:
        values: In order.
        influence: The share of the variance of the trials' order that goes with it, from 0 to 1.
    """

    name: str
    values: Sequence[Value]
    levels: Sequence[Level] = ()
    influence: float = 0

    @property
    def is_numeric(self) -> bool:
        return all(isinstance(value, float) for value in self.values)

    @property
    def is_logarithmic(self) -> bool:
        return spans_decades(self.values)


@dataclass(frozen=True, slots=True)
class Sweep:
    """Trials with the best first, then those that are unfinished or failed, then those that stand apart.

    Attributes:
        axes: With the most influential first.
        alone: How many of those tied with the best would be shown worse by a test of their own.
        ranked: The sound trials that are read against each other, best first.
        groups: As on a leaderboard. The first holds the trials that are read against each other.
        superseded: How many runs are left out, as the same setting and seed went further in another.
    """

    trials: Sequence[Trial]
    axes: Sequence[Axis]
    groups: Sequence[Group]
    ranked: Sequence[Trial]
    alone: int
    superseded: int

    @property
    def direction(self) -> Direction:
        return self.trials[0].result.definition.direction


def sweep(
    runs: Iterable[Run], dataset: str, metric: str, trainers: Mapping[str, Sequence[Run]] | None = None
) -> Sweep:
    """Set the candidates that have this metric against their params, or those of their `trainers_of`."""
    runs = [_with_params_of(run, (trainers or {}).get(run.run_id, ())) for run in runs]
    ends = at_their_ends(runs)
    groups = leaderboard(ends, dataset, metric, top=None, largest_first=True)
    placed = [(index > 0, placement) for index, group in enumerate(groups) for placement in group.placements]
    settings = [_settings(placement.run, placement.result) for _, placement in placed]
    values: dict[str, set[Value]] = defaultdict(set)
    for own in settings:
        for name, value in own.items():
            values[name].add(value)
    varied = [name for name in values if len(values[name]) > 1]
    if len(varied) > 1 and "model" in varied and _only_repeats("model", varied, settings):
        varied.remove("model")
    trials = [
        Trial(
            each.run,
            each.result,
            {name: own[name] for name in varied if name in own},
            each.rank,
            each.tied,
            is_apart,
        )
        for (is_apart, each), own in zip(placed, settings, strict=True)
    ]
    trials = _with_unfinished_apart(trials)
    main = [trial for trial in trials if trial.is_contender]
    axes = [_axis(name, sorted(values[name], key=_in_order), main) for name in sorted(varied)]
    axes.sort(key=lambda axis: -axis.influence)
    ranked = [trial for trial in main if trial.is_sound]
    return Sweep(trials, axes, groups, ranked, _behind_on_their_own(ranked), len(runs) - len(ends))


def trainers_of(runs: Iterable[Run], others: Iterable[Run]) -> dict[str, list[Run]]:
    """By the id of each eval job, the runs among `others` that trained its model.

    A model whose name was used for several settings has none, as any of them may be the one evaluated.
    """
    trainers: dict[str, list[Run]] = defaultdict(list)
    for run in others:
        if run.model and not run.has_failed:
            trainers[run.model].append(run)
    jobs = [run for run in runs if run.model in trainers]
    values: dict[tuple[str | None, str], set[Value]] = defaultdict(set)
    for run in itertools.chain(jobs, *trainers.values()):
        for name, value in comparable_params(hyperparameters(run)).items():
            values[run.model, name].add(value)
    ambiguous = {model for (model, _), found in values.items() if len(found) > 1}
    return {
        run.run_id: [each for each in trainers[run.model] if len({seed_of(each), seed_of(run)} - {None}) < 2]
        for run in jobs
        if run.model and run.model not in ambiguous
    }


def _with_params_of(run: Run, trainers: Sequence[Run]) -> Run:
    lent = {name: text for each in trainers for name, text in hyperparameters(each).items()}
    return replace(run, parent_params={**lent, **run.parent_params}) if lent else run


def _with_unfinished_apart(trials: Sequence[Trial]) -> list[Trial]:
    """A trial that is still running, or was pruned, has not had the others' chance."""

    def state(run: Run) -> str:
        is_pruned = any(text == "PRUNED" for each in run.members or (run,) for text in each.tags.values())
        return "pruned" if is_pruned else "running" * (run.status in ("RUNNING", "SCHEDULED"))

    sound = [trial for trial in trials if trial.is_sound and not trial.is_apart]
    end = max((trial.run.last_step or 0 for trial in sound if not state(trial.run)), default=0)
    # A job that never closed its run stays RUNNING, though it got to the end.
    short = [trial for trial in sound if state(trial.run) and (trial.run.last_step or 0) < end]
    if not short:
        return list(trials)
    whole = [trial for trial in sound if trial not in short]
    ranks: Sequence[int | None] = [None] * len(whole)
    if any(each.rank for each in whole):
        ranks = ranks_where_tested([each.result for each in whole])
    return [
        *(
            replace(each, rank=rank, tied=bool(rank and ranks.count(rank) > 1))
            for each, rank in zip(whole, ranks, strict=True)
        ),
        *(replace(each, rank=None, tied=False, unfinished=state(each.run)) for each in short),
        *(trial for trial in trials if trial.is_apart or not trial.is_sound),
    ]


def _settings(run: Run, result: Result) -> dict[str, Value]:
    texts = hyperparameters(run) | eval_params(run) | ({"model": run.model} if run.model else {})
    for name, setting in result.conditions.items():
        if name != "model":
            parts = {key: str(value) for key, value in setting.details.items() if name != "prompt"}
            texts = (parts or {name: setting.label}) | texts
    return {name: param_value(text) for name, text in texts.items()}


def _only_repeats(name: str, varied: Sequence[str], settings: Sequence[Mapping[str, Value]]) -> bool:
    """Whether the other params already say what this one is, as when a model is named after them."""
    seen: dict[Hashable, Value | None] = {}
    rests = (tuple(own.get(other) for other in varied if other != name) for own in settings)
    return all(
        seen.setdefault(rest, own.get(name)) == own.get(name)
        for rest, own in zip(rests, settings, strict=True)
    )


def _in_order(value: Value) -> tuple[bool, Value]:
    return isinstance(value, str), value


def spans_decades(values: Iterable[Value]) -> bool:
    """Whether these are numbers that read best on a log scale."""
    given = list(values)
    numbers = [value for value in given if isinstance(value, float)]
    return len(numbers) == len(given) > 2 and min(numbers) > 0 and max(numbers) >= _LOG_SPAN * min(numbers)


def _axis(name: str, values: Sequence[Value], trials: Sequence[Trial]) -> Axis:
    """`trials` are in order, best first, so a place stands for a value however wild that is."""
    axis = Axis(name, values)
    size = math.ceil(len(values) / BANDS) if axis.is_numeric and len(values) > MAX_LEVELS else 1
    band = {value: index // size for index, value in enumerate(values)}
    places: dict[int, list[int]] = defaultdict(list)
    for place, trial in enumerate(trials):
        if name in trial.settings:
            places[band[trial.settings[name]]].append(place)
    levels = []
    for index in sorted(places):
        own = [trials[place] for place in places[index]]
        middle = own[(len(own) - 1) // 2 : len(own) // 2 + 1]
        median = statistics.fmean(trial.result.value if trial.is_sound else math.nan for trial in middle)
        low, high = values[index * size], values[min((index + 1) * size, len(values)) - 1]
        failed = sum(not trial.is_sound for trial in own)
        levels.append(Level(low, high, own[0] if own[0].is_sound else None, median, len(own), failed))
    return replace(axis, levels=levels, influence=_explained(list(places.values())))


def _explained(groups: Sequence[Sequence[int]]) -> float:
    """ε², which unlike η² does not grow with the number of levels."""
    every = [place for group in groups for place in group]
    if not 1 < len(groups) < len(every):
        return 0
    within = sum(statistics.pvariance(group) * len(group) for group in groups) / (len(every) - len(groups))
    return max(1 - within / statistics.variance(every), 0)


def matched_wins(found: Sweep, axis: Axis, value: Value) -> tuple[int, int]:
    """In how many settings of the other params this value does best, of those where it has a rival."""
    blocks: dict[Hashable, list[Value]] = defaultdict(list)
    for trial in found.trials:
        if trial.is_contender and axis.name in trial.settings:
            others = frozenset(item for item in trial.settings.items() if item[0] != axis.name)
            blocks[others].append(trial.settings[axis.name])
    contests = [tried for tried in blocks.values() if value in tried and len(set(tried)) > 1]
    return sum(tried[0] == value for tried in contests), len(contests)


def far_behind(found: Sweep) -> list[Trial]:
    """Those too far behind the best to share an axis with the rest: four times as far as most are."""
    low, high = near_the_best((trial.result.value for trial in found.ranked), found.direction, factor=4)
    return [trial for trial in found.ranked if not low <= trial.result.value <= high]


def _behind_on_their_own(ranked: Sequence[Trial]) -> int:
    tied = [trial.result for trial in ranked if trial.rank == 1]
    tests = (measure_difference(tied[0], other).p_value for other in tied[1:])
    return sum(p_value is not None and p_value < SIGNIFICANCE for p_value in tests)


def costs_of(
    trials: Sequence[Trial],
    runs: Iterable[Run],
    key: ResultKey,
    trainers: Mapping[str, Sequence[Run]] | None = None,
) -> dict[Trial, float]:
    """Each trial's mean of another metric over its runs, unless that was not measured as the others' was."""
    by_id = {run.run_id: result for run in runs if not run.has_failed and (result := run.shown().get(key))}

    def sources(trial: Trial) -> list[Result]:
        jobs = trial.run.run_ids
        lenders = dict.fromkeys(run.run_id for job in jobs for run in (trainers or {}).get(job, ()))
        return [by_id[each] for each in jobs if each in by_id] or [
            by_id[each] for each in lenders if each in by_id
        ]

    own = {trial: sources(trial) for trial in trials}
    measured = [trial for trial in trials if own[trial]]
    greys = against_peers([RunResult(trial.run, own[trial][0]) for trial in measured]) if measured else []
    means = {
        trial: statistics.fmean(result.value for result in own[trial])
        for trial, grey in zip(measured, greys, strict=True)
        if grey is None
    }
    return {trial: cost for trial, cost in means.items() if math.isfinite(cost)}


def pareto_front(ranked: Sequence[Trial], costs: Mapping[Trial, float], *, sign: int = 1) -> list[Trial]:
    """The trials that no other beats on both value and cost, cheapest first.

    Args:
        ranked: Best first.
        sign: -1 where more of the cost is better, as of a throughput.
    """
    front: list[Trial] = []
    for trial in ranked:
        if trial in costs and (not front or sign * costs[trial] < sign * costs[front[-1]]):
            if front and front[-1].result.value == trial.result.value:
                front.pop()
            front.append(trial)
    return front[::-1]
