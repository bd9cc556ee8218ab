"""A damaged file gives runs that can be compared and stored, or a reason."""

import pytest

from evalcore.comparison.compare import compare
from evalcore.importers.reading import read_all
from evalcore.tracking.format.bundles import load_bundle, save_bundle

from support.fuzzing import damaged_bytes, damaged_json, generators
from support.result_files import (
    STAMP,
    harness_03,
    harness_04,
    harness_samples,
    inspect_log,
    write_eval,
    write_json,
    write_lines,
)

GROUPED = harness_04(
    {"quiz": [1, 0], "law": [1, 1]},
    shots=2,
    config={
        "filter_list": [{"name": "none", "filter": []}],
        "fewshot_config": {"sampler": "first_n"},
        "dataset_kwargs": {"data_files": {"test": ["a"]}},
    },
)
GROUPED["results"]["exam"] = {"acc,none": 0.75, "acc_stderr,none": 0.2}
GROUPED["group_subtasks"] = {"exam": ["quiz", "law"]}
GROUPED["samples"] = {"law": harness_samples([1, 1])}
LOG = inspect_log(
    ("CI", "CC"), scorer="model_graded_qa", params={"model": "j"}, model_roles={"grader": {"model": "j"}}
)
LOG["results"]["scores"][0]["metrics"]["t0"] = {
    "value": 1,
    "params": {"metric": {"name": "accuracy"}, "group_key": "topic"},
}
LOG["reductions"] = [{"scorer": "model_graded_qa", "samples": [{"sample_id": 1, "value": 0.5}]}]
TABLES = [
    b"model,task,n,step,date,acc (%),acc_stderr,ppl\n"
    b"a,q,10,1,2024-01-02,50,1,9.5 +/- 1\nb,q,10,2,3 May 2024,60,2,8\n",
    b"run;metric;value;low;high;seed;shots\na;acc;0,5;0,4;0,6;1;5\nb;fid;12;;;2;0\n",
]


def check(folder, bundle):
    for reading in read_all([folder]):
        assert bool(reading.runs) != bool(reading.reason)
        assert "fault in evalcore" not in reading.reason
        for run in reading.runs:
            for result in run.results:
                assert compare(result, result).verdict in ("comparable", "unverified")
            save_bundle(run, bundle)
            assert len(load_bundle(bundle).results) == len(run.results) > 0


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.mark.parametrize("document", [harness_03(), GROUPED, LOG], ids=["0.3", "0.4", "inspect"])
def test_values_of_any_type(folder, document):
    write_lines(folder / f"samples_quiz_{STAMP}.jsonl", harness_samples([1, 0]))
    for number, rng in enumerate(generators(60)):
        write_json(folder / f"results_{STAMP}.json", damaged_json(document, rng))
        check(folder, folder.parent / str(number))


def test_samples_of_any_type(folder):
    write_json(folder / f"results_{STAMP}.json", GROUPED)
    for number, rng in enumerate(generators(30)):
        write_lines(folder / f"samples_quiz_{STAMP}.jsonl", damaged_json(harness_samples([1, 0]), rng))
        check(folder, folder.parent / str(number))


@pytest.mark.parametrize("kind", ["wide", "long", "zstd"])
def test_damaged_bytes(folder, kind):
    path = folder / "file.csv"
    content = write_eval(path, LOG, zstd=True).read_bytes() if kind == "zstd" else TABLES[kind == "long"]
    for number, rng in enumerate(generators(60)):
        path.write_bytes(damaged_bytes(content, rng))
        check(folder, folder.parent / str(number))
