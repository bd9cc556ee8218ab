import io
import os
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image

import evalcore as ec
from evalcore.inputs.images import decoding
from evalcore.inputs.images.sets import list_pictures

from support.images import random_images, save_images

IMAGES = random_images(6, seed=0)
COLOUR = Image.fromarray(IMAGES[0][:, :12])
GREY = COLOUR.convert("L")


def extracted(images, **options):
    return ec.extract_features(images, extractor="pixels", **options)


def pixels_of(path):
    (picture,) = list_pictures([path])
    return np.asarray(picture.open(), dtype=int)


def _rotated_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


SIXTEEN_BIT = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)
SAVED_AS = {
    "greyscale.png": (GREY, {}, GREY),
    "grey-alpha.png": (GREY.convert("LA"), {}, GREY),
    "bilevel.png": (GREY.convert("1"), {}, GREY.convert("1")),
    "palette.gif": (COLOUR.quantize(), {}, COLOUR.quantize()),
    "opaque.png": (COLOUR.convert("RGBA"), {}, COLOUR),
    "cmyk.tiff": (COLOUR.convert("CMYK"), {}, COLOUR),
    "sixteen-bit.png": (SIXTEEN_BIT, {}, GREY),
    "sixteen-bit.tif": (SIXTEEN_BIT, {}, GREY),
    "sixteen-bit.pgm": (SIXTEEN_BIT, {}, GREY),
    "float.tif": (Image.fromarray(np.asarray(GREY, np.float32) / 255), {}, GREY),
    "rotated.png": (COLOUR.transpose(Image.Transpose.ROTATE_90), {"exif": _rotated_exif()}, COLOUR),
    "lossless.webp": (COLOUR, {"lossless": True}, COLOUR),
    "a-png-in-truth.jpg": (COLOUR, {"format": "PNG"}, COLOUR),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_every_kind_of_file_reads_as_a_viewer_shows_it(tmp_path, name):
    image, options, shown = SAVED_AS[name]
    image.save(tmp_path / name, **options)
    np.testing.assert_array_equal(pixels_of(tmp_path / name), shown.convert("RGB"))


def test_a_rotated_cmyk_jpeg_is_neither_inverted_nor_sideways(tmp_path):
    sideways = COLOUR.transpose(Image.Transpose.ROTATE_90).convert("CMYK")
    sideways.save(tmp_path / "a.jpg", quality=100, exif=_rotated_exif())
    assert np.abs(pixels_of(tmp_path / "a.jpg") - np.asarray(COLOUR)).max() < 6


def test_what_is_transparent_is_white_whatever_colour_hides_behind_it(tmp_path):
    hidden = COLOUR.copy()
    hidden.putalpha(0)
    hidden.save(tmp_path / "a.png")
    Image.new("P", (4, 4)).save(tmp_path / "b.png", transparency=0)
    assert pixels_of(tmp_path / "a.png").min() == pixels_of(tmp_path / "b.png").min() == 255


def test_mixed_sizes_and_upper_case_extensions_count_once_and_strays_not_at_all(tmp_path):
    names = ["a.JPEG", "b.jpeg", "c.PNG", "deep/er/d.Bmp", "é [1].webp"]
    (tmp_path / "deep" / "er").mkdir(parents=True)
    for size, name in enumerate(names, 1):
        COLOUR.resize((size * 7, 40 // size)).save(tmp_path / name)
    for stray in ("notes.txt", ".DS_Store", "._a.JPEG", "Thumbs.db", "labels.json"):
        (tmp_path / stray).write_text("not an image")
    found = extracted(tmp_path)
    assert [found.name(row) for row in range(len(found))] == names
    assert (found.values.shape, found.labels) == ((5, 768), None)


def test_a_name_that_is_not_utf8_is_read_and_can_be_stored(tmp_path):
    save_images(tmp_path, IMAGES[:2])
    (tmp_path / "0000.png").rename(tmp_path / os.fsdecode(b"caf\xe9.png"))
    found = extracted(tmp_path)
    assert set(ec.fid(real=found, generated=found).evidence.to_pandas()["input"]) == {"caf�.png", "0001.png"}


def test_the_same_images_are_the_same_set_in_every_form(tmp_path):
    folder = save_images(tmp_path / "png", IMAGES)
    with zipfile.ZipFile(tmp_path / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/png/._0000.png", "litter")
        for file in folder.iterdir():
            archive.write(file, f"png/{file.name}")
    forms = [
        extracted(tmp_path / "set.zip"),
        extracted(save_images(tmp_path / "bmp", IMAGES[::-1], suffix=".bmp")),
        extracted(sorted(folder.iterdir())),
        extracted(map(Image.fromarray, IMAGES)),
        extracted(list(IMAGES), batch_size=4),
        extracted(IMAGES.transpose(0, 3, 1, 2)),
        extracted(IMAGES.astype(np.uint16) * 257),
        extracted(IMAGES / 127.5 - 1, pixel_range=(-1, 1)),
        extracted((IMAGES / 255).astype(np.float16), pixel_range=(0, 1)),
    ]
    assert {form.identity for form in forms} == {extracted(folder).identity}
    assert pickle.loads(pickle.dumps(forms[0])).pictures[0].open().size == (20, 20)


def test_class_folders_are_labels_below_any_wrapper(tmp_path):
    for name in ("train/cat/day", "train/cat/night", "train/dog"):
        save_images(tmp_path / name, IMAGES[:1])
    assert extracted(tmp_path).labels == ["cat", "cat", "dog"]


@pytest.mark.parametrize(
    ("images", "pixel_range", "cause"),
    [
        (IMAGES / 255, None, r"ambiguous.*pixel_range=\(0, 1\)"),
        (IMAGES / 127.5 - 1, None, r"ambiguous.*--pixel-range -1 1"),
        (IMAGES.astype(np.int64), None, r"ambiguous.*0 255"),
        (IMAGES / 127.5 - 1, (0, 1), "given as 0 to 1, but the pixels go from -"),
        (IMAGES / 255, (0, 255), "given as 0 to 255, but the pixels go from"),
        (IMAGES * np.array([1, 1, np.nan, 1, 1, 1])[:, None, None, None], (0, 255), "Image 2 holds NaN"),
        (IMAGES[0], None, r"got \(20, 20, 3\)"),
        ([3], None, "Image 0 must be a file"),
    ],
)
def test_an_unclear_array_is_refused(images, pixel_range, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        extracted(images, pixel_range=pixel_range)


def _encoded(image, kind):
    encoded = io.BytesIO()
    image.save(encoded, kind)
    return encoded.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "is not an image"),
        (_encoded(COLOUR, "PNG")[:200], "the image is damaged or cut short"),
        (_encoded(COLOUR, "JPEG")[:-40], "the image is damaged or cut short"),
        (_encoded(Image.new("1", (101, 100)), "PNG"), "has more than the limit of 10,000 pixels"),
    ],
    ids=["empty", "html", "cut png", "cut jpeg", "oversized"],
)
def test_a_bad_image_is_named_and_stops_the_run_unless_skipped(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(decoding, "MAX_PIXELS", 10_000)
    (save_images(tmp_path, IMAGES) / "0002-bad.png").write_bytes(content)
    with pytest.raises(ec.EvalcoreError, match=f"0002-bad.png: {cause}.*--skip-unreadable"):
        extracted(tmp_path)
    kept = extracted(tmp_path, skip_unreadable=True, labels=["a", "b", "bad", "c", "d", "e", "f"])
    result = ec.fid(real=extracted(IMAGES), generated=kept)
    assert (result.n, result.value, kept.labels) == (6, 0, list("abcdef"))
    assert "Left out 1 of the generated images" in result.notes[-1]


def test_thumbnails_are_a_bounded_sample_that_ignores_the_order_of_the_files():
    images = random_images(40, seed=0, size=200)
    first, second = (
        ec.fid(real=found, generated=found).evidence.table()["thumbnail"].to_pylist()
        for found in (extracted(images), extracted(images[::-1]))
    )
    assert first == second
    assert [Image.open(io.BytesIO(thumbnail)).size for thumbnail in first] == [(128, 128)] * 24
