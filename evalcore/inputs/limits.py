"""The limits on what is read. They lie far above real use, and input past one is refused at once."""

from pathlib import Path

from evalcore.errors import EvalcoreError

MIB = 2**20

#: A file that is held in memory, after decompression. A streamed file may be any size.
MAX_BYTES = 4096 * MIB
#: One line of a text table, or one cell, in characters.
MAX_LINE = 256 * MIB
#: Compressed data may grow this many times, or to FREE_EXPANSION bytes if that is more.
MAX_EXPANSION = 200
FREE_EXPANSION = 64 * MIB
#: Files in a zip archive. An Inspect log has one a sample.
MAX_MEMBERS = 2_000_000
#: Levels of JSON lists and objects.
MAX_NESTING = 100
MAX_COLUMNS = 100_000
#: Rows × columns of a table that is held in memory.
MAX_CELLS = 500_000_000


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise EvalcoreError(
            f"{path}: holds more than the limit of {MAX_BYTES // MIB:,} MiB. Split it into smaller files."
        )


def check_expansion(path: Path, *, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_EXPANSION, MAX_EXPANSION * packed):
        raise EvalcoreError(
            f"{path}: expands past the limit of {MAX_EXPANSION} times its compressed size. "
            "If it is genuine, save it without compression."
        )


def check_shape(path: Path, *, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise EvalcoreError(f"{path}: has {columns:,} columns, past the limit of {MAX_COLUMNS:,}.")
    if rows * columns > MAX_CELLS:
        raise EvalcoreError(
            f"{path}: has more than the limit of {MAX_CELLS:,} cells. Split it into smaller files."
        )
