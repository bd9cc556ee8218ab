"""Many writers and sudden kills against one SQLite store. The tests run both at a small size."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import random
import tempfile
import time
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import evalcore as ec
from benchmarks.harness import heading, target
from evalcore.catalog import FullCatalog
from evalcore.result import Result

RESULTS_PER_CALL = 40  # enough that a record takes several tags


class Audit(NamedTuple):
    """Calls to `log` that returned, those of them that are not whole, and calls that are partly shown."""

    acknowledged: int
    lost: int
    half_shown: int


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVALCORE_HOME"] = folder
        heading("Faults")
        together = write_together(Path(folder) / "together" / "mlflow.db", processes=8, calls=10)
        target(
            "calls acknowledged when 8 processes create and write one store",
            together.acknowledged,
            at_least=80,
        )
        killed = kill_writers(Path(folder) / "killed" / "mlflow.db", kills=100)
        print(f"  100 writers were killed at random moments, after {killed.acknowledged} acknowledged calls")
        target("acknowledged calls that are not whole", together.lost + killed.lost, at_most=0)
        target("calls that are partly shown", together.half_shown + killed.half_shown, at_most=0)


def write_together(store: Path, *, processes: int, calls: int) -> Audit:
    """Start writers at once on a store that does not exist yet."""
    writers = [_start(store, number, calls) for number in range(processes)]
    return _audit(store, [label for writer in writers for label in _finish(*writer)])


def kill_writers(store: Path, *, kills: int) -> Audit:
    """Kill each writer within about two calls of its first, and every tenth while it is still starting."""
    chance, acknowledged = random.Random(0), []
    for number in range(kills):
        process, receiver = _start(store, number, None)
        pause = 1.5
        if number % 10:
            acknowledged.append(receiver.recv())
            started = time.monotonic()
            acknowledged.append(receiver.recv())
            pause = 2 * (time.monotonic() - started)
        time.sleep(chance.uniform(0, pause))
        process.kill()
        acknowledged += _finish(process, receiver)
    return _audit(store, acknowledged)


def _start(store: Path, number: int, calls: int | None) -> tuple[Any, Connection]:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    context = multiprocessing.get_context("forkserver")
    preloaded = ["evalcore.catalog", "evalcore.metrics.text.rates", "mlflow.store.tracking.sqlalchemy_store"]
    context.set_forkserver_preload(preloaded)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_write, args=(store, number, calls, sender), daemon=True)
    process.start()
    sender.close()
    return process, receiver


def _finish(process: Any, receiver: Connection) -> list[int]:
    acknowledged = []
    with suppress(EOFError), receiver:
        while True:
            acknowledged.append(receiver.recv())
    process.join()
    return acknowledged


def _write(store: Path, number: int, calls: int | None, sender: Connection) -> None:
    """Each call has a step of its own. After their first call, odd writers log inside an MLflow run."""
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{store}")
    results = _results()
    for call in itertools.islice(itertools.count(), calls):
        with mlflow.start_run() if number % 2 and call else nullcontext():
            ec.log(results, step=number * 10_000 + call, experiment="faults")
        sender.send(number * 10_000 + call)


def _results() -> list[Result]:
    outcomes = [[index < events for index in range(RESULTS_PER_CALL)] for events in range(RESULTS_PER_CALL)]
    ids = [f"prompt {index}" for index in range(RESULTS_PER_CALL)]
    return [
        ec.behaviour_rate(each, prompt_ids=ids, behaviour="refusal", dataset=f"set {sum(each)}")
        for each in outcomes
    ]


def _audit(store: Path, acknowledged: list[int]) -> Audit:
    shown: dict[int | None, list[Result]] = {}
    with FullCatalog(store) as catalog:
        for run in catalog.load(catalog.runs()["run_id"]):
            for result in run.results:
                shown.setdefault(result.step, []).append(result)
        problems = len(catalog.problems())
    whole = {step for step, results in shown.items() if _matches_digest(results)}
    return Audit(len(acknowledged), len(set(acknowledged) - whole), len(shown.keys() - whole) + problems)


def _matches_digest(results: list[Result]) -> bool:
    events = [sum(r.evidence.table(["total"])["total"].to_pylist()) for r in results if r.evidence]
    return events == [round(r.value * RESULTS_PER_CALL) for r in results] == list(range(RESULTS_PER_CALL))


if __name__ == "__main__":
    main()
