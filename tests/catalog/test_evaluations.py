import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evalcore as ec
from evalcore.analysis.candidates import build_candidates
from evalcore.catalog import FullCatalog
from evalcore.tracking.evaluations import lazy

from support.evaluations import PREAMBLE, answer, scorers, tabled, traced, tracking
from support.stores import client_of

WRONG = range(2, 10)


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """A store that tests only read."""
    uri = f"sqlite:///{tmp_path_factory.mktemp('evaluated') / 'mlflow.db'}"
    client_of(uri)
    traced(uri, "base")
    traced(uri, "worse", rows=range(11, -1, -1), wrong=WRONG)
    traced(uri, "regraded", judge="local:/second", lenient=True)
    traced(uri, "crashing", wrong=WRONG, raises_on=range(2, 8))
    traced(uri, "fewer", rows=range(6), fails_on=[0], params={"judge_model": "a"})
    traced(uri, "renamed", rows=range(6), params={"judge_model": "b"})
    return uri


def compared(uri, baseline, candidate, metric):
    with ec.Catalog(uri) as catalog:
        return ec.compare(*(catalog.run(name).result(metric) for name in (baseline, candidate)))


def test_traces_and_tables_pair_in_every_kind_of_store(store):
    traced(store, "base", rows=range(3))
    logged = traced(store, "other", rows=[2, 1, 0], wrong=[1])
    found = compared(store, "base", "other", "correct/mean")
    assert (found.verdict, found.n, found.delta) == ("comparable", 3, pytest.approx(-1 / 3))
    assert found.candidate.value == logged.metrics["correct/mean"]
    rows = found.candidate.evidence.to_pandas().set_index("expected")
    assert (rows.input["1"], list(rows.outputs["1"]), rows.total["1"]) == (f"{PREAMBLE}1", ["maybe 1?"], 0)

    with tracking(store) as mlflow, mlflow.start_run(run_name="again", experiment_id="0"):
        traces = mlflow.search_traces(locations=["0"], run_id=logged.run_id)
        mlflow.genai.evaluate(data=traces, scorers=scorers(lenient=True)[:1])
    lazy._read.cache.clear()
    rescored = compared(store, "other", "again", "correct/mean")
    assert [(side.value, side.n) for side in (rescored.baseline, rescored.candidate)] == [(2 / 3, 3), (1, 3)]

    tabled(store, "first")
    tabled(store, "second", rows=range(11, -1, -1), wrong=WRONG)
    found = compared(store, "first", "second", "exact_match/v1")
    assert (found.outcome, found.p_value) == ("worse", pytest.approx(stats.binomtest(0, 8).pvalue))


def test_verdicts_and_grades_get_their_intervals_and_paired_tests(evaluated):
    found = compared(evaluated, "base", "worse", "correct/mean")
    wilson = stats.binomtest(4, 12).proportion_ci(method="wilson")
    assert (found.candidate.low, found.candidate.high) == pytest.approx(tuple(wilson))
    assert (found.outcome, found.p_value) == ("worse", pytest.approx(stats.binomtest(0, 8).pvalue))
    assert any("not by the helpers" in note for note in found.notes)

    before, after = ([10 - len(answer(row, wrong)) % 7 for row in range(12)] for wrong in ((), WRONG))
    found = compared(evaluated, "base", "worse", "grade/mean")
    assert found.candidate.stderr == pytest.approx(stats.sem(after))
    assert found.p_value == pytest.approx(stats.ttest_rel(after, before).pvalue)
    assert pickle.loads(pickle.dumps(found.candidate)) == found.candidate == replace(found.candidate)


def test_another_scorer_or_judge_is_grey(evaluated):
    for metric in ("correct/mean", "grade/mean"):
        found = compared(evaluated, "base", "regraded", metric)
        assert (found.verdict, [reason.field for reason in found.reasons]) == ("incomparable", ["scorer"])
    assert "local:/first" in found.reasons[0].baseline
    assert "local:/second" in found.reasons[0].value
    assert compared(evaluated, "fewer", "renamed", "correct/mean").reasons == [ec.Reason("scorer", "a", "b")]


def test_fewer_rows_are_grey_with_a_bridge_and_a_failed_score_is_counted(evaluated):
    found = compared(evaluated, "base", "fewer", "grade/mean")
    assert ([reason.field for reason in found.reasons], found.bridge.kind) == (
        ["sample_count"],
        "shared_examples",
    )
    assert (found.candidate.value, found.candidate.n, found.candidate.caption) == (9, 6, "1 of 6 failed")
    assert found.candidate.evidence.to_pandas().error.dropna().tolist() == ["the judge is busy"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_is_neither_wrong_nor_better_for_raising(evaluated, order):
    found = compared(evaluated, *("worse", "crashing")[::order], "correct/mean")
    crashing = (found.baseline, found.candidate)[::order][1]
    assert (crashing.value, crashing.n) == (pytest.approx(4 / 6), 12)
    assert "MLflow logged 0.3333" in crashing.notes[1]
    assert (found.verdict, found.outcome) == ("comparable", None)
    assert "missing" in found.notes[0]


def test_rows_are_tested_as_the_same_numbers_are_in_mean_score(sqlite):
    import pandas as pd
    from mlflow.metrics import MetricValue, make_metric

    def grade(predictions):
        return MetricValue(scores=list(predictions), aggregate_results={"mean": predictions.mean()})

    rows = np.arange(100)
    base, spread = rows % 7.0, np.cos(rows) / 10
    runs = {
        "base": base,
        "five": base + (rows < 5),
        "lossy": np.where(rows < 4, np.nan, base + 1 + spread),
        "flattered": np.where((rows == 0) | (rows == 7), np.nan, base + spread / 100),
        "tens": np.full(100, 10.0),
    }
    for name, grades in runs.items():
        with tracking(sqlite) as mlflow, mlflow.start_run(run_name=name, experiment_id="0"):
            metrics = [make_metric(eval_fn=grade, greater_is_better=True, name="grade")]
            data = pd.DataFrame({"row": rows, "guess": grades})
            mlflow.models.evaluate(data=data, predictions="guess", extra_metrics=metrics)
    five, lossy, flattered, tens = (compared(sqlite, "base", name, "grade/mean") for name in [*runs][1:])
    assert five.p_value == pytest.approx(stats.binomtest(5, 5).pvalue)
    assert (lossy.outcome, flattered.outcome, tens.candidate.low) == ("better", "inconclusive", None)
    own = ec.compare(*(ec.mean_score(runs[name], prompt_ids=rows) for name in ("base", "lossy")))
    assert (lossy.low, lossy.high) == pytest.approx((own.low, own.high))
    with ec.Catalog(sqlite) as catalog:
        assert catalog.run("lossy").result("grade/mean").details["missing"] == 4


def test_the_commands_use_the_rows(evaluated, cli):
    options = "--metric", "correct/mean", "--tracking-uri", evaluated
    table = cli("compare", "base", "worse", "regraded", *options, "--format", "json").stdout
    assert [cell["verdict"] for cell in json.loads(table)["cells"]][-2:] == ["comparable", "incomparable"]
    pairs = [("base", "worse"), ("worse", "base"), ("base", "regraded"), ("worse", "crashing")]
    assert [cli("gate", *pair, *options).exit_code for pair in pairs] == [1, 0, 3, 3]
    review = cli("report", "--baseline", "base", "--format", "json", "--tracking-uri", evaluated).stdout
    standings = {each["name"]: each["standing"] for each in json.loads(review)["candidates"]}
    assert (standings["worse"], standings["regraded"]) == ("behind", "not_comparable")


def test_lists_of_runs_read_no_rows(evaluated, cli):
    lazy._read.cache.clear()
    with FullCatalog(evaluated) as catalog:
        runs = catalog.load(catalog.runs().run_id)
        assert (len(catalog.results()), len(build_candidates(runs))) == (12, 6)
    assert cli("runs", "--tracking-uri", evaluated).exit_code == 0
    assert not lazy._read.cache
    assert [result.n for result in runs[-1].results] == [12, 12]
    assert len(lazy._read.cache) == 1


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        ("DELETE FROM assessments WHERE name = 'correct' AND value = 'false'", "They give 1, and not"),
        ("DELETE FROM spans", "whole inputs"),
        ("DELETE FROM trace_info", "no longer has its traces"),
        ("UPDATE spans SET content = '{\"name\": 1}'", "cannot be used"),
    ],
)
def test_rows_that_do_not_give_the_logged_value_are_not_used(evaluated, tmp_path, damage, why):
    with closing(sqlite3.connect(evaluated[10:])) as source, closing(sqlite3.connect("copy.db")) as copy:
        source.backup(copy)
        copy.executescript(damage)
    found = compared("copy.db", "base", "worse", "correct/mean")
    assert (found.verdict, found.candidate.evidence, found.candidate.value) == ("unverified", None, 1 / 3)
    assert why in found.candidate.notes[0]


def test_a_later_correction_changes_nothing_and_repeats_are_one_example(sqlite):
    logged = traced(sqlite, "twice", rows=[0, 0, 1, 1], wrong=[1])
    with tracking(sqlite) as mlflow:
        for trace in mlflow.search_traces(locations=["0"], run_id=logged.run_id, return_type="list"):
            (given,) = trace.search_assessments("correct")
            mlflow.override_feedback(
                trace_id=trace.info.trace_id, assessment_id=given.assessment_id, value=True
            )
    with ec.Catalog(sqlite) as catalog:
        result = catalog.run("twice").result("correct/mean")
    two_examples = ec.behaviour_rate([1, 0], behaviour="correct")
    assert (result.value, result.low, result.high) == (0.5, two_examples.low, two_examples.high)


def test_a_table_gives_scores_under_a_prefix_and_after_a_move(sqlite, tmp_path):
    options = {"evaluator_config": {"metric_prefix": "val_"}}
    tabled(sqlite, "first", **options)
    tabled(sqlite, "second", wrong=WRONG, **options)
    tabled(sqlite, "others", rows=range(20, 32), **options)
    tabled(sqlite, "twice", wrong=WRONG, times=2, **options)
    moved = shutil.copytree(tmp_path, tmp_path / "moved")
    shutil.rmtree(tmp_path / "mlartifacts")

    before, after = ([len(answer(row, wrong)) / 3 for row in range(12)] for wrong in ((), WRONG))
    found = compared(moved, "first", "second", "val_length/val_mean")
    assert found.p_value == pytest.approx(stats.ttest_rel(after, before).pvalue)
    assert any("one scorer is assumed" in note for note in found.notes)
    assert compared(moved, "first", "others", "val_length/val_mean").reasons[0].field == "dataset"
    for name, metric in (("second", "val_length/val_max"), ("twice", "val_length/val_mean")):
        assert compared(moved, "first", name, metric).verdict == "unverified"


def test_given_predictions_are_no_part_of_an_example_and_a_recorded_judge_counts(sqlite):
    import pandas as pd
    from mlflow.metrics import MetricValue, make_metric

    def tone(predictions):
        return MetricValue(scores=list(predictions), aggregate_results={"mean": predictions.mean()})

    for name, judge, shift in (("first", "a", 1), ("second", "a", 2), ("third", "b", 1)):
        data = pd.DataFrame(
            {"x": range(5), "y": range(5), "guess": [row + shift * row**0.5 for row in range(5)]}
        )
        recorded = {"name": "tone", "model": f"local:/{judge}", "max_workers": shift}
        with tracking(sqlite) as mlflow, mlflow.start_run(run_name=name, experiment_id="0"):
            metric = make_metric(eval_fn=tone, greater_is_better=True, name="tone")
            metric.genai_metric_args = recorded  # as make_genai_metric sets it, which would call a server
            kind = {"model_type": "regressor"} if name != "third" else {}
            mlflow.models.evaluate(
                data=data, targets="y", predictions="guess", extra_metrics=[metric], **kind
            )
            if kind:
                mlflow.models.evaluate(
                    data=data,
                    targets="y",
                    predictions="guess",
                    extra_metrics=[metric],
                    evaluator_config={"metric_prefix": "j_"},
                )
    errors = [[shift * row**0.5 for row in range(5)] for shift in (1, 2)]
    found = compared(sqlite, "first", "second", "mean_absolute_error")
    assert (found.outcome, found.p_value) == ("worse", pytest.approx(stats.ttest_rel(*errors).pvalue))
    assert compared(sqlite, "first", "second", "j_tone/j_mean").verdict == "comparable"
    assert (
        ec.Reason("scorer", "tone, by local:/a", "tone, by local:/b")
        in compared(sqlite, "first", "third", "tone/mean").reasons
    )


def test_a_traces_arguments_count_only_as_far_as_they_are_the_datasets(sqlite):
    data = [{"inputs": {"question": str(row)}, "expectations": {"answer": str(row)}} for row in range(3)]
    with tracking(sqlite) as mlflow:
        inner = mlflow.trace(lambda messages: messages[-1])
        models = {
            "named": lambda question: question,
            "packed": lambda **inputs: inputs["question"],
            "inner": lambda question: inner(["Be brief.", question]),
        }
        for name, model in models.items():
            with mlflow.start_run(run_name=name, experiment_id="0"):
                mlflow.genai.evaluate(data=data, predict_fn=model, scorers=scorers()[:1])
    assert compared(sqlite, "named", "packed", "correct/mean").verdict == "comparable"
    found = compared(sqlite, "named", "inner", "correct/mean")
    assert found.verdict == "unverified"
    assert "do not hold the dataset's own inputs" in str(found.reasons[0])
