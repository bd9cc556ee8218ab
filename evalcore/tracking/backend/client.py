"""MLflow's client, set up so that it neither migrates a store, nor retries for minutes, nor phones home."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from evalcore.errors import EvalcoreError, StoreNotFoundError, StoreUnavailableError
from evalcore.tracking.backend.address import Address, Backend, is_mlruns
from evalcore.tracking.backend.databases import checkpoint, prepare_database

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0.5",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
_REFUSED_CREDENTIALS = re.compile(r"error code 401|401 Client Error|UNAUTHENTICATED")
# These announce each migration, and print the traceback of errors that they also raise.
_NOISY_LOGGERS = ("mlflow.store.db.utils", "urllib3.connectionpool")


class _Settings:
    """MLflow reads its settings from the environment. Ours hold only while some thread is using it for us,
    and never replace the user's, so that their own logging keeps its retries."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._users += 1
            if self._users > 1:
                return
            for name in _SETTINGS.keys() - os.environ.keys():
                os.environ[name] = _SETTINGS[name]
                self._undo.callback(os.environ.pop, name, None)
            for logger in map(logging.getLogger, _NOISY_LOGGERS):
                logger.addFilter(_drop)
                self._undo.callback(logger.removeFilter, _drop)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_settings = _Settings()


@contextmanager
def using_mlflow(address: Address) -> Iterator[None]:
    """Apply our settings, and turn whatever MLflow and its drivers raise into one clear error."""
    with _settings:
        try:
            yield
        except EvalcoreError:
            raise
        except Exception as error:
            raise unavailable(address, error) from None


@contextmanager
def connected(address: Address, *, create: bool = False) -> Iterator[MlflowClient]:
    """A client to write with. Reading needs none: see `evalcore.catalog.sources`."""
    with using_mlflow(address):
        if address.backend is Backend.FOLDER:
            if not (address.path and is_mlruns(address.path)):
                raise StoreNotFoundError(
                    f"{address.path} is not an MLflow store. To start one there, "
                    f"use sqlite:///{address.path}/mlflow.db."
                )
        elif address.backend is not Backend.SERVER:
            prepare_database(address, create=create)
        from mlflow import MlflowClient

        yield MlflowClient(address.uri)
        if address.backend is Backend.SQLITE and address.path:
            checkpoint(address.path)


def unavailable(address: Address, error: Exception) -> StoreUnavailableError:
    """Say why a store cannot be used. Raise it `from None`, as the cause may quote a password."""
    cause = address.explain(error)
    advice = ""
    if address.backend is Backend.SERVER and _REFUSED_CREDENTIALS.search(str(error)):
        cause = "it did not accept the credentials"
        advice = " Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
    return StoreUnavailableError(f"The store {address} cannot be used: {cause}.{advice}")


def _drop(record: logging.LogRecord) -> bool:
    return False
