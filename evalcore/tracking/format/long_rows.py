"""Lists and texts too long for one Parquet cell, stored in pieces and joined again when they are read.

Arrow writes and reads a cell whole, in about four times its size, and one text may fill 80 MB of a column. So
a column with such a cell is stored as several, `NAME[0]`, `NAME[1]` and so on. A row is still an example.
"""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalcore._util.arrays import Integers

PIECE_VALUES = 2**18
PIECE_BYTES = 2**21
# A text of up to so many pieces is stored whole: it costs little, and earlier releases can bridge it.
MAX_PIECES_WHOLE = 8
_PIECES_KEY = b"evalcore.pieces"


def in_pieces(table: pa.Table) -> list[pa.Table]:
    """The table as it is stored: each long row, and each run of rows between them. No value is copied."""
    pieces, long_rows = {}, set()
    for name in table.column_names if table.nbytes > PIECE_VALUES else ():
        if (counts := _piece_counts(table[name])).max(initial=0) > 1:
            pieces[name] = int(counts.max())
            long_rows.update(np.flatnonzero(counts > 1).tolist())
    if max(pieces.values(), default=0) <= MAX_PIECES_WHOLE:
        return [table]
    metadata = {**(table.schema.metadata or {}), _PIECES_KEY: json.dumps(list(pieces))}
    edges = sorted({0, len(table), *long_rows, *(row + 1 for row in long_rows)})
    return [
        pa.table(dict(_stored_columns(table[start:stop], pieces)), metadata=metadata)
        for start, stop in pairwise(edges)
    ]


def _piece_counts(column: pa.ChunkedArray) -> Integers:
    """How many pieces each cell needs. Empty for the kinds of column that sequences do not have."""
    if pa.types.is_large_string(column.type):
        shares = pc.binary_length(column).fill_null(0).to_numpy() / PIECE_BYTES
    elif pa.types.is_large_list(column.type) and not any(chunk.values.null_count for chunk in column.chunks):
        shares = pc.list_value_length(column).fill_null(0).to_numpy() / PIECE_VALUES
    else:
        shares = np.empty(0)
    return np.asarray(np.ceil(shares), np.int64)


def _stored_columns(table: pa.Table, pieces: dict[str, int]) -> Iterator[tuple[str, pa.ChunkedArray]]:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name not in pieces:
            yield name, column
            continue
        # A piece may end within a character.
        own = [column.cast(pa.large_binary()) if pa.types.is_large_string(column.type) else column]
        if _piece_counts(column).max(initial=0) > 1:
            own = _cut(own[0][0])
        own += [pa.nulls(len(table), own[0].type)] * (pieces[name] - len(own))
        for number, piece in enumerate(own):
            # Without `positions`, an earlier release would take other masking for none, and bridge it.
            yield name if (name, number) == ("positions", 0) else f"{name}[{number}]", piece


def _cut(cell: pa.Scalar) -> list[pa.Array]:
    is_list = pa.types.is_large_list(cell.type)
    whole, step = (cell.values, PIECE_VALUES) if is_list else (cell.as_buffer(), PIECE_BYTES)
    return [_cell(whole[start : start + step], cell.type) for start in range(0, len(whole), step)]


def _joined(cells: Iterable[pa.Scalar], kind: pa.DataType) -> pa.Array:
    joined = io.BytesIO()  # it grows in place, where concat_arrays would hold all the values twice
    if not pa.types.is_large_list(kind):
        joined.writelines(cell.as_buffer() for cell in cells)
        return _cell(pa.py_buffer(joined.getbuffer()), kind)
    if not (pa.types.is_integer(kind.value_type) or pa.types.is_floating(kind.value_type)):
        return _cell(pa.concat_arrays([cell.values for cell in cells]), kind)
    joined.writelines(cell.values.to_numpy() for cell in cells)
    return _cell(pa.array(np.frombuffer(joined.getbuffer(), kind.value_type.to_pandas_dtype())), kind)


def _cell(content: pa.Array | pa.Buffer, kind: pa.DataType) -> pa.Array:
    """A column of one row, which holds these values or bytes."""
    offsets = pa.array([0, len(content)], pa.int64())
    if pa.types.is_large_list(kind):
        return pa.LargeListArray.from_arrays(offsets, content, type=kind)
    return pa.Array.from_buffers(kind, 1, [None, offsets.buffers()[1], content])


def open_parquet(source: pa.NativeFile, **options: Any) -> "pq.ParquetFile | _InPieces":
    """A file of evidence, which reads as the table that was logged."""
    file = pq.ParquetFile(source, **options)
    return _InPieces(file) if _PIECES_KEY in (file.metadata.metadata or {}) else file


class _InPieces:
    """As much of a ParquetFile as evidence needs. It reads on one thread, whatever `use_threads` says."""

    def __init__(self, file: pq.ParquetFile) -> None:
        self._file, self.metadata, self.num_row_groups = file, file.metadata, file.num_row_groups
        metadata = dict(file.schema_arrow.metadata)
        self._pieces = {
            name: [stored for stored in file.schema_arrow.names if stored.rsplit("[", 1)[0] == name]
            for name in json.loads(metadata.pop(_PIECES_KEY))
        }
        whole = {piece: name for name, pieces in self._pieces.items() for piece in pieces}
        kinds = {whole.get(field.name, field.name): field.type for field in file.schema_arrow}
        kinds |= {name: pa.large_string() for name in whole.values() if pa.types.is_large_binary(kinds[name])}
        self.schema_arrow = pa.schema(kinds, metadata=metadata or None)

    def read(self, columns: Sequence[str] | None, use_threads: bool = False) -> pa.Table:
        if columns is not None and not columns:  # only `select` leaves a table its length without a column
            rows = {"": pa.nulls(self.metadata.num_rows)}
            return pa.table(rows, metadata=self.schema_arrow.metadata).select([])
        return pa.concat_tables(self._groups(columns or self.schema_arrow.names))

    def iter_batches(
        self, batch_size: int, columns: Sequence[str], use_threads: bool = False
    ) -> Iterator[pa.RecordBatch]:
        return (batch for group in self._groups(columns) for batch in group.to_batches(batch_size))

    def read_row_group(self, group: int, columns: Sequence[str], use_threads: bool = False) -> pa.Table:
        found = {name: self._column(group, name) for name in columns}
        return pa.table(found, metadata=self.schema_arrow.metadata)

    def _groups(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        return (self.read_row_group(group, columns) for group in range(self.num_row_groups))

    def _column(self, group: int, name: str) -> pa.Array | pa.ChunkedArray:
        stored, kind = self._pieces.get(name, [name]), self.schema_arrow.field(name).type
        pieces = (self._file.read_row_group(group, [piece], use_threads=False)[0] for piece in stored)
        column = next(pieces)
        if name in self._pieces and len(column) == 1 and not column.null_count:
            cells = (piece[0] for piece in chain([column], pieces) if not piece.null_count)
            column = _joined(cells, column.type)
        return column.cast(kind)
