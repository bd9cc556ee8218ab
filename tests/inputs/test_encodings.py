import gzip
from contextlib import contextmanager

import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.files import InputFile, named_encoding

ASCII_LINES = "plain words\n" * 100_000


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "file").write_bytes(content)
        return InputFile.at(tmp_path / "file")

    return save


@pytest.mark.parametrize("start", ["", ASCII_LINES], ids=["early", "late"])
@pytest.mark.parametrize(
    ("encoding", "said"),
    [
        ("utf-8", ""),
        ("utf-8-sig", ""),
        *((name, name) for name in ("cp1252", "utf-16", "utf-16-be", "utf-32")),
    ],
)
def test_any_encoding_but_utf8_is_named(saved, caplog, start, encoding, said):
    text = f"{start}one last café"
    source = saved(text.encode(encoding))
    assert source.read_text() == "".join(source.lines()) == text
    assert f"was read as {said}. " in caplog.text if said else not caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[31mred\0",
        "GIF89a",
        '<meta charset="windows-1252">é',
        "Ã©",
        "a" * (2**16 - 1) + "é",
        "a" + "模" * 5000,
    ],
    ids=lambda text: ascii(text[:8]),
)
def test_utf8_is_never_taken_for_anything_else(saved, caplog, text):
    assert (saved(text.encode()).read_text(), caplog.text) == (text, "")


def test_a_late_accent_is_found_inside_gzip(saved):
    assert saved(gzip.compress(ASCII_LINES.encode() + b"\x80\n")).read_text().endswith("words\n€\n")


@pytest.mark.parametrize("read", [InputFile.read_text, lambda source: list(source.lines())])
def test_a_late_fault_in_utf8_names_its_line(saved, read):
    with pytest.raises(EvalcoreError, match=r"line 100002: is not utf-8 text.*--encoding"):
        read(saved(f"é\n{ASCII_LINES}".encode() + b"caf\xe9\n"))


def test_the_warning_shows_text_that_may_be_garbled(saved, caplog):
    saved(f"{ASCII_LINES}привет\n".encode("cp1251")).read_text()
    assert "If 'ïðèâåò' is garbled" in caplog.text


def test_an_early_fault_does_not_garble_the_utf8_after_it(saved):
    with pytest.raises(EvalcoreError, match="line 2: is not utf-8 text"):
        saved(b"id\ncaf\xe9\n" + "Zürich\n".encode() * 20).read_text()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("café \x1b[0m\n", "cp1252"), ("café\x1a", "cp1252"), ("привет,text\r\n" + "a,1\r\n" * 9, "utf-16-le")],
)
def test_a_little_odd_text_is_enough(saved, text, encoding):
    assert saved(text.encode(encoding)).read_text() == text


@pytest.mark.parametrize(
    ("named", "text"), [("gbk", "女\n答案\n"), ("iso2022_jp", "答え\n"), ("cp1251", "Ні\nтак")]
)
def test_a_named_encoding_is_used(saved, named, text):
    with named_encoding_of(named):
        assert saved(text.encode(named)).read_text() == text


def test_a_named_encoding_is_never_overruled_in_silence(saved, caplog):
    with named_encoding_of("gbk"):
        saved("女".encode("gbk")).read_text()  # These two bytes are also UTF-8.
    assert "was read as utf-8. If 'Ů' is garbled" in caplog.text


@contextmanager
def named_encoding_of(name):
    token = named_encoding.set(name)
    try:
        yield
    finally:
        named_encoding.reset(token)
