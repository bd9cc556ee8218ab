import json
import math
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

import evalcore as ec
from evalcore.catalog.catalog import FullCatalog
from evalcore.catalog.snapshot import Snapshot
from evalcore.catalog.sources.database import SqliteSource
from evalcore.result import ResultKey
from evalcore.run import Run
from evalcore.tracking import log_run, reviews
from evalcore.tracking.backend.address import Address
from evalcore.tracking.format.documents import BASELINE_TAG

from support.stores import client_of, eventually, rate

RUNS = {
    "Alpha 100%": ("lab", "gpt2", "FINISHED", [rate(1), rate(2, dataset="other")]),
    "beta": ("lab", "pythia", "FAILED", [replace(rate(events), step=events) for events in (3, 4)]),
    "beta@3": ("o'lab", "gpt2", "FINISHED", [replace(rate(), value=math.nan, stderr=None)]),
    "=1+1": ("o'lab", None, "FINISHED", []),
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    uri = f"sqlite:///{tmp_path_factory.mktemp('lab')}/mlflow.db"
    for day, (name, (experiment, model, status, results)) in enumerate(RUNS.items(), 1):
        started = datetime(2026, 1, day, tzinfo=UTC)
        run = Run(name=name, results=tuple(results), model=model, status=status, started=started)
        log_run(run, experiment=experiment, tracking_uri=uri)
    return uri


@pytest.fixture(scope="module")
def catalog(lab):
    with FullCatalog(lab) as opened:
        yield opened


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({"experiment": None, "model": []}, ["=1+1", "beta@3", "beta", "Alpha 100%"]),
        ({"search": "ALPHA gpt"}, ["Alpha 100%"]),
        ({"search": "%"}, ["Alpha 100%"]),
        ({"search": "'; DROP TABLE runs; -- \udce9"}, []),
        ({"experiment": "o'lab", "model": ["gpt2", "t5"]}, ["beta@3"]),
        ({"status": "FAILED"}, ["beta"]),
        ({"dataset": "other", "metric": "refusal_rate", "variant": ""}, ["Alpha 100%"]),
        ({"since": date(2026, 1, 2), "until": datetime(2026, 1, 4, tzinfo=UTC)}, ["beta@3", "beta"]),
    ],
)
def test_filters_choose_runs(catalog, filters, names):
    assert catalog.runs(**filters)["name"].tolist() == names
    assert catalog.count_runs(**filters) == len(names)


def test_listings(catalog):
    assert catalog.runs(limit=2, offset=1)["name"].tolist() == ["beta@3", "beta"]
    assert catalog.experiments()[["name", "runs"]].to_numpy().tolist() == [
        ["o'lab", 2],
        ["lab", 2],
        ["Default", 0],
    ]
    assert catalog.series(experiment="lab")[["dataset", "runs"]].to_numpy().tolist() == [
        ["other", 1],
        ["probes", 2],
    ]
    assert catalog.results(experiment="lab", dataset="probes")["value"].tolist() == [0.1, 0.3, 0.4]
    assert catalog.models() == ["gpt2", "pythia"]
    with pytest.raises(TypeError, match="'modle' is not an option"):
        catalog.runs(modle="gpt2")


def test_a_run_is_named_by_id_prefix_or_name(catalog):
    beta = catalog.run("beta")
    assert catalog.run(beta.run_id) == catalog.run(beta.run_id[:8]) == beta
    assert [result.value for result in beta.shown().values()] == [0.4]
    assert [result.value for result in catalog.run(f"{beta.run_id}@3").shown().values()] == [0.3]
    assert catalog.run("beta@3").experiment == "o'lab"


@pytest.mark.parametrize(
    ("reference", "message"),
    [("", "No run"), ("betta", "Did you mean 'beta'"), ("beta@9", "steps run from 3 to 4"), ("%", "No run")],
)
def test_a_bad_reference_says_why(catalog, reference, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        catalog.run(reference)


def test_a_shared_name_lists_its_runs():
    ids = [ec.log(rate(), run_name="twin") for _ in range(2)]
    with pytest.raises(ec.EvalcoreError, match=f"(?s)fits 2 runs.*{ids[1]}.*{ids[0]}"):
        ec.Catalog().run("twin")


def test_one_series_can_be_loaded_alone(catalog):
    ids = [*catalog.runs(experiment="lab")["run_id"], "gone"]
    runs = catalog.load(ids, series=[ResultKey("other", "refusal_rate", "")])
    assert [[result.value for result in run.results] for run in runs] == [[], [0.2]]


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM cache.runs",
        "SELECT 1; DELETE FROM cache.runs",
        "EXPLAIN ANALYZE DELETE FROM cache.runs",
        "COPY runs TO 'copy.csv'",
        "FROM read_text('private.txt')",
        "INSTALL sqlite",
        "SELEC 1",
        "",
    ],
)
def test_sql_only_reads_the_catalog(catalog, statement):
    Path("private.txt").write_text("not a run")
    with pytest.raises(ec.EvalcoreError):
        catalog.sql(statement)
    assert catalog.count_runs() == len(RUNS)
    assert not Path("copy.csv").exists()


def test_sql_can_pivot_describe_and_take_parameters(catalog):
    assert catalog.sql("PIVOT results ON dataset USING max(value) GROUP BY model").shape == (2, 3)
    assert "tokenizer" in catalog.sql("DESCRIBE results")["column_name"].tolist()
    assert catalog.sql("SELECT max(value) FROM results WHERE model = ?", ["pythia"]).iloc[0, 0] == 0.4


def test_the_sql_command_prints_each_format(lab, cli):
    query = """SELECT name, value, stderr, runs.started FROM runs LEFT JOIN results USING (run_id)
               WHERE runs.experiment = 'o''lab' ORDER BY name"""
    text, csv, document = (
        cli("sql", query, "--tracking-uri", lab, "--format", f).output for f in ("text", "csv", "json")
    )

    assert text.splitlines()[3].split() == ["beta@3", "nan", "NULL", "2026-01-03T00:00:00+00:00"]
    assert csv.splitlines()[1].startswith('"\'=1+1"')
    row = {"name": "beta@3", "value": "NaN", "stderr": None, "started": "2026-01-03T00:00:00+00:00"}
    assert json.loads(document, parse_constant=pytest.fail)["rows"][1] == row
    assert "a_1" in cli("sql", "SELECT 1 AS a, 2 AS a", "--tracking-uri", lab, "--format", "json").output


def test_threads_get_their_own_answers_while_the_store_changes():
    ids = [ec.log(rate(events), run_name=f"run {events}") for events in range(5)]
    catalog, client = ec.Catalog(), client_of(None)

    def ask(number):
        if number % 20 == 0:
            client.set_tag(ids[number // 20 % 5], "visit", number)
            catalog.refresh()
        name = f"run {number % 5}"
        rows = catalog.sql("SELECT value FROM results WHERE run_name = ?", [name])
        return [*rows["value"], catalog.run(name).results[0].value]

    with ThreadPoolExecutor(20) as people:
        assert list(people.map(ask, range(100))) == [[number % 5 / 10] * 2 for number in range(100)]


def test_a_catalog_that_keeps_fresh_sees_new_runs_by_itself(sqlite):
    with FullCatalog(sqlite) as catalog:
        version = catalog.version
        catalog.start_polling(0.01)
        ec.log(rate(), tracking_uri=sqlite)
        for _ in range(6000):
            if len(catalog.results()):
                break
            time.sleep(0.01)
        assert (len(catalog.results()), catalog.version > version) == (1, True)


@pytest.mark.parametrize("uri", ["sqlite:///typo/mlflow.db", "typo.db", "typo", None])
def test_a_missing_store_is_not_created(uri):
    with pytest.raises(ec.StoreNotFoundError, match="no MLflow store"):
        FullCatalog(uri, allow_stale=True)
    assert [path.name for path in Path().iterdir()] in ([], ["home"])


def test_a_restart_reads_no_run_again_unless_the_store_changed(monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sources.database._SETTLED_SECONDS", -1)
    run_id = ec.log(rate())
    first = ec.Catalog()
    with monkeypatch.context() as patch:
        patch.setattr(SqliteSource, "runs", None)
        assert ec.Catalog().run(run_id) == first.run(run_id)

    client_of(None).update_run(run_id, name="renamed")

    assert ec.Catalog().run(run_id).name == "renamed"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b.replace(b"probes", b"proves")]
)
def test_a_broken_snapshot_is_rebuilt(damage, monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sources.database._SETTLED_SECONDS", -1)
    ec.log(rate())
    ec.Catalog()
    (snapshot,) = Path("home/cache/catalog").iterdir()
    snapshot.write_bytes(damage(snapshot.read_bytes()))
    assert ec.Catalog().results()["dataset"].tolist() == ["probes"]


def test_a_large_stores_snapshot_is_written_after_it_opens(monkeypatch):
    monkeypatch.setattr("evalcore.catalog.sync.MAX_RUNS_SAVED_AT_ONCE", 0)
    ec.log(rate(1))
    opened, save = threading.Event(), Snapshot.save
    monkeypatch.setattr(Snapshot, "save", lambda *given: opened.wait(30) and save(*given))
    catalog = ec.Catalog()
    assert catalog.results()["value"].tolist() == [0.1]
    assert not list(Path("home/cache/catalog").iterdir())

    opened.set()
    catalog.refresh()

    monkeypatch.setattr("evalcore.catalog.sources.database.open_database", None)
    assert FullCatalog(allow_stale=True).results()["value"].tolist() == [0.1]


def test_a_home_that_cannot_be_written_only_costs_the_snapshot():
    ec.log(rate())
    Path("home").write_text("a file where the folder should be")
    assert FullCatalog().count_runs() == 1


@pytest.mark.parametrize(
    ("tag", "found"), [("{id}", True), ('{{"runUuid": "{id}"}}', True), ("{id}@x", False), ("{{}}", False)]
)
def test_mlflows_own_baseline_tag_is_honoured(tag, found):
    run_id = ec.log(rate())
    client_of(None).set_experiment_tag("0", BASELINE_TAG, tag.format(id=run_id))
    baseline = ec.Catalog().baseline("Default")
    assert (baseline and baseline.run_id) == (run_id if found else None)


def test_a_note_records_a_decision_and_bad_ones_are_refused():
    run_id = ec.log(rate())
    reviews.add_note("Default", "Fewer refusals.", reference=run_id, decision="ship", author="reviewer")
    (note,) = FullCatalog().notes("Default")
    assert (note.text, note.run_id, note.decision, note.author) == (
        "Fewer refusals.",
        run_id,
        "ship",
        "reviewer",
    )
    for experiment, text, message in (("Default", " ", "empty"), ("typo", "x", "no experiment named")):
        with pytest.raises(ec.EvalcoreError, match=message):
            reviews.add_note(experiment, text)


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        (
            "postgresql://ana:p@ss/w:rd@db:5432/runs?sslmode=require",
            "postgresql://ana@db:5432/runs?sslmode=require",
        ),
        ("postgres://db/runs?password=secret&sslmode=require", "postgresql://db/runs?sslmode=require"),
        ("https://ana:secret@mlflow.example/path/", "https://mlflow.example/path"),
        ("https://secret@mlflow.example", "https://mlflow.example"),
    ],
)
def test_an_address_shows_no_secret(uri, shown):
    address = Address.of(uri)
    assert str(address) == shown
    assert address.key == Address.of(shown).key


def test_a_run_gives_one_result_at_the_step_that_names_it(catalog):
    assert [catalog.run(name).result("refusal_rate").value for name in ("beta", "beta@4")] == [0.4, 0.4]
    assert catalog.run(f"{catalog.run('beta').run_id}@3").result("refusal_rate").value == 0.3
    assert catalog.run("beta@4").result("refusal_rate", step=3).value == 0.3
    alpha = catalog.run("Alpha 100%")
    assert alpha.result("refusal_rate", dataset="other").value == 0.2
    with pytest.raises(ec.EvalcoreError, match=r"and refusal_rate on other\. Choose one with dataset="):
        alpha.result("refusal_rate")
    with pytest.raises(
        ec.EvalcoreError, match=r"has no perplexity on any dataset\. It has .*refusal_rate on other"
    ):
        alpha.result("perplexity")


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_query_that_would_never_end(sqlite, cli):
    endless = "WITH RECURSIVE t(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM t) SELECT count(*) FROM t"

    def interrupt():
        eventually(lambda: any(each.name.startswith("evalcore-sql") for each in threading.enumerate()))
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    done = cli("sql", endless, "--tracking-uri", sqlite)

    assert (done.exit_code, done.output.strip()) == (1, "Aborted!")
