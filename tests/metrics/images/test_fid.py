import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg

import evalcore as ec

from support.images import features, gaussian_rows, textbook_frechet

# The stated precision. Where a covariance is singular, how much of it is used depends on the CPU's rounding.
PRECISION = 1e-8


def fid_of(real, generated):
    return ec.fid(real=features(real), generated=features(generated))


def statistics_of(rows, **declared):
    return ec.FeatureStatistics(rows.mean(axis=0), np.cov(rows.T), **declared)


@given(st.integers(2, 40), st.integers(2, 40), st.integers(1, 20), st.integers(0, 99))
def test_equals_the_definition_with_more_or_fewer_images_than_dimensions(reals, fakes, dimensions, seed):
    real = gaussian_rows(reals, dimensions, seed=seed)
    generated = gaussian_rows(fakes, dimensions, seed=seed + 100, shift=0.3, scale=1.4)
    assert fid_of(real, generated).value == pytest.approx(textbook_frechet(real, generated), rel=PRECISION)


def test_statistics_give_the_value_of_the_matrix_square_root():
    real, generated = gaussian_rows(300, 12, seed=0), gaussian_rows(200, 12, seed=1, shift=0.5, scale=2)
    first, second = np.cov(real.T), np.cov(generated.T)
    expected = np.square(real.mean(axis=0) - generated.mean(axis=0)).sum()
    expected += np.trace(first + second - 2 * linalg.sqrtm(first @ second))
    for sides in [(statistics_of, statistics_of), (statistics_of, features), (features, statistics_of)]:
        result = ec.fid(real=sides[0](real), generated=sides[1](generated))
        assert result.value == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(("count", "dimensions"), [(2, 64), (30, 256), (64, 64), (65, 64), (500, 16)])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_a_set_against_itself_is_exactly_zero(count, dimensions, scale):
    rows = gaussian_rows(count, dimensions, seed=0, shift=3) * scale * np.geomspace(1, 1e-4, dimensions)
    assert fid_of(rows, rows[::-1]).value == 0
    assert ec.fid(real=statistics_of(rows), generated=statistics_of(rows)).value == 0


def test_singular_covariances_give_no_imaginary_nan_or_negative_value():
    real, generated = gaussian_rows(100, 12, seed=0), gaussian_rows(100, 12, seed=1)
    real[:, :5], generated[:, 3:9] = 7, 0
    constant = np.ones((50, 12))
    for first, second in [(real, generated), (real, constant), (constant, real), (constant, 2 * constant)]:
        result = fid_of(first, second)
        assert result.value == pytest.approx(textbook_frechet(first, second), rel=PRECISION)
        assert 0 <= result.low <= result.value <= result.high < np.inf


@pytest.mark.parametrize(("reals", "fakes"), [(50, 60), (50, 25), (12, 25), (25, 12), (12, 60)])
def test_the_error_is_that_of_the_numerical_influence_function(reals, fakes):
    real, generated = gaussian_rows(reals, 30, seed=0), gaussian_rows(fakes, 30, seed=1, shift=0.2, scale=1.3)

    def error(moved, fixed):
        a, count = (fixed - fixed.mean(axis=0)) / np.sqrt(len(fixed) - 1), len(moved)

        def distance(weights):
            mean = weights @ moved
            b = (moved - mean) * np.sqrt(weights * count / (count - 1))[:, None]
            roots = linalg.svdvals(a @ b.T).sum()
            return np.square(fixed.mean(axis=0) - mean).sum() + np.square(b).sum() - 2 * roots

        even, step = np.full(count, 1 / count), 1e-7
        slopes = [(distance(even + step * (one - even)) - distance(even)) / step for one in np.eye(count)]
        return np.std(slopes, ddof=1) / np.sqrt(count)

    result, of_reference = fid_of(real, generated), error(real, generated)
    assert result.details["reference_noise"]["error"] == pytest.approx(of_reference, rel=1 / min(reals, 16))
    assert result.stderr == pytest.approx(np.hypot(error(generated, real), of_reference), rel=0.06)


def test_the_interval_covers_the_expected_distance_at_that_n():
    results = [
        fid_of(
            gaussian_rows(300, 64, seed=200 + seed), gaussian_rows(200, 64, seed=seed, shift=0.1, scale=1.2)
        )
        for seed in range(1, 121)
    ]
    expected = np.mean([result.value for result in results])
    assert 0.88 <= np.mean([result.low <= expected <= result.high for result in results]) <= 0.995


def test_each_rung_is_the_distance_of_a_subsample_of_that_size():
    real, generated = gaussian_rows(300, 24, seed=0), features(gaussian_rows(130, 24, seed=1, shift=0.2))
    result = ec.fid(real=features(real), generated=generated)
    assert [rung["n"] for rung in result.details["ladder"]] == [10, 20, 50, 100, 130]
    for rung in result.details["ladder"]:
        subsample = generated.values[generated.order[: rung["n"]]]
        assert rung["value"] == pytest.approx(textbook_frechet(real, subsample), rel=PRECISION)
    (chart,) = result.evidence.charts()
    assert (chart.x, chart.y[-1]) == ([10, 20, 50, 100, 130], result.value)


def test_extrapolation_removes_the_bias_of_a_finite_sample():
    population = ec.FeatureStatistics(np.zeros(40), np.eye(40))
    truth = 40 * (0.1**2 + (1.1 - 1) ** 2)
    results = [
        ec.fid(real=population, generated=features(gaussian_rows(1000, 40, seed=seed, shift=0.1, scale=1.1)))
        for seed in range(30)
    ]
    limits = [result.details["extrapolated"] for result in results]
    assert np.mean([result.value for result in results]) > truth + 0.4
    assert np.mean([limit["value"] for limit in limits]) == pytest.approx(truth, abs=0.05)
    assert np.mean([abs(limit["value"] - truth) < 2 * limit["stderr"] for limit in limits]) >= 0.85


def test_too_few_images_are_noted_and_not_extrapolated():
    result = fid_of(gaussian_rows(30, 64, seed=0), gaussian_rows(30, 64, seed=1))
    assert "extrapolated" not in result.details
    assert "30 images in 64 dimensions" in result.notes[0]


@pytest.mark.parametrize(
    ("extractor", "label"),
    [
        ("inception-v3", "FID"),
        ("facebook/dinov2-small", "FD (dinov2-small)"),
        (None, "FD (unknown extractor)"),
    ],
)
def test_only_inception_is_labelled_fid(extractor, label):
    rows = features(gaussian_rows(5, 2, seed=0), extractor=extractor)
    result = ec.fid(real=rows, generated=rows)
    assert (result.metric, result.definition.label) == ("fid", label)


@pytest.mark.parametrize(
    ("covariance", "cause"),
    [
        ([[1, 0.9], [0, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "not positive semi-definite"),
        ([[1, 0], [0, np.nan]], "NaN"),
        ([1, 1], r"\(2,\) and \(2,\)"),
    ],
)
@pytest.mark.parametrize("side", ["real", "generated"])
def test_what_is_no_covariance_is_refused(covariance, cause, side):
    sound = dict.fromkeys(("real", "generated"), ec.FeatureStatistics([0, 0], np.eye(2)))
    with pytest.raises(ec.EvalcoreError, match=cause):
        ec.fid(**{**sound, side: ec.FeatureStatistics([0, 0], covariance)})
