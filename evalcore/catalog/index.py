"""The catalog's contents: DuckDB tables that hold each run as it is stored, and others for finding them."""

import gc
import hashlib
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any, TypeVar

import duckdb
import msgspec
import pyarrow as pa
from duckdb.func import ARROW

from evalcore._util.redaction import redact_values
from evalcore._util.text import listed
from evalcore.catalog.tables import LONG_VIEWS, USER_TABLES, RowBuilder, as_table, new_database
from evalcore.errors import EvalcoreError
from evalcore.tracking.backend.threads import in_background
from evalcore.tracking.format.documents import DECLARATION_PREFIX, PREFIX, REVIEWS_TAG, SERIES, storable
from evalcore.tracking.format.stored_run import StoredExperiment, StoredRun
from evalcore.tracking.plain_metrics import PlainReader
from evalcore.tracking.reading import user_tags
from evalcore.tracking.reviews import pinned_reference

T = TypeVar("T")

_TABLES_ADVICE = f"\nThe tables are {listed(USER_TABLES)}."
_READING_STATEMENTS = ("SELECT", "MULTI")  # The second is how DuckDB reads a PIVOT.

_POINTS = "STRUCT(step BIGINT, time TIMESTAMPTZ, value DOUBLE, dataset VARCHAR, model_id VARCHAR)[]"
_OF_RUNS = ("results", "stored", "runs")  # the tables that have rows for each run
MIN_DELETED_TO_COMPACT = 5000
RUNS_PER_BATCH = 500
# One parameter for any number of ids. DuckDB takes in a Python list slowly.
AMONG_IDS = "IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"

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
        self.experiments: dict[str, StoredExperiment] = {}
        self.version = 0
        self._inherited: dict[str, dict[str, str]] = {}
        self._database = new_database()
        self._rows: RowBuilder | None = None
        self._deleted = 0
        self._views_lock, self._has_long_views = threading.Lock(), False

    def add_long_views(self, read_history: Callable[..., pa.Array]) -> None:
        """Only once they are wanted, which keeps them out of the time to start."""
        with self._views_lock:
            if not self._has_long_views:
                with self.cursor() as cursor:
                    points = cursor.sqltype(_POINTS)
                arguments: list[Any] = ["VARCHAR", "VARCHAR", "VARCHAR", "BOOLEAN"]
                self._functions = self.cursor()  # A function lasts as long as its connection.
                self._functions.create_function("read_history", read_history, arguments, points, type=ARROW)
                self._functions.execute(LONG_VIEWS)
                self._has_long_views = True

    def cursor(self) -> duckdb.DuckDBPyConnection:
        """A connection of the caller's own. Threads that share one get each other's answers."""
        return self._database.cursor()

    def fetch(self, statement: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Any]:
        with self.cursor() as cursor:
            return cursor.execute(statement, parameters).fetchall()

    def read_only_query(
        self,
        query: str,
        parameters: Sequence[object],
        fetch: Callable[[duckdb.DuckDBPyRelation], T],
        *,
        on_interrupt: Callable[[], None],
    ) -> T:
        """The answer to a query that may be wrong, may never end, and may not write."""

        def run() -> T:
            statements = cursor.extract_statements(storable(query))
            if len(statements) != 1 or statements[0].type.name not in _READING_STATEMENTS:
                raise EvalcoreError("The catalog can only be read: give one SELECT statement.")
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            # Columns of one name get suffixes, so that each can be told from the others.
            return fetch(cursor.sql(statements[0].query, params=parameters or None).select("*"))

        # In another thread, as Python cannot see Ctrl-C while this one is inside DuckDB.
        with self.cursor() as cursor:
            answer = in_background(run, "evalcore-sql", daemon=False)
            try:
                return answer.result()
            except duckdb.Error as error:
                advice = "" if isinstance(error, duckdb.OutOfMemoryException) else _TABLES_ADVICE
                raise EvalcoreError(f"{error}{advice}") from None
            finally:
                while not answer.done():
                    cursor.interrupt()
                    on_interrupt()
                    wait([answer], 0.1)

    def stored(self, run_ids: Iterable[str]) -> Iterator[StoredRun]:
        """Those of these runs that exist, in the order given, with their experiments' declarations."""
        return map(self._with_inherited, self._as_stored(run_ids))

    def read_declarations(self) -> list[str]:
        """Find what is declared for whole experiments. Returns the ids of those for which it has changed."""
        found: dict[str, dict[str, str]] = {}
        holders = self.fetch("SELECT run_id FROM cache.runs WHERE holds_reviews AND declares")
        for run in self._as_stored(run_id for (run_id,) in holders):
            tags = {key: text for key, text in run.tags.items() if key.startswith(DECLARATION_PREFIX)}
            found.setdefault(run.experiment_id, {}).update(tags)
        before, self._inherited = self._inherited, found
        return [each for each in before | found if before.get(each) != found.get(each)]

    def _with_inherited(self, run: StoredRun) -> StoredRun:
        inherited = self._inherited.get(run.experiment_id)
        return msgspec.structs.replace(run, tags=run.tags | inherited) if inherited else run

    def _as_stored(self, run_ids: Iterable[str]) -> Iterator[StoredRun]:
        wanted = list(run_ids)
        packed = dict(self._of_runs("packed", wanted))
        return (self.packer.unpack(packed[run_id]) for run_id in wanted if run_id in packed)

    def run_ids(self) -> set[str]:
        return {run_id for (run_id,) in self.fetch("SELECT run_id FROM cache.runs")}

    def newest(self, count: int) -> list[str]:
        statement = "SELECT run_id FROM cache.runs ORDER BY started DESC LIMIT ?"
        return [run_id for (run_id,) in self.fetch(statement, [count])]

    def count(self) -> int:
        return int(self.fetch("SELECT count(*) FROM cache.runs")[0][0])

    def set_experiments(self, experiments: Sequence[StoredExperiment]) -> None:
        if list(self.experiments.values()) != list(experiments):
            rows = [(each.experiment_id, each.name, pinned_reference(each.baseline)) for each in experiments]
            with self._changing() as cursor:
                cursor.execute("DELETE FROM cache.experiments")
                self.insert(cursor, {"experiments": as_table("experiments", rows)})
                self.experiments = {each.experiment_id: each for each in experiments}

    def stage(self, runs: Collection[StoredRun], *, all_new: bool = False) -> Callable[[], None]:
        """Prepare those of these runs that are new or have changed. Returns the call that takes them in.

        That must be the next change. It is DuckDB's work, so Python can do something else meanwhile.
        """
        for run in runs:  # Users' SQL can reach every table.
            run.params, run.tags = redact_values(run.params), run.tags | user_tags(run)
        packed = {run.run_id: (run, self.packer.pack(run)) for run in runs}
        known = dict(self._of_runs("checksum", list(packed))) if packed and not all_new else {}
        changed = [
            (run, checksum, content)
            for run, content in packed.values()
            if (checksum := _checksum(content)) != known.get(run.run_id)
        ]
        if not changed:
            return lambda: None
        replace = self._replacement(changed, known)
        declares = any(REVIEWS_TAG in run.tags for run, *_ in changed)

        def take_in() -> None:
            replace()
            if declares:
                self._apply_declarations()

        return take_in

    def _apply_declarations(self) -> None:
        for experiment_id in self.read_declarations():
            statement = "SELECT run_id FROM cache.runs WHERE experiment_id = ? AND NOT holds_reviews"
            run_ids = [run_id for (run_id,) in self.fetch(statement, [experiment_id])]
            for start in range(0, len(run_ids), RUNS_PER_BATCH):
                batch = run_ids[start : start + RUNS_PER_BATCH]
                packed = [(run, self.packer.pack(run)) for run in self._as_stored(batch)]
                replace = self._replacement([(run, _checksum(it), it) for run, it in packed], set(batch))
                replace()

    def _replacement(
        self, changed: Sequence[tuple[StoredRun, int, bytes]], known: Collection[str]
    ) -> Callable[[], None]:
        # Should anything fail, the next builder starts from what the tables really hold.
        rows, self._rows = self._rows or self._row_builder(), None
        stored = as_table("stored", [(run.run_id, checksum, content) for run, checksum, content in changed])
        tables = rows.tables(self._with_inherited(run) for run, *_ in changed) | {"stored": stored}
        outdated = [run.run_id for run, *_ in changed if run.run_id in known]

        def replace() -> None:
            with self._changing() as cursor:
                self._delete(cursor, outdated)
                self.insert(cursor, tables)
            self._rows = rows

        return replace

    def remove(self, run_ids: Collection[str]) -> None:
        if run_ids and (known := dict(self._of_runs("checksum", list(run_ids)))):
            with self._changing() as cursor:
                self._delete(cursor, known)
            self._apply_declarations()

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
                   DELETE FROM cache.runs WHERE run_id IN (FROM gone);
                   DELETE FROM cache.stored WHERE run_id IN (FROM gone)"""
            )
            self._deleted += len(run_ids)
            # A table in memory keeps its deleted rows, and a running run is replaced at every refresh.
            if self._deleted >= MIN_DELETED_TO_COMPACT and self._deleted >= self.count() / 2:
                for name in _OF_RUNS:
                    cursor.execute(f"CREATE OR REPLACE TABLE cache.{name} AS FROM cache.{name}")
                self._deleted = 0

    def _of_runs(self, column: str, run_ids: list[str]) -> list[Any]:
        return self.fetch(
            f"SELECT run_id, {column} FROM cache.stored WHERE run_id {AMONG_IDS}", [id_list(run_ids)]
        )

    def _row_builder(self) -> RowBuilder:
        return RowBuilder(
            self.plain,
            series=self.fetch("FROM cache.series"),
            conditions=self.fetch("FROM cache.conditions"),
            last_run=self.fetch("SELECT coalesce(max(run), 0) FROM cache.runs")[0][0],
        )


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Reading runs makes many objects and no cycles. Searching them for some took up to half of the time."""
    if was_enabled := gc.isenabled():  # If not, another thread may be about to enable it.
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def id_list(run_ids: Iterable[str]) -> str:
    """The parameter of `AMONG_IDS`."""
    return msgspec.json.encode([storable(run_id) for run_id in run_ids]).decode()


def _checksum(packed: bytes) -> int:
    return int.from_bytes(hashlib.sha1(packed, usedforsecurity=False).digest()[:8], signed=True)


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
        return len(plain).to_bytes(4) + bytes(_codec.compress(plain, asbytes=True))

    def unpack(self, packed: bytes) -> StoredRun:
        run, shared = _decoder.decode(_codec.decompress(packed[4:], int.from_bytes(packed[:4])))
        run.tags |= {key: self.shared[number] for key, number in shared.items()}
        return run
