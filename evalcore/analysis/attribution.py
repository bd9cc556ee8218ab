"""Whether a result can be put down to the checkpoint that its row stands for."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from evalcore.analysis.identity import weights_of
from evalcore.analysis.params import seed_of
from evalcore.comparison.compare import compare
from evalcore.result import Result, ResultKey, source_run_ids
from evalcore.run import Run

# Training seldom ends on a step at which every eval is due. One within this share of the steps counts.
MAX_LAG = 0.2
# Sampling alone makes a rerun differ at the usual level one time in twenty.
_OTHER_WEIGHTS_P_VALUE = 0.001


class Doubt(NamedTuple):
    """Why a result cannot speak for a candidate, or for the baseline.

    Attributes:
        kind: It is of an earlier checkpoint; of other weights than a later result; measured again with no
            step; of a job that failed; or of the time of a job that a rerun contradicts.
        run: The candidate for the first three kinds, and otherwise that job.
    """

    kind: Literal["step", "weights", "superseded", "failed", "contradicted"]
    result: Result
    run: Run
    of_baseline: bool = False


class Contradiction(NamedTuple):
    """A run whose rerun scores otherwise, as when a name such as "nightly" is used for new weights."""

    first: Run
    rerun: Run

    def is_nearer_rerun(self, run: Run) -> bool:
        """Whether a job more likely goes with the rerun's weights than with the first's."""
        return abs(_time(run) - _time(self.rerun)) < abs(_time(run) - _time(self.first))


def contradictions(runs: Sequence[Run], *, doubting: Sequence[Run] | None = None) -> list[Contradiction]:
    """Between each eval's first run and its last, where no fingerprint shows the weights.

    Each costs a test. With `doubting`, only those that would put one of these jobs in doubt are made.
    """
    tries: dict[Hashable, list[tuple[Run, Result]]] = defaultdict(list)
    for run in sorted(runs, key=_time):
        for key, result in run.evals().items() if not run.has_failed else ():
            if not _weights(result):
                tries[key, result.step, seed_of(run)].append((run, result))
    found = []
    for (first, before), (rerun, after) in ((each[0], each[-1]) for each in tries.values() if len(each) > 1):
        dispute = Contradiction(first, rerun)
        if doubting is None or not all(map(dispute.is_nearer_rerun, doubting)):
            p_value = compare(before, after).p_value
            if p_value is not None and p_value < _OTHER_WEIGHTS_P_VALUE:
                found.append(dispute)
    return found


def is_earlier(result: Result, run: Run) -> bool:
    """Whether it is of a checkpoint well before the one that the run stands for."""
    return result.step is not None and result.step < (1 - MAX_LAG) * (run.last_step or 0)


def baseline_doubt(result: Result, baseline: Run) -> Doubt | None:
    """A baseline is chosen, whatever became of its jobs. An earlier checkpoint is still another model."""
    return Doubt("step", result, baseline, of_baseline=True) if is_earlier(result, baseline) else None


def candidate_doubts(results: Mapping[ResultKey, Result], candidate: Run) -> dict[ResultKey, Doubt | None]:
    jobs = {job.run_id: job for result in results.values() for job in _jobs(result, candidate)}
    disputes = contradictions(candidate.members, doubting=list(jobs.values()))
    shown = {id(job): job.shown() for job in (candidate, *candidate.members)}
    return {key: _doubt(result, candidate, disputes, shown) for key, result in results.items()}


def _doubt(
    result: Result,
    candidate: Run,
    disputes: Iterable[Contradiction],
    shown: Mapping[int, Mapping[ResultKey, Result]],
) -> Doubt | None:
    if is_earlier(result, candidate):
        return Doubt("step", result, candidate)
    for job in _jobs(result, candidate):
        own = shown[id(job)].get(result.key, result)
        later = [each for each in job.results if each.logged > own.logged and job.step is None]
        if own.step is not None and any(each.step is None and each.key == own.key for each in later):
            return Doubt("superseded", result, candidate)
        if _weights(own) and any(
            _weights(each) not in (None, _weights(own)) for each in later if each.step == own.step
        ):
            return Doubt("weights", result, candidate)
        if job.has_failed and job is not candidate:
            return Doubt("failed", result, job)
        mine = (each for each in disputes if seed_of(each.first) == seed_of(job))
        if job is not candidate and not all(each.is_nearer_rerun(job) for each in mine):
            return Doubt("contradicted", result, job)
    return None


def _jobs(result: Result, candidate: Run) -> list[Run]:
    ids = source_run_ids(result)
    return [member for member in candidate.members if member.run_id in ids] or [candidate]


def _weights(result: Result) -> str | None:
    return next(iter(weights_of(result.conditions.get("model"))), None)


def _time(run: Run) -> float:
    return run.started.timestamp() if run.started else 0.0
