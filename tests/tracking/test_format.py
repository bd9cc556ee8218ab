import json
import math
import re
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore.evidence import Evidence
from evalcore.result import Direction, Estimator, Metric
from evalcore.run import Run
from evalcore.tracking import log_run
from evalcore.tracking.format import documents
from evalcore.tracking.format.bundles import load_bundle, save_bundle
from evalcore.tracking.format.documents import ResultsDocument
from evalcore.tracking.format.records import read_record, write_record

from support.stores import client_of, rate

SPECIFICATION = (Path(__file__).parents[2] / "docs" / "storage.md").read_text(encoding="utf-8")
SERIES_EXAMPLE, RESULTS_EXAMPLE = re.findall(r"```json\n(.*?)```", SPECIFICATION, re.DOTALL)[:2]
EXAMPLE = ec.Result(
    definition=Metric(
        "perplexity", "Perplexity", Direction.LOWER, Estimator.EXP_RATIO, ("tokenizer", "masking", "context")
    ),
    dataset="val",
    value=24.5,
    stderr=0.4,
    low=23.7,
    high=25.3,
    n=200,
    method="jackknife by example",
    protocol={
        "dataset": ec.Setting("val", ("content/1:5d41402abc4b2a76",)),
        "context": ec.Setting("window=512", details={"window": 512}),
    },
    conditions={"model": ec.Setting("gpt2")},
    step=4000,
)

texts = st.text(st.characters(exclude_categories=["Cs"]))
numbers = st.floats()
details = st.dictionaries(
    texts,
    st.recursive(st.none() | st.integers(-(2**63), 2**63) | numbers | texts, st.lists, max_leaves=4),
    max_size=3,
)
settings = st.dictionaries(
    st.sampled_from(["dataset", "scorer", "model"]),
    st.builds(ec.Setting, texts, st.lists(texts, max_size=2).map(tuple), details, st.booleans()),
)
results = st.builds(
    ec.Result,
    definition=st.builds(Metric, texts, texts, st.sampled_from(Direction), st.sampled_from(Estimator)),
    dataset=texts,
    value=numbers,
    stderr=st.none() | numbers,
    low=st.none() | numbers,
    n=st.none() | st.integers(0, 2**62),
    protocol=settings,
    conditions=settings,
    variant=texts,
    step=st.none() | st.integers(-1, 2**62),
    seed=st.none() | st.integers(0, 2**64 - 1),
    notes=st.lists(texts, max_size=2).map(tuple),
    details=details,
)


def spelled_out(result):
    """Comparable even where it holds NaN."""
    return json.dumps([getattr(result, name) for name in result.__slots__], default=repr, sort_keys=True)


@given(st.lists(results, max_size=3))
def test_any_result_survives_as_strict_json_in_tags(given_results):
    record = write_record(Run(name="any", results=tuple(given_results)), [None] * len(given_results))
    json.loads(record.results, parse_constant=pytest.fail)
    json.loads(record.series, parse_constant=pytest.fail)

    text = documents.from_tags(documents.as_tags("results", "1", record.results))["results"]["1"]
    read = [each.result() for each in read_record(documents.decode(text, ResultsDocument), record.series)]

    assert list(map(spelled_out, read)) == list(map(spelled_out, given_results))


def test_the_specifications_example_is_read_as_it_says():
    name = json.loads(RESULTS_EXAMPLE)["series"]
    tags = {
        f"evalcore.series.{name}": SERIES_EXAMPLE,
        "evalcore.results.1767225600000-0a1b2c3d4e5f": RESULTS_EXAMPLE,
    }
    client_of(None).create_run("0", run_name="by hand", tags=tags)
    assert ec.Catalog().run("by hand").results == (EXAMPLE,)


def test_the_specifications_example_is_what_is_written():
    run = Run(name="gpt2", model="gpt2", results=(EXAMPLE,), provenance={"evalcore": "0.1.0"})
    record = write_record(run, ["9f86d081884c7d65"])
    assert json.loads(record.series) == json.loads(SERIES_EXAMPLE)
    assert json.loads(record.results) == json.loads(RESULTS_EXAMPLE)


@pytest.mark.parametrize(
    ("kind", "damage", "problem"),
    [
        ("results", lambda text: text[:-9], "is damaged"),
        ("results", lambda text: "", "is damaged"),
        ("results", lambda text: "[" * 7000, "is damaged"),
        ("results", lambda text: text.replace('"series":0', '"series":7'), "is damaged"),
        ("results", lambda text: text.replace('"value":0.3', '"value":"high"'), "is damaged"),
        ("results", lambda text: text.replace('"conditions":[{', '"conditions":[{"a":1},{'), "is damaged"),
        ("results", lambda text: '{"format":2,"results":"in another shape"}', "format 2.*newer evalcore"),
        ("results", lambda text: text.replace('"format":1', '"format":2'), "format 2.*newer evalcore"),
        ("series", lambda text: text.replace('"direction":"', '"direction":"sideways'), "is damaged"),
    ],
)
def test_a_bad_record_is_reported_and_hides_nothing_else(kind, damage, problem, monkeypatch):
    run_id, client = ec.log(rate(), run_name="hurt"), client_of(None)
    ec.log(rate(), run_name="other")
    ((key, text),) = (tag for tag in client.get_run(run_id).data.tags.items() if f".{kind}." in tag[0])
    client.set_tag(run_id, key, damage(text))
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    ec.log(rate(dataset="later"))

    catalog = ec.Catalog()

    assert catalog.results()[["run_name", "dataset"]].to_numpy().tolist() == [
        ["hurt", "later"],
        ["other", "probes"],
    ]
    (reported,) = catalog.problems()
    assert re.search(f"^hurt .*{problem}", reported)
    assert reported.endswith(catalog.run("hurt").problems[0])


def test_keys_that_a_later_version_adds_are_ignored():
    newer = RESULTS_EXAMPLE.replace('"value"', '"mood": [1], "value"')
    (read,) = read_record(documents.decode(newer, ResultsDocument), SERIES_EXAMPLE)
    assert read.result() == EXAMPLE


def test_text_that_no_database_holds_is_replaced():
    run_id = ec.log(rate(dataset="caf\udce9"), run_name="a\0b" + "c" * 300)
    run = ec.Catalog().run(run_id)
    assert (run.name[:3], len(run.name), run.results[0].dataset) == ("a\ufffdb", 250, "caf\ufffd")


def test_a_bundle_holds_a_whole_run(tmp_path):
    table = pa.table({"id": ["a"], "total": [math.inf]})
    run = Run(
        name="sample",
        results=(rate(), replace(EXAMPLE, value=math.inf, evidence=Evidence.of(table))),
        model="gpt2",
        experiment="lab",
        started=datetime(2025, 3, 1, tzinfo=UTC),
        status="KILLED",
        provenance={"command": "evalcore score"},
        origin="abc",
    )
    save_bundle(replace(run, results=(rate(9),)), tmp_path / "bundle")
    save_bundle(run, tmp_path / "bundle")

    loaded = load_bundle(tmp_path / "bundle")

    assert loaded == run
    assert len(list(tmp_path.glob("bundle/evidence/*"))) == 2
    run_id = log_run(loaded)[0]
    assert ec.Catalog().run(run_id) == replace(run, run_id=run_id, diverged_by=EXAMPLE.step)
    assert ec.Catalog().run(run_id).results[1].evidence.table().equals(table)


def test_a_missing_or_damaged_bundle_says_so(tmp_path):
    with pytest.raises(ec.EvalcoreError, match=r"run\.json cannot be read"):
        load_bundle(tmp_path)
    (tmp_path / "run.json").write_bytes(b"\xff{")
    with pytest.raises(ec.EvalcoreError, match=r"run\.json is damaged"):
        load_bundle(tmp_path)
