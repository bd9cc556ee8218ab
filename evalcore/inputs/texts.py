"""Documents to score or search: one text file, a folder of them, or a column of a table."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import NamedTuple

from evalcore._util.text import encodable, listed
from evalcore.errors import EvalcoreError
from evalcore.inputs.files import ZIP_MAGIC, InputFile, StrPath, files_under, logger, plain_suffix
from evalcore.inputs.json_text import is_json
from evalcore.inputs.tables.reading import TABLE_SUFFIXES, stream_tables

_TEXT_SUFFIXES = {".txt", ".text", ".md", ".rst", ".raw", ".tokens"}


class TextDocument(NamedTuple):
    id: str
    text: str


def read_documents(
    path: StrPath, *, column: str = "text", id_column: str | None = None
) -> list[TextDocument]:
    """Read a text file as one document, a folder as one a file, or a table as one a row.

    A document's id is its file's name within the folder, its cell in `id_column`, or else its row
    counted from 1. Empty documents are kept.

    Text is never trimmed or normalised. A text file's byte-order mark and the spelling of its line ends
    belong to how it was saved, not to the text: the mark is dropped, and CRLF is read as LF.
    """
    return list(stream_documents(path, column=column, id_column=id_column))


def stream_documents(
    path: StrPath, *, column: str = "text", id_column: str | None = None
) -> Iterator[TextDocument]:
    """As `read_documents`, holding only a few thousand rows or one file at a time."""
    path = Path(path)
    shards = table_files(path)
    for shard in shards:
        prefix = "" if shard == path else f"{_name(shard, path)}:"
        rows = (f"{prefix}{row}" for row in count(1))
        for table in stream_tables(shard):
            texts = table.texts(table.require(column, option="--text-column"))
            ids = table.ids(table.require(id_column, option="--id-column")) if id_column else rows
            yield from (TextDocument(id_, text) for text, id_ in zip(texts, ids, strict=False))
    if not shards:
        yield from (TextDocument(_name(file, path), read_text_file(file)) for file in _text_files(path))


def stream_lines(path: StrPath) -> Iterator[TextDocument]:
    """Each line that is not blank, without its end, of a text file or a folder. Ids are `name:line`."""
    for file in _text_files(Path(path)):
        name = _name(file, Path(path))
        for number, line in enumerate(InputFile.at(file, streamed=True).lines(), start=1):
            if not line.isspace():
                yield TextDocument(f"{name}:{number}", line.rstrip("\r\n"))


def table_files(path: StrPath) -> list[Path]:
    """The tables that hold the documents at `path`, or none where text files do.

    A folder is read as the shards of a table only if it has no text file but its README.
    """
    path = Path(path)
    if not path.is_dir():
        return [path] if is_table(path) else []
    files = files_under(path)
    tables = [file for file in files if plain_suffix(file) in TABLE_SUFFIXES]
    if not any(plain_suffix(file) in _TEXT_SUFFIXES and file.stem.lower() != "readme" for file in files):
        return tables
    if tables:
        logger.warning(f"{path}: read its text files, and left out {listed(_name(t, path) for t in tables)}.")
    return []


def read_text_file(path: StrPath) -> str:
    """The text of one file, with LF for its line ends."""
    text = InputFile.at(path).read_text()
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def is_table(path: Path) -> bool:
    """Prose can look like CSV, so here the extension speaks first."""
    suffix = plain_suffix(path)
    if suffix in _TEXT_SUFFIXES | TABLE_SUFFIXES:
        return suffix in TABLE_SUFFIXES
    source = InputFile.at(path, streamed=True)
    return source.head(4) in {b"PAR1", ZIP_MAGIC} or is_json(source)


def _text_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := [file for file in files_under(path) if plain_suffix(file) in _TEXT_SUFFIXES]:
        return files
    raise EvalcoreError(f"{path}: holds no text files ({', '.join(sorted(_TEXT_SUFFIXES))}) and no tables.")


def _name(file: Path, root: Path) -> str:
    return encodable(file.name if file == root else file.relative_to(root).as_posix())
