"""The Curves page, and what a run's page says of params, curves and relatives."""

import html
import math
import re
from dataclasses import replace

import numpy as np
import pytest
from mlflow.entities import Metric
from playwright.sync_api import expect

import evalcore as ec

from support import stores
from support.browser import dashboard, settled
from support.pages import Page, in_order

STEPS = (10, 20, 30, 40)
CONFIG = {f"option_{number}": "off" for number in range(30)}


def train(client, experiment, name, params, tags=None, **curves):
    run_id = stores.plain_run(client, name, {}, params=params, tags=tags, experiment=experiment)
    started = client.get_run(run_id).info.start_time
    points = [
        Metric(key, value, started + 1000 * step, step)
        for key, values in curves.items()
        for step, value in (values.items() if isinstance(values, dict) else zip(STEPS, values, strict=False))
    ]
    for start in range(0, len(points), 1000):
        client.log_batch(run_id, metrics=points[start : start + 1000])
    return run_id


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    database = tmp_path_factory.mktemp("curves") / "mlflow.db"
    client, ids = stores.client_of(database), {}
    noisy = client.create_experiment("noisy")
    loss = dict.fromkeys(range(1, 2001), 2.0) | {777: 9.0, 1200: math.nan, 1500: math.inf}
    train(client, noisy, "long", {}, loss=loss)
    examples = {"prompt_ids": list("abcdefghij"), "behaviour": "correct", "dataset": "sums"}
    results = [
        replace(ec.behaviour_rate(np.arange(10) < right, **examples), step=step)
        for step, right in {1: 5, 2: 9, 3: 7}.items()
    ]
    ids["own"] = ec.log(results, experiment="own", tracking_uri=database)
    for result in results:
        ec.log(result, model="net", experiment="jobs", tracking_uri=database)
    ec.log(replace(results[0], step=None), model="stepless", experiment="jobs", tracking_uri=database)
    lm = client.create_experiment("lm")
    ids["sweep"] = train(client, lm, "sweep", {})
    ids["model"] = client.create_logged_model(lm, name="weights", source_run_id=ids["sweep"]).model_id
    logs = {"learning_rate": [4, 3, 2, 1], "train_loss": {40: 3}}
    for name, lr, seed, tokenizer, losses in (
        ("a0", 0.1, 0, "gpt2", [5, 2, 3, 4]),
        ("a1", 0.1, 1, "gpt2", [7, 4, 5]),
        ("<b>b", 0.2, 0, "gpt2", [6, 5, 4, 3.5]),
        ("other", 0.3, 0, "llama", [1, 1, 1, 1]),
    ):
        params = {"lr": lr, "seed": seed, "tokenizer": tokenizer, **CONFIG}
        seen = {"num_input_tokens_seen": [100, 200, 300, 400]} if name != "other" else {}
        tags = {"mlflow.parentRunId": ids["sweep"], "owner": "vision"}
        ids[name] = train(client, lm, name, params, tags, loss=losses, eval_loss=losses, **logs, **seen)
    return database, ids


@pytest.fixture(scope="module")
def site(store, open_site):
    return open_site(store[0])


def test_it_opens_on_the_training_loss_and_the_eval_with_seeds_as_one(site):
    page = Page(site, "curves?experiment=lm")
    assert page.app.multiselect(key="curves/metric").value == ["loss", "eval_loss"]
    assert page.lines(1)["lr=0.1"] == ([10, 20, 30], [6, 3, 4])
    assert in_order(page.text, "eval_loss", "Lowest: 3.000 , lr=0.1, at step 20", "goes on to 40", "too good")
    assert "<b>b" not in page.html


def test_another_tokenizer_greys_a_loss_and_never_a_learning_rate(site):
    for metric, verdicts in {
        "loss": ["unverified", "unverified", "incomparable"],
        "eval_loss": ["unverified", "unverified", "incomparable"],
        "learning_rate": ["comparable"] * 3,
    }.items():
        page = Page(site, f"curves?experiment=lm&metric={metric}")
        assert re.findall(r'data-verdict="(\w+)"', page.html) == verdicts
        is_loss = metric != "learning_rate"
        assert in_order(page.text, "tokenizer differs", "gpt2; here: llama") == is_loss
        assert any(link.startswith("./declare?run=") for link in page.links) == is_loss


def test_the_best_checkpoint_of_seeds_leads_to_its_comparison(site, store):
    link = next(link for link in Page(site, "curves?experiment=lm").links if link.startswith("./compare"))
    assert f"run={store[1]['a0']}@20%2B{store[1]['a1'][:8]}@20" in link
    page = Page(site, link)
    assert "notice caution" not in page.html
    assert in_order(page.text, "3.5", "3.0")


def test_it_says_which_runs_have_no_tokens(site):
    page = Page(site, "curves?experiment=lm&by=tokens&metric=loss")
    assert page.lines()["lr=0.2"][0] == [100, 200, 300, 400]
    assert in_order(page.text, "Not drawn", "tokens seen", ": other.")
    assert Page(site, "curves?run=a0&by=time").lines()["a0"][0] == [10, 20, 30, 40]


def test_a_spike_outlasts_thinning_and_nan_and_infinity_are_marked(site):
    lines = Page(site, "curves?experiment=noisy&smoothing=0").lines()
    x, y = lines["long"]
    assert len(x) < 600
    assert y[x.index(777)] == 9
    assert lines["not finite"][0] == [1200, 1500]


def test_evalcores_own_results_are_a_curve(site, store):
    page = Page(site, "curves?experiment=own")
    assert list(page.lines().values()) == [([1, 2, 3], [0.5, 0.9, 0.7])]
    assert f"./compare?run={store[1]['own']}@2&baseline={store[1]['own']}@3" in page.links


@pytest.mark.parametrize("link", ["curves?experiment=jobs", "curves?run=model:net"])
def test_a_models_eval_jobs_are_one_curve(site, link):
    page = Page(site, link)
    assert list(page.lines().values()) == [([1, 2, 3], [0.5, 0.9, 0.7])]
    assert "3 runs." in page.text


def test_a_link_keeps_its_view(site):
    page = Page(site, "curves?experiment=lm&where=lr<0.25&each-seed=1&from=20&scale=log&metric=loss")
    assert {name: x for name, (x, _) in page.lines().items()}["a1"] == [20, 30]
    copied = html.unescape(
        re.search(r"<a[^>]*data-copy[^>]*>", page.html)[0].split('href="')[1].split('"')[0]
    )
    assert "until=" in copied
    assert Page(site, copied).lines() == page.lines()
    assert len(page.lines()) == 3


def test_older_runs_are_counted_and_reachable(site, monkeypatch):
    monkeypatch.setattr("evalcore.dashboard.views.curves.USUAL_RUNS", 1)
    monkeypatch.setattr("evalcore.dashboard.views.curves.SPARE_RUNS", 0)
    page = Page(site, "curves?experiment=lm")
    assert "The latest 1 of 4 runs" in page.text
    assert len(Page(site, next(link for link in page.links if "runs=all" in link)).lines()) == 3


@pytest.mark.parametrize("bad", ["until=soon", "from=x", "metric=nope", "where=nope>1", "smoothing=2"])
def test_a_bad_link_gets_a_sentence(site, bad):
    page = Page(site, f"curves?experiment=lm&{bad}")
    assert "notice caution" in page.html
    assert "could not be drawn" not in page.text


def test_a_plain_run_opens_at_a_step_with_its_params_and_relatives(site, store):
    page = Page(site, "run?run=a0@20&search=option_29")
    assert in_order(
        page.text, "eval_loss ↓ 2.000", "training logs", "set it apart", "lr 0.1", "seed 0", "option_29"
    )
    assert "option_28" not in page.text
    assert in_order(page.text, "owner vision", "Parent sweep")
    assert page.app.selectbox(key="run/run").options == ["Latest", "40", "30", "20", "10"]
    assert f"./declare?run={store[1]['a0']}" in page.links
    assert page.lines()["a0"] == ([10, 20, 30, 40], [5, 2, 3, 4])
    assert in_order(Page(site, "run?run=sweep").text, "4 child runs", "a0", "weights", store[1]["model"])


def test_a_candidate_lists_its_runs_and_where_each_result_is_from(site):
    page = Page(site, "run?run=a0@20%2Ba1@20")
    assert in_order(page.text, "training logs", "Made of 2 runs", "a0@20 seed 0 finished", "a1@20 seed 1")
    assert in_order(page.text, "From a0@20 (seed 0: 2.000)", "a1@20 (seed 1: 4.000)")


def test_a_click_on_a_point_leads_to_its_comparison(page, store):
    with dashboard("ui", "--tracking-uri", store[0]) as address:
        page.goto(f"{address}/curves?run=a0&run=a1&metric=eval_loss")
        settled(page)
        box = page.locator(".js-plotly-plot .point").nth(2).bounding_box()
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, delay=100)
        page.get_by_role("status").get_by_role("link", name="Compare this checkpoint").click()
        expect(page).to_have_url(re.compile(f"/compare\\?run={store[1]['a0']}(@|%40)30"))
        page.goto("about:blank")
