"""MLflow's client, set up so that it neither migrates a store, nor retries for minutes, nor phones home."""

from __future__ import annotations

import functools
import logging
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from evalcore.errors import EvalcoreError, StoreNotFoundError, StoreUnavailableError
from evalcore.tracking.backend import watchdog
from evalcore.tracking.backend.address import (
    DEFAULT_WORKSPACE,
    Address,
    Backend,
    chosen_workspace,
    is_mlruns,
    workspaces_enabled,
)
from evalcore.tracking.backend.databases import checkpoint, prepare_database
from evalcore.tracking.backend.postgres import postgres_watchdog

if TYPE_CHECKING:
    from mlflow import MlflowClient

T = TypeVar("T")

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
                logger.addFilter(_is_users)  # for good, as a call that was given up on may fail later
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
            with _in_workspace(address):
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

        if address.path:
            yield MlflowClient(address.uri)
        else:
            client = answered(address, lambda: MlflowClient(address.uri))
            yield cast(MlflowClient, _WatchedClient(client, address))
        if address.backend is Backend.SQLITE and address.path:
            checkpoint(address.path)


def answered(address: Address, work: Callable[[], T], **limits: Any) -> T:
    """Make one call to a remote store, as `Watchdog.call` does."""
    return _watchdog(address).call(work, patience=address.patience, **limits)


def write_seconds(address: Address) -> float:
    """How long one small write may take."""
    return watchdog.UNHURRIED_WRITE_SECONDS if address.unhurried else watchdog.WRITE_SECONDS


def require_answering(address: Address) -> None:
    """Raise StoreUnavailableError if this process has found that a store hangs, and it still does."""
    watchdog.check(address.key, address.patience)


def ping(address: Address) -> None:
    """Raise StoreUnavailableError if a server hangs."""
    with suppress(Exception):  # Any other error is an answer.
        answered(address, functools.partial(_probe_server, address))
    require_answering(address)


def server_request(address: Address, endpoint: str, method: str, **options: Any) -> Any:
    """The JSON that a server answers. Call it within `using_mlflow`."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request, verify_rest_response

    credentials = get_default_host_creds(address.uri)
    response = answered(address, lambda: http_request(credentials, endpoint, method, **options))
    if response.status_code == HTTPStatus.OK:
        with suppress(
            msgspec.DecodeError
        ):  # MLflow's check would parse a page of runs once more, and slowly.
            return msgspec.json.decode(response.content, type=dict)
    return verify_rest_response(response, endpoint).json()


def _watchdog(address: Address) -> watchdog.Watchdog:
    if address.backend is Backend.POSTGRES:
        return postgres_watchdog(address)
    return watchdog.watchdog(address.key, f"The store {address}", functools.partial(_probe_server, address))


def _probe_server(address: Address) -> None:
    """Unlike /health, this needs the server's database. A refusal is an answer too."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    http_request(
        get_default_host_creds(address.uri),
        "/api/2.0/mlflow/experiments/get",
        "GET",
        params={"experiment_id": "0"},
        max_retries=0,
        timeout=watchdog.PATIENCE_SECONDS,
    )


class _WatchedClient:
    """MLflow's client. Each call is watched on its own, so that none follows one that was given up on."""

    def __init__(self, client: MlflowClient, address: Address) -> None:
        self._client, self._address = client, address

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        if not callable(found):
            return found
        # A search for traces fetches every one's spans.
        limits = {} if name == "search_traces" else {"limit": write_seconds(self._address), "writes": True}
        return lambda *given, **named: answered(self._address, lambda: found(*given, **named), **limits)


def _in_workspace(address: Address) -> AbstractContextManager[object]:
    """For this thread alone, whichever workspace the user has chosen since."""
    is_needed = workspaces_enabled() and address.backend is not Backend.SERVER
    if not (address.workspace or chosen_workspace() or is_needed):
        return nullcontext()
    from mlflow.utils.workspace_context import ServerWorkspaceContext

    context: AbstractContextManager[object] = ServerWorkspaceContext(address.workspace or DEFAULT_WORKSPACE)
    return context


def unavailable(address: Address, error: Exception) -> StoreUnavailableError:
    """Say why a store cannot be used. Raise it `from None`, as the cause may quote a password."""
    cause = address.explain(error)
    advice = ""
    if isinstance(error, MemoryError):
        cause = "this process ran out of memory"
    if address.backend is Backend.SERVER and _REFUSED_CREDENTIALS.search(str(error)):
        cause = "it did not accept the credentials"
        advice = " Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
    return StoreUnavailableError(f"The store {address} cannot be used: {cause}.{advice}")


def _is_users(record: logging.LogRecord) -> bool:
    return record.threadName != watchdog.THREAD_NAME


def _drop(record: logging.LogRecord) -> bool:
    return False
