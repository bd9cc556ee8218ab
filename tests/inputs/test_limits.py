import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs import limits
from evalcore.inputs.arrays import read_arrays
from evalcore.inputs.tables.reading import read_table, stream_tables

from support.result_files import deflate_zip, zstd_zip

SMALL_TABLE = b"a,b,c\n" + b"1,2,3\n" * 10


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return tmp_path / "file"

    return save


def test_a_gzip_bomb(saved):
    bomb = gzip.compress(bytes(16 * limits.MIB)) * 20
    with pytest.raises(EvalcoreError, match="expands past the limit of 200 times"):
        read_table(saved(bomb))


@pytest.mark.parametrize("archive", [deflate_zip, zstd_zip])
@pytest.mark.parametrize("read", [read_table, read_arrays])
def test_a_zip_bomb(saved, monkeypatch, archive, read):
    monkeypatch.setattr(limits, "FREE_EXPANSION", limits.MIB)
    with pytest.raises(EvalcoreError, match="expands past the limit"):
        read(saved(archive({"xl/a.npy": bytes(2 * limits.MIB)})))


def test_a_parquet_file_that_repeats_one_long_text(tmp_path):
    repeated = pa.DictionaryArray.from_arrays([0] * 10_000, ["x" * limits.MIB])
    pq.write_table(
        pa.table({"text": repeated}),
        tmp_path / "t",
        store_schema=False,
        write_statistics=False,
        dictionary_pagesize_limit=8 * limits.MIB,
    )
    with pytest.raises(EvalcoreError, match="more than the limit of 4,096 MiB"):
        read_table(tmp_path / "t")


@pytest.mark.parametrize("depth", [limits.MAX_NESTING, 200_000])
def test_nesting(saved, depth):
    with pytest.raises(EvalcoreError, match="nested past the limit of 100"):
        read_table(saved(b'{"a": ' + b"[" * depth + b"]" * depth + b"}"))


def test_brackets_in_text_are_not_nesting(saved):
    assert read_table(saved(json.dumps([{"text": "[" * 500}]).encode())).texts("text") == ["[" * 500]


@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [
        ("MAX_BYTES", 20, "MiB"),
        ("MAX_LINE", 4, "line longer"),
        ("MAX_COLUMNS", 2, "3 columns"),
        ("MAX_CELLS", 29, "cells"),
    ],
)
def test_size_limits(saved, monkeypatch, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(EvalcoreError, match=cause):
        read_table(saved(SMALL_TABLE))


def test_a_streamed_file_may_be_any_size(saved, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 20)
    assert sum(map(len, stream_tables(saved(SMALL_TABLE)))) == 10


def test_a_long_document_fits_in_a_cell(saved):
    assert len(read_table(saved(b"id,text\n1," + b"word " * 400_000)).texts("text")[0]) == 2_000_000
