import gzip

import pytest

from evalcore.errors import EvalcoreError
from evalcore.inputs.files import InputFile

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
