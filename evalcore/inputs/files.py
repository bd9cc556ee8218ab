"""A user's file as bytes or text: gunzipped where needed, and within the limits."""

import codecs
import gzip
import io
import logging
import os
import re
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, cast

from evalcore._util.text import encodable
from evalcore.errors import EvalcoreError
from evalcore.inputs import limits

StrPath = str | os.PathLike[str]

_GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
MARKDOWN_SUFFIXES = {".md", ".markdown"}
# With more candidates, a few accents are taken for Baltic or Cyrillic.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ENCODING_ADVICE = "save it as UTF-8, or name its encoding with --encoding"
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|(cannot|unable to) allocate|bad_alloc", re.IGNORECASE
)

#: Readers warn here of whatever they guess or leave out.
logger = logging.getLogger("evalcore.inputs")
#: The encoding that the user named for files that are not UTF-8.
named_encoding: ContextVar[str | None] = ContextVar("named_encoding", default=None)


@contextmanager
def reading_as(encoding: str | None) -> Iterator[None]:
    """Read files that are not Unicode in this encoding. None keeps any that was named before."""
    try:
        "".encode(encoding or "utf-8")  # Unlike a lookup, this refuses codecs such as base64.
    except (LookupError, ValueError):
        raise EvalcoreError(f"{encoding!r} is not an encoding, as cp1251 and shift_jis are.") from None
    token = named_encoding.set(codecs.lookup(encoding).name if encoding else named_encoding.get())
    try:
        yield
    finally:
        named_encoding.reset(token)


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
                source = cls(path, gzipped=file.read(2) == _GZIP_MAGIC)
            packed = path.stat().st_size
            for size in source._decompressed_sizes() if source.gzipped else [packed]:
                limits.check_expansion(path, packed=packed, unpacked=size)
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

    @cached_property
    def encoding(self) -> str | None:
        """None if the file is not text."""
        named = named_encoding.get()
        if not self._sample:
            return named or "utf-8"
        import chardet  # Slow to load, and plain ASCII does not need it.

        found = chardet.detect(self._sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]
        return found if found and found.startswith("utf") else named or found

    def read_text(self) -> str:
        """The text, with its line ends as they are."""
        with self._open_text() as file:
            try:
                return file.read()
            except UnicodeError as error:
                raise self._undecodable(error, line=1) from None

    def lines(self) -> Generator[str]:
        """The lines, with their ends. Only CR and LF end a line: U+2028 and the like are text."""
        number = 1
        with self._open_text() as file:
            try:
                while line := file.readline(limits.MAX_LINE + 1):
                    if len(line) > limits.MAX_LINE:
                        cause = f"has a line longer than the limit of {limits.MAX_LINE:,} characters"
                        raise EvalcoreError(f"{self.path}: {cause}.")
                    yield line
                    number += 1
            except UnicodeError as error:
                raise self._undecodable(error, line=number) from None

    @contextmanager
    def _open_text(self) -> Iterator[IO[str]]:
        if self.encoding is None:
            raise EvalcoreError(f"{self.path}: is not a text file. If it is one, {_ENCODING_ADVICE}.")
        named = named_encoding.get()
        if self._sample and (named or not self.encoding.startswith("utf-8")):
            # Text in the wrong encoding is plain to see, so some of it is shown.
            shown = self._sample.decode(self.encoding, "ignore")[:20].strip()
            advice = "save it as UTF-8" if named or self.encoding != "cp1252" else _ENCODING_ADVICE
            logger.warning(f"{self.path}: was read as {self.encoding}. If {shown!r} is garbled, {advice}.")
        with self.open() as file:
            yield io.TextIOWrapper(file, encoding=self.encoding, newline="")

    def _undecodable(self, error: UnicodeError, *, line: int) -> EvalcoreError:
        if isinstance(error, UnicodeDecodeError):
            line += error.object.count(b"\n", 0, error.start)
        return EvalcoreError(
            f"{self.path}, line {line}: is not {self.encoding} text. Mend the line, {_ENCODING_ADVICE}."
        )

    @cached_property
    def _sample(self) -> bytes:
        """The first bytes that say anything of the encoding, which may be on the last line."""
        head = self.head(4096)
        if head.count(0) > (len(head) // 8 if head.isascii() else 0):  # UTF-16 spells ASCII with zeros.
            return head
        with self.open() as file:
            while block := file.read(limits.MIB):
                if not block.isascii():
                    pieces = re.findall(rb"[\x80-\xff][^\0-\x1f]*", block + file.readline(4096))
                    if named_encoding.get():
                        return b"\n".join(pieces)[:4096]
                    # If any line is UTF-8, the others are faults to report, and no reason to garble it.
                    sound = (piece for piece in pieces if "\ufffd" not in piece.decode(errors="replace"))
                    return bytes(next(sound, pieces[0])[:4096])
        return b""

    def _decompressed_sizes(self) -> Iterator[int]:
        """Measure by decompressing, since the size that a gzip file states may be false."""
        with self.open() as file:
            while file.read(limits.MIB):
                yield file.tell()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into a message for the user."""
    try:
        with damage_errors(path, "compressed data", gzip.BadGzipFile, zlib.error, EOFError):
            yield
    except FileNotFoundError:
        raise EvalcoreError(f"{path}: no such file.") from None
    except OSError as error:
        raise EvalcoreError(f"{path}: cannot be read ({error.strerror or error}).") from error


@contextmanager
def damage_errors(path: Path, what: str, *kinds: type[Exception]) -> Iterator[None]:
    """Turn the errors that a library raises on a damaged file into a message for the user."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, (MemoryError, *kinds)):
            raise
        if is_out_of_memory(error):
            raise EvalcoreError(f"{path}: there is not enough memory to read the {what}.") from error
        raise EvalcoreError(f"{path}: the {what} is damaged or cut short ({error}).") from error


def is_out_of_memory(error: BaseException) -> bool:
    """Libraries in C report a failed allocation with the same types as a damaged file."""
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


def files_under(folder: Path) -> list[Path]:
    """Every file below a folder in a fixed order, without hidden files."""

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
