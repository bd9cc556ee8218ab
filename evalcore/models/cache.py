"""Model outputs on disk, so that an interrupted run resumes and nothing is computed twice."""

from __future__ import annotations

import sqlite3
import threading
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from evalcore._util.files import cache_folder

#: For each cache. Beyond it, the least recently used outputs make room.
MAX_BYTES = 4 * 2**30
SECONDS_BETWEEN_SAVES = 2.0

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_SCHEMA = """
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS outputs (key TEXT PRIMARY KEY, used REAL, size INT, crc INT, value BLOB);
    CREATE INDEX IF NOT EXISTS by_use ON outputs (used, size);
"""
_EVICT = """
    DELETE FROM outputs WHERE rowid IN (SELECT id FROM (
        SELECT rowid AS id, sum(size) OVER (ORDER BY used DESC ROWS UNBOUNDED PRECEDING) AS total FROM outputs
    ) WHERE total > ?)
"""


class OutputCache:
    """Bytes by key, which threads and processes can share. Use it in a `with` block.

    It only ever saves time: when it is damaged or the disk is full, it finds and keeps nothing.

    Args:
        kind: Its folder, such as "features".
        name: Stands for all that the outputs depend on besides their keys. None turns the cache off.
    """

    def __init__(self, kind: str, name: str | None) -> None:
        self._lock = threading.RLock()
        self._path: Path | None = None
        self._database: sqlite3.Connection | None = None
        self._unsaved: dict[str, bytes] = {}
        self._used: list[str] = []
        self._saved_at = time.monotonic()
        if name is not None:
            with suppress(OSError):
                self._path = path = cache_folder(kind) / f"{name}.sqlite"
                # A first try that finds the file damaged removes it.
                self._database = self._connect(path) or self._connect(path)

    def __enter__(self) -> OutputCache:
        return self

    def __exit__(self, *error: object) -> None:
        if self._database:
            self._save(self._database)
            with self._guarded(), self._database:
                self._database.execute(_EVICT, [MAX_BYTES])
            self._database.close()

    def get(self, key: str) -> bytes | None:
        if not self._database:
            return None
        with self._guarded():
            if key in self._unsaved:
                return self._unsaved[key]
            query = "SELECT CAST(value AS BLOB), crc FROM outputs WHERE key = ?"
            for value, crc in self._database.execute(query, [key]).fetchall():
                if value and crc == _crc(key, value):  # SQLite does not notice damage within a value
                    self._used.append(key)
                    return bytes(value)
        return None

    def put(self, outputs: Mapping[str, bytes]) -> None:
        """Outputs reach the disk every few seconds, and when the block ends, however it ends."""
        if self._database:
            with self._lock:
                self._unsaved |= outputs
                if time.monotonic() - self._saved_at > SECONDS_BETWEEN_SAVES:
                    self._save(self._database)

    def discard(self, keys: Iterable[str]) -> None:
        """Forget outputs that have turned out to be wrong."""
        if self._database:
            self._save(self._database)
            with self._guarded(), self._database:
                self._database.executemany("DELETE FROM outputs WHERE key = ?", ([key] for key in keys))

    def delete(self) -> None:
        if self._path:
            with suppress(OSError):
                self._path.unlink()

    def _save(self, database: sqlite3.Connection) -> None:
        with self._guarded(), database:
            now, unsaved, used = time.time(), self._unsaved, self._used
            self._unsaved, self._used = {}, []
            database.executemany("UPDATE outputs SET used = ? WHERE key = ?", ((now, key) for key in used))
            rows = ((key, now, len(value), _crc(key, value), value) for key, value in unsaved.items())
            database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, ?)", rows)
        self._saved_at = time.monotonic()

    def _connect(self, path: Path) -> sqlite3.Connection | None:
        with self._guarded():
            database = sqlite3.connect(path, timeout=30, check_same_thread=False)
            database.executescript(_SCHEMA)
            return database
        return None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                    self.delete()


def _crc(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
