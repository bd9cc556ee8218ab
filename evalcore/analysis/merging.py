"""A candidate's runs as one: seeds are averaged, the latest rerun counts, and what failed is left out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evalcore._util.text import counted, listed
from evalcore.analysis.identity import Job
from evalcore.analysis.seeds import fold_results
from evalcore.result import Result, ResultKey, is_training_log
from evalcore.run import Run, short_id

LEFT_OUT = "left out"


class _Measurement(NamedTuple):
    job: Job
    result: Result


def merge(jobs: Sequence[Job]) -> Run:
    """One Run with every result of these jobs. Each result's notes say what was left out of it."""
    lead = jobs[0].run
    if len(jobs) == 1:
        return lead
    sound = [job for job in jobs if not job.run.has_failed] or jobs
    seeds, step = {None, *(job.seed for job in sound)}, sound[0].step
    found: dict[ResultKey, list[_Measurement]] = defaultdict(list)
    for job in jobs:
        for key, result in job.run.shown().items():
            found[key].append(_Measurement(job, result))
    # A job that failed may still hold the only sound result of an eval, if it is about the same weights.
    trusted = {job for job in jobs if job in sound or (job.seed in seeds and job.step == step)}
    diverged = _diverged_seeds(sound)
    results = [
        _one_result(each, sound, diverged)
        for each in found.values()
        if any(entry.job in trusted for entry in each)
    ]
    failed = [job for job in jobs if job not in sound]
    names = {job: _which(job, is_alone=job.seed not in seeds) for job in failed}
    notes = [f"{names[job]} {_fate(job)}, and is {LEFT_OUT}" for job in failed if job not in trusted]
    notes += [f"{names[job]} {_fate(job)}" for job in failed if job in trusted]
    evals = [result for result in results if not is_training_log(result)]
    notes += ["the latest rerun counts"] * any(result.details.get("rerun") for result in evals)
    for seed in sorted({seed for result in evals for seed in non_finite_seeds(result)}):
        lacking = [result.definition.label for result in evals if seed in non_finite_seeds(result)]
        where = f" of {listed(dict.fromkeys(lacking))}" if len(lacking) < len(evals) else ""
        notes.append(
            f"seed {seed} {'diverged' if seed in diverged else 'is not finite'}, and is {LEFT_OUT}{where}"
        )
    return replace(
        lead,
        results=tuple(results),
        step=None,
        diverged_by=None,
        status=next((job.run.status for job in sound if job.run.status != "FINISHED"), "FINISHED"),
        params={
            name: text
            for job in reversed(sound)
            for name, text in job.run.params.items()
            if all(other.run.params.get(name, text) == text for other in sound)
        },
        problems=tuple(problem for job in jobs for problem in job.run.problems),
        members=tuple(job.run for job in jobs),
        notes=tuple(dict.fromkeys([*lead.notes, *notes])),
    )


def non_finite_seeds(result: Result) -> Sequence[int]:
    """The seeds that were left out of a mean because their value, or their loss, is NaN or infinite."""
    seeds: Sequence[int] = result.details.get("non_finite_seeds", ())
    return seeds


def _diverged_seeds(jobs: Sequence[Job]) -> set[int]:
    """Those whose loss is not finite, unless they were run again."""

    def is_rerun(job: Job) -> bool:
        later = (
            each for each in jobs if each.seed == job.seed and (each.time, each.order) > (job.time, job.order)
        )
        return any(each.evals.keys() >= job.evals.keys() for each in later)

    return {job.seed for job in jobs if job.seed is not None and job.run.has_diverged and not is_rerun(job)}


def _one_result(measured: Sequence[_Measurement], sound: Sequence[Job], diverged: set[int]) -> Result:
    usable = [entry for entry in measured if entry.job in sound]
    details: dict[str, object] = {}
    notes = [] if usable else [f"It is from {_which(measured[0].job)}, which {_fate(measured[0].job)}."]
    if usable and (failed := [entry.job for entry in measured if entry.job not in sound]):
        seeds = {entry.job.seed for entry in usable}
        told = (f"{_which(job, is_alone=job.seed not in seeds)}, which {_fate(job)}" for job in failed)
        notes.append(f"Left out: {listed(told)}.")
    by_seed: dict[int | None, list[_Measurement]] = defaultdict(list)
    for entry in usable or measured[:1]:
        by_seed[entry.job.seed].append(entry)
    latest = [max(tries, key=_recency) for tries in by_seed.values()]
    for entry, tries in zip(latest, by_seed.values(), strict=True):
        if (count := sum(other.result.step == entry.result.step for other in tries)) > 1:
            details["rerun"] = True
            what = "This" if len(by_seed) == 1 else f"Seed {entry.job.seed}"
            notes.append(f"{what} was rerun: of {counted(count, 'run')}, the latest finished one counts.")
    finite = [entry for entry in latest if math.isfinite(entry.result.value)] or latest[:1]
    finite = [entry for entry in finite if entry.job.seed not in diverged] or finite
    result = _mean(finite) if len(finite) > 1 else finite[0].result
    details |= {**result.details, "run_id": finite[0].job.run.run_id}
    if lost := [entry.job.seed for entry in latest if entry not in finite]:
        details["non_finite_seeds"] = lost
        notes.append(
            f"Left out, as its value or its loss is not finite: {listed(f'seed {seed}' for seed in lost)}."
        )
    return replace(result, details={**details, "merged": notes}, notes=(*result.notes, *notes))


def _mean(replicates: Sequence[_Measurement]) -> Result:
    results = [replace(result, seed=job.seed) for job, result in replicates]
    mean = fold_results(results, [job.run.run_id for job, _ in replicates])
    if is_training_log(results[0]):
        mean = replace(mean, details={**mean.details, "training_log": True})
    weights = {job.weights for job, _ in replicates}
    if len(weights) > 1 or not weights.pop():
        return mean
    # Seeds of the sampling leave the weights as they were, and the rule may go by them.
    return replace(mean, conditions=results[0].conditions, details={**mean.details, "same_weights": True})


def _recency(entry: _Measurement) -> tuple[object, ...]:
    step = entry.result.step
    return step is not None, step or 0, entry.job.run.status == "FINISHED", entry.job.time, entry.job.order


def _which(job: Job, *, is_alone: bool = True) -> str:
    """`is_alone` unless another run carried its seed on."""
    run = f"run {short_id(job.run.run_id)}"
    return run if job.seed is None else f"seed {job.seed}" if is_alone else f"{run} of seed {job.seed}"


def _fate(job: Job) -> str:
    return "was killed" if job.run.status == "KILLED" else "failed"
