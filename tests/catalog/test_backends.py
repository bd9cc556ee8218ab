"""One suite for every kind of store. It is one file so that parallel runs start each server once."""

import itertools
import math
import random
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from mlflow.entities import Metric
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from pandas.testing import assert_frame_equal

import evalcore as ec
from evalcore.analysis.table import compare_runs
from evalcore.catalog.catalog import FullCatalog
from evalcore.catalog.index import Index
from evalcore.catalog.sources import server as server_source
from evalcore.catalog.sources import source_for
from evalcore.catalog.sources.database import SqliteSource
from evalcore.run import Run
from evalcore.tracking import ledger, log_run, reviews
from evalcore.tracking.backend import address
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import answered, using_mlflow, write_seconds
from evalcore.tracking.format.documents import BASELINE_TAG
from evalcore.tracking.logging import rename_runs
from evalcore.tracking.writing import Writer

from support.stores import PASSWORD, USER, Relay, client_of, eventually, plain_run, postgres_uri, rate


def test_a_result_comes_back_whole(store):
    long_prompt = "Answer in «French» 🙂. " * 1000  # Far past what one tag or param holds.
    result = rate(dataset="pass@1 / chrF++")
    run_id = ec.log(
        result, model="gpt2", step=7, seed=3, prompt=long_prompt, experiment="a/b é", tracking_uri=store
    )

    run = ec.Catalog(store).run(run_id)

    conditions = {"model": ec.Setting("gpt2"), "prompt": ec.Setting(long_prompt)}
    assert run.results == (replace(result, step=7, seed=3, conditions=conditions),)
    assert run.results[0].evidence.table().equals(result.evidence.table())
    assert (run.name, run.model, run.experiment, run.status) == ("gpt2", "gpt2", "a/b é", "FINISHED")


def test_numbers_that_are_not_finite_stay_so(store):
    values = {"a": math.nan, "b": math.inf, "c": -math.inf, "d": 0.0}
    ec.log([replace(rate(dataset=name), value=value) for name, value in values.items()], tracking_uri=store)
    plain_run(client_of(store), "plain", values)

    assert str(ec.Catalog(store).results()["value"].tolist()) == str([*values.values()] * 2)


def test_results_go_into_the_users_own_run(store, monkeypatch):
    import mlflow

    client = client_of(store)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    with mlflow.start_run(run_name="training") as active:
        mlflow.log_param("model", "theirs")
        mlflow.log_metric("loss", 2.5)
        ids = {ec.log(rate(events), model="ours", step=step) for step, events in ((1, 1), (2, 3), (2, 2))}
        assert mlflow.get_run(active.info.run_id).info.status == "RUNNING"

    assert ids == {active.info.run_id}
    rows = ec.Catalog(store).results()
    assert rows["metric"].tolist() == ["refusal_rate", "refusal_rate", "loss"]
    assert rows["value"].tolist() == [0.1, 0.2, 2.5]


def test_a_run_is_stored_once_for_its_origin_with_its_date_and_status(store):
    started = datetime(2023, 5, 1, 12, tzinfo=UTC)
    run = Run(name="old", results=(rate(),), started=started, status="FAILED", origin="file:it's 100%")

    run_id, is_new = log_run(run, tracking_uri=store, experiment="imports")

    assert is_new
    assert log_run(run, tracking_uri=store, experiment="elsewhere") == (run_id, False)
    assert log_run(replace(run, origin="file:it_s 100%"), tracking_uri=store)[1]
    stored = ec.Catalog(store).run(run_id)
    assert (stored.started, stored.status, stored.origin) == (started, "FAILED", run.origin)


def test_a_plain_runs_dataset_input_names_and_identifies_its_data(store):
    from mlflow.entities import Dataset, DatasetInput, InputTag

    def used(name, digest, context):
        return DatasetInput(Dataset(name, digest, "code", "{}"), [InputTag("mlflow.data.context", context)])

    client = client_of(store)
    for name in ("first", "second"):
        inputs = [used("val", name, "eval"), used("corpus", "c", "training")]
        client.log_inputs(plain_run(client, name, {"acc": 0.5}), inputs)

    first, second = (ec.Catalog(store).run(name).results[0] for name in ("first", "second"))

    assert first.dataset == second.dataset == "val"
    assert [reason.field for reason in ec.compare(first, second).reasons] == ["dataset"]


def test_a_run_keeps_its_params_tags_parent_and_histories(store):
    client = client_of(store)
    parent = plain_run(client, "sweep", {})
    tags = {"mlflow.parentRunId": parent, "owner": "ana", "api_key": "hunter2"}
    run_id = plain_run(client, "plain", {"final": 1}, params={"lr": 0.1}, tags=tags)
    logged = [(0, 4.0), (100, 9.0), (100, 3.0), (200, math.nan), (250, -math.inf), (300, 1.0)]
    client.log_batch(run_id, [Metric("val/loss", v, 1000 + n, step) for n, (step, v) in enumerate(logged)])
    catalog = FullCatalog(store)

    run, (curve,) = catalog.run("plain@100"), catalog.curves([parent, run_id], ["val/loss"])

    assert (run.params, run.tags, run.parent_id) == (
        {"lr": "0.1"},
        {"owner": "ana", "api_key": "***"},
        parent,
    )
    assert [(result.step, result.value) for result in run.shown().values()] == [(100, 3)]
    assert [catalog.run(name).result("val/loss").value for name in ("plain@0", "plain")] == [4, 1]
    with pytest.raises(ec.EvalcoreError, match="from 0 to 300, and the nearest is 100"):
        catalog.run("plain@120")
    assert str(list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))) == str(logged)
    assert curve.times.tolist() == list(range(1000, 1006))
    history = catalog.arrow("SELECT step, value FROM history WHERE metric = 'val/loss' ORDER BY time")
    assert str([tuple(row.values()) for row in history.to_pylist()]) == str(logged)
    joined = """SELECT p.number, t.value, parent_id FROM runs JOIN params p USING (run_id)
                JOIN tags t USING (run_id) WHERE t.key = 'owner'"""
    assert catalog.sql(joined).to_numpy().tolist() == [[0.1, "ana", parent]]


def test_a_running_runs_curve_follows_it(store):
    client = client_of(store)
    run_id, catalog = client.create_run("0").info.run_id, FullCatalog(store)
    for count, step in enumerate((5, 9, 7), 1):  # The last leaves MLflow's latest value as it was.
        client.log_metric(run_id, "loss", 1, step=step)
        catalog.refresh()
        assert len(catalog.curves([run_id], ["loss"])[0].steps) == count


def test_a_metric_is_of_the_dataset_and_the_model_that_mlflow_links_it_to(store):
    client = client_of(store)
    training, evaluation = plain_run(client, "training", {}), plain_run(client, "evaluation", {})
    one, two = (client.create_logged_model("0", "model", training).model_id for _ in range(2))

    def log(run_id, *points):
        client.log_batch(
            run_id,
            [
                Metric("acc", value, time, step, model, dataset, f"0000000{len(dataset)}")
                for time, (step, value, model, dataset) in enumerate(points, 1)
            ],
        )

    log(
        training,
        (1, 0.1, one, "val"),
        (1, 0.2, one, "test"),
        (2, 0.3, one, "val"),
        (2, math.nan, one, "test"),
    )
    log(evaluation, (0, 0.0, one, "val"), (0, 0.6, two, "val"))
    catalog = FullCatalog(store)

    def values(name):
        return {result.dataset: str(result.value) for result in catalog.run(name).shown().values()}

    assert (values("training"), values("training@1")) == (
        {"val": "0.3", "test": "nan"},
        {"val": "0.1", "test": "0.2"},
    )
    curves = {curve.key.dataset: str(curve.values.tolist()) for curve in catalog.curves([training], ["acc"])}
    assert curves == {"val": "[0.1, 0.3]", "test": "[0.2, nan]"}
    by_model = {r.conditions["model"].details["model_id"]: r for r in catalog.run("evaluation").results}
    assert (by_model[one].value, by_model[two].value) == (0, 0.6)
    assert (
        by_model[one].conditions == catalog.run("training").results[0].conditions != by_model[two].conditions
    )
    models = catalog.sql(
        "SELECT model_id, name, source_run_id FROM logged_models WHERE run_name = 'training'"
    )
    assert sorted(models.to_numpy().tolist()) == sorted([[one, "model", training], [two, "model", training]])


def test_a_declaration_settles_a_comparison(store):
    for name, value in (("one", 20), ("two", 18)):
        params = {"model_name": name, "dataset": "val", "n": 100, "max_length": 512, "masking": "all"}
        plain_run(client_of(store), name, {"ppl": value}, params=params)
    catalog = ec.Catalog(store)
    assert ec.compare(*(catalog.run(name).results[0] for name in ("one", "two"))).verdict == "unverified"

    runs = ec.declare("one", "two", tokenizer="gpt2", scorer="mean NLL", tracking_uri=store)

    assert ec.compare(*(run.results[0] for run in runs)).verdict == "comparable"
    assert runs[0].results[0].protocol["tokenizer"] == ec.Setting("gpt2", declared=True)


def test_review_records_are_kept(store):
    run_id = ec.log(rate(), step=5, experiment="lab", tracking_uri=store)
    reviews.pin_baseline("lab", f"{run_id}@5", tracking_uri=store)
    texts = [f"note {number} " + "é" * 9000 * (number == 0) for number in range(4)]
    with ThreadPoolExecutor(1 if store.startswith("file:") else 4) as people:
        list(
            people.map(lambda text: reviews.add_note("lab", text, week="2026-W01", tracking_uri=store), texts)
        )
    reviews.freeze_review("lab", '{"as": "it was"}', week="2026-W01", tracking_uri=store)

    catalog = FullCatalog(store)

    assert catalog.baseline("lab").reference == f"{run_id}@5"
    assert sorted(note.text for note in catalog.notes("lab", week="2026-W01")) == texts
    assert [review.read() for review in catalog.frozen_reviews("lab")] == ['{"as": "it was"}']
    assert catalog.notes("lab", week="2026-W02") == catalog.frozen_reviews("lab", week="2026-W02") == []
    assert catalog.runs()["run_id"].tolist() == [run_id]
    reviews.pin_baseline("lab", None, tracking_uri=store)
    assert catalog.refresh()
    assert catalog.baseline("lab") is None


class Lab:
    """Does at random what people do to a store, and keeps its own account of what should then be seen."""

    def __init__(self, uri, seed):
        self.uri, self.client, self.random = uri, client_of(uri), random.Random(seed)
        self.runs, self.deleted = {}, {}

    def act(self, number):
        actions = [self.log_new, self.start_plain]
        if self.runs:
            actions += [self.late_metric, self.edit_tag, self.rename, self.finish, self.delete, self.pin]
        if self.deleted:
            actions += [self.restore]
        self.random.choice(actions)(self.random.choice(list(self.runs) or [None]), number)

    def log_new(self, _, number):
        run_id = ec.log(rate(number % 10), run_name=f"run {number}", tracking_uri=self.uri)
        self.runs[run_id] = {"name": f"run {number}", "status": "FINISHED", "refusal_rate": number % 10 / 10}

    def start_plain(self, _, number):
        run_id = self.client.create_run("0", start_time=number + 1, run_name=f"run {number}").info.run_id
        self.runs[run_id] = {"name": f"run {number}", "status": "RUNNING"}

    def late_metric(self, run_id, number):
        self.client.log_metric(run_id, "perplexity", number, step=number)
        self.runs[run_id]["perplexity"] = number

    def edit_tag(self, run_id, number):
        if "model" in self.runs[run_id] and number % 2:
            self.client.delete_tag(run_id, "model")
            del self.runs[run_id]["model"]
        else:
            self.client.set_tag(run_id, "model", f"model {number}")
            self.runs[run_id]["model"] = f"model {number}"

    def rename(self, run_id, number):
        self.client.update_run(run_id, name=f"renamed {number}")
        self.runs[run_id]["name"] = f"renamed {number}"

    def finish(self, run_id, _):
        self.client.set_terminated(run_id, "FAILED")
        self.runs[run_id]["status"] = "FAILED"

    def delete(self, run_id, _):
        self.client.delete_run(run_id)
        self.deleted[run_id] = self.runs.pop(run_id)

    def restore(self, *_):
        run_id, self.runs[run_id] = self.deleted.popitem()
        self.client.restore_run(run_id)

    def pin(self, run_id, _):
        self.client.set_experiment_tag("0", BASELINE_TAG, run_id)


def account_of(catalog):
    return {
        run.run_id: {"name": run.name, "status": run.status}
        | ({"model": run.model} if run.model else {})
        | {result.metric: result.value for result in run.results}
        for run in catalog.load(catalog.runs()["run_id"])
    }


@pytest.fixture
def as_if_large(store, monkeypatch):
    """Take the path of a store that is too large to compare run by run at every refresh."""
    monkeypatch.setattr(type(source_for(FullCatalog(store).address)), "few_runs", -1)
    monkeypatch.setattr("evalcore.catalog.sync.MAX_BACKOFF_FACTOR", math.inf)
    monkeypatch.setattr("evalcore.catalog.sync.SURVEY_BACKOFF_FACTOR", 0)


@pytest.mark.usefixtures("as_if_large")
def test_the_catalog_settles_to_what_a_fresh_load_gives(store, monkeypatch, tmp_path):
    monkeypatch.setattr("evalcore.catalog.sync.BACKOFF_FACTOR", 0)
    lab, catalog = Lab(store, seed=1), FullCatalog(store)
    for number in range(40):
        lab.act(number)
        if number % 5 == 4:
            catalog.refresh()
            catalog.refresh()
            assert account_of(catalog) == lab.runs
        if number == 22:
            catalog = FullCatalog(store)

    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "no snapshot"))
    fresh = FullCatalog(store)
    for table in ("results", "runs", "experiments", "series"):
        assert_frame_equal(getattr(catalog, table)(), getattr(fresh, table)())
    assert not catalog.refresh()


@pytest.mark.usefixtures("as_if_large")
def test_what_is_new_shows_at_once_without_comparing_every_run(store, monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sync.BACKOFF_FACTOR", math.inf)
    client = client_of(store)
    old = log_run(
        Run(name="old", results=(rate(),), started=datetime(2020, 1, 1, tzinfo=UTC)), tracking_uri=store
    )[0]
    running = client.create_run("0", start_time=1, run_name="running").info.run_id
    catalog = FullCatalog(store)
    catalog.refresh(thorough=True)
    monkeypatch.setattr(type(source_for(catalog.address)), "all_runs", None)

    ec.log(rate(), run_name="new", tracking_uri=store)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_RUN_ID", old)
    ec.log(rate(dataset="later"))
    client.log_metric(running, "loss", 1)
    client.set_terminated(running)

    assert catalog.refresh()
    assert catalog.runs()[["name", "status", "results"]].to_numpy().tolist() == [
        ["new", "FINISHED", 1],
        ["old", "FINISHED", 2],
        ["running", "FINISHED", 1],
    ]


def test_a_deleted_experiment_takes_its_runs_with_it(store):
    ec.log(rate(), experiment="lab", tracking_uri=store)
    client, catalog = client_of(store), FullCatalog(store)
    experiment_id = client.get_experiment_by_name("lab").experiment_id

    client.delete_experiment(experiment_id)
    catalog.refresh()
    assert catalog.count_runs() == 0

    client.restore_experiment(experiment_id)
    client.rename_experiment(experiment_id, "renamed")
    catalog.refresh()
    assert catalog.results()["experiment"].tolist() == ["renamed"]


def test_an_outage_loses_nothing_and_shows_no_password(remote, cli, tmp_path):
    uri, relay = remote
    uri = uri.replace("http://", f"http://{USER}:{PASSWORD}@")
    ec.log(rate(), run_name="before", tracking_uri=uri)
    catalog = FullCatalog(uri)
    synced = catalog.status.synced

    with relay.cut():
        with pytest.raises(ec.StoreUnavailableError, match="evalcore send") as logging:
            ec.log(rate(4), run_name="during", tracking_uri=uri)
        with pytest.raises(ec.StoreUnavailableError, match="cannot be used") as opening:
            FullCatalog(uri)
        stale = FullCatalog(uri, allow_stale=True)
        with pytest.raises(ec.StoreUnavailableError, match="cannot be used"):
            catalog.refresh()
        catalog.try_refresh()
        too_soon = cli("send", "--tracking-uri", uri)

    assert too_soon.exit_code == 2
    for each in (catalog, stale):
        assert each.runs()["name"].tolist() == ["before"]
        assert each.status.synced == synced
        assert "cannot be used" in each.status.error
    shown = [*traceback.format_exception(logging.value), *traceback.format_exception(opening.value)]
    assert PASSWORD not in str([shown, stale.status, catalog.address, too_soon.output])
    kept = [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    assert not any(PASSWORD.encode() in bytes(path) + path.read_bytes() for path in kept)

    assert "is now in" in cli("send", "--tracking-uri", uri).output
    assert "No results are waiting" in cli("send").output
    catalog.try_refresh()
    assert catalog.status.error is None
    assert catalog.run("during").results[0].evidence.table().equals(rate(4).evidence.table())


def is_back(catalog):
    catalog.try_refresh()
    return catalog.status.error is None


def in_own_run(uri, monkeypatch):
    run_id = client_of(uri).create_run("0", run_name="training").info.run_id
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    return run_id


@pytest.mark.parametrize("hangs_at", [None, b"evalcore.updated"])
def test_a_loop_waits_once_for_a_store_that_hangs_and_all_arrives_once(remote, hangs_at, monkeypatch, cli):
    """In the second case the commit marker is on its way, and arrives when the store is back."""
    uri, relay = remote
    run_id = in_own_run(uri, monkeypatch)
    ec.log(rate(0), step=0)
    catalog, requests = FullCatalog(uri), []
    monkeypatch.setattr("evalcore.tracking.backend.watchdog.PATIENCE_SECONDS", 1.5)

    with relay.hung(at=hangs_at):
        for step, events in ((1, 1), (2, 9), (2, 2), (3, 3)):
            with pytest.raises(ec.StoreUnavailableError, match=r"(?s)stopped answering.*evalcore send"):
                ec.log(rate(events), step=step)
        with pytest.raises(ec.StoreUnavailableError):
            answered(catalog.address, lambda: requests.append("sent"))
        assert not requests
        assert "stopped answering" in catalog.status.error
        for use in (lambda: reviews.add_note("Default", "ship", tracking_uri=uri), catalog.refresh):
            with pytest.raises(ec.StoreUnavailableError, match="stopped answering"):
                use()
        assert FullCatalog(uri, allow_stale=True).results()["value"].tolist() == [0]

    monkeypatch.setattr("evalcore.tracking.backend.watchdog.PATIENCE_SECONDS", 15)
    eventually(lambda: is_back(catalog) and (not hangs_at or len(catalog.results()) == 2))
    ec.log(rate(4), step=3)
    assert cli("send").output.count("was already") == bool(hangs_at)
    catalog.refresh()
    assert catalog.results()["value"].tolist() == [0, 0.1, 0.2, 0.4]
    assert sum(tag.startswith("evalcore.results.") for tag in client_of(uri).get_run(run_id).data.tags) == 6


def test_a_server_that_hangs_during_an_upload_is_waited_for_once(server, cli):
    with closing(Relay(int(server.rpartition(":")[2]))) as relay:
        uri = f"http://127.0.0.1:{relay.port}"
        ec.log(rate(1), tracking_uri=uri)
        catalog = FullCatalog(hasty := replace(Address.of(uri), patience=1))
        with relay.hung(at=b"PUT /"):
            with pytest.raises(ec.StoreUnavailableError, match="evalcore send"):
                ec.log(rate(2), tracking_uri=hasty)
            assert "stopped answering" in catalog.status.error

        eventually(lambda: cli("send").exit_code == 0)
        rows = ec.Catalog(uri).results()
        assert (rows["value"].tolist(), set(rows["status"])) == ([0.1, 0.2], {"FINISHED"})


def test_a_note_that_arrived_after_all_is_not_stored_twice(remote):
    uri, relay = remote
    ec.log(rate(), tracking_uri=uri)
    catalog = FullCatalog(uri)
    hasty = replace(catalog.address, patience=1)
    with relay.hung(at=b"evalcore.updated"), pytest.raises(ec.StoreUnavailableError):
        reviews.add_note("Default", "ship it", tracking_uri=hasty)
    eventually(lambda: is_back(catalog) and catalog.notes("Default"))

    for text in ("ship it", "hold", "ship it"):
        reviews.add_note("Default", text, tracking_uri=uri)

    catalog.refresh()
    assert [note.text for note in catalog.notes("Default")] == ["ship it", "hold", "ship it"]


def test_forked_workers_log_into_one_run_and_so_does_an_exit_hook(postgres, server, monkeypatch):
    """Children inherit MLflow's connections, and at exit Python's thread pools take no more work."""
    script = """if True:
        import atexit, multiprocessing, sys
        import evalcore as ec
        from evalcore.catalog import Catalog

        def log(worker, steps=5, uri=None):
            result = ec.behaviour_rate([0, 1], prompt_ids=["a", "b"], behaviour="refusal", dataset="probes")
            for step in range(steps):
                ec.log(result, step=step, prompt=f"worker {worker}", tracking_uri=uri)

        def at_exit():
            log(0, 1, sys.argv[1])
            print(Catalog(sys.argv[1]).sql("SELECT value FROM results")["value"].tolist())

        log(0)
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(log, [1, 2, 3])
        atexit.register(at_exit)"""
    in_own_run(postgres, monkeypatch)

    done = subprocess.run([sys.executable, "-c", script, server], capture_output=True, text=True, timeout=180)

    assert done.stdout == "[0.5]\n", done.stderr
    assert ec.Catalog(postgres).results().groupby(["variant", "prompt"]).size().tolist() == [5] * 4


def test_send_waits_for_an_upload_that_was_too_slow_for_log(server, monkeypatch, cli):
    from mlflow.store.artifact.http_artifact_repo import HttpArtifactRepository

    upload = HttpArtifactRepository.log_artifact
    monkeypatch.setattr(
        HttpArtifactRepository, "log_artifact", lambda *given: time.sleep(1) or upload(*given)
    )
    monkeypatch.setattr("evalcore.tracking.backend.repositories._SLOWEST_BYTES_PER_SECOND", math.inf)
    monkeypatch.setattr(
        "evalcore.tracking.backend.repositories.write_seconds", lambda store: write_seconds(store) / 40
    )
    with pytest.raises(ec.StoreUnavailableError, match="a request had no answer"):
        ec.log(rate(), tracking_uri=server)

    eventually(lambda: cli("send").exit_code == 0)

    assert ec.Catalog(server).results()["value"].tolist() == [0.3]


def test_a_store_that_is_only_busy_is_waited_for(remote):
    ec.log(rate(), tracking_uri=remote[0])
    hasty = replace(Address.of(remote[0]), patience=1.5)
    assert answered(hasty, lambda: time.sleep(2) or "slow") == "slow"


def test_a_write_that_never_ends_is_waited_for_once_while_reads_go_on(postgres, monkeypatch, cli):
    import psycopg2

    ec.log(rate(0), step=0, tracking_uri=postgres)
    monkeypatch.setattr("evalcore.tracking.backend.watchdog.WRITE_SECONDS", 1)
    with closing(psycopg2.connect(postgres)) as blocker:
        blocker.cursor().execute("LOCK TABLE metrics IN SHARE MODE")
        for step, told in ((1, "a request had no answer"), (2, "an earlier write")):
            with pytest.raises(ec.StoreUnavailableError, match=told):
                ec.log(rate(step), step=step, tracking_uri=postgres)
        assert ec.Catalog(postgres).results()["value"].tolist() == [0]

    eventually(lambda: cli("send", "--tracking-uri", postgres).exit_code == 0)
    rows = ec.Catalog(postgres).results()
    assert (rows["value"].tolist(), set(rows["status"])) == ([0, 0.1, 0.2], {"FINISHED"})


def test_a_refresh_that_stalls_is_not_called_fresh(postgres, monkeypatch):
    import psycopg2

    catalog = FullCatalog(postgres)
    ec.log(rate(), tracking_uri=postgres)
    monkeypatch.setattr("evalcore.catalog.catalog.STALLED_SECONDS", 0.2)
    with ThreadPoolExecutor(1) as pool, closing(psycopg2.connect(postgres)) as blocker:
        blocker.cursor().execute("LOCK TABLE params")
        pool.submit(catalog.try_refresh)
        eventually(lambda: "slow to say" in (catalog.status.error or ""))
    assert (catalog.status.error, catalog.count_runs()) == (None, 1)


def test_new_runs_show_while_every_run_is_being_compared(sqlite, monkeypatch):
    for name in ("one", "two"):
        ec.log(rate(), run_name=name, tracking_uri=sqlite)
    catalog, counts = FullCatalog(sqlite), []
    all_runs = (source := type(source_for(catalog.address))).all_runs

    def slowly(self):
        first, *rest = all_runs(self)
        ec.log(rate(), run_name="meanwhile", tracking_uri=sqlite)
        yield first
        counts.append(catalog.count_runs())
        yield from rest

    monkeypatch.setattr(source, "all_runs", slowly)
    monkeypatch.setattr("evalcore.catalog.sync.RUNS_PER_BATCH", 1)
    monkeypatch.setattr("evalcore.catalog.sync.INTERLUDE_SECONDS", 0)
    catalog.refresh(thorough=True)

    assert counts == [catalog.count_runs()] == [3]


def test_a_run_that_a_first_load_meets_twice_is_shown_once(sqlite, monkeypatch):
    for events in range(3):
        ec.log(rate(events), tracking_uri=sqlite)
    all_runs = SqliteSource.all_runs
    monkeypatch.setattr(SqliteSource, "all_runs", lambda self: iter([*all_runs(self), *all_runs(self)]))
    monkeypatch.setattr("evalcore.catalog.sync.RUNS_PER_BATCH", 2)
    assert ec.Catalog(sqlite).results()["value"].tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize("driver", ["psycopg2", "psycopg", "pg8000"])
def test_postgres_works_with_each_driver(postgres, driver, monkeypatch):
    pytest.importorskip(driver)
    monkeypatch.setattr("evalcore.catalog.sources.database.PostgresSource.few_runs", -1)
    uri = postgres.replace("postgresql:", f"postgresql+{driver}:")
    catalog, client = FullCatalog(uri), client_of(uri)
    run_id = in_own_run(uri, monkeypatch)
    model = client.create_logged_model("0", "model", run_id).model_id
    client.log_batch(run_id, [Metric("loss", 4 / step, 1, step, model) for step in (1, 2)])
    for step in (1, 2):
        assert ec.log(rate(step), step=step, tracking_uri=postgres if step == 1 else uri) == run_id

    catalog.refresh()

    assert sorted(catalog.results()["value"]) == [0.1, 0.2, 2]
    assert catalog.curves([run_id], ["loss"])[0].values.tolist() == [4, 2]


@pytest.mark.parametrize("installed", ["psycopg", "pg8000"])
def test_a_postgres_uri_with_no_driver_takes_the_one_that_is_installed(postgres, installed, monkeypatch):
    pytest.importorskip(installed)
    monkeypatch.setattr(address, "find_spec", installed.__eq__)
    monkeypatch.setattr(address, "_installed_driver", address._installed_driver.__wrapped__)
    ec.log(rate(), tracking_uri=postgres)
    catalog = FullCatalog(postgres)
    assert catalog.address.uri.startswith(f"postgresql+{installed}:")
    assert (len(catalog.results()), catalog.status.store) == (1, postgres.replace(f":{PASSWORD}", ""))


def test_a_loop_reads_its_run_again_only_after_another_writer(store, monkeypatch):
    from mlflow import MlflowClient

    run_id, reads, get_run = in_own_run(store, monkeypatch), [], MlflowClient.get_run
    ec.log(rate(), step=10, prompt="ours")
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "get_run", lambda *given: reads.append(1) or get_run(*given))
        for step in range(11, 14):
            ec.log(rate(), step=step, prompt="ours")
    assert not reads

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "_ledgers", {})  # as in another process
        ec.log(rate(1, dataset="other"), step=13, prompt="theirs")
    ec.log(rate(2, dataset="other"), step=13, prompt="ours")
    client_of(store).log_param(run_id, "lr", 0.1)
    with pytest.raises(ec.StoreUnavailableError, match=r"has lr=0\.1"):
        ec.log(rate(), step=14, params={"lr": 0.2})

    rows = ec.Catalog(store).results(dataset="other")
    assert rows[["variant", "value"]].to_numpy().tolist() == [["", 0.1], ["prompt=ours", 0.2]]


def test_a_record_that_lands_after_another_writer_read_the_run_is_not_overlooked(sqlite, monkeypatch):
    in_own_run(sqlite, monkeypatch)
    theirs, add_results = {}, Writer.add_results

    def other_process(*results, **options):
        with monkeypatch.context() as patch:
            patch.setattr(ledger, "_ledgers", theirs)
            patch.setattr(Writer, "add_results", add_results)
            ec.log(*results, **options)

    def overtaken(*given, **named):
        other_process(rate(dataset="other"))
        return add_results(*given, **named)

    with monkeypatch.context() as patch:
        patch.setattr(Writer, "add_results", overtaken)
        ec.log(rate(1), prompt="ours")
    other_process(rate(2), prompt="theirs")

    assert ec.Catalog(sqlite).results(dataset="probes")["value"].tolist() == [0.1, 0.2]


@pytest.mark.usefixtures("as_if_large")
def test_renames_and_deletions_show_at_once_without_comparing_every_run(store, monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sync.BACKOFF_FACTOR", math.inf)
    for source in (server_source.ServerSource, SqliteSource):
        monkeypatch.setattr(source, "watched_runs", 1)
    client = client_of(store)
    ids = [client.create_run("0", start_time=n + 1, run_name=f"run {n}").info.run_id for n in range(4)]
    for run_id in ids:
        client.set_terminated(run_id, end_time=10)
    catalog = FullCatalog(store)
    catalog.refresh(thorough=True)
    catalog.run("run 1")
    monkeypatch.setattr(type(source_for(catalog.address)), "all_runs", None)

    client.delete_run(ids[0])
    client.update_run(ids[1], name="viewed")
    client.update_run(ids[3], name="newest")
    rename_runs({ids[2]: "by evalcore"}, tracking_uri=store)

    assert catalog.refresh()
    assert catalog.runs()["name"].tolist() == ["newest", "by evalcore", "viewed"]


def old_runs(uri, count, *, starts=None):
    """The ids of runs that ended long ago, oldest first."""
    client = client_of(uri)
    tags = {"owner": "ana", "api_key": "hunter2", "empty": ""}
    ids = [
        client.create_run("0", start_time=start, run_name=f"run {n}", tags=tags).info.run_id
        for n, start in enumerate(starts or range(1, count + 1))
    ]
    for run_id in ids:
        client.set_terminated(run_id, end_time=100)
    return ids


def never_reconciling(uri, monkeypatch, *, watched=0):
    catalog = FullCatalog(uri)
    source = type(source_for(catalog.address))
    for name, value in (("all_runs", None), ("few_runs", -1), ("watched_runs", watched)):
        monkeypatch.setattr(source, name, value)
    monkeypatch.setattr("evalcore.catalog.sync.BACKOFF_FACTOR", math.inf)
    monkeypatch.setattr("evalcore.catalog.sync.MAX_BACKOFF_FACTOR", math.inf)
    monkeypatch.setattr("evalcore.catalog.sync.SURVEY_BACKOFF_FACTOR", 0)
    return catalog


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_databases_old_runs_show_their_edits_and_no_other_is_read(kind, request, monkeypatch):
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    uri = request.getfixturevalue(kind)
    client, ids = client_of(uri), old_runs(uri, 7)
    for run_id in ids[4], ids[6]:
        client.set_tag(run_id, "mlflow.parentRunId", ids[0])
    catalog, read = never_reconciling(uri, monkeypatch), set()
    runs = (source := type(source_for(catalog.address))).runs
    monkeypatch.setattr(source, "runs", lambda self, wanted: read.update(wanted) or runs(self, wanted))

    client.update_run(ids[0], name="renamed")
    client.set_tag(ids[1], "owner", "bo")
    client.delete_tag(ids[2], "owner")
    SqlAlchemyStore(Address.of(uri).uri, "mlruns")._hard_delete_run(ids[3])  # as `mlflow gc` does
    client.set_tag(ids[4], "mlflow.parentRunId", ids[1])
    client.delete_run(ids[5])

    assert catalog.refresh()
    shown = catalog.arrow("SELECT name, tags ->> 'owner', parent_id FROM runs ORDER BY started")
    assert [tuple(row.values()) for row in shown.to_pylist()] == [
        ("renamed", "ana", None),
        ("run 1", "bo", None),
        ("run 2", None, None),
        ("run 4", "ana", ids[1]),
        ("run 6", "ana", ids[0]),
    ]
    assert read == set(ids[:6])


def test_a_survey_that_had_to_wait_is_made_though_the_store_is_then_still(sqlite, monkeypatch):
    client, (run_id,) = client_of(sqlite), old_runs(sqlite, 1)
    catalog, clock = never_reconciling(sqlite, monkeypatch), time.monotonic
    monkeypatch.setattr("evalcore.catalog.sync.QUICK_SURVEY_SECONDS", 0)
    monkeypatch.setattr("evalcore.catalog.sync.SURVEY_BACKOFF_FACTOR", 10**7)
    for name in ("first", "second"):
        client.update_run(run_id, name=name)
        catalog.refresh()
        assert catalog.runs()["name"].tolist() == ["first"]

    with monkeypatch.context() as later:
        later.setattr(time, "monotonic", lambda: clock() + 10**10)
        assert catalog.refresh()
    assert catalog.runs()["name"].tolist() == ["second"]


def test_an_old_run_that_is_deleted_and_restored_comes_and_goes(store, monkeypatch):
    client, ids = client_of(store), old_runs(store, 2)
    catalog = never_reconciling(store, monkeypatch)
    for change, names in ((client.delete_run, ["run 1"]), (client.restore_run, ["run 1", "run 0"])) * 2:
        change(ids[0])
        assert catalog.refresh()
        assert catalog.runs()["name"].tolist() == names


def test_a_servers_many_deleted_runs_take_turns_and_outlast_a_restart(server, monkeypatch):
    monkeypatch.setattr(server_source, "IDS_PER_SURVEY", 2)
    monkeypatch.setattr(server_source, "DELETED_PER_SURVEY", 2)
    client, ids = client_of(server), old_runs(server, 8, starts=[1, 2, 3, 4, 5, 5, 5, 6])
    catalog = never_reconciling(server, monkeypatch)

    def settled(*, turns):
        for _ in range(turns):
            catalog.refresh()
        return sorted(map(ids.index, catalog.runs()["run_id"]))

    for number in (1, 3, 4, 6, 7):
        client.delete_run(ids[number])
    assert settled(turns=6) == [0, 2, 5]
    client.restore_run(ids[1])
    assert settled(turns=3) == [0, 1, 2, 5]
    assert len(FullCatalog(server).runs()) == 6  # Its snapshot now knows of two that are deleted.
    client.restore_run(ids[7])
    client.delete_run(ids[0])
    for _ in range(6):
        catalog = FullCatalog(server)  # as each command does
    assert settled(turns=0) == [1, 2, 5, 7]
    for change, left in [(client.delete_run, [1, 2, 5]), (client.restore_run, [1, 2, 5, 7])] * 2:
        change(ids[7])  # The newest never wait for a turn.
        assert settled(turns=1) == left


def test_every_run_that_was_viewed_on_a_server_has_its_turn(server, monkeypatch):
    client, ids = client_of(server), old_runs(server, 5)
    catalog = never_reconciling(server, monkeypatch, watched=1)
    monkeypatch.setattr("evalcore.catalog.sync.VIEWED_PER_TURN", 1)
    catalog.load(ids[:3])
    for run_id in ids[:4]:
        client.update_run(run_id, name="renamed")

    for renamed in (2, 3):
        catalog.refresh()
        names = catalog.runs()["name"].tolist()[::-1]
        assert names == ["renamed"] * renamed + [f"run {n}" for n in range(renamed, 5)]


@pytest.mark.parametrize("odd", ["", "a\0b", "\x1e" + "\x1f" * 15, "\x1e\x1f", "é🙂" * 900])
def test_sqlite_gives_any_text_as_it_was_stored(sqlite, odd, monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sources.database.MAX_COLUMN_BYTES", 8000)
    tags = [{"a": odd, "b": "plain"}, {"a": odd}]
    ids = [plain_run(client_of(sqlite), "run", {}, tags=each) for each in tags]
    assert [run.tags for run in FullCatalog(sqlite).load(ids)] == tags


@pytest.mark.parametrize("driver", ["", "psycopg2", "psycopg", "pg8000"])
def test_a_database_is_read_alike_in_many_batches(driver, request, monkeypatch):
    """Later batches leave out the tags that repeat, and look for plain metrics only if there are any."""
    uri = request.getfixturevalue("postgres" if driver else "sqlite")
    client = client_of(uri)
    ids = [ec.log(rate(events), tracking_uri=uri) for events in range(4)]
    (tag,) = (key for key in client.get_run(ids[2]).data.tags if key.startswith("evalcore.series."))
    client.set_tag(ids[2], tag, "{")
    plain_run(client, "plain", {"acc": 0.9})
    if driver:
        pytest.importorskip(driver)
    monkeypatch.setattr("evalcore.catalog.sources.database.RUNS_PER_QUERY", 1)

    catalog = ec.Catalog(uri.replace("postgresql:", f"postgresql+{driver}:"))

    assert catalog.results()["value"].tolist() == [0, 0.1, 0.3, 0.9]
    assert [ids[2][:8] in problem for problem in catalog.problems()] == [True]


@pytest.mark.parametrize("failing", ["read", "write"])
def test_a_refresh_that_fails_between_batches_loses_no_run(sqlite, failing, monkeypatch):
    catalog, calls = ec.Catalog(sqlite), itertools.count()
    for events in range(4):
        ec.log(rate(events, dataset=f"set {events}"), tracking_uri=sqlite)
    monkeypatch.setattr("evalcore.catalog.sync.RUNS_PER_BATCH", 1)
    monkeypatch.setattr("evalcore.catalog.sources.database.RUNS_PER_QUERY", 1)
    owner, name = (SqliteSource, "_read") if failing == "read" else (Index, "_delete")
    works = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: 1 / (next(calls) - 1) and works(*given))

    with pytest.raises(ec.StoreUnavailableError):
        catalog.refresh()
    catalog.refresh()

    rows = catalog.results()[["dataset", "value"]].to_numpy().tolist()
    assert rows == [["set 0", 0], ["set 1", 0.1], ["set 2", 0.2], ["set 3", 0.3]]


@pytest.mark.parametrize(
    "location",
    [
        "mlflow-artifacts://localhost:{port}/lab",
        "http://localhost:{port}/api/2.0/mlflow-artifacts/artifacts/lab",
    ],
)
def test_a_location_on_localhost_means_the_server_itself(server, _server, location, monkeypatch):  # noqa: PT019
    """Older servers let anyone give an experiment such a location."""
    for name in ("USERNAME", "PASSWORD"):
        monkeypatch.delenv(f"MLFLOW_TRACKING_{name}")
    uri = server.replace("http://", f"http://{USER}:{PASSWORD}@")
    client_of(_server[1]).create_experiment("lab", location.format(port=_server[0]))
    run_id = ec.log(rate(), experiment="lab", tracking_uri=uri)
    assert ec.Catalog(uri).run(run_id).results[0].evidence.table().equals(rate().evidence.table())


def test_wrong_credentials_say_which_to_set(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "not-the-password")
    for use in (lambda: ec.Catalog(server), lambda: ec.log(rate(), tracking_uri=server)):
        with pytest.raises(ec.StoreUnavailableError, match="MLFLOW_TRACKING_PASSWORD"):
            use()


def test_a_run_that_paging_skips_is_not_dropped(server, monkeypatch):
    client = client_of(server)
    ids = [client.create_run("0", start_time=number + 1).info.run_id for number in range(4)]
    catalog = ec.Catalog(server)
    post = server_source.ServerSource._request

    def delete_between_pages(source, endpoint, request):
        if request.get("page_token") and not request["filter"]:
            client.delete_run(ids[0])
        return post(source, endpoint, request)

    monkeypatch.setattr(server_source, "_PAGE", 2)
    monkeypatch.setattr(server_source.ServerSource, "_request", delete_between_pages)
    catalog.refresh()

    assert set(ids[1:]) <= set(catalog.runs()["run_id"])


def test_a_servers_evidence_is_downloaded_once_and_again_if_damaged(server, tmp_path):
    run_id = ec.log(rate(), tracking_uri=server)
    (result,) = ec.Catalog(server).run(run_id).results
    assert not list((tmp_path / "home").rglob("*.parquet"))

    table = result.evidence.table()
    (copy,) = (tmp_path / "home").rglob("*.parquet")
    copy.write_bytes(b"damaged")

    assert result.evidence.table().equals(table)


def test_a_table_fetches_what_it_tests_and_outlasts_a_file_that_the_server_lost(server, tmp_path):
    runs = [ec.log(rate(events), rate(events, dataset="other"), tracking_uri=server) for events in (1, 5)]
    baseline, candidate = map(ec.Catalog(server).run, runs)
    only_other = compare_runs(baseline, [candidate], keep=lambda key: key.dataset == "other")
    assert [cell.method for cell in only_other.rows[0].cells.values()] == ["exact McNemar test"]
    copies = list((tmp_path / "home").rglob("*.parquet"))
    assert len(copies) == 2

    for copy in copies:
        copy.unlink()
    with using_mlflow(Address.of(server)):
        location = client_of(server).get_run(runs[1]).info.artifact_uri
        get_artifact_repository(location, tracking_uri=server).delete_artifacts("evalcore")
    cells = compare_runs(baseline, [candidate]).rows[0].cells.values()
    assert {cell.method for cell in cells} == {"unpaired, from the two intervals"}
    assert not list((tmp_path / "home").rglob("*.draft"))


def test_an_empty_postgres_database_is_only_set_up_by_a_writer(postgres_port):
    import psycopg2

    administrator = psycopg2.connect(postgres_uri(postgres_port))
    administrator.autocommit = True
    administrator.cursor().execute("CREATE DATABASE fresh")
    administrator.close()
    uri = postgres_uri(postgres_port, "fresh")

    with pytest.raises(ec.StoreNotFoundError):
        ec.Catalog(uri)
    with ThreadPoolExecutor(3) as writers:
        ids = set(writers.map(lambda events: ec.log(rate(events), tracking_uri=uri), range(3)))

    assert set(ec.Catalog(uri).runs()["run_id"]) == ids


def test_a_legacy_folder_is_the_default_store_and_is_left_untouched(mlruns):
    plain_run(client_of(mlruns), "007", {"eval/acc": 0.5}, params={"model": "1e3"})
    Path("mlruns/.trash").rmdir()
    before = {path: path.stat().st_mtime_ns for path in Path("mlruns").rglob("*")}

    rows = ec.Catalog().results()

    assert rows[["run_name", "model", "value"]].to_numpy().tolist() == [["007", "1e3", 0.5]]
    assert {path: path.stat().st_mtime_ns for path in Path("mlruns").rglob("*")} == before


def test_a_server_that_cuts_tags_never_has_results_acknowledged_that_it_lost(server, monkeypatch, cli):
    from mlflow.entities import RunTag
    from mlflow.store.tracking.rest_store import RestStore

    log_batch, limit = RestStore.log_batch, 5000  # as in MLflow 2.16

    def cutting(store, run_id, metrics, params, tags):
        log_batch(store, run_id, metrics, params, [RunTag(tag.key, tag.value[:limit]) for tag in tags])

    monkeypatch.setattr(RestStore, "log_batch", cutting)
    results = [rate(dataset=f"probes {number}") for number in range(30)]
    ec.log(results, run_name="whole", tracking_uri=server)
    limit = 1000
    with pytest.raises(ec.EvalcoreError, match=r"(?s)did not keep a tag.*kept on this machine"):
        ec.log(results, run_name="late", tracking_uri=server)
    assert cli("send").exit_code != 0
    limit = 5000
    assert cli("send").exit_code == 0
    catalog = ec.Catalog(server)
    assert [len(catalog.run(name).results) for name in ("whole", "late")] == [30, 30]
    assert not catalog.problems()
