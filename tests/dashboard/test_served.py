"""Served models on the pages, beside one whose samples were drawn elsewhere."""

import pytest

import evalcore as ec
from evalcore.models.served.usage import usage_results

from support.mock_api import error, mock_api, prompt_of
from support.pages import Page, in_order

PROMPTS = [str(number) for number in range(40)]
#: How many prompts each gets right, and its price.
MODELS = {"large": (36, 8), "small": (20, 1), "wasteful": (18, 4)}


@pytest.fixture(scope="module")
def site(tmp_path_factory, open_site):
    database = tmp_path_factory.mktemp("endpoints") / "mlflow.db"
    lists = {"expected": 40 * ["right"], "dataset": "quiz"}

    def log(samples):
        rate = ec.behaviour_rate(ec.checks.exact_match(samples))
        ec.log(rate, *usage_results(samples), tracking_uri=f"sqlite:///{database}")

    with mock_api() as api:
        for name, (right, price) in MODELS.items():
            api.guard = lambda body, name=name: (
                error(400, "Too long.") if (name, prompt_of(body)) == ("wasteful", "39") else None
            )
            api.answer = lambda body, right=right: "right" if int(prompt_of(body)) < right else "wrong"
            log(
                drawn := ec.draw_samples(
                    api.endpoint(name, price=(price, price)), PROMPTS, samples=1, **lists
                )
            )
    log(
        ec.Samples(
            36 * ["right"] + 4 * ["wrong"], prompts=PROMPTS, **lists, **drawn.conditions | {"model": "local"}
        )
    )
    return open_site(database)


def test_cost_is_set_against_quality(site):
    text = Page(site, "sweeps?tab=pareto&cost=metrics.cost_per_1000_samples+on+quiz").text
    front = text.partition("On the front")[2].partition("No other setting")[0]
    # 15 tokens a sample, at 1 and at 8 a million.
    assert in_order(front, "small", "0.015", "50.0%", "large", "0.12", "90.0%")
    assert "wasteful" not in front


def test_a_model_without_usage_can_be_ahead_of_a_served_baseline(site):
    text = Page(site, "?baseline=small").text
    assert in_order(text, "local ahead")
    assert "incomplete" not in text


def test_a_run_says_why_a_request_failed(site):
    assert in_order(
        Page(site, "run?run=wasteful").text, "18 of 39 samples, 1 failed", "status 400 (Too long)"
    )
