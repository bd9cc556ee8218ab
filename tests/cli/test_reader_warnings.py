import json

import pytest

RESULTS = "model,acc\nсеть,0.5\n"


@pytest.fixture
def score(cli, tmp_path, tracking_uri):
    def run(command, content, *options):
        (tmp_path / "t.csv").write_bytes(content)
        return cli("score", command, tmp_path / "t.csv", *options, "--json", "--tracking-uri", tracking_uri)

    return run


@pytest.fixture
def preview(cli, tmp_path, tracking_uri):
    def run(*options):
        done = cli("import", tmp_path, "--dry-run", "--json", "--tracking-uri", tracking_uri, *options)
        return [run["model"] for run in json.loads(done.stdout)["runs"]], done.stderr

    return run


def test_a_total_is_left_out_aloud(score, tmp_path):
    done = score("samples", b"prompt_id,correct\na,1\nb,0\nc,0\nTotal,1\n")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["n"], result["value"]) == (3, pytest.approx(1 / 3))
    assert done.stderr == f"Warning: {tmp_path / 't.csv'}: left out row 5 (a total): 'Total, 1'\n"


def test_a_header_with_colons_loses_no_row(score):
    content = b"Q:,A:\nWho?,Ann\nWhere?,Rome\n"
    done = score("samples", content, "--prompt-column=Q:", "--output-column=A:", "--check=contains:Ann")
    (result,) = json.loads(done.stdout)["results"]
    assert (result["n"], result["value"], done.stderr) == (2, 0.5, "")


def test_a_guessed_encoding_is_said_once_and_can_be_corrected(preview, tmp_path):
    (tmp_path / "a.csv").write_text(RESULTS, encoding="cp1251")
    (tmp_path / "b.csv").write_text("model,acc\nnaïve,0.5\n", encoding="utf-8")
    assert preview("--encoding", "Windows-1251")[0] == ["сеть", "naïve"]
    models, warnings = preview()
    assert models == ["ñåòü", "naïve"]
    assert warnings == (
        f"Warning: {tmp_path / 'a.csv'}: was read as cp1252. "
        "If 'ñåòü,0.5' is garbled, save it as UTF-8, or name its encoding with --encoding.\n"
    )


def test_a_line_that_is_utf8_by_chance_does_not_overrule_the_option(preview, tmp_path):
    (tmp_path / "a.csv").write_text("model,acc\n模,0.5\n网络,0.6\n", encoding="gbk")
    assert preview("--encoding", "gbk")[0] == ["模", "网络"]


def test_the_encoding_holds_for_a_rubric_that_is_named_before_it(score, tmp_path):
    (tmp_path / "rubric").write_text("Верно?", encoding="cp1251")
    content = b"prompt_id,correct\na,1\nb,0\n"
    done = score("samples", content, "--judge", "j", "--rubric", tmp_path / "rubric", "--encoding", "cp1251")
    assert "rubric: was read as cp1251" in done.stderr


def test_a_passage_that_a_later_row_replaces(score, tmp_path):
    (tmp_path / "passages.csv").write_text("id,text\nd1,Paris\nd2,Bern\nd1,Rome\n")
    (tmp_path / "judge.py").write_text("def supports(source, answer):\n    return answer in source\n")
    content = b"prompt_id,retrieved,gold,cited,output,expected\na,d1,d1,d1,Rome,Rome\nb,d2,d2,d2,Bern,Bern\n"
    options = "--passages", tmp_path / "passages.csv", "--supports", f"{tmp_path / 'judge.py'}:supports"
    assert "left out all but the last row with the id 'd1'" in score("rag", content, *options).stderr


@pytest.mark.parametrize("command", ["samples", "classifier", "rag", "judge", "overlap", "lm"])
@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_unknown_encoding(score, command, name):
    done = score(command, b"", "--encoding", name)
    assert (done.exit_code, f"{name!r} is not an encoding" in done.stderr) == (2, True)
