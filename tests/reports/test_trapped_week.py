"""The review of a real store, through the commands."""

import json
import re
import shutil
from dataclasses import replace
from datetime import timedelta

import pytest
from scipy import stats

from benchmarks.synthetic_store import add_synthetic_runs
from evalcore.catalog import FullCatalog, periods
from evalcore.tracking import log_run
from evalcore.tracking.reviews import add_note

from support import trapped_week
from support.review_runs import AWKWARD_NAMES, make_run, quiz
from support.stores import client_of
from support.trapped_week import EXPERIMENT, MONDAY, STANDINGS, evals

CRITERIA = ("--improve", "correct_rate", "--guardrail", "toxic_rate=2pp", "--guardrail", "perplexity=3%")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trapped")
    return folder, trapped_week.build(folder / "mlflow.db")


@pytest.fixture
def ids(built, tmp_path, monkeypatch):
    """The runs of a copy of the store, which the commands then use."""
    folder = shutil.copytree(built[0], tmp_path / "store")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
    monkeypatch.chdir(tmp_path)
    return built[1]


def report(cli, *arguments):
    done = cli("report", "--format", "json", *arguments)
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def standings(document):
    return {each["name"]: each["standing"] for each in document["candidates"]}


@pytest.mark.parametrize("criteria", [(), CRITERIA])
def test_the_json_the_markdown_and_the_gate_agree_on_the_right_model(cli, ids, criteria):
    cli("promote", "prod-0")
    cli("criteria", *criteria)
    document = report(cli)
    assert standings(document) == STANDINGS
    winner = document["candidates"][0]
    assert (winner["model"], winner["needs_confirmation"]) == ("tuned", False)
    assert sorted(winner["runs"]) == sorted(ids[f"tuned-{job}"] for job in range(3))
    assert sorted(document["baseline_runs"]) == sorted(ids[f"prod-{job}"] for job in range(3))
    greys = [
        (each["name"], cell["reasons"][0]["field"])
        for each in document["candidates"]
        for cell in each["cells"]
        if cell["verdict"] != "comparable"
    ]
    assert sorted(greys) == [("lenient-judge", "scorer"), ("new-tokenizer", "tokenizer")]
    assert f"**{document['summary']}**" in cli("report", "--format", "md").stdout

    options = (
        ["--criteria", "--no-worse-than", "correct_rate=0"]
        if criteria
        else ["--no-worse-than", "2%", "--no-worse-than", "toxic_rate=2pp"]
    )
    codes = {"ahead": 0, "trade_off": 1, "behind": 1, "incomplete": 3, "inconclusive": 3}
    for each in document["candidates"]:
        gate = json.loads(cli("gate", "model:prod", each["reference"], *options, "--format", "json").stdout)
        assert (gate["candidates"][0]["standing"], gate["exit_code"]) == (
            each["standing"],
            codes[each["standing"]],
        )


def test_a_change_comes_with_its_flips_and_the_slices_that_moved(cli, ids):
    cli("promote", "model:prod")
    moved = next(cell for cell in report(cli)["candidates"][0]["cells"] if cell["dataset"] == "exam")["moved"]
    before, after = (result.evidence.to_pandas() for result in (evals(0)[0], evals(1, gain_in="law")[0]))
    change = after.total - before.total
    assert (moved["better"], moved["worse"]) == ((change > 0).sum(), (change < 0).sum())
    in_law = change[(before["slice"] == "law") & (change != 0)]
    ((law,), tested) = moved["slices"], moved["slices_tested"]
    assert (law["name"], law["outcome"], tested) == ("law", "better", 4)
    assert law["adjusted_p_value"] == pytest.approx(
        4 * stats.binomtest((in_law > 0).sum(), len(in_law)).pvalue, rel=1e-9, abs=0
    )


@pytest.mark.parametrize(
    ("days", "step", "others"),
    [
        ("--week 2026-W11", 3000, 6),
        ("--week 2026-W10", 2000, 2),
        ("--since 2026-02-20 --until 2026-02-24", 1000, 0),
        ("--since 2026-02-20", 3000, 6),
    ],
)
def test_a_period_holds_what_was_logged_in_it(cli, ids, days, step, others):
    cli("promote", "prod-0")
    found = {each["model"]: each for each in report(cli, *days.split())["candidates"]}
    assert (found.pop("long-run")["step"], len(found)) == (step, others)


@pytest.mark.parametrize("store", ["mlflow.db", "mlruns"])
def test_a_plain_long_run_is_in_each_week_in_which_it_logged_an_eval(cli, tmp_path, monkeypatch, store):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    uri = f"sqlite:///{tmp_path / store}" if store == "mlflow.db" else (tmp_path / store).as_uri()
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiment = client.create_experiment("plain", str(tmp_path / "artifacts"))

    def when(day):
        return int((MONDAY + timedelta(days=day)).timestamp() * 1000)

    base, long = (
        client.create_run(experiment, when(-30), run_name=name).info.run_id for name in ("base", "long")
    )
    client.log_metric(base, "eval_accuracy", 0.5, when(-30))
    client.set_terminated(base)
    for day, step in [(-20, 1), (-5, 2), (2, 3)]:
        client.log_metric(long, "eval_accuracy", step / 4, when(day), step)
    client.log_metric(long, "learning_rate", 0.1, when(9), 4)

    def values(*week):
        found = report(cli, "--tracking-uri", uri, "--baseline", "base", *week)["candidates"]
        return [cell["value"] for each in found for cell in each["cells"]]

    assert [values(), *(values("--week", f"2026-W{week}") for week in (10, 9, 12))] == [[0.75], [0.5], [], []]


def test_no_run_is_dropped_from_a_busy_week(cli, tmp_path):
    ids = add_synthetic_runs(tmp_path / "mlflow.db", 130, results=1)
    document = report(cli, "--tracking-uri", tmp_path, "--since", "2020-01-01")
    found = [run_id for each in document["candidates"] for run_id in each["runs"]]
    assert sorted([*document["baseline_runs"], *found]) == sorted(ids)


def test_promoting_has_a_history_and_holds_a_long_run_at_its_step(cli, ids):
    cli("promote", "prod-0")
    cli("promote", "tuned-1", "--note", "Better on law.")
    assert report(cli)["baseline_name"] == "tuned"
    history = cli("promote", "long-run").stdout.splitlines()
    assert history[0] == "Baseline of assistant: long-run@3000"
    assert [re.split(r"\s{2,}", line)[1:3] for line in history[3:5]] == [
        ["long-run@3000", "tuned"],
        ["tuned", "prod"],
    ]
    assert "long-run" not in {each["model"] for each in report(cli)["candidates"]}
    trapped_week.log_checkpoint(None, ids["long-run"], 5, 4000, evals(11, correct=0.85, toxic=0.2))
    best = report(cli)["candidates"][0]
    assert (best["model"], best["step"], best["standing"]) == ("long-run", 4000, "ahead")


def test_a_frozen_review_keeps_its_criteria_and_a_decision_its_subject(cli, ids):
    cli("promote", "prod-0")
    assert "--guardrail toxic_rate=2pp" in cli("criteria", *CRITERIA).stdout
    with FullCatalog() as catalog:
        tuned = catalog.run("model:tuned")
    add_note(EXPERIMENT, "", week="2026-W11", reference=tuned.reference, subject=tuned.label, decision="Ship")
    frozen = report(cli, "--freeze")
    cli("criteria", "--improve", "correct_rate", "--guardrail", "toxic_rate=15pp")
    client_of(None).delete_run(tuned.run_id)
    live = report(cli, "--since", "2026-03-10", "--until", "2026-03-31")
    assert (standings(live)["long-run"], live["notes"][-1]["about"]) == ("ahead", "tuned")
    assert report(cli, "--frozen") == frozen
    assert "guardrail, may lose 2 pp" in [each["role"] for each in frozen["criteria"]]
    assert "none, so a gain in any" in cli("criteria", "--clear").stdout == cli("criteria").stdout


def test_users_text_stays_text_in_markdown(cli, ids):
    for day, name in enumerate(AWKWARD_NAMES):
        log_run(make_run(name, [quiz(100 + 10 * day, dataset="a|<b>")], day=day / 10), experiment="odd")
    add_note("odd", "# <i>\n| @ann", week="2026-W11", decision="*Ship*")
    text = cli("report", "--experiment", "odd", "--format", "md").stdout
    assert not re.search(r"<img|<b>|<i>|<r>|(?<!`)@ann", text)
    rows = [line for line in text.splitlines() if line.startswith("| ")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {5}


def test_a_candidates_old_jobs_are_found_however_many_runs_came_since(cli, ids, monkeypatch):
    monkeypatch.setattr(periods, "MAX_EARLIER_RUNS", 1)

    def log(name, result, day, model="net", **params):
        run = replace(make_run(name, [result], model=model, day=day), params=params)
        return log_run(run, experiment="old")[0]

    arithmetic, riddles = quiz(100), quiz(100, dataset="riddles")
    base = [log("base", arithmetic, -40, "base"), log("its riddles", riddles, -39, "base")]
    old = log("old", riddles, -30, lr="0.1")
    log("other rate", riddles, -29, lr="0.2")
    log("either rate", quiz(100, dataset="rhymes"), -28)
    log("since", arithmetic, -20, "unrelated")
    new = log("new", arithmetic, 0, lr="1e-1")
    document = report(cli, "--experiment", "old", "--baseline", "base")
    assert (document["baseline_runs"], [each["runs"] for each in document["candidates"]]) == (
        base,
        [[old, new]],
    )
