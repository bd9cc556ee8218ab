"""`evalcore run` and `score` on served models and judges, against a mock."""

import json
import shlex

import pytest

import evalcore as ec

from support.mock_api import error, mock_api, prompt_of
from support.stores import client_of

SUITE = """
[[samples]]
data = "sums.csv"
draw = 2
check = ["right=exact", "fine=judge"]
higher_is_better = "right"
k = 2
score = "grade=judge"
bounds = [1, 10]
judge = "critic"
rubric = "rubric.txt"
"""


def answer(body):
    """The model `good` doubles each number, and `poor` only the first five. The critic likes everything."""
    asked = prompt_of(body)
    if body["model"] == "critic":
        return "Verdict: yes" if "yes" in json.dumps(body["messages"]).lower() else "Verdict: 7"
    return str(2 * int(asked) * (body["model"] == "good" or int(asked) <= 5))


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))
    (tmp_path / "sums.csv").write_text("prompt,expected\n" + "".join(f"{n},{2 * n}\n" for n in range(1, 21)))
    (tmp_path / "rubric.txt").write_text("Is it tidy?")
    (tmp_path / "suite.toml").write_text(SUITE)
    with mock_api() as api:
        api.answer = answer
        yield api


@pytest.fixture
def run(cli, api):
    def run(command, status=0):
        done = cli(*shlex.split(command.replace("URL", api.url)))
        assert done.exit_code == status, done.output
        return done

    return run


def values(name):
    return {key.metric: each.value for key, each in ec.Catalog().run(name).shown().items()}


def test_a_suite_and_its_repeat_give_what_score_does_and_store_no_address(run, api, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hunter2-hunter2")
    served = "--base-url URL --judge-url URL --price 1 2"
    run(f"run suite.toml good {served}")
    run(f"run --like good poor {served}")
    run(
        f"score samples sums.csv --model poor --draw 2 --check right=exact --check fine=judge -k 2 {served} "
        "--higher-is-better right --score grade=judge --bounds 1 10 --judge critic --rubric rubric.txt "
        "--name hand"
    )
    assert values("poor") == values("hand")
    wanted = {
        "right_rate": 0.25,
        "pass_at_2": 0.25,
        "fine_rate": 1,
        "grade": 7,
        "cost_per_1000_samples": 0.02,
    }
    assert {name: values("poor")[name] for name in wanted} == pytest.approx(wanted)
    cells = json.loads(run("compare good poor --format json").stdout)["cells"]
    assert {cell["verdict"] for cell in cells} == {"comparable"}
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"hunter2" in stored, api.url.removeprefix("http://").encode() in stored) == (False, False)


def test_a_check_that_is_mended_decides_in_place_of_the_old_one(run, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.partition("check")[0] + 'check = "correct=python:k.py:ok"')
    for sign in ("==", "!="):
        (tmp_path / "k.py").write_text(
            f"def ok(output):\n    return output {sign} '0'{' ' * (sign == '!=')}\n"
        )
        run("run suite.toml poor good --base-url URL")
    run("gate poor good")
    (row,) = json.loads(run("report --format json").stdout)["candidates"]
    assert (row["name"], row["standing"], values("good")["correct_rate"]) == ("good", "ahead", 1)


def test_a_new_price_is_logged_without_a_new_request(run, api, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.partition("check")[0])
    for price in (1, 4):
        run(f"run suite.toml good --base-url URL --price {price} {price}")
    assert (values("good")["cost_per_1000_samples"], len(api.asked)) == (pytest.approx(0.06), 40)


def test_the_gate_requires_a_cost_only_by_name(run, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.partition("check")[0] + 'check = "correct=exact"')
    run("run suite.toml poor --base-url URL --price 1 1")
    run("run --like poor good --base-url URL")
    run("gate poor good --no-worse-than 1pp")
    run("gate poor good --lower-is-better cost_per_1000_samples", status=3)


def test_answers_that_hold_a_bar_are_restored(run, api):
    drawn = ec.draw_samples(api.endpoint("good"), ["1", "2"], expected=[["p | q", "2"], ["4"]], samples=1)
    ec.log(ec.behaviour_rate(ec.checks.exact_match(drawn)))
    run("run --like good poor --base-url URL")
    assert values("poor")["exact_match_rate"] == 1


def test_a_judge_that_the_user_does_not_give_is_never_asked(run, api):
    run("run suite.toml good --base-url URL --judge-url URL")
    api.asked.clear()
    told = run("run --like good poor --base-url URL").stderr
    assert "It was scored by the judge “critic”. Give its --judge-url." in told
    assert ({body["model"] for body in api.asked}, values("poor")["right_rate"]) == ({"poor"}, 0.25)


def test_results_in_another_experiment_than_the_chosen_id_are_not_taken_for_done(run, tmp_path, monkeypatch):
    (tmp_path / "suite.toml").write_text(SUITE.partition("check")[0] + 'check = "right=exact"')
    command = "run suite.toml good --base-url URL"
    run(command)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client_of(None).create_experiment("chosen"))
    assert ["already in run" in run(command).stderr for _ in range(2)] == [False, True]
    assert sorted(ec.Catalog().runs().experiment) == ["Default", "chosen"]


def test_failed_requests_are_asked_again_and_other_weights_are_never_skipped(run, api, tmp_path):
    (tmp_path / "suite.toml").write_text(SUITE.partition("check")[0] + 'check = "right=exact"')
    command = "run suite.toml good --base-url URL --retries 0 --concurrency 2"
    api.guard = lambda body: error(500) if prompt_of(body) == "20" else None
    run(command, status=1)
    assert ec.Catalog().run("good").result("right_rate").caption == "38 of 38 samples, 2 failed"
    api.guard, api.asked[:] = lambda body: None, []
    run(command)
    assert [prompt_of(body) for body in api.asked] == ["20", "20"]
    assert ec.Catalog().run("good").result("right_rate").caption == "40 of 40 samples"
    assert "already in run" in run(command).stderr
    api.weights = "second"
    assert ("already in run" in run(command).stderr, len(ec.Catalog().runs())) == (False, 2)
