"""Candidates on the pages: picking, sorting and filtering them, and declaring how they were measured."""

import html
import re

import numpy as np
import pytest
from playwright.sync_api import expect

import evalcore as ec
from evalcore.tracking.reviews import pin_baseline

from support import stores
from support.browser import dashboard, settled, visitor
from support.pages import Page, in_order


def score(right, dataset, scorer="key"):
    ids = [f"{dataset}-{number}" for number in range(200)]
    outcomes = np.arange(200) < right
    return ec.behaviour_rate(outcomes, prompt_ids=ids, behaviour="correct", dataset=dataset, scorer=scorer)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    database = tmp_path_factory.mktemp("candidates") / "mlflow.db"
    client = stores.client_of(database)
    plain = client.create_experiment("plain")
    for name, accuracy in {"first": 0.5, "second": 0.9, "third": 0.7}.items():
        stores.plain_run(client, name, {"accuracy": accuracy, "learning_rate": 5e-5}, experiment=plain)
    for step in (100, 200):
        ec.log(score(step // 2, "a"), model="old", step=step, experiment="earlier", tracking_uri=database)
    lab = {"experiment": "lab", "tracking_uri": database}
    jobs = [ec.log(score(100, dataset), model="prod", run_name=f"prod-{dataset}", **lab) for dataset in "abc"]
    pin_baseline("lab", jobs[0], tracking_uri=database)
    for lr, rights in {0.001: (160, 100, 180), 0.1: (20, 30, 40)}.items():
        for seed, right in enumerate(rights):
            ec.log(score(right, "a"), model="net", seed=seed, params={"lr": lr}, **lab)
    ec.log([score(106, "a"), score(100, "b"), score(100, "c")], model="close", **lab)
    ec.log([score(199, "a", scorer="lenient"), score(150, "b")], model="odd", **lab)
    return database


@pytest.fixture(scope="module")
def site(database, open_site):
    return open_site(database)


def rows(page):
    return [
        html.unescape(name)
        for name in re.findall(r'<th scope="row".*?class="ec-title"[^>]*>(.*?)<', page.html, re.S)
    ]


def test_compare_opens_on_one_row_for_each_candidate(site):
    page = Page(site, "compare?experiment=lab")
    assert rows(page) == ["prod", "odd", "close", "net lr=0.1 (3 seeds)", "net lr=0.001 (3 seeds)"]
    assert "baseline · 3 runs prod-a, prod-b, prod-c" in page.text


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("sort=a/correct_rate", ["net lr=0.001 (3 seeds)", "close", "net lr=0.1 (3 seeds)", "odd"]),
        ("sort=a/correct_rate&reverse=1", ["net lr=0.1 (3 seeds)", "close", "net lr=0.001 (3 seeds)", "odd"]),
        ("sort=name&tab=dense", ["close", "net lr=0.001 (3 seeds)", "net lr=0.1 (3 seeds)", "odd"]),
        ("where=lr+<+1e-2", ["net lr=0.001 (3 seeds)"]),
        ("search=NET+0.1", ["net lr=0.1 (3 seeds)"]),
        ("only=grey", ["odd"]),
    ],
)
def test_rows_are_sorted_and_filtered_and_a_grey_is_never_in_order(site, asked, expected):
    page = Page(site, f"compare?experiment=lab&{asked}")
    assert rows(page) == ["prod", *expected]
    assert ("Show all" in page.text) == (len(expected) < 4)
    (link,) = re.findall(r'href="([^"]*)" data-copy', page.html)
    assert rows(Page(site, html.unescape(link))) == rows(page)


@pytest.mark.parametrize(("run", "options"), [("model:net+lr=0.001", ""), ("close", "&holm=1")])
def test_the_examples_say_what_the_cell_that_led_to_them_said(site, run, options):
    table = f"compare?baseline=model:prod&run={run}{options}"
    cell = re.search(
        r'data-dataset="a"[^>]*data-outcome="(\w+)">\s*<a class="ec-cell" href="([^"]*)"',
        Page(site, table).html,
    )
    (link,) = [
        each for each in Page(site, table + html.unescape(cell[2])).links if each.startswith("./examples")
    ]
    # The first seed alone, or this test alone, is significantly better.
    assert cell[1] == "inconclusive"
    assert Page(site, link).text.startswith("inconclusive")


def test_unverified_runs_are_in_order_with_no_rank_and_no_training_log(site):
    page = Page(site, "leaderboard?experiment=plain")
    assert in_order(
        page.text, "with no claim", "Declare how they were measured", "– second", "– third", "– first"
    )
    assert "learning" not in Page(site, "compare?experiment=plain").text.lower()


@pytest.mark.browser
def test_a_checkpoint_is_found_in_another_experiment_and_a_protocol_is_declared_and_undone(browser, database):
    with dashboard("ui", "--tracking-uri", database) as address, visitor(browser) as page:
        page.goto(f"{address}/compare?experiment=lab")
        settled(page)
        page.get_by_role("button", name="Find").click()
        page.get_by_role("searchbox", name="Find").fill("old@100")
        expect(page.locator(".finder li")).to_have_count(1)
        page.get_by_role("link", name=re.compile("^Add old")).click()
        expect(page.locator(".ec-comparison tbody tr").last).to_contain_text("25.0%")
        page.keyboard.press("Escape")
        page.get_by_role("link", name="Correct rate").first.click()
        expect(page.locator(".ec-comparison tbody tr").nth(1)).to_contain_text("net lr=0.001")

        page.goto(f"{address}/leaderboard?experiment=plain")
        page.get_by_role("link", name="Declare how they were measured").click()
        for label, value in {"Dataset": "val", "Sample count": "500", "Scorer": "ours"}.items():
            settled(page)
            box = page.get_by_role("combobox", name=f"{label} (unknown")
            box.fill(value)
            box.press("Enter")
            page.wait_for_url(f"**{value}*")
        expect(page.locator("tr[data-verdict=comparable] td")).to_have_text(["0", "2"])
        assert not ec.Catalog(database).run("first").result("accuracy").protocol
        page.get_by_role("button", name="Declare", exact=True).click()
        expect(page.get_by_text("For the experiment and its later runs")).to_be_visible()
        assert ec.Catalog(database).run("first").result("accuracy").dataset == "val"
        page.get_by_role("button", name="Undo").click()
        expect(page.get_by_text("Declared so far")).to_be_hidden()
        assert not ec.Catalog(database).run("first").result("accuracy").protocol

        page.set_viewport_size({"width": 390, "height": 844})
        for path in ("compare?experiment=lab", "leaderboard?experiment=lab", "?experiment=lab", "declare"):
            page.goto(f"{address}/{path}")
            settled(page)
            assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
