"""Plain connections to PostgreSQL, through whichever driver the URI names."""

import functools
import math
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import Any

from evalcore.errors import StoreUnavailableError
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.watchdog import PATIENCE_SECONDS, Watchdog, watchdog

_LIBPQ = {"connect_timeout": int(PATIENCE_SECONDS), "keepalives_idle": 30, "tcp_user_timeout": 30_000}
_OPTIONS: dict[str, dict[str, Any]] = {
    "psycopg2": _LIBPQ,
    "psycopg": {**_LIBPQ, "prepare_threshold": None},  # A pooler may not keep prepared statements.
    "pg8000": {"timeout": 300},
}
_PACKAGES = {"psycopg2": "psycopg2-binary", "psycopg": '"psycopg[binary]"'}
# It waits for the tables, as a migration may hold them. It sets nothing that would outlast it in a pooler.
_PROBE = (
    "BEGIN",
    f"SET LOCAL statement_timeout = {PATIENCE_SECONDS * 1000:.0f}",
    "SELECT 1 FROM runs, tags, metrics LIMIT 0",
    "ROLLBACK",
)


class PostgresConnection:
    """It holds no transaction between statements, and none of its methods waits for a server that hangs."""

    def __init__(self, address: Address) -> None:
        self._address, self._in_use = address, threading.Lock()
        connect = _engine(address.uri).raw_connection
        self._connection = postgres_watchdog(address).call(connect, patience=address.patience)

    def query(self, statement: str, parameters: Sequence[object] = (), limit: float = math.inf) -> list[Any]:
        return postgres_watchdog(self._address).call(
            lambda: self.wait_for(statement, parameters), patience=self._address.patience, limit=limit
        )

    def wait_for(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        """As `query`, however long it takes."""
        with self._in_use, closing(self._connection.cursor()) as cursor:
            cursor.execute(statement, parameters)
            return list(map(tuple, cursor.fetchall()))

    def close(self) -> None:
        if self._in_use.locked():  # by a query that was given up on
            threading.Thread(target=self._close, name="evalcore-close", daemon=True).start()
        else:
            self._close()

    def _close(self) -> None:
        with self._in_use:
            _close(self._connection)


def postgres_watchdog(address: Address) -> Watchdog:
    return watchdog(address.key, f"The store {address}", functools.partial(_probe, _engine(address.uri)))


def _probe(engine: Any) -> None:
    connection = engine.raw_connection()
    try:
        for statement in _PROBE:
            connection.cursor().execute(statement)
    finally:
        _close(connection)


def _close(connection: Any) -> None:
    """SQLAlchemy would log a traceback if that failed."""
    driver = connection.dbapi_connection
    connection.detach()
    with suppress(Exception):  # One that is broken is closed already.
        driver.close()


@functools.lru_cache(maxsize=16)
def _engine(uri: str) -> Any:
    """SQLAlchemy reads the URI, as it does for MLflow."""
    from sqlalchemy import NullPool, create_engine, make_url

    url = make_url(uri)
    driver = url.get_driver_name()
    options = {name: value for name, value in _OPTIONS.get(driver, {}).items() if name not in url.query}
    try:
        return create_engine(
            url,
            poolclass=NullPool,
            pool_reset_on_return=None,
            isolation_level="AUTOCOMMIT",
            connect_args=options,
        )
    except ImportError:
        raise StoreUnavailableError(
            f"A PostgreSQL store needs its driver: pip install {_PACKAGES.get(driver, driver)}"
        ) from None
