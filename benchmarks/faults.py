"""Many writers and sudden kills against one SQLite store, and a server and a PostgreSQL that hang."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import random
import tempfile
import time
from contextlib import chdir, closing, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import evalcore as ec
from benchmarks.harness import heading, measure, support_module, target
from evalcore.catalog import FullCatalog
from evalcore.result import Result
from evalcore.tracking.delivery import list_outbox

RESULTS_PER_CALL = 40  # enough that a record takes several tags
_SAYS_SNAPSHOT = """() =>
    [document.body, ...[...document.querySelectorAll('.stMain div')].map(box => box.shadowRoot)]
    .some(root => root?.textContent.includes('Showing the last snapshot'))"""


class Audit(NamedTuple):
    """Calls to `log` that returned, those of them that are not whole, and calls that are partly shown."""

    acknowledged: int
    lost: int
    half_shown: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["kills", "hangs"], help="by default both")
    part = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EVALCORE_HOME"] = folder
        if part != "hangs":
            _kills(Path(folder))
        if part != "kills":
            _hangs(Path(folder))


def _kills(folder: Path) -> None:
    heading("Faults")
    together = write_together(folder / "together" / "mlflow.db", processes=8, calls=10)
    target(
        "calls acknowledged when 8 processes create and write one store", together.acknowledged, at_least=80
    )
    killed = kill_writers(folder / "killed" / "mlflow.db", kills=100)
    print(f"  100 writers were killed at random moments, after {killed.acknowledged} acknowledged calls")
    target("acknowledged calls that are not whole", together.lost + killed.lost, at_most=0)
    target("calls that are partly shown", together.half_shown + killed.half_shown, at_most=0)


def _hangs(folder: Path) -> None:
    stores = support_module("stores")
    kinds = {
        "`mlflow server`": (stores.open_server(folder), "http://127.0.0.1:{}".format),
        "PostgreSQL": (stores.postgres_server(), stores.postgres_uri),
    }
    for name, (server, uri_of) in kinds.items():
        heading(f"{name} accepts connections, and never answers")
        with server as port, closing(stores.Relay(port)) as relay:
            uri = uri_of(relay.port)
            with chdir(folder):  # MLflow keeps the artifacts in ./mlruns.
                ids = [ec.log(stores.rate(n), model=f"model-{n}", tracking_uri=uri) for n in (3, 4)]
            stores.client_of(uri).log_metric(ids[0], "val_loss", 1, step=5)
            _pages_during_a_hang(uri, relay, ids)
            _logging_during_a_hang(uri, relay, stores.rate())


def _logging_during_a_hang(uri: str, relay: Any, result: Result) -> None:
    steps = itertools.count()

    def log() -> None:
        with suppress(ec.StoreUnavailableError):
            ec.log(result, step=next(steps), tracking_uri=uri)

    before = len(list_outbox())
    with relay.hung():
        first, *later = (measure(log, repeats=1).seconds for _ in range(21))
    target("log, seconds", first, at_most=30)
    target("the slowest of 20 more calls, seconds", max(later), at_most=1)
    target("calls of those 21 that are in the outbox", len(list_outbox()) - before, at_least=21)


def _pages_during_a_hang(uri: str, relay: Any, ids: list[str]) -> None:
    """In Chromium, from the start of the hang."""
    from benchmarks.dashboard import _FOLLOW, _SHOWN  # The tests' writers import this module.
    from dashboard.components.links import link

    support, settings = support_module("browser"), {"MLFLOW_TRACKING_URI": uri}
    pages = {
        "Compare": (link("compare", baseline=ids[0], run=ids[1]), ".ec-comparison"),
        "Run, with a curve": (link("run", run=ids[0]), ".status"),
    }

    def seconds_until_notice(*selectors: str) -> float:
        for selector in selectors:
            page.wait_for_function(_SHOWN, arg=selector, polling=50)
        page.wait_for_function(_SAYS_SNAPSHOT, polling=50)
        return time.monotonic() - started

    with support.chromium() as browser, support.visitor(browser) as page:
        with support.dashboard("ui", env=settings) as address:
            for name, (path, content) in pages.items():
                page.goto(f"{address}/runs")
                support.settled(page)
                with relay.hung():
                    started = time.monotonic()
                    page.evaluate(_FOLLOW, path)
                    target(f"{name}, with its notice, seconds", seconds_until_notice(content), at_most=5)
                page.get_by_text("Showing the last snapshot").wait_for(state="hidden")
            page.goto(address)
            support.settled(page)
            page.get_by_role("button", name="Add a note").click()
            (box := page.get_by_role("textbox", name="Note")).fill("Written during an outage.")
            with relay.hung():
                started = time.monotonic()
                target("a page that is open gets its notice, seconds", seconds_until_notice(), at_most=5)
            page.get_by_text("Showing the last snapshot").wait_for(state="hidden")
            support.settled(page)
            with relay.hung():
                started = time.monotonic()
                page.get_by_role("button", name="Save").click()
                page.get_by_text("Nothing was saved.").wait_for()
                target("saving a note fails, seconds", time.monotonic() - started, at_most=5)
                assert box.input_value() == "Written during an outage."
        with relay.hung(), support.dashboard("ui", env=settings) as address:
            started = time.monotonic()
            page.goto(f"{address}/runs")
            target("the first page after a start, seconds", seconds_until_notice(), at_most=5)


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
