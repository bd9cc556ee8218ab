"""What the dashboard keeps of its work: never too much, and never an answer that the store has outdated."""

import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
from evalcore.dashboard.server import site as sites
from evalcore.dashboard.server.answers import Answers
from evalcore.dashboard.views.review import prepare

import evalcore as ec
from evalcore.analysis import table
from evalcore.analysis.criteria import Criteria
from evalcore.catalog.periods import latest_week
from evalcore.reports.review import weekly
from evalcore.tracking import reviews

from support import measured
from support.pages import Page
from support.stores import client_of


def never(*_, **__):
    raise AssertionError("The answer was worked out again.")


def test_a_later_state_takes_the_place_of_an_answer():
    answers = Answers()
    assert answers.get("key", 1, lambda: "first") == "first"
    assert answers.get("key", 1, never) == "first"
    assert answers.get("key", 2, lambda: "second") == "second"
    assert answers.get("key", 1, lambda: "again") == "again"


def test_answers_are_bounded_by_their_size():
    answers, made = Answers(max_bytes=3_500_000), []

    def ask(key):
        return answers.get(key, 0, lambda: made.append(key) or {"rows": [np.zeros(1_000_000, np.uint8)]})

    for key in (1, 2, 3, 1, 4, 1, 3, 4, 2):
        ask(key)
    assert made == [1, 2, 3, 4, 2]
    assert len(answers.get("too large", 0, lambda: bytes(10**7))) == 10**7


def test_a_failure_is_not_kept():
    answers = Answers()
    with pytest.raises(ZeroDivisionError):
        answers.get("key", 0, lambda: 1 / 0)
    assert answers.get("key", 0, lambda: 1) == 1


def test_a_state_that_is_slow_to_compare_holds_up_no_other_answer():
    answers, began, release = Answers(), threading.Event(), threading.Event()

    class Slow:
        __hash__ = None

        def __eq__(self, _):
            began.set()
            return release.wait(30)

    answers.get("slow", Slow(), lambda: 1)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(answers.get, "slow", Slow(), never)
        began.wait()
        assert answers.get("other", 0, lambda: 2) == 2
        release.set()
        assert slow.result() == 1


def quiz(right):
    """Of 40 questions, these are answered rightly."""
    outcomes, prompts = [number in right for number in range(40)], [f"q{number}" for number in range(40)]
    return ec.behaviour_rate(
        outcomes, prompt_ids=prompts, behaviour="correct", direction="higher", dataset="quiz", scorer="key"
    )


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """The run "gain" gets 8 more right than "base" and none fewer, so McNemar's p is 2 / 2⁸."""
    database = tmp_path_factory.mktemp("answers") / "mlflow.db"
    runs = {
        "far": ("other", quiz(range(36))),
        "base": ("main", quiz(range(16))),
        "gain": ("main", quiz(range(24))),
        "vague": ("main", measured.without(quiz(range(1)), "scorer")),
    }
    ids = {
        name: ec.log(result, model=name, experiment=experiment, tracking_uri=database)
        for name, (experiment, result) in runs.items()
    }
    reviews.pin_baseline("main", ids["base"], tracking_uri=database)
    return database, ids


@pytest.fixture
def live(planted, tmp_path, open_site, monkeypatch):
    """A site that has drawn the review and Compare, and the models of the results that it compares since."""
    database, ids = shutil.copytree(planted[0].parent, tmp_path / "store") / "mlflow.db", planted[1]
    monkeypatch.setattr(sites, "SYNC_SECONDS", 3600)
    site, compared, compare = open_site(database), [], table.compare_within_runs

    def counted(baseline, candidate, related):
        compared.append(candidate.conditions["model"].label)
        return compare(baseline, candidate, related)

    def pages():
        site.tried.wait()
        site.catalog.refresh(thorough=True)
        links = "?experiment=main", f"compare?experiment=main&run={ids['gain']}&run={ids['vague']}"
        return [Page(site, link) for link in links]

    def cells(name):
        """The outcome, or else the verdict, on each page."""
        pattern = rf'<td[^>]*data-run="{ids[name]}[^>]*="(\w+)">'
        return [re.search(pattern, page.html)[1] for page in pages()]

    def log_again(name, result):
        mlflow.set_tracking_uri(f"sqlite:///{database}")
        try:
            with mlflow.start_run(ids[name]):
                ec.log(result, model=name)
        finally:
            mlflow.set_tracking_uri(None)

    monkeypatch.setattr(table, "compare_within_runs", counted)
    assert cells("gain") == ["better", "better"]
    assert sorted(compared) == ["gain", "vague"]
    compared.clear()
    return SimpleNamespace(
        site=site, uri=database, ids=ids, pages=pages, cells=cells, compared=compared, log_again=log_again
    )


def test_a_new_run_costs_only_its_own_row(live, monkeypatch):
    ec.log(quiz(range(5)), model="unrelated", experiment="other", tracking_uri=live.uri)
    with monkeypatch.context() as patch:
        patch.setattr(weekly, "review_runs", never)
        assert "“gain” is ahead" in live.pages()[0].text
    assert live.compared == []

    ec.log(quiz(range(5)), model="newcomer", experiment="main", tracking_uri=live.uri)
    assert "newcomer" in live.pages()[0].text
    assert live.compared == ["newcomer"]


def test_an_idle_dashboard_prepares_the_review_that_it_opens_on(live, monkeypatch):
    monkeypatch.setattr(sites, "IDLE_SECONDS", 0.05)
    ec.log(quiz(range(5)), model="newcomer", experiment="main", tracking_uri=live.uri)
    live.site.catalog.refresh()
    prepared = threading.Event()
    live.site.keep_ready(lambda site: (prepare(site), prepared.set()))
    assert prepared.wait(60)
    monkeypatch.setattr(weekly, "review_runs", never)
    assert "newcomer" in Page(live.site, "").text
    live.site.close()


def test_the_same_value_from_other_examples_is_tested_again(live):
    """24 gains and 16 losses have a p of 0.27."""
    before = live.site.catalog.run(live.ids["gain"])
    live.log_again("gain", quiz(range(16, 40)))
    assert live.cells("gain") == ["inconclusive", "inconclusive"]
    assert live.site.catalog.run(live.ids["gain"]).results == before.results


@pytest.mark.parametrize("whole", [False, True])
def test_a_declaration_shows(live, whole):
    assert live.cells("vague") == ["unverified", "unverified"]
    runs, experiment = ([], "main") if whole else ([live.ids["vague"]], None)
    ec.declare(*runs, experiment=experiment, scorer="key", tracking_uri=live.uri)
    assert live.cells("vague") == ["worse", "worse"]


def test_notes_criteria_names_and_deletions_show(live):
    week = str(latest_week(live.site.catalog, "main"))
    reviews.add_note("main", "Worth a look", week=week, reference=live.ids["far"], tracking_uri=live.uri)
    assert "Worth a look" in live.pages()[0].text
    client = client_of(live.uri)
    client.update_run(live.ids["far"], name="noted elsewhere")
    assert "noted elsewhere" in live.pages()[0].text
    client.update_run(live.ids["gain"], name="renamed")
    assert all("renamed" in page.text for page in live.pages())
    reviews.set_criteria("main", Criteria(improve=["*"]), author="the team", tracking_uri=live.uri)
    assert "set by the team" in live.pages()[0].text
    client.delete_run(live.ids["vague"])
    assert not any("vague" in page.text for page in live.pages())
    assert live.compared == []


def test_a_baseline_of_another_experiment_is_followed(live):
    reviews.pin_baseline("main", live.ids["far"], tracking_uri=live.uri)
    assert live.cells("gain") == ["worse", "worse"]
    # Still 36 right. Against them, "gain" has 4 gains and 16 losses, where it had 12 losses alone.
    live.log_again("far", quiz(range(4, 40)))
    live.pages()
    assert live.compared.count("gain") == 2
    live.log_again("far", quiz(range(2)))
    assert live.cells("gain") == ["better", "better"]


def test_a_parent_in_another_experiment_is_followed(live):
    client = client_of(live.uri)
    client.set_tag(live.ids["gain"], "mlflow.parentRunId", live.ids["far"])
    live.site.catalog.refresh(thorough=True)
    before = live.site.state_of("main")
    client.log_param(live.ids["far"], "lr", "0.1")
    live.site.catalog.refresh(thorough=True)
    assert live.site.catalog.run(live.ids["gain"]).parent_params["lr"] == "0.1"
    assert live.site.state_of("main") != before
