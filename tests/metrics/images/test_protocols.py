"""What makes two image results the same, and what greys them."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evalcore as ec

from support.images import features, gaussian_rows, random_images

REAL, GENERATED = gaussian_rows(60, 5, seed=0), gaussian_rows(60, 5, seed=1, shift=0.3)
LABELS = np.arange(60) % 3


def measured(real=REAL, generated=GENERATED, *, k=5, **extraction):
    real, generated = (features(rows, labels=LABELS[: len(rows)], **extraction) for rows in (real, generated))
    return ec.image_metrics(real=real, generated=generated, k=k)


def greys(baseline, candidate):
    return {
        first.metric: [reason.field for reason in ec.compare(first, second).reasons]
        for first, second in zip(baseline, candidate, strict=True)
    }


@settings(max_examples=10)
@given(st.permutations(range(60)), st.lists(st.integers(0, 60), max_size=4).map(sorted))
def test_order_and_uneven_shards_change_no_value_and_no_fingerprint(order, cuts):
    def merged(rows):
        shards = np.split(np.array(order), cuts)
        sent = [pickle.dumps(features(rows[shard], labels=LABELS[shard])) for shard in shards]
        return ec.Features.concat(map(pickle.loads, sent))

    assert ec.image_metrics(real=merged(REAL), generated=merged(GENERATED)) == measured()


def test_another_generator_is_comparable_on_every_metric():
    found = greys(measured(), measured(generated=GENERATED + 1))
    assert len(found) == 11
    assert not any(found.values())


@pytest.mark.parametrize("field", ["extractor", "preprocessing"])
def test_other_features_of_the_same_images_are_grey_for_their_cause_alone(field):
    found = greys(measured(), measured(REAL * 2, GENERATED * 2, **{field: "other"}))
    assert set(map(tuple, found.values())) == {(field,)}


def test_extracted_images_are_grey_for_the_extractor_alone_or_the_filter_alone():
    def distance(**options):
        real, generated = (ec.extract_features(random_images(8, seed=seed), **options) for seed in (0, 1))
        return [ec.fid(real=real, generated=generated)]

    pixels = distance(extractor="pixels")
    colours = distance(extractor=lambda images: [np.mean(image, axis=(0, 1)) for image in images])
    assert greys(pixels, colours) == {"fid": ["extractor"]}
    assert greys(pixels, distance(extractor="pixels", resize="nearest")) == {"fid": ["preprocessing"]}
    assert greys(pixels, distance(extractor="pixels", resize="bilinear")) == {"fid": []}


def test_another_reference_greys_all_but_vendi():
    found = greys(measured(), measured(real=gaussian_rows(60, 5, seed=2)))
    assert found.pop("vendi") == []
    assert set(map(tuple, found.values())) == {("reference",)}


def test_features_saved_in_single_precision_are_the_same_reference():
    assert not any(greys(measured(), measured(real=REAL.astype(np.float32))).values())


def test_another_k_greys_prdc_alone():
    found = {metric: fields for metric, fields in greys(measured(), measured(k=3)).items() if fields}
    assert found == {f"prdc_{name}": ["scorer"] for name in ("precision", "recall", "density", "coverage")}


def test_fewer_generated_images_are_grey_with_a_bridge_on_every_metric():
    for first, second in zip(measured(), measured(generated=GENERATED[:30]), strict=True):
        comparison = ec.compare(first, second)
        assert [reason.field for reason in comparison.reasons] == ["sample_count"]
        assert ("unbiased" if first.definition.unbiased_in_n else "at 20") in comparison.bridge.label


def test_statistics_are_unverified_until_declared_and_then_match_their_own_rows():
    def against(rows, **declared):
        statistics = ec.FeatureStatistics(rows.mean(axis=0), np.cov(rows.T), **declared)
        return ec.compare(measured()[0], ec.fid(real=statistics, generated=features(GENERATED)))

    unknown = against(REAL)
    assert unknown.verdict == "unverified"
    assert {reason.field for reason in unknown.reasons} == {"sample_count", "extractor", "preprocessing"}
    assert against(REAL, count=60, extractor="toy").verdict == "comparable"
    assert [reason.field for reason in against(REAL + 0.01, count=60, extractor="toy").reasons] == [
        "reference"
    ]


def test_every_result_survives_the_store(tracking_uri):
    real, generated = (
        ec.extract_features(random_images(30, seed=seed), labels=LABELS[:30], extractor="pixels")
        for seed in (0, 1)
    )
    results = ec.image_metrics(real=real, generated=generated)
    run_id = ec.log(results, tracking_uri=tracking_uri)
    with ec.Catalog(tracking_uri) as catalog:
        stored = {result.metric: result for result in catalog.run(run_id).results}
        assert stored == {result.metric: result for result in results}
        for result in (result for result in results if result.evidence):
            assert stored[result.metric].evidence.table().to_pylist() == result.evidence.table().to_pylist()
            assert stored[result.metric].evidence.charts() == result.evidence.charts()


def test_a_reused_buffer_does_not_change_features_already_made():
    buffer = REAL.astype(np.float32)
    kept = features(buffer)
    buffer[:] = 0
    np.testing.assert_array_equal(kept.values, REAL.astype(np.float32))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: features([[0, 1], [np.nan, 1]]), "1 of 2 rows, first in row 1"),
        (lambda: features([[np.inf, 1]]), "infinity"),
        (lambda: features(np.zeros((4, 8, 8, 3))), r"\(4, 8, 8, 3\).*extract_features"),
        (lambda: features([[1, 2], [3]]), "rows alike"),
        (lambda: features([["a"]]), "real numbers"),
        (lambda: features(REAL, labels=[1, 2]), "2 entries, but there are 60"),
        (lambda: ec.fid(real=REAL, generated=features(REAL)), r"Features\(array"),
        (lambda: ec.fid(real=features(REAL), generated=features(REAL[:1])), "generated has 1"),
        (
            lambda: ec.kid(real=features(REAL), generated=features(REAL[:, :2])),
            "5 dimensions and another's 2",
        ),
        (lambda: ec.fid(real=features(REAL), generated=features(REAL, extractor="x")), "'toy'.*'x'"),
        (lambda: ec.Features.concat([features(REAL), features(REAL, extractor="x")]), "'toy'.*'x'"),
        (lambda: ec.Features.concat([features(REAL), features(REAL, labels=LABELS)]), "1 of the 2 parts"),
        (lambda: ec.Features.concat([]), "no features"),
    ],
)
def test_bad_features_are_refused_with_their_cause(call, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        call()
