import json
import math
import random
import statistics
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.leaderboard import leaderboard
from evalcore.analysis.params import hyperparameters
from evalcore.analysis.table import compare_runs
from evalcore.protocol import Setting
from evalcore.run import Run

from support.measured import language, run
from support.stores import client_of, plain_run

IDS = [f"q{number}" for number in range(200)]


def score(right, dataset="quiz", scorer="key"):
    outcomes = np.arange(200) < right
    ids = [f"{dataset}-{each}" for each in IDS]
    return ec.behaviour_rate(outcomes, prompt_ids=ids, behaviour="correct", dataset=dataset, scorer=scorer)


def job(name, *results, model="net", params=None, status="FINISHED", weights=None, **conditions):
    made = run(name, *(results or [score(100)]), model=model, **conditions)
    if weights:
        known = Setting(model, (f"content/1:{weights * 16}",))
        made = replace(
            made,
            results=tuple(replace(r, conditions={**r.conditions, "model": known}) for r in made.results),
        )
    return replace(made, run_id=name, params=params or {}, status=status)


def rows(*runs, baseline=None):
    return [" ".join(sorted(each.run_ids)) for each in build_candidates(runs, baseline=baseline)]


A, B, C = (score(100, dataset) for dataset in "abc")
LOW, HIGH = {"lr": "0.001"}, {"lr": "0.1"}

CASES = {
    "other evals": ([job("1", A), job("2", B), job("3", C)], ["1 2 3"]),
    "other seeds": ([job("1", seed=0), job("2", seed=1)], ["1 2"]),
    "a rerun": ([job("1"), job("2")], ["1 2"]),
    "another step": ([job("1", A, step=1), job("2", B, step=2), job("3", C)], ["1", "2", "3"]),
    "another param": ([job("1", seed=0, params=LOW), job("2", seed=1, params=HIGH)], ["1", "2"]),
    "a param spelt another way": ([job("1", A, params=LOW), job("2", B, params={"lr": "1e-3"})], ["1 2"]),
    "a param that one records": ([job("1", A, params=LOW), job("2", B)], ["1 2"]),
    "a job that fits two": (
        [job("1", A, params=LOW), job("2", A, params=HIGH), job("3", B), job("4", C)],
        ["1", "2", "3", "4"],
    ),
    "a job whose weights say which": (
        [
            job("1", A, params=LOW, weights="a"),
            job("2", A, params=HIGH, weights="b"),
            job("3", B, weights="b"),
        ],
        ["1", "2 3"],
    ),
    "another prompt": ([job("1", A, prompt="x"), job("2", B, prompt="y")], ["1", "2"]),
    "no model and no params": ([job("1", seed=0, model=None), job("2", seed=1, model=None)], ["1", "2"]),
    "no model and equal params": (
        [job(str(seed), seed=seed, model=None, params=LOW if seed < 2 else HIGH) for seed in range(3)],
        ["0 1", "2"],
    ),
    "one name, other weights": ([job("1", A, weights="a"), job("2", B, weights="b")], ["1", "2"]),
    "two names, one set of weights": (
        [job("1", A, weights="a", step=5), job("2", B, weights="a", model="final")],
        ["1 2"],
    ),
    "two names for one eval": ([job("1", weights="a"), job("2", weights="a", model="final")], ["1", "2"]),
    "training seeds": ([job("1", seed=0, weights="a"), job("2", seed=1, weights="b")], ["1 2"]),
    "sampling seeds of two checkpoints": (
        [job(f"{weights}{seed}", seed=seed, weights=weights) for weights in "ab" for seed in range(2)],
        ["a0 a1", "b0 b1"],
    ),
    "another judge": (
        [job("1", A), job("2", score(100, "a", "other")), job("3", A), job("4", B)],
        ["1 3 4", "2"],
    ),
    "each eval job's own params": (
        [job("1", A, params={"task": "a", "n_gpu": "1"}), job("2", B, params={"task": "b", "n_gpu": "8"})],
        ["1 2"],
    ),
    "the training data, under one eval": (
        [job("1", seed=0, params={"dataset": "c4"}), job("2", seed=1, params={"dataset": "pile"})],
        ["1", "2"],
    ),
    "a seed that crashed early": (
        [job("1", seed=0, step=9), job("2", seed=1, step=9), job("3", seed=2, step=4, status="FAILED")],
        ["1 2 3"],
    ),
    "a rerun that read another checkpoint": (
        [job(name, seed=0, params={"checkpoint_path": f"/{name}"}) for name in "12"],
        ["1", "2"],
    ),
    "trials with no seed": ([job(name, params={"trial": name}) for name in "12"], ["1", "2"]),
    "no model, and the paths of two": (
        [job(name, seed=int(name), model=None, params={"model_path": f"/ckpt/m{name}"}) for name in "12"],
        ["1", "2"],
    ),
    "seeds that all failed": ([job(str(seed), seed=seed, status="KILLED") for seed in range(2)], ["0", "1"]),
}


@pytest.mark.parametrize(("runs", "expected"), CASES.values(), ids=CASES)
def test_which_runs_are_one_candidate(runs, expected):
    assert rows(*runs) == expected
    assert sorted(rows(*reversed(runs))) == sorted(expected)


@pytest.mark.parametrize(
    "name",
    """output_dir save_path logging_dir run_name exp_name trainer.default_root_dir start_time timestamp
    hostname device gpu_id local_rank seed data_seed randomSeed num_workers SLURM_JOB_ID
    per_device_eval_batch_size
    logging_steps report_to checkpoint_path name""".split(),  # noqa: SIM905
)
def test_a_param_of_the_job_does_not_count(name):
    assert rows(job("1", seed=0, params={name: "1"}), job("2", seed=1, params={name: "2"})) == ["1 2"]


@pytest.mark.parametrize(
    "name",
    """lr per_device_train_batch_size lora_rank rank num_train_timesteps optimizer.name lr_scheduler_name
    log_std model_name_or_path train_file hidden_size
    num_nodes max_steps init_from max_length""".split(),  # noqa: SIM905
)
def test_a_param_of_the_model_does(name):
    assert rows(job("1", seed=0, params={name: "1"}), job("2", seed=1, params={name: "2"})) == ["1", "2"]


def test_training_data_counts_by_its_name_and_not_its_place():
    def params(**given):
        return hyperparameters(Run(name="", params=given))

    assert params(data_dir="/a/wiki/", anything="/tmp/1") == params(data_dir="s3://b/wiki", anything="/tmp/2")
    assert params(data_dir="/a/wiki") != params(data_dir="/a/books")
    assert params(_name_or_path="/a/big/checkpoint-500") != params(_name_or_path="/a/small/checkpoint-500")


JOBS = st.tuples(
    st.sampled_from(["net", "big", None]),
    st.sampled_from([{}, LOW, HIGH, {"wd": "0"}, LOW | {"wd": "1"}]),
    st.sampled_from([None, 0, 1]),
    st.sampled_from([None, 1, 2]),
    st.sampled_from([A, B]),
    st.sampled_from([None, "x", "y"]),
)


@given(st.lists(JOBS, min_size=1, max_size=7))
def test_no_candidate_joins_runs_that_differ_and_none_is_lost(setups):
    runs = [
        job(str(index), result, model=model, params=params, seed=seed, step=step, prompt=prompt)
        for index, (model, params, seed, step, result, prompt) in enumerate(setups)
    ]
    candidates = build_candidates(runs)
    assert sorted(each for found in candidates for each in found.run_ids) == [each.run_id for each in runs]
    for candidate in candidates:
        members = [setups[int(each)] for each in candidate.run_ids]
        for column in ([m[0] for m in members], [m[3] for m in members]):
            assert len(set(column)) == 1
        for column in (
            [m[1].get("lr") for m in members],
            [m[1].get("wd") for m in members],
            [m[5] for m in members],
        ):
            assert len(set(column) - {None}) <= 1


@pytest.mark.parametrize("fault", [{"status": "FAILED"}, {"status": "KILLED"}, {"value": math.nan}])
def test_a_bad_seed_is_left_out_of_the_mean_and_the_row_says_so(fault):
    bad = replace(score(200), value=fault.get("value", 1.0))
    seeds = [job("0", score(100), seed=0), job("1", score(110), seed=1)]
    seeds.append(job("2", bad, seed=2, status=fault.get("status", "FINISHED")))
    table = compare_runs(job("base", score(120), model="base"), seeds)
    (row,) = table.rows
    assert row.run.name == "net (2 seeds)"
    assert row.run.results[0].value == pytest.approx(statistics.mean([0.5, 0.55]))
    (note,) = row.run.notes
    assert note.startswith("seed 2")
    assert note.endswith("is left out")
    assert table.columns[0].best == {"base"}


def test_a_run_that_failed_gets_neither_the_star_nor_a_rank():
    runs = [
        job("base", model="base"),
        job("ok", score(120)),
        job("lost", score(200), model="x", status="FAILED"),
    ]
    assert compare_runs(runs[0], runs[1:]).columns[0].best == {"ok"}
    (group,) = leaderboard(runs, "quiz", "correct_rate")
    assert [(place.run.name, place.rank) for place in group.placements] == [
        ("ok", 1),
        ("base", 2),
        ("lost", None),
    ]


def test_the_latest_finished_rerun_counts_but_never_replaces_the_baseline():
    tries = [job(str(day), score(100 + day), day=day) for day in range(3)]
    tries += [job("3", score(5), day=3, status="FAILED"), job("4", score(6), day=4, status="RUNNING")]
    random.Random(0).shuffle(tries)
    (result,) = build_candidates(tries)[0].results
    assert result.value == 0.51
    assert any("the latest finished one counts" in note for note in result.notes)
    first = min(tries, key=lambda each: each.started)
    assert rows(*tries, baseline=first) == ["0", "1 2 3 4"]


def test_a_checkpoints_job_takes_in_what_the_training_run_measured_there():
    curve = tuple(job("train", score(100 + step), step=step).results[0] for step in (1, 2))
    last, early = build_candidates([replace(job("train"), results=curve), job("eval", B, step=1)])
    assert [(each.step, each.value) for each in last.shown().values()] == [(2, 0.51)]
    assert (early.name, early.reference) == ("net@1", "eval+train@1")
    assert sorted(each.value for each in early.results) == [0.5, 0.505]


def test_other_hyperparameters_and_another_prompt_at_once_are_confounded():
    table = compare_runs(job("1", params=LOW, prompt="x"), [job("2", params=HIGH, prompt="y")])
    (cell,) = table.rows[0].cells.values()
    assert cell.verdict == "confounded"
    assert str(cell.reasons[0]) == "model differs (baseline: net (lr=0.001); here: net (lr=0.1))"


def test_a_claim_says_whether_it_is_about_the_checkpoints_or_the_recipe():
    def about(seeds, weights=None):
        runs = [
            job(f"{model}{seed}", score(right + seed), model=model, seed=seed, weights=weights and model)
            for model, right in (("a", 100), ("b", 160))
            for seed in range(seeds)
        ]
        (cell,) = compare_runs(runs[0], runs[1:]).rows[0].cells.values()
        return cell.about

    assert (about(1), about(3), about(3, weights="same for each seed")) == (
        "checkpoints",
        "recipe",
        "checkpoints",
    )


def test_the_leaderboard_shows_the_baseline_at_its_pinned_step():
    curve = tuple(job("train", score(right), step=step).results[0] for step, right in ((1, 180), (2, 60)))
    runs = [replace(job("train"), results=curve), job("other", score(120), model="other")]
    (group,) = leaderboard(runs, "quiz", "correct_rate", baseline=replace(runs[0], step=1))
    assert [(place.run.label, place.result.value, place.is_baseline) for place in group.placements] == [
        ("train@1", 0.9, True),
        ("other", 0.6, False),
        ("train", 0.3, False),
    ]


def test_perplexities_that_the_baseline_lacks_are_grey_against_each_other():
    first, second = (ec.perplexity(language(split=split, texts=True)) for split in (0, 1))
    table = compare_runs(job("base", model="base"), [job("a", first, model="a"), job("b", second, model="b")])
    for row in table.rows:
        (cell,) = row.cells.values()
        assert (cell.verdict, cell.delta, [reason.field for reason in cell.reasons]) == (
            "incomparable",
            None,
            ["tokenizer"],
        )


class TestInAStore:
    @pytest.fixture(autouse=True)
    def _own_store(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)

    @staticmethod
    def table(cli, *runs):
        return json.loads(cli("compare", *runs, "--format", "json").stdout)

    def test_two_learning_rates_are_two_rows_and_fail_the_gate(self, cli):
        base = ec.log(score(160), model="base")
        swept = [
            ec.log(score(right), model="net", seed=seed, params={"lr": lr, "output_dir": f"out{seed}"})
            for seed, (lr, right) in enumerate([(0.001, 170), (0.1, 20)])
        ]
        cells = self.table(cli, base, *swept)["cells"]
        assert [(cell["run"], cell["value"]) for cell in cells] == [
            ("net lr=0.001", 0.85),
            ("net lr=0.1", 0.1),
        ]
        assert cli("gate", base, *swept).exit_code == 1

        again = ec.log(score(174), model="net", seed=7, params={"lr": 1e-3, "output_dir": "elsewhere"})
        (cell,) = self.table(cli, base, swept[0], again)["cells"]
        assert (cell["run"], cell["value"], cell["runs"]) == ("net (2 seeds)", 0.86, [swept[0], again])

        refusal = cli("compare", base, "model:net")
        assert refusal.exit_code == 2
        assert "fits 2 candidates" in refusal.stderr
        assert "'model:net lr=0.1'" in refusal.stderr
        assert ec.Catalog().run("model:net lr=1e-3").result("correct_rate").value == 0.86

    def test_a_model_is_named_with_all_of_its_jobs(self, cli):
        for step, right in ((100, 80), (200, 120)):
            for dataset in "abc":
                ec.log(score(right, dataset), model="net", step=step, run_name=f"{dataset}-{step}")
        ec.log(score(190, "a", scorer="lenient"), model="net", step=200)
        table = self.table(cli, "model:net@100", "model:net")
        assert table["baseline_name"] == "net@100"
        assert [
            (cell["dataset"], cell["value"], cell["outcome"] or cell["verdict"]) for cell in table["cells"]
        ] == [
            ("a", 0.6, "better"),
            ("a", 0.95, "incomparable"),
            *((dataset, 0.6, "better") for dataset in "bc"),
        ]
        assert cli("gate", "model:net@200", "model:net@100").exit_code == 1
        catalog = ec.Catalog()
        whole = catalog.run("model:net")
        assert catalog.run(whole.reference).results == whole.results
        with pytest.raises(ec.EvalcoreError, match=r"no result at step 5\. Its steps are 100 and 200"):
            catalog.run("model:net@5")
        with pytest.raises(ec.EvalcoreError, match="Did you mean 'net'"):
            catalog.run("model:nett")
        with pytest.raises(ec.EvalcoreError, match="not one candidate"):
            catalog.run("a-100+a-200")

        own = ec.log(score(1), run_name="model:net")
        assert ec.Catalog().run("model:net").run_id == own

    def test_a_diverged_seed_keeps_the_gate_from_passing(self, cli):
        base = ec.log(score(100), model="base")
        seeds = [ec.log(score(100 + seed), model="net", seed=seed) for seed in range(2)]
        assert cli("gate", base, *seeds).exit_code == 0
        ec.log(replace(score(0), value=math.nan), model="net", seed=2)
        gate = cli("gate", base, "model:net")
        assert (gate.exit_code, "not finite for seed 2" in gate.stdout) == (3, True)

    def test_a_models_name_never_hides_a_setting_a_seed_or_a_stale_result(self, cli):
        client, base = client_of("mlflow.db"), ec.log(score(160), score(160, "b"), model="base")
        for length, right in ((2048, 170), (128, 20)):
            ec.log(score(right), model="lengths", seed=length, params={"max_seq_len": length})
        for step, right in ((300, 20), (500, 170)):
            ec.log(score(right), model="stopped", seed=step, step=step)
        for name, choice in (("lengths", "max_seq_len=128"), ("stopped", "model:stopped@300")):
            refusal = cli("gate", base, f"model:{name}")
            assert (refusal.exit_code, choice in refusal.stderr) == (2, True)

        for seed in range(3):
            last = ec.log(score(160), score(160, "b"), model="crashed", seed=seed)
        client.set_terminated(last, "FAILED")
        assert "seed 2 did not finish" in cli("gate", base, "model:crashed").stdout
        ec.log(score(160), score(160, "b"), model="crashed", seed=2)
        assert cli("gate", base, "model:crashed").exit_code == 0

        ec.log(replace(score(160), step=900), replace(score(160, "b"), step=100), model="stale")
        assert cli("gate", base, "model:stale@900").exit_code == 3
        assert "as it is from step 100" in cli("gate", base, "model:stale").stdout

    def test_a_nested_run_has_its_parents_hyperparameters(self, cli):
        client, children = client_of("mlflow.db"), []
        for lr in (0.2, 0.4):
            parent = {"mlflow.parentRunId": plain_run(client, f"lr {lr}", {}, params={"lr": lr})}
            for seed in range(2):
                params = {"model": "net", "seed": seed}
                children.append(plain_run(client, "child", {"accuracy": lr}, params=params, tags=parent))
        table = self.table(cli, *children)
        assert [each["name"] for each in table["candidates"]] == [
            "child lr=0.2 (2 seeds)",
            "child lr=0.4 (2 seeds)",
        ]

    def test_params_that_show_another_measure_grey_a_plain_metric_and_qualify_a_claim(self, cli):
        client = client_of("mlflow.db")
        for field, metric, values, name, texts in (
            ("scorer", "grade", (1, 2), "rubric_version", (1, 2)),
            ("scorer", "accuracy", (0.9, 87.5), "lr", (1, 1)),
            ("tokenizer", "eval_loss", (3, 2), "vocab_size", (50257, 32000)),
            (None, "eval_loss", (3, 2), "vocab_size", (50257, 50304)),
        ):
            runs = [
                plain_run(client, "run", {metric: value}, params={name: text})
                for value, text in zip(values, texts, strict=True)
            ]
            (cell,) = self.table(cli, *runs)["cells"]
            assert (cell["verdict"] == "incomparable" and cell["reasons"][0]["field"]) == (field or False)
        graded = [ec.log(score(80 * n), model=f"m{n}", params={"rubric_version": n}) for n in (1, 2)]
        assert "params differ in rubric_version (1 → 2)" in self.table(cli, *graded)["footnotes"][0]

    def test_plain_runs_fold_by_their_params(self, cli):
        client = client_of("mlflow.db")
        runs = [
            plain_run(client, f"{lr}-{seed}", {"accuracy": lr + seed / 100}, params={"lr": lr, "seed": seed})
            for lr in (0.2, 0.4)
            for seed in range(3)
        ]
        table = self.table(cli, *runs)
        assert [cell["value"] for cell in (*table["baseline_results"], *table["cells"])] == pytest.approx(
            [0.21, 0.41]
        )

    def test_the_rows_of_an_imported_sweep_stay_apart(self, cli, tmp_path):
        rows = ["model,seed,lr,accuracy", "base,0,1,0.5", "net,0,0.001,0.85", "net,1,0.1,0.10"]
        (tmp_path / "sweep.csv").write_text("\n".join(rows))
        assert cli("import", "sweep.csv").exit_code == 0
        nets = ec.Catalog().runs(model="net").run_id
        assert sorted(cell["value"] for cell in self.table(cli, "model:base", *nets)["cells"]) == [0.1, 0.85]

    def test_a_field_of_the_users_own_is_honoured_and_can_be_declared(self, cli):
        def graded(right, **own):
            result = score(right)
            return replace(result, protocol={**result.protocol, **{k: Setting.of(v) for k, v in own.items()}})

        for name, result in {"a": graded(60, rubric_version=1), "b": graded(160, rubric_version=2)}.items():
            ec.log(result, model=name)
        ec.log(graded(160), model="c")
        other, unknown = self.table(cli, "a", "b", "c")["cells"]
        assert (other["verdict"], other["p_value"]) == ("incomparable", None)
        assert other["reasons"] == [{"field": "rubric_version", "baseline": "1", "value": "2"}]
        assert unknown["verdict"] == "unverified"
        assert "--protocol rubric_version=" in unknown["remedy"]
        assert cli("declare", "c", "--protocol", "rubric_version=1").exit_code == 0
        assert self.table(cli, "a", "c")["cells"][0]["outcome"] == "better"
