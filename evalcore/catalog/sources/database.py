"""SQL stores, read with plain SQL. It uses only columns that old versions of MLflow have too."""

import secrets
import time
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from evalcore.catalog.sources.base import Checkpoint, Links, MetricId, Sample, Source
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
from evalcore.tracking.format.documents import BASELINE_TAG, METRIC_PREFIX
from evalcore.tracking.format.stored_run import (
    CONTEXT_TAG,
    IGNORED_METRIC_PREFIXES,
    IGNORED_TAGS,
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

# Params come as JSON, since a run has many, and each row costs Python more than its content does.
_RUNS = """
    SELECT run_uuid, coalesce(nullif(name, ''), (
               SELECT value FROM tags WHERE key = 'mlflow.runName' AND tags.run_uuid = runs.run_uuid), ''),
           CAST(experiment_id AS TEXT), coalesce(status, 'FINISHED'), coalesce(start_time, 0),
           coalesce(artifact_uri, ''), (SELECT {as_object} FROM params WHERE params.run_uuid = runs.run_uuid)
    FROM runs WHERE lifecycle_stage = 'active' AND run_uuid {among} {in_workspace}"""
_TAGS = f"SELECT run_uuid, key, value FROM tags WHERE run_uuid {{among}} AND key NOT IN {IGNORED_TAGS}"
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

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._connection: Any = None
        self._tables: set[str] = set()
        self._workspace: str | None = None

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.marks(), self._position(), dict(self._query(_UNSETTLED)))

    def experiments(self) -> list[StoredExperiment]:
        self._workspace = workspace_in(self._connect(), self.address, self._tables)
        statement = _EXPERIMENTS.format(in_workspace=self._in_workspace("e"))
        return [StoredExperiment(*row) for row in self._query(statement)]

    def all_runs(self) -> Iterator[StoredRun]:
        # In the order of the table, so that neighbouring rows are read together.
        active = f"SELECT run_uuid FROM runs WHERE lifecycle_stage = 'active' {self._in_workspace('runs')}"
        return self.runs(self._run_ids(active))

    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        wanted = list(run_ids)
        links = self._links(wanted) if wanted else Links()
        for start in range(0, len(wanted), RUNS_PER_QUERY):
            for run in self._read(wanted[start : start + RUNS_PER_QUERY]):
                yield self._attach(run, links) if links.models else run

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

    def _may_have_plain_metrics(self) -> bool:
        return True

    def _links(self, run_ids: list[str]) -> Links:
        """In one pass, as MLflow has no index that finds a run's links."""
        self._connect()
        if "logged_models" not in self._tables or not (models := self._query(_MODELS)):
            return Links()
        among, parameters = self._among(run_ids) if len(run_ids) <= RUNS_PER_QUERY else ("IS NOT NULL", ())
        last = _LINKED.format(rows=_LAST_LINKED.format(condition=f"run_id {among}"), condition="place = 1")
        return Links(map(LoggedModel._make, models), map(_linked_point, self._query(last, parameters)))

    def _read(self, run_ids: list[str]) -> Collection[StoredRun]:
        among, parameters = self._among(run_ids)
        parts = {"among": among, "in_workspace": self._in_workspace("runs"), "as_object": self._AS_OBJECT}
        heads, tags = (self._query(each.format(**parts), parameters) for each in (_RUNS, _TAGS))
        metrics = (
            self._query(_METRICS.format(among=among), parameters) if self._may_have_plain_metrics() else []
        )
        runs = {}
        for *head, params in heads:
            run = runs[head[0]] = StoredRun(*head)
            run.params = msgspec.json.decode(params or "{}")
        deleted = StoredRun("", "", "", "", 0, "")
        for run_id, key, value in tags:
            runs.get(run_id, deleted).tags[key] = value or ""
        for run_id, key, value, is_nan, step, logged in metrics:
            runs.get(run_id, deleted).metrics[key] = (metric_value("NaN" if is_nan else value), step, logged)
        if metrics and "inputs" in self._tables:  # Older versions of MLflow have none.
            for run_id, name, digest, context, *shape in self._query(_INPUTS.format(among=among), parameters):
                if (run := runs.get(run_id, deleted)).metrics:
                    used = DatasetInput(name, digest, context, is_covered(digest, *shape))
                    run.inputs = tuple(sorted([*run.inputs, used]))
        return runs.values()

    def _in_workspace(self, table: str) -> str:
        """A further condition on a table's experiment."""
        name = (self._workspace or "").replace("'", "''")
        own = f"SELECT experiment_id FROM experiments WHERE workspace = '{name}'"
        return f"AND {table}.experiment_id IN ({own})" if self._workspace else ""

    def _run_ids(self, statement: str, parameters: Sequence[object] = ()) -> list[str]:
        return [run_id for (run_id,) in self._query(statement, parameters)]

    def _query(self, statement: str, parameters: Sequence[object] = ()) -> list[Any]:
        return query(self._connect(), statement, parameters)

    def _connect(self) -> Any:
        if self._connection is None:
            self._connection = open_database(self.address)
            self._tables = check_tables(self._connection, self.address)
        return self._connection


def _linked_point(row: Sequence[Any]) -> tuple[str, Point]:
    run_id, key, step, time, value, *links = row
    return run_id, Point(key, step, time, metric_value(value), *links)


class SqliteSource(_DatabaseSource):
    watched_runs = 30
    _PLACEHOLDER = "?"
    _AS_OBJECT = "json_group_object(key, value)"
    _APPENDED = ("runs", "tags", "params", "metrics")

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._path = Path(address.path or "")
        self._identity = (0, 0)
        self._session = ""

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

    def _may_have_plain_metrics(self) -> bool:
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

    def _position(self) -> tuple[int, ...]:
        return (int(self._query("SELECT pg_snapshot_xmin(pg_current_snapshot())::text")[0][0]),)

    def _among(self, run_ids: list[str]) -> tuple[str, Sequence[object]]:
        return "= ANY (%s)", [run_ids]
