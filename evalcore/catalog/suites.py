"""A suite's results for one model: which of them the store has, and the run that the others go into."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalcore.analysis.identity import weights_of
from evalcore.analysis.params import comparable_params
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvidenceUnavailableError, StoreNotFoundError
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.suites.evals import Eval, Model, eval_key, is_finished, model_key
from evalcore.result import Result
from evalcore.run import SUITE, SUPERSEDED_TAG, Run
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import connected
from evalcore.tracking.logging import active_run_id, log_results, rename_runs
from evalcore.tracking.writing import chosen_experiment

#: How many of an experiment's latest runs are searched for a model's weights under another name.
MAX_RUNS_SEARCHED = 1000


def open_store(address: Address) -> FullCatalog | None:
    """None if nothing has been logged there yet."""
    try:
        return FullCatalog(address)
    except StoreNotFoundError:
        return None


@dataclass(kw_only=True)
class SuiteRun:
    """Each eval is logged as it ends, and all into one run, so that a kill loses at most one.

    Attributes:
        label: The model's name.
        is_labelled, is_stepped: Whether the user gave that, and the step.
        name: The run's name, if the user gave one. Only runs of that name then count as logged.
        name_suffix: For a default name that another run has.
        source: For the provenance, with what names the suite.
        run_id: Empty until it is found or made.
        outdated: The suite's earlier run, if it holds results that the suite now defines otherwise.
    """

    address: Address
    label: str
    is_labelled: bool
    is_stepped: bool
    source: Mapping[str, str]
    name: str | None = None
    name_suffix: str = ""
    step: int | None = None
    seed: int | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    experiment: str | None = None
    run_id: str = ""
    outdated: Run | None = None
    _kept: Sequence[Result] = ()
    _is_name_taken: bool = False

    def resume(self, catalog: FullCatalog, model: Model, evals: Sequence[Eval], *, force: bool) -> list[str]:
        """For each eval, the id of the run that has it, or "". A run that was cut short is taken up again."""
        catalog.refresh(thorough=True)
        active = active_run_id(self.address)
        found = self._with_weights(catalog, model, evals, active)
        if not (self.is_labelled or isinstance(model, Endpoint)):
            self._follow(found)
        self._is_name_taken = bool(len(catalog.sql("FROM runs WHERE name = ?", [self._default_name()])))
        held = [(run, some) for run, results in found if (some := self._of_this_candidate(run, results))]
        prefix = model_key(model)
        holders = ["" if force else _holder(held, each, evals, prefix, self.source[SUITE]) for each in evals]
        own, results = next(
            ((run, own) for run, own in held if _suite_of(run) == self.source[SUITE]), (None, [])
        )
        if own is None or active:
            return holders
        self.seed = _given_seed(results) if self.seed is None else self.seed
        wanted = set() if force else {each.key(prefix) for each in evals}
        redone = {each.subject for each in evals}
        stale = [each for each in results if eval_key(each) not in wanted and Eval.subject_of(each) in redone]
        # A training run has other steps and its own metrics, and stays as it is.
        if not stale or len(results) < len(own.results):
            self.run_id = "" if stale else own.run_id
            return holders
        self.outdated, self._kept = own, [each for each in results if each not in stale and _is_whole(each)]
        kept = set(map(eval_key, self._kept))
        return [
            "" if holder == own.run_id and each.key(prefix) not in kept else holder
            for each, holder in zip(evals, holders, strict=True)
        ]

    @property
    def only_drops_results(self) -> bool:
        """Whether an edit left nothing to run, though the outdated run has still to be superseded."""
        return bool(self.outdated and self._kept and not self.run_id)

    def log(self, results: Sequence[Result]) -> Run:
        """Returns the run with these results, and any that it took over from the outdated one."""
        outdated = None if self.run_id else self.outdated
        default = self._default_name() + self.name_suffix * self._is_name_taken
        run = log_results(
            [*(self._kept if outdated else ()), *results],
            model=self.label,
            step=self.step,
            seed=self.seed,
            params={**(outdated.params if outdated else {}), **self.params},
            run_name=self.name or (outdated.name if outdated else default),
            experiment=self.experiment,
            tracking_uri=self.address,
            run_id=self.run_id,
            source=self.source,
        )
        self.run_id = run.run_id
        if outdated:
            with connected(self.address) as client:
                client.set_tag(outdated.run_id, SUPERSEDED_TAG, run.run_id)
            rename_runs({outdated.run_id: f"{outdated.name} (superseded)"}, tracking_uri=self.address)
        return run

    def _default_name(self) -> str:
        return self.label if self.step is None or self.is_stepped else f"{self.label}-step{self.step}"

    def _with_weights(
        self, catalog: FullCatalog, model: Model, evals: Sequence[Eval], active: str
    ) -> list[tuple[Run, list[Result]]]:
        """The experiment's runs that have results of this model, with those, newest first."""
        name, identifier = chosen_experiment(self.address, self.experiment)
        experiment = name or catalog.experiment_name(identifier) or "Default"
        datasets = [each.dataset for each in evals]
        named = catalog.runs(experiment=experiment, model=self.label)
        recent = catalog.runs(experiment=experiment, dataset=datasets, limit=MAX_RUNS_SEARCHED)
        runs = catalog.load([active] if active else dict.fromkeys([*recent.run_id, *named.run_id]))
        weights = weights_of(model.setting)[:1]
        found = (
            (run, [each for each in run.results if weights_of(each.conditions.get("model"))[:1] == weights])
            for run in runs
            if not (run.has_failed or run.is_superseded)
        )
        return [(run, results) for run, results in found if results]

    def _follow(self, found: Sequence[tuple[Run, list[Result]]]) -> None:
        """Weights that the store knows keep their name, step and seed, whatever their folder is called.

        Under another seed they would count as one more replicate of their own recipe.
        """
        fitting = [
            (result, run)
            for run, results in found
            for result in results
            if self.step is None or result.step == self.step
        ]
        if fitting:
            self.label = fitting[-1][0].conditions["model"].label
        if len(steps := {result.step for result, _ in fitting}) == 1:
            (self.step,) = steps
        seeds = {_given_seed(results) for _, results in found}
        if self.seed is None and len(seeds) == 1:
            (self.seed,) = seeds

    def _of_this_candidate(self, run: Run, results: Sequence[Result]) -> list[Result]:
        params = comparable_params(dict(self.params)).items()
        if self.name not in (None, run.name) or not params <= comparable_params(dict(run.params)).items():
            return []
        return [
            each
            for each in results
            if (each.conditions["model"].label, each.step) == (self.label, self.step)
            if self.seed in (None, each.seed)
        ]


def _holder(
    held: Sequence[tuple[Run, list[Result]]], wanted: Eval, evals: Sequence[Eval], prefix: str, suite: str
) -> str:
    for run, results in held:
        # A run that is sampled in another way is another candidate, which lends nothing to this one.
        lends = wanted.may_be_apart and all(set(each.conditions) == {"model"} for each in run.results)
        needed = [wanted] if lends or _suite_of(run) == suite else evals
        finished = list(filter(is_finished, results))
        if all(each.is_among(finished, prefix) for each in needed):
            return run.run_id
    return ""


def _suite_of(run: Run) -> str | None:
    return run.provenance.get(SUITE)


def _given_seed(results: Sequence[Result]) -> int | None:
    """Samples have a seed even where the user gave none."""
    seeds = [each.seed for each in results if "sampling" not in each.conditions]
    return seeds[0] if seeds else results[0].seed or None


def _is_whole(result: Result) -> bool:
    try:
        return result.evidence is None or result.evidence.table([]) is not None
    except EvidenceUnavailableError:
        return False
