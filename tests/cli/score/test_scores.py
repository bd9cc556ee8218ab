"""`evalcore score samples` on numeric columns."""

import json

import pytest

GRADED = "prompt_id,grade,seconds,human\na,7,1.5,6\na,9,2.5,8\nb,,3,\nb,2,5,1\nc,5,6,4\nd,9,2,\n"


@pytest.fixture
def score(cli, tmp_path, tracking_uri):
    def run(text, *options):
        (tmp_path / "graded.csv").write_text(text)
        return cli(
            "score", "samples", tmp_path / "graded.csv", "--json", "--tracking-uri", tracking_uri, *options
        )

    return run


def results(run):
    assert run.exit_code == 0, run.output
    return {result["metric"]: result for result in json.loads(run.stdout)["results"]}


def test_a_column_with_a_usual_name_is_averaged_by_prompt(score):
    found = results(score(GRADED))
    assert {name: each["value"] for name, each in found.items()} == {"grade": (8 + 2 + 5 + 9) / 4}
    assert "1 of 6 scores is missing" in found["grade"]["notes"][0]
    assert results(score("prompt_id,score\na,1\nb,0\nc,0.5\n"))["score"]["value"] == 0.5
    assert list(results(score(",prompt_id,Judge Score\n0,a,0.2\n1,b,0.3\n2,c,0.1\n"))) == ["judge_score"]


def test_a_score_that_was_not_asked_for_does_not_stop_a_rate(score):
    run = score("prompt_id,correct,grade\na,1,7\nb,0,good\nc,1,4\n")
    assert list(results(run)) == ["correct_rate"]
    assert "'good' is not a number. The column is left out." in run.stderr


def test_options_name_direct_and_correct_it(score):
    found = results(score(GRADED, "--score", "wait=seconds", "--lower-is-better", "wait"))
    assert (list(found), found["wait"]["value"], found["wait"]["direction"]) == (["wait"], 3.5, "lower")
    assert results(score(GRADED, "--count-missing-as", 0))["grade"]["value"] == (8 + 1 + 5 + 9) / 4
    assert (
        results(score(GRADED, "--trusted", "human"))["grade"]["caption"]
        == "raw 6, corrected by 4 trusted labels"
    )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (GRADED.replace("c,5", "c,good"), [], "row 6, column 'grade': 'good' is not a number"),
        (GRADED, ["--bounds", 1, 8], "row 3, column 'grade': 9 is not from 1 to 8"),
        (GRADED, ["--score", "reward"], "has no column 'reward'"),
        (GRADED, ["--score", "grade", "--score", "seconds", "--trusted", "human"], "corrects one score"),
        ("prompt_id,correct\na,1\nb,0\n", ["--bounds", 0, 1], "need a score"),
    ],
)
def test_bad_input_is_named(score, text, options, message):
    run = score(text, *options)
    assert run.exit_code == 2
    assert message in run.stderr
