"""The catalog's contents: each run as it is stored, and DuckDB tables for finding them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from evalcore.catalog.tables import RowBuilder, as_table, new_database
from evalcore.errors import EvalcoreError
from evalcore.tracking.format.documents import PREFIX, SERIES, storable
from evalcore.tracking.format.stored_run import StoredExperiment, StoredRun
from evalcore.tracking.plain_metrics import PlainReader
from evalcore.tracking.reviews import pinned_reference

_READING_STATEMENTS = ("SELECT", "MULTI")  # The second is how DuckDB reads a PIVOT.

_SHARED_PREFIX = f"{PREFIX}{SERIES}."
_codec = pa.Codec("snappy")
_encoder = msgspec.msgpack.Encoder(order="deterministic")
_decoder = msgspec.msgpack.Decoder(tuple[StoredRun, dict[str, int]])


class Index:
    """One thread may change it while any number read it.

    Attributes:
        version: Goes up whenever the contents change.
    """

    def __init__(self, plain: PlainReader) -> None:
        self.plain = plain
        self.packer = Packer()
        self.packed: dict[str, bytes] = {}
        self.experiments: dict[str, StoredExperiment] = {}
        self.version = 0
        self._database = new_database()
        self._rows: RowBuilder | None = None

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection of the caller's own. Threads that share one get each other's answers."""
        return self._database.cursor()

    def fetch(self, statement: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        with self.cursor() as cursor:
            return cursor.execute(statement, parameters).fetchall()

    @contextmanager
    def read_only_query(self, query: str, parameters: Sequence[object]) -> Iterator[duckdb.DuckDBPyRelation]:
        """The answer to a query that may be wrong, and may not write."""
        try:
            with self.cursor() as cursor:
                statements = cursor.extract_statements(storable(query))
                if len(statements) != 1 or statements[0].type.name not in _READING_STATEMENTS:
                    raise EvalcoreError("The catalog can only be read: give one SELECT statement.")
                cursor.execute("BEGIN TRANSACTION READ ONLY")
                answer = cursor.sql(statements[0].query, params=parameters or None)
                # Columns of one name get suffixes, so that each can be told from the others.
                yield answer.select("*")
        except duckdb.Error as error:
            raise EvalcoreError(f"{error}\nThe tables are results, runs and experiments.") from None

    def stored(self, run_id: str) -> StoredRun | None:
        packed = self.packed.get(run_id)
        return None if packed is None else self.packer.unpack(packed)

    def set_experiments(self, experiments: Sequence[StoredExperiment]) -> None:
        if list(self.experiments.values()) != list(experiments):
            rows = [(each.experiment_id, each.name, pinned_reference(each.baseline)) for each in experiments]
            with self._changing() as cursor:
                cursor.execute("DELETE FROM cache.experiments")
                self.insert(cursor, {"experiments": as_table("experiments", rows)})
                self.experiments = {each.experiment_id: each for each in experiments}

    def update(self, runs: Collection[StoredRun]) -> None:
        """Take in those of these runs that are new or have changed."""
        packed = {run.run_id: (run, self.packer.pack(run)) for run in runs}
        changed = {key: pair for key, pair in packed.items() if self.packed.get(key) != pair[1]}
        if not changed:
            return
        # Should anything fail, the next builder starts from what the tables really hold.
        rows, self._rows = self._rows or self._row_builder(), None
        with self._changing() as cursor:
            self._delete(cursor, changed.keys() & self.packed.keys())
            self.insert(cursor, rows.tables(run for run, _ in changed.values()))
            self.packed.update((run_id, content) for run_id, (_, content) in changed.items())
        self._rows = rows

    def remove(self, run_ids: Collection[str]) -> None:
        if known := [run_id for run_id in run_ids if run_id in self.packed]:
            with self._changing() as cursor:
                self._delete(cursor, known)
            for run_id in known:
                del self.packed[run_id]

    @staticmethod
    def insert(cursor: duckdb.DuckDBPyConnection, tables: Mapping[str, pa.Table]) -> None:
        for name, table in tables.items():
            if len(table):
                cursor.from_arrow(table).insert_into(f"cache.{name}")

    @contextmanager
    def _changing(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self.cursor() as cursor:  # Closing it undoes a transaction that was not committed.
            cursor.begin()
            yield cursor
            cursor.commit()
        self.version += 1

    def _delete(self, cursor: duckdb.DuckDBPyConnection, run_ids: Collection[str]) -> None:
        if run_ids:
            cursor.register("gone", pa.table({"run_id": list(run_ids)}))
            cursor.execute(
                """DELETE FROM cache.results
                   WHERE run IN (SELECT run FROM cache.runs JOIN gone USING (run_id));
                   DELETE FROM cache.runs WHERE run_id IN (FROM gone)"""
            )

    def _row_builder(self) -> RowBuilder:
        return RowBuilder(
            self.plain,
            series=self.fetch("FROM cache.series"),
            conditions=self.fetch("FROM cache.conditions"),
            last_run=self.fetch("SELECT coalesce(max(run), 0) FROM cache.runs")[0][0],
        )


class Packer:
    """Equal runs pack to equal bytes. The long tags that runs repeat from each other are kept once."""

    def __init__(self, shared: Iterable[str] = ()) -> None:
        self.shared = list(shared)
        self._numbers = {text: number for number, text in enumerate(self.shared)}

    def pack(self, run: StoredRun) -> bytes:
        own, shared = {}, {}
        for key, text in run.tags.items():
            if not key.startswith(_SHARED_PREFIX):
                own[key] = text
                continue
            number = shared[key] = self._numbers.setdefault(text, len(self.shared))
            if number == len(self.shared):
                self.shared.append(text)
        plain = _encoder.encode((msgspec.structs.replace(run, tags=own), shared))
        return len(plain).to_bytes(4) + bytes(_codec.compress(plain))

    def unpack(self, packed: bytes) -> StoredRun:
        run, shared = _decoder.decode(_codec.decompress(packed[4:], int.from_bytes(packed[:4])))
        run.tags |= {key: self.shared[number] for key, number in shared.items()}
        return run
