from datetime import UTC, datetime

import pytest

from support.result_files import deflate_zip, inspect_log, reason_for, runs_in, write_eval, write_json

SAME = ("comparable", [])
EPOCHS = ("CCI", "III", "CIC", "CCC")


@pytest.mark.parametrize("zstd", [False, True])
def test_every_format_of_one_log_is_the_same_run(tmp_path, imported, zstd):
    log = inspect_log(EPOCHS)
    run = imported(log)
    (zipped,) = runs_in(
        write_eval(tmp_path / "log.eval", {**log, "samples": log["samples"][::-1]}, zstd=zstd)
    )
    assert (zipped.origin, zipped.results) == (run.origin, run.results)
    assert zipped.results[0].evidence.table() == run.results[0].evidence.table()
    assert zipped.started == datetime(2025, 3, 1, 9, 20, 30, tzinfo=UTC)


def test_epochs_are_samples_of_one_prompt(imported):
    (result,) = imported(inspect_log(EPOCHS)).results
    assert (result.value, result.n) == (pytest.approx(7 / 12), 4)
    assert str(result.protocol["sample_count"]) == "4 examples × 3 samples"
    first = result.evidence.table().to_pylist()[0]
    assert (first["outputs"], first["outcomes"], first["total"]) == (
        ["2", "2", "1"],
        [True, True, False],
        2 / 3,
    )


def test_a_log_without_samples_counts_prompts_and_not_epochs(imported, judged):
    bare = imported({**inspect_log(EPOCHS), "samples": None})
    assert (bare.results[0].n, bare.results[0].evidence) == (4, None)
    assert judged(bare, imported(inspect_log(EPOCHS, model="lab/big"))) == SAME


def test_each_reducer_is_a_variant_with_its_own_sums(imported):
    log = inspect_log(EPOCHS)
    mean = log["results"]["scores"][0]
    best = {**mean, "reducer": "max", "metrics": {"accuracy": {"value": 0.75}}}
    log["results"]["scores"] = [{**mean, "reducer": "mean"}, best]
    samples = [{"sample_id": index, "value": grade} for index, grade in enumerate("CICC", start=1)]
    log["reductions"] = [{"scorer": "match", "reducer": "max", "samples": samples}]
    plain, reduced = imported(log).results
    assert (plain.variant, reduced.variant) == ("", "max")
    assert reduced.evidence.table()["total"].to_pylist() == [1, 0, 1, 1]
    assert (plain.definition.unbiased_in_n, reduced.definition.unbiased_in_n) == (True, False)


def test_a_clustered_error_clusters_the_evidence(imported):
    log = inspect_log()
    log["results"]["scores"][0]["metrics"]["stderr"]["params"] = {"cluster": "topic"}
    assert imported(log).results[0].evidence.table()["cluster"].to_pylist() == ["t1", "t0", "t1", "t0"]


def test_a_scorer_that_returns_an_object_gives_a_result_for_each_key(imported):
    log = inspect_log(("C", "I"))
    for sample, (kind, clear) in zip(log["samples"], [("yes", 7), ("no", 9)], strict=True):
        sample["scores"] = {"rubric": {"value": {"kind": kind, "clear": clear}}}
    log["results"]["scores"] = [
        {"name": key, "scorer": "rubric", "metrics": {"mean": {"value": value}, "std": {"value": 1}}}
        for key, value in {"kind": 0.5, "clear": 8}.items()
    ]
    found = {r.variant: r.evidence.table()["total"].to_pylist() for r in imported(log).results}
    assert found == {"kind": [1, 0], "clear": [7, 9]}


def test_a_metric_that_is_no_mean_of_scores_gets_neither_their_sums_nor_their_error(imported):
    log = inspect_log()
    log["results"]["scores"][0]["metrics"]["lab/harmonic"] = {"value": 0.1}
    _, custom = imported(log).results
    assert (custom.metric, custom.stderr, custom.definition.direction) == ("harmonic", None, "none")
    assert "total" not in custom.evidence.table().column_names


def test_grouped_metrics_are_variants_with_their_own_prompts_and_errors(imported):
    log = inspect_log()

    def grouped(metric, name, value):
        return {"name": name, "value": value, "params": {"metric": {"name": metric}, "group_key": "topic"}}

    log["results"]["scores"][0]["metrics"] = {
        "all": grouped("accuracy", "all", 0.75),
        "t0": grouped("accuracy", "t0", 0.5),
        "t02": grouped("stderr", "t0", 0.4),
    }
    found = [
        (r.metric, r.variant, r.n, r.stderr, r.evidence.table()["id"].to_pylist())
        for r in imported(log).results
    ]
    assert found == [
        ("accuracy", "", 4, pytest.approx(0.25), ["1", "2", "3", "4"]),
        ("accuracy", "t0", 2, 0.4, ["2", "4"]),
    ]


def test_epochs_that_were_not_reduced_still_count_as_samples_of_one_prompt(imported):
    log = inspect_log(EPOCHS, config={"epochs": 3, "epochs_reducer": []})
    log["results"]["scores"][0]["scored_samples"] = 12
    assert imported(log).results[0].n == imported({**log, "samples": None}).results[0].n == 4


def test_the_first_version_of_the_format(imported):
    log = inspect_log()
    log["results"] = {
        "scorer": {"name": "match"},
        "metrics": {"accuracy": {"value": 0.75}, "bootstrap_std": {"value": 0.2}},
    }
    for sample in log["samples"]:
        sample["score"] = sample.pop("scores")["match"]
    (result,) = imported(log).results
    assert (result.value, result.stderr, result.n, len(result.evidence.table())) == (0.75, 0.2, 4, 4)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"model": "lab/big", "model_generate_config": {"max_connections": 3, "seed": 1}}, SAME),
        (
            {"model": "lab/big", "model_generate_config": {"temperature": 1}},
            ("confounded", ["model", "sampling"]),
        ),
        ({"grades": ("C", "I"), "size": 4}, ("incomparable", ["sample_count"])),
        ({"grades": EPOCHS}, ("incomparable", ["sample_count"])),
        ({"scorer": "includes"}, ("incomparable", ["scorer"])),
        ({"params": {"ignore_case": False}}, ("incomparable", ["scorer"])),
        ({"task_version": 2}, ("incomparable", ["scorer"])),
    ],
)
def test_verdicts(imported, judged, change, expected):
    assert judged(imported(inspect_log()), imported(inspect_log(**change))) == expected


def test_a_system_message_is_a_change_of_prompt(imported, judged):
    log = inspect_log(model="lab/big")
    log["plan"]["steps"].insert(0, {"solver": "system_message", "params": {"template": "Be brief."}})
    assert judged(imported(inspect_log()), imported(log)) == ("confounded", ["model", "prompt"])


def test_models_that_grade_themselves_have_different_scorers(imported, judged):
    def graded(model, **options):
        return imported(inspect_log(model=model, scorer="model_graded_qa", **options))

    assert judged(graded("a"), graded("b")) == ("incomparable", ["scorer"])
    assert (
        judged(graded("a", params={"model": "j"}), graded("b", model_roles={"grader": {"model": "j"}}))
        == SAME
    )


def test_shuffled_choices_and_message_ids_do_not_make_another_dataset(imported, judged):
    def asked(choices, target, message_id):
        log = inspect_log()
        for sample in log["samples"]:
            message = {
                "id": message_id,
                "role": "user",
                "content": [{"type": "text", "text": "attachment://k"}],
            }
            sample |= {
                "input": [message],
                "attachments": {"k": sample["input"]},
                "choices": choices,
                "target": target,
            }
        return imported(log)

    run = asked(["odd", "even"], "A", "x")
    assert run.results[0].evidence.table()["input"][0].as_py() == "What is 1 + 1?\nA) odd\nB) even"
    assert judged(run, asked(["even", "odd"], "B", "y")) == SAME
    assert judged(run, asked(["even", "odd"], "A", "y")) == ("incomparable", ["dataset"])


def test_an_unrecorded_draw_of_samples_is_unverified(imported, judged):
    run = imported({**inspect_log(dataset={"samples": 100, "shuffled": True}), "samples": None})
    assert judged(run, run) == ("unverified", ["dataset"])


def test_a_cancelled_log_keeps_its_results_and_says_so(imported):
    log = {**inspect_log(), "status": "cancelled"}
    log["results"]["total_samples"] = 10
    run = imported(log)
    assert run.status == "KILLED"
    assert run.results[0].notes == (
        "Inspect's log has the status 'cancelled'.",
        "Only 4 of 10 samples completed.",
    )


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        ("success", "never scored"),
        ("started", "has not finished"),
        ("error", "failed before it had results (No quota)"),
    ],
)
def test_a_log_without_results_says_why(tmp_path, status, reason):
    log = {**inspect_log(), "status": status, "results": None, "error": {"message": "No quota\nTraceback"}}
    assert reason in reason_for(write_json(tmp_path / "log.json", log))


def test_an_archive_that_is_unfinished_or_cut_short(tmp_path):
    path = tmp_path / "log.eval"
    path.write_bytes(deflate_zip({"_journal/start.json": b'{"eval": {"task": "sums", "model": "m"}}'}))
    assert "has not finished" in reason_for(path)
    path.write_bytes(write_eval(path, inspect_log(), zstd=True).read_bytes()[:-40])
    assert "damaged or cut short" in reason_for(path)
