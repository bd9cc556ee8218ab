import numpy as np
import pytest

from evalcore._util.files import cache_folder
from evalcore.inputs.images.sets import list_pictures
from evalcore.models import cache
from evalcore.models.images.extractor import Extractor, Recipe
from evalcore.models.images.features import extract

from support.images import random_images, save_images

IMAGES = random_images(10, seed=0)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALCORE_HOME", str(tmp_path / "home"))


def run(images, *, weights="a", resize=None, interrupt_after=None, **options):
    """The features, and how many images went through the network to get them."""
    seen = []

    def network(batch):
        if len(seen) == interrupt_after:
            raise KeyboardInterrupt
        seen.extend(batch)
        return np.stack(batch).reshape(len(batch), -1)

    extractor = Extractor.with_recipe(
        "net", network, Recipe(2, 2, "box"), resize=resize, layer="out", weights=weights
    )
    return extract(list_pictures(images), extractor, batch_size=4, **options).values, len(seen)


def test_an_image_goes_through_the_network_once_whatever_its_name_or_format(tmp_path):
    first, count = run(save_images(tmp_path / "a", IMAGES))
    assert count == 10
    for again in (tmp_path / "a", IMAGES, save_images(tmp_path / "b", IMAGES, suffix=".bmp")):
        values, count = run(again)
        assert count == 0
        np.testing.assert_array_equal(values, first)


def test_a_file_that_was_overwritten_is_extracted_again(tmp_path):
    run(save_images(tmp_path / "a", IMAGES))
    other = random_images(3, seed=1)
    values, count = run(save_images(tmp_path / "a", other))
    assert count == 3
    np.testing.assert_array_equal(values[:3], run(other, cache=False)[0])


@pytest.mark.parametrize("change", [{"weights": "b"}, {"resize": "nearest"}, {"cache": False}])
def test_other_weights_or_preprocessing_share_nothing(change):
    run(IMAGES)
    assert run(IMAGES, **change)[1] == 10


def test_an_interrupted_run_resumes():
    with pytest.raises(KeyboardInterrupt):
        run(IMAGES, interrupt_after=8)
    assert run(IMAGES)[1] == 2


def test_a_damaged_cache_is_made_again():
    run(IMAGES)
    (path,) = cache_folder("features").iterdir()
    path.write_bytes(b"not a database" * 100)
    assert [run(IMAGES)[1] for _ in range(2)] == [10, 0]


def test_a_cache_that_cannot_be_made_costs_only_time(tmp_path):
    (tmp_path / "home").write_text("a file, where a folder is needed")
    assert [run(IMAGES)[1] for _ in range(2)] == [10, 10]


def test_the_features_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 6 * 12 * 4)
    reference, earlier, later = IMAGES[:3], IMAGES[3:6], IMAGES[6:9]
    for images in (reference, earlier, reference, later):
        run(images)
    assert (run(reference)[1], run(earlier)[1]) == (0, 3)
