"""On real digits, each fault of a generator is given away by the metric that is meant for it."""

import io

import numpy as np
import pytest
from PIL import Image

import evalcore as ec
from sample_runs import digit_generators as digits

COUNT = 500


def _features(made):
    def halved(images):
        return np.stack([np.asarray(image.convert("L").reduce(2)).ravel() for image in images]) / 255

    return ec.extract_features(made.images, labels=made.labels, extractor=halved)


@pytest.fixture(scope="module")
def scores():
    real, held_out = _features(digits.training().take(slice(1000))), _features(digits.held_out())
    generators = (digits.faithful, digits.blurred, digits.collapsed, digits.half_the_classes, digits.copier)
    return {
        generator.__name__: {
            result.metric: result
            for result in ec.image_metrics(
                real=real, generated=_features(generator(COUNT)), held_out=held_out
            )
        }
        for generator in generators
    }


def outcome(scores, generator, metric):
    return ec.compare(scores["faithful"][metric], scores[generator][metric]).outcome


def test_the_faithful_generator_raises_no_alarm(scores):
    faithful = scores["faithful"]
    assert faithful["kid"].low < 0 < faithful["kid"].high
    assert min(faithful[name].value for name in ("prdc_precision", "prdc_recall", "category_coverage")) > 0.9
    assert faithful["memorisation_rate"].low == 0
    assert faithful["duplicate_share"].value < 0.02
    assert faithful["category_coverage"].details["missing"] == []


def test_blur_shows_in_the_distances_and_in_recall(scores):
    assert {outcome(scores, "blurred", metric) for metric in ("fid", "kid", "prdc_recall")} == {"worse"}
    assert scores["blurred"]["prdc_recall"].value < 0.2


def test_collapse_shows_in_duplicates_though_each_image_looks_real(scores):
    collapsed = scores["collapsed"]
    assert collapsed["duplicate_share"].value == (COUNT - 10) / COUNT
    assert collapsed["prdc_precision"].value > 0.8
    assert collapsed["prdc_coverage"].value < 0.1
    assert outcome(scores, "collapsed", "vendi") == "worse"


def test_missing_classes_are_named(scores):
    half = scores["half_the_classes"]
    assert half["category_coverage"].details["missing"] == ["5", "6", "7", "8", "9"]
    assert half["category_coverage"].value == pytest.approx(0.5, abs=0.1)
    assert half["condition_match_rate"].value == pytest.approx(0.5, abs=0.06)
    assert outcome(scores, "half_the_classes", "prdc_precision") == "inconclusive"
    assert outcome(scores, "half_the_classes", "prdc_coverage") == "worse"


def test_the_copier_wins_fid_and_it_alone_is_flagged(scores):
    assert min(scores, key=lambda name: scores[name]["fid"].value) == "copier"
    assert outcome(scores, "copier", "fid") == "better"
    assert scores["copier"]["fid"].caption == "flattered by copying"
    assert [name for name in scores if scores[name]["memorisation_rate"].details["copies"]] == ["copier"]
    assert scores["copier"]["memorisation_rate"].value == 1


def test_copies_are_shown_beside_their_sources(scores):
    rows = scores["copier"]["memorisation_rate"].evidence.table().to_pylist()
    assert len(rows) == 24
    for row in rows:
        copy, source = (
            np.asarray(Image.open(io.BytesIO(row[name])), int)
            for name in ("thumbnail", "neighbour_thumbnail")
        )
        assert row["input"] == row["neighbour"]
        assert 0 < np.abs(copy - source).max() < 20
