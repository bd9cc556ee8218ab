"""Features kept by the content of their images, so that no image goes through a network twice."""

from __future__ import annotations

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from evalcore._util.files import cache_folder
from evalcore.models.images.extractor import Pixels

#: For each extractor. Beyond it, the features that were used longest ago make room.
MAX_BYTES = 4 * 2**30

# The version of decoding and preprocessing. Features that were made under another are not used.
_VERSION = 1
_SCHEMA = """
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS features (content TEXT PRIMARY KEY, row BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS sources (source TEXT PRIMARY KEY, content TEXT NOT NULL, used REAL NOT NULL);
"""


class CachedFeatures(NamedTuple):
    """One image's features.

    Attributes:
        content: A digest of its pixels.
        source: A digest of its file, which finds it again without decoding, or else `content`.
    """

    source: str
    content: str
    row: Pixels


class FeatureCache:
    """One extractor's features. It only ever saves time: if it cannot be used, it finds and keeps nothing."""

    def __init__(self, key: str | None) -> None:
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None
        if key is None:
            return
        with suppress(OSError):
            self._path = cache_folder("features") / f"{key}-v{_VERSION}.sqlite"
            self._database = self._connect() or self._connect()  # the first try removes a damaged file

    def find(self, source: str) -> CachedFeatures | None:
        """The entry for a digest of a file or of pixels."""
        query = """
            SELECT content, row FROM features
            WHERE content = coalesce((SELECT content FROM sources WHERE source = ?1), ?1)
        """
        with self._guarded():
            if self._database and (found := self._database.execute(query, [source]).fetchone()):
                return CachedFeatures(source, found[0], np.frombuffer(found[1], "<f4"))
        return None

    def keep(self, entries: Sequence[CachedFeatures]) -> None:
        """Commit at once, so that an interrupted run resumes from here."""
        if self._database is None:
            return
        with self._guarded(), self._database as database:
            rows = [(entry.content, entry.row.astype("<f4").tobytes()) for entry in entries]
            database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)
            sources = [(entry.source, entry.content, time.time()) for entry in entries]
            database.executemany("INSERT OR REPLACE INTO sources VALUES (?, ?, ?)", sources)

    def close(self) -> None:
        if self._database is None:
            return
        with self._guarded(), self._database as database:
            for (size,) in database.execute("SELECT length(row) FROM features LIMIT 1").fetchall():
                oldest = "SELECT source FROM sources ORDER BY used DESC LIMIT -1 OFFSET ?"
                if database.execute(
                    f"DELETE FROM sources WHERE source IN ({oldest})", [MAX_BYTES // size]
                ).rowcount:
                    database.execute(
                        "DELETE FROM features WHERE content NOT IN (SELECT content FROM sources)"
                    )
        self._database.close()

    def _connect(self) -> sqlite3.Connection | None:
        with self._guarded():
            database = sqlite3.connect(self._path, timeout=30, check_same_thread=False)
            database.executescript(_SCHEMA)
            return database
        return None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                    with suppress(OSError):
                        self._path.unlink()
