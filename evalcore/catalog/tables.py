"""The catalog's tables. Those in `main` are for users, and docs/catalog.md describes them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, Setting
from evalcore.tracking.format.documents import DECLARATION_PREFIX, ORIGIN_TAG, REVIEWS_TAG
from evalcore.tracking.format.records import Series, StoredMeasurement
from evalcore.tracking.format.stored_run import PARENT_TAG, StoredRun
from evalcore.tracking.plain_metrics import PlainReader, PlainSeries
from evalcore.tracking.reading import Contents, clamp_timestamp, read_contents, run_name, user_tags
from evalcore.tracking.reviews import review_problems

#: Each protocol field's column. `dataset` is taken by the name that the series goes by.
PROTOCOL_COLUMNS = tuple("dataset_label" if field == "dataset" else field for field in PROTOCOL_FIELDS)
SERIES_COLUMNS = ("dataset", "metric", "variant", "label", "direction", *PROTOCOL_COLUMNS, "logged_as")
USER_TABLES = ("results", "runs", "experiments", "params", "tags", "history", "logged_models")

MAX_REMEMBERED_SERIES = 2**14

_Labels = tuple[str | bool | None, ...]
_json_encoder = msgspec.json.Encoder(order="deterministic")


def _texts(*names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names, pa.string())


SCHEMAS = {
    "experiments": pa.schema(_texts("experiment_id", "name", "baseline")),
    "runs": pa.schema(
        {
            "run": pa.int32(),
            **_texts("run_id", "name", "experiment_id", "model", "status", "origin", "params"),
            "started": pa.timestamp("ms", "UTC"),
            "results": pa.int32(),
            "problems": pa.list_(pa.string()),
            "holds_reviews": pa.bool_(),
            "declares": pa.bool_(),
            "evals": pa.int32(),
            # JSON, but for the first. `logged` says of each plain metric whether it has linked points.
            **_texts("parent_id", "tags", "logged", "models"),
        }
    ),
    "series": pa.schema({"series": pa.int32(), **_texts(*SERIES_COLUMNS), "training_log": pa.bool_()}),
    "conditions": pa.schema({"conditions": pa.int32(), **_texts(*CONDITION_FIELDS)}),
    "results": pa.schema(
        {
            **dict.fromkeys(("run", "series", "conditions"), pa.int32()),
            **dict.fromkeys(("step", "n", "time"), pa.int64()),
            **dict.fromkeys(("value", "stderr", "low", "high"), pa.float64()),
            **_texts("seed", "split"),  # Seeds may take all 64 bits, or more.
        }
    ),
    "stored": pa.schema({"run_id": pa.string(), "checksum": pa.int64(), "packed": pa.binary()}),
}

_VIEWS = f"""
    CREATE VIEW cache.shown_runs AS
    SELECT r.*, e.name AS experiment
    FROM cache.runs r JOIN cache.experiments e USING (experiment_id) WHERE NOT holds_reviews;

    CREATE VIEW runs AS
    SELECT run_id, name, experiment, model, started, status, results, origin, params::JSON AS params,
           problems, evals, parent_id, tags::JSON AS tags
    FROM cache.shown_runs;

    CREATE VIEW results AS
    SELECT run_id, name AS run_name, experiment, started, status, coalesce(c.model, r.model) AS model,
           dataset, metric, variant, step, value, stderr, low, high, n, TRY_CAST(seed AS BIGINT) AS seed,
           split, label, direction, {", ".join(PROTOCOL_COLUMNS)}, prompt, sampling, retrieval,
           training_log, logged_as
    FROM cache.results JOIN cache.shown_runs r USING (run) JOIN cache.series USING (series)
         JOIN cache.conditions c USING (conditions);

    CREATE VIEW experiments AS
    SELECT e.name, count(run) AS runs, min(started) AS first_started, max(started) AS last_started,
           any_value(baseline) AS baseline
    FROM cache.experiments e LEFT JOIN cache.shown_runs USING (experiment_id) GROUP BY e.name;
"""

_PAIRS = """
    CREATE VIEW {0} AS
    SELECT run_id, name AS run_name, experiment, pair.key AS key, pair.value AS value,
           TRY_CAST(pair.value AS DOUBLE) AS number
    FROM (SELECT *, unnest(map_entries({0}::JSON::MAP(VARCHAR, VARCHAR))) AS pair FROM cache.shown_runs);
"""

#: The views that only users' queries need. `read_history` is called for the metrics that pass their filters.
LONG_VIEWS = f"""
    {_PAIRS.format("params")} {_PAIRS.format("tags")}

    CREATE VIEW logged_models AS
    SELECT run_id, name AS run_name, experiment, logged_model[1] AS model_id, logged_model[2] AS name,
           nullif(logged_model[3], '') AS source_run_id
    FROM (SELECT *, unnest(models::JSON::VARCHAR[][]) AS logged_model FROM cache.shown_runs);

    CREATE VIEW history AS
    SELECT run_id, name AS run_name, experiment, metric, point.step AS step, point.time AS time,
           point.value AS value, point.dataset AS dataset, point.model_id AS model_id
    FROM (SELECT run_id, name, experiment, metric,
                 unnest(read_history(experiment_id, run_id, metric, linked)) AS point
          FROM (SELECT *, pair.key AS metric, pair.value AS linked
                FROM (SELECT *, unnest(map_entries(logged::JSON::MAP(VARCHAR, BOOLEAN))) AS pair
                      FROM cache.shown_runs)));
"""


def new_database() -> duckdb.DuckDBPyConnection:
    """Empty tables in memory, where no process locks out another. It downloads nothing and reads no file."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            # A checkpoint takes seconds on large tables, even in memory. The index compacts them itself.
            "checkpoint_threshold": "1TB",
        }
    )
    database.execute("CREATE SCHEMA cache; SET GLOBAL TimeZone = 'UTC'")
    for name, schema in SCHEMAS.items():
        database.from_arrow(schema.empty_table()).create(f"cache.{name}")
    database.execute(f"{_VIEWS} SET enable_external_access = false; SET lock_configuration = true")
    return database


class _Numbering:
    """Gives each distinct row of labels a number, so that a result's row holds no text."""

    def __init__(self, rows: Iterable[Sequence[Any]]) -> None:
        self._numbers: dict[_Labels, int] = {tuple(labels): number for number, *labels in rows}
        self._new: list[tuple[Any, ...]] = []

    def number(self, labels: _Labels) -> int:
        if labels not in self._numbers:
            self._numbers[labels] = len(self._numbers)
            self._new.append((self._numbers[labels], *labels))
        return self._numbers[labels]

    def take_new(self) -> list[tuple[Any, ...]]:
        new, self._new = self._new, []
        return new


class _SeriesNumbers(dict[Series, int]):
    """Remembers the objects that it has met, which most runs share."""

    def __init__(self, numbering: _Numbering) -> None:
        self._numbering = numbering

    def __missing__(self, series: Series) -> int:
        if len(self) >= MAX_REMEMBERED_SERIES:
            self.clear()
        described = (series.definition.label, series.definition.direction.value)
        logged = (series.logged_as, series.training_log) if isinstance(series, PlainSeries) else (None, False)
        labels = _labels(series.protocol, PROTOCOL_FIELDS)
        return self.setdefault(series, self._numbering.number((*series.key, *described, *labels, *logged)))


class RowBuilder:
    """Continues from the rows that the tables already have."""

    def __init__(
        self, plain: PlainReader, *, series: Iterable[Any], conditions: Iterable[Any], last_run: int
    ) -> None:
        self._plain = plain
        self._series, self._conditions = _Numbering(series), _Numbering(conditions)
        self._last_run = last_run
        self._series_numbers = _SeriesNumbers(self._series)

    def tables(self, runs: Iterable[StoredRun]) -> dict[str, pa.Table]:
        """The rows to add to each table."""
        heads: list[tuple[Any, ...]] = []
        measurements: list[StoredMeasurement] = []
        sizes, first = [], self._last_run + 1
        for run in runs:
            self._last_run += 1
            contents = read_contents(run, self._plain)
            heads.append((self._last_run, *_describe(run, contents)))
            sizes.append(len(contents.measurements))
            measurements += contents.measurements
        results = self._results(
            np.arange(first, self._last_run + 1, dtype=np.int32).repeat(sizes), measurements
        )
        return {
            "runs": as_table("runs", heads),
            "series": as_table("series", self._series.take_new()),
            "conditions": as_table("conditions", self._conditions.take_new()),
            "results": results,
        }

    def _results(self, owners: NDArray[np.int32], measurements: list[StoredMeasurement]) -> pa.Table:
        """A column at a time, which is several times as fast as a row at a time."""
        entries, series = [each.entry for each in measurements], [each.series for each in measurements]
        numbers, sizes = [], []
        for shared, repeats in itertools.groupby([each.conditions for each in measurements]):
            numbers.append(self._conditions.number(_labels(shared, CONDITION_FIELDS)))
            sizes.append(len(list(repeats)))
        columns = {
            "run": owners,
            "series": np.fromiter(map(self._series_numbers.__getitem__, series), np.int32, len(series)),
            "conditions": np.array(numbers, np.int32).repeat(sizes),
            "step": [entry.step for entry in entries],
            "n": [entry.n for entry in entries],
            "time": [each.logged for each in measurements],
            "value": [entry.value for entry in entries],
            "stderr": [entry.stderr for entry in entries],
            "low": [entry.low for entry in entries],
            "high": [entry.high for entry in entries],
            "seed": [None if entry.seed is None else str(entry.seed) for entry in entries],
            "split": [entry.split for entry in entries],
        }
        return pa.table(columns, schema=SCHEMAS["results"])


def as_table(name: str, rows: Sequence[Sequence[Any]]) -> pa.Table:
    schema = SCHEMAS[name]
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()


def _describe(run: StoredRun, contents: Contents) -> tuple[Any, ...]:
    holds_reviews = REVIEWS_TAG in run.tags
    logs, logged = 0, b"{}"
    if run.metrics:
        series = (each.series for each in contents.measurements)
        logs = sum(isinstance(each, PlainSeries) and each.training_log for each in series)
        linked = {point.key for point in run.points}
        logged = _json_encoder.encode({key: key in linked for key in run.metrics})
    return (
        run.run_id,
        run_name(run),
        run.experiment_id,
        contents.model,
        run.status,
        run.tags.get(ORIGIN_TAG),
        _json_encoder.encode(run.params),
        clamp_timestamp(run.started),
        len(contents.measurements),
        review_problems(run) if holds_reviews else contents.problems,
        holds_reviews,
        any(not each.whole_experiment for each in contents.declarations)
        or (holds_reviews and any(key.startswith(DECLARATION_PREFIX) for key in run.tags)),
        len(contents.measurements) - logs,
        run.tags.get(PARENT_TAG),
        _json_encoder.encode(user_tags(run)),
        logged,
        _json_encoder.encode(run.models) if run.models else b"[]",
    )


def _labels(settings: Mapping[str, Setting], fields: tuple[str, ...]) -> _Labels:
    return tuple([settings[field].label if field in settings else None for field in fields])
