"""Which runs make up a baseline. Further evals and seeds complete it, and no rerun replaces its results."""

from collections.abc import Sequence

from evalcore.analysis.attribution import contradictions, is_earlier
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.identity import Job, jobs_by_model, same_candidate
from evalcore.analysis.params import comparable_params, hyperparameters, seed_of
from evalcore.result import ResultKey
from evalcore.run import Run


def whole_baseline(baseline: Run, new: Sequence[Run], earlier: Sequence[Run]) -> Run:
    """The candidate of a run that is not pinned. A new rerun of an older baseline is news, and stays out."""
    siblings = [run for run in earlier if run.model == baseline.model]
    if baseline.members:
        return extended(baseline, [*siblings, *new])
    whole = build_candidates(siblings, baseline=baseline)[0]
    if all(run.run_id != baseline.run_id for run in new):
        return extended(whole, new)
    return build_candidates([*(whole.members or [whole]), *new], baseline=baseline)[0]


def extended(baseline: Run, runs: Sequence[Run]) -> Run:
    """With the evals and seeds that it lacks. The first to come stays, so it is the same in every week."""
    own = list(baseline.members or [baseline])
    others = _of_one_candidate(own, [run for run in runs if not is_member(run, baseline)])
    held = {
        each for run in own if not run.has_failed or baseline.has_failed for each in _evals(run, baseline)
    }
    reruns = [run for run in others if not held.isdisjoint(_evals(run, baseline))]
    # A name that is used again, or a setting that the baseline does not record, has jobs of its own.
    disputes = contradictions([*own, *reruns])
    settings = [params for run in reruns if (params := _params(run)) not in map(_params, own)]
    joining = []
    for run in sorted(others, key=lambda run: (run.has_failed, _distance(run, own[0]))):
        is_foreign = _params(run) in settings or any(each.is_nearer_rerun(run) for each in disputes)
        if not is_foreign and held.isdisjoint(evals := _evals(run, baseline)):
            joining.append(run)
            held |= evals
    whole = build_candidates([*own, *joining])[0] if joining else baseline
    return whole if set(baseline.run_ids) <= set(whole.run_ids) else baseline


def with_baseline(baseline: Run, runs: Sequence[Run]) -> list[Run]:
    """These runs' candidates, after the baseline just as it is."""
    own, rest = baseline.members or (baseline,), [run for run in runs if not is_member(run, baseline)]
    # Built together, they are also named by what tells them from it.
    together = build_candidates([*own, *rest], baseline=own[0])
    return together if together[0].reference == baseline.reference else [baseline, *build_candidates(rest)]


def is_member(run: Run, candidate: Run) -> bool:
    """Another checkpoint of one of its runs is not."""
    return any(
        (run.step is None and member.step is None) or run.last_step in (None, member.last_step)
        for member in candidate.members or (candidate,)
        if member.run_id == run.run_id
    )


def _of_one_candidate(own: Sequence[Run], runs: Sequence[Run]) -> list[Run]:
    """Those of the runs, or of their checkpoints, that are about the same model as these."""
    jobs = [Job.of(run, order) for order, run in enumerate([*own, *runs])]
    family = next(each for each in jobs_by_model(jobs) if jobs[0] in each)
    alike = next(each for each in same_candidate(family) if jobs[0] in each)
    return [job.run for job in alike if job.order >= len(own)]


def _evals(run: Run, baseline: Run) -> set[tuple[int | None, ResultKey]]:
    """A result of an earlier checkpoint holds no place."""
    return {(seed_of(run), key) for key, result in run.evals().items() if not is_earlier(result, baseline)}


def _params(run: Run) -> object:
    return comparable_params(hyperparameters(run))


def _distance(run: Run, other: Run) -> float:
    return abs((run.started - other.started).total_seconds()) if run.started and other.started else 0.0
