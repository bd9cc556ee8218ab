"""`evalcore run`, with suites and with --like, on real small models."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import evalcore as ec

from support.processes import torchrun
from support.suites import COMMANDS, SUITE, write_suite
from support.tiny_lm import make_model, make_tokenizer, save_model

pytestmark = pytest.mark.models
CHECK = ("--check", "python:checks.py:is_short")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("models")
    for seed, name in enumerate(["base", "new", "out/checkpoint-20", "out/checkpoint-100"]):
        save_model(folder / name, seed=seed)
    save_model(folder / "other-tokens", size=280)
    return folder


@pytest.fixture
def run(cli, models, tmp_path, monkeypatch):
    """A command in a folder with the suite, the models and a store of its own."""
    write_suite(tmp_path)
    shutil.copytree(models, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = cli(*arguments)
        assert done.exit_code == status, done.output
        return done

    return run


def cells(run, baseline, candidate):
    return json.loads(run("compare", baseline, candidate, "--format", "json").stdout)["cells"]


def measured(*runs):
    return {
        key: (each.value, each.low, each.n, each.split, each.protocol, each.conditions, each.definition)
        for run in runs
        for key, each in run.shown().items()
    }


def score_apart(run, model, *options):
    for command in COMMANDS:
        run("score", *shlex.split(command.replace("MODEL", model)), *options)


def test_a_suite_loads_once_and_gives_the_results_of_score(run, monkeypatch):
    from transformers import AutoModelForCausalLM

    score_apart(run, "base", "--experiment", "apart")
    loads, load = [], AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *a, **k: loads.append(a) or load(*a, **k)
    )
    run("run", "suite.toml", "base", "--name", "together")
    catalog = ec.Catalog()
    apart = measured(*map(catalog.run, catalog.runs(experiment="apart")["run_id"]))
    assert (len(loads), len(catalog.runs(experiment="Default")), len(apart)) == (1, 1, 20)
    assert measured(catalog.run("together")) == apart


def test_only_what_is_not_logged_is_run(run, tmp_path):
    def skipped(*options):
        return run("run", "suite.toml", "base", *options).stderr.count("already in run")

    run("score", *shlex.split(COMMANDS[0].replace("MODEL", "base")))
    assert [skipped(), skipped()] == [1, 3]
    assert len(ec.Catalog().run("model:base").results) == 20
    (tmp_path / "checks.py").write_text("def is_short(output):\n    return len(output) < 3\n")
    assert skipped() == 2
    (tmp_path / "pairs.csv").write_text("prompt,completion\nOther, words\n")
    assert [skipped(), len(ec.Catalog().run("model:base").results)] == [2, 20]
    others = [
        ["--seed", 1],
        ["--step", 5],
        ["--experiment", "b"],
        ["--param", "lr=1"],
        ["--name", "n"],
        ["--force"],
    ]
    assert [skipped(*options) for options in others] == [0] * len(others)
    make_tokenizer(280).save_pretrained(tmp_path / "base")
    assert skipped() == 0
    save_model(tmp_path / "base", seed=9)
    assert skipped() == 0


def test_an_edited_eval_takes_the_old_ones_place_and_the_others_are_not_run_again(run, tmp_path):
    run("run", "suite.toml", "base", "new")
    (tmp_path / "suite.toml").write_text(SUITE.replace("window = 16", "window = 32"))
    assert run("run", "suite.toml", "base", "new", "out/checkpoint-20").stderr.count("already in run") == 4
    catalog = ec.Catalog()
    assert measured(catalog.run("new")).keys() == measured(catalog.run("out-step20")).keys()
    assert (
        catalog.run("new").result("perplexity", dataset="notes").protocol["context"].details["window"] == 32
    )
    assert len(catalog.run("new (superseded)").results) == 20
    review = json.loads(run("report", "--format", "json").stdout)
    assert (review["baseline_name"], len(review["candidates"])) == ("base", 2)
    assert {cell["verdict"] for each in review["candidates"] for cell in each["cells"]} == {"comparable"}


def test_an_eval_that_is_taken_out_no_longer_counts_beside_its_twin(run, tmp_path):
    one = '[[lm]]\ndata = "notes.jsonl"\nwindow = 8\n'
    for text in (one + one.replace("8", "9"), one):
        (tmp_path / "suite.toml").write_text(text)
        run("run", "suite.toml", "base")
    assert {str(each.protocol["context"]) for each in ec.Catalog().run("base").results} == {"window 8, BOS"}


def test_folders_that_end_alike_are_other_models_and_a_copy_is_the_same(run, tmp_path, monkeypatch):
    for source, copy in {
        "base": "a/out/checkpoint-5",
        "new": "b/out/checkpoint-9",
        "other-tokens": "c/final",
    }.items():
        shutil.copytree(tmp_path / source, tmp_path / copy)
    (tmp_path / "a/out/checkpoint-6").mkdir()
    monkeypatch.chdir(tmp_path / "out")
    assert (
        "checkpoint-6 holds no model"
        in run("run", "../suite.toml", "../a/out", "../b/out", "../c/final").stderr
    )
    assert run("run", "../suite.toml", "../new").stderr.count("already in run") == 3
    assert sorted(ec.Catalog().runs()["model"]) == ["a/out", "b/out", "c/final"]


def test_a_killed_suite_resumes_in_the_same_run(run, tmp_path):
    killing = (
        "import os\ndef is_short(output):\n    return os.path.exists('kill') and os.kill(os.getpid(), 9)"
    )
    (tmp_path / "checks.py").write_text(killing)
    (tmp_path / "kill").touch()
    assert subprocess.run([sys.executable, "-m", "evalcore", "run", "suite.toml", "base"]).returncode == -9
    (first,) = ec.Catalog().runs().itertuples()
    (tmp_path / "kill").unlink()
    assert run("run", "suite.toml", "base").stderr.count("already in run") == 2
    (after,) = ec.Catalog().runs().itertuples()
    assert (first.results, after.results, after.run_id, after.status) == (10, 20, first.run_id, "FINISHED")


def test_a_trainers_folder_gives_a_candidate_a_checkpoint_and_then_a_review(run):
    logged = json.loads(run("run", "suite.toml", "base", "out", "--json").stdout)["runs"]
    assert [each["name"] for each in logged] == ["base", "out-step20", "out-step100"]
    assert {each.step for each in ec.Catalog().run("model:out@20").results} == {20}
    review = json.loads(run("report", "--format", "json").stdout)
    assert sorted((each["model"], each["step"]) for each in review["candidates"]) == [
        ("out", 20),
        ("out", 100),
    ]
    assert {cell["verdict"] for each in review["candidates"] for cell in each["cells"]} == {"comparable"}


def test_a_failure_leaves_the_other_evals_and_models_logged(run, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.replace("window = 16", "window = 999"))
    (tmp_path / "new" / "model.safetensors").write_bytes(b"cut")
    told = run("run", "suite.toml", "new", "base", status=1).stderr
    assert ["Failed: Cannot load the model 'new'" in told, "Failed: The window is 999" in told] == [
        True,
        True,
    ]
    assert ec.Catalog().runs()[["name", "results"]].to_numpy().tolist() == [["base", 15]]


def test_torchrun_logs_one_run_with_the_values_of_one_process(run, tmp_path, monkeypatch):
    run("run", "suite.toml", "base", "--experiment", "alone", "--name", "alone")
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "no-cache"))
    run("score", *shlex.split(COMMANDS[1].replace("MODEL", "base")))
    torchrun(2, "-m", "evalcore", "run", "suite.toml", "base", "--batch-size", 2)
    catalog = ec.Catalog()
    assert sorted(catalog.runs(experiment="Default")["results"]) == [5, 15]
    shared, alone = (
        measured(*map(catalog.run, catalog.runs(experiment="Default")["run_id"])),
        measured(catalog.run("alone")),
    )
    assert {key: each[2:] for key, each in shared.items()} == {key: each[2:] for key, each in alone.items()}
    assert [shared[key][0] for key in alone] == pytest.approx([each[0] for each in alone.values()], rel=1e-6)


def test_like_gives_what_the_baselines_own_commands_would_without_their_files(run, tmp_path):
    score_apart(run, "base", "--experiment", "lab")
    score_apart(run, "new", "--experiment", "by hand")
    for name in ("notes.jsonl", "pairs.csv", "quiz.csv"):
        (tmp_path / name).write_text("changed since")
    run("run", "--like", "model:base", "new", "--name", "again")
    run("run", "--like", "model:base", "new", *CHECK)
    catalog = ec.Catalog()
    by_hand = measured(*map(catalog.run, catalog.runs(experiment="by hand")["run_id"]))
    assert (measured(catalog.run("again")), catalog.run("again").experiment) == (by_hand, "lab")
    assert run("run", "--like", "model:base", "new", *CHECK).stderr.count("already in run") == 3


@pytest.mark.parametrize(
    "options",
    [
        "notes.jsonl --join --convention transformers --window 20",
        "notes.jsonl --no-bos --limit 3",
        "pairs.csv --no-bos --window 2",
    ],
)
def test_like_reads_a_file_where_the_stored_examples_are_lost(run, tmp_path, options):
    run("score", "lm", "base", *options.split())
    run("run", "--like", "base", "out/checkpoint-20")
    assert {cell["verdict"] for cell in cells(run, "base", "out-step20")} == {"comparable"}
    shutil.rmtree(tmp_path / "mlartifacts")
    assert "Name its file with --data" in run("run", "--like", "base", "new", status=2).stderr
    run("run", "--like", "base", "new", "--data", options.split()[0])
    assert {cell["verdict"] for cell in cells(run, "base", "new")} == {"comparable"}


def test_like_knows_the_baselines_suite_and_where_its_prompts_end(run, tmp_path):
    run("run", "suite.toml", "base", "new")
    assert run("run", "--like", "base", "new", *CHECK).stderr.count("already in run") == 3
    moved = (tmp_path / "pairs.csv").read_text(encoding="utf-8").replace("The ferry ,", "Th,e ferry ")
    (tmp_path / "moved.csv").write_text(moved, encoding="utf-8")
    run("run", "--like", "base", "out/checkpoint-20", "--data", "moved.csv")
    assert {cell["verdict"] for cell in cells(run, "base", "out-step20")} == {"comparable"}


def test_like_scores_the_same_bytes_under_another_tokenizer(run):
    run("run", "suite.toml", "base")
    run("run", "--like", "base", "other-tokens", *CHECK)
    grey = {cell["metric"] for cell in cells(run, "base", "other-tokens") if cell["verdict"] != "comparable"}
    assert grey == {"perplexity", "top_1_accuracy", "top_3_accuracy", "top_5_accuracy"}
    assert "evalcore run" not in run("compare", "base", "other-tokens").stdout


def test_like_never_loads_a_reference_that_only_the_store_names(run):
    run("score", "lm", "new", "notes.jsonl", "--against", "base", "--dtype", "bfloat16", "--name", "halved")
    like = "run", "--like", "halved", "out/checkpoint-20"
    assert "Its reference model is “base”. Name it with --against." in run(*like).stderr
    assert "whose weights are not those of “base”" in run(*like, "--against", "new", status=2).stderr
    run(*like, "--against", "base", "--name", "whole")
    found = {cell["metric"]: cell for cell in cells(run, "halved", "whole")}
    assert (found["kl_divergence"]["verdict"], found["kl_divergence"]["conditions"]) == (
        "comparable",
        {"model": "out (bfloat16)"},
    )


@pytest.mark.parametrize(
    ("baseline", "candidate"),
    [
        ("lm base notes.jsonl --window 16", "lm new notes.jsonl --window 8 --limit 3 --step 7 --model mine"),
        (
            "samples quiz.csv --model base --max-new-tokens 4 --draw 2 --check pass=regex:e "
            "--count-failed-as no",
            "samples quiz.csv --model new --draw 2 --max-new-tokens 5 --check pass=regex:e "
            "--param lr=1 --seed 3",
        ),
    ],
)
def test_a_grey_cells_remedy_is_a_command_that_mends_it(run, baseline, candidate):
    run("score", *shlex.split(baseline), "--name", "old")
    run("score", *shlex.split(candidate), "--name", "odd")
    (command,) = {cell["remedy"].partition("To do so: ")[2] for cell in cells(run, "old", "odd")}
    for shown in ("compare old odd", "compare old odd --format md", "report --baseline old --format md"):
        assert command in run(*shown.split()).stdout
    assert command in run("gate", "old", "odd", status=3).stdout
    (mended,) = json.loads(run(*shlex.split(command)[1:], "--json").stdout)["runs"]
    assert {cell["verdict"] for cell in cells(run, "old", mended["run_id"])} == {"comparable"}
    (row,) = json.loads(run("report", "--baseline", "old", "--format", "json").stdout)["candidates"]
    assert (row["runs"], row["command"]) == ([mended["run_id"]], "")
    before, after = (ec.Catalog().run(name) for name in ("odd", mended["run_id"]))
    assert (after.model, after.last_step, after.params) == (before.model, before.last_step, before.params)


def test_no_command_is_offered_for_a_window_that_the_model_cannot_read(run, tmp_path):
    tokenizer = make_tokenizer()
    short = type(model := make_model(tokenizer))(
        type(model.config)(**model.config.to_dict() | {"n_positions": 32})
    )
    short.save_pretrained("short"), tokenizer.save_pretrained("short")
    for name, options in {"cut": "notes.jsonl --window 64", "whole": "pairs.csv"}.items():
        run("score", "lm", "base", *options.split(), "--name", name)
    run("score", "lm", "short", "notes.jsonl")
    assert "evalcore run" not in run("compare", "cut", "short").stdout
    assert "reads at most 32" in run("run", "--like", "cut", "short", status=2).stderr
    run("score", "lm", "base", "notes.jsonl", "--name", "long")
    assert "evalcore run" not in run("compare", "long", "short").stdout
    assert "cuts texts that the baseline read whole" in run("run", "--like", "long", "short", status=2).stderr
    run("run", "--like", "whole", "short", "--name", "fitted")
    assert {cell["verdict"] for cell in cells(run, "whole", "fitted")} == {"comparable"}


@pytest.mark.parametrize("name", ["texts", "pairs", "quiz"])
def test_the_first_releases_evals_give_their_values_again(run, tmp_path, name):
    """The archive is a store that the first release logged to, with pythia-14m."""
    shutil.unpack_archive(Path(__file__).parents[1] / "compatibility" / "first_release_evals.zip", tmp_path)
    run("run", "--like", name, "EleutherAI/pythia-14m", "--name", "today", *(CHECK if name == "quiz" else ()))
    then, today = (ec.Catalog().run(each).shown() for each in (name, "today"))
    assert today.keys() == then.keys()
    assert {ec.compare(then[key], today[key]).verdict for key in then} == {"comparable"}
    if name != "quiz":  # A sample can turn on the last bit of a logit.
        assert [today[key].value for key in then] == pytest.approx(
            [each.value for each in then.values()], rel=1e-3
        )


def test_the_shipped_suite_runs_from_any_folder(run):
    run("run", "laptop", "base")
    assert set(ec.Catalog().results()["dataset"]) == {"held-out", "cloze"}
