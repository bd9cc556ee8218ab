"""What `evalcore run` refuses, or says that it cannot repeat, before any model is loaded."""

import shlex
from dataclasses import replace

import numpy as np
import pytest

import evalcore as ec
from evalcore.evidence import Evidence, with_column
from evalcore.models.suites.files import read_suite

from support.suites import write_suite

LM = '[[lm]]\ndata = "notes.jsonl"\n'
QUIZ = '[[samples]]\ndata = "quiz.csv"\n'


@pytest.fixture(autouse=True)
def _lab(tmp_path, monkeypatch):
    write_suite(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("evalcore.cli._evaluation.load_causal_lm", lambda *_, **__: pytest.fail("loaded"))


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (
            f"{LM}\n{LM}windw = 8",
            "line 6, [[lm]] 2: 'windw' is not a key of this table. Did you mean window?",
        ),
        (f'{LM}window = "8"', "line 3, [[lm]] 1: window cannot be '8'. Expected int, got str."),
        (f"{LM}top-k = [1, 0]", "line 3, [[lm]] 1: top_k cannot be [1, 0]"),
        (f"{LM}window = 8\nstride = 9", "line 4, [[lm]] 1: A stride of 9 would skip tokens"),
        (f"{LM}chat_template = true", "line 3, [[lm]] 1: A chat needs prompts"),
        (f'{LM}protocol = {{ masking = "x" }}', "line 3, [[lm]] 1: 'masking' cannot name a field"),
        (f'{LM}against = "./gone"', "line 3, [[lm]] 1: The model folder"),
        (f'{LM}encoding = "base64"', "line 3, [[lm]] 1: 'base64' is not an encoding"),
        (f"{LM}{LM}", "line 3, [[lm]] 2: This eval repeats number 1."),
        ("# none\n[[lm]]\nwindow = 8", "line 2, [[lm]] 1: It needs its file"),
        ('[[lm]]\n\ndata = "gone.txt"', "line 3, [[lm]] 1: gone.txt"),
        (f"{LM}[[images]]\nk = 3", "line 3: a suite has [[lm]] and [[samples]] tables"),
        (f"experiment = 3\n{LM}", "line 1: experiment is a name"),
        (f"{LM}window = ", "is not valid TOML"),
        ("", "has no [[lm]] or [[samples]] table"),
        (f"{QUIZ}temperature = -1", "line 3, [[samples]] 1: temperature cannot be -1"),
        (f"{QUIZ}temprature = 1", "Did you mean temperature?"),
        (f'{QUIZ}check = "exact"\nk = 2', "line 4, [[samples]] 1: pass@k needs at least k samples"),
        (f'{QUIZ}check = "regex:("', "line 3, [[samples]] 1: '(' is not a regular expression"),
        (f'{QUIZ}check = "python:checks.py:gone"', "line 3, [[samples]] 1: checks.py has no function 'gone'"),
        (f'{QUIZ}check = ["a=exact", "a=json"]', "Two checks would both be called a_rate"),
        (f'{QUIZ}check = "exact"\nlower_is_better = "rude"', "rude_rate has a direction, but is not among"),
        (f'{QUIZ}check = "fine=judge"', "line 3, [[samples]] 1: --check fine=judge needs a served judge"),
        (f'{QUIZ}check = "column:expected"', "A column cannot check samples"),
        ('[[samples]]\ndata = "pairs.csv"\ncheck = "exact"', "expected"),
    ],
)
def test_a_mistake_is_told_with_its_place(cli, tmp_path, text, told):
    (tmp_path / "bad.toml").write_text(text)
    done = cli("run", "bad.toml", "some/model")
    assert (done.exit_code, told in done.stderr, "bad.toml" in done.stderr) == (2, True, True), done.stderr
    assert not (tmp_path / "mlflow.db").exists()


def test_every_evals_mistake_is_told_at_once(cli, tmp_path):
    (tmp_path / "bad.toml").write_text(f"{LM}limit = 0\n{QUIZ}draw = 0\n")
    lines = cli("run", "bad.toml", "some/model").stderr.splitlines()
    assert ["line 3" in lines[0], "line 6" in lines[1]] == [True, True]


def test_a_suite_as_windows_saves_it_is_the_same_from_any_folder(tmp_path, monkeypatch):
    keys = [each.key("") for each in read_suite("suite.toml").evals]
    text = (tmp_path / "suite.toml").read_text()
    (tmp_path / "saved.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    monkeypatch.chdir(tmp_path.parent)
    assert [each.key("") for each in read_suite(tmp_path / "saved.toml").evals] == keys
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ("gpt2", "Give a suite and a model"),
        ("gpt2 suite.toml", "Give one suite or --like first"),
        ("lapto gpt2", "Name a TOML file first, or a suite that comes with evalcore: laptop"),
        ("suite.toml gpt2 ./gone", "does not exist"),
        ("suite.toml a/b c/d --step 3", "--step is one checkpoint's"),
        ("suite.toml a/b c/d --name x", "these are not its checkpoints"),
        ("suite.toml gpt2 --data notes.jsonl", "go with --like"),
        (
            "suite.toml m --base-url http://127.0.0.1:9/v1 --dtype float16",
            "--dtype is for a model that is loaded",
        ),
        ("--like base suite.toml gpt2", "Give one suite or --like first"),
        ("--like base gpt2", "There is no MLflow store"),
    ],
)
def test_a_bad_command_line_is_refused(cli, arguments, told):
    done = cli("run", *shlex.split(arguments))
    assert (done.exit_code, told in done.stderr) == (2, True), done.stderr


def sampled(**settings):
    prompt = ec.Setting.of({"system_prompt": None, "chat_template": True})
    settings = {"prompt": prompt, "sampling": {"temperature": 1, "max_new_tokens": 4}} | settings
    return ec.Samples(["a", "b"], prompts=["One?", "Two?"], expected=["a", "c"], dataset="quiz", **settings)


def test_what_cannot_be_repeated_is_named_with_the_reason(cli):
    features = ec.Features(np.random.default_rng(0).normal(size=(20, 3)), extractor="toy")
    logits = ec.Predictions.from_logits(
        np.zeros((1, 3, 5)), [[1, 2, 3]], shift=True, texts=["abc"], tokenizer="t"
    )
    ec.log(
        ec.fid(real=features, generated=features),
        ec.perplexity(logits),
        ec.behaviour_rate(ec.checks.labels(sampled(), [1, 0]), behaviour="polite"),
        ec.behaviour_rate(ec.checks.exact_match(sampled(sampling={"typical_p": 0.5, "max_new_tokens": 4}))),
        ec.mean_score([1, 2], name="reward"),
        run_name="base",
    )
    done = cli("run", "--like", "base", "some/model")
    assert done.exit_code == 2
    for told in (
        "It measures a set of images",
        "Cannot repeat Perplexity on unnamed. It was computed from given scores",
        "Cannot repeat Polite rate on quiz. It was scored by labels that came with the samples",
        "Cannot repeat Exact match rate on quiz. Its samples were drawn elsewhere",
        "Cannot repeat Reward on unnamed. It was not measured by running a model",
    ):
        assert told in done.stderr


def test_examples_that_are_not_those_of_the_fingerprint_are_never_used(cli, tmp_path):
    import pyarrow as pa

    rate = ec.behaviour_rate(ec.checks.exact_match(sampled()))
    forged = with_column(rate.evidence.table(), "input", pa.chunked_array([["One?", "Three?"]]))
    ec.log(replace(rate, evidence=Evidence.of(forged)), run_name="base")
    done = cli("run", "--like", "base", "some/model")
    assert (done.exit_code, "do not have the recorded fingerprint" in done.stderr) == (2, True)
    (tmp_path / "edited.csv").write_text("prompt,expected\nOne?,a\nTwo?,b\n")
    done = cli("run", "--like", "base", "some/model", "--data", "edited.csv")
    assert (done.exit_code, "edited.csv: does not hold the data" in done.stderr) == (2, True)


def test_no_code_that_a_store_names_is_run(cli, tmp_path, monkeypatch):
    def is_short(output):
        return len(output) < 2

    (tmp_path / "checks.py").write_text("open('ran', 'w').close()\ndef is_short(output):\n    return True\n")
    monkeypatch.setattr("sys.argv", ["evalcore", "score", "samples", "--check", "python:checks.py:is_short"])
    ec.log(ec.behaviour_rate(ec.checks.function(sampled(), is_short)), run_name="base")
    done = cli("run", "--like", "base", "some/model")
    assert (done.exit_code, "Give it with --check python:FILE.py:NAME" in done.stderr) == (2, True)
    assert not (tmp_path / "ran").exists()
    done = cli("run", "--like", "base", "some/model", "--check", "python:checks.py:is_short")
    assert (done.exit_code, "is not the code that scored base" in done.stderr) == (2, True)


@pytest.mark.parametrize("name", ["--trust-remote-code", "a'; touch ran; '", "$(touch ran)", "two\nlines"])
def test_a_stores_text_stays_one_argument_of_the_remedy(cli, name):
    ec.log(ec.behaviour_rate(ec.checks.exact_match(sampled())), model="base", run_name="base")
    other = sampled(sampling={"temperature": 0, "max_new_tokens": 4})
    ec.log(ec.behaviour_rate(ec.checks.exact_match(other)), model=name, run_name="other")
    (line,) = (line for line in cli("compare", "base", "other").stdout.splitlines() if "evalcore run" in line)
    named = ["--model", name] if name[0] != "-" and name.isprintable() else []
    assert shlex.split(line)[4:] == ["MODEL", *named]
