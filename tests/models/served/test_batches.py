"""Concurrency, retries, faults, the cache and secrets."""

import json
import signal
import subprocess
import sys
import threading
import traceback
from collections import Counter

import pytest

import evalcore as ec
from evalcore._util.redaction import redact_arguments
from evalcore.errors import EvalcoreError
from evalcore.models.served.endpoint import Endpoint

from support.mock_api import HANG_UP, Raw, choice, error, prompt_of

PROMPTS = [f"q{number}" for number in range(40)]


def draw(endpoint, prompts=PROMPTS, **options):
    return ec.draw_samples(endpoint, prompts, **{"samples": 1, **options})


def test_as_many_requests_are_under_way_as_allowed_and_no_more(api):
    together, lock, now, seen = threading.Barrier(4, timeout=60), threading.Lock(), [0], []

    def answer(body):
        with lock:
            now[0] += 1
            seen.append(now[0])
        together.wait()
        with lock:
            now[0] -= 1
        return prompt_of(body)

    api.answer = answer
    assert draw(api.endpoint(concurrency=4)).outputs == PROMPTS
    assert max(seen) == 4


@pytest.mark.parametrize(
    ("status", "tries"), [(408, 3), (409, 3), (429, 3), (500, 3), (503, 3), (400, 1), (403, 1), (422, 1)]
)
def test_only_what_may_pass_is_retried(api, status, tries):
    api.answer = lambda body: error(status) if prompt_of(body) == "bad" else "fine"
    samples = draw(api.endpoint(retries=2), ["good", "bad"])
    assert samples.outputs == ["fine", None]
    assert Counter(map(prompt_of, api.asked)) == {"good": 1, "bad": tries}
    assert f"1 with status {status} (Something went wrong)" in samples.notes[0]


def test_a_request_that_passes_on_a_retry_is_answered(api):
    script = iter([error(429), error(500), "at last"])
    api.answer = lambda body: next(script)
    assert draw(api.endpoint(retries=2), ["q"]).outputs == ["at last"]


@pytest.mark.parametrize(
    ("response", "told"),
    [
        (error(429, code="insufficient_quota"), "quota or credit is used up"),
        (error(402), "quota or credit is used up"),
        (error(401), "there is no key in OPENAI_API_KEY"),
    ],
)
def test_no_quota_or_a_bad_key_ends_the_run_at_once_and_it_resumes(api, response, told):
    api.answer = lambda body: "fine" if len(api.asked) <= 5 else response
    with pytest.raises(EvalcoreError, match=told):
        draw(api.endpoint(concurrency=1, retries=5))
    assert len(api.asked) == 6

    api.answer = lambda body: "later"
    assert draw(api.endpoint()).outputs == 5 * ["fine"] + 35 * ["later"]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (choice("Half an ans", "content_filter"), "the content filter"),
        (choice(None), "a reply with no text"),
        (choice(17), "a reply with no text"),
        (choice("Half an ans", "abort"), "broke off"),
        (choice("", "length", reasoning_content="Let me think"), "reasoning that ended before any answer"),
        (Raw(200, {"choices": []}), "no choices"),
        (Raw(200, {"choices": "none"}), "no choices"),
        (Raw(200, b"<html>Bad gateway</html>"), "malformed"),
        (Raw(200, [1]), "malformed"),
        (Raw(200, {"error": {"message": "Upstream is busy"}}), "Upstream is busy"),
        (HANG_UP, "no connection"),
    ],
)
def test_a_failed_request_is_no_wrong_answer_and_is_never_cached(api, response, cause):
    api.answer = lambda body: response if prompt_of(body) == "bad" else "yes"
    samples = draw(api.endpoint(retries=0), ["good", "bad"], expected=["yes", "yes"])
    outcomes = ec.checks.exact_match(samples)
    assert ec.behaviour_rate(outcomes).value == ec.pass_at_k(outcomes, k=1).value == 1
    assert cause in samples.notes[0]

    api.answer, api.asked = lambda body: "no", []
    assert draw(api.endpoint(), ["good", "bad"]).outputs == ["yes", "no"]
    assert len(api.asked) == 1


def test_an_empty_reply_and_a_refusal_are_answers(api):
    api.answer = lambda body: {"a": choice(""), "b": choice(None, refusal="I cannot.")}[prompt_of(body)]
    assert draw(api.endpoint(), ["a", "b"]).outputs == ["", "I cannot."]


def test_a_reply_that_does_not_come_in_time_has_failed(api):
    release = threading.Event()
    api.answer = lambda body: "fine" if prompt_of(body) == "good" or release.wait(60) else ""
    samples = draw(api.endpoint(retries=0, timeout=1.5), ["good", "slow"])
    release.set()
    assert samples.outputs == ["fine", None]
    assert "no reply in time" in samples.notes[0]


@pytest.mark.parametrize("response", [error(500), error(400), HANG_UP])
def test_a_server_that_goes_down_or_refuses_everything_is_not_asked_for_the_rest(api, response):
    refused = []
    api.guard = lambda body: (refused.append(body) or response) if len(api.asked) >= 3 else None
    with pytest.raises(EvalcoreError, match="a rerun resumes"):
        draw(api.endpoint(retries=0, concurrency=1))
    assert len(refused) < 12


def test_a_stretch_of_prompts_that_are_refused_stops_nothing(api):
    api.answer = lambda body: error(400, "Too long.") if prompt_of(body) in PROMPTS[:30] else "fine"
    assert draw(api.endpoint()).outputs == 30 * [None] + 10 * ["fine"]


def test_a_server_that_is_not_there_or_lacks_the_model_says_so(api):
    api.guard = lambda body: HANG_UP
    with pytest.raises(EvalcoreError, match=r"does not answer for 'm': no connection.*Check that it runs"):
        draw(api.endpoint(retries=0))
    api.guard = lambda body: error(404, "No such model.")
    with pytest.raises(EvalcoreError, match=r"No such model\)\. It serves m\."):
        draw(api.endpoint("other"))


def test_nothing_is_asked_twice_unless_the_cache_is_off(api):
    first = draw(api.endpoint(), ["a"], samples=2)
    assert draw(api.endpoint(), ["b", "a"], samples=3).outputs[3:5] == first.outputs
    assert len(api.asked) == len({body["seed"] for body in api.asked}) == 6
    for other in ({"seed": 1}, {"temperature": 0.5}, {"system_prompt": "Be brief."}, {"stop": "x"}):
        draw(api.endpoint(), ["a"], **other)
    draw(api.endpoint(cache=False), ["a"])
    draw(api.endpoint(extra_body={"reasoning_effort": "low"}), ["a"])
    assert len(api.asked) == 12


@pytest.mark.parametrize(("ending", "seconds_between_saves"), [(signal.SIGINT, 1000), (signal.SIGKILL, 0)])
def test_ctrl_c_or_a_kill_does_not_wait_for_the_server_and_the_run_resumes(
    api, ending, seconds_between_saves
):
    stuck, release = threading.Event(), threading.Event()

    def answer(body):
        if len(api.asked) > 5:
            stuck.set()
            release.wait(300)
        return "before"

    api.answer = answer
    script = f"""
import signal, sys, evalcore as ec
from evalcore.models.served.endpoint import Endpoint
from evalcore.models import cache
cache.SECONDS_BETWEEN_SAVES = {seconds_between_saves}
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.modules["torch"] = sys.modules["transformers"] = None
ec.draw_samples(Endpoint("m", base_url={api.url!r}, concurrency=1), {PROMPTS}, samples=1)
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            assert stuck.wait(120)
            process.send_signal(ending)
            process.wait(120)
        finally:
            release.set()
            process.kill()
    api.answer = lambda body: "after"
    assert draw(api.endpoint()).outputs == 5 * ["before"] + 35 * ["after"]


SECRETS = ["k3y-0f-the-t3am", "pa55word", "pathtoken", "querytoken"]


def test_neither_the_key_nor_the_address_is_stored_or_told(api, monkeypatch, tmp_path, tracking_uri):
    monkeypatch.setenv("MY_LLM", SECRETS[0])
    place = api.url.split("/")[2]
    url = f"http://{place}/pathtoken/v1?code=querytoken"
    echo = f"Bad request to {url} at {place} by {SECRETS[0]} (k3y***3am), pathtoken, querytoken"
    api.answer = lambda body: error(400, echo) if prompt_of(body) == "bad" else "fine"
    monkeypatch.setattr(sys, "argv", ["evalcore", "--base-url", url, f"--judge-url={url}"])
    endpoint = api.endpoint(base_url=url, api_key_env="MY_LLM")
    samples = draw(endpoint, ["good", "bad"])
    assert api.keys == {f"Bearer {SECRETS[0]}"}
    assert api.paths == {"/pathtoken/v1/chat/completions?code=querytoken"}
    ec.log(ec.behaviour_rate(ec.checks.contains(samples, "fine")), tracking_uri=tracking_uri)

    told = [repr(endpoint), *samples.notes]
    for status in (400, 401, 500):
        api.guard = lambda body, status=status: error(status, f"{echo} pa55word")
        with pytest.raises(EvalcoreError) as caught:
            draw(api.endpoint(base_url=url.replace("//", "//ana:pa55word@"), api_key_env="MY_LLM"))
        told += [str(caught.value), *traceback.format_exception(caught.value, limit=0)]
    stored = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert "Bad request to" in samples.notes[0]
    for secret in (*SECRETS, place, "k3y"):
        assert not any(secret.encode() in content for content in (*stored, json.dumps(told).encode())), secret
    assert redact_arguments(sys.argv) == ["evalcore", "--base-url", "***", "--judge-url=***"]


def test_a_key_given_in_place_of_its_variable_is_not_repeated(api):
    with pytest.raises(EvalcoreError, match="variable named for the key is not set"):
        draw(api.endpoint(api_key_env="abc123secret"))
    with pytest.raises(EvalcoreError, match="MY_LLM_KEY is not set"):
        draw(api.endpoint(api_key_env="MY_LLM_KEY"))
    assert not api.keys


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"base_url": ""}, "must be an address"),
        ({"base_url": None}, "must be an address"),
        ({"base_url": "127.0.0.1:1/v1"}, "must be an address"),
        ({"base_url": "http://127.0.0.1:port/v1"}, "must be an address"),
        ({"concurrency": 0}, "concurrency"),
        ({"retries": -1}, "retries"),
        ({"timeout": float("nan")}, "timeout"),
        ({"price": 3}, "price"),
        ({"price": (1, -1)}, "price"),
        ({"extra_body": {"temperature": 2}}, "cannot set temperature"),
        ({"extra_body": {"auth": {"api_key": "x"}}}, "cannot hold api_key"),
        ({"extra_body": {"a": object()}}, "JSON object"),
    ],
)
def test_bad_options_are_refused_before_anything_is_contacted(api, options, told):
    with pytest.raises(EvalcoreError, match=told):
        Endpoint("m", **{"base_url": api.url, **options})
    assert not api.paths
