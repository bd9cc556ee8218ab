"""`evalcore score lm`, alone and under torchrun."""

import json
import shutil
import sys

import pytest

import evalcore as ec

from support.bigrams import documents, pad, predict
from support.processes import torchrun
from support.tiny_lm import TEXTS, save_model

pytestmark = pytest.mark.models

OWN_RANKS = """
import torch.distributed as dist
import evalcore as ec
from support.bigrams import documents, pad, predict

dist.init_process_group("gloo")
tokens, mask = pad(documents(0)[:5] if dist.get_rank() else documents(0)[5:])
shards = [None] * dist.get_world_size()
dist.all_gather_object(shards, predict(tokens, attention_mask=mask))
if dist.get_rank() == 0:
    result = ec.perplexity(ec.Predictions.concat(shards))
    print(repr((result.value, result.protocol)))
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pytest.importorskip("torch")
    return save_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def table(tmp_path):
    return write_rows(tmp_path / "notes.jsonl", [{"text": text} for text in TEXTS])


@pytest.fixture
def score(cli, tracking_uri):
    def run(*arguments):
        done = cli("score", "lm", *arguments, "--json", "--tracking-uri", tracking_uri)
        assert done.exit_code == 0, done.output
        return {result["metric"]: result for result in json.loads(done.stdout)["results"]}

    return run


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_table_and_a_folder_of_the_same_texts_give_one_result(score, model, table, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for index, text in enumerate(reversed(TEXTS)):
        (folder / f"{index}.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    from_table, from_folder = score(model, table), score(model, folder)
    assert list(from_table) == [
        "perplexity",
        "bits_per_byte",
        "word_perplexity",
        "top_1_accuracy",
        "top_5_accuracy",
    ]
    for metric, result in from_table.items():
        assert (result["dataset"], result["n"]) == ("notes", len(TEXTS))
        assert result["protocol"] == from_folder[metric]["protocol"]
        assert result["value"] == pytest.approx(from_folder[metric]["value"], rel=1e-6)
    assert from_table["perplexity"]["value"] == ec.perplexity(ec.score_texts(model, TEXTS)).value


def test_a_table_of_prompts_and_completions_scores_the_completions(score, model, tmp_path):
    rows = [{"Prompt": text[:9], "Completion": text[9:]} for text in TEXTS[:4]]
    expected = ec.score_texts(
        model, [text[9:] for text in TEXTS[:3]], prompts=[text[:9] for text in TEXTS[:3]]
    )
    results = score(model, write_rows(tmp_path / "pairs.jsonl", rows), "--limit", 3, "--top-k", 3)
    assert results["top_3_accuracy"]["value"] == ec.top_k_accuracy(expected, k=3).value
    assert results["perplexity"]["value"] == ec.perplexity(expected).value


def test_joining_lines_and_joining_rows_make_the_same_text(score, model, tmp_path):
    (lines := tmp_path / "wiki.raw").write_text(" \n = Ferry = \n \n It leaves at ten . \n")
    rows = write_rows(
        tmp_path / "wiki.jsonl",
        [{"text": text} for text in ("", " = Ferry = \n", "", " It leaves at ten . \n")],
    )
    expected = ec.perplexity(ec.score_texts(model, ["\n\n = Ferry = \n\n\n\n\n It leaves at ten . \n"]))
    assert [score(model, path, "--join")["perplexity"]["value"] for path in (lines, rows)] == [
        expected.value
    ] * 2


def test_half_precision_is_near_full_precision(score, model, table):
    full, half = (
        score(model, table, "--dtype", dtype)["bits_per_byte"]["value"] for dtype in ("float32", "bfloat16")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.02)


def test_a_models_own_code_runs_only_when_asked_for(
    cli, score, model, table, tmp_path, tracking_uri, monkeypatch
):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", sys.path.copy())
    folder, ran = shutil.copytree(model, tmp_path / "custom"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(ran)!r}).touch()\n"
        "class Config(transformers.GPT2Config):\n    model_type = 'own'\n"
        "class Model(transformers.GPT2LMHeadModel):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {
        "model_type": "own",
        "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"},
    }
    (folder / "config.json").write_text(json.dumps(config))
    refused = cli("score", "lm", folder, table, "--tracking-uri", tracking_uri)
    assert (refused.exit_code, ran.exists()) == (2, False)
    assert "--trust-remote-code" in refused.stderr
    trusted = score(folder, table, "--trust-remote-code")
    assert trusted["perplexity"]["value"] == score(model, table)["perplexity"]["value"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("./absent notes.jsonl", "'./absent' does not exist"),
        (". notes.jsonl", "no config.json"),
        ("MODEL absent.txt", "no such file"),
        ("MODEL empty.txt", "has no text to score"),
        ("MODEL empty.txt --prompt-column q", "is not one table"),
        ("MODEL notes.jsonl --text-column body", "has no column 'body'"),
        ("MODEL notes.jsonl --window 8 --stride 9", "would skip tokens"),
        ("MODEL notes.jsonl --device abacus", "'abacus' cannot be used"),
    ],
)
def test_bad_input_gets_one_message_and_logs_nothing(cli, model, table, monkeypatch, arguments, message):
    monkeypatch.chdir(table.parent)
    table.with_name("empty.txt").touch()
    done = cli("score", "lm", *(model if word == "MODEL" else word for word in arguments.split()))
    assert done.exit_code == 2
    assert message in done.stderr
    assert not table.with_name("mlflow.db").exists()


def test_torchrun_logs_one_run_with_the_values_and_fingerprints_of_one_process(score, model, table, tmp_path):
    # Three batches for two processes, so that the shards are uneven.
    arguments = [model, table, "--window", 100, "--batch-size", 2]
    shared = f"sqlite:///{tmp_path / 'shared.db'}"
    output = torchrun(2, "-m", "evalcore", "score", "lm", *arguments, "--json", "--tracking-uri", shared)
    alone = score(*arguments)
    for result in json.loads(output)["results"]:
        assert result["protocol"] == alone[result["metric"]]["protocol"]
        assert result["value"] == pytest.approx(alone[result["metric"]]["value"], rel=1e-7)
    logged = ec.Catalog(shared).results()
    assert (logged["run_id"].nunique(), len(logged)) == (1, len(alone))


def test_predictions_from_a_users_own_ranks_merge(model, tmp_path, request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    (script := tmp_path / "own_ranks.py").write_text(OWN_RANKS)
    tokens, mask = pad(documents(0))
    alone = ec.perplexity(predict(tokens, attention_mask=mask))
    assert torchrun(2, script).strip() == repr((alone.value, alone.protocol))
