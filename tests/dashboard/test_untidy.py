"""The pages agree, and name the right setting, on what training really leaves in a store."""

import functools
import math
import re

import pytest
from mlflow.entities import Metric

import evalcore as ec

from support import stores
from support.pages import Page, in_order

NAN = math.nan


def log_training(client, experiment, params, status="FINISHED", tags=None, **curves):
    """A curve is its values at steps 1, 2 and so on, or pairs of a step and a value in their order."""
    found = client.get_experiment_by_name(experiment)
    place = found.experiment_id if found else client.create_experiment(experiment)
    name = "-".join(map(str, params.values()))
    run_id = stores.plain_run(client, name, {}, params=params, tags=tags, experiment=place)
    points = [
        Metric(key, value, order, step)
        for key, values in curves.items()
        for order, each in enumerate(values, 1)
        for step, value in [each if isinstance(each, tuple) else (order, each)]
    ]
    client.log_batch(run_id, metrics=points)
    client.update_run(run_id, status)


def log_sweeps(train):
    for end, accuracy in {2: 0.9, 3: 0.8, 4: 0.6}.items():
        train("repeats", {"lr": 0.1}, val_acc=[accuracy] * end)
    train("repeats", {"lr": 0.2}, val_acc=[0.7] * 4)

    for seed, (loss, accuracy) in enumerate([(NAN, 0.1), (1, 0.84), (1, 0.86)]):
        train("diverged", {"lr": 0.1, "seed": seed}, val_loss=[2, loss], val_acc=[0.4, accuracy])
        rare = {"val_precision": [0.5, 0.5 if seed else NAN]}
        train("diverged", {"lr": 0.2, "seed": seed}, val_loss=[2, 1], val_acc=[0.4, 0.7 + seed / 10], **rare)

    for seed in range(2):
        train("unfinished", {"lr": 0.1, "seed": seed}, val_acc=[0.5, 0.6, 0.8, 0.9])
        train("unfinished", {"lr": 0.2, "seed": seed}, val_acc=[0.4, 0.5, 0.7, 0.8])
    train("unfinished", {"lr": 0.1, "seed": 2}, "RUNNING", val_acc=[0.5, 0.6, 0.7])
    train("unfinished", {"lr": 0.2, "seed": 2}, val_acc=[0.4])
    train("pruned", {"lr": 0.00023860907034051903}, val_loss=[3, 1, 2], **{"samples/sec": [10]})
    train("pruned", {"lr": 0.2}, "RUNNING", val_loss=[3, 2, 2.5], **{"samples/sec": [50]})
    train("pruned", {"lr": 0.3}, "RUNNING", val_loss=[3, 1.5], **{"samples/sec": [60]})
    train("pruned", {"lr": 0.4}, tags={"state": "PRUNED"}, val_loss=[3, 1.2], **{"samples/sec": [70]})

    for fold in range(3):
        for lr in (0.1, 0.2):
            train("folds", {"lr": lr, "fold": fold}, val_loss=[5, 1 + fold + lr])

    for seed in range(2):
        train("resumed", {"model": "net", "seed": seed}, "KILLED", val_acc=[0.5])
        train("resumed", {"model": "net", "seed": seed}, val_acc=[(2, 0.8)])
        for lr in (0.1, 0.2):
            train("stopped", {"lr": lr, "seed": seed}, val_acc=[lr + seed / 10] * (3 + seed))
    train("back", {}, val_loss=[3, 2, 9, NAN, (2, 1.9), (3, 1.5), (4, 1)], **{"lr-AdamW": [4, 3, 2, 1]})


@pytest.fixture(scope="module")
def site(tmp_path_factory, open_site):
    database = tmp_path_factory.mktemp("untidy") / "mlflow.db"
    client = stores.client_of(database)

    train = functools.partial(log_training, client)
    log_sweeps(train)
    for model, lr, right in (("ant", 0.1, 8), ("bee", 0.2, 6), ("cat", 0.3, 4)):
        train("jobs", {"model_name": model, "lr": lr}, loss=[2, 1], train_runtime=[right])
        for step in (1, 2):
            for dataset in ("caps", "sums"):
                outcomes = [number < right + step - 2 for number in range(10)]
                ids = [f"{dataset}{number}" for number in range(10)]
                result = ec.behaviour_rate(outcomes, prompt_ids=ids, behaviour="correct", dataset=dataset)
                ec.log(result, model=model, step=step, experiment="jobs", tracking_uri=database)
    return open_site(database)


def test_repeats_with_no_seed_are_all_in_a_sweep(site):
    page = Page(site, "sweeps?experiment=repeats")
    assert in_order(page.text, "lr=0.1 has the best value: 90.0%", "0.1 90.0% 80.0% 3")


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("sweeps?metric=val_acc&", ["lr=0.1 has the best value: 85.0", "seed 0 diverged, and is left out"]),
        ("leaderboard?metric=val_acc&", ["seed 0 diverged, and is left out 85.0", "80.0"]),
        ("curves?metric=val_acc&", ["Highest: 85.0% , lr=0.1", "3 seeds 80.0%", "diverged"]),
        ("compare?", ["seed 0 diverged, and is left out", "85.0", "is left out of val_precision", "80.0"]),
    ],
)
def test_a_nan_loss_takes_a_seed_out_of_every_mean_and_another_nan_out_of_its_own(site, path, shown):
    assert in_order(Page(site, f"{path}experiment=diverged").text, *shown)


def test_a_seed_counts_at_a_step_before_it_diverged(site):
    runs = site.catalog.runs(experiment="diverged", where="lr = 0.1").run_id
    assert "(3 seeds)" in site.catalog.run("+".join(f"{run_id}@1" for run_id in runs)).name


def test_a_seed_that_is_running_or_short_cuts_no_mean_short(site):
    text = Page(site, "curves?experiment=unfinished").text
    assert in_order(text, "Highest: 90.0% , lr=0.1, at step 4", "lr=0.2 2 seeds 80.0% at 4")
    assert text.count("behind its other seeds") == 2


def test_trials_that_did_not_get_as_far_are_not_ranked(site):
    page = Page(site, "sweeps?experiment=pruned&tab=pareto")
    assert in_order(page.text, "lr=0.0002386 has the best value: 2.000", "pruned: 1 setting")
    assert "still running: 1 setting" in page.text
    front = page.text.partition("On the front")[2].partition("No other")[0]
    assert re.findall(r"lr=(\S+)", front) == ["0.2", "0.0002386"]
    assert "lr=0.0002386, at step 2" in Page(site, "curves?experiment=pruned").text


def test_folds_are_never_ranked_against_each_other(site):
    text = Page(site, "sweeps?experiment=folds").text
    assert in_order(text, "lr=0.1 has the best value: 1.100", "left out for the fold: 4 settings")
    assert "lowest that was tried" not in text
    assert "fold differs" in Page(site, "compare?experiment=folds").text


def test_a_seed_that_was_resumed_is_not_said_to_be_left_out(site):
    text = Page(site, "leaderboard?experiment=resumed").text
    assert re.search(r"\(2 seeds\).* run \w{8} of seed 0 was killed", text)


def test_the_links_of_seeds_that_stopped_early_open(site):
    links = Page(site, "sweeps?experiment=stopped").links
    for start, shown in {"./run?": ["25.0"], "./compare?": ["25.0", "15.0"]}.items():
        page = Page(site, next(link for link in links if link.startswith(start)))
        assert "not one candidate" not in page.text
        assert in_order(page.text, "(2 seeds)", *shown)


def test_an_eval_job_takes_its_params_and_cost_from_the_training_run(site):
    assert "lr=0.1 has the best value" in Page(site, "sweeps?experiment=jobs").text
    text = Page(site, "sweeps?experiment=jobs&where=lr>0.15&tab=pareto").text
    assert in_order(text, "lr=0.2 has the best value", "On the front", "lr=0.3", "4.000", "lr=0.2 6.000")


def test_jobs_for_two_datasets_get_a_plot_each_with_every_step(site):
    text = Page(site, "curves?experiment=jobs&metric=correct_rate").text
    assert in_order(text, "Correct rate on caps", "Highest: 80.0%", "Correct rate on sums", "Highest: 80.0%")
    assert "not comparable" not in text
    assert [0.7, 0.8] in [y for _, y in Page(site, "run?run=model:ant").lines().values()]


def test_a_run_that_went_back_is_drawn_as_it_was_last_logged(site):
    lines = Page(site, "curves?experiment=back&metric=val_loss").lines()
    assert ([1, 2, 3, 4], [3, 1.9, 1.5, 1]) in lines.values()
    page = Page(site, "curves?experiment=back&metric=lr-AdamW")
    assert [y for _, y in page.lines().values()] == [[4, 3, 2, 1]]
