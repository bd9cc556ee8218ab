"""Whatever a reader leaves out, it says so."""

import openpyxl
import pytest

from evalcore.inputs.tables.reading import read_sheets, read_table, stream_tables
from evalcore.inputs.texts import read_documents

from support.result_files import runs_in


@pytest.fixture
def said(tmp_path, caplog):
    return lambda: [message.removeprefix(f"{tmp_path / 't'}") for message in caplog.messages]


@pytest.fixture
def book(tmp_path):
    def save(**sheets):
        saved = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = saved.create_sheet(name)
            sheet.sheet_state = "hidden" if name == "Old" else "visible"
            for row in rows:
                sheet.append(row)
        saved.save(tmp_path / "t")
        return tmp_path / "t"

    return save


@pytest.mark.parametrize("read", [lambda path: [read_table(path)], lambda path: stream_tables(path, rows=1)])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\nid,x\na,1\n,\n\nb,0\n", []),
        ("id,x\na,1\nb,0\nTotal,1\n", [": left out row 4 (a total): 'Total, 1'"]),
        ("Results\n\nBy:,me\nid,x\na,1\nb,0\n", [": left out rows 1 and 3 (above the header): 'Results', …"]),
        ("id,x\na,1\nSubtotal,1\nb,0\nTotal,1\n", [": left out rows 3 and 5 (a total): 'Subtotal, 1', …"]),
        (
            "id,x\na,1\nb,0\nTotal,1\n* of May,\n",
            [": left out row 4 (a total): 'Total, 1'", ": left out row 5 (a footnote): '* of May'"],
        ),
        ("By:,Date:\nid,x\na,1\nb,0\n", [": left out row 1 (above the header): 'By:, Date:'"]),
        ("By:,me\nn:,2\nid,x\na,up\nb,down\n", [": left out rows 1 and 2 (above the header): 'By:, me', …"]),
        ("id:,x\na,yes\nb,no\n", []),
        ("id,x\na,1\nid,x\nb,0\n", [": left out row 3 (the header again): 'id, x'"]),
        (
            '{"note": "May", "rows": [{"id": "a"}, {"id": "b"}]}',
            [": read the rows in 'rows', and left out 'note'."],
        ),
    ],
)
def test_rows(tmp_path, said, read, text, expected):
    (tmp_path / "t").write_text(text)
    assert [id_ for part in read(tmp_path / "t") for id_ in part.ids(next(iter(part.columns)))] == ["a", "b"]
    assert said() == expected


def test_a_row_like_a_footnote_is_data_where_more_follows(tmp_path, said):
    (tmp_path / "t").write_text("id,x\n*a,\nb,0\n")
    assert (read_table(tmp_path / "t").ids("id"), said()) == (["*a", "b"], [])


@pytest.mark.parametrize("title", ["", "Quiz\n", "Date:,May\n"])
def test_names_that_end_in_colons_are_a_header(tmp_path, said, title):
    (tmp_path / "t").write_text(f"{title}Q:,A:\nWho?,Ann\nWhere?,Rome\n")
    table = read_table(tmp_path / "t")
    assert (table.names, table.texts("A:")) == (["Q:", "A:"], ["Ann", "Rome"])
    assert len(said()) == bool(title)


def test_sheets_before_and_after_the_one_that_is_read(book, said):
    data = [["id", "x"], ["a", 1]]
    path = book(Cover=[["Our results"]], Old=data, Data=[*data, ["Total", 1]], Blank=[[" "]], More=data)
    assert read_table(path).sheet == "Data"
    assert sorted(said()) == [
        ", sheet 'Data': left out row 3 (a total): 'Total, 1'",
        ": left out the hidden sheet 'Old'.",
        ": read sheet 'Data', and left out 'Cover' and 'More'.",
    ]


def test_a_sheet_of_one_line(book, said):
    assert len(read_sheets(book(Cover=[["Our results"]], Data=[["id", "x"], ["a", 1]]))) == 1
    assert said() == [": read sheet 'Data', and left out 'Cover'."]


def test_rows_and_sheets_that_give_an_import_nothing(book, said):
    results = [["model", "acc"], ["m", 0.5], ["m", 0.5], ["failed", "n/a"], ["* one seed"]]
    (run,) = runs_in(book(Notes=[["who", "what"], ["me", "ran it"]], Results=results))
    assert [result.value for result in run.results] == [0.5]
    assert said() == [
        ", sheet 'Results': left out row 5 (a footnote): '* one seed'",
        ": left out sheet 'Notes', which holds no new results.",
        ", sheet 'Results': left out rows 3 and 4 (no value, or a duplicate): 'm, 0.5', …",
    ]


def test_tables_beside_text_files(tmp_path, said):
    (tmp_path / "t").mkdir()
    (tmp_path / "t" / "LICENSE.txt").write_text("Free")
    (tmp_path / "t" / "train.csv").write_text("text\none\n")
    assert read_documents(tmp_path / "t") == [("LICENSE.txt", "Free")]
    assert said() == [": read its text files, and left out train.csv."]
