"""The catalog's tables. Those in `main` are for users, and docs/catalog.md describes them."""

import duckdb
import pyarrow as pa

from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS

#: Each protocol field's column. `dataset` is taken by the name that the series goes by.
PROTOCOL_COLUMNS = tuple("dataset_label" if field == "dataset" else field for field in PROTOCOL_FIELDS)
SERIES_COLUMNS = ("dataset", "metric", "variant", "label", "direction", *PROTOCOL_COLUMNS)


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
        }
    ),
    "series": pa.schema({"series": pa.int32(), **_texts(*SERIES_COLUMNS)}),
    "conditions": pa.schema({"conditions": pa.int32(), **_texts(*CONDITION_FIELDS)}),
    "results": pa.schema(
        {
            **dict.fromkeys(("run", "series", "conditions"), pa.int32()),
            **dict.fromkeys(("step", "n"), pa.int64()),
            **dict.fromkeys(("value", "stderr", "low", "high"), pa.float64()),
            **_texts("seed", "split"),  # Seeds may take all 64 bits, or more.
        }
    ),
}

_VIEWS = f"""
    CREATE VIEW cache.shown_runs AS
    SELECT r.*, e.name AS experiment
    FROM cache.runs r JOIN cache.experiments e USING (experiment_id) WHERE NOT holds_reviews;

    CREATE VIEW runs AS
    SELECT run_id, name, experiment, model, started, status, results, origin, params::JSON AS params, problems
    FROM cache.shown_runs;

    CREATE VIEW results AS
    SELECT run_id, name AS run_name, experiment, started, status, coalesce(c.model, r.model) AS model,
           dataset, metric, variant, step, value, stderr, low, high, n, TRY_CAST(seed AS BIGINT) AS seed,
           split, label, direction, {", ".join(PROTOCOL_COLUMNS)}, prompt, sampling, retrieval
    FROM cache.results JOIN cache.shown_runs r USING (run) JOIN cache.series USING (series)
         JOIN cache.conditions c USING (conditions);

    CREATE VIEW experiments AS
    SELECT e.name, count(run) AS runs, min(started) AS first_started, max(started) AS last_started,
           any_value(baseline) AS baseline
    FROM cache.experiments e LEFT JOIN cache.shown_runs USING (experiment_id) GROUP BY e.name;
"""


def new_database() -> duckdb.DuckDBPyConnection:
    """Empty tables in memory, where no process locks out another. It downloads nothing and reads no file."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    database.execute("CREATE SCHEMA cache; SET GLOBAL TimeZone = 'UTC'")
    for name, schema in SCHEMAS.items():
        database.from_arrow(schema.empty_table()).create(f"cache.{name}")
    database.execute(f"{_VIEWS} SET enable_external_access = false; SET lock_configuration = true")
    return database
