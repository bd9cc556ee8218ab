"""A real Trainer's checkpoints, measured by the callback, and a grey cell's command, in Chromium."""

import json
import math
import os
import shlex
from types import SimpleNamespace
from unittest import mock

import pytest
from playwright.sync_api import expect

import evalcore as ec

from support.browser import dashboard, settled
from support.suites import write_suite
from support.tiny_lm import TEXTS, make_model, make_tokenizer, save_model, token_losses

pytest.importorskip("torch")
pytestmark = [pytest.mark.models, pytest.mark.browser]


def train(folder, name, *, suite="suite.toml", seed=0, **options):
    """The model that it ends with."""
    import mlflow
    from transformers import Trainer, TrainingArguments

    tokenizer = make_tokenizer()
    tokens = tokenizer(" ".join(TEXTS))["input_ids"]
    rows = [
        {"input_ids": tokens[at : at + 16], "labels": tokens[at : at + 16]} for at in range(len(tokens) - 16)
    ]
    defaults = {
        "run_name": name,
        "report_to": "mlflow",
        "save_steps": 10,
        "eval_strategy": "steps",
        "eval_steps": 10,
    }
    arguments = TrainingArguments(
        name, learning_rate=0.01, max_steps=25, seed=seed, use_cpu=True, **defaults | options
    )
    with (
        mock.patch.dict(os.environ, {"MLFLOW_TRACKING_URI": f"sqlite:///{folder / 'mlflow.db'}"}),
        mock.patch("mlflow.tracking.fluent._active_experiment_id", None),
        mock.patch("mlflow.tracking._tracking_service.utils._tracking_uri", None),
    ):
        trainer = Trainer(
            make_model(tokenizer),
            arguments,
            train_dataset=rows[::2],
            eval_dataset=rows[1::8],
            processing_class=tokenizer,
            callbacks=[ec.SuiteCallback(suite)] if suite else [],
        )
        trainer.train()
        mlflow.end_run()
    return trainer.model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    write_suite(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("callback")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(write_suite(folder).parent)
        model = train(folder, "net")
    with dashboard("ui", "--tracking-uri", folder / "mlflow.db") as address:
        yield SimpleNamespace(address=address, folder=folder, model=model, store=folder / "mlflow.db")


def test_each_checkpoint_is_in_the_trainers_run_with_the_values_of_its_files(trained, cli, monkeypatch):
    monkeypatch.chdir(trained.folder)
    run = ec.Catalog().run("net")
    assert (run.status, run.params["learning_rate"], run.model) == ("FINISHED", "0.01", "net")
    assert [each.step for each in run.results if each.key[:2] == ("pairs", "perplexity")] == [10, 20, 25]
    assert cli("run", "suite.toml", "net").stderr.count("already in run") == 9
    assert cli("run", "suite.toml", "net/checkpoint-20", "--tracking-uri", "other.db").exit_code == 0
    for key, saved in ec.Catalog("other.db").run("model:net@20").shown().items():
        found = run.result(key.metric, dataset=key.dataset, variant=key.variant, step=20)
        assert (found.value, found.conditions) == (pytest.approx(saved.value), saved.conditions)


def test_training_goes_as_it_would_without_the_callback(trained, folder):
    alone = train(folder, "net", suite=None)
    assert all(
        ours.equal(theirs)
        for ours, theirs in zip(alone.parameters(), trained.model.parameters(), strict=True)
    )


def test_without_checkpoints_or_mlflow_one_run_gets_each_evaluation(folder, caplog):
    (folder / "one.toml").write_text('[[lm]]\ndata = "one.txt"\n[[lm]]\ndata = "notes.jsonl"\nwindow = 999')
    (folder / "one.txt").write_text(TEXTS[0])
    model = train(folder, "net", suite="one.toml", seed=3, report_to="none", save_strategy="no").eval()
    run = ec.Catalog().run("net")
    curve = [each for each in run.results if each.metric == "perplexity"]
    assert [(each.step, each.seed) for each in curve] == [(10, 3), (20, 3), (25, 3)]
    losses = token_losses(model, [0, *make_tokenizer()(TEXTS[0])["input_ids"]])
    assert curve[-1].value == pytest.approx(math.exp(losses.mean()), rel=1e-5)
    assert caplog.text.count("The window is 999 tokens") == 3


def test_seeds_of_one_recipe_are_replicates(folder, cli):
    for seed in (1, 2):
        train(folder, f"net-seed{seed}", seed=seed, suite="suite.toml", save_steps=25)
    assert cli("run", "suite.toml", "net-seed1").stderr.count("already in run") == 3
    assert cli("run", "laptop", "net-seed2").exit_code == 0
    catalog = ec.Catalog()
    each = [catalog.run(f"net-seed{seed}").result("perplexity", dataset="notes").value for seed in (1, 2)]
    mean = catalog.run("model:net").result("perplexity", dataset="notes")
    assert [seed["value"] for seed in mean.details["replicates"]] == each


def test_two_recipes_in_one_folder_are_no_replicates(folder, cli):
    for seed, decay in ((1, 0.0), (2, 0.5)):
        train(folder, "net", seed=seed, weight_decay=decay, report_to="none", save_steps=25)
    assert "fits 2 candidates" in cli("compare", "model:net", "model:net").stderr


def test_a_checkpoint_gets_a_standing_against_a_training_run(folder, cli):
    (folder / "one.toml").write_text('[[lm]]\ndata = "notes.jsonl"\nwindow = 16')
    train(folder, "net", suite="one.toml", run_name=None)
    assert cli("run", "--like", "net", save_model(folder / "untrained")).exit_code == 0
    (row,) = json.loads(cli("report", "--baseline", "net", "--format", "json").stdout)["candidates"]
    assert (row["standing"], cli("gate", "untrained", "net").exit_code) == ("behind", 0)
    assert cli("gate", "net", "untrained").exit_code == 1
    assert cli("gate", "net@10", "net@25").exit_code == 0


def test_the_checkpoints_are_a_curve_and_compare_with_each_other(page, trained):
    run = ec.Catalog(trained.store).run("net")
    page.goto(f"{trained.address}/curves?metric=perplexity&dataset=notes")
    settled(page)
    drawn = page.locator(".js-plotly-plot").first.evaluate(
        "chart => chart._fullData.map(line => [...line.x])"
    )
    assert [10, 20, 25] in drawn
    page.goto(f"{trained.address}/compare?baseline={run.run_id}@10&run={run.run_id}@25")
    settled(page)
    expect(page.locator(".ec-comparison tbody tr").last).to_contain_text("better")
    expect(page.locator(".ec-comparison")).not_to_contain_text("not comparable")


def test_a_grey_cells_command_is_copied_and_mends_it_from_any_folder(
    page, trained, cli, monkeypatch, tmp_path
):
    monkeypatch.chdir(trained.folder)
    cli("score", "lm", "net/checkpoint-10", "notes.jsonl", "--window", 4, "--name", "odd")
    catalog = ec.Catalog()
    page.goto(
        f"{trained.address}/compare?baseline={catalog.run('net').run_id}&run={catalog.run('odd').run_id}"
    )
    page.locator(".ec-comparison td a", has_text="not comparable").first.click()
    page.get_by_role("button", name="Copy", exact=True).click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    command = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    monkeypatch.chdir(tmp_path)
    done = cli(*command[1:])
    assert (done.exit_code, "Δ" in done.stdout, "not comparable" in done.stdout) == (0, True, False)
