"""Values computed elsewhere in 60-digit or rational arithmetic, or by the metrics' authors' packages."""

import json

import numpy as np
import pytest

from evalcore.metrics.images.features import Features, FeatureStatistics
from evalcore.metrics.images.fid import fid
from evalcore.metrics.images.kid import kid
from evalcore.metrics.images.prdc import prdc
from evalcore.metrics.images.vendi import vendi


@pytest.fixture(params=["normal", "rank_deficient", "collapse_duplicates", "offset_scale"])
def case(request, reference):
    name = f"{request.param}.npz"
    expected = json.loads(reference("features/expected.json").read_text())["cases"][name]["expected"]
    with np.load(reference(f"features/{name}")) as arrays:
        real, generated = (Features(arrays[side], extractor="given") for side in ("real", "fake"))
    return real, generated, {metric: entry["value"] for metric, entry in expected.items()}


def test_fid(case):
    real, generated, expected = case
    assert fid(real=real, generated=generated).value == pytest.approx(expected["frechet"], rel=1e-10)
    assert fid(real=generated, generated=real).value == pytest.approx(expected["frechet"], rel=1e-10)


def test_fid_from_statistics(case):
    *sets, expected = case
    rows = [features.values.astype(np.float64) for features in sets]
    real, generated = (FeatureStatistics(values.mean(axis=0), np.cov(values.T)) for values in rows)
    assert fid(real=real, generated=generated).value == pytest.approx(expected["frechet"], rel=1e-10)


def test_kid(case):
    real, generated, expected = case
    assert kid(real=real, generated=generated).value == pytest.approx(expected["kid"], rel=1e-10)


def test_prdc(case):
    real, generated, expected = case
    found = {name: result.value for name, result in prdc(real=real, generated=generated)._asdict().items()}
    assert found == pytest.approx(expected["prdc_k5"], abs=1e-15)


def test_vendi(case):
    real, generated, expected = case
    assert vendi(real).value == pytest.approx(expected["vendi_real"], rel=1e-9)
    assert vendi(generated).value == pytest.approx(expected["vendi_fake"], rel=1e-9)
