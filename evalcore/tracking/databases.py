"""Plain connections to MLflow's databases. Unlike MLflow's own client, they never create or migrate one."""

from __future__ import annotations

import os
import sqlite3
from pathlib import Path
from typing import Any

from evalcore.errors import StoreNotFoundError, StoreUnavailableError
from evalcore.tracking.address import Address

_BUSY_SECONDS = 30
_POSTGRES_PATIENCE = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 30_000}


def open_database(address: Address) -> Any:
    """A DB-API connection that can only read, and that holds no transaction between statements."""
    if address.path is None:
        return _open_postgres(address)
    if not address.path.is_file():
        raise no_store(address)
    # mode=ro would fail on the journal that a killed writer leaves, which only a writable connection undoes.
    mode = "immutable=1" if is_someone_elses(address.path) else "mode=rw"
    connection = sqlite3.connect(
        f"{address.path.as_uri()}?{mode}", uri=True, timeout=_BUSY_SECONDS, check_same_thread=False
    )
    connection.execute("PRAGMA query_only = ON")
    return connection


def is_someone_elses(path: Path) -> bool:
    """Whether a SQLite file is at rest, and not ours to write.

    To read it as usual we would have to make its WAL files, which either fails or locks its owner out.
    """
    in_use = any(Path(f"{path}-{suffix}").exists() for suffix in ("wal", "journal"))
    return not in_use and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))


def query(connection: Any, statement: str, parameters: Any = ()) -> list[Any]:
    cursor = connection.cursor()
    try:
        cursor.execute(statement, parameters)
        rows: list[Any] = cursor.fetchall()
        return rows
    finally:
        cursor.close()


def table_names(connection: Any) -> set[str]:
    if isinstance(connection, sqlite3.Connection):
        statement = "SELECT name FROM sqlite_master WHERE type = 'table'"
    else:
        statement = "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"
    return {name for (name,) in query(connection, statement)}


def check_tables(connection: Any, address: Address) -> set[str]:
    """The names of the tables, which must be those of MLflow."""
    tables = table_names(connection)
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


def _open_postgres(address: Address) -> Any:
    try:
        import psycopg2
    except ImportError:
        raise StoreUnavailableError(
            "A PostgreSQL store needs its driver: pip install psycopg2-binary"
        ) from None
    from sqlalchemy import make_url

    url = make_url(address.uri)
    arguments = url.translate_connect_args(username="user", database="dbname")
    connection = psycopg2.connect(**{**_POSTGRES_PATIENCE, **arguments, **url.query})
    connection.set_session(readonly=True, autocommit=True)
    return connection
