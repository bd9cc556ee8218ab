"""How long the dashboard's pages take in Chromium, on a large store. `--full` repeats it at 100,000 runs.

A time runs from a click until the new page is painted. Each page is timed on a view that the server has not
worked out before, once the browser has the app's scripts.
"""

from __future__ import annotations

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import evalcore as ec
from benchmarks.harness import heading, target
from benchmarks.synthetic_store import EXPERIMENT, add_synthetic_runs
from evalcore.dashboard.links import link
from evalcore.reports.numbers import format_delta
from evalcore.tracking.reviews import pin_baseline

_VISITORS = 20
_PAGES = {
    "Leaderboard": ".rank",
    "Compare": ".ec-comparison",
    "Examples": "article[data-change]",
    "Trends": ".js-plotly-plot .point",
    "Runs": "input[type=checkbox]",
    "Review": ".ec-review",
}
_FOLLOW = "link => { history.pushState({}, '', link); dispatchEvent(new PopStateEvent('popstate')); }"
# Playwright's own polling backs off to half a second, so the page watches for itself.
_PAINTED = """async selector => {
    const frame = () => new Promise(requestAnimationFrame);
    const boxes = () => [...document.querySelectorAll('.stMain div')];
    const roots = () => [document, ...boxes().map(box => box.shadowRoot)];
    while (!roots().some(root => root?.querySelector(selector))) await frame();
    await frame();
    await frame();
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    sizes = (10_000, 100_000) if parser.parse_args().full else (10_000,)
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    support = importlib.import_module("support.browser")
    with tempfile.TemporaryDirectory() as folder, support.chromium() as browser:
        database, ids = Path(folder) / "mlflow.db", list[str]()
        for size in sizes:
            heading(f"The dashboard in Chromium, at {size:,} runs")
            ids += add_synthetic_runs(database, size - len(ids) - 60, with_evidence=200)
            wide = add_synthetic_runs(database, 60, results=30, with_evidence=60)
            ids += wide
            pin_baseline(EXPERIMENT, wide[0], tracking_uri=database)
            with (
                support.dashboard("ui", "--tracking-uri", database, env={"EVALCORE_HOME": folder}) as address,
                support.visitor(browser) as page,
            ):
                _time_pages(page, address, database, wide, limit=1 if size == sizes[0] else 2)
                if size == sizes[0]:
                    _crowd(page.context, address, database, wide)


def _time_pages(page: Any, address: str, database: Path, wide: list[str], *, limit: float) -> None:
    def seconds(action: Any, selector: str) -> float:
        page.locator("[data-test-script-state=notRunning]").wait_for()
        start = time.perf_counter()
        action()
        page.evaluate(_PAINTED, selector)
        return time.perf_counter() - start

    def visit_every_page() -> dict[str, float]:
        tabs = {
            name: page.get_by_test_id("stTopNavLink").filter(has_text=name).element_handle for name in _PAGES
        }
        return {
            name: seconds(lambda name=name: tabs[name]().evaluate("tab => tab.click()"), shown)
            for name, shown in _PAGES.items()
        }

    page.goto(address)
    page.locator(".ec-review").wait_for(timeout=300_000)
    visit_every_page()
    # Another baseline leaves the server nothing to reuse.
    pin_baseline(EXPERIMENT, wide[1], tracking_uri=database)
    page.locator(f"td[data-verdict=baseline][data-run='{wide[1]}']").first.wait_for(state="attached")
    page.evaluate(_FOLLOW, link("run", run=wide[0]))
    page.locator(".results").wait_for()
    pin_baseline(EXPERIMENT, wide[2], tracking_uri=database)
    page.get_by_role("button", name="Pin as baseline").wait_for()
    for name, taken in visit_every_page().items():
        target(f"seconds to change to {name}", taken, at_most=limit)
    table = link("compare", baseline=wide[9 + 1], run=wide[11:])
    last_cell = f".ec-comparison:has(tbody tr:nth-child(50)) td[data-run='{wide[-1]}']"
    target(
        "seconds for a 50 × 30 comparison",
        seconds(lambda: page.evaluate(_FOLLOW, table), last_cell),
        at_most=limit,
    )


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
