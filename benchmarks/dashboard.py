"""How long the dashboard's pages take in Chromium, on a large store. `--full` repeats it at 100,000 runs.

A time runs from following a link until the new page is painted. Each page is timed on a view that the server
has not worked out before, once the browser has the app's scripts. The review is of the latest week.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import evalcore as ec
from benchmarks.harness import heading, support_module, target
from benchmarks.synthetic_store import EXPERIMENT, add_synthetic_runs
from dashboard.components.links import link
from evalcore.reports.numbers import format_delta
from evalcore.tracking.reviews import pin_baseline

_VISITORS = 20
_PAGES = {
    "leaderboard": ".rank",
    "compare": ".ec-comparison",
    "examples": "article[data-change]",
    "trends": ".js-plotly-plot .point",
    "runs": "input[type=checkbox]",
    "": ".ec-review",
}
_FOLLOW = "link => { history.pushState({}, '', link); dispatchEvent(new PopStateEvent('popstate')); }"
# A locator's polling backs off to half a second, where `wait_for_function` looks at every frame.
_SHOWN = """selector => {
    const roots = [document, ...[...document.querySelectorAll('.stMain div')].map(box => box.shadowRoot)];
    return roots.some(root => root?.querySelector(selector));
}"""
_PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    sizes = (10_000, 100_000) if parser.parse_args().full else (10_000,)
    support = support_module("browser")
    with tempfile.TemporaryDirectory() as folder, support.chromium() as browser:
        database = Path(folder) / "mlflow.db"
        # These are spread over the year, so the large comparison is the first to read their evidence.
        wide = add_synthetic_runs(database, 60, results=30, with_evidence=60)
        ids = list(wide)
        for size in sizes:
            heading(f"The dashboard in Chromium, at {size:,} runs")
            ids += add_synthetic_runs(database, size - len(ids), with_evidence=200)
            pin_baseline(EXPERIMENT, ids[-2], tracking_uri=database)
            with (
                support.dashboard("ui", "--tracking-uri", database, env={"EVALCORE_HOME": folder}) as address,
                support.visitor(browser) as page,
            ):
                limit = 1 if size == sizes[0] else 2
                page.goto(address)
                page.locator(".ec-review").wait_for(timeout=300_000)
                _time_pages(page, database, ids[-3], limit)
                _time_large_comparison(page, wide[:50], limit)
                if size == sizes[0]:
                    _crowd(page.context, address, database, wide)


def seconds_to_show(page: Any, address: str, selector: str) -> float:
    page.locator("[data-test-script-state=notRunning]").wait_for()
    start = time.perf_counter()
    page.evaluate(_FOLLOW, address)
    page.wait_for_function(_SHOWN, arg=selector)
    page.evaluate(_PAINTED)
    return time.perf_counter() - start


def _time_pages(page: Any, database: Path, other_baseline: str, limit: float) -> None:
    def visit_every_page() -> list[float]:
        return [seconds_to_show(page, link(path), shown) for path, shown in _PAGES.items()]

    visit_every_page()
    # Another baseline leaves the server no answer to reuse.
    seconds_to_show(page, link("run", run=other_baseline), ".results")
    pin_baseline(EXPERIMENT, other_baseline, tracking_uri=database)
    page.locator(".badge").get_by_text("baseline").wait_for()
    for path, first, again in zip(_PAGES, visit_every_page(), visit_every_page(), strict=True):
        target(f"seconds to change to {path or 'review'} ({again:.2f} the next time)", first, at_most=limit)


def _time_large_comparison(page: Any, runs: list[str], limit: float) -> None:
    table, last_row = link("compare", baseline=runs[0], run=runs[1:]), ".ec-dense tbody tr:nth-child(50)"
    first = seconds_to_show(page, table, last_row)
    seconds_to_show(page, link("runs"), _PAGES["runs"])
    again = seconds_to_show(page, table, last_row)
    target(f"seconds for a 50 × 30 comparison ({again:.2f} the next time)", first, at_most=limit)


def _crowd(context: Any, address: str, database: Path, wide: list[str]) -> None:
    """Each visitor asks for another pair at the same moment, and must get what `evalcore.compare` gives."""
    pairs = [(wide[0], run) for run in wide[1:] if wide.index(run) % 10 != 9][:_VISITORS]
    pages = [context.new_page() for _ in pairs]
    for page in pages:
        page.goto(f"{address}/run?run={wide[0]}")
        page.locator(".results").wait_for()
    start = time.perf_counter()
    for page, (baseline, run) in zip(pages, pairs, strict=True):
        page.evaluate(_FOLLOW, link("compare", baseline=baseline, run=run, metric="perplexity"))
    shown = [page.locator("td[data-dataset=set-0] .ec-delta").first.inner_text() for page in pages]
    taken = time.perf_counter() - start
    with ec.Catalog(database) as catalog:
        expected = [ec.compare(*(catalog.run(run).results[0] for run in pair)) for pair in pairs]
    right = sum(format_delta(comparison) in text for comparison, text in zip(expected, shown, strict=True))
    target(
        f"right answers for {_VISITORS} visitors at once (all in {taken:.1f} s)", right, at_least=_VISITORS
    )


if __name__ == "__main__":
    main()
