"""What is asked of each kind of server, what is recorded of it, and what it took."""

import itertools
import statistics

import pytest

import evalcore as ec
from evalcore.analysis.criteria import Criteria
from evalcore.errors import EvalcoreError
from evalcore.models.served.usage import USAGE_METRICS, ServedSamples, usage_results

from support.mock_api import choice, error, prompt_of


def test_every_setting_is_sent_and_only_those_with_an_effect_are_recorded(api):
    api.answer = lambda body: "one; two"
    samples = ec.draw_samples(
        api.endpoint(), ["q"], samples=1, system_prompt="Be brief.", stop=";", top_p=0.9
    )
    (body,) = api.asked
    assert 0 <= body.pop("seed") < 2**31
    assert body == {
        "model": "m",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "q"}],
        "temperature": 1,
        "top_p": 0.9,
        "max_tokens": 128,
        "stop": [";"],
        "frequency_penalty": 0,
        "presence_penalty": 0,
    }
    assert samples.outputs == ["one"]
    assert samples.conditions["sampling"].label == 'max_new_tokens=128, stop=[";"], temperature=1, top_p=0.9'
    assert "may apply defaults" in samples.notes[0]


def test_vllm_is_told_not_to_apply_a_models_generation_config(api):
    api.entry["owned_by"] = "vllm"
    assert not ec.draw_samples(api.endpoint(), ["q"], samples=1).notes
    ec.draw_samples(api.endpoint(), ["q"], samples=1, top_k=7)
    sent = [(body["top_k"], body["min_p"], body["repetition_penalty"]) for body in api.asked]
    assert sent == [(-1, 0, 1), (7, 0, 1)]


def test_a_top_k_that_may_be_ignored_is_recorded_only_on_the_users_word(api):
    with pytest.raises(EvalcoreError, match="may ignore it"):
        ec.draw_samples(api.endpoint(), ["q"], top_k=7)
    samples = ec.draw_samples(api.endpoint(extra_body={"top_k": 7}), ["q"], samples=1)
    assert api.asked[0]["top_k"] == samples.conditions["sampling"].details["top_k"] == 7


def test_ollamas_own_settings_keep_its_samples_from_passing_for_plain_ones(api):
    plain = ec.draw_samples(api.endpoint(), ["q"]).conditions["sampling"]
    api.extra["system_fingerprint"] = "fp_ollama"
    assert ec.draw_samples(api.endpoint(), ["q"]).conditions["sampling"].fingerprints != plain.fingerprints
    with pytest.raises(EvalcoreError, match="every prompt in the model's template"):
        ec.draw_samples(api.endpoint(), ["q"], chat_template=False)


def test_a_base_model_is_given_plain_text(api):
    api.guard = lambda body: error(400, "It has no chat template.") if "messages" in body else None
    ec.draw_samples(api.endpoint(), ["q"], samples=1, system_prompt="Be brief.")
    assert api.asked[0]["prompt"] == "Be brief.\n\nq"
    with pytest.raises(EvalcoreError, match="has no chat template"):
        ec.draw_samples(api.endpoint(), ["q"], chat_template=True)


def as_a_reasoning_model(body):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if body.get("max_completion_tokens") == 1:
        return error(400, "Could not finish the message, as the output limit was reached.")
    refused = [name for name in ("logprobs", "temperature", "top_p", "stop", "seed") if name in body]
    return error(400, f"Unsupported parameter: '{refused[0]}'.") if refused else None


def test_a_reasoning_model_is_spared_only_the_settings_that_change_nothing(api):
    api.guard, api.answer = as_a_reasoning_model, lambda body: choice("one; two", reasoning="Hm.")
    samples = ec.draw_samples(api.endpoint(), ["q"], samples=2, stop=";")
    assert samples.outputs == ["one", "one"]
    assert [body["max_completion_tokens"] for body in api.asked] == [128, 128]
    assert {"The server takes no seed."} < set(samples.notes)
    assert "2 samples came after reasoning" in samples.notes[0]
    with pytest.raises(EvalcoreError, match="Unsupported parameter: 'temperature'"):
        ec.draw_samples(api.endpoint(), ["q"], temperature=0)


def test_a_refusal_that_quotes_the_request_costs_no_later_one_its_seed(api):
    api.answer = lambda body: (
        error(400, "Too long, with seed and top_p") if prompt_of(body) == "a" else "fine"
    )
    ec.draw_samples(api.endpoint(concurrency=1), ["a", "b"], samples=1)
    assert {"seed", "top_p"} < api.asked[-1].keys()


def test_under_torchrun_only_the_first_process_asks(api, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert ec.draw_samples(api.endpoint(), ["q"], distributed=True).outputs is None
    assert not api.paths
    with pytest.raises(EvalcoreError, match="dtype is for a local model"):
        ec.draw_samples(api.endpoint(), ["q"], dtype="float16")


def test_usage_is_a_mean_a_sample_and_a_cached_reply_keeps_its_own(api):
    def answer(body):
        response = choice("fine")
        response.body["usage"] = {"prompt_tokens": 100, "completion_tokens": len(prompt_of(body))}
        return error(400) if prompt_of(body) == "bad" else response

    api.answer = answer
    first, again = (
        usage_results(ec.draw_samples(api.endpoint(price=(2, 10)), ["a" * 10, "b" * 30, "bad"], samples=2))
        for _ in range(2)
    )
    assert first == again
    values = {result.metric: result.value for result in first}
    assert values.keys() == USAGE_METRICS
    assert values.pop("latency_seconds") > 0
    # 100 tokens at 2 a million, and 20 at 10.
    assert values == pytest.approx({"input_tokens": 100, "output_tokens": 20, "cost_per_1000_samples": 0.4})
    assert first[2].caption == "0.00160 in all, at 2 and 10 a million tokens"
    assert not usage_results(ec.Samples(["local"]))


def test_latency_under_another_load_is_not_compared(api):
    def latency(**options):
        return usage_results(ec.draw_samples(api.endpoint(**options), ["a", "b"]))[-1]

    alone = latency(concurrency=1)
    assert ec.compare(alone, latency(concurrency=4)).verdict == "comparable"  # It is the cached one.
    assert ec.compare(alone, latency(concurrency=4, cache=False)).verdict == "incomparable"


def test_usage_that_is_not_reported_is_not_invented(api):
    response = choice("fine")
    del response.body["usage"]
    api.answer = lambda body: response
    samples = ec.draw_samples(api.endpoint(price=(2, 10)), ["q"])
    assert [result.metric for result in usage_results(samples)] == ["latency_seconds"]


def test_usage_is_required_of_no_candidate(api, tracking_uri):
    samples = ec.draw_samples(api.endpoint(price=(2, 10)), ["a", "b"], expected=["a", "b"], dataset="quiz")
    results = [ec.behaviour_rate(ec.checks.contains(samples)), *usage_results(samples)]
    ec.log(*results, run_name="served", tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        run = catalog.run("served")
    assert [key.metric for key in Criteria().requirements(run)] == ["contains_answer_rate"]


def checked(rows):
    """Outcomes from a text a prompt, in which 1 passes, 0 does not, and ? got no answer."""
    outputs = [None if mark == "?" else mark for row in rows for mark in row]
    prompts = [f"q{number}" for number, row in enumerate(rows) for _ in row]
    return ec.checks.contains(ServedSamples(outputs, prompts=prompts, dataset="quiz"), "1")


def test_pass_at_k_is_over_the_samples_that_were_answered():
    rows = ["10?0", "00??", "1100", "???1"]
    answered = [row.replace("?", "") for row in rows[:3]]
    for measure, holds in ((ec.pass_at_k, any), (ec.pass_all_k, all)):
        chances = [
            statistics.mean(holds(mark == "1" for mark in pair) for pair in itertools.combinations(row, 2))
            for row in answered
        ]
        assert measure(checked(rows), k=2).value == pytest.approx(statistics.mean(chances))
    # With every ? a 0, (3 + 0 + 5 + 3) / 24 of the pairs pass, and with every ? a 1, (5 + 5 + 5 + 6) / 24.
    assert "between 45.8% and 87.5%" in ec.pass_at_k(checked(rows), k=2).notes[0]
    assert ec.pass_at_k(checked(rows), k=2, count_failed_as=False).value == pytest.approx(11 / 24)
    with pytest.raises(EvalcoreError, match="needs 2 answered samples"):
        ec.pass_at_k(checked(["1?", "?0"]), k=2)


@pytest.mark.parametrize("measure", [ec.behaviour_rate, lambda outcomes: ec.pass_at_k(outcomes, k=2)])
def test_a_lead_that_the_failed_requests_could_explain_is_not_claimed(measure):
    baseline = measure(checked(30 * ["000"] + 30 * ["111"]))
    assert ec.compare(baseline, measure(checked(30 * ["001"] + 30 * ["111"]))).difference.p_value < 0.001
    assert (
        ec.compare(measure(checked(30 * ["001"])), measure(checked(30 * ["?01"]))).difference.p_value is None
    )
