"""What `evalcore run` does and says, model by model and eval by eval."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from evalcore._util.text import counted, listed
from evalcore.analysis.authored import AuthoredTable
from evalcore.analysis.baseline import is_member
from evalcore.analysis.table import choose_table
from evalcore.catalog import FullCatalog
from evalcore.catalog.suites import SuiteRun, open_store
from evalcore.cli._endpoints import endpoint, judge_endpoint
from evalcore.cli._models import load_reference, served_model
from evalcore.cli._options import specified
from evalcore.cli._output import emit, progress_bars
from evalcore.cli.score._options import Scoring
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.models.callables import import_callable
from evalcore.models.distributed import World, torchrun_world
from evalcore.models.language.causal_lm import CausalLM, load_causal_lm
from evalcore.models.loading import DTYPES, model_source
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.suites.checks import function_check
from evalcore.models.suites.evals import Eval, Model, is_finished
from evalcore.models.suites.files import read_suite
from evalcore.models.suites.recipes import server_settings
from evalcore.models.suites.repeats import Supplies, repeats_of
from evalcore.reports.paper.table import Table
from evalcore.reports.runs import logged_as_text, runs_as_json
from evalcore.reports.terminal import printable
from evalcore.reports.wording import subject
from evalcore.run import LIKE, SUITE, Run, short_id
from evalcore.tracking.backend.address import Address
from evalcore.tracking.checkpoints import Checkpoint, find_checkpoints

#: A run's id, and the step at which it has a model's results.
_Holder = tuple[str, int | None]


class Plan(NamedTuple):
    """The evals, and what holds where the user gave no option."""

    name: str
    evals: list[Eval]
    experiment: str | None
    baseline: Run | None = None
    dtype: str | None = None


@dataclass(kw_only=True)
class Evaluation:
    """The command's options. Whatever can be refused without a model is refused before one is loaded."""

    scoring: Scoring
    loading: dict[str, Any]
    serving: dict[str, Any]
    judging: dict[str, Any]
    against: str | None
    batch_size: int | None
    force: bool
    _has_failed: bool = False
    _opened: FullCatalog | None = None

    def checkpoints(self, models: Sequence[str], revisions: Sequence[str]) -> list[Checkpoint]:
        if served_model(
            models[0], self.serving, self.loading | {"revision": revisions, "against": self.against}
        ):
            found = list(map(Checkpoint, dict.fromkeys(models)))
        else:
            found = find_checkpoints(models, revisions)
        steps = [each.step for each in found]
        if len(found) > 1 and self.scoring.step is not None:
            raise EvalcoreError(
                "--step is one checkpoint's. Several are read from names such as checkpoint-500."
            )
        if (
            len(found) > 1
            and (self.scoring.name or self.scoring.model)
            and len(set(steps) - {None}) < len(steps)
        ):
            raise EvalcoreError(
                "--name and --model name one model, but these are not its checkpoints by step."
            )
        if self.against:
            model_source(self.against)
        return found

    def suite(self, path: str) -> Plan:
        suite = read_suite(
            path,
            load_reference=partial(load_reference, loading=self.loading),
            against=self.against,
            connect_judge=self._judge,
        )
        evals = [replace(each, batch_size=self.batch_size or each.batch_size) for each in suite.evals]
        return Plan(suite.name, evals, suite.experiment)

    def repeats(self, like: str, files: Sequence[Path], functions: Sequence[str]) -> Plan:
        baseline = (self._catalog or FullCatalog(self._address)).run(like)
        supplies = Supplies(
            files=files,
            functions=[function_check(import_callable(text.rpartition("python:")[2])) for text in functions],
            against=cache(partial(load_reference, self.against, self.loading)) if self.against else None,
            connect_judge=self._judge,
            batch_size=self.batch_size,
        )
        evals, left_out = repeats_of(baseline, supplies)
        told = [f"Cannot repeat {listed(map(subject, each))}. {why}" for why, each in left_out.items()]
        if not evals:
            lines = [f"No eval of {baseline.label} can be repeated.", *(told or ["It has no results."])]
            raise EvalcoreError("\n".join(map(printable, lines)))
        further = {json.dumps(each) for each in map(server_settings, baseline.evals().values()) if each}
        told += [f"Its server also sampled with {each}. To match that, use --extra-body." for each in further]
        for line in [*baseline.problems, *told]:
            _say(line)
        _say(f"Repeating {counted(len(evals), 'eval')} of {baseline.label}, on data of the same fingerprint.")
        models = (each.conditions.get("model") for each in baseline.evals().values())
        dtype = next((model.details.get("dtype") for model in models if model), None)
        name = LIKE + baseline.reference
        return Plan(name, evals, baseline.experiment, baseline, dtype if dtype in DTYPES else None)

    def run(self, plan: Plan, checkpoints: Sequence[Checkpoint]) -> bool:
        """Returns whether all of it is now logged."""
        holders: list[_Holder] = []
        _ = self._catalog  # A store that cannot be read is told first.
        with torchrun_world() as world:
            for checkpoint in checkpoints:
                try:
                    holders += self._evaluate(plan, checkpoint, world, is_alone=len(checkpoints) == 1)
                except EvalcoreError as error:
                    self._fail(error, world, goes_on=len(checkpoints) > 1)
        if world.leads and not holders:
            raise EvalcoreError("No eval could be run, so nothing is logged.")
        if world.leads:
            self._show(plan, list(dict.fromkeys(holders)))
        return not self._has_failed

    def _evaluate(self, plan: Plan, checkpoint: Checkpoint, world: World, *, is_alone: bool) -> list[_Holder]:
        """The runs that hold the model's results. It is freed when this returns."""
        model = endpoint(checkpoint.source, self.serving) or self._load(checkpoint, plan)
        target = self._target(plan, checkpoint, model, is_alone=is_alone)
        holders = [""] * len(plan.evals)
        if world.leads and self._catalog:
            label = target.label
            holders = target.resume(self._catalog, model, plan.evals, force=self.force)
            if target.label != label:
                _say(f"The store has these weights as “{target.label}”, and they keep that name.")
        holders, target.seed = world.broadcast((holders, target.seed))
        logged: list[Run] = []
        for place, (each, holder) in enumerate(zip(plan.evals, holders, strict=True), 1):
            _say(
                f"[{place}/{len(holders)}] {each.title}"
                + (f": already in run {short_id(holder)}" * bool(holder))
            )
            try:
                with progress_bars() as progress:
                    results = (
                        [] if holder else each.run(model, seed=target.seed, world=world, progress=progress)
                    )
                logged += [target.log(results)] if results else []
                if not all(map(is_finished, results)):
                    self._has_failed = True
                    _say("Some requests failed. Repeat the command to ask for those alone.")
            except EvalcoreError as error:
                self._fail(error, world, goes_on=len(holders) > 1 or not is_alone)
        if all(holders) and target.only_drops_results:
            logged.append(target.log([]))
        if logged and (outdated := target.outdated):
            holders = [holder for holder in holders if holder != outdated.run_id]
            _say(f"This supersedes run {short_id(outdated.run_id)}. That now counts only if named or pinned.")
        if logged and not self.scoring.as_json:
            whole = replace(logged[0], results=tuple(result for run in logged for result in run.results))
            click.echo(logged_as_text(whole) + "\n")
        return [(run_id, target.step) for run_id in (*holders, *(run.run_id for run in logged)) if run_id]

    def _fail(self, error: EvalcoreError, world: World, *, goes_on: bool) -> None:
        """Other processes would wait for this one, and a store that is down takes no later result either."""
        if world.size > 1 or isinstance(error, StoreUnavailableError) or not goes_on:
            raise error
        self._has_failed = True
        _say(f"Failed: {error}")

    def _load(self, checkpoint: Checkpoint, plan: Plan) -> CausalLM:
        loading = specified({"dtype": plan.dtype}) | specified(self.loading)
        _say(f"Loading {checkpoint.source}" + (f" at {checkpoint.revision}" if checkpoint.revision else ""))
        return load_causal_lm(checkpoint.source, revision=checkpoint.revision, **loading)

    @cached_property
    def _judge(self) -> Callable[[str], Endpoint | None]:
        return cache(partial(judge_endpoint, judging=self.judging))

    @cached_property
    def _address(self) -> Address:
        return Address.of(self.scoring.tracking_uri)

    @property
    def _catalog(self) -> FullCatalog | None:
        """The first result makes the store, if there is none."""
        if self._opened is None and (opened := open_store(self._address)):
            self._opened = click.get_current_context().with_resource(opened)
        return self._opened

    def _target(self, plan: Plan, checkpoint: Checkpoint, model: Model, *, is_alone: bool) -> SuiteRun:
        given = self.scoring
        step = checkpoint.step if given.step is None else given.step
        return SuiteRun(
            address=self._address,
            label=given.model or checkpoint.label(model.setting.label),
            is_labelled=given.model is not None,
            is_stepped=given.step is not None,
            name=given.name and (given.name if is_alone else f"{given.name}-step{step}"),
            # The run that is measured again keeps its name, which a second one would make ambiguous.
            name_suffix=f" like {plan.baseline.label}" if plan.baseline else "",
            source={SUITE: plan.name, **(checkpoint.provenance() if isinstance(model, CausalLM) else {})},
            step=step,
            seed=given.seed,
            params=given.params,
            experiment=given.experiment or plan.experiment,
        )

    def _show(self, plan: Plan, holders: Sequence[_Holder]) -> None:
        if not (self.scoring.as_json or plan.baseline):
            return
        catalog = self._catalog or FullCatalog(self._address)
        catalog.refresh(thorough=True)
        runs = [
            run if run.last_step == step else replace(run, step=step)
            for run_id, step in holders
            for run in catalog.load([run_id])
        ]
        if self.scoring.as_json:
            emit(runs_as_json(runs), None)
        elif plan.baseline and (others := [run for run in runs if not is_member(run, plan.baseline)]):
            table = choose_table(plan.baseline, others)
            emit(Table(AuthoredTable.of(table)).export("text", style="default"), None)


def _say(line: str) -> None:
    """On stderr, and from one process."""
    if os.environ.get("RANK", "0") == "0":
        click.echo(printable(line), err=True)
