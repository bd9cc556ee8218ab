"""Bytes to text: UTF-8, UTF-16 or UTF-32 with or without a byte-order mark, or else Windows-1252."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import IO

from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.files import InputFile

# UTF-32's little-endian mark starts with UTF-16's, so it is tried first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")


@contextmanager
def open_text(source: InputFile) -> Iterator[IO[str]]:
    """Open a file as text, with its line ends as they are."""
    encoding = _encoding(source)
    with source.open() as file:
        try:
            yield io.TextIOWrapper(file, encoding=encoding, newline="")
        except UnicodeError as error:
            raise EvalcoreError(
                f"{source.path}: is not valid {encoding} text, or is cut short. Save it as UTF-8."
            ) from error


def read_text(source: InputFile) -> str:
    with open_text(source) as file:
        return file.read()


def read_lines(source: InputFile) -> Generator[str]:
    """The file's lines, with their ends. Only CR and LF end a line: U+2028 and the like are text."""
    with open_text(source) as file:
        while line := file.readline(limits.MAX_LINE + 1):
            if len(line) > limits.MAX_LINE:
                raise EvalcoreError(
                    f"{source.path}: has a line longer than the limit of {limits.MAX_LINE:,} characters."
                )
            yield line


def opening(source: InputFile) -> str:
    """The first few thousand characters, roughly decoded: enough to tell a format by."""
    head = source.head(4096)
    return head.decode(_evident_encoding(head) or "utf-8", errors="replace")


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 40:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _encoding(source: InputFile) -> str:
    head = source.head(4096)
    if encoding := _evident_encoding(head):
        return encoding
    if len(_CONTROL_BYTE.findall(head)) > 4 + len(head) / 20:
        raise EvalcoreError(
            f"{source.path}: is not a text file, nor in another format that can be read here."
        )
    # The first accent may be on the last line, so the whole file is checked before any of it is used.
    decoder = codecs.getincrementaldecoder("utf-8")()
    line, only_ascii = 1, True
    with source.open() as file:
        while True:
            chunk = file.read(limits.MIB)
            try:
                decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                if only_ascii and _looks_western(error.object):
                    return "cp1252"
                line += error.object.count(b"\n", 0, error.start)
                raise EvalcoreError(
                    f"{source.path}, line {line}: is neither UTF-8 nor Windows-1252 throughout. "
                    "Save the file as UTF-8."
                ) from None
            if not chunk:
                return "utf-8"
            line += chunk.count(b"\n")
            only_ascii = only_ascii and chunk.isascii()


def _looks_western(data: bytes) -> bool:
    """Nearly any bytes decode as Windows-1252, so damaged UTF-8 and other scripts must be ruled out."""
    as_utf8 = data.decode("utf-8", errors="replace")
    invalid = as_utf8.count("\ufffd")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", errors="ignore")) - invalid
    # Accents come one or two at a time; Cyrillic, Greek and Chinese come as whole words.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
    return valid < invalid and sum(run for run in runs if run >= 4) <= sum(runs) / 2
