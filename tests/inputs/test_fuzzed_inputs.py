"""A damaged file is read, or refused with a message. Any other exception fails."""

import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.arrays import read_arrays
from evalcore.inputs.tables.reading import read_table

from support.fuzzing import damaged_bytes, damaged_json, generators
from support.result_files import deflate_zip
from support.table_files import SAVED, records

COLUMNS = {
    "id": ["007", "b", "c"],
    "text": ["é, x", "['a', 'b']", ""],
    "ok": [True, False, True],
    "x": [0.5, 1.234, 7.0],
}


def read_every_way(path, content):
    """The table, after each of its readers has given a value for every row, or a message. None if refused."""
    path.write_bytes(content)
    try:
        table = read_table(path)
    except EvalcoreError as error:
        message = str(error)
    else:
        for name in table.names:
            for read in (table.texts, table.ids, table.numbers, table.counts, table.flags, table.lists):
                with suppress(EvalcoreError):
                    assert len(read(name)) == len(table) > 0
        return table
    assert message.startswith(str(path))
    return None


@pytest.mark.parametrize("way", SAVED)
def test_damaged_tables(tmp_path, way):
    content = SAVED[way](COLUMNS)
    for rng in generators(25):
        table = read_every_way(tmp_path / "file", damaged_bytes(content, rng))
        if table and "csv, gzip" in way:  # It has a checksum, so whatever is read must be right.
            assert table.texts("text") == COLUMNS["text"]


def test_damage_inside_a_workbook(tmp_path):
    with zipfile.ZipFile(io.BytesIO(SAVED["xlsx"](COLUMNS))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for rng in generators(40):
        name = rng.choice(
            [name for name in members if "sheet" in name or "work" in name or "Strings" in name]
        )
        read_every_way(tmp_path / "file", deflate_zip({**members, name: damaged_bytes(members[name], rng)}))


@pytest.mark.parametrize(
    "document", [records(COLUMNS), COLUMNS, {"columns": ["a", "b"], "data": [[1, 2], [3, 4]]}]
)
def test_json_values_of_any_type(tmp_path, document):
    for rng in generators(60):
        read_every_way(tmp_path / "file", json.dumps(damaged_json(document, rng)).encode())


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_damaged_arrays(tmp_path, save):
    saved = io.BytesIO()
    save(saved, np.eye(3))
    for rng in generators(100):
        (tmp_path / "file").write_bytes(damaged_bytes(saved.getvalue(), rng))
        with suppress(EvalcoreError):
            (array,) = read_arrays(tmp_path / "file").values()
            assert save is np.save or (array == np.eye(3)).all()
