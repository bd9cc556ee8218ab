"""SQL stores, read with plain SQL. It uses only columns that old versions of MLflow have too."""

import itertools
import secrets
import sqlite3
import threading
import time
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from evalcore._util.redaction import redact_values
from evalcore.catalog.sources.base import Checkpoint, KnownRuns, Links, MetricId, Sample, Source, SurveyNotes
from evalcore.run import short_id
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.databases import (
    check_tables,
    is_read_only,
    no_store,
    open_database,
    query,
    workspace_in,
)
from evalcore.tracking.dataset_digests import is_covered
from evalcore.tracking.format.documents import BASELINE_TAG, METRIC_PREFIX, SERIES_PREFIX
from evalcore.tracking.format.stored_run import (
    CONTEXT_TAG,
    IGNORED_METRIC_PREFIXES,
    IGNORED_TAGS,
    PARENT_TAG,
    DatasetInput,
    LoggedModel,
    Point,
    StoredExperiment,
    StoredRun,
    metric_value,
)

RUNS_PER_QUERY = 500
# Fetching a value from its own page costs as much as passing over this many in an index.
_ROWS_PER_LOOKUP = 30
# Some file systems keep times only this finely, so a younger file may change again without its time changing.
_SETTLED_SECONDS = 2
# Each sync starts with the marks, which are quick, so a dead connection is soon given up on.
_MARKS_SECONDS = 10
MAX_COLUMN_BYTES = 2**26
MAX_REPEATED_TAGS, _SAMPLE_STEP = 16, 10
# It stands for a text that is at hand. A tag can hold it, but no part of a series document can.
_REPEATED = "\x1d"
# It cannot overlap itself, and a search for it moves on by its length.
_SEPARATOR = "\x1e" + "\x1f" * 15

_NAME = """coalesce(nullif(name, ''), (
    SELECT value FROM tags WHERE key = 'mlflow.runName' AND tags.run_uuid = runs.run_uuid), '')"""
_ACTIVE = "FROM runs WHERE lifecycle_stage = 'active' {in_workspace}"
# Params come as JSON, since a run has many, and each row costs Python more than its content does.
_RUNS = f"""
    SELECT run_uuid, {_NAME}, CAST(experiment_id AS TEXT), coalesce(status, 'FINISHED'),
           CAST(coalesce(start_time, 0) AS BIGINT), coalesce(artifact_uri, ''),
           coalesce((SELECT {{as_object}} FROM params WHERE params.run_uuid = runs.run_uuid), 'null')
    {_ACTIVE} AND run_uuid {{among}}"""
_TAGS_WHERE = "SELECT run_uuid, key, coalesce(value, '') FROM tags WHERE"
_TAGS = f"""
    SELECT run_uuid, key, CASE WHEN {{is_repeated}} THEN '{_REPEATED}' ELSE coalesce(value, '') END FROM tags
    WHERE run_uuid {{among}} AND key NOT IN {IGNORED_TAGS}"""
_PLAIN_METRIC = " AND ".join(f"substr(key, 1, {len(p)}) <> '{p}'" for p in IGNORED_METRIC_PREFIXES)
_METRICS = f"""
    SELECT run_uuid, key, value, is_nan, step, coalesce(timestamp, 0) FROM latest_metrics
    WHERE run_uuid {{among}} AND {_PLAIN_METRIC}"""
_INPUTS = f"""
    SELECT i.destination_id, d.name, d.digest, coalesce(t.value, ''), d.dataset_schema, d.dataset_profile
    FROM inputs i JOIN datasets d ON d.dataset_uuid = i.source_id
    LEFT JOIN input_tags t ON t.input_uuid = i.input_uuid AND t.name = '{CONTEXT_TAG}'
    WHERE i.destination_type = 'RUN' AND i.source_type = 'DATASET' AND i.destination_id {{among}}"""
# Without the order, SQLite takes the index by key alone, and passes over every run's values.
_HISTORY = """
    SELECT step, timestamp, CASE WHEN is_nan THEN NULL ELSE value END
    FROM metrics WHERE run_uuid = {0} AND key = {0} ORDER BY step"""
_MODELS = """
    SELECT model_id, name, coalesce(source_run_id, '') FROM logged_models WHERE lifecycle_stage = 'active'"""
_LINKED = """
    SELECT run_id, metric_name, metric_step, metric_timestamp_ms, coalesce(metric_value, 0), model_id,
           coalesce(dataset_name, ''), coalesce(dataset_digest, '')
    FROM {rows} JOIN logged_models USING (model_id) WHERE lifecycle_stage = 'active' AND {condition}"""
_LAST_LINKED = """(
    SELECT *, row_number() OVER (PARTITION BY run_id, model_id, metric_name, dataset_name, dataset_digest
                                 ORDER BY metric_step DESC, metric_timestamp_ms DESC) AS place
    FROM logged_model_metrics WHERE {condition}) AS ranked"""
_UNSETTLED = """
    SELECT run_uuid, CASE WHEN lifecycle_stage = 'active' THEN status ELSE 'deleted' END
    FROM runs WHERE lifecycle_stage <> 'active' OR status IN ('RUNNING', 'SCHEDULED')"""
_EXPERIMENTS = f"""
    SELECT CAST(e.experiment_id AS TEXT), e.name, t.value
    FROM experiments e
    LEFT JOIN experiment_tags t ON t.experiment_id = e.experiment_id AND t.key = '{BASELINE_TAG}'
    WHERE e.lifecycle_stage = 'active' {{in_workspace}} ORDER BY e.experiment_id"""


class _DatabaseSource(Source):
    few_runs = 1000
    _PLACEHOLDER: str
    _AS_OBJECT: str
    _USERS_TAGS: str  #: The statement for every tag that is not MLflow's or evalcore's, and for parents.

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._connection: Any = None
        self._tables: set[str] = set()
        self._workspace: str | None = None
        self._repeated: dict[str, str] = {}

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.marks(), self._position(), dict(self._query(_UNSETTLED)))

    def experiments(self) -> list[StoredExperiment]:
        self._workspace = workspace_in(self._connect(), self.address, self._tables)
        statement = _EXPERIMENTS.format(in_workspace=self._in_workspace("e"))
        return [StoredExperiment(*row) for row in self._query(statement)]

    def all_runs(self) -> Iterator[StoredRun]:
        # In the order of the table, so that neighbouring rows are read together.
        active = _ACTIVE.format(in_workspace=self._in_workspace("runs"))
        return self.runs([run_id for (run_id,) in self._texts(f"SELECT run_uuid {active}", columns=1)])

    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        wanted = list(run_ids)
        links = self._links(wanted) if wanted else Links()
        with_metrics = True
        for start in range(0, len(wanted), RUNS_PER_QUERY):
            if start == RUNS_PER_QUERY:  # Only worth asking for many runs, and while Python has work to do.
                with_metrics = self._has_plain_metrics()
            for run in self._read(wanted[start : start + RUNS_PER_QUERY], with_metrics):
                yield self._attach(run, links) if links.models else run

    def survey(self, known: KnownRuns, notes: SurveyNotes) -> set[str]:
        """Compare every run's name, parent and users' tags, which are a small part of what it holds."""
        active = _ACTIVE.format(in_workspace=self._in_workspace("runs"))
        names = dict(self._texts(f"SELECT run_uuid, {_NAME} {active}", columns=2))
        tags: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for run_id, key, value in self._texts(self._USERS_TAGS, columns=3):
            tags[run_id][key] = value
        changed = set()
        for run_id, name, parent_id, known_tags in known.outlines():
            stored_name, stored = names.pop(run_id, None), tags.get(run_id, {})
            shown = {} if known_tags == "{}" else msgspec.json.decode(known_tags)
            if (
                stored_name is None
                or name != (stored_name or short_id(run_id))
                or parent_id != stored.pop(PARENT_TAG, None)
                or (shown != stored and shown != redact_values(stored))
            ):
                changed.add(run_id)
        return changed | names.keys()

    def history(self, metric: MetricId) -> Sequence[Sample]:
        return self._query(_HISTORY.format(self._PLACEHOLDER), metric[1:])

    def linked_points(self, metric: MetricId) -> list[Point]:
        condition = f"run_id = {self._PLACEHOLDER} AND metric_name = {self._PLACEHOLDER}"
        rows = self._query(_LINKED.format(rows="logged_model_metrics", condition=condition), metric[1:])
        return [point for _, point in map(_linked_point, rows)]

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    @abstractmethod
    def _position(self) -> tuple[int, ...]: ...

    @abstractmethod
    def _among(self, run_ids: list[str]) -> tuple[str, Sequence[object]]:
        """The end of a condition that a column is one of these, and its parameters."""

    @abstractmethod
    def _has_plain_metrics(self) -> bool:
        """Whether any run may have some."""

    def _links(self, run_ids: list[str]) -> Links:
        """In one pass, as MLflow has no index that finds a run's links."""
        self._connect()
        if "logged_models" not in self._tables or not (models := self._query(_MODELS)):
            return Links()
        among, parameters = self._among(run_ids) if len(run_ids) <= RUNS_PER_QUERY else ("IS NOT NULL", ())
        last = _LINKED.format(rows=_LAST_LINKED.format(condition=f"run_id {among}"), condition="place = 1")
        return Links(map(LoggedModel._make, models), map(_linked_point, self._query(last, parameters)))

    def _read(self, run_ids: list[str], with_metrics: bool) -> Collection[StoredRun]:
        among, parameters = self._among(run_ids)
        parts = {"among": among, "in_workspace": self._in_workspace("runs"), "as_object": self._AS_OBJECT}
        heads = self._texts(_RUNS.format(**parts), parameters, columns=7)
        runs = {
            run_id: StoredRun(run_id, name, experiment, status, int(started), uri, {}, _params(params))
            for run_id, name, experiment, status, started, uri, params in heads
        }
        deleted = StoredRun("", "", "", "", 0, "")
        self._read_tags(run_ids, {run_id: run.tags for run_id, run in runs.items()})
        metrics = self._query(_METRICS.format(among=among), parameters) if with_metrics else []
        for run_id, key, value, is_nan, step, logged in metrics:
            runs.get(run_id, deleted).metrics[key] = (metric_value("NaN" if is_nan else value), step, logged)
        if metrics and "inputs" in self._tables:  # Older versions of MLflow have none.
            for run_id, name, digest, context, *shape in self._query(_INPUTS.format(among=among), parameters):
                if (run := runs.get(run_id, deleted)).metrics:
                    used = DatasetInput(name, digest, context, is_covered(digest, *shape))
                    run.inputs = tuple(sorted([*run.inputs, used]))
        return runs.values()

    def _read_tags(self, run_ids: list[str], tags: dict[str, dict[str, str]]) -> None:
        """Runs repeat their series documents, so the last batch's commonest are not sent again."""
        (among, ids), known, mark = self._among(run_ids), self._repeated, self._PLACEHOLDER
        cases = f"WHEN {mark} THEN {mark} " * len(known)
        statement = _TAGS.format(
            among=among, is_repeated=f"value = CASE key {cases} END" if known else "1 = 0"
        )
        rows = self._texts(statement, [*itertools.chain(*known.items()), *ids], columns=3)
        for run_id, key, value in rows:
            if run_id in tags:
                tags[run_id][key] = known.get(key, value) if value == _REPEATED else value
        some = itertools.chain.from_iterable(each.items() for each in list(tags.values())[::_SAMPLE_STEP])
        counts = Counter(tag for tag in some if tag[0].startswith(SERIES_PREFIX))
        self._repeated = dict(tag for tag, _ in counts.most_common(MAX_REPEATED_TAGS)) or known

    def _in_workspace(self, table: str) -> str:
        """A further condition on a table's experiment."""
        name = (self._workspace or "").replace("'", "''")
        own = f"SELECT experiment_id FROM experiments WHERE workspace = '{name}'"
        return f"AND {table}.experiment_id IN ({own})" if self._workspace else ""

    def _run_ids(self, statement: str, parameters: Sequence[object] = ()) -> list[str]:
        return [run_id for (run_id,) in self._query(statement, parameters)]

    def _query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        return query(self._connect(), statement, parameters)

    def _texts(self, statement: str, parameters: Sequence[object] = (), *, columns: int) -> Iterable[Any]:
        """As `_query`, for many rows with no NULL or float. An integer may come as text."""
        return self._query(statement, parameters)

    def _connect(self) -> Any:
        if self._connection is None:
            self._connection = open_database(self.address)
            self._tables = check_tables(self._connection, self.address)
        return self._connection


def _params(text: str) -> dict[str, str]:
    return msgspec.json.decode(text) or {}


def _linked_point(row: Sequence[Any]) -> tuple[str, Point]:
    run_id, key, step, time, value, *links = row
    return run_id, Point(key, step, time, metric_value(value), *links)


class SqliteSource(_DatabaseSource):
    watched_runs = 30
    _PLACEHOLDER = "?"
    _AS_OBJECT = "json_group_object(key, value)"
    # Ranges of the primary key, which leave the long tags unread. "/" follows ".".
    _USERS_TAGS = f"""
        {_TAGS_WHERE} key < 'evalcore.' UNION ALL {_TAGS_WHERE} key >= 'evalcore/' AND key < 'mlflow.'
        UNION ALL {_TAGS_WHERE} key >= 'mlflow/' UNION ALL {_TAGS_WHERE} key = '{PARENT_TAG}'"""
    _APPENDED = ("runs", "tags", "params", "metrics")

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._path = Path(address.path or "")
        self._identity = (0, 0)
        self._session = ""
        self._in_use = threading.Lock()

    def marks(self) -> frozenset[str]:
        """`data_version` is exact, but only within one connection. File times outlive the process."""
        if not self._path.is_file():
            raise no_store(self.address)
        file = self._path.stat()
        # A connection notices neither another file in its place, nor changes to one opened as immutable.
        identity = (file.st_ino, is_read_only(self._path) and file.st_mtime_ns)
        if self._connection is None or identity != self._identity:
            self.close()
            self._identity, self._session = identity, secrets.token_hex(8)
        marks, files = {f"{self._session} {self._query('PRAGMA data_version')}"}, [file]
        with suppress(FileNotFoundError):
            if (log := Path(f"{self._path}-wal").stat()).st_size:
                files.append(log)
        if time.time() - max(file.st_mtime for file in files) > _SETTLED_SECONDS:
            marks.add(str([(file.st_ino, file.st_size, file.st_mtime_ns) for file in files]))
        return frozenset(marks)

    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        """New rows get higher row ids. Edits in place leave no trace."""
        appended = " UNION ".join(
            f"SELECT +run_uuid FROM {table} WHERE rowid > ?" for table in self._APPENDED
        )
        return self.runs(self._run_ids(appended, since.position))

    def histories(self, metrics: Sequence[MetricId]) -> list[Sequence[Sample]]:
        """The primary key holds a metric's values side by side, where the table has each on another page."""
        key = metrics[0].key
        ((runs,),) = self._query("SELECT count(*) FROM latest_metrics WHERE key = ?", [key])
        if len(metrics) == 1 or len(metrics) * _ROWS_PER_LOOKUP < runs:
            return super().histories(metrics)
        found: dict[str, list[Sample]] = {metric.run_id: [] for metric in metrics}
        among, parameters = self._among(list(found))
        statement = f"""SELECT run_uuid, step, timestamp, CASE WHEN is_nan THEN NULL ELSE value END
                        FROM metrics WHERE key = ? AND +run_uuid {among}"""
        for row in self._query(statement, [key, *parameters]):
            found[row[0]].append(row[1:])
        return [found[metric.run_id] for metric in metrics]

    def close(self) -> None:
        with self._in_use:
            super().close()

    def _query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._in_use:  # After Ctrl-C, a thread may still be reading ahead.
            return super()._query(statement, parameters)

    def _connect(self) -> Any:
        connection = super()._connect()
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_COLUMN_BYTES)
        return connection

    def _texts(self, statement: str, parameters: Sequence[object] = (), *, columns: int) -> Iterable[Any]:
        """Each column as one value. sqlite3 takes the GIL for every row, so only this works beside Python."""
        names = [f"c{number}" for number in range(columns)]
        joined = ", ".join(f"group_concat({name}, '{_SEPARATOR}')" for name in names)
        whole = f"WITH answer ({', '.join(names)}) AS ({statement}) SELECT count(*), {joined} FROM answer"
        with suppress(sqlite3.DataError):  # It is too long.
            ((count, *values),) = self._query(whole, parameters)
            split = [(value or "").split(_SEPARATOR) if count else [] for value in values]
            if all(len(column) == count for column in split):  # No text holds the separator.
                return zip(*split, strict=True)
        return self._query(statement, parameters)

    def _has_plain_metrics(self) -> bool:
        """The primary key is in order of name, so this looks only at the two ends of our own names."""
        statement = """SELECT EXISTS (SELECT 1 FROM latest_metrics WHERE key < ?1)
                           OR EXISTS (SELECT 1 FROM latest_metrics WHERE key > ?1 || char(1114111))"""
        return bool(self._query(statement, [METRIC_PREFIX])[0][0])

    def _position(self) -> tuple[int, ...]:
        last_rows = ", ".join(f"(SELECT coalesce(max(rowid), 0) FROM {table})" for table in self._APPENDED)
        return tuple(self._query(f"SELECT {last_rows}")[0])

    def _among(self, run_ids: list[str]) -> tuple[str, Sequence[object]]:
        return f"IN ({', '.join('?' * len(run_ids))})", run_ids


class PostgresSource(_DatabaseSource):
    _PLACEHOLDER = "%s"
    _AS_OBJECT = "json_object_agg(key, value)::text"
    _USERS_TAGS = f"""
        {_TAGS_WHERE} (substr(key, 1, 9) <> 'evalcore.' AND substr(key, 1, 7) <> 'mlflow.')
        OR key = '{PARENT_TAG}'"""

    def marks(self) -> frozenset[str]:
        """The set of finished transactions, which is shared by every database of the server."""
        statement = """SELECT pg_current_snapshot()::text, pg_postmaster_start_time()::text,
                              'runs'::regclass::oid"""
        return frozenset({str(self._connect().query(statement, limit=_MARKS_SECONDS))})

    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        """Each row names the transaction that wrote it. Deleted rows leave no trace."""
        tables = ("runs", "tags", "params", "latest_metrics")
        written = " UNION ".join(
            f"SELECT run_uuid FROM {table} WHERE age(xmin) <= (SELECT age(%s::text::xid))" for table in tables
        )
        return self.runs(self._run_ids(written, [since.position[0] % 2**32] * len(tables)))

    def _has_plain_metrics(self) -> bool:
        ignored = " OR ".join(f"starts_with(key, '{prefix}')" for prefix in IGNORED_METRIC_PREFIXES)
        return bool(self._query(f"SELECT EXISTS (SELECT 1 FROM latest_metrics WHERE NOT ({ignored}))")[0][0])

    def _position(self) -> tuple[int, ...]:
        return (int(self._query("SELECT pg_snapshot_xmin(pg_current_snapshot())::text")[0][0]),)

    def _among(self, run_ids: list[str]) -> tuple[str, Sequence[object]]:
        return "= ANY (%s)", [run_ids]
