"""Real MLflow stores of each kind, on this machine's loopback."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
import requests

import evalcore as ec
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import connected

USER, PASSWORD = "admin", "correct-horse-battery"
TIMEOUT_SECONDS = 180


def rate(events=3, *, of=10, dataset="probes"):
    """A small real result, whose value is events / of."""
    outcomes = [number < events for number in range(of)]
    prompts = [f"prompt {number}" for number in range(of)]
    return ec.behaviour_rate(outcomes, prompt_ids=prompts, behaviour="refusal", dataset=dataset)


def client_of(uri):
    """MLflow's own client, for doing what users do without evalcore. A missing store is created."""
    with connected(Address.of(uri), create=True) as client:
        return client


def plain_run(client, name, metrics, *, params=None, tags=None, experiment="0", step=0):
    from mlflow.entities import Metric, Param

    run_id = client.create_run(experiment, run_name=name, tags=tags).info.run_id
    client.log_batch(
        run_id,
        metrics=[Metric(key, value, 1, step) for key, value in metrics.items()],
        params=[Param(key, str(value)) for key, value in (params or {}).items()],
    )
    client.set_terminated(run_id)
    return run_id


def empty(database_uri):
    """Remove all but the default experiment, which is much quicker than starting another server."""
    from sqlalchemy import create_engine, text

    engine = create_engine(Address.of(database_uri).uri)
    with engine.begin() as connection:
        of_runs = ("logged_model_metrics", "logged_models", "tags", "params", "metrics", "latest_metrics")
        for table in (*of_runs, "runs", "experiment_tags", "inputs"):
            connection.execute(text(f"DELETE FROM {table}"))
        connection.execute(text("DELETE FROM experiments WHERE experiment_id <> 0"))
    engine.dispose()


def eventually(is_so):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(folder):
    """`mlflow server` with proxied artifacts and basic authentication. Yields its port."""
    database = f"sqlite:///{folder}/mlflow.db"
    client_of(database)
    with closing(sqlite3.connect(folder / "mlflow.db")) as connection, connection:
        connection.execute("UPDATE experiments SET artifact_location = 'mlflow-artifacts:/0'")
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\n"
        f"auth_cache_ttl_seconds = 600\nadmin_username = {USER}\nadmin_password = {PASSWORD}\n"
    )
    settings = {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"),
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only-for-tests",
    }
    with open_server(folder, "--app-name", "basic-auth", "--backend-store-uri", database, **settings) as port:
        yield port


@contextmanager
def open_server(folder, *options, **settings):
    """`mlflow server` with these options and environment variables. Yields its port."""
    port = free_port()
    settings |= {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    command = [sys.executable, "-m", "mlflow", "server", *options, "--workers", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    # MLflow's client never retries a create, which fails if the server closes an idle connection just then.
    command += ["--uvicorn-opts", "--timeout-keep-alive 3600"]

    def answers():
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok

    with _running(command, folder, answers, signal.SIGKILL, env=os.environ | settings):
        yield port


@contextmanager
def postgres_server():
    """PostgreSQL with a password, as the user `postgres` if the tests run as root. Yields its port."""
    psycopg2 = pytest.importorskip("psycopg2")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    owner = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}
    port = free_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "password").write_text(PASSWORD)
        if owner:
            shutil.chown(folder, **owner)
        options = ["-U", USER, "--pwfile=password", "--auth=md5", "--no-sync", "-E", "UTF8", "--locale=C"]
        subprocess.run([initdb, "-D", "data", *options], cwd=folder, check=True, capture_output=True, **owner)
        command = [Path(initdb).resolve().with_name("postgres"), "-D", "data", "-F"]
        command += ["-h", "127.0.0.1", "-p", str(port), "-k", ""]

        def answers():
            psycopg2.connect(postgres_uri(port)).close()
            return True

        with _running(command, folder, answers, signal.SIGQUIT, **owner):
            yield port


def postgres_uri(port, database="postgres"):
    return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{port}/{database}"


@contextmanager
def _running(command, folder, answers, stop_signal, **options):
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, start_new_session=True, **options
        )
    try:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            with suppress(Exception):
                if answers():
                    break
            assert process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop_signal)
        process.wait()


class Relay:
    """A port that leads to one of the servers above, and that a test can cut or make hang."""

    def __init__(self, server_port):
        self._server_port, self._sockets, self._is_cut = server_port, [], False
        self._flowing, self._last_words = threading.Event(), None
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def cut(self):
        self._is_cut = True
        self._hang_up(*self._sockets)
        try:
            yield
        finally:
            self._is_cut = False

    @contextmanager
    def hung(self, *, at=None):
        """Accept connections and pass nothing on, from now or from when the bytes `at` are sent.

        What was held back arrives afterwards, as it does when a stopped server is resumed.
        """
        self._last_words = at
        if at is None:
            self._flowing.clear()
        try:
            yield
        finally:
            self._last_words = None
            self._flowing.set()

    def close(self):
        self._hang_up(self._listener, *self._sockets)

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                if self._is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self._server_port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if self._last_words and self._last_words in data:
                    self._flowing.clear()
                self._flowing.wait()
                sink.sendall(data)
        self._hang_up(source, sink)

    @staticmethod
    def _hang_up(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
