"""Candidates: one model, at one step, under one set of hyperparameters and conditions, from any runs.

Keeping two runs apart is a nuisance, and joining two is a wrong result. So whatever is in doubt stays apart.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from evalcore.analysis.identity import OF_A_CHECKPOINT, Job, jobs_by_model, measured_alike, same_candidate
from evalcore.analysis.merging import merge
from evalcore.analysis.naming import named, named_together
from evalcore.analysis.params import (
    comparable_params,
    eval_params,
    hyperparameters,
    param_value,
    rerun_params,
    seed_of,
)
from evalcore.comparison.rule import protocol_differences
from evalcore.protocol import Scheme, fingerprint
from evalcore.result import Result, ResultKey, source_run_ids
from evalcore.run import Run, short_id


def build_candidates(runs: Iterable[Run], *, baseline: Run | None = None) -> list[Run]:
    """A Run for each candidate, where its first member stood. One that has several members lists them.

    Runs that measure the same thing in different ways stay in rows of their own, so that both can be seen.

    Args:
        baseline: One of the runs. Its candidate comes first, and no rerun replaces its results.
    """
    given = {run.reference or id(run): run for run in (*filter(None, [baseline]), *runs)}
    jobs = [Job.of(run, order) for order, run in enumerate(given.values())]
    first = jobs[0] if baseline else None
    placed: list[tuple[int, Run]] = []
    for family in jobs_by_model(jobs):
        rows = [row for alike in same_candidate(family) for row in _rows(alike, first)]
        rows = _with_crashed_seeds([row for row in rows if not all(job.is_guest for job in row)], first)
        for row, candidate in zip(rows, named(rows, list(map(merge, rows))), strict=True):
            placed.append((min(job.order for job in row if not job.is_guest), candidate))
    found = [candidate for _, candidate in sorted(placed, key=lambda pair: pair[0])]
    unnamed = iter(named_together([candidate for candidate in found if candidate.model is None]))
    return [next(unnamed) if candidate.model is None else candidate for candidate in found]


def candidates_of_model(runs: Iterable[Run]) -> list[Run]:
    """The same, where a model is asked for by name: another protocol is then a variant, and not a row."""
    found = []
    for family in jobs_by_model([Job.of(run, order) for order, run in enumerate(runs)]):
        groups = [
            group for alike in same_candidate(family) for group in _with_other_protocols(_rows(alike, None))
        ]
        groups = [group for group in groups if not all(job.is_guest for row in group for job in row)]
        _with_crashed_seeds([group[0] for group in groups], None)
        groups = [group for group in groups if group[0]]
        rows = [[job for row in group for job in row] for group in groups]
        found += named(rows, list(map(_side_by_side, groups)))
    return found


def _with_other_protocols(rows: Sequence[list[Job]]) -> list[list[list[Job]]]:
    """Rows that stand apart only for being measured otherwise go with the first. Any other doubt divides."""
    groups = [[rows[0]]]
    for row in rows[1:]:
        pairs = [
            (rival.evals[key], result)
            for rival in (job for each in groups[0] for job in each)
            for job in row
            for key, result in job.evals.items()
            if key in rival.evals
        ]
        if (
            pairs
            and not row[0].run.has_failed
            and all(protocol_differences(*pair, use_evidence=False) for pair in pairs)
        ):
            groups[0].append(row)
        else:
            groups.append([row])
    return groups


def at_their_ends(runs: Iterable[Run]) -> list[Run]:
    """A setting is judged where each of its seeds ended, which early stopping makes a step of its own."""
    settings: dict[Hashable, dict[int | None, list[Run]]] = defaultdict(lambda: defaultdict(list))
    found: list[Run] = []
    for run in (runs := list(runs)):
        # With neither a model nor a seed, each may be a training of its own.
        is_known = run.model or (run.params and seed_of(run) is not None)
        if run.status == "FINISHED" and run.last_step is not None and is_known:
            traits = frozenset((Job.of(run, 0).traits | comparable_params(eval_params(run))).items())
            settings[run.model, traits][seed_of(run)].append(run)
        else:
            found.append(run)
    for seeds in settings.values():
        ends = {seed: max(run.last_step or 0 for run in own) for seed, own in seeds.items()}
        last = [run for seed, own in seeds.items() for run in own if run.last_step == ends[seed]]
        if len(set(ends.values())) > 1 and None not in ends:
            note = f"seeds ended at steps {min(ends.values()):,} to {max(ends.values()):,}"
            last = [
                replace(
                    run,
                    results=tuple(replace(each, step=None) for each in run.shown().values()),
                    notes=(note,),
                )
                for run in last
            ]
        found += last
    places = {run.run_id: place for place, run in enumerate(runs)}
    return sorted(found, key=lambda run: places[run.run_id])


def each_seed(candidate: Run) -> list[Run]:
    """A candidate as one for each of its seeds."""
    by_seed: dict[int | None, list[Run]] = defaultdict(list)
    for member in candidate.members:
        by_seed[seed_of(member)].append(member)
    if len(by_seed) < 2:
        return [candidate]
    return [run for members in by_seed.values() for run in build_candidates(members) if run.results]


def led_by_a_sound_run(candidate: Run) -> Run:
    """A pin holds one run, which must not be one that failed, diverged or was run again."""
    counted = {run_id for result in candidate.evals().values() for run_id in source_run_ids(result)}

    def flaws(run: Run) -> tuple[bool, bool, bool]:
        later = (each for each in candidate.members if _is_later(each, run) and seed_of(each) == seed_of(run))
        is_rerun = any(each.evals().keys() & run.evals().keys() for each in later if not each.has_failed)
        return run.run_id not in counted, run.has_failed, is_rerun

    if not candidate.members:
        return candidate
    lead = min(candidate.members, key=flaws)
    return replace(candidate, members=(lead, *(run for run in candidate.members if run is not lead)))


def _is_later(run: Run, other: Run) -> bool:
    return bool(run.started and other.started and run.started > other.started)


def told_apart(runs: Sequence[Run]) -> list[Run]:
    """The rows of one table: named apart, and marked so that the rule takes other hyperparameters
    for another model."""
    runs = named_together(runs)
    params = [hyperparameters(run) if run.model else {} for run in runs]
    values: dict[tuple[str | None, str], set[Hashable]] = defaultdict(set)
    for run, own in zip(runs, params, strict=True):
        for name, value in comparable_params(own).items():
            values[run.model, name].add(value)
    return [
        _with_params(run, {name: text for name, text in own.items() if len(values[run.model, name]) > 1})
        for run, own in zip(runs, params, strict=True)
    ]


def _with_params(run: Run, params: dict[str, str]) -> Run:
    def marked(result: Result) -> Result:
        if (model := result.conditions.get("model")) is None:
            return result
        weights = [entry for entry in model.fingerprints if not entry.startswith(Scheme.SETTINGS)]
        own = fingerprint(Scheme.SETTINGS, [model.label, comparable_params(params)])
        model = replace(model, fingerprints=(*weights, own), details={**model.details, **params})
        return replace(result, conditions={**result.conditions, "model": model})

    return replace(run, results=tuple(map(marked, run.results))) if params else run


def _side_by_side(rows: Sequence[Sequence[Job]]) -> Run:
    first, *others = map(merge, rows)
    if not others:
        return first
    results = first.shown()
    for candidate in others:
        for key, result in candidate.evals().items():
            told = protocol_differences(results[key], result, use_evidence=False) if key in results else []
            variant = ", ".join(
                filter(None, [key.variant, *(f"{each.field}={each.value}" for each in told[:1])])
            )
            if key._replace(variant=variant) in results:
                variant = f"{variant} run {short_id(candidate.run_id)}".strip()
            results[key._replace(variant=variant)] = replace(result, variant=variant)
    members = tuple(job.run for row in rows for job in row)
    return replace(first, results=tuple(results.values()), step=None, members=members)


def _rows(alike: Sequence[Job], baseline: Job | None) -> list[list[Job]]:
    """One candidate's jobs in as few rows as hold them, with the usual way of measuring in the first."""
    if len(alike) == 1:
        return [list(alike)]
    ways = {job: _ways(job) for job in alike}
    wanted = _ways(baseline) if baseline else set()
    uses = Counter(way for each in ways.values() for way in each)

    def preference(job: Job) -> tuple[object, ...]:
        usual = min((uses[way] for way in ways[job]), default=0)
        return job is not baseline, job.run.has_failed, not ways[job] <= wanted, -usual, job.order

    rows: list[_Row] = []
    for job in sorted(alike, key=preference):
        row = next((row for row in rows if row.takes(job, baseline)), None)
        if row is None:
            rows.append(row := _Row())
        row.add(job)
    return [sorted(row.jobs, key=lambda job: (job.is_guest, job.order)) for row in rows]


def _ways(job: Job) -> set[Hashable]:
    return {(result.metric, frozenset(result.protocol.items())) for result in job.evals.values()}


class _Row:
    """Jobs whose results are of other evals, or are replicates or reruns of each other."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self._holders: dict[ResultKey, dict[int | None, Job]] = defaultdict(dict)

    def add(self, job: Job) -> None:
        self.jobs.append(job)
        for key in job.evals:
            self._holders[key].setdefault(job.seed, job)

    def takes(self, job: Job, baseline: Job | None) -> bool:
        if self.jobs[0].run.has_failed:  # They come last, and have nothing sound to be left out of.
            return False
        rivals, repeated = set(), set()
        for key, result in job.evals.items():
            if not (holders := self._holders.get(key)):
                continue
            rivals.add(first := next(iter(holders.values())))
            again = holders.get(job.seed)
            if (job.seed is None) != (first.seed is None) or not measured_alike(first.evals[key], result):
                return False
            if again is None and first.evals[key].step != result.step and not job.run.has_failed:
                return False
            repeated.add(again)
        if any(again is baseline or not _may_supersede(again, job) for again in filter(None, repeated)):
            return False
        own = comparable_params(eval_params(job.run)) if rivals else {}
        return not any(_conflict(own, comparable_params(eval_params(rival.run))) for rival in rivals)


def _may_supersede(first: Job, second: Job) -> bool:
    """Whoever gave two names, or wrote two rows in one file, wants to see both."""
    source = first.run.provenance.get("source_file")
    same_file = source is not None and source == second.run.provenance.get("source_file")
    repeated = (
        {name: param_value(text) for name, text in rerun_params(job.run).items()} for job in (first, second)
    )
    is_same_model = first.run.model is not None and first.run.model == second.run.model
    return is_same_model and not same_file and not _conflict(*repeated)


def _conflict(first: Mapping[str, object], second: Mapping[str, object]) -> bool:
    return any(second.get(name, value) != value for name, value in first.items())


def _with_crashed_seeds(rows: list[list[Job]], baseline: Job | None) -> list[list[Job]]:
    """A seed that crashed stopped at a step of its own. It belongs with the seeds that went on."""
    crashed = [row for row in rows if len(row) == 1 and row[0].run.has_failed and row[0] is not baseline]
    sound = [row for row in rows if not all(job.run.has_failed for job in row)]
    for row in crashed:
        (job,) = row
        own = {name: value for name, value in job.traits.items() if name not in ("@step", *OF_A_CHECKPOINT)}
        homes = [
            home
            for home in sound
            if job.seed is not None
            and job.run.step is None
            and home[0].seed is not None
            and (home[0].step or 0) >= (job.step or 0)
            and not any(_conflict(own, member.traits) for member in home)
        ]
        last = max((home[0].step or 0 for home in homes), default=0)
        if len(homes := [home for home in homes if (home[0].step or 0) == last]) == 1:
            homes[0].append(row.pop())
    return list(filter(None, rows))
