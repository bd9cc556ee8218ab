"""An experiment as it stood at the end of a period: the runs that logged in it, and those before."""

import functools
import json
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

import pandas as pd

from evalcore.analysis.params import comparable_params, eval_params, hyperparameters, seed_of
from evalcore.analysis.period import Period
from evalcore.catalog.catalog import FullCatalog
from evalcore.protocol import FIELDS
from evalcore.result import is_training_log
from evalcore.run import Run
from evalcore.tracking.reading import as_datetime

# Beside the other runs of the period's own candidates. They offer a baseline, and count as candidates tried.
MAX_EARLIER_RUNS = 400
# Of an eval that is repeated every night, the latest counts, or the first for a baseline.
# A few more may be of other weights.
MAX_RERUNS = 3

_Params = frozenset[tuple[str, str | float]]


class PeriodRuns(NamedTuple):
    """Each list is oldest first."""

    new: list[Run]
    earlier: list[Run]


def latest_week(catalog: FullCatalog, experiment: str) -> Period:
    """The last week in which a run started or an eval was logged, or else this one."""
    times = catalog.run_outlines(experiment)[["started", "last_eval"]]
    return Period.week_of(as_datetime(int(times.max().max())) if len(times) else datetime.now(UTC))


def runs_of_period(catalog: FullCatalog, experiment: str, period: Period) -> PeriodRuns:
    """The runs that started or logged in a period, and the earlier ones that a review of it needs."""
    outlines, span = catalog.run_outlines(experiment), period.milliseconds
    outlines = outlines[outlines.started < span.stop]
    reaching = outlines.run_id[(outlines.started >= span.start) | (outlines["last"] >= span.start)]
    runs = {run.run_id: _as_of(catalog, run, span.stop) for run in catalog.load(reaching)}
    new = [
        run
        for run in runs.values()
        if (run.started and run.started >= period.start) or any(map(period.holds, run.results))
    ]
    before = outlines[~outlines.run_id.isin([run.run_id for run in new])]
    wanted = {*before.run_id[-MAX_EARLIER_RUNS:], *_related(before, new)}
    runs |= {run.run_id: run for run in catalog.load(wanted - runs.keys())}
    return PeriodRuns(_current(new), _current(runs[run_id] for run_id in before.run_id if run_id in runs))


def other_runs_of(catalog: FullCatalog, experiment: str, baseline: Run, known: Collection[str]) -> list[Run]:
    """The baseline's further runs, whenever they were logged."""
    outlines = catalog.run_outlines(experiment)
    related = _related(outlines, [baseline])
    if baseline.model is None and any(seed_of(run) is not None for run in baseline.members or (baseline,)):
        related = list(outlines.run_id[outlines.model.isna()][-MAX_EARLIER_RUNS:])
    return _current(catalog.load(run_id for run_id in related if run_id not in known))


def _current(runs: Iterable[Run]) -> list[Run]:
    return [run for run in runs if not run.is_superseded]


def _related(outlines: pd.DataFrame, runs: Sequence[Run]) -> list[str]:
    """The ids of the runs that may be part of these runs' candidates. Most of a sweep need not be read."""
    own: dict[str, set[_Params]] = defaultdict(set)
    for run in runs:
        if run.model:
            own[run.model].add(frozenset(comparable_params(hyperparameters(run)).items()))
    found: dict[tuple[str, _Params, Hashable, int], list[str]] = defaultdict(list)
    others: dict[str, set[_Params]] = defaultdict(set)
    rows = outlines[outlines.model.isin(list(own))][["run_id", "model", "params", "content"]]
    for run_id, model, text, content in rows.to_numpy().tolist():
        params, rest = _described(model, text)
        others[model].add(params)
        found[model, params, rest, content].append(run_id)
    # A run that records less may fit another setting too, and then joins neither. So that one is needed.
    near = {model: _fitting(others[model], own[model] | _fitting(others[model], own[model])) for model in own}
    kept = {
        run_id
        for (model, params, *_), ids in found.items()
        if params in near[model]
        for run_id in (ids[0], *ids[-MAX_RERUNS:])
    }
    return [run_id for run_id in rows.run_id if run_id in kept]


@functools.lru_cache(maxsize=2**14)
def _described(model: str, params: str) -> tuple[_Params, Hashable]:
    """A run's hyperparameters, and what else tells it from a rerun, from the JSON of its params."""
    run = Run(name="", model=model, params=json.loads(params))
    # Those named after a field only repeat its results' settings.
    own = {name: text for name, text in hyperparameters(run).items() if name not in FIELDS}
    return frozenset(comparable_params(own).items()), (seed_of(run), frozenset(eval_params(run).items()))


def _fitting(settings: set[_Params], wanted: set[_Params]) -> set[_Params]:
    """The settings that agree with one of those wanted on every param that both have."""
    by_names: dict[frozenset[str], list[_Params]] = defaultdict(list)
    for each in settings:
        by_names[frozenset(name for name, _ in each)].append(each)
    found = set()
    for names, alike in by_names.items():
        parts = {frozenset(item for item in each if item[0] in names) for each in wanted}
        for shared in {frozenset(name for name, _ in part) for part in parts}:
            found |= {each for each in alike if frozenset(it for it in each if it[0] in shared) in parts}
    return found


def _as_of(catalog: FullCatalog, run: Run, end: int) -> Run:
    """A run that went on is taken at the last step that it had evaluated by then."""
    later = [result for result in run.results if result.logged >= end]
    if not later:
        return run
    moved = {result.key for result in later if result.step is not None and not is_training_log(result)}
    steps = [
        int(step) for curve in catalog.curves([run.run_id], moved) for step in curve.steps[curve.times < end]
    ]
    if steps:
        run = next(iter(catalog.load([run.run_id], step=max(steps))), run)
    return replace(run, results=tuple(result for result in run.results if result.logged < end))
