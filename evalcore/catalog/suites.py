"""A suite's results for one model: which of them the store has, and the run that the others go into."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from evalcore.analysis.params import comparable_params, seed_of
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import StoreNotFoundError
from evalcore.models.suites.evals import EVAL_KEY, Eval, Model, model_key
from evalcore.result import Result
from evalcore.run import Run
from evalcore.tracking.backend.address import Address
from evalcore.tracking.checkpoints import SUITE
from evalcore.tracking.logging import active_run_id, log_results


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
        name: The run's name, if the user gave one. Only runs of that name then count as logged.
        source: For the provenance, with the suite's name.
        run_id: Empty until it is found or made.
    """

    address: Address
    label: str
    default_name: str
    source: Mapping[str, str]
    name: str | None = None
    step: int | None = None
    seed: int | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    experiment: str | None = None
    run_id: str = ""

    def resume(self, catalog: FullCatalog, model: Model, evals: Sequence[Eval], *, alone: bool) -> list[str]:
        """For each eval, the id of the run that has it, or "". A run that was cut short is taken up again.

        Args:
            alone: Whether this run must hold every eval itself, as others may be measured in other ways.
        """
        prefix = model_key(model)
        runs = [run for run in self._runs(catalog) if self._keys(run, prefix)]
        own = next((run for run in runs if run.provenance.get(SUITE) == self.source[SUITE]), None)
        if own:
            self.run_id, self.seed = own.run_id, seed_of(own) if self.seed is None else self.seed
        wanted = [each.key(prefix) for each in evals]
        holders = dict.fromkeys(self._keys(own, prefix), own.run_id) if own else {}
        for run in () if alone else runs:
            keys = self._keys(run, prefix)
            # A run that is sampled in another way is another candidate, which lends nothing to this one.
            if keys >= set(wanted) or all(set(each.conditions) == {"model"} for each in run.results):
                holders = dict.fromkeys(keys, run.run_id) | holders
        return [holders.get(key, "") for key in wanted]

    def log(self, results: Sequence[Result]) -> Run:
        """Returns the run with these results alone."""
        run = log_results(
            results,
            model=self.label,
            step=self.step,
            seed=self.seed,
            params=self.params,
            run_name=self.name or self.default_name,
            experiment=self.experiment,
            tracking_uri=self.address,
            run_id=self.run_id,
            source=self.source,
        )
        self.run_id = run.run_id
        return run

    def _runs(self, catalog: FullCatalog) -> list[Run]:
        """Those that this one could be, newest first."""
        catalog.refresh(thorough=True)
        if active := active_run_id(self.address):
            return catalog.load([active])
        experiment = self.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not (experiment or os.environ.get("MLFLOW_EXPERIMENT_ID")):
            experiment = "Default"
        params = comparable_params(dict(self.params)).items()
        return [
            run
            for run in catalog.load(catalog.runs(experiment=experiment, model=self.label)["run_id"])
            if not run.has_failed and self.name in (None, run.name)
            if self.seed in (None, seed_of(run)) and params <= comparable_params(dict(run.params)).items()
        ]

    def _keys(self, run: Run, prefix: str) -> set[str]:
        keys = (str(each.details.get(EVAL_KEY)) for each in run.results if each.step == self.step)
        return {key for key in keys if key.startswith(prefix)}
