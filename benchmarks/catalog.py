"""Reading and logging at a lab's scale, against MLflow's own client."""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import mlflow

from benchmarks.dashboard import seconds_to_show
from benchmarks.harness import Measured, heading, measure, measure_in_turn, show, support_module, target
from benchmarks.synthetic_store import (
    EXPERIMENT,
    add_long_run,
    add_synthetic_runs,
    add_training_runs,
    in_each_store,
    synthetic_results,
)
from dashboard.components.links import link
from dashboard.server.site import SYNC_SECONDS
from evalcore._util.files import cache_folder
from evalcore.analysis.table import compare_runs
from evalcore.catalog import FullCatalog
from evalcore.tracking import log, log_results
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.databases import open_database

RESULTS = 20
PARAMS = 20
PARTS = ("logging", "long-run", "comparing", "cold-load", "edits", "reading", "curves")
T = TypeVar("T")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"some of {', '.join(PARTS)}; by default all"
    )
    parser.add_argument(
        "--full", action="store_true", help="also read 100,000 runs and 20 million points, in 10 GB of disk"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}")
    parts = options.parts or PARTS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(EVALCORE_HOME=name, MLFLOW_DISABLE_TELEMETRY="true")
        for part, run, path in (
            ("logging", _logging, "logging/mlflow.db"),
            ("long-run", _long_runs, "long/mlflow.db"),
            ("comparing", _comparing, "server"),
            ("cold-load", _cold_loads, "cold/mlflow.db"),
            ("edits", _edits, "edits/mlflow.db"),
        ):
            if part in parts:
                run(folder / path)
        if "reading" in parts:
            cold, restart = _reading(store := folder / "reading" / "mlflow.db", 10_000)
            if options.full:
                _scaling(store, cold, restart)
        if "curves" in parts:
            training = folder / "training" / "mlflow.db"
            add_training_runs(training, 200 if options.full else 20, metrics=50, steps=2000)
            _curves(training)


def _long_runs(store: Path) -> None:
    ids = {size: add_long_run(store, size) for size in (100, 1000, 10_000)}
    results, steps = synthetic_results(0, 1), itertools.count(10_000)

    def log_to(uri: str, run_id: str) -> Callable[[], object]:
        return lambda: log_results(results, model="model", step=next(steps), tracking_uri=uri, run_id=run_id)

    for name, uri in in_each_store(store):
        heading(f"A run that has logged a result at each step, in {name}")
        read = _in_new_process(_read_long_run, uri)
        assert read.value == 10_000
        log(*results, tracking_uri=uri)  # Imports are not timed.
        calls = [log_to(uri, run_id) for run_id in ids.values()]
        first, later = measure_in_turn(*calls, rounds=1), measure_in_turn(*calls, rounds=20)
        for size, once, again in zip(ids, first, later, strict=True):
            show(f"log into {size:,} results, a process's first call", once)
            show(f"log into {size:,} results, its later calls", again)
        seconds = [each.seconds for each in later]
        target("later calls, the slowest over the quickest", max(seconds) / min(seconds), at_most=1.5)
        target("a cold Catalog and the run of 10,000, seconds", read.seconds, at_most=1)


def _read_long_run(uri: str) -> Measured[int]:
    def read() -> int:
        shutil.rmtree(cache_folder("catalog"))
        return len(FullCatalog(uri).run("long-10000").results)

    return measure(read)


def _cold_loads(store: Path) -> None:
    add_synthetic_runs(store, 10_000, results=RESULTS, params=PARAMS)
    for name, uri in in_each_store(store):
        heading(f"A cold load of 10,000 runs of {RESULTS} results and {PARAMS} params from {name}")
        theirs = _in_new_process(_search_runs, uri)
        cold = min((_in_new_process(_cold_load, uri) for _ in range(2)), key=lambda each: each.seconds)
        assert theirs.value * RESULTS == cold.value == 10_000 * RESULTS
        show("mlflow.search_runs", theirs)
        show("Catalog, cold, until it answers", cold)
        target("cold load, times as fast", theirs.seconds / cold.seconds, at_least=12)


def _edits(store: Path) -> None:
    add_synthetic_runs(store, 10_000, results=RESULTS, params=PARAMS)
    for kind, uri in in_each_store(store):
        _edit_an_old_run(kind, uri)


def _edit_an_old_run(kind: str, uri: str) -> None:
    heading(f"Until an edit to an old run of 10,000 shows, with the dashboard's polling, in {kind}")
    client = mlflow.MlflowClient(uri)
    with FullCatalog(uri) as catalog:
        catalog.start_polling(SYNC_SECONDS)
        run_id = catalog.runs(limit=1, offset=9000)["run_id"][0]

        def time_to_show(name: str, edit: Callable[[], object], condition: str, count: int = 1) -> None:
            edit()
            started = time.perf_counter()
            while len(catalog.sql(f"FROM runs WHERE run_id = ? AND {condition}", [run_id])) != count:
                time.sleep(0.05)
            target(f"{name}, seconds", time.perf_counter() - started, at_most=3)

        time_to_show("deleted", lambda: client.delete_run(run_id), "true", 0)
        time_to_show("restored", lambda: client.restore_run(run_id), "true")
        if uri.startswith("http"):  # Otherwise these wait minutes, for the next comparison of every run.
            catalog.run(run_id)
        time_to_show("renamed", lambda: client.update_run(run_id, name="new"), "name = 'new'")
        tagged = "(tags ->> 'owner') IS NOT DISTINCT FROM"
        time_to_show("tagged", lambda: client.set_tag(run_id, "owner", "a"), f"{tagged} 'a'")
        time_to_show("tag changed", lambda: client.set_tag(run_id, "owner", "b"), f"{tagged} 'b'")
        time_to_show("tag deleted", lambda: client.delete_tag(run_id, "owner"), f"{tagged} NULL")


def _logging(store: Path) -> None:
    heading(f"Logging {RESULTS} results to SQLite")
    uri = f"sqlite:///{store}"
    results = synthetic_results(0, RESULTS)
    log(*results, tracking_uri=uri)
    client = mlflow.MlflowClient(uri)

    def plain() -> None:
        for number, result in enumerate(results):
            client.log_metric(run_id, f"metric-{number}", result.value)

    run_id = client.create_run("0").info.run_id
    theirs = measure(plain, repeats=10)
    ours = measure(lambda: log(*results, model="model", tracking_uri=uri), repeats=10)
    show("log_metric, once for each, into a run that exists", theirs)
    show("evalcore.log, with evidence, into a new run", ours)
    target("logging, times as fast", theirs.seconds / ours.seconds, at_least=1)


def _comparing(folder: Path) -> None:
    heading("Comparing 10 runs of 30 results through `mlflow server`")
    stores = support_module("stores")
    folder.mkdir()
    os.environ.update(MLFLOW_TRACKING_USERNAME=stores.USER, MLFLOW_TRACKING_PASSWORD=stores.PASSWORD)
    with stores.mlflow_server(folder) as port:
        uri = f"http://127.0.0.1:{port}"
        ids = [log(*synthetic_results(model, 30), model=str(model), tracking_uri=uri) for model in range(10)]
        baseline, *others = FullCatalog(uri).load(ids)
        for state in ("on the server", "fetched already"):
            show(f"with the evidence {state}", measure(lambda: compare_runs(baseline, others), repeats=1))


def _reading(store: Path, runs: int) -> tuple[Measured[int], Measured[int]]:
    heading(f"Reading {runs:,} runs of {RESULTS} results and {PARAMS} params from SQLite")
    add_synthetic_runs(store, runs, results=RESULTS, params=PARAMS)
    theirs = _in_new_process(_search_runs, store)
    show("mlflow.search_runs", theirs)
    cold, restart, unchanged, added = _catalog_figures(store)
    assert theirs.value * RESULTS == cold.value == restart.value == runs * RESULTS
    target("cold load, times as fast", theirs.seconds / cold.seconds, at_least=12)
    target("cold load, share of the memory", cold.extra_mb / theirs.extra_mb, at_most=0.25)
    target("restart, times as fast", theirs.seconds / restart.seconds, at_least=100)
    target("100 new runs, times as fast", theirs.seconds / added.seconds, at_least=200)
    target("no change, times as fast", theirs.seconds / unchanged.seconds, at_least=1000)
    return cold, restart


def _curves(store: Path) -> None:
    catalog = FullCatalog(store)
    ids = list(catalog.runs()["run_id"])
    heading(f"20 curves from {len(ids)} runs of 50 metrics and 2,000 steps in SQLite")
    chosen, client = ids[:: len(ids) // 20], mlflow.MlflowClient(f"sqlite:///{store}")

    def points() -> int:
        return sum(len(curve.values) for curve in catalog.curves(chosen, ["loss"]))

    def unread() -> int:
        catalog._histories.forget()
        return points()

    first = measure(points, repeats=1)
    theirs = measure(lambda: sum(len(client.get_metric_history(run_id, "loss")) for run_id in chosen))
    ours = measure(unread)
    assert theirs.value == ours.value == 20 * 2000
    show("get_metric_history", theirs)
    show("curves, the first time", first)
    show("curves, from the store", ours)
    show("curves, read already", measure(points))
    query = "SELECT run_id, min(value) FROM history WHERE metric = 'eval_loss' GROUP BY ALL"
    show("one metric of every run, in SQL", measure(lambda: catalog.sql(query), repeats=1))
    columns, where = ["lr", "optimizer", "eval_loss"], "lr < 1e-2 and optimizer = adamw"
    show("a table of runs", measure(lambda: catalog.run_table(columns, sort="eval_loss", where=where)))
    shutil.rmtree(cache_folder("catalog"))
    show("Catalog, cold", measure(lambda: FullCatalog(store), repeats=1))
    target("20 curves, seconds", first.seconds, at_most=1)
    _curves_page(store, ids)


def _curves_page(store: Path, ids: list[str]) -> None:
    """In Chromium, from following a link until the lines are painted."""
    support, chosen = support_module("browser"), ids[:: len(ids) // 20]

    def seconds(metric: str, **more: str) -> float:
        seconds_to_show(page, "./runs", "input[type=checkbox]")
        address = link("curves", run=chosen, metric=metric, **{"each-seed": "1"}, **more)
        return seconds_to_show(page, address, ".js-plotly-plot .js-line")

    with (
        support.chromium() as browser,
        support.dashboard("ui", "--tracking-uri", store) as address,
        support.visitor(browser) as page,
    ):
        page.goto(f"{address}/curves?run={ids[0]}")  # The browser fetches Plotly once.
        page.locator(".js-plotly-plot").first.wait_for()
        unread = min(seconds(metric) for metric in ("layer_0/grad_norm", "layer_1/grad_norm", "loss"))
        read = min(seconds("loss", smoothing=weight) for weight in ("0.6", "0.8", "0.99"))
    target("the Curves page, from the store, seconds", unread, at_most=1)
    target("the Curves page, read already, seconds", read, at_most=1)


def _scaling(store: Path, small_cold: Measured[int], small_restart: Measured[int]) -> None:
    heading(f"Reading 100,000 runs of {RESULTS} results from SQLite")
    add_synthetic_runs(store, 100_000 - FullCatalog(store).count_runs(), results=RESULTS, params=PARAMS)
    cold, restart, *_ = _catalog_figures(store)
    target("cold load, times as long as for 10,000", cold.seconds / small_cold.seconds, at_most=10)
    target("restart, times as long as for 10,000", restart.seconds / small_restart.seconds, at_most=10)
    target("cold load, MB", cold.extra_mb, at_most=2048)


def _catalog_figures(store: Path) -> tuple[Measured[int], ...]:
    time.sleep(2)  # A file that has only just changed is not trusted to match a snapshot.
    cold = min((_in_new_process(_cold_load, store) for _ in range(2)), key=lambda each: each.seconds)
    restart = _in_new_process(_open, store)
    catalog = FullCatalog(store)
    unchanged = measure(lambda: int(catalog.refresh()), repeats=20)
    attempts = []
    for _ in range(3):
        add_synthetic_runs(store, 100, results=RESULTS, params=PARAMS)
        before = catalog.count_runs()
        attempts.append(measure(lambda: int(catalog.refresh()), repeats=1))
        assert catalog.count_runs() == before + 100
    added = min(attempts, key=lambda each: each.seconds)
    newest = catalog.runs(limit=1000)["run_id"]
    key = next(iter(catalog.run(newest[0]).shown()))
    show("Catalog, cold, until it answers", cold)
    show("Catalog, from its snapshot", restart)
    show("refresh, with no change", unchanged)
    show("refresh, with 100 new runs", added)
    show("refresh, comparing every run", measure(lambda: catalog.refresh(thorough=True), repeats=1))
    show("a page of runs that match a search", measure(lambda: catalog.runs(search="model-4", limit=100)))
    show("the series of an experiment", measure(lambda: catalog.series(experiment=EXPERIMENT)))
    show("50 whole runs", measure(lambda: catalog.load(newest[:50])))
    show("one series of 1,000 runs", measure(lambda: catalog.load(newest, series=[key])))
    return cold, restart, unchanged, added


def _in_new_process(call: Callable[[str], T], store: Path | str) -> T:
    """Memory that one measurement has freed would hide what the next one needs. Imports are not timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, Address.of(store).uri).result()


def _search_runs(uri: str) -> Measured[int]:
    mlflow.set_tracking_uri(uri)
    mlflow.search_runs(experiment_names=[EXPERIMENT], max_results=1)
    return measure(lambda: len(mlflow.search_runs(experiment_names=[EXPERIMENT])), repeats=1)


def _cold_load(store: str) -> Measured[int]:
    shutil.rmtree(cache_folder("catalog"))
    if store.startswith("postgresql"):  # This imports SQLAlchemy and the driver, as `_search_runs` has.
        open_database(Address.of(store)).close()
    return _open(store, repeats=1)


def _open(store: str, repeats: int = 3) -> Measured[int]:
    measured: Measured[Any] = measure(lambda: FullCatalog(store), repeats=repeats)
    return replace(measured, value=int(measured.value.sql("SELECT count(*) FROM results").iloc[0, 0]))


if __name__ == "__main__":
    main()
