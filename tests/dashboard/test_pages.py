"""Every page, run by Streamlit without a browser, on good links and bad ones."""

import math
import re
import shutil
import threading
import time
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

import pytest
from evalcore.dashboard import app

import evalcore as ec
from evalcore.tracking import log_run

from support import measured, stores
from support.pages import Page, in_order

WRITES = {"Promote", "Pin as baseline", "Freeze", "Save"}


def test_each_kind_of_link_on_every_page_leads_somewhere(site):
    def kind(link):
        return urlsplit(link).path, *parse_qs(urlsplit(link).query)

    waiting, seen = [f"./{path}" for path in app.PAGES if path != "run"], set()
    while waiting:
        if kind(link := waiting.pop()) not in seen:
            seen.add(kind(link))
            page = Page(site, link)
            assert "notice caution" not in page.html, link
            waiting += page.links
    assert {path for path, *_ in seen} == {f"./{path}" for path in app.PAGES}


@pytest.mark.parametrize("path", app.PAGES)
def test_a_mangled_link_gets_a_sentence(site, path):
    names = "experiment week frozen baseline run dataset metric variant cell tab format by change slice days"
    page = Page(site, f"{path}?" + "&".join(f"{name}=%3Cb%3Enope%00'" for name in names.split()) + "&page=-1")
    assert "notice caution" in page.html
    assert "<b>nope" not in page.html


def test_the_comparison_shows_all_five_verdicts(site, lab):
    page = Page(site, "compare")
    verdicts = dict(re.findall(r'data-run="(\w+)"[^>]*data-verdict="(\w+)"', page.html))
    assert [
        verdicts[lab.ids[name]] for name in ("v2", "v2-new-prompt", "v2-undocumented", "v2-other-eval")
    ] == [
        "comparable",
        "confounded",
        "unverified",
        "no_baseline",
    ]
    assert 'data-verdict="incomparable"' in Page(site, "compare?experiment=language").html


def test_a_grey_has_no_dot_in_the_interval_plot(site):
    rows = re.findall(
        r'<tr data-verdict="(\w+)"(.*?)</tr>',
        Page(site, "compare?experiment=language&tab=intervals").html,
        re.S,
    )
    assert {(verdict, 'class="dot' in row) for verdict, row in rows} == {
        ("comparable", True),
        ("incomparable", False),
    }


def test_only_the_settings_that_differ_are_listed(site):
    text = Page(site, "compare?experiment=language&run=short-window&tab=settings").text
    assert in_order(text, "Context", "full", "window=8")
    assert "okenizer" not in text


@pytest.mark.parametrize("name", ["md", "latex", "csv", "json", "html", "text"])
def test_an_export_is_previewed_as_the_command_prints_it(site, lab, cli, name):
    (preview,) = Page(site, f"compare?baseline=small&run=other-tokenizer&tab=export&format={name}").app.code
    printed = cli("compare", "small", "other-tokenizer", "--format", name, "--tracking-uri", lab.database)
    assert preview.value.lstrip("\ufeff").split() == printed.stdout.lstrip("\ufeff").split()


def test_the_leaderboard_ranks_only_within_a_protocol(site):
    ranked, _, apart = Page(site, "leaderboard?dataset=sums").text.partition("Set apart")
    assert in_order(
        ranked, "1 v2 prompt=plain 87.5%", "2= v1-retuned", "2= v1 baseline", "4 v2-quantised", "– v3 failed"
    )
    assert in_order(apart, "other model and prompt", "– v2-new-prompt prompt=step by step 100.0%")


def test_a_trend_joins_nothing_across_a_protocol_change_and_greys_what_stands_apart(site):
    traces = Page(site, "trends?experiment=language&metric=perplexity").traces()
    assert [(trace["name"], len(list(filter(None, trace["x"])))) for trace in traces] == [
        ("measured alike", 2),
        ("other tokenizer", 1),
        ("other context", 1),
        ("other masking", 1),
    ]
    first, *others = (trace["line"]["color"] for trace in traces)
    assert len(set(others)) == 1
    assert first not in others
    (resumed, *_) = Page(site, "trends?dataset=sums").traces()
    assert [value is None for value in resumed["y"]] == [False] * 4 + [True, False, True]
    assert "has a step" in Page(site, "trends?experiment=language&by=step").text


def test_examples_open_on_the_worst_regression_and_can_be_narrowed(site):
    def listed(link):
        return re.findall(r"sum-(\d+)", Page(site, link).text)

    assert listed("examples")[0] == "15"
    assert listed("examples?slice=plain") == [str(first) for first in range(40) if first % 10 < 3]
    assert listed("examples?slice=plain&change=worse") == []
    assert listed("examples?search=IT+IS+47") == ["39"]  # a wrong answer, which only the outputs hold
    assert listed("examples?search=is+23+plus") == ["23"]
    assert listed("examples?search=is+23+plus&run=v2-quantised&baseline=") == ["23"]
    assert len(listed("examples?page=4")) == 4
    assert listed("examples?run=v2-quantised&baseline=")[0] == "15"


def test_a_greys_examples_are_its_bridges_or_else_are_not_set_side_by_side(site):
    assert "Bits per byte" in Page(site, "examples?run=other-tokenizer&metric=perplexity").text
    refused = Page(site, "examples?run=short-window&metric=perplexity")
    assert "cannot be compared" in refused.text
    assert "<article" not in refused.html


def test_runs_are_filtered(site):
    assert in_order(Page(site, "runs?status=FAILED").text, "1 run", "v3 failed")
    assert "3 runs" in Page(site, "runs?experiment=assistant&model=v2").text
    assert "2 runs" in Page(site, "runs?search=%25").text  # a character, and no wildcard
    assert "Nothing matches" in Page(site, "runs?search=absent").text


def test_a_run_shows_its_protocol_and_each_metrics_picture(site):
    page = Page(site, "run?run=generator&dataset=images&metric=fid")
    assert in_order(page.text, "How it was measured", "extractor toy")
    (curve,) = page.traces()
    assert curve["x"][-1] == 120
    assert in_order(Page(site, "run?run=v2").text, "3 of 4 20", "4 of 4 20")


def test_read_only_offers_no_write(site, lab, open_site):
    links = ["?baseline=v2", "compare?baseline=v2", "run?run=v2"]
    read_only = open_site(lab.database, read_only=True)
    assert set().union(*(Page(site, link).buttons for link in links)) == WRITES
    assert set().union(*(Page(read_only, link).buttons for link in links)) == set()


def test_a_missing_store_shows_a_recipe_that_works_and_then_its_run(open_site, tmp_path):
    site = open_site(tmp_path / "mlflow.db")
    page = Page(site, "compare")
    assert in_order(page.text, "Log your first result", "There is no store at", str(tmp_path))
    assert not list(tmp_path.iterdir())
    exec(page.app.code[0].value, {})
    deadline = time.monotonic() + 120
    while "my-first-model" not in Page(site, "runs").text:
        assert time.monotonic() < deadline
    for path in app.PAGES:
        assert "notice caution" not in Page(site, f"{path}?run=my-first-model").html


def test_a_store_that_cannot_be_read_says_so(open_site, tmp_path):
    (tmp_path / "mlflow.db").write_text("not a database" * 100)
    assert "The store cannot be read" in Page(open_site(tmp_path / "mlflow.db"), "").text


@pytest.fixture(scope="module")
def odd_site(lab, open_site, tmp_path_factory):
    """Runs that no careful user would log."""
    database = shutil.copytree(lab.database.parent, tmp_path_factory.mktemp("odd") / "store") / "mlflow.db"
    rate = stores.rate()
    bare = replace(rate, evidence=None, stderr=None, low=None, high=None, n=None)
    for experiment, runs in {
        "numbers": [[bare], [replace(bare, value=math.nan)], [replace(rate, value=math.inf, high=math.inf)]],
        "steps": [[replace(stores.rate(step), step=100 * step) for step in (1, 2, 3)]],
        "lost": [[stores.rate(2, dataset="lost")], [stores.rate(9, dataset="lost")]],
    }.items():
        for index, results in enumerate(runs):
            run = replace(measured.run(f"{experiment}-{index}"), results=tuple(results))
            run_id, _ = log_run(run, experiment=experiment, tracking_uri=database)
    shutil.rmtree(next(database.parent.rglob(run_id)))
    client = stores.client_of(database)
    stores.plain_run(client, "plain-0", {"loss": 0.5}, experiment=client.create_experiment("plain"))
    stores.plain_run(client, "bare-0", {}, experiment=client.create_experiment("bare"))
    return open_site(database)


@pytest.mark.parametrize("experiment", ["numbers", "steps", "lost", "plain", "bare"])
def test_odd_runs_never_break_a_page(odd_site, experiment):
    for link in ("?", "leaderboard?", "compare?tab=intervals&", "compare?", "examples?", "trends?", "runs?"):
        assert "could not be drawn" not in Page(odd_site, f"{link}experiment={experiment}").text
    assert f"{experiment}-0" in Page(odd_site, f"run?run={experiment}-0").text


def test_a_missing_artifact_costs_only_the_examples(odd_site):
    for link in ("run?run=lost-1", "examples?baseline=lost-0&run=lost-1"):
        assert in_order(Page(odd_site, link).text, "90", "cannot be read")


def test_checkpoints_are_a_line_by_step_and_each_can_be_opened(odd_site):
    (line,) = Page(odd_site, "trends?experiment=steps").traces()
    assert (line["x"], line["y"]) == ([100, 200, 300, None], pytest.approx([0.1, 0.2, 0.3, None]))
    assert in_order(Page(odd_site, "run?run=steps-0@200").text, "step 200", "2 of 10")


def test_an_unforeseen_error_is_logged_and_not_shown(site, monkeypatch, caplog):
    def broken(site, view):
        raise ZeroDivisionError("the inner workings")

    monkeypatch.setitem(app.PAGES, "runs", ("Runs", "", broken))
    text = Page(site, "runs").text
    assert "could not be drawn" in text
    assert "inner workings" not in text
    assert "inner workings" in caplog.text
    caplog.get_records("call").clear()


def test_visitors_who_ask_at_once_share_one_answer_and_a_failure_is_not_kept(site):
    site.tried.wait()
    calls, answers, together = [], [], threading.Barrier(8)

    def ask():
        together.wait()
        answers.append(site.cached("shared", lambda: calls.append(1) or object()))

    visitors = [threading.Thread(target=ask) for _ in range(8)]
    for step in ("start", "join"):
        for visitor in visitors:
            getattr(visitor, step)()
    assert (len(calls), len(answers), len(set(answers))) == (1, 8, 1)
    with pytest.raises(ec.EvalcoreError):
        site.cached("flaky", lambda: site.catalog.run("absent"))
    assert site.cached("flaky", lambda: "mended") == "mended"


def test_an_answer_begun_before_a_change_is_not_kept_for_after_it(odd_site):
    odd_site.tried.wait()
    drawing = odd_site.at_current_version()
    ec.log(stores.rate(), experiment="later", tracking_uri=odd_site.address)
    odd_site.catalog.try_refresh()
    assert drawing.cached("made", lambda: "before") == "before"
    assert odd_site.at_current_version().cached("made", lambda: "after") == "after"
