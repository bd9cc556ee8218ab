"""Large SQLite stores for benchmarks. Rows are inserted directly, as `evalcore.log` would have left them."""

from __future__ import annotations

import functools
import random
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import chdir, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

import evalcore as ec
from benchmarks.harness import support_module
from evalcore.protocol import condition_settings, digest
from evalcore.result import Result
from evalcore.run import Run
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.artifacts import Artifacts
from evalcore.tracking.backend.client import connected
from evalcore.tracking.format import display, documents
from evalcore.tracking.format.documents import ORIGIN_TAG, RESULTS, SERIES, UPDATED_TAG
from evalcore.tracking.format.evidence import save_evidence
from evalcore.tracking.format.records import write_record
from evalcore.tracking.format.sums import save_with_sums
from evalcore.tracking.provenance import provenance
from evalcore.tracking.writing import Writer

EXPERIMENT, TRAINING_EXPERIMENT = "synthetic", "synthetic training"

_MODELS = 60
_EXAMPLES, _TOKENS, _VOCABULARY = 100, 12, 30
_YEAR_MILLISECONDS = 365 * 86_400_000


@dataclass(frozen=True)
class _Template:
    """What the runs of one model have in common."""

    run: Run
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]
    files: dict[str, bytes]


def synthetic_results(model: int, count: int) -> list[Result]:
    """Results of the real metrics on random predictions. Every tenth model has another tokenizer."""
    results: list[Result] = []
    for index in range(-(-count // 4)):
        rng, dataset, tokenizer = np.random.default_rng([model, index]), f"set-{index}", int(model % 10 == 9)
        targets = np.random.default_rng([index, tokenizer]).integers(_VOCABULARY, size=(_EXAMPLES, _TOKENS))
        logits = rng.normal(size=(*targets.shape, _VOCABULARY)) + np.eye(_VOCABULARY)[targets] * (
            2 + model / 50
        )
        texts = [f"Example {number} of {dataset}" for number in range(_EXAMPLES)]
        predictions = ec.Predictions.from_logits(
            logits,
            targets,
            shift=False,
            tokenizer=f"bpe-{tokenizer}",
            context="full",
            dataset=dataset,
            texts=texts,
        )
        results += [ec.perplexity(predictions), *(ec.top_k_accuracy(predictions, k=k) for k in (1, 5))]
        refused = rng.random(_EXAMPLES) < 0.2
        results.append(ec.behaviour_rate(refused, prompt_ids=texts, behaviour="refusal", dataset=dataset))
    return results[:count]


def add_synthetic_runs(
    path: Path, runs: int, *, results: int = 20, with_evidence: int = 0, params: int = 0
) -> list[str]:
    """Add runs spread over the past year to a store, which is created if need be. Returns ids, oldest first.

    Only the newest `with_evidence` runs get their evidence files. Each run has `params` hyperparameters.
    """
    address = Address.of(path)
    with connected(address, create=True) as client:
        experiment = Writer(client, address).experiment(EXPERIMENT)
    now, ids = documents.now_in_milliseconds(), []
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -400000")
        (first,) = database.execute("SELECT count(*) FROM runs").fetchone()
        for number in range(first, first + runs):
            run_id, left = random.Random(number).randbytes(16).hex(), first + runs - number
            template = _template(number % _MODELS, results)
            if params:
                chance = random.Random(number)
                chosen = {f"optimizer.option_{n}": f"{chance.random():.{n % 4 + 1}g}" for n in range(params)}
                template = replace(template, params=template.params | chosen)
            location = f"{experiment.artifact_location}/{run_id}/artifacts"
            started = now - left * _YEAR_MILLISECONDS // (first + runs)
            head = (run_id, f"{template.run.name}-{number}", started, location, experiment.experiment_id)
            for statement, rows in _inserts(head, template):
                database.executemany(statement, rows)
            for name, content in template.files.items() if left <= with_evidence else ():
                Artifacts(address, run_id, location).save(name, content)
            ids.append(run_id)
    return ids


def add_training_runs(path: Path, runs: int, *, metrics: int, steps: int) -> list[str]:
    """Add a sweep of plain runs whose metrics are noisy decays, with a spike and a NaN now and then."""
    address = Address.of(path)
    with connected(address, create=True) as client:
        experiment = Writer(client, address).experiment(TRAINING_EXPERIMENT)
    keys = ["loss", "eval_loss", *(f"layer_{number}/grad_norm" for number in range(metrics - 2))]
    first = documents.now_in_milliseconds() - runs * steps * 1000
    ids = [random.Random(f"training {number}").randbytes(16).hex() for number in range(runs)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA cache_size = -400000")
        for number, run_id in enumerate(ids):
            params = {"lr": f"{10 ** (-2 - number // 4 % 25 / 10):.3g}", "seed": str(number % 4)}
            params["optimizer"] = ("adamw", "sgd")[number // 100 % 2]
            started, location = (
                first + number * steps * 1000,
                f"{experiment.artifact_location}/{run_id}/artifacts",
            )
            head = (run_id, f"training-{number}", started, location, experiment.experiment_id)
            for statement, rows in _inserts(head, _Template(Run(name=""), {}, params, {}, {})):
                database.executemany(statement, rows)
            database.execute("DELETE FROM tags WHERE key = ? AND run_uuid = ?", [ORIGIN_TAG, run_id])
            rng = np.random.default_rng(number)
            decay = 2 + 6 / np.sqrt(1 + np.arange(steps) * float(params["lr"]) * 30)
            values = decay[:, None] + rng.normal(0, 0.03, (steps, metrics))
            values[rng.random(values.shape) < 5e-4] *= 3
            values[rng.random(values.shape) < 1e-4] = 0  # which is how MLflow stores NaN
            # A step at a time, as training writes them, so that no curve's rows are neighbours.
            rows = [
                (key, value, started + step * 1000, run_id, step, value == 0)
                for step, logged in enumerate(values.tolist(), 1)
                for key, value in zip(keys, logged, strict=True)
            ]
            for table, part in (("metrics", rows), ("latest_metrics", rows[-metrics:])):
                columns = "key, value, timestamp, run_uuid, step, is_nan"
                database.executemany(f"INSERT INTO {table} ({columns}) VALUES (?, ?, ?, ?, ?, ?)", part)
            database.commit()
    return ids


def add_long_run(path: Path, results: int) -> str:
    """Add a running run that has logged one result at each of this many steps, a call a step."""
    address = Address.of(path)
    with connected(address, create=True) as client:
        run_id = str(client.create_run("0", run_name=f"long-{results}").info.run_id)
    (result,), first = synthetic_results(0, 1), documents.now_in_milliseconds() - results
    key, files = display.metric_key(result.key), save_evidence([result], lambda *_: None)
    tags: dict[str, str] = {}
    for step in range(results):
        logged = replace(result, step=step, conditions=condition_settings(model="model"))
        record = write_record(Run(name="", model="model", results=(logged,), provenance=provenance()), files)
        tags |= documents.as_tags(SERIES, digest(record.series), record.series)
        tags |= documents.as_tags(RESULTS, f"{first + step}-{step:012x}", record.results)
    with closing(sqlite3.connect(path)) as database, database:
        database.executemany(
            "INSERT INTO tags (key, value, run_uuid) VALUES (?, ?, ?)",
            [(*tag, run_id) for tag in tags.items()],
        )
        database.executemany(
            "INSERT INTO metrics (key, value, run_uuid, timestamp, step, is_nan) VALUES (?, ?, ?, ?, ?, 0)",
            [(key, result.value, run_id, first + step, step) for step in range(results)],
        )
    return run_id


def in_each_store(path: Path) -> Iterator[tuple[str, str]]:
    """The name and the URI of each kind of store, with the runs of this one."""
    stores = support_module("stores")
    served = Path(shutil.copytree(path.parent, path.parent.with_name(f"served-{path.parent.name}")))
    yield "SQLite", f"sqlite:///{path}"
    with stores.postgres_server() as port:
        with chdir(served):  # MLflow makes ./mlruns.
            copy_to_postgres(served / path.name, stores.postgres_uri(port))
        yield "PostgreSQL", stores.postgres_uri(port)
    with stores.open_server(served, "--backend-store-uri", f"sqlite:///{served / path.name}") as port:
        yield "`mlflow server`", f"http://127.0.0.1:{port}"


def copy_to_postgres(path: Path, uri: str) -> None:
    """Copy the runs of a SQLite store into an empty PostgreSQL database."""
    import psycopg2
    from psycopg2.extras import execute_values

    with connected(Address.of(uri), create=True):
        pass
    with closing(sqlite3.connect(path)) as source, closing(psycopg2.connect(uri)) as copy:
        copy.autocommit, cursor = True, copy.cursor()
        cursor.execute("DELETE FROM experiments")
        for table in ("experiments", "runs", "tags", "params", "metrics", "latest_metrics"):
            rows = source.execute(f"SELECT * FROM {table}")
            names = [column[0] for column in rows.description]
            template = ", ".join("%s::boolean" if name == "is_nan" else "%s" for name in names)
            statement = f"INSERT INTO {table} ({', '.join(names)}) VALUES %s"
            execute_values(cursor, statement, rows, f"({template})", page_size=2000)
        cursor.execute("SELECT setval(pg_get_serial_sequence('experiments', 'experiment_id'), 100)")
        cursor.execute("VACUUM ANALYZE")


@functools.cache
def _template(model: int, count: int) -> _Template:
    name = f"model-{model}"
    conditions = condition_settings(model=name, sampling={"temperature": 1})
    results = tuple(replace(result, conditions=conditions) for result in synthetic_results(model, count))
    run = Run(name=name, model=name, results=results, provenance=provenance())
    files: dict[str, bytes] = {}
    record = write_record(run, *save_with_sums(results, files.__setitem__))
    tags = (
        display.tags(run)
        | documents.as_tags(SERIES, digest(record.series), record.series)
        | documents.as_tags(RESULTS, documents.new_id(), record.results)
        | {UPDATED_TAG: "2026-01-01T00:00:00Z"}
    )
    metrics = {display.metric_key(result.key): result.value for result in results}
    return _Template(run, tags, display.parameters(run), metrics, files)


def _inserts(head: tuple[str, str, int, str, str], template: _Template) -> Iterator[tuple[str, list[Any]]]:
    run_id, name, started = head[:3]
    yield (
        """INSERT INTO runs (run_uuid, name, start_time, artifact_uri, experiment_id, end_time, status,
                             lifecycle_stage, source_type, user_id)
           VALUES (?, ?, ?, ?, ?, ?, 'FINISHED', 'active', 'UNKNOWN', 'unknown')""",
        [(*head, started)],
    )
    tags = {**template.tags, "mlflow.runName": name, ORIGIN_TAG: run_id}
    for table, values in (("tags", tags), ("params", template.params)):
        yield (
            f"INSERT INTO {table} (key, value, run_uuid) VALUES (?, ?, ?)",
            [(*item, run_id) for item in values.items()],
        )
    for table in ("metrics", "latest_metrics"):
        yield (
            f"INSERT INTO {table} (key, value, run_uuid, timestamp, step, is_nan) VALUES (?, ?, ?, ?, 0, 0)",
            [(*item, run_id, started) for item in template.metrics.items()],
        )
