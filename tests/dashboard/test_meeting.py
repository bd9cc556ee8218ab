"""The dashboard in Chromium, used as a team uses it."""

import csv
import io
import re
from dataclasses import replace
from datetime import UTC, datetime
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from evalcore.catalog.catalog import FullCatalog
from evalcore.tracking import log_run

from support import lab as planted
from support import measured
from support.browser import choose, settled, visitor
from support.stores import client_of

pytestmark = pytest.mark.browser


def cell(page, run_id, metric):
    return page.locator(f"td[data-run='{run_id}'][data-metric={metric}][data-verdict]").first


def downloaded(page, button):
    settled(page)
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return download.value.path().read_text("utf-8-sig")


def test_the_weekly_meeting(page, browser, served, lab):
    # See who is ahead, with no click.
    page.goto(served.address)
    expect(page.locator(".ec-answer")).to_contain_text("“v2” is ahead of the baseline “v1”")
    expect(page.locator("[data-alert='failed run']")).to_contain_text("v3")
    expect(page.locator("[data-alert='missing evals']")).to_contain_text("v2-other-eval")
    regression = page.locator(".ec-scorecard td.ec-worse").get_by_role("link")
    expect(regression).to_contain_text("56.2%")  # 90 of 160

    # Open the regression's examples. The sum that it now always gets wrong comes first.
    regression.click()
    expect(page.get_by_role("dialog")).to_contain_text("28 worse")
    expect(page.locator("[data-slices]")).to_contain_text(re.compile("over 2 slices, “carry” .*worse. moved"))
    page.get_by_role("link", name="Open the examples").click()
    worst = page.locator("article[data-change]").first
    expect(worst).to_contain_text("What is 15 plus 7?")
    expect(worst).to_contain_text(re.compile(r"3 of 4 samples.*It is 22\..*4 of 4 samples.*It is 23\.", re.S))
    page.get_by_role("searchbox").fill("is 34 PLUS")
    expect(page.locator("article[data-change]")).to_have_text([re.compile("sum-34")])

    # Read a grey's reason and its bridge.
    page.get_by_role("link", name="Review").click()
    choose(page, "Experiment", "language")
    page.locator(
        f".ec-scorecard [data-run='{lab.ids['other-tokenizer']}'] [data-metric=perplexity] a"
    ).click()
    drawer = page.get_by_role("dialog")
    expect(drawer.get_by_role("row", name="Tokenizer")).to_contain_text("tokenizer-0tokenizer-1")
    expect(drawer.locator(".bridge")).to_contain_text("bits per byte over the same text")
    drawer.get_by_role("button", name="Close").click()
    expect(page).not_to_have_url(re.compile("cell="))
    expect(drawer).to_be_hidden()

    # Pin a baseline.
    choose(page, "Experiment", "assistant")
    expect(page.get_by_text("The baseline is “v1”, which is pinned.")).to_be_visible()
    choose(page, "Baseline", "v2")
    page.get_by_role("button", name="Pin as baseline").click()
    expect(page.get_by_text("The baseline is “v2”, which is pinned.")).to_be_visible()

    # Write a note.
    settled(page)
    page.get_by_role("button", name="Add a note").click()
    page.get_by_role("textbox", name="Note").fill(f"Quantising breaks carries. {planted.MARKUP}")
    choose(page, "About", "v2-quantised")
    choose(page, "Decision", "Reject")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".ec-remark").nth(1)).to_contain_text(f"Quantising breaks carries. {planted.MARKUP}")

    # Freeze, and export.
    settled(page)
    page.get_by_role("button", name="Freeze").click()
    expect(page.get_by_text("Frozen on")).to_be_visible()
    exported = downloaded(page, "Download")
    assert "Quantising breaks carries." in exported
    assert "<script" not in exported
    page.get_by_role("link", name="Copy link").click()
    expect(page.get_by_role("link", name="Copied")).to_be_visible()
    link, as_frozen = page.evaluate("navigator.clipboard.readText()"), page.locator(".ec-review").inner_text()
    assert "frozen=" in page.url

    with FullCatalog(served.database) as catalog:
        assert catalog.baseline("assistant").name == "v2"
        (note,) = catalog.notes("assistant", week=planted.WEEK)
        assert (note.decision, note.run_id) == ("Reject", lab.ids["v2-quantised"])

    # A late run changes the live review without a restart, and not the link that a colleague opens.
    choose(page, "Version", "Live")
    late = measured.run("v4", planted.answers(lambda _: 0), prompt="plain")
    log_run(replace(late, started=planted.MONDAY), experiment="assistant", tracking_uri=served.database)
    expect(page.locator(".ec-scorecard").get_by_role("link", name="v4", exact=True)).to_be_visible()
    with visitor(browser) as colleague:
        colleague.goto(link)
        expect(colleague.locator(".ec-review")).to_have_text(as_frozen, use_inner_text=True)


@pytest.mark.parametrize(
    ("experiment", "greys"),
    [
        (
            "language",
            [
                ("other-tokenizer", "perplexity", "tokenizer"),
                ("short-window", "perplexity", "context"),
                ("completions-only", "perplexity", "masking"),
            ],
        ),
        ("images", [("fewer-images", "fid", "sample count"), ("other-extractor", "fid", "extractor")]),
    ],
)
def test_a_grey_gives_its_reason_in_words_on_hover_on_focus_and_in_a_footnote(
    page, served, lab, experiment, greys
):
    page.goto(f"{served.address}/compare?experiment={experiment}")
    settled(page)
    for name, metric, field in greys:
        grey = cell(page, lab.ids[name], metric)
        expect(grey).to_have_attribute("data-verdict", "incomparable")
        expect(grey).to_have_css("background-image", re.compile("repeating-linear-gradient"))
        expect(grey.locator(".ec-cause")).to_have_text(f"{field} differs")
        tooltip, reason = grey.get_by_role("tooltip"), f"{field} differs (baseline: "
        expect(tooltip).to_be_hidden()
        grey.hover()
        expect(tooltip).to_contain_text(reason)
        page.mouse.move(0, 0)
        expect(tooltip).to_be_hidden()
        page.keyboard.press("Shift")  # so that the focus counts as the keyboard's
        grey.get_by_role("link").focus()
        expect(tooltip).to_be_in_viewport()
        footnote = int(grey.locator("sup").inner_text())
        expect(page.locator(".ec-footnotes li").nth(footnote - 1)).to_contain_text(reason)


def test_runs_are_found_ticked_compared_and_downloaded_with_their_verdicts(page, served, lab):
    page.goto(f"{served.address}/runs")
    page.get_by_role("checkbox", name="Select large").check()
    page.get_by_role("searchbox", name="Search").fill("tokenizer")
    expect(page.get_by_role("heading", name="1 run", exact=True)).to_be_visible()
    page.get_by_role("checkbox", name="Select other-tokenizer").check()
    page.get_by_role("button", name="Compare").click()
    expect(cell(page, lab.ids["other-tokenizer"], "bits_per_byte")).to_have_attribute(
        "data-verdict", "comparable"
    )

    rows = list(csv.DictReader(io.StringIO(downloaded(page, "CSV"))))
    compared = {(row["run_id"], row["metric"]): row for row in rows if row["run_id"] != lab.ids["small"]}
    assert [row["verdict"] for row in compared.values()].count("comparable") == 3
    grey = compared[lab.ids["other-tokenizer"], "perplexity"]
    assert (grey["verdict"], grey["delta"], len(compared)) == ("incomparable", "", 4)
    assert "tokenizer" in grey["reason"]

    page.go_back()
    expect(page.get_by_role("searchbox", name="Search")).to_have_value("tokenizer")


def test_a_link_outlasts_a_rename_and_a_newer_run(page, served):
    def log(name, model):
        run = measured.run(name, *planted.language(model))
        return log_run(
            replace(run, started=datetime(2026, 1, 1 + model, tzinfo=UTC)),
            experiment="links",
            tracking_uri=served.database,
        )[0]

    first, second = log("first", 0), log("second", 1)
    page.goto(f"{served.address}/compare?experiment=links")
    expect(cell(page, second, "perplexity")).to_be_visible()
    page.get_by_role("radio", name="Intervals").click()
    expect(page).to_have_url(re.compile(f"baseline={first}"))
    link = page.url
    log("third", 2)
    client_of(served.database).update_run(second, name="renamed")
    page.goto(link)
    expect(page.locator(".plot").first.get_by_role("rowheader")).to_have_text(["renamed"])


def test_users_text_stays_text_and_nothing_is_asked_of_another_host(page, served, lab):
    hosts = set()
    page.on("request", note := lambda request: hosts.add(urlsplit(request.url.removeprefix("blob:")).netloc))
    run, experiment = lab.ids[planted.MARKUP], urlencode({"experiment": planted.MARKUP})
    in_drawer = urlencode({"cell": [run, planted.MARKUP, "correct_rate", ""]}, doseq=True)
    page.goto(f"{served.address}/run?run={run}")
    expect(page.get_by_role("heading", level=1)).to_have_text(planted.MARKUP)
    for path, where in [
        (f"?{experiment}", ".ec-scorecard"),
        (f"leaderboard?{experiment}", ".listing"),
        (f"examples?{experiment}", "article[data-change]"),
        (f"compare?{experiment}&{in_drawer}", "[role=dialog] .card"),
        (f"compare?{experiment}&tab=export&format=csv", "code"),
        (f"runs?{experiment}", ".listing"),
        (f"trends?{experiment}", ".listing"),
    ]:
        page.goto(f"{served.address}/{path}")
        shown = planted.MARKUP.replace('"', '""') if "csv" in path else planted.MARKUP
        expect(page.locator(where).first).to_contain_text(shown)
        settled(page)
        assert page.locator("img[src=x], a[href=x], .katex").count() == 0
        assert page.evaluate("window.ran") is None
    expect(page.locator(".js-plotly-plot .textpoint").first).to_contain_text("<img src=x")
    page.remove_listener("request", note)
    assert hosts - {""} == {urlsplit(served.address).netloc}


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(18, 21, 27)")])
def test_the_table_takes_the_theme_and_the_page_never_scrolls_sideways(page, served, scheme, paper):
    page.emulate_media(color_scheme=scheme)
    page.goto(f"{served.address}/compare?{urlencode({'experiment': planted.MARKUP})}")
    expect(page.locator(".ec-comparison")).to_have_css("background-color", paper)
    expect(page.get_by_test_id("stApp")).to_have_css("background-color", paper)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
