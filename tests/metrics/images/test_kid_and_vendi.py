from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec

from support.images import features, gaussian_rows, textbook_kid

pytestmark = pytest.mark.usefixtures("small_blocks")


@given(st.integers(2, 60), st.integers(2, 60), st.integers(1, 9), st.integers(0, 99))
def test_kid_needs_neither_a_thousand_images_nor_equal_sets(reals, fakes, dimensions, seed):
    real, generated = gaussian_rows(reals, dimensions, seed=seed), gaussian_rows(fakes, dimensions, seed=100)
    result = ec.kid(real=features(real), generated=features(generated))
    assert result.value == pytest.approx(textbook_kid(real, generated), rel=1e-9, abs=1e-12)


def test_kid_of_float32_features_far_from_zero_keeps_its_digits():
    real, generated = (gaussian_rows(12, 4, seed=seed, shift=1e6).astype(np.float32) for seed in (0, 1))
    rational = [np.array([[Fraction(float(x)) for x in row] for row in rows]) for rows in (real, generated)]
    result = ec.kid(real=features(real), generated=features(generated))
    assert result.value == pytest.approx(float(textbook_kid(*rational)), rel=1e-9)


def test_kid_error_is_the_jackknife_by_image_of_both_sets():
    real, generated = gaussian_rows(30, 5, seed=0), gaussian_rows(25, 5, seed=1, shift=0.4)
    without = [textbook_kid(real, np.delete(generated, row, axis=0)) for row in range(25)]
    without_real = [textbook_kid(np.delete(real, row, axis=0), generated) for row in range(30)]
    result = ec.kid(real=features(real), generated=features(generated))
    assert result.stderr == pytest.approx(np.sqrt(24 * np.var(without) + 29 * np.var(without_real)))


def _entropy(rows):
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    shares = np.linalg.eigvalsh(unit @ unit.T / len(rows))
    return -shares[shares > 0] @ np.log(shares[shares > 0])


@given(st.integers(1, 50), st.integers(1, 20), st.integers(0, 99))
def test_vendi_equals_the_definition(count, dimensions, seed):
    rows = gaussian_rows(count, dimensions, seed=seed, shift=0.5)
    assert ec.vendi(features(rows)).value == pytest.approx(np.exp(_entropy(rows)))


def test_vendi_counts_kinds_of_image_and_blank_ones_are_a_kind():
    kinds = np.vstack([np.eye(3), np.zeros(3)])
    assert ec.vendi(features(np.repeat(kinds, 10, axis=0))).value == pytest.approx(4)
    assert ec.vendi(features(np.zeros((7, 3)))).value == pytest.approx(1)


@pytest.mark.parametrize(("count", "dimensions"), [(100, 6), (30, 40)])
def test_vendi_error_is_the_jackknife(count, dimensions):
    rows = gaussian_rows(count, dimensions, seed=0) * np.geomspace(1, 0.01, dimensions)
    without = [_entropy(np.delete(rows, row, axis=0)) for row in range(count)]
    result = ec.vendi(features(rows))
    assert result.stderr == pytest.approx(result.value * np.sqrt((count - 1) * np.var(without)), rel=1e-4)
