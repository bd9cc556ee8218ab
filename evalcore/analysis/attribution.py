"""Whether a result can be put down to the checkpoint that its row stands for."""

from typing import Literal, NamedTuple

from evalcore.comparison.compare import compare
from evalcore.result import Result, is_folded
from evalcore.run import Run

# Sampling alone makes a rerun differ at the usual level one time in twenty.
_OTHER_WEIGHTS_P_VALUE = 0.001


class Doubt(NamedTuple):
    """Why a result cannot speak for a candidate, or for the baseline.

    Attributes:
        kind: It is of an earlier checkpoint; of a job that failed; or of a job that a rerun contradicts.
        run: The candidate for the first kind, and otherwise that job.
    """

    kind: Literal["step", "failed", "contradicted"]
    result: Result
    run: Run
    of_baseline: bool = False


def baseline_doubt(result: Result, baseline: Run) -> Doubt | None:
    """A baseline is chosen, whatever became of its jobs. An earlier checkpoint is still another model."""
    return Doubt("step", result, baseline, of_baseline=True) if _is_earlier(result, baseline) else None


def candidate_doubt(result: Result, candidate: Run) -> Doubt | None:
    if _is_earlier(result, candidate):
        return Doubt("step", result, candidate)
    job = _job_of(result, candidate)
    if job is None:
        return None
    if job.has_failed:
        return Doubt("failed", result, job)
    return Doubt("contradicted", result, job) if _is_contradicted(job, candidate) else None


def _is_earlier(result: Result, run: Run) -> bool:
    return result.step is not None and result.step < (run.last_step or 0)


def _job_of(result: Result, candidate: Run) -> Run | None:
    run_id = None if is_folded(result) else result.details.get("run_id")
    return next((member for member in candidate.members if member.run_id == run_id), None)


def _is_contradicted(job: Run, candidate: Run) -> bool:
    """A name such as "nightly" may be used again for new weights, which then score otherwise."""
    shown = candidate.shown()
    for key, own in job.evals().items():
        later, model = shown.get(key, own), own.conditions.get("model")
        rerun = _job_of(later, candidate)
        if rerun and rerun is not job and own.step == later.step and not (model and model.fingerprints):
            p_value = compare(own, later).p_value
            if p_value is not None and p_value < _OTHER_WEIGHTS_P_VALUE:
                return True
    return False
