"""The Inception network, with seeded weights in place of the published ones.

data/inception.npz holds the shape of each layer, two images, and the features that torch-fidelity 0.4.0's
network gives them with these weights, after pytorch-fid's preprocessing in torch.
"""

import hashlib
import pickle
from pathlib import Path

import numpy as np
import pytest

import evalcore as ec
from evalcore.models.images import inception

pytestmark = pytest.mark.models

EXPECTED = Path(__file__).parent / "data" / "inception.npz"


def seeded_weights(shapes):
    import torch

    random, weights = np.random.RandomState(0), {}
    for layer, shape in shapes.items():
        weights[f"{layer}.conv.weight"] = random.uniform(-1, 1, shape) * np.sqrt(6 / np.prod(shape[1:]))
        for part, middle in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            weights[f"{layer}.bn.{part}"] = middle + random.uniform(-0.1, 0.1, shape[0])
    return {name: torch.from_numpy(values).float() for name, values in weights.items()}


@pytest.fixture(scope="module")
def expected():
    with np.load(EXPECTED) as arrays:
        return dict(arrays)


@pytest.fixture(scope="module")
def saved_weights(expected, tmp_path_factory):
    import torch

    path = tmp_path_factory.mktemp("inception") / "weights.pth"
    shapes = dict(zip(expected["layers"].tolist(), expected["shapes"], strict=True))
    torch.save(seeded_weights(shapes), path, _use_new_zipfile_serialization=False)  # as old as the real file
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def weights(saved_weights, monkeypatch, tmp_path):
    path, sha256 = saved_weights
    monkeypatch.setattr(inception, "WEIGHTS_SHA256", sha256)
    monkeypatch.setattr(inception, "WEIGHTS_URL", path.as_uri())
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    return path


def test_gives_the_features_of_another_implementation(expected, weights):
    found = ec.extract_features(expected["images"], extractor="inception", weights=weights, cache=False)
    np.testing.assert_allclose(found.values, expected["features"], rtol=1e-4, atol=1e-4)
    result = ec.fid(real=found, generated=found)
    assert result.definition.label == "FID"
    assert result.protocol["extractor"].details == {"weights": inception.WEIGHTS_SHA256, "layer": "pool3"}


def test_the_weights_are_downloaded_once(expected, weights, monkeypatch, tmp_path):
    first = ec.extract_features(expected["images"][:1], extractor="inception")
    monkeypatch.setattr(inception, "WEIGHTS_URL", (tmp_path / "gone" / weights.name).as_uri())
    assert ec.extract_features(expected["images"][:1], extractor="inception").extraction == first.extraction


def test_a_failed_download_says_what_to_do(expected, weights, monkeypatch, tmp_path):
    monkeypatch.setattr(inception, "WEIGHTS_URL", (tmp_path / "gone.pth").as_uri())
    with pytest.raises(ec.EvalcoreError, match=r"Cannot download.*--weights"):
        ec.extract_features(expected["images"], extractor="inception")


def test_a_file_with_another_hash_is_never_loaded(expected, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.load", lambda *arguments, **options: pytest.fail("the file was loaded"))
    (tmp_path / "other.pth").write_bytes(pickle.dumps({}))
    with pytest.raises(ec.EvalcoreError, match="not the FID Inception's weights, and was not opened"):
        ec.extract_features(expected["images"], extractor="inception", weights=tmp_path / "other.pth")
