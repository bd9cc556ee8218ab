import math
import time
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow.entities import Metric

import evalcore as ec
from evalcore.catalog import FullCatalog
from evalcore.catalog.sources.database import SqliteSource
from evalcore.tracking import reviews

from support.stores import client_of, plain_run, rate


def training_run(name, keys=("loss", "eval_loss"), *, steps=3, uri=None):
    client = client_of(uri)
    run_id = plain_run(client, name, {})
    client.log_batch(run_id, [Metric(key, 1 / n, n, n) for key in keys for n in range(1, steps + 1)])
    return run_id


@pytest.fixture
def reads(monkeypatch):
    """The key of each history that is read from the store."""
    keys, history = [], SqliteSource.history
    monkeypatch.setattr(SqliteSource, "history", lambda self, m: keys.append(m.key) or history(self, m))
    return keys


def test_only_the_histories_that_are_asked_for_are_read(reads):
    run_id, _ = training_run("a"), training_run("b")
    catalog = FullCatalog()
    catalog.run("a"), catalog.sql("FROM results"), catalog.sql("DESCRIBE history")
    assert reads == []

    found = catalog.sql("SELECT sum(step) FROM history WHERE run_name = 'a' AND metric = ?", ["loss"])
    assert (found.iloc[0, 0], reads) == (6, ["loss"])

    for _ in range(2):
        catalog.curves([run_id], ["eval_loss"])
        catalog.refresh()
    assert reads == ["loss", "eval_loss"]


def test_histories_that_are_read_together_stay_with_their_runs():
    ids = [training_run(str(steps), steps=steps) for steps in (3, 1, 2)]
    catalog = FullCatalog()
    curves = catalog.curves(ids[::-1][:2], ["loss"])
    assert [curve.values.tolist() for curve in curves] == [[1, 0.5], [1]]
    counts = catalog.sql("SELECT run_name, count(*) FROM history GROUP BY ALL ORDER BY ALL")
    assert counts.to_numpy().tolist() == [["1", 2], ["2", 4], ["3", 6]]


def test_the_least_recently_used_history_makes_room(reads, monkeypatch):
    monkeypatch.setattr("evalcore.catalog.history.MAX_CACHED_BYTES", 20_000)  # two of these, and not three
    run_id, catalog = training_run("a", "xyz", steps=200), FullCatalog()
    for key in "xyxzxy":
        assert len(catalog.curves([run_id], [key])[0].values) == 200
    assert "".join(reads) == "xyzy"


def test_a_thorough_refresh_finds_a_value_added_in_the_middle_of_a_finished_run():
    run_id, catalog = training_run("a"), FullCatalog()
    catalog.curves([run_id], ["loss"])
    client_of(None).log_metric(run_id, "loss", 7, step=2)
    catalog.refresh(thorough=True)
    assert catalog.run("a@2").result("loss").value == 7


def test_what_was_read_outlasts_an_outage(monkeypatch):
    run_id, catalog = training_run("a"), FullCatalog()
    catalog.curves([run_id], ["loss"])
    monkeypatch.setattr(SqliteSource, "history", lambda *_: 1 / 0)
    assert catalog.curves([run_id], ["loss"])[0].steps.tolist() == [1, 2, 3]
    with pytest.raises(ec.StoreUnavailableError):
        catalog.curves([run_id], ["eval_loss"])
    with pytest.raises(ec.EvalcoreError, match="cannot be used"):
        catalog.sql("FROM history")


def test_a_baseline_pinned_at_a_step_has_its_plain_values_there():
    reviews.pin_baseline("Default", f"{training_run('a')}@2")
    assert ec.Catalog().baseline("Default").result("eval_loss").value == 0.5


def test_our_own_results_at_steps_make_a_curve():
    before = time.time() * 1000 - 1
    results = [replace(rate(events), step=step) for step, events in ((20, 5), (10, 1))]
    run_id = ec.log(*results, replace(rate(dataset="once"), step=1), rate(dataset="final"))
    training_run("plain")
    catalog = FullCatalog()

    (curve,) = catalog.curves([run_id], [results[0].key])

    assert (curve.steps.tolist(), curve.values.tolist()) == ([10, 20], [0.1, 0.5])
    assert (curve.low.tolist(), curve.last.step) == ([results[1].low, results[0].low], 20)
    assert before <= curve.times.min() <= time.time() * 1000
    series = catalog.series()
    assert series[series["has_curve"]][["dataset", "metric", "training_log"]].to_numpy().tolist() == [
        ["probes", "refusal_rate", False],
        ["unnamed", "eval_loss", False],
        ["unnamed", "loss", True],
    ]


def test_a_long_history_in_a_folder_gives_its_last_value(mlruns):
    run_id = training_run("a", ["loss"], steps=2, uri=mlruns)
    file = Path("mlruns/0", run_id, "metrics/loss")
    file.write_text("".join(f"{n} {n / 2} {n}\n" for n in range(5000)))
    assert ec.Catalog(mlruns).run("a").result("loss").value == 2499.5
    file.write_text(f"1 {math.pi} 9000\n{file.read_text()}5000 0.0 3\n")
    assert ec.Catalog(mlruns).run("a").result("loss").value == math.pi


def test_runs_that_keep_changing_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("evalcore.catalog.index.MIN_DELETED_TO_COMPACT", 2)
    run_id, catalog, client = training_run("a"), ec.Catalog(), client_of(None)
    for step in range(4, 10):
        client.log_metric(run_id, "loss", 0, step=step)
        catalog.refresh()
        assert catalog.sql("SELECT max(step) FROM history").iloc[0, 0] == step
    assert catalog.sql("SELECT max(rowid) FROM cache.stored").iloc[0, 0] <= 2
    assert catalog.run("a").result("loss").step == 9
