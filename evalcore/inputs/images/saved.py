"""A path that stands for a set of images: the images themselves, their features, or their statistics."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from evalcore.errors import EvalcoreError
from evalcore.inputs.arrays import is_array_file, read_arrays
from evalcore.inputs.images.decoding import PixelRange
from evalcore.inputs.images.pictures import Picture, is_image_archive, list_pictures


@dataclass(frozen=True, slots=True)
class SavedImages:
    """Images, and their labels where a file holds those apart from them."""

    path: Path
    pictures: list[Picture]
    labels: NDArray[Any] | None


@dataclass(frozen=True, slots=True)
class SavedFeatures:
    """Rows of features, or their mean if there is a covariance, and whatever the file says about them."""

    path: Path
    values: NDArray[Any]
    covariance: NDArray[Any] | None
    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    extractor: str | None
    preprocessing: str | None


def read_image_set(path: Path, *, pixel_range: PixelRange | None) -> SavedImages | SavedFeatures:
    """Read a folder, a zip archive, or an .npy or .npz file, by its content.

    An .npz file holds `features`, `images`, `mu` with `sigma`, or else just one array of several dimensions.
    It may also hold `labels`, `ids`, and the names of its `extractor` and `preprocessing`.
    """
    if not path.is_file() or is_image_archive(path) or not is_array_file(path):
        return SavedImages(path, list_pictures(path), None)
    arrays = read_arrays(path)
    name = _main_array(path, arrays)
    values = arrays[name]
    # np.savez(images, labels) is how diffusion code saves class-conditional samples.
    labels = arrays.get("labels", arrays.get("arr_1") if name == "arr_0" else None)
    if name == "images" or (name != "features" and values.ndim > 2 and values.shape[2:] != (1, 1)):
        try:
            return SavedImages(path, list_pictures(values, pixel_range=pixel_range), labels)
        except EvalcoreError as error:
            raise EvalcoreError(f"{path}: {error}") from error
    extractor, preprocessing = (_text(path, arrays, key) for key in ("extractor", "preprocessing"))
    covariance = arrays["sigma"] if name == "mu" else None
    return SavedFeatures(path, values, covariance, arrays.get("ids"), labels, extractor, preprocessing)


def _main_array(path: Path, arrays: dict[str, NDArray[Any]]) -> str:
    if named := [name for name in ("features", "images") if name in arrays]:
        return named[0]
    if {"mu", "sigma"} <= arrays.keys():
        return "mu"
    candidates = [name for name, array in arrays.items() if array.ndim > 1 and name != "sigma"]
    if len(candidates) != 1:
        held = ", ".join(f"{name} {array.shape}" for name, array in list(arrays.items())[:8])
        raise EvalcoreError(
            f"{path}: holds {held}. It needs one array of features or of images, an array named "
            "`features` or `images`, or both `mu` and `sigma`."
        )
    return candidates[0]


def _text(path: Path, arrays: dict[str, NDArray[Any]], name: str) -> str | None:
    if name in arrays and (arrays[name].size != 1 or arrays[name].dtype.kind != "U"):
        raise EvalcoreError(f"{path}: `{name}` must be one piece of text.")
    return str(arrays[name].item()) if name in arrays else None
