import pytest

from support.mock_api import mock_api


@pytest.fixture(autouse=True)
def _no_cache_and_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def api():
    with mock_api() as api:
        yield api
