"""Artifacts on S3, SFTP and artifacts-only servers, and MLflow's workspaces."""

import gc
import shutil
import socket
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import requests

import evalcore as ec
from evalcore.catalog import FullCatalog
from evalcore.errors import EvidenceUnavailableError
from evalcore.tracking import reviews
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.repositories import Repository

from support.artifact_servers import s3_server, s3_settings, sftp_server
from support.stores import PASSWORD, USER, Relay, client_of, eventually, open_server, rate

FILES = 4  # of three results, and of their sums


def check_round_trip(experiment="lab", uri=None):
    results = [rate(events, dataset=f"set {events}") for events in range(3)]
    run_id = ec.log(results, experiment=experiment, tracking_uri=uri)
    reviews.freeze_review(experiment, "as it was", week="2026-W01", tracking_uri=uri)
    catalog = FullCatalog(uri)
    for stored, logged in zip(catalog.run(run_id).results, results, strict=True):
        assert stored.evidence.table().equals(logged.evidence.table())
    assert catalog.frozen_reviews(experiment)[-1].read() == "as it was"
    return run_id


@pytest.fixture(scope="module")
def s3_port():
    with s3_server() as port:
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """A client of an S3 server, and the relay through which it is reached."""
    with closing(Relay(s3_port)) as relay:
        for name, value in s3_settings(relay.port).items():
            monkeypatch.setenv(name, value)
        boto3 = pytest.importorskip("boto3")
        yield boto3.client("s3", endpoint_url=f"http://127.0.0.1:{relay.port}"), relay


def test_a_missing_bucket_leaves_no_run_and_s3_then_holds_the_evidence(s3, cli):
    client_of(None).create_experiment("lab", "s3://team/lab")
    with pytest.raises(ec.StoreUnavailableError, match=r"(?s)bucket.*evalcore send"):
        ec.log(rate(), experiment="lab")
    assert ec.Catalog().runs().empty

    s3[0].create_bucket(Bucket="team")
    assert cli("send").exit_code == 0
    run_id = check_round_trip()

    assert ec.Catalog().runs()["status"].tolist() == ["FINISHED"] * 2
    assert (
        s3[0].list_objects_v2(Bucket="team", Prefix=f"lab/{run_id}/artifacts/evalcore/")["KeyCount"] == FILES
    )


def test_s3_that_hangs_is_given_up_on_and_the_store_is_still_read(s3):
    s3[0].create_bucket(Bucket="hangs")
    client_of(None).create_experiment("lab", "s3://hangs/lab")
    run_id = ec.log(rate(), experiment="lab")
    hasty = replace(Address.of(None), patience=1)
    catalog = FullCatalog(hasty)
    evidence, before = catalog.run(run_id).results[0].evidence, catalog.recoveries

    with s3[1].hung():
        with pytest.raises(EvidenceUnavailableError, match=r"s3://hangs .* stopped answering"):
            evidence.table()
        with pytest.raises(ec.StoreUnavailableError, match="evalcore send"):
            ec.log(rate(), experiment="lab", tracking_uri=hasty)
        catalog.refresh()
        assert (catalog.status.error, catalog.runs()["status"].tolist()) == (None, ["FINISHED"])

    eventually(lambda: catalog.recoveries > before)
    assert evidence.table().equals(rate().evidence.table())


@pytest.mark.filterwarnings("ignore:Failed to load HostKeys", "ignore:.*Connection.__del__")
def test_sftp_is_used_only_for_a_known_host(tmp_path, monkeypatch):
    pytest.importorskip("pysftp")
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (".ssh", "served"):
        Path(folder).mkdir()
    with sftp_server(tmp_path / "served", PASSWORD) as (port, known_host, connections):
        client_of(None).create_experiment("lab", f"sftp://{USER}:{PASSWORD}@127.0.0.1:{port}/lab")
        with pytest.raises(ec.StoreUnavailableError, match="No hostkey") as raised:
            ec.log(rate(), experiment="lab")
        assert PASSWORD not in str(raised.value)
        del raised
        gc.collect()  # pysftp cannot finalise a connection that it refused.
        assert (connections, len(ec.Catalog().runs())) == ([], 0)

        Path(".ssh/known_hosts").write_text(known_host)
        run_id = check_round_trip()
        assert len(list(Path("served/lab", run_id, "artifacts/evalcore").iterdir())) == FILES
        for idle in connections:
            idle.close()
        check_round_trip()


@pytest.fixture(scope="module")
def team_database(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    client_of(folder / "empty.db")  # MLflow would keep its client for this address, with no workspaces.
    shutil.copy(folder / "empty.db", folder / "mlflow.db")
    with closing(sqlite3.connect(folder / "mlflow.db")) as connection, connection:
        connection.execute("DELETE FROM experiments")  # so that the server makes the first one
    return folder / "mlflow.db"


@pytest.fixture(scope="module")
def artifact_server(team_database, tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifacts-only")
    workspaces = ["--enable-workspaces", "--workspace-store-uri", f"sqlite:///{team_database}"]
    with open_server(folder, "--artifacts-only", *workspaces) as port:
        yield f"127.0.0.1:{port}", folder / "mlartifacts"


@pytest.fixture(scope="module")
def team_server(artifact_server, team_database):
    """A server with workspaces, whose artifacts are on another. Yields its address and its database."""
    folder, database = team_database.parent, f"sqlite:///{team_database}"
    root = f"http://{artifact_server[0]}/api/2.0/mlflow-artifacts/artifacts"
    options = ["--backend-store-uri", database, "--default-artifact-root", root, "--no-serve-artifacts"]
    with open_server(folder, *options, "--enable-workspaces") as port:
        for name in ("vision", "speech"):
            answer = requests.post(f"http://127.0.0.1:{port}/api/3.0/mlflow/workspaces", json={"name": name})
            answer.raise_for_status()
        yield f"http://127.0.0.1:{port}", team_database


def test_the_artifacts_only_server_that_the_operator_chose_is_used(team_server, artifact_server):
    run_id = check_round_trip("shared", team_server[0])
    assert len(list(artifact_server[1].glob(f"**/{run_id}/artifacts/evalcore/*"))) == FILES


def test_a_server_that_only_an_experiment_names_is_not_contacted_and_gets_no_run(team_server):
    uri, database = team_server
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        bystander.setblocking(False)
        host = f"127.0.0.1:{bystander.getsockname()[1]}"
        experiment = client_of(uri).create_experiment("elsewhere")
        with closing(sqlite3.connect(database)) as connection, connection:
            statement = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
            connection.execute(statement, [f"http://{host}/files", experiment])
        with pytest.raises(ec.StoreUnavailableError, match=f"set EVALCORE_ARTIFACT_HOSTS={host}"):
            ec.log(rate(), experiment="elsewhere", tracking_uri=uri)
        with pytest.raises(BlockingIOError):
            bystander.accept()
    assert client_of(uri).search_runs([experiment], run_view_type=3) == []


@pytest.mark.parametrize(
    "location", ["mlflow-artifacts://{}/lab", "http://{}/api/2.0/mlflow-artifacts/artifacts/lab"]
)
def test_a_host_that_the_user_lists_is_used(artifact_server, location, monkeypatch):
    host, folder = artifact_server
    client_of(None).create_experiment("lab", location.format(host))
    monkeypatch.setenv("EVALCORE_ARTIFACT_HOSTS", f"files.invalid, {host}")
    run_id = check_round_trip()
    assert len(list(folder.glob(f"**/lab/{run_id}/**/*.parquet"))) == FILES


@pytest.mark.parametrize(
    "location",
    [
        "r2://bucket@files.invalid/a",
        "b2://bucket@backblazeb2.com.invalid/a",
        "abfss://files@account.invalid/a",
        "ftp://files.invalid/a",
        "hdfs://files.invalid:8020/a",
        "viewfs://files.invalid/a",
        "http://listed.invalid:81/a",
        "http://listed.invalid:80@files.invalid/a",
        "http://files.invalid\\@listed.invalid/a",
        "runs:/other/a",
    ],
)
def test_a_host_is_not_trusted_for_its_looks(location, monkeypatch):
    """This only asks for the decision, which contacts nothing."""
    monkeypatch.setenv("EVALCORE_ARTIFACT_HOSTS", "listed.invalid:80")
    with pytest.raises(ec.EvalcoreError, match="neither this store's server nor cloud storage"):
        Repository.of(Address.of(None), location)


@pytest.mark.parametrize(
    ("location", "resolved"),
    [
        ("mlflow-artifacts:////files.invalid/a", "mlflow-artifacts:/files.invalid/a"),
        ("https:.files.invalid/a", "https://store.invalid/.files.invalid/a"),
        ("http://store.invalid/a", "https://store.invalid/a"),
    ],
)
def test_a_location_on_the_store_stays_there_and_stays_encrypted(location, resolved):
    assert Repository.of(Address.of("https://store.invalid"), location).uri == resolved


@pytest.mark.parametrize("location", ["hdfs:///lab", "hdfs://listed.invalid:8020/lab"])
def test_hadoop_is_the_users_own_cluster_or_one_that_they_list(location, monkeypatch):
    monkeypatch.setenv("EVALCORE_ARTIFACT_HOSTS", "listed.invalid")
    assert Repository.of(Address.of(None), location).uri == location


def test_workspaces_are_kept_apart(team_server, monkeypatch, cli):
    uri, database = team_server
    catalogs = {}
    for name in ("vision", "speech"):
        monkeypatch.setenv("MLFLOW_WORKSPACE", name)
        ec.log(rate(), run_name=f"{name} 1", tracking_uri=uri)
        catalogs[name] = [FullCatalog(uri), FullCatalog(database)]
    check_round_trip("lab", uri)
    reviews.add_note("Default", "ours", tracking_uri=catalogs["vision"][0].address)

    monkeypatch.setenv("MLFLOW_WORKSPACE", "vision")
    with pytest.raises(ec.StoreUnavailableError, match="MLFLOW_ENABLE_WORKSPACES=true"):
        ec.log(rate(), run_name="vision 2", tracking_uri=database)
    monkeypatch.setenv("MLFLOW_WORKSPACE", "speech")
    monkeypatch.setenv("MLFLOW_ENABLE_WORKSPACES", "true")
    monkeypatch.setenv("EVALCORE_ARTIFACT_HOSTS", "127.0.0.1")
    assert cli("send").exit_code == 0

    for catalog in catalogs["vision"]:
        catalog.refresh()
        assert catalog.runs()["name"].tolist() == ["vision 2", "vision 1"]
        assert catalog.sql("SELECT count(*) FROM cache.runs").iloc[0, 0] == 3
        assert [note.text for note in catalog.notes("Default")] == ["ours"]
    for catalog in catalogs["speech"]:
        catalog.refresh()
        assert (catalog.runs()["experiment"].tolist(), catalog.notes("Default")) == (["lab", "Default"], [])
    monkeypatch.setenv("MLFLOW_WORKSPACE", "visoin")
    for store in (uri, database):
        with pytest.raises(ec.EvalcoreError, match="visoin"):
            ec.Catalog(store)
