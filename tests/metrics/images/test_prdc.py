import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import evalcore as ec
from evalcore.metrics.images.distances import Points
from evalcore.metrics.images.neighbours import nearest

from support.images import HARD_SETS, features, gaussian_rows, textbook_prdc


def values(real, generated, k=5):
    return [result.value for result in ec.prdc(real=features(real), generated=features(generated), k=k)]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("kind", HARD_SETS)
@pytest.mark.parametrize(("k", "dtype", "threads"), [(1, np.float32, 1), (5, np.float64, 2)])
def test_is_exact_where_rounding_could_decide(kind, k, dtype, threads):
    random = np.random.default_rng(k)
    real, generated = (HARD_SETS[kind](random, count).astype(dtype) for count in (90, 70))
    with threadpool_limits(threads):
        assert values(real, generated, k) == pytest.approx(textbook_prdc(real, generated, k), abs=1e-15)


def test_is_exact_when_whole_tiles_are_in_doubt():
    random = np.random.default_rng(0)
    real, generated = (HARD_SETS["tight clusters"](random, 400) for _ in range(2))
    assert values(real, generated) == pytest.approx(textbook_prdc(real, generated, 5), abs=1e-15)


@pytest.mark.parametrize("kind", HARD_SETS)
def test_nearest_neighbours_are_exact(kind):
    random = np.random.default_rng(0)
    real, generated = (features(HARD_SETS[kind](random, count)) for count in (150, 40))
    points, queries = Points.of(real, generated)
    distances = cdist(queries.values[queries.rows], points.values[points.rows], "sqeuclidean")
    np.testing.assert_array_equal(
        nearest(queries, points, 10).points, distances.argsort(kind="stable")[:, :10]
    )


@given(st.integers(1, 6), st.integers(7, 60), st.integers(7, 60), st.integers(0, 99))
def test_every_rung_equals_the_definition_on_its_subsample(k, reals, fakes, seed):
    real = gaussian_rows(reals, 3, seed=seed)
    generated = features(gaussian_rows(30, 3, seed=100)[np.random.default_rng(seed).integers(0, 30, fakes)])
    results = ec.prdc(real=features(real), generated=generated, k=k)
    for rungs in zip(*(result.details["ladder"] for result in results), strict=True):
        subsample = generated.values[generated.order[: rungs[0]["n"]]]
        assert [rung["value"] for rung in rungs] == pytest.approx(textbook_prdc(real, subsample, k))


def test_a_set_against_itself_scores_one_on_all_four():
    rows = gaussian_rows(200, 100, seed=0).astype(np.float32)
    assert values(rows, rows[::-1]) == [1, 1, 1, 1]


def test_zero_radii_from_duplicates_hold_nothing_and_are_noted():
    real = gaussian_rows(50, 4, seed=0)
    results = ec.prdc(real=features(real), generated=features(np.repeat(real[:2], 20, axis=0)))
    assert (results.precision.value, results.recall.value) == (1, 0)
    assert "40 generated images have 5 or more exact copies" in results.recall.notes[0]


@pytest.mark.parametrize("metric", [ec.fid, ec.kid, ec.prdc, ec.duplicate_share, ec.memorisation_rate])
def test_real_and_generated_cannot_be_swapped_by_position(metric):
    rows = features(gaussian_rows(30, 2, seed=0))
    with pytest.raises(TypeError, match="positional"):
        metric(rows, rows)


def test_the_real_images_that_nothing_covers_are_shown():
    real = np.r_[gaussian_rows(30, 2, seed=0), gaussian_rows(10, 2, seed=1, shift=50)]
    ids = ["near"] * 30 + ["far"] * 10
    results = ec.prdc(real=features(real, ids=ids), generated=features(real[:30]))
    assert results.coverage.value == 0.75
    assert results.coverage.evidence.table()["input"].to_pylist() == ["far"] * 10


def test_the_errors_are_no_smaller_than_the_spread_between_samples():
    runs = [
        ec.prdc(
            real=features(gaussian_rows(300, 12, seed=100 + s)),
            generated=features(gaussian_rows(150, 12, seed=s, shift=0.3)),
        )
        for s in range(1, 61)
    ]
    for results in zip(*runs, strict=True):
        spread = np.std([result.value for result in results], ddof=1)
        assert 0.8 < np.mean([result.stderr for result in results]) / spread < 1.8


def test_no_metric_holds_a_whole_distance_matrix():
    count = 4500
    real, generated = (features(gaussian_rows(count, 4, seed=s), labels=np.arange(count) % 3) for s in (0, 1))
    tracemalloc.start()
    try:
        with threadpool_limits(2):
            ec.image_metrics(real=real, generated=generated)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count**2 * 4 / 2


@pytest.mark.parametrize(("k", "cause"), [(0, "at least 1"), (2.5, "got 2.5"), (8, "at least 9 images")])
def test_an_impossible_k_is_refused(k, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        values(gaussian_rows(8, 2, seed=0), gaussian_rows(20, 2, seed=1), k)
