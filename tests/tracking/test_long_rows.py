"""Long cells are stored in pieces, and every way of reading gives back the table that was logged."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import evalcore as ec
from evalcore.evidence import Chart, Evidence
from evalcore.tracking.format import long_rows

LENGTHS = {"lone": [50], "mixed": [3, 0, None, 21, 7, 50, 14, None, 8, 2]}
CHART = Chart("bars", "Loss", "", "", ["a"], [1.0])


def table_of(lengths):
    def column(cell, kind):
        return pa.array([None if length is None else cell(length) for length in lengths], kind)

    return pa.table(
        {
            "id": [f"doc-{row}" for row in range(len(lengths))],
            "input": column(lambda length: "é図🙂" * length, pa.large_string()),
            "positions": column(range, pa.large_list(pa.int32())),
            "token_values": column(
                lambda length: [at / 3 for at in range(length)], pa.large_list(pa.float64())
            ),
            "token_texts": column(lambda length: list(map(str, range(length))), pa.large_list(pa.string())),
            "gaps": column(lambda length: [None] * length, pa.large_list(pa.float64())),
        }
    )


@pytest.mark.parametrize("batch_bytes", [1, 2**20])
@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
def test_pieces_read_as_the_table_that_was_logged(lengths, batch_bytes, tracking_uri, tmp_path, monkeypatch):
    monkeypatch.setattr(long_rows, "PIECE_VALUES", 7)
    monkeypatch.setattr(long_rows, "PIECE_BYTES", 100)
    monkeypatch.setattr(long_rows, "MAX_PIECES_WHOLE", 7)
    monkeypatch.setattr("evalcore.tracking.format.evidence.BATCH_BYTES", batch_bytes)
    table = table_of(lengths)
    result = replace(ec.mean_score([1.0, 2.0], name="reward"), evidence=Evidence.of(table, charts=[CHART]))
    run = ec.log(result, tracking_uri=tracking_uri)
    evidence = ec.Catalog(tracking_uri).run(run).result("reward").evidence

    (file,) = tmp_path.rglob("*.parquet")
    stored = pq.read_table(file)
    assert {"input[4]", "positions", "positions[7]", "token_texts[7]", "gaps"} < set(stored.column_names)
    assert stored["id"].equals(table["id"])
    assert evidence.table().equals(table)
    assert evidence.charts() == [CHART]
    assert evidence.table(["absent"]).shape == (len(table), 0)
    wanted = ["token_values", "absent", "input", "id"]
    some = table.select(["token_values", "input", "id"])
    assert evidence.table(wanted).equals(some)
    assert pa.concat_tables(evidence.batches(wanted)).equals(some)
    for rows in ([], list(range(len(table)))[::-1]):
        assert evidence.rows(rows).equals(table.take(pa.array(rows, pa.int64())))


def test_a_text_as_long_as_wikitext_2_is_stored_whole(tracking_uri, tmp_path):
    table = pa.table({"positions": pa.array([range(300_000)], pa.large_list(pa.int32()))})
    result = replace(ec.mean_score([1.0, 2.0], name="reward"), evidence=Evidence.of(table))
    ec.log(result, tracking_uri=tracking_uri)
    (file,) = tmp_path.rglob("*.parquet")
    assert pq.read_table(file).equals(table)
