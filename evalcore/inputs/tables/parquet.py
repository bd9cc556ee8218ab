"""Parquet files as tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.files import InputFile, damage_errors
from evalcore.inputs.tables.table import Table


def parquet_tables(source: InputFile, *, size: int, streamed: bool) -> Iterator[Table]:
    errors = pa.ArrowException, OSError, UnicodeError
    with source.open_seekable() as file, damage_errors(source.path, "Parquet file", *errors):
        reader = pq.ParquetFile(file)
        _check_limits(source.path, reader.metadata, streamed=streamed)
        # One long text repeated on every row is tiny in the file, so it is measured first.
        texts = [field.name for field in reader.schema_arrow if _is_text(field.type)]
        reader = pq.ParquetFile(file, metadata=reader.metadata, read_dictionary=texts)
        start = 1
        for batch in reader.iter_batches(batch_size=size):
            batch.validate(full=True)
            limits.check_size(source.path, sum(map(_repeated_size, batch.columns)))
            columns = {name: _plain(batch[i]) for i, name in enumerate(batch.schema.names)}
            if len(columns) < batch.num_columns:
                raise EvalcoreError(f"{source.path}: two columns have the same name.")
            yield Table(source.path, columns, np.arange(start, start + len(batch)))
            start += len(batch)


def _check_limits(path: Path, metadata: pq.FileMetaData, *, streamed: bool) -> None:
    unpacked = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    limits.check_expansion(path, packed=path.stat().st_size, unpacked=unpacked)
    limits.check_shape(path, rows=1 if streamed else metadata.num_rows, columns=metadata.num_columns)
    if not streamed:
        limits.check_size(path, unpacked)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _repeated_size(column: pa.Array) -> int:
    if not (pa.types.is_dictionary(column.type) and _is_text(column.type.value_type)):
        return 0
    return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0)


def _plain(column: pa.Array) -> pa.ChunkedArray:
    """Every kind of text as one type. Dates become text too, as they are in the other formats."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary
        if _is_text(values.type):  # Repeated texts may outgrow 32-bit offsets.
            is_bytes = values.type in (pa.binary(), pa.large_binary())
            values = values.cast(pa.large_binary() if is_bytes else pa.large_string())
        column = values.take(column.indices)
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_string_view(kind) or pa.types.is_temporal(kind):
        column = column.cast(pa.large_string())
    elif pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        try:
            column = column.cast(pa.large_string())
        except pa.ArrowInvalid:
            column = pa.nulls(len(column))  # Images and the like, which no reader could use.
    return pa.chunked_array([column])
