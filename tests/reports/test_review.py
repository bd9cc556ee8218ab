import html
import json
import re
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from evalcore.analysis.period import Period
from evalcore.analysis.review import default_baseline, review_runs
from evalcore.errors import EvalcoreError
from evalcore.reports.html import review_page
from evalcore.reports.review.exports import review_as_json, review_as_markdown
from evalcore.reports.review.findings import alerts
from evalcore.reports.review.report import ReviewReport

from support.review_runs import language, make_run, quiz, reported, week_of_runs

FROZEN = Path(__file__).with_name("frozen_review_format_1.json")


def told(baseline, new, earlier=()):
    return [f"{alert.kind}: {alert.text}" for alert in alerts(review_runs(baseline, new, earlier), new)]


@pytest.mark.parametrize("text", ["2026-W11", "2026w11", "2026-03-09", " 2026-03-15"])
def test_a_week_is_named_by_its_number_or_any_of_its_days(text):
    assert (str(Period.parse(text)), Period.parse(text).label) == ("2026-W11", "9 to 15 March 2026")


@pytest.mark.parametrize("text", ["2025-W53", "2026-W0", "March", "", "9999-12-31"])
def test_what_is_no_week_is_refused(text):
    with pytest.raises(EvalcoreError, match="is not a week"):
        Period.parse(text)


@pytest.mark.parametrize(
    ("text", "name", "label"),
    [
        ("2026-02-27..2026-03-02", "2026-02-27..2026-03-02", "27 February to 2 March 2026"),
        ("2026-W10..2026-W11", "2026-03-02..2026-03-15", "2 to 15 March 2026"),
        ("2026-03-09..2026-03-15", "2026-W11", "9 to 15 March 2026"),
        ("2025-03-09..2026-03-09", "2025-03-09..2026-03-09", "9 March 2025 to 9 March 2026"),
        ("2026-03-09..2026-03-09", "2026-03-09..2026-03-09", "9 March 2026"),
    ],
)
def test_any_days_can_be_reviewed(text, name, label):
    assert (str(Period.parse(text)), Period.parse(text).label) == (name, label)


def test_weeks_turn_in_utc():
    assert str(Period.week_of(datetime(2026, 3, 9, 8, tzinfo=timezone(timedelta(hours=9))))) == "2026-W10"


def test_protocol_changes_missing_evals_and_failed_runs_come_first_in_that_order():
    baseline, *new = week_of_runs().values()
    sentences = told(baseline, new)
    assert [text.partition(":")[0] for text in sentences] == [
        *["protocol change"] * 2,
        "missing evals",
        "failed run",
    ]
    assert "“other-tokenizer” the tokenizer is “unigram”, and the baseline's is “bpe”" in " ".join(
        sentences[:2]
    )
    assert all(f"“{name}”" in sentences[2] for name in ("other-tokenizer", "undocumented"))
    assert sentences[2].endswith("results on quiz: Correct rate.")


def test_a_run_that_is_still_running_is_not_blamed_for_missing_evals():
    running = make_run("slow", [], status="RUNNING")
    assert told(make_run("base", [quiz(120)]), [running]) == [
        "still running: More results may come from “slow”."
    ]


def test_a_first_run_that_shares_nothing_with_the_rest_is_not_the_default_baseline():
    runs = [make_run("alone", language(2)), make_run("a", [quiz(100)]), make_run("b", [quiz(120)])]
    assert default_baseline(runs, []).name == "a"
    assert default_baseline(runs[:2], []).name == "alone"


def test_one_odd_run_last_week_does_not_become_the_default_baseline():
    usual = [make_run(name, language(2), day=day) for name, day in (("older", -6), ("usual", -5))]
    odd, failed = make_run("odd", language(2, context="128")), make_run("f", language(2), status="FAILED")
    new = [make_run("first", language(2.1)), make_run("second", language(2.2))]
    assert default_baseline(new, [*usual, odd, failed]).name == "usual"
    assert default_baseline(new, [odd]).name == "odd"
    assert default_baseline(new, [make_run("unrelated", [quiz(1)])]).name == "first"
    assert default_baseline([make_run("empty", [])], []) is None


def test_the_baseline_is_folded_with_its_seeds_from_earlier_weeks():
    seeds = [make_run(f"s{seed}", [quiz(100 + seed)], model="m", seed=seed, day=-7) for seed in range(3)]
    table = review_runs(seeds[1], [make_run("new", [quiz(150)])], seeds).table
    assert (table.baseline.name, table.baseline.run_id) == ("m (3 seeds)", seeds[1].run_id)


def test_a_lucky_new_seed_of_the_baseline_is_in_its_mean_and_not_ahead_of_it():
    old, new = (make_run(f"s{seed}", [quiz(100 + 40 * seed)], model="m", seed=seed) for seed in range(2))
    review = review_runs(old, [new], [old])
    assert (review.candidates, review.table.baseline.result("correct_rate").value) == ([], pytest.approx(0.6))
    assert told(old, [new], [old]) == [
        "baseline: The baseline has new seeds, which are in its mean and are no candidates: “s1”."
    ]


def test_a_retrained_model_of_the_baselines_name_is_a_candidate():
    old, new = make_run("old", [quiz(100)], model="m"), make_run("new", [quiz(150)], model="m", day=1)
    assert [(each.run.run_id, each.standing) for each in review_runs(old, [new], [old]).candidates] == [
        (new.run_id, "ahead")
    ]


@pytest.mark.parametrize(
    ("split", "count", "expected"),
    [
        ("test", 10, "10 candidates have been tried on the test split of bench"),
        (None, 10, "10 candidates have been tried on bench"),
        ("test", 9, None),
        ("selection", 30, None),
    ],
)
def test_many_candidates_on_one_test_split_get_a_warning(split, count, expected):
    *earlier, new = [make_run(f"try {index}", [reported(0.5, split=split)]) for index in range(count)]
    sentences = told(earlier[0], [new], earlier)
    assert [expected in text for text in sentences] == [True] * bool(expected)


def test_seeds_and_a_training_curve_are_not_many_candidates():
    seeds = [make_run(f"s{seed}", [reported(0.5, split="test")], model="m", seed=seed) for seed in range(12)]
    curve = make_run("curve", [reported(0.5, step=step) for step in range(20)])
    assert told(make_run("base", [reported(0.5)]), [*seeds, curve]) == []
    chosen = replace(curve, results=tuple(replace(result, split="test") for result in curve.results))
    assert "20 candidates" in told(make_run("base", [reported(0.5)]), [chosen])[0]


def test_a_review_frozen_in_the_first_format_reads_word_for_word_as_that_release_showed_it():
    report = ReviewReport.from_json(FROZEN.read_text())
    page = review_page(report)
    words = html.unescape(re.sub("<[^>]*>", " ", page[page.index("<main") :])).split()
    assert words == FROZEN.with_suffix(".txt").read_text().split()
    assert [each["standing"] for each in json.loads(review_as_json(report))["candidates"]] == [None]
    assert report.summary in review_as_markdown(report)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema_version": 2}', "needs a newer evalcore"),
        ('{"schema_version": 1}', "damaged"),
        ("<", "damaged"),
    ],
)
def test_a_frozen_review_that_cannot_be_read_says_why(text, message):
    with pytest.raises(EvalcoreError, match=message):
        ReviewReport.from_json(text)
