import json
import math
import re
from dataclasses import replace

import pytest

from evalcore.catalog import FullCatalog
from evalcore.reports.html import review_page
from evalcore.reports.review import weekly
from evalcore.reports.runs import logged_as_json, logged_as_text
from evalcore.tracking import log_run
from evalcore.tracking.reviews import add_note, pin_baseline

from support.review_runs import WEEK, make_run, quiz, reported, week_of_runs


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('store') / 'mlflow.db'}"
    for run in week_of_runs().values():
        log_run(run, tracking_uri=uri, experiment="Stories")
    return uri


@pytest.fixture(autouse=True)
def _in_the_store(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.chdir(tmp_path)


def log(experiment, *runs):
    return [log_run(run, experiment=experiment)[0] for run in runs]


def test_what_was_logged_is_shown_with_its_interval_protocol_and_notes():
    run = make_run("a\x1b[2Jb", [replace(quiz(120), notes=("Graded by a model.",)), reported(math.inf)])
    text = logged_as_text(run)
    assert re.search(r"Correct rate ↑ +60.0% +\[53.1, 66.5\] +200 +120 of 200", text)
    assert "Correct rate: Graded by a model." in text
    assert "\x1b" not in text
    document = json.loads(logged_as_json(run), parse_constant=pytest.fail)
    assert [result["value"] for result in document["results"]] == [0.6, "Infinity"]


def test_runs_lists_the_newest_first_and_filters(cli):
    lines = cli("runs", "--experiment", "Stories", "--limit", 2).stdout.splitlines()
    assert [line.split()[1] for line in lines[2:4]] == ["crashed", "undocumented"]
    assert "the latest 2 of 8 runs" in lines[-1]
    (run,) = json.loads(cli("runs", "gain", "--metric", "score", "--format", "json").stdout)["runs"]
    assert (run["name"], run["model"], len(run["results"])) == ("gain", "gain", 4)
    keys = {"dataset", "metric", "variant", "step", "value", "stderr", "low", "high", "n", "protocol"}
    assert keys <= set(run["results"][0])


def test_compare_gives_each_cell_its_verdict_reasons_and_bridge(cli):
    done = cli("compare", "base", "gain", "subset", "--metric", "perplexity", "--format", "json")
    gain, subset = json.loads(done.stdout)["cells"]
    assert (gain["verdict"], gain["outcome"], gain["bridge"]) == ("comparable", "better", None)
    assert gain["low"] < gain["delta"] < gain["high"] < 0
    assert subset["reasons"] == [{"field": "sample_count", "baseline": "40 examples", "value": "25 examples"}]
    assert (subset["delta"], subset["p_value"], subset["bridge"]["n"]) == (None, None, 25)


def test_compare_corrects_for_the_number_of_tests_when_asked(cli):
    arguments = "compare", "base", "gain", "loss", "--metric", "perplexity", "--format", "json"
    assert json.loads(cli(*arguments).stdout)["family_size"] is None
    document = json.loads(cli(*arguments, "--holm").stdout)
    smallest = min(document["cells"], key=lambda cell: cell["p_value"])
    assert (document["family_size"], smallest["adjusted_p_value"]) == (2, 2 * smallest["p_value"])


@pytest.mark.parametrize(("name", "start"), [("t.XLSX", b"PK"), ("t.tex", b"% Needs"), ("t.md", b"| Run")])
def test_the_format_follows_the_suffix(cli, tmp_path, name, start):
    assert cli("compare", "base", "gain", "--output", name).stdout == ""
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compare base nobody", "nobody"),
        ("compare base base", "is the baseline itself"),
        ("compare base gain -o table.pdf", "Give --format"),
        ("compare base gain -o absent/table.md", "Cannot write absent/table.md"),
        ("gate base gain --tolerance much", "A tolerance is zero or more"),
        ("runs --experiment stories", "The store has"),
        ("runs --tracking-uri sqlite:///absent.db", "absent.db"),
        ("report --week soon", "is not a week"),
        ("report --experiment Stories --frozen", "has no frozen review"),
        ("report --since 2026-03-09 --until 2026-03-01", "before they start"),
        ("report --week 2026-W11 --since 2026-03-09", "either --week"),
        ("gate base gain --no-worse-than -1pp", "A margin is zero or more"),
        ("gate base gain --no-worse-than perplexty=1", "'perplexty'"),
        ("gate base gain --criteria", "has no criteria"),
        ("criteria --experiment Stories --improve perplexty", "Did you mean 'perplexity'"),
        ("criteria --experiment Stories --guardrail perplexity=1,5", "A margin is zero or more"),
        ("criteria --clear --improve perplexity", "takes no criteria"),
        ("promote crashed", "has no result"),
        ("report --frozen --freeze", "cannot change"),
    ],
)
def test_bad_input_exits_with_2_and_writes_nothing(cli, tmp_path, arguments, message):
    done = cli(*arguments.split())
    assert (done.exit_code, done.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "headline"),
    [
        ("gain", 0, "Gate passed"),
        ("loss", 1, "Gate failed"),
        ("loss --tolerance 35%", 0, "Gate passed"),
        ("other-tokenizer", 3, "Gate could not decide"),
        ("gain --metric fid", 3, "Gate could not decide"),
    ],
)
def test_the_gate_exits_with_its_decision(cli, arguments, code, headline):
    done = cli("gate", "base", *arguments.split())
    assert done.exit_code == code
    assert headline in done.stdout.splitlines()[0]
    assert json.loads(cli("gate", "base", *arguments.split(), "--format", "json").stdout)["exit_code"] == code


def test_report_writes_the_file_that_the_dashboard_offers(cli, tmp_path):
    done = cli("report", "--experiment", "Stories")
    page = (tmp_path / "review-stories-2026-W11.html").read_text()
    with FullCatalog() as catalog:
        report = weekly.current_review(catalog, experiment="Stories")
    assert page == review_page(report)
    assert "“gain” is ahead of the baseline “base”" in done.stderr
    assert "17 new results from 6 candidates" in " ".join(report.basis)
    assert page.index("is ahead") < page.index("the tokenizer is “unigram”")
    assert not re.search(r"<script|<link|\bsrc=|href=|url\(", page)


def test_a_frozen_review_reads_the_same_after_the_store_moves_on(cli, tmp_path):
    runs = make_run("old", [quiz(100)], day=-9), make_run("newer", [quiz(120)], day=-2)
    old, _, broken = log("Frozen", *runs, make_run("<b>x", [replace(quiz(140), value=math.nan)]))
    pin_baseline("Frozen", old)
    add_note("Frozen", "Wait for <b>more</b>.\nAsk again.", week=WEEK, reference=broken, decision="hold")
    cli("report", "--experiment", "Frozen", "--freeze", "-o", "then.html")
    pin_baseline("Frozen", None)
    add_note("Frozen", "An afterthought.", week=WEEK)
    log("Frozen", make_run("late", [quiz(10)], day=1))
    cli("report", "--experiment", "Frozen", "--week", WEEK, "--frozen", "-o", "later.html")
    cli("report", "--experiment", "Frozen", "-o", "live.html")
    then, later, live = ((tmp_path / f"{name}.html").read_text() for name in ("then", "later", "live"))
    assert later == then
    assert all(
        text in then for text in ("“old”, which is pinned", "&lt;b&gt;more", "hold", "NaN", "Frozen on")
    )
    assert all(text in live and text not in then for text in ("An afterthought", "“newer”, the latest"))


def test_the_first_result_of_an_experiment_is_shown(cli):
    log("Quiet", make_run("only", [quiz(100)]), make_run("its other job", [reported(0.25)], model="only"))
    text = cli("report", "--experiment", "Quiet", "--format", "md").stdout
    assert "“only” is the baseline, and this week has no other candidate" in text
    assert re.search(r"\| only \| baseline \|(?=.*50\.0%)(?=.*0\.250)", text)
    assert "No result was logged" in cli("report", "--experiment", "Quiet", "--week", "2020-W01").stderr
