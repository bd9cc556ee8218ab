import gzip

import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.texts import read_documents, stream_lines, table_files

TEXT = "  Café, crème;\t“quoted”  \n\nNA\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(TEXT.encode(), mtime=0),
    ],
)
def test_a_text_file_is_one_document_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.txt").write_bytes(content)
    assert read_documents(tmp_path / "a.txt") == [("a.txt", TEXT)]


def test_text_is_not_normalised(tmp_path):
    text = "e\u0301 ﬁ\u00a0\u2028\x0c"
    (tmp_path / "a.txt").write_text(text, encoding="utf-8")
    assert read_documents(tmp_path / "a.txt")[0].text == text


def test_a_folder_has_a_document_for_each_text_file(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("b.TXT", "more/a.md", "._b.TXT", "Thumbs.db", "index.csv"):
        (tmp_path / name).write_text(name)
    assert read_documents(tmp_path) == [("b.TXT", "b.TXT"), ("more/a.md", "more/a.md")]
    assert table_files(tmp_path) == []


def test_linked_folders_are_followed_once(tmp_path):
    for name in ("subset", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere" / "a.txt").write_text("one")
    (tmp_path / "subset" / "linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere" / "back").symlink_to(tmp_path / "subset")
    assert read_documents(tmp_path / "subset") == [("linked/a.txt", "one")]


def test_a_folder_of_shards(tmp_path):
    (tmp_path / "README.md").write_text("About")
    (tmp_path / "0.jsonl").write_text('{"text": "one"}\n{"text": ""}\n')
    (tmp_path / "1.csv").write_text("Text\nthree\n")
    assert read_documents(tmp_path) == [("0.jsonl:1", "one"), ("0.jsonl:2", ""), ("1.csv:1", "three")]


def test_a_table_with_named_columns(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("key,body\n007, spaced \n")
    assert read_documents(path, column="body", id_column="key") == [("007", " spaced ")]
    with pytest.raises(EvalcoreError, match="--text-column"):
        read_documents(path)


def test_lines(tmp_path):
    (tmp_path / "a.txt").write_bytes(b" one \r\n\r\ntwo")
    assert list(stream_lines(tmp_path)) == [("a.txt:1", " one "), ("a.txt:3", "two")]


def test_an_empty_folder(tmp_path):
    with pytest.raises(EvalcoreError, match="holds no text files"):
        read_documents(tmp_path)
