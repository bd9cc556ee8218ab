from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from evalcore.analysis.review import Week, default_baseline, review_runs
from evalcore.errors import EvalcoreError
from evalcore.reports.html import review_page
from evalcore.reports.review.findings import alerts
from evalcore.reports.review.report import ReviewReport

from support.review_runs import language, make_run, quiz, reported, week_of_runs

FROZEN = Path(__file__).with_name("frozen_review_format_1.json")


def told(baseline, new, earlier=()):
    return [f"{alert.kind}: {alert.text}" for alert in alerts(review_runs(baseline, new, earlier), new)]


@pytest.mark.parametrize("text", ["2026-W11", "2026w11", "2026-03-09", " 2026-03-15"])
def test_a_week_is_named_by_its_number_or_any_of_its_days(text):
    assert (str(Week.parse(text)), Week.parse(text).label) == ("2026-W11", "9 to 15 March 2026")


@pytest.mark.parametrize("text", ["2025-W53", "2026-W0", "March", "", "9999-12-31"])
def test_what_is_no_week_is_refused(text):
    with pytest.raises(EvalcoreError, match="is not a week"):
        Week.parse(text)


def test_weeks_turn_in_utc():
    assert str(Week.of(datetime(2026, 3, 9, 8, tzinfo=timezone(timedelta(hours=9))))) == "2026-W10"


def test_protocol_changes_missing_evals_and_failed_runs_come_first_in_that_order():
    baseline, *new = week_of_runs().values()
    sentences = told(baseline, new)
    assert [text.partition(":")[0] for text in sentences] == [
        *["protocol change"] * 2,
        "missing evals",
        "failed run",
    ]
    assert "“other-tokenizer” the tokenizer is “unigram”, and the baseline's is “bpe”" in sentences[0]
    assert "“other-tokenizer” and “undocumented” lack" in sentences[2]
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


def test_a_new_seed_of_the_baselines_model_is_still_reviewed():
    old, new = (make_run(f"s{seed}", [quiz(100)], model="m", seed=seed) for seed in range(2))
    table = review_runs(old, [new, make_run("other", [quiz(150)])], [old]).table
    assert [row.run.name for row in table.rows] == ["s1", "other"]


def test_one_lucky_result_among_many_is_not_called_better():
    # z = 2.12 gives p = 0.034, which is significant alone and not among five.
    new = [make_run(f"try {index}", [reported(0.53 if index == 0 else 0.5)]) for index in range(5)]
    table = review_runs(make_run("base", [reported(0.5)]), new, []).table
    (lucky,) = table.rows[0].cells.values()
    assert (table.family_size, lucky.p_value < 0.05, lucky.outcome) == (5, True, "inconclusive")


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


def test_a_review_frozen_in_the_first_format_still_reads():
    page = review_page(ReviewReport.from_json(FROZEN.read_text()))
    assert "Frozen on" in page
    assert "sample count differs (baseline: 40 examples; here: 25 examples)" in page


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
