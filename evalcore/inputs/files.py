"""A user's file as a stream of bytes: gunzipped where needed, and within the limits."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from evalcore._util.text import encodable
from evalcore.errors import EvalcoreError
from evalcore.inputs import limits

StrPath = str | os.PathLike[str]

GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"


@dataclass(frozen=True)
class InputFile:
    """A file that has been checked against the limits, and can be opened any number of times."""

    path: Path
    gzipped: bool

    @classmethod
    def at(cls, path: StrPath, *, streamed: bool = False) -> "InputFile":
        """Check the file. One that will be `streamed` is never held whole, so it may be any size."""
        path = Path(path)
        with explained(path):
            if path.is_dir():
                raise EvalcoreError(f"{path}: is a folder, where a file is needed.")
            if path.exists() and not path.is_file():
                raise EvalcoreError(f"{path}: is a pipe or a device. Save its content to a file first.")
            with path.open("rb") as file:
                source = cls(path, gzipped=file.read(2) == GZIP_MAGIC)
            for size in source._growing_size():
                if not streamed:
                    limits.check_size(path, size)
        return source

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with explained(self.path), gzip.open(self.path) if self.gzipped else self.path.open("rb") as file:
            yield cast(IO[bytes], file)

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """For formats that are read out of order: each backward seek in gzip would start it again."""
        with self.open() as file:
            yield io.BytesIO(file.read()) if self.gzipped else file

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def _growing_size(self) -> Iterator[int]:
        """Measure by decompressing, since the size that a gzip file states may be false."""
        packed = self.path.stat().st_size
        if not self.gzipped:
            yield packed
            return
        with self.open() as file:
            while file.read(limits.MIB):
                limits.check_expansion(self.path, packed=packed, unpacked=file.tell())
                yield file.tell()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message for the user."""
    try:
        yield
    except FileNotFoundError:
        raise EvalcoreError(f"{path}: no such file.") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise EvalcoreError(f"{path}: the compressed data is damaged or cut short ({error}).") from error
    except OSError as error:
        raise EvalcoreError(f"{path}: cannot be read ({error.strerror or error}).") from error


def files_under(folder: Path) -> list[Path]:
    """Every file below a folder in a fixed order, without hidden files and the litter of other programs."""

    def refuse(error: OSError) -> None:
        raise EvalcoreError(f"{error.filename}: cannot be read ({error.strerror}).")

    found: list[Path] = []
    visited: set[Path] = set()  # Links are followed, and may lead in a circle.
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        found += [Path(parent, name) for name in names if not is_hidden(name)]
    return sorted(found)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by another program."""
    return name.startswith((".", "~$")) or name in {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini"}


def plain_suffix(path: Path) -> str:
    """The file's extension in lower case, looking past `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def plain_stem(path: Path) -> str:
    """What to call a file's or a folder's data: its name, without the extension and `.gz` of a file."""
    name = path.absolute().name or "data"
    name = path.resolve().name if name == ".." else name
    return encodable(name if path.is_dir() else Path(name.removesuffix(".gz")).stem)
