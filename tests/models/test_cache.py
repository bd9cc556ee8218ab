import subprocess
import sys

import pytest

from evalcore._util.files import cache_folder
from evalcore.models.cache import OutputCache

WRITER = """
import os, sys
from evalcore.models import cache
cache.SECONDS_BETWEEN_SAVES = -1
outputs = cache.OutputCache("outputs", "model")
for number in range(20):
    outputs.put({f"{sys.argv[1]} {number}": b"%d" % number})
os._exit(0)  # as when it is killed: nothing is closed
"""


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))


def put(**outputs):
    with OutputCache("outputs", "model") as cache:
        cache.put(outputs)


def get(*keys):
    with OutputCache("outputs", "model") as cache:
        return [cache.get(key) for key in keys]


def test_processes_that_write_at_once_and_are_killed_lose_nothing_that_was_saved():
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    keys = [f"{name} {number}" for name in "abc" for number in range(20)]
    assert get(*keys) == [b"%d" % number for number in range(20)] * 3


def test_a_damaged_value_is_not_found_and_can_be_replaced():
    put(a=b"first value", b=b"second value")
    (path,) = cache_folder("outputs").iterdir()
    path.write_bytes(path.read_bytes().replace(b"first value", b"first vague"))
    assert get("a", "b") == [None, b"second value"]
    put(a=b"again")
    assert get("a") == [b"again"]


def test_a_full_disk_costs_only_the_new_outputs():
    put(old=b"kept")
    with OutputCache("outputs", "model") as cache:
        cache._database.execute("PRAGMA max_page_count = 1")  # SQLite then reports a full disk
        cache.put({"new": bytes(100_000)})
    assert get("old", "new") == [b"kept", None]


def test_without_a_name_nothing_is_kept(tmp_path):
    with OutputCache("outputs", None) as cache:
        cache.put({"a": b"value"})
        assert cache.get("a") is None
    assert not (tmp_path / "home").exists()
