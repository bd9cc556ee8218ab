"""Artifacts on other machines, and which machines may be contacted for them.

Whoever can create an experiment chooses its artifact location, and MLflow sends the user's credentials to
whichever host that names. So a host needs another reason to be trusted than that a run names it.
"""

from __future__ import annotations

import math
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

from cachetools import TTLCache, cached

from evalcore._util.files import atomic_write
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.tracking.backend import watchdog
from evalcore.tracking.backend.address import DEFAULT_WORKSPACE, Address, Backend
from evalcore.tracking.backend.client import (
    ping,
    require_answering,
    server_request,
    using_mlflow,
    write_seconds,
)

TRUSTED_HOSTS = "EVALCORE_ARTIFACT_HOSTS"

_SERVER_SCHEMES = ("mlflow-artifacts", "http", "https")
# MLflow finds these by the user's own settings, or checks the host. For SFTP it must be in known_hosts.
_CHECKED_SCHEMES = ("s3", "gs", "wasbs", "sftp")
# With these it takes any host for the provider's. No host means the user's own Hadoop cluster.
_PROVIDERS = {
    "hdfs": "",
    "viewfs": "",
    "r2": r"[\w.-]+@[\w.-]+\.r2\.cloudflarestorage\.com",
    "b2": r"[\w.-]+@[\w.-]+\.backblazeb2\.com",
    "abfss": r"[\w$-]+@[\w.-]+\.(core\.(windows\.net|chinacloudapi\.cn|usgovcloudapi\.net)|microsoft\.com)",
}
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_HOST = re.compile(r"(?P<name>[\w.-]+|\[[0-9a-fA-F:]+\])(?::(?P<port>\d{1,5}))?", re.ASCII)
_SLOWEST_BYTES_PER_SECOND = 10_000  # of one upload, while others share its link


def is_remote(address: Address, uri: str) -> bool:
    """Whether artifacts lie on another server or in cloud storage."""
    scheme, _, rest = uri.partition(":")
    if scheme == "mlflow-artifacts" and address.path:  # A server's own files lie beside its database.
        return rest.startswith("//") and _is_listed(_host(urlsplit(uri), "http"))
    return re.fullmatch(r"[a-zA-Z][\w+.-]+", scheme) is not None and scheme != "file" and scheme != uri


@dataclass(frozen=True, slots=True)
class Repository:
    """One run's artifacts, at a host that may be contacted."""

    address: Address
    uri: str = field(repr=False)

    @classmethod
    def of(cls, address: Address, uri: str) -> Repository:
        """Raises EvalcoreError if the host is not trusted."""
        parts = urlsplit(uri)
        if parts.scheme in _CHECKED_SCHEMES or re.fullmatch(
            _PROVIDERS.get(parts.scheme, "(?!)"), parts.netloc
        ):
            return cls(address, uri)
        store = urlsplit(address.uri)
        scheme = parts.scheme
        if scheme == "mlflow-artifacts":
            scheme = store.scheme if address.backend is Backend.SERVER else "http"
        host = _host(parts, scheme)
        if address.backend is Backend.SERVER and parts.scheme in _SERVER_SCHEMES:
            own = _host(store, store.scheme)
            # Written on the server's machine, or by another name for this one.
            is_alias = host and own and host[0] in _LOOPBACK and host[1] == own[1]
            is_own = parts.netloc in ("", store.netloc.rpartition("@")[2]) or (host and host == own)
            if is_own or (is_alias and not _is_listed(host)):
                origin = (
                    f"{store.scheme}://{store.netloc}"
                    if parts.scheme != "mlflow-artifacts"
                    else "mlflow-artifacts:"
                )
                return cls(address, f"{origin}/{parts.path.lstrip('/')}")  # No path can then pass for a host.
            if host and not _is_listed(host) and _default_host(address) == (parts.scheme, host):
                return cls(address, uri)
        if _is_listed(host):
            if parts.scheme == "mlflow-artifacts" and address.backend is not Backend.SERVER:
                return cls(address, f"http://{parts.netloc}/api/2.0/mlflow-artifacts/artifacts{parts.path}")
            return cls(address, uri)
        if not parts.netloc and parts.scheme == "mlflow-artifacts":
            raise EvalcoreError(
                "The run's artifacts are kept by an MLflow server. Give its address as the tracking URI."
            )
        named = parts.netloc.rpartition("@")[2]
        advice = f" If you trust it with your credentials, set {TRUSTED_HOSTS}={named}." if host else ""
        raise EvalcoreError(
            f"The run's artifacts are at {parts.scheme}://{named:.200}, which is neither this store's server "
            f"nor cloud storage.{advice}"
        )

    def upload(self, folder: str, name: str, content: bytes) -> None:
        def work(repository: Any, root: str) -> None:
            with tempfile.TemporaryDirectory() as copies:
                (Path(copies) / name).write_bytes(content)
                repository.log_artifact(str(Path(copies) / name), root + folder)

        limit = write_seconds(self.address) + len(content) / _SLOWEST_BYTES_PER_SECOND
        self._call(work, limit=limit, writes=True)

    def download(self, name: str, path: Path) -> None:
        """The file appears whole or not at all, if need be after it was given up on."""

        def work(repository: Any, root: str) -> None:
            with atomic_write(path) as draft:
                # Every repository implements this. `download_artifacts` would list the path first, and wait
                # in a thread that keeps Python from exiting.
                repository._download_file(root + name, str(draft))

        self._call(work)

    def _call(self, work: Callable[[Any, str], None], limit: float = math.inf, writes: bool = False) -> None:
        address, parts = self.address, urlsplit(self.uri)
        host = parts.netloc.rpartition("@")[2]
        is_proxied = parts.scheme in _SERVER_SCHEMES and parts.netloc in ("", urlsplit(address.uri).netloc)
        name = (
            f"The artifact store of {address}"
            if is_proxied
            else f"The artifact store {parts.scheme}://{host}"
        )

        def probe() -> None:
            if is_proxied:
                with suppress(StoreUnavailableError):  # A prompt error would count as an answer.
                    ping(address)
            self._use(lambda found, root: found.list_artifacts(f"{root}-"), "probe")

        if is_proxied:
            require_answering(address)
        with using_mlflow(address):
            import mlflow.store.artifact.artifact_repository_registry  # noqa: F401  (before the clock starts)

            started = time.monotonic()
            try:
                watchdog.watchdog((address.key, parts.scheme, host), name, probe).call(
                    lambda: self._use(work), patience=address.patience, limit=limit, writes=writes
                )
            except StoreUnavailableError:
                # If the whole server hangs, what the caller goes on to show is a snapshot.
                if is_proxied and time.monotonic() - started > watchdog.PROBE_INTERVAL_SECONDS:
                    ping(address)
                raise

    def _use(self, work: Callable[[Any, str], object], purpose: str = "files") -> None:
        """`work` gets one of MLflow's repositories, and the path of the run's artifacts in it."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        parts = urlsplit(self.uri)
        if parts.scheme != "sftp":
            work(get_artifact_repository(self.uri, tracking_uri=self.address.uri), "")
            return
        # This kind opens up to 20 connections when it is made, so one serves all of a host's runs.
        server, root = (f"sftp://{parts.netloc}/", purpose, os.getpid()), f"{parts.path.strip('/')}/"
        kept = _sftp.get(server)
        try:
            work(kept or _connect_sftp(server), root)
        except (FileNotFoundError, PermissionError):
            raise
        except Exception:
            if kept is None:
                raise
            work(_connect_sftp(server, instead_of=kept), root)  # The server may have closed idle ones.


_sftp: dict[tuple[str, str, int], Any] = {}
_sftp_lock = threading.Lock()


def _connect_sftp(server: tuple[str, str, int], instead_of: object = None) -> Any:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    with _sftp_lock:
        if _sftp.get(server) is instead_of:
            try:
                _sftp[server] = get_artifact_repository(server[0])
            except ImportError:
                raise StoreUnavailableError(
                    'MLflow needs two packages for artifacts on SFTP: pip install pysftp "paramiko<4"'
                ) from None
        return _sftp[server]


def _host(parts: SplitResult, scheme: str) -> tuple[str, int | None] | None:
    """A name and a port. None if libraries could disagree about them."""
    user, _, host = parts.netloc.rpartition("@")
    if "\\" in user or not (found := _HOST.fullmatch(host)):
        return None
    port = int(found["port"]) if found["port"] else {"http": 80, "https": 443}.get(scheme)
    return found["name"].strip("[]").lower(), port


def _is_listed(host: tuple[str, int | None] | None) -> bool:
    """A host that is listed without a port is trusted on all of them."""
    entries = os.environ.get(TRUSTED_HOSTS, "").replace(",", " ").split()
    listed = {_host(SplitResult("", entry, "", "", ""), "") for entry in entries}
    return host is not None and (host in listed or (host[0], None) in listed)


@cached(TTLCache(16, 600), lock=threading.Lock())
def _default_host(address: Address) -> tuple[str, tuple[str, int | None] | None] | None:
    """Where the server's operator keeps artifacts, as on an artifacts-only server.

    The first experiment has the server's `--default-artifact-root`, and no request can change its location.
    """
    from mlflow import MlflowException

    with using_mlflow(address.in_workspace(address.workspace and DEFAULT_WORKSPACE)):
        try:
            found = server_request(
                address, "/api/2.0/mlflow/experiments/get", "GET", params={"experiment_id": "0"}
            )
        except MlflowException as error:
            if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
                return None
            raise
    parts = urlsplit(found["experiment"].get("artifact_location", ""))
    scheme = urlsplit(address.uri).scheme if parts.scheme == "mlflow-artifacts" else parts.scheme
    return parts.scheme, _host(parts, scheme)
