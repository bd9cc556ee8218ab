import math
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore.result import ResultKey
from evalcore.tracking import log_results
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import using_mlflow
from evalcore.tracking.format.display import metric_key

from support import measured
from support.stores import client_of, rate


def variants(run_id):
    return {(result.variant, result.step): result.value for result in ec.Catalog().run(run_id).results}


@pytest.fixture
def own_run(monkeypatch):
    """A run that the user made, named as `mlflow run` names it to its script."""
    run_id = client_of(None).create_run("0").info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    return run_id


def test_every_kind_of_result_survives_the_store():
    text, labels, images = measured.language(texts=True), measured.classifier(), measured.images()
    results = [ec.perplexity(text), ec.bits_per_byte(text), ec.top_k_accuracy(text, k=5), ec.two_cwc(labels)]
    results += [measured.rate(), ec.fid(**images), ec.kid(**images), *ec.prdc(**images)]

    run_id = ec.log(results)
    stored = ec.Catalog().run(run_id).results

    assert list(stored) == results
    for before, after in zip(results, stored, strict=True):
        assert (before.evidence is None) == (after.evidence is None)
        if before.evidence:
            assert after.evidence.table().equals(before.evidence.table())
            assert after.evidence.charts() == before.evidence.charts()
    assert any(result.evidence and result.evidence.charts() for result in stored)


def test_a_run_reads_well_in_mlflow():
    run_id = ec.log(rate(3, dataset="<b>|x"), model="gpt2", step=4000, sampling={"top_p": 0.9, "seed": 7})

    run = client_of(None).get_run(run_id)

    assert run.info.run_name == "gpt2"
    assert run.data.metrics == {"evalcore/-3C-b-3E--7C-x/refusal_rate": 0.3}
    assert {
        "model": "gpt2",
        "step": "4000",
        "seed": "7",
        "sampling": "top_p=0.9",
    }.items() <= run.data.params.items()
    assert "- Refusal rate on &#60;b&#62;&#124;x: **0.3**, 95%" in run.data.tags["mlflow.note.content"]


@given(st.lists(st.tuples(*[st.text("a-0/.@F4 é", max_size=5) | st.text(min_size=100)] * 3), unique=True))
def test_each_series_has_its_own_metric_key_that_mlflow_accepts(keys):
    from mlflow.utils.validation import _validate_metric

    names = [metric_key(ResultKey(*key)) for key in keys]

    assert len(set(names)) == len(keys)
    for name in names:
        _validate_metric(name, 0, 0, 0)


def test_names_that_look_like_escapes_do_not_collide():
    datasets = ["a@b", "a-40-b", "a-40@", "a@40-", "", "\0", "-00-", ".", "..", "a/b", "-2E-"]
    assert len({metric_key(ResultKey(dataset, "m", "")) for dataset in datasets}) == len(datasets)


def test_two_protocols_in_one_call_are_named_whatever_their_order():
    short, long = (ec.perplexity(measured.language(n, context={"window": n})) for n in (128, 512))
    expected = {("window=128", None): short.value, ("window=512", None): long.value}
    assert variants(ec.log(short, long)) == variants(ec.log(long, short)) == expected


def test_a_series_never_silently_changes_protocol(own_run):
    for step, (events, of) in enumerate([(1, 10), (2, 20), (3, 10), (8, 20)]):
        ec.log(rate(events, of=of), step=step)
    other = "20 examples × 1 sample"
    assert variants(own_run) == {("", 0): 0.1, (other, 1): 0.1, ("", 2): 0.3, (other, 3): 0.4}


def test_nor_does_it_by_way_of_an_unknown_protocol(own_run):
    first, second = (replace(rate(), protocol={"scorer": ec.Setting(name)}) for name in "ab")
    for step, result in enumerate([first, replace(first, protocol={}), second]):
        ec.log(result, step=step)
    assert list(variants(own_run)) == [("", 0), ("scorer=none", 1), ("scorer=b", 2)]


def test_other_conditions_and_seeds_are_kept_apart(own_run):
    ec.log(rate(1), step=1, seed=1)
    ec.log(rate(2), step=1, seed=2)
    ec.log(rate(3), step=2, seed=2)
    ec.log(rate(4), step=2, seed=1)
    ec.log(rate(5), step=2, seed=1, prompt="terse")
    assert variants(own_run) == {
        ("", 1): 0.1,
        ("seed=2", 1): 0.2,
        ("seed=2", 2): 0.3,
        ("", 2): 0.4,
        ("prompt=terse", 2): 0.5,
    }


def test_a_variant_that_the_user_chose_is_not_superseded_by_another():
    run_id = ec.log(replace(rate(1), variant="strict"), rate(2))
    assert variants(run_id) == {("strict", None): 0.1, ("", None): 0.2}


def test_a_later_log_supersedes_even_when_the_clock_went_back(own_run, monkeypatch):
    ec.log(rate(1))
    monkeypatch.setattr("evalcore.tracking.format.documents.now_in_milliseconds", lambda: 1000)
    assert [result.value for result in log_results([rate(2)]).results] == [0.2]
    assert variants(own_run) == {("", None): 0.2}


def test_a_name_for_a_measured_model_keeps_its_fingerprint():
    result = replace(rate(), conditions={"model": ec.Setting("/tmp/checkpoint", ("content/1:ab",))})
    (stored,) = log_results([result], model="ours", step=np.int64(3)).results
    assert (stored.conditions["model"], stored.step) == (ec.Setting("ours", ("content/1:ab",)), 3)


def test_another_store_than_the_active_runs_gets_its_own_run(own_run):
    assert ec.log(rate(), tracking_uri="sqlite:///other.db") != own_run


def test_mlflows_chosen_experiment_is_used(monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client_of(None).create_experiment("chosen"))
    assert log_results([rate()]).experiment == "chosen"
    assert log_results([rate()], tracking_uri="other.db").experiment == "Default"


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([], {}, "nothing to log"),
        ([0.5], {}, "Only Results.*float"),
        (["perplexity"], {}, "Only Results.*str"),
        ([rate()], {"step": 1.5}, "step must be a whole number"),
        ([rate()], {"step": math.inf}, "step must be a whole number"),
        ([rate()], {"step": 2**63}, "cannot be stored.*step"),
        ([rate()], {"split": "dev"}, "train, selection, test"),
        ([rate()], {"model": object()}, "A setting is text"),
        ([rate()], {"experiment": " "}, "experiment's name"),
        ([replace(rate(), details={"x": {1}})], {}, "got a set"),
    ],
)
def test_bad_input_logs_and_keeps_nothing(results, options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.log(*results, **options)
    assert not list(Path().iterdir())


def test_provenance_has_the_command_and_commit_but_no_secret(monkeypatch):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "first"], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    monkeypatch.setenv("SOME_API_KEY", "secret-4")
    monkeypatch.setenv("PWD", "/a/folder")
    secrets = [
        "--token",
        "secret-1",
        "--db=postgresql://ana:secret-2@x@db/a",
        "auth.password=secret-3",
        "secret-4",
    ]
    monkeypatch.setattr(sys, "argv", ["/a/folder/train.py", "--tokenizer", "gpt2", *secrets])

    run = log_results([rate()])

    assert run.provenance["command"].startswith("python /a/folder/train.py --tokenizer gpt2 --token '***'")
    assert (run.provenance["commit"], run.provenance["evalcore"]) == (commit, ec.__version__)
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert not database.execute("SELECT * FROM tags WHERE value LIKE '%secret-%'").fetchall()


def test_mlflows_settings_are_left_as_the_user_had_them(monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "9")
    monkeypatch.delenv("MLFLOW_HTTP_REQUEST_TIMEOUT", raising=False)
    before = dict(os.environ)
    with using_mlflow(Address.of(None)):
        assert (os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"], os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"]) == (
            "9",
            "30",
        )
    ec.log(rate())
    assert dict(os.environ) == before
    assert capfd.readouterr() == ("", "")


def test_params_are_kept_as_mlflow_keeps_them_and_without_secrets():
    run_id = ec.log(
        rate(), model="net", step=3, params={"lr": 3e-4, "optim": {"wd": 0}, "hf_token": "abcdef"}
    )
    expected = {"lr": "0.0003", "optim.wd": "0", "hf_token": "***"}
    assert ec.Catalog().run(run_id).params == expected
    assert client_of("mlflow.db").get_run(run_id).data.params.items() >= expected.items()


@pytest.mark.parametrize(
    ("params", "cause"),
    [({"a@b": 1}, "as a param's name"), ({"a": "x" * 6001}, "6,001 characters"), ([1], "got a list")],
)
def test_params_that_mlflow_would_refuse_or_cut_are_refused(params, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        ec.log(rate(), params=params)


def test_results_whose_params_are_not_the_active_runs_get_a_run_of_their_own(monkeypatch, cli):
    client = client_of("mlflow.db")
    active = client.create_run("0").info.run_id
    client.log_param(active, "lr", "1e-3")
    monkeypatch.setenv("MLFLOW_RUN_ID", active)
    assert ec.log(rate(1), params={"lr": 0.001, "wd": 0}) == active
    with pytest.raises(ec.EvalcoreError, match=r"cannot change a param to 0\.1"):
        ec.log(rate(2), params={"lr": 0.1}, run_name="other")
    assert cli("send").exit_code == 0
    catalog = ec.Catalog()
    assert catalog.run(active).params == {"lr": "1e-3", "wd": "0"}
    assert (catalog.run("other").params, catalog.run("other").results[0].value) == ({"lr": "0.1"}, 0.2)


@pytest.mark.parametrize("folder", ["josé", "a b#c", "日本語"])
def test_a_store_is_where_its_path_says_under_any_version_of_sqlalchemy(folder, tmp_path):
    path = tmp_path / folder / "mlflow.db"
    run_id = ec.log(rate(), tracking_uri=path)
    # SQLAlchemy 2.0 takes a URI's path as it is written, and 2.1 decodes it.
    assert Address.of(path).uri == f"sqlite:///{path}"
    assert [each.name for each in tmp_path.iterdir() if each.name != "home"] == [folder]
    assert ec.Catalog(f"sqlite:///{path}").run(run_id).results[0].evidence.table()
