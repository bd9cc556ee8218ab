"""The copy of several results' sums, which tables read in place of each one's evidence."""

import hashlib
import json
import pickle
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import binomtest

import evalcore as ec
from evalcore.errors import EvidenceUnavailableError
from evalcore.evidence import Evidence
from evalcore.tracking.backend.repositories import Repository

from support.stores import rate

DATASETS = ("a", "b", "c")


def log_run(events, name, **options):
    results = [rate(events + more, of=40, dataset=dataset) for more, dataset in enumerate(DATASETS)]
    return ec.log(results, model=name, **options)


def files_of(folder, *, sums):
    found = Path(folder).rglob("*.parquet")
    return [path for path in found if ("sums" in pq.read_schema(path).names) == sums]


def p_values(baseline, candidate, store=None):
    catalog = ec.Catalog(store)
    pairs = zip(catalog.run(baseline).results, catalog.run(candidate).results, strict=True)
    return [ec.compare(*pair).p_value for pair in pairs]


# Six prompts flip one way on each dataset, and none the other.
MCNEMAR = pytest.approx([binomtest(0, 6).pvalue] * len(DATASETS))


def test_a_table_through_a_server_fetches_one_file_a_run(server, tmp_path):
    runs = [log_run(events, f"model {events}", tracking_uri=server) for events in (3, 9, 20)]
    cells = ec.table(runs, baseline=runs[0], tracking_uri=server).to_pandas()
    assert cells.p_value[cells.run_id == runs[1]].tolist() == MCNEMAR
    assert len(files_of(tmp_path / "home", sums=True)) == len(runs)
    assert not files_of(tmp_path / "home", sums=False)


def test_the_runs_of_a_table_are_fetched_side_by_side(server, monkeypatch):
    runs = [log_run(events, f"model {events}", tracking_uri=server) for events in (3, 9, 20)]
    together, download = threading.Barrier(len(runs), timeout=20), Repository.download

    def when_all_are_asked_for(*arguments):
        together.wait()
        download(*arguments)

    monkeypatch.setattr(Repository, "download", when_all_are_asked_for)
    cells = ec.table(runs, baseline=runs[0], tracking_uri=server).to_pandas()
    assert cells.p_value[cells.run_id == runs[1]].tolist() == MCNEMAR
    assert not together.broken


def test_a_bridge_through_a_server_still_has_the_examples(server):
    sizes = {"many": 40, "few": 30}
    runs = [
        ec.log([rate(size // 2, of=size, dataset=each) for each in DATASETS], model=name, tracking_uri=server)
        for name, size in sizes.items()
    ]
    cells = ec.table(runs, baseline=runs[0], tracking_uri=server).to_pandas()
    assert cells.bridge_n.dropna().tolist() == [30] * len(DATASETS)


def test_seeds_are_averaged_from_their_sums_alone(server, tmp_path):
    for name, events in (("small", 3), ("large", 25)):
        for seed in (1, 2):
            log_run(events + seed, name, seed=seed, experiment="seeded sums", tracking_uri=server)
    cells = ec.table(["model:small", "model:large"], baseline="model:small", tracking_uri=server).to_pandas()
    assert cells.method.dropna().str.contains("seeds").tolist() == [True] * len(DATASETS)
    assert not files_of(tmp_path / "home", sums=False)


def with_streams(streams):
    """Put a file of these rows, under its right name, in the place of a run's sums."""

    def spoil(path):
        names = pq.read_table(path)["evidence"].to_pylist()
        pq.write_table(streams(names), path)
        name = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        path.rename(path.with_stem(name))
        with closing(sqlite3.connect("mlflow.db")) as database, database:
            database.execute("UPDATE tags SET value = replace(value, ?, ?)", [path.stem, name])

    return spoil


def past_its_buffer():
    sink, table = pa.BufferOutputStream(), pa.table({"id": ["abcdefg"], "total": [1.0], "weight": [1.0]})
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    offsets, content = np.int32([0, 7]).tobytes() + b"abcdefg", sink.getvalue().to_pybytes()
    assert offsets in content
    return content.replace(offsets, np.int32([0, 2**30]).tobytes() + b"abcdefg")


@pytest.mark.parametrize(
    "spoil",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-50]),
        with_streams(lambda names: pa.table({"other": names})),
        with_streams(lambda names: pa.table({"evidence": names, "sums": [None] * len(names)})),
        with_streams(lambda names: pa.table({"evidence": names, "sums": [b"no stream"] * len(names)})),
        with_streams(lambda names: pa.table({"evidence": names, "sums": [past_its_buffer()] * len(names)})),
        with_streams(
            lambda _: pa.table({"evidence": pa.array([], "string"), "sums": pa.array([], "binary")})
        ),
    ],
    ids=["missing", "cut", "other columns", "nulls", "not Arrow", "bad offsets", "empty"],
)
def test_sums_that_cannot_be_read_leave_it_to_the_evidence(spoil):
    runs = log_run(3, "old"), log_run(9, "new")
    (file,) = files_of(Path("mlartifacts", runs[1]), sums=True)
    spoil(file)
    assert p_values(*runs) == MCNEMAR


def test_tests_outlast_lost_examples_which_are_still_said_to_be_lost():
    runs = log_run(3, "old"), log_run(9, "new")
    for file in files_of("mlartifacts", sums=False):
        file.unlink()
    assert p_values(*runs) == MCNEMAR
    evidence = ec.Catalog().run(runs[0]).results[0].evidence
    assert pickle.loads(pickle.dumps(evidence)).table(["total"])["total"].to_pylist().count(1) == 3
    for columns in (None, [], ["total", "outcomes"]):
        with pytest.raises(EvidenceUnavailableError, match="cannot be read"):
            evidence.table(columns)


def test_the_stored_sums_are_as_the_format_says():
    run_id = log_run(3, "model")
    with closing(sqlite3.connect("mlflow.db")) as database:
        ((text,),) = database.execute("SELECT value FROM tags WHERE key LIKE 'evalcore.results.%'")
    folder = Path("mlartifacts", run_id, "artifacts", "evalcore")
    for entry in json.loads(text)["results"]:
        rows = pq.read_table(folder / f"{entry['sums']}.parquet").to_pylist()
        (stream,) = (row["sums"] for row in rows if row["evidence"] == entry["evidence"])
        copy = pa.ipc.open_stream(stream).read_all()
        assert {"id", "total", "weight"} <= set(copy.column_names)
        assert copy.equals(pq.read_table(folder / f"{entry['evidence']}.parquet", columns=copy.column_names))


def scored(rows, tokens, seed):
    rng = np.random.default_rng(seed)
    columns = {"id": list(map(str, range(rows))), "total": rng.random(rows), "weight": np.ones(rows)}
    table = pa.table(columns | {"token_values": list(rng.random((rows, tokens)))})
    return replace(rate(dataset=f"set {seed}"), evidence=Evidence.of(table))


@pytest.mark.parametrize(
    ("shapes", "results_in_each"),
    [
        ([(10, 1)], []),
        ([(200, 1000)], [1]),
        ([(30_000, 1)], []),
        ([(8000, 1)] * 5, [2, 2]),
    ],
    ids=["a small one", "mostly tokens", "mostly sums", "too many for one file"],
)
def test_sums_are_copied_only_where_a_reader_gains(shapes, results_in_each):
    results = [scored(*shape, seed) for seed, shape in enumerate(shapes)]
    run_id = ec.log(results)
    run = ec.Catalog().run(run_id)
    assert [pq.read_metadata(path).num_rows for path in files_of("mlartifacts", sums=True)] == results_in_each
    for stored, logged in zip(run.results, results, strict=True):
        wanted = ["weight", "cluster", "id", "total"]
        assert stored.evidence.table(wanted).equals(logged.evidence.table(wanted))
