from contextlib import closing

import pytest

from support.stores import (
    PASSWORD,
    USER,
    Relay,
    client_of,
    empty,
    mlflow_server,
    postgres_server,
    postgres_uri,
)


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with mlflow_server(folder) as port:
        yield port, folder / "mlflow.db"


@pytest.fixture(scope="session")
def postgres_port(tmp_path_factory):
    with postgres_server() as port:
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("postgres"))  # MLflow keeps the artifacts in ./mlruns.
            client_of(postgres_uri(port))
        yield port


@pytest.fixture
def server(_server, monkeypatch):
    port, database = _server
    empty(database)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", USER)
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return f"http://127.0.0.1:{port}"


@pytest.fixture
def postgres(postgres_port):
    empty(postgres_uri(postgres_port))
    return postgres_uri(postgres_port)


@pytest.fixture
def sqlite(tracking_uri):
    client_of(tracking_uri)
    return tracking_uri


@pytest.fixture
def mlruns(tmp_path, monkeypatch):
    from mlflow import MlflowClient

    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        MlflowClient((tmp_path / "mlruns").as_uri())
    return (tmp_path / "mlruns").as_uri()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))


@pytest.fixture(params=["sqlite", "server", "postgres", "mlruns"])
def store(request):
    """The URI of an empty store of each kind."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["server", "postgres"])
def remote(request):
    """The URI of an empty store, and the relay through which it is reached."""
    uri = request.getfixturevalue(request.param)
    port = uri.rpartition(":")[2].partition("/")[0]
    with closing(Relay(int(port))) as relay:
        yield uri.replace(f":{port}", f":{relay.port}"), relay
