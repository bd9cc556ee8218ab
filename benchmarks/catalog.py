"""Reading and logging at a lab's scale, against MLflow's own client. `--full` adds larger stores."""

from __future__ import annotations

import argparse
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

from benchmarks.dashboard import _seconds as seconds_to_paint
from benchmarks.harness import Measured, heading, measure, show, support_module, target
from benchmarks.synthetic_store import EXPERIMENT, add_synthetic_runs, add_training_runs, synthetic_results
from dashboard.components.links import link
from evalcore._util.files import cache_folder
from evalcore.analysis.table import compare_runs
from evalcore.catalog import FullCatalog
from evalcore.tracking import log

RESULTS = 20
T = TypeVar("T")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="also read 100,000 runs and 20 million points, in 10 GB of disk"
    )
    full = parser.parse_args().full
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(EVALCORE_HOME=folder, MLFLOW_DISABLE_TELEMETRY="true")
        _logging(Path(folder) / "logging" / "mlflow.db")
        _comparing(Path(folder) / "server")
        store = Path(folder) / "reading" / "mlflow.db"
        cold, restart = _reading(store, 10_000)
        training = Path(folder) / "training" / "mlflow.db"
        add_training_runs(training, 200 if full else 20, metrics=50, steps=2000)
        _curves(training)
        if full:
            _scaling(store, cold, restart)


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
    heading(f"Reading {runs:,} runs of {RESULTS} results from SQLite")
    add_synthetic_runs(store, runs, results=RESULTS)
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
        seconds_to_paint(page, "./runs", "input[type=checkbox]")
        address = link("curves", run=chosen, metric=metric, **{"each-seed": "1"}, **more)
        return seconds_to_paint(page, address, ".js-plotly-plot .js-line")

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
    add_synthetic_runs(store, 100_000 - FullCatalog(store).count_runs(), results=RESULTS)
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
        add_synthetic_runs(store, 100, results=RESULTS)
        before = catalog.count_runs()
        attempts.append(measure(lambda: int(catalog.refresh()), repeats=1))
        assert catalog.count_runs() == before + 100
    added = min(attempts, key=lambda each: each.seconds)
    newest = catalog.runs(limit=1000)["run_id"]
    key = next(iter(catalog.run(newest[0]).shown()))
    show("Catalog, cold, with its snapshot written", cold)
    show("Catalog, from its snapshot", restart)
    show("refresh, with no change", unchanged)
    show("refresh, with 100 new runs", added)
    show("refresh, comparing every run", measure(lambda: catalog.refresh(thorough=True), repeats=1))
    show("a page of runs that match a search", measure(lambda: catalog.runs(search="model-4", limit=100)))
    show("the series of an experiment", measure(lambda: catalog.series(experiment=EXPERIMENT)))
    show("50 whole runs", measure(lambda: catalog.load(newest[:50])))
    show("one series of 1,000 runs", measure(lambda: catalog.load(newest, series=[key])))
    return cold, restart, unchanged, added


def _in_new_process(call: Callable[[Path], T], store: Path) -> T:
    """Memory that one measurement has freed would hide what the next one needs. Imports are not timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(call, store).result()


def _search_runs(store: Path) -> Measured[int]:
    mlflow.set_tracking_uri(f"sqlite:///{store}")
    mlflow.search_runs(experiment_names=[EXPERIMENT], max_results=1)
    return measure(lambda: len(mlflow.search_runs(experiment_names=[EXPERIMENT])), repeats=1)


def _cold_load(store: Path) -> Measured[int]:
    shutil.rmtree(cache_folder("catalog"))
    return _open(store, repeats=1)


def _open(store: Path, repeats: int = 3) -> Measured[int]:
    measured: Measured[Any] = measure(lambda: FullCatalog(store), repeats=repeats)
    return replace(measured, value=int(measured.value.sql("SELECT count(*) FROM results").iloc[0, 0]))


if __name__ == "__main__":
    main()
