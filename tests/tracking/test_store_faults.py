import ast
import errno
import inspect
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import evalcore as ec
from benchmarks.faults import kill_writers, write_together
from evalcore.catalog.catalog import FullCatalog
from evalcore.tracking import delivery
from evalcore.tracking.backend.address import Address

from support.stores import client_of, rate


def test_processes_that_create_one_store_all_succeed(tmp_path):
    assert write_together(tmp_path / "mlflow.db", processes=4, calls=2) == (8, 0, 0)


def test_kills_lose_nothing_acknowledged_and_show_no_half_result(tmp_path):
    acknowledged, lost, half_shown = kill_writers(tmp_path / "mlflow.db", kills=3)
    assert acknowledged >= 4
    assert (lost, half_shown) == (0, 0)


@pytest.mark.parametrize("in_users_run", [False, True])
@pytest.mark.parametrize("took_effect", [False, True])
def test_a_failure_at_any_call_is_sent_later_exactly_once(in_users_run, took_effect, monkeypatch, cli):
    """The reply may be lost after the store has acted, or the request before it has."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    def failing(method):
        def call(*arguments, **options):
            fails = next(calls) == failing_call
            answer = method(*arguments, **options) if took_effect or not fails else None
            if fails:
                raise ConnectionError("the line went dead")
            return answer

        return call

    for failing_call in itertools.count():
        calls, store = itertools.count(), f"sqlite:///{failing_call}.db"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
        if in_users_run:
            monkeypatch.setenv("MLFLOW_RUN_ID", client_of(store).create_run("0").info.run_id)
        with monkeypatch.context() as patch:
            for name in ("create_run", "_log_metrics", "_set_tags", "update_run_info"):
                patch.setattr(SqlAlchemyStore, name, failing(getattr(SqlAlchemyStore, name)))
            try:
                ec.log(rate(1), rate(2, dataset="other"), prompt="long " * 2000)
                break
            except ec.StoreUnavailableError as error:
                assert "the line went dead" in str(error)  # noqa: PT017
        catalog = ec.Catalog()
        assert (catalog.results()["value"].tolist(), catalog.problems()) in (([], []), ([0.2, 0.1], []))
        (kept,) = delivery.list_outbox()
        shutil.copytree(kept.folder, copy := f"copy {failing_call}")

        assert cli("send").exit_code == 0
        assert "was already in" in cli("send", copy).output

        catalog.refresh()
        assert catalog.results()["value"].tolist() == [0.2, 0.1]
        assert catalog.runs()["status"].tolist() == ["RUNNING" if in_users_run else "FINISHED"]
    assert failing_call >= 4


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_while_logging_keeps_the_results(monkeypatch, cli):
    with monkeypatch.context() as patch:
        patch.setattr("mlflow.MlflowClient.log_batch", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match="evalcore send"):
            ec.log(rate())

    cli("send")

    assert ec.Catalog().runs()[["status", "results"]].to_numpy().tolist() == [["FINISHED", 1]]


def test_results_sent_late_do_not_supersede_newer_ones(monkeypatch, cli):
    client = client_of(None)
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id := client.create_run("0").info.run_id)
    client.delete_run(run_id)
    with pytest.raises(ec.StoreUnavailableError, match="is deleted"):
        ec.log(rate(1))
    client.restore_run(run_id)
    ec.log(rate(2))

    cli("send")

    assert ec.Catalog().results()["value"].tolist() == [0.2]


def test_results_for_a_run_that_has_gone_get_their_own(monkeypatch, cli):
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    with pytest.raises(ec.StoreUnavailableError):
        ec.log(rate(), run_name="orphan")
    cli("send")
    assert ec.Catalog().results()["run_name"].tolist() == ["orphan"]


@pytest.mark.parametrize("mistake", ["sqlite:/mlflow.db", "mysql://ana:hunter2@db/runs", "no such folder"])
def test_a_mistyped_store_loses_nothing(mistake, cli):
    with pytest.raises(ec.StoreUnavailableError, match="evalcore send") as raised:
        ec.log(rate(), run_name="an hour's work", tracking_uri=mistake)
    assert "hunter2" not in str(raised.value)
    assert "an hour's work (1 result) waits" in cli("send", "--dry-run").output

    assert cli("send", "--tracking-uri", "sqlite:///right.db").exit_code == 0

    assert ec.Catalog("right.db").results()["value"].tolist() == [0.3]


@pytest.mark.parametrize(
    ("is_full", "told"),
    [
        (lambda path: "mlartifacts" in path.parts, "kept on this machine until"),
        (lambda path: "spare" not in path.parts, "kept in a temporary folder"),
        (lambda path: ".parquet" in path.name, "without their examples"),
        (lambda path: True, "no room to keep"),
    ],
)
def test_a_full_disk_keeps_what_it_can_and_tells_the_values(is_full, told, monkeypatch, tmp_path, cli):
    client_of(None)
    (tmp_path / "spare").mkdir()
    write = Path.write_bytes

    def write_unless_full(path, content):
        if is_full(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path / "spare"))
        patch.setattr(Path, "write_bytes", write_unless_full)
        with pytest.raises(ec.StoreUnavailableError, match=f"(?s)No space left.*{told}.*refusal_rate.*0.3"):
            ec.log(rate())
    assert ec.Catalog().results().empty

    cli("send", *tmp_path.glob("spare/*/*"))

    assert len(ec.Catalog().results()) == ("no room" not in told)


def test_a_kill_during_creation_leaves_no_half_store(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("evalcore.tracking.backend.databases._is_on_local_disk", lambda path: sys.exit())
        with pytest.raises(SystemExit):
            ec.log(rate())
    assert not Path("mlflow.db").exists()
    ec.log(rate())
    assert {path.name for path in Path().iterdir() if "mlflow.db-" not in path.name} == {
        "mlflow.db",
        "mlartifacts",
    }


@pytest.mark.parametrize(
    ("file_system", "journal"), [("ext4", "wal"), ("nfs4", "delete"), ("lustre", "delete")]
)
def test_wal_is_only_used_on_a_local_disk(file_system, journal, monkeypatch, tmp_path):
    (tmp_path / "mounts").write_text(f"root / xfs rw 0 0\nserver {tmp_path} {file_system} rw 0 0\n")
    monkeypatch.setattr("evalcore.tracking.backend.databases._MOUNTS", tmp_path / "mounts")
    ec.log(rate())
    with closing(sqlite3.connect("mlflow.db")) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == (journal,)


def test_the_journal_of_a_killed_writer_does_not_stop_a_reader():
    ec.log(rate(), run_name="whole", tracking_uri="made.db")
    shutil.copy("made.db", "mlflow.db")
    writer = """if True:
        import os, sqlite3
        database = sqlite3.connect("mlflow.db")
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA cache_size = 1")
        database.execute("UPDATE runs SET name = 'half'")
        database.execute("UPDATE tags SET value = zeroblob(100000)")
        os._exit(1)"""
    subprocess.run([sys.executable, "-c", writer])
    assert Path("mlflow.db-journal").exists()

    assert ec.Catalog().results()["run_name"].tolist() == ["whole"]


def test_a_store_that_was_deleted_and_started_again_gets_the_new_results(tmp_path):
    ec.log(rate(1))
    catalog = FullCatalog()
    Path("mlflow.db").unlink()
    catalog.try_refresh()
    assert "no MLflow store" in catalog.status.error

    ec.log(rate(2))

    catalog.try_refresh()
    assert (catalog.results()["value"].tolist(), catalog.status.error) == ([0.2], None)


def test_a_store_that_may_only_be_read_is_followed_and_gets_no_files_beside_it(monkeypatch):
    ec.log(rate(1), tracking_uri="theirs.db")
    Path("shared").mkdir()
    shutil.copy("theirs.db", "shared/mlflow.db")
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: "shared" not in str(path) and access(path, mode))
    catalog = ec.Catalog("shared")

    ec.log(rate(2), tracking_uri="theirs.db")
    shutil.copy("theirs.db", "shared/mlflow.db")
    catalog.refresh()

    assert catalog.results()["value"].tolist() == [0.1, 0.2]
    assert [path.name for path in Path("shared").iterdir()] == ["mlflow.db"]


def test_another_versions_store_is_read_but_never_migrated():
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base
    from sqlalchemy import create_engine

    engine = create_engine("sqlite:///mlflow.db")
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        config = _get_alembic_config("sqlite:///mlflow.db")
        config.attributes["connection"] = connection
        command.upgrade(config, "89d4b8295536")  # when a run's name was only a tag
        for statement in (
            "INSERT INTO experiments VALUES (0, 'Default', '', 'active')",
            "INSERT INTO runs (run_uuid, lifecycle_stage, experiment_id) VALUES ('ab', 'active', 0)",
            "INSERT INTO tags VALUES ('mlflow.runName', 'from 2019', 'ab')",
            "INSERT INTO latest_metrics VALUES ('acc', 0.5, 0, 0, 0, 'ab')",
        ):
            connection.exec_driver_sql(statement)
    engine.dispose()
    before = Path("mlflow.db").read_bytes()

    with ec.Catalog() as catalog:
        assert catalog.results()[["run_name", "value"]].to_numpy().tolist() == [["from 2019", 0.5]]
    with pytest.raises(
        ec.StoreUnavailableError, match=r"another version of MLflow, older.*mlflow db upgrade"
    ):
        ec.log(rate())

    assert Path("mlflow.db").read_bytes() == before


def test_a_newer_store_is_read_and_the_advice_is_to_upgrade_mlflow():
    ec.log(rate(), tracking_uri="made.db")
    shutil.copy("made.db", "mlflow.db")
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'f00dfeedf00d'")

    with pytest.raises(ec.StoreUnavailableError, match=r"newer.*pip install --upgrade mlflow") as raised:
        ec.log(rate())

    assert "db upgrade" not in str(raised.value)
    assert len(ec.Catalog().results()) == 1


def test_mlflow_still_has_the_private_names_that_we_use():
    from mlflow.store.artifact.artifact_repo import ArtifactRepository
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    ec.log(rate())
    assert SqlAlchemyStore._engine_map[Address.of(None).uri].url.database == str(Path("mlflow.db").resolve())
    assert len(inspect.signature(ArtifactRepository._download_file).parameters) == 3
    imports = (
        node
        for file in Path(ec.__file__).parent.rglob("*.py")
        if "from mlflow" in (source := file.read_text())
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("mlflow")
    )
    names = {f"{node.module}.{each.name}" for node in imports for each in node.names}
    assert "mlflow.MlflowClient" in names
    assert [name for name in names if "._" in name and not name.endswith("__")] == []


@pytest.mark.parametrize("content", [b"run,value\n" * 100, None])
def test_a_file_that_is_no_store_is_left_alone(content):
    with closing(sqlite3.connect("mlflow.db")) as database:
        database.execute("CREATE TABLE recipes (name)")
    Path("mlflow.db").write_bytes(before := content or Path("mlflow.db").read_bytes())
    for use in (ec.Catalog, lambda: ec.log(rate())):
        with pytest.raises(ec.StoreUnavailableError, match=r"not a database|not one of MLflow's"):
            use()
    assert Path("mlflow.db").read_bytes() == before
