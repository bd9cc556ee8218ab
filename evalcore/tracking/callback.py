"""A callback for transformers' Trainer."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalcore.analysis.naming import NAMED_BY_MLFLOW
from evalcore.errors import EvalcoreError
from evalcore.models.distributed import torchrun_world
from evalcore.models.language.causal_lm import as_causal_lm, load_causal_lm
from evalcore.models.suites.files import read_suite
from evalcore.result import Result
from evalcore.run import SUITE
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.checkpoints import MODEL_SOURCE, training_name
from evalcore.tracking.logging import active_run_id, log_results, rename_runs

logger = logging.getLogger("evalcore")


class SuiteCallback:
    """Runs a suite on each checkpoint that a Trainer saves, and logs it at its step into the active run.

    With no active run, it makes one for the whole training. With `save_strategy="no"`, it runs at each of
    the Trainer's evaluations and at its last step. An eval that fails is a warning, and training goes on.

    Args:
        suite: A suite's file, or the name of one that comes with evalcore. Its mistakes are raised at once.
        model: The model's name. Seeds of one name are replicates. It defaults to the Trainer's output
            folder, without a part such as `-seed1`.
        tokenizer: It defaults to the Trainer's `processing_class`.
        experiment, tracking_uri: As for `log`.
    """

    def __init__(
        self,
        suite: str | Path,
        *,
        model: str | None = None,
        tokenizer: Any = None,
        experiment: str | None = None,
        tracking_uri: StoreLike = None,
    ) -> None:
        self._suite = read_suite(suite, load_reference=lambda name: load_causal_lm(name, device=self._device))
        self._name, self._tokenizer = model, tokenizer
        self._experiment, self._tracking_uri = experiment or self._suite.experiment, tracking_uri
        self._device: str | None = None
        self._run_id = ""
        self._step: int | None = None

    def __getattr__(self, event: str) -> Callable[..., None]:
        """The Trainer's other events. Inheriting them would need transformers in order to import this."""
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda *arguments, **objects: None

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        """What would fail at every checkpoint is refused before any training is spent."""
        self._run_id, self._step = "", None
        self._model(objects)

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._evaluate(args, state.global_step, objects)

    def on_evaluate(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if args.save_strategy == "no" and state.global_step < state.max_steps:
            self._evaluate(args, state.global_step, objects)

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # By the end of training, the Trainer's own callback has closed the run.
        if args.save_strategy == "no" and state.global_step >= state.max_steps:
            self._evaluate(args, state.global_step, objects)

    def _model(self, objects: dict[str, Any]) -> Any:
        given = self._tokenizer or objects.get("processing_class")
        if (tokenizer := getattr(given, "tokenizer", given)) is None:
            raise EvalcoreError(
                "SuiteCallback needs a tokenizer: pass tokenizer=, or the Trainer's processing_class=."
            )
        lm = as_causal_lm(objects["model"], tokenizer, {})
        self._device = str(lm.model.device)
        return lm

    def _evaluate(self, args: Any, step: int, objects: dict[str, Any]) -> None:
        if step == self._step:
            return
        self._step, lm = step, self._model(objects)
        results: list[Result] = []
        with torchrun_world(args.world_size > 1) as world:
            for each in self._suite.evals:
                try:
                    results += each.run(lm, seed=args.seed, world=world)
                except EvalcoreError as error:
                    if world.size > 1:  # The other processes would wait for this one.
                        raise
                    logger.warning(f"At step {step:,}, {each.title} failed. {error}")
        if results:
            self._log(results, args, step)

    def _log(self, results: list[Result], args: Any, step: int) -> None:
        folder = training_name(Path(args.output_dir))
        name = self._name or re.sub(rf"[-_/.]seed[-_=]?{args.seed}(?![0-9])", "", folder)
        saved = (
            {}
            if args.save_strategy == "no"
            else {MODEL_SOURCE: f"{Path(args.output_dir).resolve()}/checkpoint-*"}
        )
        try:
            active = active_run_id(Address.of(self._tracking_uri))
            run = log_results(
                results,
                model=name,
                step=step,
                seed=args.seed,
                # They tell two trainings apart from two seeds. The Trainer logs its own into an active run.
                params={} if active or self._run_id else _hyperparameters(args),
                run_name=args.run_name or folder,
                experiment=self._experiment,
                tracking_uri=self._tracking_uri,
                run_id=active or self._run_id,
                source={SUITE: self._suite.name, **saved},
            )
            self._run_id = run.run_id
            # The Trainer seeds the generator that MLflow draws names from, so all of one seed get the same.
            if args.run_name is None and NAMED_BY_MLFLOW.fullmatch(run.name) and run.name != folder:
                rename_runs({run.run_id: folder}, tracking_uri=self._tracking_uri)
        except EvalcoreError as error:
            logger.warning(f"At step {step:,}: {error}")


def _hyperparameters(args: Any) -> dict[str, object]:
    return {name: value for name, value in args.to_dict().items() if isinstance(value, str | int | float)}
