import pytest


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """The default store is then in this test's folder, and nothing waits to be sent."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))
