"""The dashboard on large results, and while runs keep arriving, in each kind of store. Needs Linux."""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import evalcore as ec
from benchmarks.dashboard import seconds_to_show
from benchmarks.harness import heading, memory_mb, support_module, target
from benchmarks.likelihood import made_up_predictions
from benchmarks.synthetic_store import EXPERIMENT, add_synthetic_runs, in_each_store, synthetic_results
from dashboard.components.links import link
from evalcore.tracking.reviews import pin_baseline

RUNS, RESULTS = 50, 30
_RUNS_PAGE = link("runs"), "input[type=checkbox]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long runs keep arriving")
    seconds = parser.parse_args().seconds
    support = support_module("browser")
    with tempfile.TemporaryDirectory() as folder, support.chromium() as browser:
        os.environ["EVALCORE_HOME"] = folder
        database = Path(folder) / "store" / "mlflow.db"
        ids = add_synthetic_runs(database, RUNS, results=RESULTS, with_evidence=RUNS)
        pin_baseline(EXPERIMENT, ids[0], tracking_uri=database)
        texts = [
            _log_tokens(database, name, documents) for documents in (4, 10_000) for name in ("old", "newer")
        ]
        today = datetime.now(UTC).date()
        pages = {
            "Compare": (
                link("compare", baseline=ids[0], run=ids[1:]),
                f".ec-dense tbody tr:nth-child({RUNS})",
            ),
            "the review": (
                link("", experiment=EXPERIMENT, week=f"{today - timedelta(366)}..{today}"),
                ".ec-review",
            ),
        }
        for kind, uri in in_each_store(database):
            heading(f"The dashboard under load, on {kind}")
            with (
                support.dashboard("ui", "--tracking-uri", uri) as address,
                support.visitor(browser) as page,
            ):
                # The browser gets the app's scripts, and the server its imports.
                page.goto(f"{address}/{link('examples', baseline=texts[0], run=texts[1]).lstrip('/')}")
                page.locator("article[data-change]").first.wait_for(timeout=120_000)
                _time_examples(page, *texts[2:])
                _time_tables(page, uri, pages)
                _watch_memory(page, uri, pages["the review"], seconds)


def _log_tokens(database: Path, name: str, documents: int) -> str:
    result = ec.perplexity(made_up_predictions(documents, 1000, run=name))
    return ec.log(result, experiment="tokens", tracking_uri=database)


def _visit(page: Any, address: str, selector: str) -> float:
    seconds_to_show(page, *_RUNS_PAGE)
    return seconds_to_show(page, address, selector)


def _time_examples(page: Any, baseline: str, run: str) -> None:
    seconds_to_show(page, *_RUNS_PAGE)
    before = _server_mb()
    taken = seconds_to_show(page, link("examples", baseline=baseline, run=run), "article[data-change]")
    target(f"seconds for Examples, of 10 million tokens ({_server_mb() - before:.0f} MB)", taken, at_most=1)


def _time_tables(page: Any, uri: str, pages: dict[str, tuple[str, str]]) -> None:
    """Compare comes first, and the review then finds the evidence in memory."""
    for name, place in pages.items():
        target(f"seconds for {name}, of {RUNS} runs × {RESULTS} metrics", _visit(page, *place), at_most=1)
    for whose, experiment in (("another experiment's", "other"), ("its own experiment's", EXPERIMENT)):
        name = f"{whose} run"
        ec.log(synthetic_results(1, RESULTS), model=name, experiment=experiment, tracking_uri=uri)
        seconds_to_show(page, link("runs", experiment=experiment), _RUNS_PAGE[1])
        page.get_by_role("link", name=name).wait_for()
        for title, place in pages.items():
            target(f"seconds for {title} after {name} arrives", _visit(page, *place), at_most=1)


def _watch_memory(page: Any, uri: str, review: tuple[str, str], seconds: int) -> None:
    """A checkpoint's run arrives every second in the review that is open."""
    _visit(page, *review)
    results, began, sizes = synthetic_results(2, RESULTS), time.monotonic(), [_server_mb()]
    while (step := len(sizes)) and time.monotonic() - began < seconds:
        ec.log(results, model="training", step=step, experiment=EXPERIMENT, tracking_uri=uri)
        page.wait_for_timeout(1000)
        sizes.append(_server_mb())
    half = len(sizes) // 2
    first, second = max(sizes[:half]), max(sizes[half:])
    told = f"{sizes[0]:,.0f} MB at first, then at most {first:,.0f} and {second:,.0f}"
    target(
        f"growth from one half of {seconds} s of new runs to the other ({told})", second / first, at_most=1.1
    )


def _server_mb() -> float:
    """The resident memory of this process's `evalcore ui`."""
    children = (
        pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()
    )
    (pid,) = (pid for pid in children if "--no-browser" in Path("/proc", pid, "cmdline").read_text())
    return memory_mb("VmRSS", pid)


if __name__ == "__main__":
    main()
