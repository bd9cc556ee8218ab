"""The catalog on disk, so that a restart reads nothing that it has read before.

A snapshot is one zip file, with checksums, replaced as a whole. One that cannot be read is simply not used.
"""

import itertools
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec
import pyarrow as pa

from evalcore import __version__
from evalcore._util.files import atomic_write, cache_folder
from evalcore.catalog.index import Index, Packer
from evalcore.catalog.sources.base import Checkpoint, SurveyNotes
from evalcore.catalog.tables import SCHEMAS
from evalcore.protocol import digest
from evalcore.tracking.backend.address import Address
from evalcore.tracking.config import Config
from evalcore.tracking.format.stored_run import StoredExperiment
from evalcore.tracking.plain_metrics import PlainReader

_LAYOUT = 7
ROWS_PER_FILE = 120_000
RUNS_PER_FILE = 1000


class SyncState(msgspec.Struct):
    """How the catalog stands to its store. Times are seconds since 1970.

    Attributes:
        reconciled: When every run was last compared with the store, which took `reconcile_seconds`.
        behind: Whether the store may have changed in ways that only such a comparison finds.
    """

    checkpoint: Checkpoint | None = None
    synced: float | None = None
    reconciled: float = 0
    reconcile_seconds: float = 0
    behind: bool = True
    survey: SurveyNotes = msgspec.field(default_factory=SurveyNotes)


class _Header(msgspec.Struct):
    made_for: str
    state: SyncState
    experiments: list[StoredExperiment]
    shared: list[str]


class Snapshot:
    def __init__(self, address: Address, config: Config) -> None:
        self._name = f"{address.key}-{digest(repr(config))}.zip"
        self._made_for = digest(f"{__version__} {_LAYOUT} {SCHEMAS}")

    @property
    def path(self) -> Path:
        return cache_folder("catalog") / self._name

    def load(self, plain: PlainReader) -> tuple[Index, SyncState]:
        """What was saved, or else an empty catalog."""
        with suppress(Exception), zipfile.ZipFile(self.path) as archive:  # Damage can show as any error.
            header = msgspec.msgpack.decode(archive.read("header"), type=_Header)
            if header.made_for == self._made_for:
                return _restore(archive, header, plain), header.state
        return Index(plain), SyncState()

    def save(self, index: Index, state: SyncState) -> None:
        """A full or read-only disk only costs the next start its speed."""
        header = _Header(self._made_for, state, list(index.experiments.values()), index.packer.shared)
        with suppress(OSError), atomic_write(self.path) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.writestr("header", msgspec.msgpack.encode(header))
            for number, (name, content) in enumerate(_parts(index)):
                archive.writestr(f"{name}/{number}", content)


def _parts(index: Index) -> Iterator[tuple[str, pa.Buffer]]:
    """In pieces, so that neither saving nor loading holds the whole catalog twice."""
    for name in SCHEMAS:
        rows = RUNS_PER_FILE if name == "stored" else ROWS_PER_FILE
        with index.cursor() as cursor:
            for batch in cursor.sql(f"FROM cache.{name}").to_arrow_reader(rows):
                content = pa.BufferOutputStream()
                with pa.ipc.new_stream(content, batch.schema) as writer:
                    writer.write(batch)
                yield name, content.getvalue()


def _restore(archive: zipfile.ZipFile, header: _Header, plain: PlainReader) -> Index:
    def read(name: str) -> Iterator[pa.Table]:
        members = (member for member in archive.namelist() if member.startswith(f"{name}/"))
        return (pa.ipc.open_stream(archive.read(member)).read_all() for member in members)

    def fill(name: str) -> None:
        pieces = read(name)
        first = list(itertools.islice(pieces, 2))  # while DuckDB starts
        with index.cursor() as cursor:
            for piece in itertools.chain(first, pieces):
                Index.insert(cursor, {name: piece})

    index = Index(plain)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fill, reversed(SCHEMAS)))  # the largest first
    index.packer = Packer(header.shared)
    index.experiments = {each.experiment_id: each for each in header.experiments}
    index.read_declarations()
    return index
