"""Sets of images: in a folder, a zip archive, an array or a list, or as a file of their features.

No image is decoded until it is asked for.
"""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from numpy.typing import NDArray
from PIL import Image

from evalcore._util.text import encodable
from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.arrays import is_array_file, read_arrays
from evalcore.inputs.files import StrPath, explained, files_under, is_hidden
from evalcore.inputs.images.decoding import SUFFIXES, PixelRange, as_rgb, decode, image_arrays, image_of_array
from evalcore.inputs.images.storage import file_storage, image_storage

#: A folder, a zip archive, an array or tensor of images, or a list of files, PIL images or arrays.
Images: TypeAlias = StrPath | NDArray[Any] | Iterable[Any]

MAX_FILE_BYTES = 512 * limits.MIB


@dataclass(frozen=True, eq=False)
class Picture:
    """One image, wherever it is kept.

    Attributes:
        name: Its path within its folder or archive, or its place in its array.
        label: The class folder that it lies in, if any.
    """

    name: str
    label: str | None

    def open(self) -> Image.Image:
        """A new, upright image in 8-bit RGB."""
        raise NotImplementedError

    def storage(self) -> str | None:
        """How it was compressed, if it is known to come from a file."""
        return None


@dataclass(frozen=True, eq=False)
class EncodedPicture(Picture):
    """An image file, on its own or inside `archive`."""

    path: Path
    archive: _Zip | None = None

    def read(self) -> bytes:
        if self.archive is not None:
            return self.archive.read(self.name)
        with explained(self.path):
            if self.path.exists() and not self.path.is_file():
                raise EvalcoreError(f"{self.path}: is not a regular file.")
            _check_file_size(self.path, self.path.stat().st_size)
            return self.path.read_bytes()

    def open(self, encoded: bytes | None = None) -> Image.Image:
        return decode(self.read() if encoded is None else encoded, where=str(self.path))

    def storage(self, encoded: bytes | None = None) -> str | None:
        return file_storage(self.read() if encoded is None else encoded)


@dataclass(frozen=True, eq=False)
class _LoadedPicture(Picture):
    pixels: Image.Image | NDArray[Any]
    pixel_range: PixelRange = (0, 255)

    def open(self) -> Image.Image:
        if isinstance(self.pixels, Image.Image):
            return as_rgb(self.pixels, where=self.name)
        return image_of_array(self.pixels, self.pixel_range)

    def storage(self) -> str | None:
        return image_storage(self.pixels) if isinstance(self.pixels, Image.Image) else None


def list_pictures(images: Images, *, pixel_range: PixelRange | None = None) -> list[Picture]:
    """Every image, in a fixed order. `pixel_range` is what black and white are in arrays."""
    if isinstance(images, str | os.PathLike):
        return _pictures_at(Path(images))
    if not isinstance(images, Iterable):
        raise EvalcoreError(
            f"Images are a folder, a zip archive, an array or a list, but got one {type(images).__name__}."
        )
    entries: Any = images if hasattr(images, "shape") else list(images)
    if isinstance(entries, list) and not any(hasattr(entry, "shape") for entry in entries):
        return [_listed_picture(entry, index) for index, entry in enumerate(entries)]
    arrays, pixel_range = image_arrays(entries, pixel_range)
    return [_LoadedPicture(f"image {index}", None, array, pixel_range) for index, array in enumerate(arrays)]


def _is_image(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in SUFFIXES


def _listed_picture(entry: object, index: int) -> Picture:
    if isinstance(entry, Picture):
        return entry
    if isinstance(entry, Image.Image):
        return _LoadedPicture(f"image {index}", None, entry)
    if isinstance(entry, str | os.PathLike):
        return EncodedPicture(encodable(str(entry)), None, Path(entry))
    raise EvalcoreError(
        f"Image {index} must be a file, a PIL image or an array, but is {type(entry).__name__}."
    )


def _pictures_at(path: Path) -> list[Picture]:
    archive = None
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in files_under(path)]
    elif not path.exists():
        raise EvalcoreError(f"{path}: no such folder or file.")
    elif path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path)):
        archive = _Zip(path)
        names = archive.names()
    else:
        raise EvalcoreError(f"{path}: is not a folder or zip archive of images, nor an .npy or .npz file.")
    names = [name for name in names if _is_image(name)]
    if not names:
        raise EvalcoreError(f"{path}: holds no images ({', '.join(SUFFIXES)}).")
    return [
        EncodedPicture(name if archive else encodable(name), label, path / name.lstrip("/"), archive)
        for name, label in zip(names, _class_folders(names), strict=True)
    ]


def _class_folders(names: Sequence[str]) -> Sequence[str | None]:
    """The first level of folders that tells the images apart, if every image lies that deep."""
    folders = [PurePosixPath(encodable(name)).parent.parts for name in names]
    levels = list(zip(*folders, strict=False))
    telling = next((level for level in levels if len(set(level)) > 1), None)
    return telling or (levels[-1] if levels and len(set(folders)) == 1 else [None] * len(names))


def _check_file_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise EvalcoreError(
            f"{path}: is larger than the limit of {MAX_FILE_BYTES // limits.MIB} MiB an image."
        )


class _Zip:
    """An archive that is read a member at a time, so it may be any size. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> tuple[type[_Zip], tuple[Path]]:
        return _Zip, (self.path,)

    @cached_property
    def _file(self) -> zipfile.ZipFile:
        with explained(self.path):
            try:
                return zipfile.ZipFile(self.path)
            except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
                raise EvalcoreError(f"{self.path}: the zip archive is damaged or cut short.") from error

    def names(self) -> list[str]:
        names = {member.filename for member in self._file.infolist() if not member.is_dir()}
        return sorted(name for name in names if not any(map(is_hidden, PurePosixPath(name).parts)))

    def read(self, name: str) -> bytes:
        try:
            member = self._file.getinfo(name)
            _check_file_size(self.path / name, member.file_size)
            with self._file.open(member) as file:
                return file.read(member.file_size)
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError, KeyError) as error:
            raise EvalcoreError(f"{self.path / name}: cannot be read from its archive ({error}).") from error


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
    # An .npz file is a zip archive too.
    zipped_images = path.is_file() and zipfile.is_zipfile(path) and any(map(_is_image, _Zip(path).names()))
    if not path.is_file() or zipped_images or not is_array_file(path):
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
