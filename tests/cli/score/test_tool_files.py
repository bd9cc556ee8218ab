"""`score samples` on nested JSON, EvalPlus's results and OpenAI batches."""

import pytest

import evalcore as ec

from support.result_files import write_json, write_lines


@pytest.fixture
def score(cli, tracking_uri):
    def run(*arguments):
        done = cli("score", "samples", *arguments, "--name", "it", "--tracking-uri", tracking_uri)
        assert done.exit_code == 0, done.output
        return {result.metric: result for result in ec.Catalog(tracking_uri).run("it").results}

    return run


def line(name, body, status=200):
    return {"id": "b", "custom_id": name, "response": {"status_code": status, "body": body}, "error": None}


def chat(name, *texts, end="stop", field="content"):
    choices = [{"message": {"content": None, field: text}, "finish_reason": end} for text in texts]
    return line(name, {"model": "m", "choices": choices})


def request(name, temperature=0.5):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Ask {name}"}]
    body = {"model": "m", "messages": messages, "temperature": temperature, "max_completion_tokens": 9}
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def test_numbers_that_are_mostly_0_and_1_do_not_stop_the_rates(tmp_path, score, caplog):
    rows = [{"task_id": n, "passed": n % 2 == 0, "coverage": c} for n, c in enumerate([0, 0, 0.8, 1])]
    results = score(write_lines(tmp_path / "r.jsonl", rows))
    assert {name: result.value for name, result in results.items()} == {"passed_rate": 0.5}
    assert "column 'coverage': is left out" in caplog.text


def test_fields_by_path(tmp_path, score):
    rows = [
        {"doc": {"id": n}, "turns": [{"text": "yes"}, {"text": text}], "eval": {"ok": n == 0, "stars": 2 + n}}
        for n, text in enumerate(["yes", "no"])
    ]
    options = ["--id-column", "doc.id", "--output-column", "turns[*].text", "--score", "stars=eval.stars"]
    checks = ["--check", "ok=column:eval.ok", "--check", "yes=regex:yes"]
    results = score(write_lines(tmp_path / "r.jsonl", rows), *options, *checks)
    assert {name: r.value for name, r in results.items()} == {"ok_rate": 0.5, "yes_rate": 0.75, "stars": 2.5}


def test_evalplus(tmp_path, score):
    tasks = {f"t/{n}": [{"base_status": "pass", "plus_status": s}] for n, s in enumerate(["pass", "fail"])}
    results = score(write_json(tmp_path / "e.json", {"hash": "abc", "eval": tasks}))
    assert [(r.caption, r.definition.direction, r.protocol["scorer"].label) for r in results.values()] == [
        ("2 of 2 samples", "higher", "EvalPlus base tests abc"),
        ("1 of 2 samples", "higher", "EvalPlus plus tests abc"),
    ]


def test_failed_requests_are_not_wrong_answers(tmp_path, score, cli, tracking_uri):
    message = {"type": "message", "content": [{"type": "output_text", "text": "Sorry."}]}
    lines = [
        line("again", {"error": {"code": "server_error"}}, 500),
        chat("again", "Sorry."),
        chat("refused", "Sorry, no.", field="refusal"),
        chat("cut", "Well", end="length"),
        line("legacy", {"model": "m", "choices": [{"text": "Sorry"}]}),
        line("new", {"model": "m", "status": "completed", "output": [{"type": "reasoning"}, message]}),
        line("limited", {"error": {"code": "rate_limit"}}, 429),
        chat("filtered", "Sor", end="content_filter"),
        {"id": "b", "custom_id": "late", "response": None, "error": {"code": "batch_expired"}},
    ]
    arguments = write_lines(tmp_path / "out.jsonl", lines), "--check", "sorry=regex:^Sorry"
    rate, passing = map(score(*arguments, "-k", "1").get, ["sorry_rate", "pass_at_1"])
    assert (rate.value, rate.caption, rate.conditions["model"].label) == (
        0.8,
        "4 of 5 samples, 3 failed",
        "m",
    )
    assert "3 requests got no answer: rate_limit (1), content_filter (1) and batch_expired (1)." in rate.notes
    assert "1 sample reached the token limit." in rate.notes
    assert passing.value == 0.8


def test_requests_and_answers_are_joined_by_id(tmp_path, score, cli, tracking_uri):
    output = write_lines(tmp_path / "out.jsonl", [chat("b", "2", "3"), chat("a", "1", "1")])
    requests = write_lines(tmp_path / "in.jsonl", map(request, "abc"))
    (key := tmp_path / "key.csv").write_text("id,expected\na,1\nb,2\nc,3\n")
    rate = score(output, "--prompts", requests, "--prompts", key, "--check", "right=exact")["right_rate"]
    assert (rate.value, rate.details["failed"]) == (0.75, 1)
    assert rate.conditions["sampling"].label == "max_new_tokens=9, temperature=0.5"
    assert rate.conditions["prompt"].label == "Be brief."
    assert sorted(rate.evidence.table()["input"].to_pylist()) == ["Ask a", "Ask b", "Ask c"]

    write_lines(requests, [request("a"), request("b", temperature=1)])
    mixed = cli("score", "samples", output, "--prompts", requests, "--tracking-uri", tracking_uri)
    assert "its requests differ in temperature" in mixed.output
