"""A run: the results that were logged together, and where they came from."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from evalcore._util.text import listed, truncate
from evalcore.errors import EvalcoreError
from evalcore.result import Result, ResultKey, is_training_log

#: MLflow's own limit, which SQLite and folders do not enforce.
MAX_NAME_LENGTH = 250
#: In a run's provenance: the suite that it ran. As its tag: the run that took its place after an edit.
SUITE, SUPERSEDED_TAG = "suite", "suite.superseded_by"
#: What stands for the suite in a repeat of a baseline, before its reference.
LIKE = "like "
_LOSS = re.compile(r"loss|nll|ppl|^perplexity", re.IGNORECASE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    """One MLflow run as evalcore sees it, one that is about to be stored, or a candidate made of several.

    Attributes:
        results: Every result, at every step.
        run_id: Empty until it is stored.
        started: Aware of its time zone. None until it is stored, unless it was imported with a date.
        status: MLflow's: FINISHED, RUNNING, SCHEDULED, FAILED or KILLED.
        provenance: The command, commit, versions and source file, by name.
        origin: A key for the content that it was made from. A store holds one run for each.
        problems: Sentences about records of this run that could not be read.
        step: The step that `RUN@STEP` named, if one did.
        params: Its hyperparameters, as the text that MLflow keeps, without secrets.
        tags: The user's own tags, without secrets.
        members: For a candidate that is made of several runs, those runs. It has the first one's id.
        differs: What tells a candidate from the others of its model, such as `lr=3e-4`.
        notes: What was left out of a candidate, in a few words each.
        parent_id: The run that it is nested in, such as a sweep's.
        parent_params: The params of the runs that it is nested in, which describe its model too.
        ignored_params: Those of its params that `evalcore.toml` says are no part of the model.
        diverged_by: A step by which a loss had stopped being finite, though that may not be in `results`.
    """

    name: str
    results: tuple[Result, ...] = ()
    run_id: str = ""
    model: str | None = None
    experiment: str | None = None
    started: datetime | None = None
    status: str = "FINISHED"
    provenance: Mapping[str, str] = field(default_factory=dict, hash=False)
    origin: str | None = None
    problems: tuple[str, ...] = ()
    step: int | None = None
    params: Mapping[str, str] = field(default_factory=dict, hash=False)
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    parent_id: str | None = None
    parent_params: Mapping[str, str] = field(default_factory=dict, hash=False)
    ignored_params: frozenset[str] = frozenset()
    diverged_by: int | None = None
    members: tuple[Run, ...] = ()
    differs: str = ""
    notes: tuple[str, ...] = ()

    @property
    def reference(self) -> str:
        """What names this run, at this step, in a command or a link. "+" joins a candidate's members."""
        if self.members:
            first, *rest = self.members
            shortened = (run.reference.replace(run.run_id, short_id(run.run_id), 1) for run in rest)
            return "+".join([first.reference, *shortened])
        return self.run_id if self.step is None else f"{self.run_id}@{self.step}"

    @property
    def label(self) -> str:
        """What names this run, at this step, in a table."""
        name = truncate(self.name, MAX_NAME_LENGTH)
        return name if self.step is None else f"{name}@{self.step}"

    @property
    def last_step(self) -> int | None:
        """The step that it was named at, or else the last at which it has an eval."""
        evals = [result for result in self.results if not is_training_log(result)] or self.results
        steps = (result.step for result in evals if result.step is not None)
        return max(steps, default=None) if self.step is None else self.step

    @property
    def run_ids(self) -> list[str]:
        """Its id, or those of its members."""
        return list(dict.fromkeys(run.run_id for run in self.members or (self,)))

    @property
    def cited(self) -> str:
        """The paper that its numbers were copied from, if they were."""
        return self.provenance.get("cited", "")

    @property
    def has_failed(self) -> bool:
        """Whether it ended without finishing."""
        return self.status in ("FAILED", "KILLED")

    @property
    def is_superseded(self) -> bool:
        """Whether its suite was edited and run again. It then counts only where it is named or pinned."""
        return SUPERSEDED_TAG in self.tags

    @property
    def has_diverged(self) -> bool:
        """Whether a loss is NaN or infinite where it stands. Its other results are then of a broken model."""
        if self.diverged_by is not None and (self.step is None or self.step >= self.diverged_by):
            return True
        losses = ((key, each) for key, each in self.shown().items() if _LOSS.search(key.metric))
        return divergence((key, each.step, each.value) for key, each in losses) is not None

    def held_in_place(self) -> Run:
        """The same results, under a reference that a run still in training will not move on from."""
        if self.members:
            return replace(self, members=tuple(member.held_in_place() for member in self.members))
        return self if self.status == "FINISHED" else replace(self, step=self.last_step)

    def shown(self) -> dict[ResultKey, Result]:
        """The results that a table shows: those at the named step, or else each series' last."""
        results = [result for result in self.results if self.step in (None, result.step)]
        results.sort(key=lambda result: (result.step is not None, result.step or 0))
        return {result.key: result for result in results}

    def evals(self) -> dict[ResultKey, Result]:
        """What it shows, without its training logs."""
        return {key: result for key, result in self.shown().items() if not is_training_log(result)}

    def result(
        self, metric: str, *, dataset: str | None = None, variant: str | None = None, step: int | None = None
    ) -> Result:
        """One result, by default at the run's step or else its last. The options choose among several."""
        run = self if step is None else replace(self, step=step)
        shown = run.shown()
        fitting = [
            key
            for key in shown
            if key.metric == metric and dataset in (None, key.dataset) and variant in (None, key.variant)
        ]
        if len(fitting) == 1:
            return shown[fitting[0]]
        known = listed(map(str, fitting or shown), most=10) or "no results"
        if fitting:
            raise EvalcoreError(f"The run {run.label!r} has {known}. Choose one with dataset= or variant=.")
        wanted = ResultKey(metric=metric, dataset=dataset or "any dataset", variant=variant or "")
        raise EvalcoreError(f"The run {run.label!r} has no {wanted}. It has {known}.")


def divergence(values: Iterable[tuple[ResultKey, int | None, float]]) -> int | None:
    """The first step at which a loss that never recovers is not finite. Values are by series and step."""
    last_finite: dict[ResultKey, int] = {}
    broken = []
    for key, step, value in values:
        if not math.isfinite(value):
            broken += [(key, step or 0)] * bool(_LOSS.search(key.metric))
        elif step is not None:
            last_finite[key] = max(step, last_finite.get(key, step))
    return min((step for key, step in broken if step >= last_finite.get(key, step)), default=None)


def first_run(reference: str) -> str:
    """The reference of a candidate's first member, or a run's own."""
    return reference.partition("+")[0]


def short_id(run_id: str) -> str:
    """The start of a run's id, which is enough to name it by."""
    return run_id[:8]
