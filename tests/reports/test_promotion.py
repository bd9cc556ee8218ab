"""Which runs speak for a candidate and for the baseline, in the review and in the gate alike."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import mlflow
import pytest

import evalcore as ec
from evalcore.tracking import log_run

from support.review_runs import make_run, quiz
from support.stores import client_of


def exam(correct):
    return quiz(correct, dataset="exam")


def law(correct):
    return quiz(correct, dataset="law")


@pytest.fixture
def log(tracking_uri, cli, monkeypatch):
    """Logs a run a little after the last. The promoted baseline has 120 of 200 right, in two jobs."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    ids = {}

    def log(name, *results, model="new", params=None, **options):
        run = make_run(name, results, model=model, **{"day": len(ids) / 20, **options})
        ids[name], _ = log_run(replace(run, params=params or {}), experiment="lab", tracking_uri=tracking_uri)
        return ids[name]

    log("prod-exam", exam(120), model="prod")
    log("prod-law", law(120), model="prod", status="RUNNING")
    cli("promote", "prod-exam")
    cli("criteria", "--improve", "exam/correct_rate", "--guardrail", "law/correct_rate=5pp")
    return log


def go_on(run_id, *results, **options):
    with mlflow.start_run(run_id=run_id):
        ec.log(*results, model="new", **options)


def report(cli, *options):
    return json.loads(cli("report", "--format", "json", *options).stdout)


def values(cells):
    return {cell["dataset"]: cell["value"] for cell in cells}


@pytest.mark.parametrize(
    "jobs",
    [
        [([law(20)], {"status": "FAILED"}), ([law(130)], {}), ([exam(160)], {})],
        [([exam(155)], {}), ([law(130)], {}), ([exam(160)], {})],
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
    [
        ("step", "at step 9,000, or name its checkpoint @100"),
        ("failed", "again"),
        ("contradicted", "again"),
        ("contradicted in another job", "again"),
        ("superseded", "again, and log it with its step"),
    ],
)
def test_a_result_that_may_be_of_other_weights_decides_nothing(cli, log, trap, advice, on_law):
    if trap == "step":
        log("train", replace(law(on_law), step=100), replace(exam(160), step=9000))
    elif trap == "superseded":
        go_on(log("train", replace(law(on_law), step=100), replace(exam(160), step=100)), law(20))
    else:
        if trap == "contradicted in another job":
            log("before", exam(120))
        status = "FAILED" if trap == "failed" else "FINISHED"
        log("first", law(on_law), *[exam(120)] * (trap == "contradicted"), status=status)
        log("second", exam(160), day=3)
    (found,) = report(cli)["candidates"]
    assert (found["standing"], found["next_step"]) == ("incomplete", f"Measure Correct rate on law {advice}.")
    assert cli("gate", "model:prod", "model:new", "--criteria").exit_code == 3


def test_a_sweeps_candidate_keeps_its_name_in_the_history(cli, log):
    for rate, correct in (("0.1", 160), ("0.2", 125)):
        for result in (exam(correct), law(120)):
            log(f"{rate}-{result.dataset}", result, params={"lr": rate})
    assert cli("promote", "new lr=0.1").stdout.startswith("Baseline of lab: new lr=0.1\n")


def test_a_promoted_run_that_was_deleted_is_told_first(cli, log, tracking_uri):
    log("new", exam(160), law(80))
    client_of(tracking_uri).delete_run(report(cli)["baseline_runs"][1])
    assert report(cli)["summary"].startswith("A run of the promoted baseline “prod” was deleted.")


def test_an_eval_that_was_last_due_shortly_before_the_end_counts(cli, log):
    log("train", replace(law(120), step=1000), replace(exam(160), step=1170))
    assert report(cli)["candidates"][0]["standing"] == "ahead"
    done = cli("gate", "prod-exam", "train", "--criteria")
    assert (done.exit_code, "from step 1,000" in done.stdout) == (0, True)


def test_a_promoted_run_that_is_resumed_stays_where_it_was(cli, log):
    run_id = log("train", replace(exam(160), step=1), replace(law(130), step=1))
    cli("promote", "train")
    go_on(run_id, exam(40), law(40), step=2)
    log("other", exam(100), law(100), model="other")
    document = report(cli, "--week", f"2026-01-01..{datetime.now(UTC).date()}")
    assert values(document["baseline_results"]) == {"exam": 0.8, "law": 0.65}
    assert {(each["model"], each["standing"]) for each in document["candidates"]} >= {
        ("new", "behind"),
        ("other", "behind"),
    }
    assert [cli("gate", name, "other", "--criteria").exit_code for name in ("train", "model:new")] == [1, 1]


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ([([law(130)], {}), ([law(40)], {})], 0.65),
        ([([law(40)], {"day": 3}), ([exam(60)], {"day": 3.1})], None),
        ([([law(40)], {"params": {"lr": "1"}}), ([exam(160)], {"params": {"lr": "1"}})], None),
    ],
    ids=["its first result stays", "a name used again", "another setting"],
)
def test_which_later_jobs_complete_the_baseline(cli, log, later, expected):
    log("first", exam(160))
    cli("promote", "first")
    for place, (results, options) in enumerate(later):
        log(f"job-{place}", *results, **options)
    assert values(report(cli)["baseline_results"]).get("law") == expected


def test_measuring_what_the_baseline_had_only_from_an_early_step_settles_it(cli, log):
    log("train", replace(law(120), step=100), replace(exam(120), step=900), model="old")
    cli("promote", "train")
    log("new", exam(160), law(120))
    assert report(cli)["candidates"][0]["next_step"].startswith(
        "Measure Correct rate on law for the baseline at step 900"
    )
    log("job", replace(law(120), step=900), model="old")
    assert report(cli)["candidates"][0]["standing"] == "ahead"


def test_the_gate_does_not_pass_a_recipe_whose_seed_lost_its_guardrail_job(cli, log):
    for seed, status in enumerate(("FINISHED", "FINISHED", "FAILED")):
        log(f"exam-{seed}", exam(160), seed=seed)
        log(f"law-{seed}", law(120), seed=seed, status=status)
    done = cli("gate", "prod-exam", "model:new", "--criteria")
    assert (done.exit_code, "seed 2 did not finish" in done.stdout) == (3, True)
