"""One name may be several models, and one model must stay one."""

import pytest

import evalcore as ec
from evalcore.analysis.candidates import build_candidates
from evalcore.comparison.settings import same_setting
from evalcore.errors import EvalcoreError

from support.mock_api import HANG_UP, error, mock_api, prompt_of


def draw(endpoint, count=1):
    return ec.draw_samples(endpoint, [f"q{number}" for number in range(count)], samples=1)


@pytest.mark.parametrize(
    ("noise", "known_by"),
    [(0.0, "log-probabilities"), (0.05, "log-probabilities that vary"), (None, "greedy text")],
)
def test_other_weights_under_one_name_are_another_model_and_miss_the_cache(api, noise, known_by):
    api.noise, endpoint = noise, api.endpoint()
    first, identity = draw(endpoint), endpoint.identity
    assert first.conditions["model"].details["known_by"] == known_by
    assert {api.endpoint().identity for _ in range(5)} == {identity}

    api.weights = "second"
    second = draw(endpoint)
    assert second.outputs == ["second says q0"]
    assert endpoint.identity != identity
    assert not same_setting(first.conditions["model"], second.conditions["model"])

    api.weights = "first"
    assert draw(endpoint).outputs == ["first says q0"]
    assert (endpoint.identity, len(api.asked)) == (identity, 2)


@pytest.mark.parametrize("noise", [0.0, 0.05, None])
def test_another_machine_gives_the_same_fingerprint(api, noise, monkeypatch, tmp_path):
    api.noise = noise
    here = api.endpoint().setting
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "elsewhere"))
    assert api.endpoint().setting == here


@pytest.mark.parametrize(("noise", "is_same"), [(0.0, True), (None, False)])
def test_only_log_probabilities_show_that_two_servers_hold_one_model(api, noise, is_same):
    with mock_api() as other:
        api.noise = other.noise = noise
        assert (api.endpoint().identity == other.endpoint().identity) is is_same


@pytest.mark.parametrize("name", ["root", "created"])
def test_what_the_server_reports_tells_apart_models_that_answer_alike(api, name):
    api.noise, identities = None, set()
    for value in (1000, 1001):
        api.entry[name] = value
        identities.add(api.endpoint().identity)
    assert len(identities) == 2


def test_a_time_of_creation_that_is_only_the_time_of_asking_changes_nothing(api):
    api.noise, identities = None, set()
    for now in (5000, 6000):
        api.entry["created"] = api.extra["created"] = now
        identities.add(api.endpoint().identity)
    assert len(identities) == 1


def test_a_model_that_cannot_be_probed_is_known_by_the_name_that_its_alias_stands_for(api):
    api.guard = lambda body: next(
        (error(400, f"Unsupported: '{name}'") for name in ("logprobs", "temperature") if name in body), None
    )
    api.extra["model"] = "m-2026-01"
    before = api.endpoint().setting
    assert (before.details["known_by"], before.details["served_as"]) == ("name", "m-2026-01")
    api.extra["model"] = "m-2026-06"
    assert not same_setting(before, api.endpoint().setting)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_change_of_model_within_an_eval_is_an_error_and_leaves_nothing_in_the_cache(api, restarts):
    def answer(body):
        if len(api.asked) == 4:
            api.weights = "second"
            if restarts:
                return HANG_UP
        return f"{api.weights} says {prompt_of(body)}"

    api.answer = answer
    with pytest.raises(EvalcoreError, match="changed while it was being asked"):
        draw(api.endpoint(concurrency=1), 10)
    assert len(api.asked) == (5 if restarts else 10)
    api.weights = "first"
    assert all(output.startswith("first") for output in draw(api.endpoint(), 10).outputs)


def test_a_restart_with_the_same_model_loses_nothing(api):
    api.answer = lambda body: error(503, "Loading model") if len(api.asked) == 4 else "fine"
    assert draw(api.endpoint(concurrency=1), 10).outputs == 10 * ["fine"]
    draw(api.endpoint(), 10)
    assert len(api.asked) == 11


def test_evals_of_one_served_model_are_one_candidate_and_those_of_another_are_not(api, tracking_uri):
    names = {"a": ("first", "quiz"), "b": ("first", "exam"), "c": ("second", "test")}
    for name, (api.weights, dataset) in names.items():
        samples = ec.draw_samples(api.endpoint(), [dataset], samples=1, dataset=dataset)
        rate = ec.behaviour_rate(ec.checks.contains(samples, "first"))
        ec.log(rate, run_name=name, tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        found = build_candidates([catalog.run(name) for name in names])
    datasets = [sorted(result.dataset for result in each.results) for each in found]
    assert sorted(datasets) == [["exam", "quiz"], ["test"]]
