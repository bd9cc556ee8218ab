"""MLflow's databases: plain connections that never migrate one, and safe creation before a write."""

import functools
import os
import re
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from evalcore._util.files import atomic_write
from evalcore._util.text import listed
from evalcore.errors import StoreNotFoundError, StoreUnavailableError
from evalcore.tracking.backend.address import DEFAULT_WORKSPACE, Address, workspaces_enabled
from evalcore.tracking.backend.postgres import PostgresConnection

_BUSY_SECONDS = 30

ARTIFACT_FOLDER = "mlartifacts"  # beside the database

_MOUNTS = Path("/proc/mounts")
_POSTGRES_LOCK = int.from_bytes(b"evalcore")
_NETWORK_FILE_SYSTEMS = re.compile(r"nfs.*|cifs|smb.*|lustre|gpfs|beegfs|ceph|afs|9p|virtiofs|wekafs|fuse.*")

_prepared: dict[Address, tuple[int, int]] = {}


def open_database(address: Address) -> Any:
    """A connection for `query` to read with, which holds no transaction between statements."""
    if address.path is None:
        return PostgresConnection(address)
    if not address.path.is_file():
        raise no_store(address)
    # mode=ro would fail on the journal that a killed writer leaves, which only a writable connection undoes.
    mode = "immutable=1" if is_read_only(address.path) else "mode=rw"
    connection = sqlite3.connect(
        f"{address.path.as_uri()}?{mode}", uri=True, timeout=_BUSY_SECONDS, check_same_thread=False
    )
    connection.execute("PRAGMA query_only = ON")
    return connection


def is_read_only(path: Path) -> bool:
    """Whether a SQLite file is at rest, and not ours to write.

    To read it as usual we would have to make its WAL files, which either fails or locks its owner out.
    """
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    return not in_use and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def query(connection: Any, statement: str, parameters: Any = ()) -> list[Any]:
    if isinstance(connection, PostgresConnection):
        return connection.query(statement, parameters)
    with closing(connection.execute(statement, parameters)) as cursor:
        return cursor.fetchall()  # type: ignore[no-any-return]


def _table_names(connection: Any) -> set[str]:
    if isinstance(connection, sqlite3.Connection):
        statement = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        statement = "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"
    return {name for (name,) in query(connection, statement)}


def check_tables(connection: Any, address: Address) -> set[str]:
    """The names of the tables, which must be those of MLflow."""
    tables = _table_names(connection)
    if not tables:
        raise no_store(address)
    if not {"alembic_version", "runs", "latest_metrics"} <= tables:
        raise StoreUnavailableError(f"{address} is a database, but not one of MLflow's.")
    return tables


def no_store(address: Address) -> StoreNotFoundError:
    return StoreNotFoundError(
        f"There is no MLflow store at {address}. Log a result to start one, "
        "or name another with --tracking-uri."
    )


def workspace_in(connection: Any, address: Address, tables: set[str]) -> str | None:
    """The workspace to read, or None if the database has no other. MLflow then ignores the choice of one."""
    known = {DEFAULT_WORKSPACE}
    if "workspaces" in tables:
        statement = "SELECT name FROM workspaces UNION SELECT workspace FROM experiments"
        known.update(name for (name,) in query(connection, statement) if name)
    if (chosen := address.workspace or DEFAULT_WORKSPACE) not in known and (
        len(known) > 1 or workspaces_enabled()
    ):
        raise StoreNotFoundError(
            f"The store {address} has no workspace {chosen!r}. It has {listed(sorted(known), most=12)}."
        )
    return chosen if len(known) > 1 else None


def prepare_database(address: Address, *, create: bool) -> None:
    """After this, MLflow's client can open the database without changing its schema."""
    if create and address.path and _is_empty(address.path):
        _create_sqlite(address.path)
    inode = address.path.stat().st_ino if address.path and address.path.exists() else 0
    if _prepared.get(address) != (os.getpid(), inode):
        _forget_connections(address)
        _check(address, create=create)
        _prepared[address] = os.getpid(), inode


def checkpoint(path: Path) -> None:
    """Move what was written from the WAL into the database, as people copy that file alone."""
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection,
    ):
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _forget_connections(address: Address) -> None:
    """MLflow keeps its connections, even to a file that was deleted or replaced, and in a forked child."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    if engine := SqlAlchemyStore._engine_map.get(address.uri):
        engine.dispose(close=address.path is not None)  # A socket may still be the parent's.


def _check(address: Address, *, create: bool) -> None:
    with closing(open_database(address)) as connection:
        if create and not address.path:
            _create_postgres_tables(address, connection)
        workspace = workspace_in(connection, address, check_tables(connection, address))
        revisions = {revision for (revision,) in query(connection, "SELECT version_num FROM alembic_version")}
    if revisions != set(_migrations().get_heads()):
        from mlflow import __version__

        is_older = revisions <= {each.revision for each in _migrations().walk_revisions()}
        advice = (
            "back it up and run `mlflow db upgrade` on it, after which its other users must upgrade too"
            if is_older
            else "upgrade MLflow here to the version that its other users have: pip install --upgrade mlflow"
        )
        raise StoreUnavailableError(
            f"The store {address} was made by another version of MLflow, {'older' if is_older else 'newer'} "
            f"than {__version__}. It can still be read. To write to it, log through the MLflow server that "
            f"owns it, or {advice}."
        )
    if workspace not in (None, DEFAULT_WORKSPACE) and not workspaces_enabled():
        raise StoreUnavailableError(
            f"To write to the workspace {workspace!r} of {address}, set MLFLOW_ENABLE_WORKSPACES=true."
        )


def artifact_location(folder: Path) -> str:
    """MLflow reads a plain path as a URI, in which "#", "?" and "%" mean something."""
    return folder.as_uri() if re.search("[#?%]", str(folder)) else str(folder)


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def _create_sqlite(path: Path) -> None:
    """Of several processes, one creates the file. A kill leaves a whole store, or none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = path.with_name(f".{path.name}.lock")
    with FileLock(lock):
        if _is_empty(path):
            artifacts = path.with_name(ARTIFACT_FOLDER)
            artifacts.mkdir(exist_ok=True)
            for leftover in ("-wal", "-shm", "-journal"):  # SQLite would replay a deleted store's journal
                path.with_name(path.name + leftover).unlink(missing_ok=True)
            with atomic_write(path) as draft:
                draft.write_bytes(_empty_store())
                with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                    connection.execute(
                        "UPDATE experiments SET artifact_location = ?", [artifact_location(artifacts)]
                    )
                    if _is_on_local_disk(path):
                        connection.execute("PRAGMA journal_mode = WAL")
        lock.unlink(missing_ok=True)  # Whoever still waits for it will find the store.


@functools.cache
def _empty_store() -> bytes:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "mlflow.db"
        SqlAlchemyStore(Address.of(path).uri, folder).engine.dispose()
        return path.read_bytes()


def _create_postgres_tables(address: Address, connection: Any) -> None:
    """The lock is released when the connection closes."""
    from mlflow import MlflowClient

    # MLflow makes its first tables, then migrates them in one transaction, which a kill undoes.
    first = {"experiments", "runs", "tags", "metrics", "params"}
    if _table_names(connection) <= first:
        connection.wait_for("SELECT pg_advisory_lock(%s)", [_POSTGRES_LOCK])
        if _table_names(connection) <= first:
            MlflowClient(address.uri)


@functools.cache
def _migrations() -> Any:
    """The changes to the schema that the installed MLflow knows."""
    from alembic.script import ScriptDirectory
    from mlflow.store import db_migrations

    return ScriptDirectory(db_migrations.__path__[0])


def _is_on_local_disk(path: Path) -> bool:
    """WAL doubles the speed of logging, but needs shared memory, which a network file system lacks."""
    try:
        mounts = [line.split()[1:3] for line in _MOUNTS.read_text().splitlines()]
    except OSError:
        return False
    kinds = {Path(point.replace("\\040", " ")): kind for point, kind in mounts}
    kind = next((kinds[folder] for folder in path.parents if folder in kinds), "")
    return not _NETWORK_FILE_SYSTEMS.fullmatch(kind)
