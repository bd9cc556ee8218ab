import dataclasses
import re

import numpy as np
import pyarrow as pa
import pytest

import evalcore as ec
from evalcore.evidence import Evidence
from evalcore.metrics.estimates import result_from_evidence
from evalcore.metrics.examples import Examples
from evalcore.protocol import Setting, sample_count
from evalcore.result import Direction, Estimator, Metric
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


def graded(scores, name="grade", direction=Direction.HIGHER, estimator=Estimator.RATIO):
    examples = Examples(ids=list(scores))
    known = [[score for score in own if score is not None] for own in scores.values()]
    table = pa.table(
        {
            **examples.columns(),
            "total": [float(np.mean(own or 0)) for own in known],
            "weight": [float(bool(own)) for own in known],
            "input": [f"Explain <b>{key}</b> to a child." for key in scores],
            "outputs": [[f"An answer worth {score}" for score in own] for own in scores.values()],
            "scores": pa.array(scores.values(), pa.list_(pa.float64())),
        }
    )
    protocol = {
        "dataset": examples.dataset("essays"),
        "sample_count": sample_count(examples=len(scores)),
        "scorer": Setting("rubric"),
    }
    metric = Metric(name, name.capitalize(), direction, estimator)
    return result_from_evidence(metric, table, dataset="essays", protocol=protocol)


def of_the_corpus(scores):
    result = graded(scores, "chrf", estimator=Estimator.WHOLE_SET)
    table = result.evidence.table(["id", "input"])
    outputs = [["rewritten" if key == "fall" and scores is AFTER else "as it was"] for key in scores]
    return dataclasses.replace(result, evidence=Evidence.of(table.append_column("outputs", [outputs])))


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("scores") / "mlflow.db"
    for model, scores in (("before", BEFORE), ("after", AFTER)):
        others = graded(scores, "cost", Direction.LOWER), graded(scores, "length", Direction.NONE)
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
