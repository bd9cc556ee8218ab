"""Zip archives (XLSX, NPZ, Inspect logs), read in memory and within the limits. Nothing is extracted."""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import zstandard

from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.files import InputFile

_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
# What zipfile raises on damaged or encrypted archives.
_DAMAGE = (zipfile.BadZipFile, zstandard.ZstdError, zlib.error, struct.error, RuntimeError, ValueError)


class Archive:
    """An open zip archive whose members' sizes are within the limits."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self.file = path, file
        with self._explained():
            self._zip = zipfile.ZipFile(file)
        members = self._zip.infolist()
        if len(members) > limits.MAX_MEMBERS:
            raise EvalcoreError(f"{path}: holds more than the limit of {limits.MAX_MEMBERS:,} files.")
        if any(
            m.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD} for m in members
        ):
            raise EvalcoreError(f"{path}: is a zip archive that uses neither deflate nor zstd.")
        # The stated sizes can be trusted, because no member is read past its stated size.
        unpacked = sum(member.file_size for member in members)
        limits.check_expansion(path, packed=path.stat().st_size, unpacked=unpacked)
        limits.check_size(path, unpacked)
        #: In the order written. A name that was written twice stands for its last version.
        self.names = list(dict.fromkeys(self._zip.namelist()))

    def read(self, name: str) -> bytes:
        member = self._zip.getinfo(name)
        with self._explained():
            if member.compress_type == _ZSTANDARD:
                return self._read_zstandard(member)
            with self._zip.open(member) as file:
                return file.read(member.file_size)

    def _read_zstandard(self, member: zipfile.ZipInfo) -> bytes:
        """zipfile learns this method only in Python 3.14, but can say where the data lies."""
        self.file.seek(member.header_offset)
        name_length, extra_length = _LOCAL_HEADER.unpack(self.file.read(_LOCAL_HEADER.size))
        self.file.seek(name_length + extra_length, 1)
        packed = self.file.read(min(member.compress_size, limits.MAX_BYTES))
        reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        data = reader.read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile(f"bad checksum for {member.filename!r}")
        return data

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise EvalcoreError(f"{self.path}: the zip archive is damaged or cut short ({error}).") from error


@contextmanager
def open_archive(source: InputFile) -> Iterator[Archive]:
    with source.open_seekable() as file:
        yield Archive(source.path, file)
