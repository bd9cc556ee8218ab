"""Compression is part of how images were measured."""

import numpy as np
import pytest
from PIL import Image

import evalcore as ec

from support.images import random_images

REAL, GENERATED = random_images(30, seed=0), random_images(30, seed=1)


@pytest.fixture
def stored(tmp_path_factory):
    def features(suffix, images=GENERATED, **options):
        folder = tmp_path_factory.mktemp("images")
        for number, pixels in enumerate(images):
            Image.fromarray(np.asarray(pixels)).save(folder / f"{number}.{suffix}", **options)
        return ec.extract_features(folder, extractor="pixels")

    return features


def fid(generated, real=None):
    return ec.fid(real=real or ec.extract_features(REAL, extractor="pixels"), generated=generated)


@pytest.mark.parametrize(
    ("suffix", "options", "words"),
    [
        ("jpg", {}, "JPEG of quality 75"),
        ("jpg", {"quality": 100, "subsampling": 0}, "JPEG of quality 100 (4:4:4)"),
        ("jpg", {"qtables": [[2] * 64] * 2}, "JPEG of quality about "),
        ("png", {"format": "JPEG", "quality": 30, "progressive": True}, "JPEG of quality 30"),
        ("webp", {}, "lossy WebP"),
        ("avif", {}, "AVIF"),
        ("gif", {}, "GIF"),
        ("tif", {"compression": "jpeg"}, "JPEG within TIFF"),
    ],
)
def test_a_lossy_set_beside_a_lossless_one_gets_no_claim_and_is_named(stored, suffix, options, words):
    comparison = ec.compare(fid(stored("png")), fid(stored(suffix, **options)))
    (reason,) = comparison.reasons
    assert (comparison.verdict, comparison.bridge, reason.field) == ("incomparable", None, "preprocessing")
    assert "PNG" in reason.baseline
    assert words in reason.value


def test_sets_that_are_stored_alike_compare(stored):
    png = fid(stored("png"))
    for other in (stored("bmp"), stored("webp", lossless=True), stored("tif")):
        assert ec.compare(png, fid(other)).verdict == "comparable"
    assert ec.compare(fid(stored("jpg")), fid(stored("jpg", REAL))).verdict == "comparable"
    assert ec.compare(fid(stored("jpg")), fid(stored("jpg", quality=95))).verdict == "incomparable"
    assert "assumed to be equal" in " ".join(ec.compare(fid(stored("webp")), fid(stored("webp"))).notes)


def test_what_records_nothing_compares_with_either(stored):
    arrays = ec.extract_features(GENERATED, extractor="pixels")
    for unknown in (arrays, ec.Features(arrays.values, extractor="pixels")):
        for known in (stored("png"), stored("jpg")):
            assert ec.compare(fid(unknown), fid(known)).verdict == "comparable"


def test_a_reference_is_its_pixels_and_its_format_is_named_when_they_differ(stored):
    generated, jpeg = stored("png"), stored("jpg", REAL)
    (reason,) = ec.compare(fid(generated, stored("png", REAL)), fid(generated, jpeg)).reasons
    assert (reason.field, reason.value) == ("reference", "30 images, stored as JPEG of quality 75")
    decoded = stored("png", [picture.open() for picture in jpeg.pictures])
    assert ec.compare(fid(generated, decoded), fid(generated, jpeg)).verdict == "comparable"
    assert "measures the compression too" in " ".join(fid(stored("jpg"), decoded).notes)


def test_shards_opened_files_and_a_classifiers_rate_keep_their_storage(stored):
    png, jpeg = stored("png"), stored("jpg")
    mixed = ec.Features.concat([stored("png", GENERATED[:24]), stored("jpg", GENERATED[24:])])
    assert "20.0% JPEG of quality 75" in ec.compare(fid(png), fid(mixed)).reasons[0].value
    opened = ec.extract_features([Image.open(picture.path) for picture in jpeg.pictures], extractor="pixels")
    assert ec.compare(fid(png), fid(opened)).verdict == "incomparable"
    png.labels = jpeg.labels = ["cat"] * 30
    rates = (ec.condition_match_rate(side, classifier=png.labels, scorer="net") for side in (png, jpeg))
    assert "JPEG" in ec.compare(*rates).reasons[0].value


def test_no_metric_and_no_bridge_gets_round_it_after_the_store(stored, tracking_uri):
    real = stored("png", REAL)
    for name, generated in (("png", stored("png")), ("jpeg", stored("jpg", GENERATED[:25]))):
        ec.log(ec.image_metrics(real=real, generated=generated), run_name=name, tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        png, jpeg = catalog.run("png"), catalog.run("jpeg")
        comparisons = [ec.compare(png.result(result.metric), result) for result in jpeg.results]
    assert len(comparisons) > 5
    assert all(found.bridge is None and "JPEG" in str(found) for found in comparisons)
