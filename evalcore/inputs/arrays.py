"""NumPy's .npy and .npz files. Nothing is unpickled."""

import io
import math
import tokenize
import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from evalcore.errors import EvalcoreError
from evalcore.inputs.archives import open_archive
from evalcore.inputs.files import ZIP_MAGIC, InputFile, StrPath


def is_array_file(path: StrPath) -> bool:
    """Whether a file is .npy or .npz, by its content."""
    source = InputFile.at(path)
    if source.head(4) != ZIP_MAGIC:
        return source.head(6) == np.lib.format.MAGIC_PREFIX
    with open_archive(source) as archive:
        return any(name.endswith(".npy") for name in archive.names)


def read_arrays(path: StrPath) -> dict[str, NDArray[Any]]:
    """The arrays of an .npz file by name. An .npy file's one array is `arr_0`, as in `np.savez`.

    Arrays of bytes become text.
    """
    source = InputFile.at(path)
    if source.head(6) == np.lib.format.MAGIC_PREFIX:
        with source.open_seekable() as file:
            return {"arr_0": _read_array(file, where=str(source.path))}
    if source.head(4) == ZIP_MAGIC:
        with open_archive(source) as archive:
            arrays = {
                name.removesuffix(".npy"): _read_array(
                    io.BytesIO(archive.read(name)),
                    where=f"{source.path}, array {name.removesuffix('.npy')!r}",
                )
                for name in archive.names
                if name.endswith(".npy")
            }
        if arrays:
            return arrays
    raise EvalcoreError(
        f"{source.path}: is not an .npy or .npz file. Save arrays with numpy.save or numpy.savez; "
        "pickles, which include PyTorch's .pt files, are never opened."
    )


def _read_array(file: IO[bytes], *, where: str) -> NDArray[Any]:
    try:
        with warnings.catch_warnings(action="ignore"):
            _check_header(file, where=where)
            file.seek(0)
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (ValueError, TypeError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        raise EvalcoreError(f"{where}: is damaged ({error}).") from error
    return np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def _check_header(file: IO[bytes], *, where: str) -> None:
    """NumPy allocates whatever the header asks for, so the header is first checked against the data."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise EvalcoreError(
            f"{where}: holds pickled Python objects, which are never loaded. "
            "Save it with a numeric or string dtype, such as array.astype(str)."
        )
    start = file.tell()
    if math.prod(shape) * max(dtype.itemsize, 1) > file.seek(0, io.SEEK_END) - start:
        raise EvalcoreError(f"{where}: is cut short: it holds less data than its shape {shape} needs.")
