"""What a review finds: where the week's candidates stand, and what to know before reading their results."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from evalcore._util.text import listed
from evalcore.analysis.baseline import is_member, whole_baseline
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.criteria import Criteria, Requirement
from evalcore.analysis.identity import weights_of
from evalcore.analysis.params import comparable_params, hyperparameters, seed_of
from evalcore.analysis.series import condition_identities
from evalcore.analysis.standing import Assessment, Standing, assess, best_first
from evalcore.analysis.table import ComparisonTable, Remember, Row, afresh, column_filter, compare_runs
from evalcore.comparison.verdicts import Reason, Verdict
from evalcore.result import Result, ResultKey
from evalcore.run import LIKE, SUITE, Run

# The best of ten equal candidates lies about one and a half standard errors above the truth.
MANY_CANDIDATES = 10
MAX_LEADERS_COMPARED = 4


class ProtocolChange(NamedTuple):
    """One way in which results were measured unlike the baseline's."""

    reason: Reason
    runs: list[Run]
    results: list[Result]


class Gap(NamedTuple):
    """Required results that these finished runs lack."""

    missing: list[Result]
    runs: list[Run]


class Reuse(NamedTuple):
    """A dataset on which many candidates have been tried.

    Attributes:
        is_test: Whether it was logged as a test split. Otherwise its split was not given.
    """

    dataset: str
    candidates: int
    is_test: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """The findings on one week's runs.

    Attributes:
        table: Its rows are the `candidates`. None when no run has a result to be the baseline.
        candidates: Best first.
        unmet: Sentences on what the criteria ask for and the baseline cannot give.
        against_runner_up: Where two are ahead, the first's standing with the second as its baseline.
        new_seeds: The week's runs that are further seeds of an older baseline, and so are in its mean.
    """

    table: ComparisonTable | None
    failed: list[Run]
    unfinished: list[Run]
    candidates: list[Assessment] = field(default_factory=list)
    required: Mapping[ResultKey, Requirement] = field(default_factory=dict)
    unmet: list[str] = field(default_factory=list)
    against_runner_up: Standing | None = None
    new_seeds: list[Run] = field(default_factory=list)
    protocol_changes: list[ProtocolChange] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    reuse: list[Reuse] = field(default_factory=list)


def evaluated(runs: Sequence[Run]) -> list[Run]:
    """The runs that have an eval. Where none has, those that have training logs."""
    return [run for run in runs if run.evals()] or [run for run in runs if run.results]


def default_baseline(new: Sequence[Run], earlier: Sequence[Run]) -> Run | None:
    """The latest earlier run that was measured most like the new ones, or else the first of those.

    Both lists are oldest first. Taking simply the latest would let one odd run turn a whole week grey.
    """
    new, earlier = evaluated(new), evaluated(earlier)
    wanted = Counter(_measurement(result) for run in new for result in run.evals().values())
    datasets = {(key.dataset, key.metric) for run in new for key in run.evals() or run.shown()}

    def likeness(run: Run) -> tuple[int, int]:
        results = run.shown().values()
        alike = sum(wanted[_measurement(result)] for result in results)
        return alike, sum((result.dataset, result.metric) in datasets for result in results)

    usable = [run for run in reversed(earlier) if run.results and run.status == "FINISHED"]
    if (best := max(usable, key=likeness, default=None)) and any(likeness(best)):
        return best

    def is_alone(run: Run) -> bool:
        return all(wanted[_measurement(result)] == 1 for result in run.shown().values())

    measured = (run for run in new if run.results)
    return min(measured, key=lambda run: (run.status != "FINISHED", is_alone(run)), default=best)


def review_runs(
    baseline: Run | None,
    new: Sequence[Run],
    earlier: Sequence[Run],
    criteria: Criteria | None = None,
    *,
    is_recent: Callable[[Result], bool] = lambda _: True,
    is_whole: bool = False,
    remember: Remember = afresh,
) -> Review:
    """Review the candidates that have a recent result in one of the new runs.

    Earlier runs complete them, and the baseline unless it `is_whole`, and count as candidates tried. Both
    lists are oldest first.
    """
    failed = [run for run in new if run.has_failed]
    unfinished = [run for run in new if run.status != "FINISHED" and not run.has_failed]
    if baseline is None:
        return Review(table=None, failed=failed, unfinished=unfinished)
    criteria, measured = criteria or Criteria(), evaluated(new)
    whole = baseline if is_whole else whole_baseline(baseline, new, earlier)
    fresh = {run.run_id for run in measured}
    models, covered = {run.model for run in measured}, fresh | {run.parent_id for run in new}
    rest = [*(run for run in earlier if run.model in models), *new]
    candidates = [
        criteria.directed(run)
        for run in build_candidates(run for run in rest if not is_member(run, whole))
        if any(
            member.run_id in fresh and any(map(is_recent, _latest(member)))
            for member in run.members or (run,)
        )
    ]
    whole = criteria.directed(whole)
    required, usual = criteria.requirements(whole), column_filter([whole, *measured])

    def keep(key: ResultKey) -> bool:
        return key in required or usual(key)

    candidates = [run for run in candidates if any(map(keep, run.shown()))]
    table = compare_runs(whole, candidates, keep=keep, fold=False, remember=remember)
    unmet = criteria.unmet(whole)
    assessed = assess(table, required, is_blocked=bool(unmet))
    if len(rows := _without_remeasured(assessed)) < len(assessed):
        assessed = assess(replace(table, rows=rows), required, is_blocked=bool(unmet))
    ranked = best_first(assessed)
    found, against_runner_up = _head_to_head(ranked, criteria, remember)
    table = replace(table, rows=[each.row for each in found])
    return Review(
        table=table,
        candidates=found,
        required=required,
        unmet=unmet,
        against_runner_up=against_runner_up,
        new_seeds=_new_seeds(whole, fresh),
        failed=failed,
        unfinished=unfinished,
        protocol_changes=_protocol_changes(table),
        gaps=_gaps(table, [run for run in new if run.run_id not in covered], required),
        reuse=_reuse(table, [*earlier, *new]),
    )


def _without_remeasured(found: Sequence[Assessment]) -> list[Row]:
    """A row that lacks results gives way to the one that `run --like` made of the same weights."""
    replaced = [
        [each for each in found if _gives_way(each, home)] if _is_repeat(home.run) else [] for home in found
    ]
    gone = {id(each) for some in replaced for each in some}
    rows = []
    for each, some in zip(found, replaced, strict=True):
        names = listed(f"“{other.run.label}”" for other in some)
        run = replace(each.run, notes=(*each.run.notes, f"measured as the baseline was, in place of {names}"))
        if id(each) not in gone:
            rows.append(replace(each.row, run=run) if some else each.row)
    return rows


def _is_repeat(candidate: Run) -> bool:
    return any(run.provenance.get(SUITE, "").startswith(LIKE) for run in candidate.members or (candidate,))


def _gives_way(old: Assessment, new: Assessment) -> bool:
    if old.standing not in (Standing.INCOMPLETE, Standing.NOT_COMPARABLE) or new.is_unsound:
        return False
    before, after = (
        {weights_of(result.conditions.get("model"))[:1] for result in side.run.evals().values()} - {()}
        for side in (old, new)
    )
    lacks_less = {check.key for check in new.lacking} < {check.key for check in old.lacking}
    return lacks_less and bool(before) and before <= after


def _latest(run: Run) -> list[Result]:
    """What it shows, and what was measured again with no step, which a result with a step would hide."""
    evals = run.evals()
    unstepped = [result for result in run.results if result.step is None and run.step is None]
    return [*(evals or run.shown()).values(), *(each for each in unstepped if each.key in evals)]


def _new_seeds(baseline: Run, fresh: Collection[str]) -> list[Run]:
    older = {seed_of(run) for run in baseline.members if run.run_id not in fresh}
    return [run for run in baseline.members if older and seed_of(run) not in {None, *older}]


def _head_to_head(
    found: list[Assessment], criteria: Criteria, remember: Remember
) -> tuple[list[Assessment], Standing | None]:
    """Put first the leader that no other beats, and say how it stands against the second."""

    @cache
    def standing(place: int, against: int) -> Standing:
        rival = found[against].run
        required = {key: replace(each, margin=None) for key, each in criteria.requirements(rival).items()}
        table = compare_runs(
            rival, [found[place].run], keep=required.__contains__, fold=False, remember=remember
        )
        return next((each.standing for each in assess(table, required)), Standing.NOT_COMPARABLE)

    leaders = [
        place for place, each in enumerate(found[:MAX_LEADERS_COMPARED]) if each.standing is Standing.AHEAD
    ]
    if len(leaders) < 2:
        return found, None
    first = 0
    for place in leaders[1:]:
        if standing(place, first) is Standing.AHEAD:
            first = place
    order = [first, *(place for place in range(len(found)) if place != first)]
    return [found[place] for place in order], standing(*order[:2])


def _measurement(result: Result) -> Hashable:
    return result.metric, frozenset(result.protocol.items())


def _protocol_changes(table: ComparisonTable) -> list[ProtocolChange]:
    changes: dict[Reason, ProtocolChange] = {}
    for row in table.rows:
        for cell in row.cells.values():
            for reason in cell.reasons if cell.baseline and cell.verdict is Verdict.INCOMPARABLE else ():
                change = changes.setdefault(reason, ProtocolChange(reason, [], []))
                change.results.append(cell.candidate)
                if not change.runs or change.runs[-1] is not row.run:
                    change.runs.append(row.run)
    # Metrics may word one change differently: only some of them count reference images, for example.
    merged: dict[Hashable, ProtocolChange] = {}
    for reason, runs, results in sorted(changes.values(), key=lambda change: -len(change.results)):
        where = frozenset(run.reference for run in runs), frozenset(result.dataset for result in results)
        merged.setdefault((reason.field, where), ProtocolChange(reason, runs, [])).results.extend(results)
    return list(merged.values())


def _gaps(
    table: ComparisonTable, empty: Sequence[Run], required: Mapping[ResultKey, Requirement]
) -> list[Gap]:
    expected = {key: each.baseline for key, each in required.items()}
    # A training run has no eval of its own, if other jobs evaluate its model.
    covered = {run.model for run in (table.baseline, *(row.run for row in table.rows))} - {None}
    gaps: dict[Hashable, Gap] = {}
    for run, present in [
        *((row.run, set(row.cells)) for row in table.rows),
        *((run, set()) for run in empty if run.model not in covered),
    ]:
        if run.status == "FINISHED" and (keys := tuple(key for key in expected if key not in present)):
            gaps.setdefault(keys, Gap([expected[key] for key in keys], [])).runs.append(run)
    return list(gaps.values())


def _reuse(table: ComparisonTable, runs: Sequence[Run]) -> list[Reuse]:
    in_use = {cell.candidate.dataset for row in table.rows for cell in row.cells.values()}
    tried: dict[tuple[str, str], set[Hashable]] = defaultdict(set)
    tests = set()
    for run in runs:
        # A curve over training is a choice among checkpoints only where the data is known to be for testing.
        on_test = [result for result in run.results if result.split == "test"]
        tests |= {result.dataset for result in on_test}
        params = frozenset(comparable_params(hyperparameters(run)).items())
        for result in [*on_test, *(result for result in run.evals().values() if result.split is None)]:
            if result.dataset in in_use:
                tried[result.dataset, result.metric].add(_candidate(run, result, params))
    counts: dict[str, int] = {}
    for (dataset, _), candidates in tried.items():
        counts[dataset] = max(counts.get(dataset, 0), len(candidates))
    return [Reuse(name, count, name in tests) for name, count in counts.items() if count >= MANY_CANDIDATES]


def _candidate(run: Run, result: Result, params: frozenset[Hashable]) -> Hashable:
    """What was tried. Seeds of one model are one candidate, though their weights differ."""
    tried = condition_identities(result)
    if result.seed is not None or "model" not in result.conditions:
        tried["model"] = run.model or (None if params else run.name), result.step
    return frozenset(tried.items()), params
