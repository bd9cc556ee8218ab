import re

import pytest
import sacrebleu

import evalcore as ec
from evalcore.tracking.evaluations import lazy

from support.browser import dashboard, settled, visitor
from support.evaluations import traced
from support.pages import Page, in_order

BEFORE = {"slip": [8, 8], "same": [5, 5], "gain": [2, 3], "fall": [9, 9], "lost": [6, 6], "dip": [7.5, 7.5]}
AFTER = {
    "dip": [7, 7.5],
    "lost": [None] * 2,
    "fall": [4, 1],
    "gain": [9, 8],
    "same": [4, 6],
    "slip": [6, None],
}


def graded(scores, name="grade", **options):
    keys, values = zip(*((key, score) for key, own in scores.items() for score in own), strict=True)
    samples = ec.Samples(
        [f"An answer worth {score}" for score in values],
        prompt_ids=keys,
        prompts=[f"Explain <b>{key}</b> to a child." for key in keys],
        dataset="essays",
    )
    return ec.mean_score(values, name=name, scorer="rubric", samples=samples, **options)


def of_the_corpus(scores):
    outputs = ["rewritten" if key == "fall" and scores is AFTER else f"{key} as it was" for key in scores]
    references = [f"{key} as it is" for key in scores]
    samples = ec.Samples(outputs, prompt_ids=scores, expected=references, dataset="essays")
    return ec.corpus_score(sacrebleu.CHRF(), name="chrf", samples=samples)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("scores") / "mlflow.db"
    for model, scores in (("before", BEFORE), ("after", AFTER)):
        others = graded(scores, "cost"), graded(scores, "length"), graded(scores, "fair", trusted=range(12))
        ec.log(graded(scores), *others, of_the_corpus(scores), model=model, tracking_uri=path)
    traced(path, "base")
    traced(path, "worse", wrong=range(2, 10), fails_on=[0])
    return path


@pytest.fixture(scope="module")
def site(database, open_site):
    return open_site(database)


def cards(page):
    return re.findall(r'data-change="(\w+)".*?<b>(\w+)</b>', page.html, re.DOTALL)


def test_scores_are_sorted_by_how_far_each_fell(site):
    page = Page(site, "examples?baseline=before&run=after&metric=grade")
    falls = [("worse", name) for name in ("fall", "slip", "dip")]
    assert cards(page) == [*falls, ("better", "gain"), ("unscored", "lost"), ("same", "same")]
    assert in_order(page.text, "9 → 2.5 −6.5", "Score 9 · 2 of 2", "Score 1 · 1 of 2", "Score 4", "8 → 6 −2")
    assert in_order(page.text, "8 → 6 −2", "Score 6", "No score · 1 of 2", "7.5 → 7.25 −0.25", "6 → –")
    assert "Explain <b>fall</b> to a child." in page.text


@pytest.mark.parametrize(
    ("query", "first"),
    [
        ("baseline=before&metric=cost", ("worse", "gain")),
        ("baseline=before&metric=length", ("lower", "fall")),
        ("baseline=before&metric=chrf", ("changed", "fall")),
        ("baseline=before&metric=grade&change=unscored", ("unscored", "lost")),
        ("baseline=&metric=grade", ("unmatched", "fall")),
    ],
)
def test_the_first_example_follows_the_metric(site, query, first):
    assert cards(Page(site, f"examples?run=after&{query}"))[0] == first


def test_no_example_gets_a_value_that_is_not_its_own(site):
    alone = Page(site, "examples?baseline=&run=after&metric=chrf")
    assert "rewritten" in alone.text
    assert 'class="end whole"' not in alone.html
    assert in_order(Page(site, "examples?baseline=before&run=after&metric=fair").text, "raw score", "9 → 2.5")


def test_the_rows_of_mlflows_evaluations_are_on_the_pages(site):
    lazy._read.cache.clear()
    assert "worse" in Page(site, "runs").text
    assert not lazy._read.cache
    assert in_order(Page(site, "compare?baseline=base&run=worse").text, "correct/mean", "worse")
    page = Page(site, "examples?baseline=base&run=worse&metric=grade/mean")
    # The grade is 10 less the output's length modulo 7, and "maybe 6??????" has 13 characters.
    assert in_order(page.text, "9 → 4 −5", "maybe 6??????", "<b>short</b>", "No score", "the judge is busy")


def test_the_largest_fall_is_on_the_first_screen(browser, database):
    with (
        dashboard("ui", "--tracking-uri", database) as address,
        visitor(browser, viewport={"width": 1440, "height": 900}) as page,
    ):
        page.goto(f"{address}/examples?baseline=before&run=after&metric=grade")
        settled(page)
        first, second = page.locator("article").first, page.locator("article").nth(1)
        assert "−6.5" in first.inner_text()
        assert second.bounding_box()["y"] + second.bounding_box()["height"] <= 900
