"""The metric in docs/metrics.md, which no other code knows, reaches everything."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from scipy import stats

import evalcore as ec
from evalcore.reports.formats import format_names

from support.browser import dashboard, visitor

PAGE = Path(__file__).resolve().parents[1] / "docs" / "metrics.md"
ERRORS = np.random.default_rng(0).gamma(2, [[3], [1]], (2, 40))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    example = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], example)
    uri = f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"
    for name, errors in {"old": ERRORS[0], "new": ERRORS[1], "fewer": ERRORS[1, :25]}.items():
        result = example["absolute_error"](errors, 0, ids=range(len(errors)), dataset="rainfall")
        ec.log(result, model=name, tracking_uri=uri)
    return uri


def test_it_is_stored_tested_and_bridged(store):
    with ec.Catalog(store) as catalog:
        old, new, fewer = (catalog.run(name).results[0] for name in ("old", "new", "fewer"))
        compared, grey = ec.compare(old, new), ec.compare(old, fewer)
    assert compared.outcome == "better"
    assert compared.p_value == pytest.approx(stats.ttest_rel(*ERRORS).pvalue)
    assert grey.bridge.p_value == pytest.approx(stats.ttest_rel(*ERRORS[:, :25]).pvalue)


@pytest.mark.parametrize("name", format_names())
def test_it_is_exported_with_its_grey(store, cli, tmp_path, name):
    path = tmp_path / f"table.{name}"
    cli("compare", "old", "new", "fewer", "--format", name, "--output", path, "--tracking-uri", store)
    if name == "xlsx":
        text = str([list(sheet.values) for sheet in openpyxl.load_workbook(path)])
    else:
        text = path.read_text(encoding="utf-8")
    assert re.search("absolute.error", text)
    assert re.search("sample.count", text)


@pytest.mark.browser
def test_it_is_ranked_in_the_dashboard(store, browser):
    from playwright.sync_api import expect

    with dashboard("ui", "--tracking-uri", store) as address, visitor(browser) as page:
        page.goto(f"{address}/leaderboard")
        expect(page.get_by_text("It does not tell in which direction.")).to_be_visible()
        expect(page.get_by_text("other sample count").first).to_be_visible()
