"""The Runs and Sweeps pages, on a plain sweep with a parent, seeds, a crash and another tokenizer."""

import html
import math
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from support import stores
from support.browser import dashboard, settled, visitor
from support.pages import Page, in_order

LOSS = "metrics.eval_loss on unnamed"


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    database = tmp_path_factory.mktemp("sweep") / "mlflow.db"
    client = stores.client_of(database)
    parent = {"mlflow.parentRunId": stores.plain_run(client, "search", {})}
    for lr, loss in {1e-4: 3.0, 1e-3: 2.0, 1e-2: 2.5, 0.1: math.nan}.items():
        for seed in range(2):
            params = {"lr": lr, "seed": seed, "tokenizer": "gpt2", "output_dir": f"/out/{lr}/{seed}"}
            metrics = {"eval_loss": loss + seed / 10, "train_runtime": 1 / lr, "learning_rate": lr}
            stores.plain_run(client, f"lr{lr}-s{seed}", metrics, params=params, tags=parent, step=100)
    stores.plain_run(client, "bytes", {"eval_loss": 0.9}, params={"lr": 3e-4, "tokenizer": "bytes"}, step=100)
    return database


@pytest.fixture(scope="module")
def site(database, open_site):
    return open_site(database)


def listed(page):
    return re.findall(r'<a href="\./run\?[^"]*">(.*?)</a>', page.html)


def test_runs_open_on_what_varies_and_a_value_under_another_tokenizer_never_leads(site):
    page = Page(site, f"runs?sort={quote(LOSS)}")
    assert in_order(page.text, "Run", "lr", "seed", "eval_loss ▲", "Started")
    assert "output_dir" not in page.text
    assert listed(page)[:3] == ["lr0.001-s0", "lr0.001-s1", "lr0.01-s0"]
    assert listed(page)[-2:] == ["bytes", "search"]
    assert "0.9000 other tokenizer" in page.text


def test_runs_are_filtered_and_grouped_and_a_link_keeps_it_all(site):
    page = Page(site, "runs?where=lr+<+1e-3&group=params.lr&column=params.seed&sort=params.seed&order=desc")
    assert listed(page) == ["lr0.0001-s1", "lr0.0001-s0", "bytes"]
    assert in_order(page.text, "lr 0.0001 · 2 runs", "lr 0.0003 · 1 run")
    (link,) = re.findall(r'href="([^"]*)" data-copy', page.html)
    assert Page(site, html.unescape(link)).text == page.text
    assert in_order(
        Page(site, "runs?group=parent").text, "parent search · 9 runs search", "No parent · 1 run bytes"
    )
    assert "The filter is not applied. No run has a param" in Page(site, "runs?where=rl+<+1").text


@pytest.mark.parametrize("tab", ["param", "parallel", "pareto"])
def test_a_plain_sweep_names_its_best_learning_rate_and_claims_nothing(site, tab):
    page = Page(site, f"sweeps?tab={tab}")
    assert "notice caution" not in page.html
    assert in_order(
        page.text,
        "lr=0.001",
        "has the best value: 2.05 ± 0.07",
        "No claim is made",
        "Its 2 seeds are all ahead of those of the next",
        "1 setting failed or diverged",
        "left out for the tokenizer: 1 setting",
    )
    assert "best value" in {trace.get("name") for trace in page.traces()}
    if tab == "pareto":
        assert in_order(
            page.text, "On the front", "lr=0.01", "100.0", "lr=0.001", "1,000", "No other setting"
        )


def test_training_logs_stay_out_of_a_table_of_folded_seeds(site):
    text = Page(site, "compare").text
    assert "(2 seeds)" in text
    assert "train_runtime" not in text


@pytest.mark.browser
def test_a_link_keeps_the_ticks_and_no_page_is_wider_than_a_phone(browser, database):
    with dashboard("ui", "--tracking-uri", database) as address, visitor(browser) as page:
        page.goto(f"{address}/runs")
        page.get_by_label("Select lr0.01-s0").check()
        page.get_by_label("Select bytes").check()
        copy = page.get_by_role("link", name="Copy link")
        expect(copy).to_have_attribute("href", re.compile("run=.*run="))
        page.get_by_role("link", name="eval_loss").click()
        expect(page.locator("tbody th a").first).to_have_text("lr0.001-s0")
        settled(page)
        page.goto(copy.evaluate("link => link.href"))
        expect(page.locator("tbody th a").first).to_have_text("lr0.001-s0")
        expect(page.locator("input[name=run]:checked")).to_have_count(2)
        page.get_by_role("button", name="Compare").click()
        expect(page.locator("td[data-verdict=incomparable]")).to_contain_text("tokenizer differs")

        page.set_viewport_size({"width": 390, "height": 844})
        for path in ("runs", "sweeps", "trends"):
            page.goto(f"{address}/{path}")
            settled(page)
            assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
