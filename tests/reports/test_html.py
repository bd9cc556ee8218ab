import pytest

from evalcore.analysis.table import choose_table
from evalcore.reports import html
from evalcore.reports.table.building import lay_out
from evalcore.reports.table.settings import differing_settings

from support.review_runs import AWKWARD_NAMES, language, make_run, reported, week_of_runs

pytestmark = pytest.mark.browser

# The tooltip ignores the pointer, so it is made a target for this one question.
IS_ON_TOP = """tip => {
    tip.style.pointerEvents = "auto";
    const box = tip.getBoundingClientRect();
    const xs = [box.left + 9, box.right - 9], ys = [box.top + 9, box.bottom - 9];
    const seen = xs.every(x => ys.every(y => tip.contains(document.elementFromPoint(x, y))));
    tip.style.pointerEvents = "";
    return seen;
}"""


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        yield context.new_page()


def week_table():
    baseline, *others = week_of_runs().values()
    return choose_table(baseline, others)


def wide_layout():
    def results(**protocol):
        return [reported(0.5, metric=f"metric_{index}", **protocol) for index in range(60)]

    other = reported(0).protocol | {"scorer": reported(0).protocol["dataset"]}
    runs = [make_run(f"{'a-very-long-name-' * 6}{index}", results(protocol=other)) for index in range(8)]
    return lay_out(choose_table(make_run("base", results()), runs))


def test_a_grey_is_hatched_and_gives_its_reason_on_hover_on_focus_and_in_a_footnote(page):
    page.set_content(html.table_page(lay_out(week_table())))
    verdicts = set(page.locator("td[data-verdict]").evaluate_all("all => all.map(td => td.dataset.verdict)"))
    assert verdicts == {"baseline", "comparable", "incomparable", "confounded", "unverified", "no_baseline"}
    grey = page.locator("td[data-verdict=incomparable]").first
    tip, reason = grey.get_by_role("tooltip", include_hidden=True), "baseline: bpe; here: unigram"
    assert "repeating-linear-gradient" in grey.evaluate("td => getComputedStyle(td).backgroundImage")
    assert "not comparable" in grey.inner_text()
    assert reason not in grey.inner_text()
    grey.hover()
    assert reason in grey.inner_text()
    page.mouse.move(0, 0)
    assert not tip.is_visible()
    grey.locator(".ec-cell").focus()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Tab")
    assert tip.is_visible()
    assert (
        reason in page.locator(".ec-footnotes li").nth(int(grey.locator("sup").inner_text()) - 1).inner_text()
    )


def test_sixty_columns_scroll_under_their_headings_and_never_clip_a_tooltip(page):
    page.set_content(html.table_page(wide_layout()))
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280
    cells = page.locator("td[data-verdict=incomparable] .ec-cell")
    for cell in (cells.first, cells.nth(59), cells.last):
        cell.focus()
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        assert cell.get_by_role("tooltip").evaluate(IS_ON_TOP)
    frame, table = page.locator(".ec-scroll").bounding_box(), page.locator(".ec-comparison")
    assert table.locator("tbody th").last.bounding_box()["x"] == pytest.approx(frame["x"], abs=2)
    assert table.locator("thead th").last.bounding_box()["y"] == pytest.approx(frame["y"], abs=2)


def test_on_paper_a_wide_table_is_cut_to_fit_and_stays_light(page):
    page.set_viewport_size({"width": 688, "height": 1000})  # A4, less its margins
    page.emulate_media(media="print", color_scheme="dark")
    page.set_content(html.table_page(wide_layout()))
    assert page.evaluate("document.documentElement.scrollWidth") <= 688
    assert page.locator("td.ec-hatched:visible").count() == 8 * 60
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_users_text_makes_no_element_and_cells_lead_where_the_page_says(page):
    runs = [make_run(name, language(2, context=name)[:1]) for name in AWKWARD_NAMES]
    table = choose_table(make_run("base", language(2)[:1]), runs)
    fragment = html.table_html(
        lay_out(table),
        cell_link=lambda run, key: f'?run={run}&metric="{key.metric}"',
    )
    page.set_content(
        f"<style>{html.stylesheet()}</style>{fragment}{html.settings_html(differing_settings(table))}"
    )
    assert page.locator(".ec-comparison tbody .ec-title").all_inner_texts() == ["base", *AWKWARD_NAMES]
    assert page.locator(".ec-settings td.ec-hatched").all_inner_texts() == AWKWARD_NAMES
    assert page.locator("img, r").count() == 0
    assert (
        page.locator("a.ec-cell").first.get_attribute("href") == f'?run={runs[0].run_id}&metric="perplexity"'
    )
