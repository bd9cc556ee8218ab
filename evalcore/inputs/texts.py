"""Documents to score or search: one text file, a folder of them, or a column of a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.inputs.columns import encodable
from evalcore.inputs.decoding import read_text
from evalcore.inputs.files import ZIP_MAGIC, Source, StrPath, files_under, plain_suffix
from evalcore.inputs.json_text import is_json
from evalcore.inputs.tables import TABLE_SUFFIXES, stream_tables

_TEXT_SUFFIXES = {".txt", ".text", ".md", ".rst", ".raw", ".tokens"}


class Document(NamedTuple):
    id: str
    text: str


def read_documents(path: StrPath, *, column: str = "text", id_column: str | None = None) -> list[Document]:
    """Read a text file as one document, a folder as one a file, or a table as one a row.

    A document's id is its file's name within the folder, its cell in `id_column`, or else its row
    counted from 1. Empty documents are kept.

    Text is never trimmed or normalised. A text file's byte-order mark and the spelling of its line ends
    belong to how it was saved, not to the text: the mark is dropped, and CRLF is read as LF.
    """
    return list(stream_documents(path, column=column, id_column=id_column))


def stream_documents(
    path: StrPath, *, column: str = "text", id_column: str | None = None
) -> Iterator[Document]:
    """As `read_documents`, holding only a few thousand rows or one file at a time."""
    path = Path(path)
    if path.is_dir():
        return _folder_documents(path, column, id_column)
    if _is_table(path):
        return _table_documents(path, column, id_column)
    return iter([Document(encodable(path.name), read_text_file(path))])


def read_text_file(path: StrPath) -> str:
    """The text of one file, with LF for its line ends."""
    text = read_text(Source.at(path))
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def _is_table(path: Path) -> bool:
    """Prose can look like CSV, so here the extension speaks first."""
    suffix = plain_suffix(path)
    if suffix in _TEXT_SUFFIXES | TABLE_SUFFIXES:
        return suffix in TABLE_SUFFIXES
    source = Source.at(path, streamed=True)
    return source.head(4) in {b"PAR1", ZIP_MAGIC} or is_json(source)


def _table_documents(path: Path, column: str, id_column: str | None) -> Iterator[Document]:
    start = 1
    for table in stream_tables(path):
        texts = table.texts(table.require(column, option="--text-column"))
        ids: Iterable[str] = map(str, range(start, start + len(table)))
        if id_column is not None:
            ids = table.ids(table.require(id_column, option="--id-column"))
        yield from map(Document, ids, texts)
        start += len(table)


def _folder_documents(folder: Path, column: str, id_column: str | None) -> Iterator[Document]:
    """A folder's text files or, where it has none but its README, the shards of a table."""
    files = files_under(folder)
    names = {file: encodable(file.relative_to(folder).as_posix()) for file in files}
    texts = [file for file in files if plain_suffix(file) in _TEXT_SUFFIXES]
    shards = [file for file in files if plain_suffix(file) in TABLE_SUFFIXES]
    if shards and all(file.stem.lower() == "readme" for file in texts):
        for shard in shards:
            for id_, text in _table_documents(shard, column, id_column):
                yield Document(id_ if id_column else f"{names[shard]}:{id_}", text)
    elif texts:
        yield from (Document(names[file], read_text_file(file)) for file in texts)
    else:
        raise EvalcoreError(
            f"{folder}: holds no text files ({', '.join(sorted(_TEXT_SUFFIXES))}) and no tables."
        )
