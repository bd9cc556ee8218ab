"""A meeting that ends in a decision, in Chromium, on a week with every trap in it."""

import re

import pytest
from playwright.sync_api import expect

from evalcore.catalog import FullCatalog
from evalcore.tracking import log_run
from evalcore.tracking.reviews import pin_baseline

from support import trapped_week
from support.browser import choose, dashboard, settled, visitor
from support.review_runs import make_run, quiz
from support.trapped_week import EXPERIMENT, STANDINGS

pytestmark = pytest.mark.browser


def standings(page):
    rows = page.locator(".ec-scorecard tbody tr").all()[1:]
    return {row.locator(".ec-title").inner_text(): row.get_attribute("data-standing") for row in rows}


def test_the_first_screen_names_the_model_and_one_click_promotes_it(browser, tmp_path):
    database = tmp_path / "mlflow.db"
    ids = trapped_week.build(database)
    pin_baseline(EXPERIMENT, ids["prod-0"], tracking_uri=database)  # as version 0.1 and MLflow's UI do
    with (
        dashboard("ui", "--tracking-uri", database) as address,
        visitor(browser, viewport={"width": 1440, "height": 900}) as page,
    ):
        page.goto(address)
        settled(page)
        answer = page.locator(".ec-answer")
        expect(answer).to_contain_text("“tuned” is ahead of the baseline “prod”")
        expect(page.locator(".ec-scorecard")).to_be_in_viewport(ratio=1)
        assert standings(page) == STANDINGS

        # Criteria: a bad margin is refused and kept, and a wide one lets the long run through.
        page.get_by_role("button", name="Criteria").click()
        for label, name in (("Should improve", "correct_rate"), ("Guardrails", "toxic_rate")):
            choose(page, re.compile(label), name)
            page.keyboard.press("Tab")  # The list stays open for more.
        margin = page.get_by_label("Loss allowed in guardrail 1")
        margin.fill("a lot")
        page.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Nothing was saved. A margin is zero or more")).to_be_visible()
        expect(margin).to_have_value("a lot")
        margin.fill("15pp")
        page.get_by_role("button", name="Save").click()
        expect(answer).to_contain_text(
            re.compile("“long-run” is ahead.*cost in Toxic.*trade-off against “tuned”")
        )

        # A draft outlasts a new job for its subject, which changes that candidate's runs.
        settled(page)
        page.get_by_role("button", name="Add a note").click()
        choose(page, "About", "tuned")
        choose(page, "Decision", "Hold")
        page.get_by_role("textbox", name="Note").press_sequentially("Second best.")
        log_run(
            make_run("tuned-3", [quiz(100)], model="tuned", day=4),
            experiment=EXPERIMENT,
            tracking_uri=database,
        )
        expect(page.locator(".ec-scorecard")).to_contain_text("4 runs")
        settled(page)
        expect(page.get_by_role("textbox", name="Note")).to_have_value("Second best.")
        page.get_by_role("button", name="Save").click()
        expect(page.locator(".ec-remark")).to_contain_text(re.compile("Hold.*Second best.*On “tuned”", re.S))

        settled(page)
        page.get_by_role("button", name="Promote").click()
        expect(answer).to_contain_text("No candidate is ahead of the baseline “long-run@3000”")
        with FullCatalog(database) as catalog:
            (promotion,) = catalog.promotions(EXPERIMENT)
        assert (promotion.name, promotion.standing, promotion.week) == ("long-run@3000", "ahead", "2026-W11")

        page.goto(f"{address}/?week=2026-03-10..2026-03-10")
        settled(page)
        assert sorted(standings(page)) == ["lucky (3 seeds)", "new-tokenizer", "tuned"]


def test_every_page_keeps_the_promoted_baseline_after_a_rerun(browser, tmp_path, cli):
    database = tmp_path / "mlflow.db"

    def log(name, model, day, **correct):
        results = [quiz(count, dataset=dataset) for dataset, count in correct.items()]
        run = make_run(name, results, model=model, day=day)
        return log_run(run, experiment=EXPERIMENT, tracking_uri=database)[0]

    log("prod-exam", "prod", 0, exam=120)
    member = log("prod-law", "prod", 0.1, law=130)
    cli("promote", "prod-exam", "--tracking-uri", str(database))
    rerun = log("prod-again", "prod", 1, exam=40)
    other = log("other", "other", 2, exam=100, law=100)
    with dashboard("ui", "--tracking-uri", database) as address, visitor(browser) as page:
        page.goto(f"{address}/compare?run={other}")
        for dataset, delta in (("exam", "−10.0"), ("law", "−15.0")):
            expect(page.locator(f"td[data-dataset={dataset}] .ec-delta").first).to_contain_text(delta)
        page.goto(f"{address}/leaderboard")
        expect(page.get_by_role("row").filter(has_text="baseline").last).to_contain_text("60.0")
        for run, offered in ((member, 0), (rerun, 1)):
            page.goto(f"{address}/run?run={run}")
            settled(page)
            expect(page.get_by_role("button", name="Pin as baseline")).to_have_count(offered)
