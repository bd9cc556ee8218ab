"""Log results to MLflow."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from evalcore.errors import EvalcoreError, StoreUnavailableError, require_whole
from evalcore.protocol import Setting, SettingLike, condition_settings, seed_in
from evalcore.result import SPLITS, Result
from evalcore.run import Run
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.backend.client import connected
from evalcore.tracking.delivery import Delivery, Stored, save_to_outbox
from evalcore.tracking.format.documents import new_id
from evalcore.tracking.format.params import as_params
from evalcore.tracking.format.records import write_record
from evalcore.tracking.format.stored_run import Point
from evalcore.tracking.provenance import provenance
from evalcore.tracking.writing import Writer

_STATUSES = ("FINISHED", "RUNNING", "SCHEDULED", "FAILED", "KILLED")
_EXPERIMENT_NAME_LIMIT = 256
MAX_VALUES_LISTED = 20


def log(
    *results: Result | Iterable[Result],
    model: SettingLike | None = None,
    step: int | None = None,
    prompt: SettingLike | None = None,
    sampling: SettingLike | None = None,
    retrieval: SettingLike | None = None,
    seed: int | None = None,
    split: str | None = None,
    params: Mapping[str, object] | None = None,
    run_name: str | None = None,
    experiment: str | None = None,
    tracking_uri: StoreLike = None,
) -> str:
    """Store results with their protocol and evidence, all of them or none, and return the run's id.

    They go into the active MLflow run if there is one, and otherwise into a new run. If the store cannot be
    used, they are kept on this machine for `evalcore send`, and the error says so.

    Args:
        results: Results, or lists of them.
        model, prompt, sampling, retrieval: What was tested, each a name or a dict of values.
        step: The checkpoint's training step. Logging a result again at one step supersedes it.
        seed: Marks the run as a replicate. It is taken from `sampling` if it is given there.
        split: What the data is for: "train", "selection" or "test".
        params: The model's hyperparameters, kept as MLflow params. A nested dict gives dotted names.
        run_name, experiment: For a new run. Its name defaults to the model's.
        tracking_uri: Defaults as it does in MLflow. A SQLite store is created if it is missing.
    """
    return log_results(
        [result for given in results for result in _as_results(given)],
        model=model,
        step=step,
        prompt=prompt,
        sampling=sampling,
        retrieval=retrieval,
        seed=seed,
        split=split,
        params=params,
        run_name=run_name,
        experiment=experiment,
        tracking_uri=tracking_uri,
    ).run_id


def log_results(
    results: Sequence[Result],
    *,
    step: int | None = None,
    seed: int | None = None,
    split: str | None = None,
    params: Mapping[str, object] | None = None,
    run_name: str | None = None,
    experiment: str | None = None,
    tracking_uri: StoreLike = None,
    run_id: str = "",
    source: Mapping[str, str] | None = None,
    **conditions: SettingLike | None,
) -> Run:
    """Do what `log` does, and return the run as it is stored, with these results alone.

    Args:
        run_id: A run to add them to, in place of the active one.
        source: More for the provenance, such as the suite.
    """
    if not results:
        raise EvalcoreError("There is nothing to log: give at least one result.")
    if split is not None and split not in SPLITS:
        raise EvalcoreError(f"split is one of {', '.join(SPLITS)}, but got {split!r}.")
    seed = seed_in(conditions.get("sampling")) if seed is None else seed
    step, seed = require_whole(step, name="step"), require_whole(seed, name="seed")
    given = condition_settings(**conditions)
    described = tuple(
        replace(
            result,
            conditions=_merged(result.conditions, given),
            step=result.step if step is None else step,
            seed=result.seed if seed is None else seed,
            split=split or result.split,
        )
        for result in results
    )
    model = next((r.conditions["model"].label for r in described if "model" in r.conditions), None)
    record_id = new_id()
    run = Run(
        name=str(run_name or model or f"{described[0].metric} on {described[0].dataset}"),
        results=described,
        model=model,
        experiment=experiment,
        provenance={**provenance(), **(source or {})},
        origin=record_id,
        params=as_params(params or {}),
    )
    _check(run)
    address = Address.of("mlflow.db")  # Where the results are kept for, if the URI makes no sense.
    try:
        address = Address.of(tracking_uri)
        run = replace(run, run_id=run_id or active_run_id(address))
        return Delivery(run, address, record_id).store()
    except (EvalcoreError, KeyboardInterrupt) as error:
        fate = save_to_outbox(Delivery(replace(run, started=datetime.now(UTC)), address, record_id))
        if isinstance(error, KeyboardInterrupt):  # as someone presses who waits for a store that hangs
            error.add_note(fate)
            raise
        values = "".join(f"\n  {result!r}" for result in described[:MAX_VALUES_LISTED])
        raise StoreUnavailableError(f"{error}\n{fate}{values}") from None


def log_run(run: Run, *, tracking_uri: StoreLike = None, experiment: str | None = None) -> tuple[str, bool]:
    """Store a whole run with its date and status, unless the store has one of the same origin.

    Returns the run's id, and whether it is new.
    """
    run = replace(run, run_id="", experiment=experiment or run.experiment)
    _check(run)
    return Delivery(run, Address.of(tracking_uri), new_id()).store_if_missing()


def log_import(run: Run, *, tracking_uri: StoreLike = None, experiment: str | None = None) -> Stored:
    """As `log_run`, but a run of the same origin gets whatever this one adds to it."""
    run = replace(run, run_id="", experiment=experiment or run.experiment)
    _check(run)
    return Delivery(run, Address.of(tracking_uri), new_id()).store_or_revise()


def rename_runs(names: Mapping[str, str], *, tracking_uri: StoreLike = None) -> None:
    """Give runs other names, by their ids."""
    address = Address.of(tracking_uri)
    with connected(address) as client:
        for run_id, name in names.items():
            Writer(client, address).rename(run_id, name)


def log_points(run_id: str, points: Iterable[Point], *, tracking_uri: StoreLike = None) -> None:
    """Add plain metrics to a run, as a training loop does."""
    from mlflow.entities import Metric

    with connected(Address.of(tracking_uri)) as client:
        client.log_batch(run_id, metrics=[Metric(p.key, p.value, p.time, p.step) for p in points])


def _as_results(given: object) -> list[Result]:
    items = given.values() if isinstance(given, Mapping) else given
    results: list[Any] = (
        list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [given]
    )
    for result in results:
        if not isinstance(result, Result):
            raise EvalcoreError(
                f"Only Results can be logged, such as perplexity() returns, but got {type(result).__name__}."
            )
    return results


def _merged(measured: Mapping[str, Setting], given: Mapping[str, Setting]) -> dict[str, Setting]:
    """A name given for something that was measured renames it, and keeps the fingerprints."""
    merged = {**measured, **given}
    for field in measured.keys() & given.keys():
        if not given[field].fingerprints:
            merged[field] = replace(measured[field], label=given[field].label)
    return merged


def _check(run: Run) -> None:
    """Refuse now what no store would take, so that nothing is written or kept for it."""
    if run.status not in _STATUSES:
        raise EvalcoreError(f"A run's status is one of {', '.join(_STATUSES)}, but got {run.status!r}.")
    if (name := run.experiment) and not (
        isinstance(name, str) and 0 < len(name.strip()) <= _EXPERIMENT_NAME_LIMIT
    ):
        raise EvalcoreError(f"An experiment's name is text of 1 to {_EXPERIMENT_NAME_LIMIT} characters.")
    write_record(run, [None] * len(run.results))


def active_run_id(address: Address) -> str:
    """The user's own run, if they have one going in this store."""
    if not address.is_default:
        return ""
    mlflow = sys.modules.get("mlflow")
    active = mlflow.active_run() if hasattr(mlflow, "active_run") and mlflow else None
    return str(active.info.run_id) if active else os.environ.get("MLFLOW_RUN_ID", "")
