"""Which runs speak for a candidate and for the baseline, in the review and in the gate alike."""

import json
from dataclasses import replace

import pytest

from evalcore.tracking import log_run

from support.review_runs import make_run, quiz
from support.stores import client_of


def exam(correct):
    return quiz(correct, dataset="exam")


def law(correct):
    return quiz(correct, dataset="law")


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path / 'mlflow.db'}"


@pytest.fixture
def log(store, cli, monkeypatch):
    """Logs a run a little after the last. The promoted baseline has 120 of 200 right, in two jobs."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    ids = {}

    def log(name, *results, model="new", params=None, **options):
        run = make_run(name, results, model=model, day=len(ids) / 20, **options)
        ids[name], _ = log_run(replace(run, params=params or {}), experiment="lab", tracking_uri=store)
        return ids[name]

    log("prod-exam", exam(120), model="prod")
    log("prod-law", law(120), model="prod", status="RUNNING")
    cli("promote", "prod-exam")
    cli("criteria", "--improve", "exam/correct_rate", "--guardrail", "law/correct_rate=5pp")
    return log


def report(cli):
    return json.loads(cli("report", "--format", "json").stdout)


def values(cells):
    return {cell["dataset"]: cell["value"] for cell in cells}


@pytest.mark.parametrize(
    "jobs",
    [
        [([law(20)], {"status": "FAILED"}), ([law(130)], {}), ([exam(160)], {})],
        [([exam(60)], {}), ([law(130)], {}), ([exam(160)], {})],
        [([exam(159), law(130)], {}), ([exam(160)], {})],
        [
            ([exam(20), law(20)], {"seed": 0, "status": "FAILED"}),
            ([exam(159), law(130)], {"seed": 1}),
            ([exam(161), law(130)], {"seed": 2}),
        ],
    ],
    ids=["a crashed job", "a rerun", "a rerun of one eval", "a crashed seed"],
)
def test_the_baseline_is_the_candidate_as_it_was_promoted(cli, log, jobs):
    for place, (results, options) in enumerate(jobs):
        log(f"job-{place}", *results, **options)
    (best,) = report(cli)["candidates"]
    cli("promote", best["name"])
    log("again", exam(100), seed=jobs[-1][1].get("seed"))
    after = report(cli)
    assert values(after["baseline_results"]) == pytest.approx({"exam": 0.8, "law": 0.65})
    assert sorted(after["baseline_runs"]) == sorted(best["runs"])
    assert {each["name"] for each in after["candidates"]} == {"again", "prod"}
    assert "Its standing was “ahead”." in after["promotions"][0]["text"]


def test_the_gate_takes_the_whole_baseline_of_the_criteria(cli, log):
    log("new", exam(160), law(80))
    document = report(cli)
    assert document["candidates"][0]["standing"] == "trade_off"
    for name in (document["baseline"], document["baseline_reference"], "prod-exam", "prod-law"):
        assert cli("gate", name, "new", "--criteria").exit_code == 1
    assert cli("gate", "prod-exam", "new", "--criteria", "--dataset", "exam").exit_code == 0
    assert cli("gate", "prod-exam", "new", "--criteria", "--tolerance", "30pp").exit_code == 0


@pytest.mark.parametrize("on_law", [120, 60])
@pytest.mark.parametrize(
    ("trap", "advice"),
    [("step", "at step 9,000"), ("failed", "again"), ("contradicted", "again")],
)
def test_a_result_that_may_be_of_other_weights_decides_nothing(cli, log, trap, advice, on_law):
    if trap == "step":
        log("train", replace(law(on_law), step=100), replace(exam(160), step=9000))
    else:
        log(
            "first",
            law(on_law),
            *[exam(120)] * (trap == "contradicted"),
            status=trap.upper() if trap == "failed" else "FINISHED",
        )
        log("second", exam(160))
    (found,) = report(cli)["candidates"]
    assert (found["standing"], found["next_step"]) == ("incomplete", f"Measure Correct rate on law {advice}.")
    assert cli("gate", "model:prod", "model:new", "--criteria").exit_code == 3


def test_a_sweeps_candidate_keeps_its_name_in_the_history(cli, log):
    for rate, correct in (("0.1", 160), ("0.2", 125)):
        for result in (exam(correct), law(120)):
            log(f"{rate}-{result.dataset}", result, params={"lr": rate})
    assert cli("promote", "new lr=0.1").stdout.startswith("Baseline of lab: new lr=0.1\n")


def test_a_promoted_run_that_was_deleted_is_told_first(cli, log, store):
    log("new", exam(160), law(80))
    client_of(store).delete_run(report(cli)["baseline_runs"][1])
    assert report(cli)["summary"].startswith("A run of the promoted baseline “prod” was deleted.")
