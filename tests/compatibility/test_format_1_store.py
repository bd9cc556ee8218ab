"""A store written by the first release opens whole, and compares with what is measured today."""

import math
import shutil
from pathlib import Path

import pytest
from compatibility.format_1 import impossible, measurements

import evalcore as ec
from evalcore.analysis.period import Period
from evalcore.catalog.catalog import FullCatalog
from evalcore.reports.review.weekly import frozen_review


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), folder)
    with FullCatalog(f"sqlite:///{folder / 'mlflow.db'}") as catalog:
        yield catalog


def test_every_run_and_result_is_there(catalog):
    assert catalog.problems() == []
    assert catalog.results().groupby("run_name").size().to_dict() == {"first": 8, "second": 16, "odd": 1}


@pytest.mark.parametrize(("reference", "phase"), [("first", 0), ("second@100", 1), ("second@200", 2)])
def test_stored_results_have_the_values_and_fingerprints_of_today(catalog, reference, phase):
    stored = catalog.run(reference).shown()
    for today in measurements(phase):
        then = stored[today.key]
        assert (then.value, then.n) == (pytest.approx(today.value), today.n)
        assert then.protocol.keys() == today.protocol.keys()
        for name, setting in then.protocol.items():
            assert set(setting.fingerprints) <= set(today.protocol[name].fingerprints), name
        assert then.evidence is None or len(then.evidence.table()) == len(today.evidence.table())


def test_stored_runs_compare_with_each_other(catalog):
    first, second = catalog.run("first").shown(), catalog.run("second").shown()
    compared = {key.metric: ec.compare(first[key], second[key]) for key in first}
    assert {comparison.verdict for comparison in compared.values()} == {"comparable"}
    assert compared["perplexity"].method == "paired jackknife by example"
    assert (compared["fid"].candidate.step, compared["fid"].candidate.seed) == (200, 7)


def test_infinity_long_records_and_declarations_survive(catalog):
    (odd,) = catalog.run("odd").results
    assert (odd.value, odd.notes) == (math.inf, impossible().notes)
    assert (odd.protocol["context"].label, odd.protocol["context"].declared) == ("full", True)


def test_the_review_survives(catalog):
    assert catalog.baseline("lab").name == "first"
    assert [(note.text, note.decision) for note in catalog.notes("lab")] == [("Keep training.", "hold")]
    (frozen,) = catalog.frozen_reviews("lab")
    report = frozen_review(
        catalog, experiment="lab", period=Period.parse(frozen.week), review_id=frozen.review_id
    )
    assert len(list(report.layout.every_cell())) > 8
