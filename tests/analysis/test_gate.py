import math
import re
from dataclasses import replace

import pytest

from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.criteria import parse_amounts
from evalcore.analysis.gate import Decision, Policy, run_gate
from evalcore.errors import EvalcoreError
from evalcore.reports.gate import gate_as_markdown
from evalcore.result import Direction

from support.review_runs import make_run, quiz, reported, week_of_runs


def gate(before, after, *tolerances, status="FINISHED", **policy):
    policy = Policy(tolerances=parse_amounts(tolerances, noun="tolerance"), **policy)
    return run_gate(make_run("base", before), [make_run("new", after, status=status)], policy)


@pytest.mark.parametrize(
    ("name", "decision"),
    [
        ("gain", Decision.PASSED),
        ("loss", Decision.REGRESSED),
        ("other-tokenizer", Decision.UNDECIDED),
        ("subset", Decision.UNDECIDED),  # its bridge says better, but a bridge is another comparison
        ("two-changes", Decision.UNDECIDED),
        ("undocumented", Decision.UNDECIDED),
        ("crashed", Decision.UNDECIDED),
    ],
)
def test_only_a_comparison_that_was_made_can_pass(name, decision):
    runs = week_of_runs()
    assert run_gate(runs["base"], [runs[name]], Policy()).decision is decision


@pytest.mark.parametrize(
    ("tolerances", "passes"),
    [
        ([], False),
        (["0.09"], False),
        (["0.1"], True),
        (["9.9pp"], False),
        (["10 pp"], True),
        (["16%"], False),
        (["17%"], True),
        (["correct_rate=0.2", "0"], True),
        (["1", "correct_*=0.01"], False),
    ],
)
def test_tolerances_on_a_fall_from_60_to_50_percent(tolerances, passes):
    assert (gate([quiz(120)], [quiz(100)], *tolerances).decision is Decision.PASSED) == passes


@pytest.mark.parametrize("text", ["", "-1", "nan", "inf", "1%%", "two", "1,5"])
def test_a_bad_tolerance_is_refused(text):
    with pytest.raises(EvalcoreError, match="A tolerance is zero or more"):
        gate([quiz(120)], [quiz(100)], text)


def test_a_mistyped_metric_in_a_tolerance_is_refused():
    with pytest.raises(EvalcoreError, match="'corect_rate'"):
        gate([quiz(120)], [quiz(100)], "corect_rate=1")


def test_holm_holds_over_the_required_results():
    # A fall of 0.03 with errors of 0.01 a side has z = 2.12 and p = 0.034, which doubles to 0.068.
    before = [reported(0.5), reported(0.5, metric="other")]
    after = [reported(0.47), reported(0.5, metric="other")]
    alone, together = gate(before, after, metrics=["score"]), gate(before, after)
    assert (alone.decision, alone.family_size) == (Decision.REGRESSED, 1)
    assert (together.decision, together.family_size) == (Decision.PASSED, 2)
    assert "Holm's correction over 2 tests" in gate_as_markdown(together)
    assert "looks worse by more than the tolerance" in gate_as_markdown(together)


@pytest.mark.parametrize("after", [reported(0.9, stderr=None), reported(math.nan), reported(math.inf)])
def test_what_cannot_be_tested_does_not_pass(after):
    assert gate([reported(0.5)], [after]).decision is Decision.UNDECIDED


def test_an_empty_family_does_not_pass():
    undirected = reported(0.5, direction="none")
    assert gate([], [quiz(120)]).decision is Decision.UNDECIDED
    assert gate([undirected], [undirected]).decision is Decision.UNDECIDED
    assert "which way is better" in gate_as_markdown(gate([undirected], [undirected]))
    assert run_gate(make_run("base", [quiz(120)]), [], Policy()).decision is Decision.UNDECIDED


def test_a_metric_without_a_direction_is_judged_once_it_is_given_one():
    refusals = reported(0.1, metric="refusals", direction="none")
    before, after = [quiz(120), refusals], [quiz(120), replace(refusals, value=0.4)]
    assert gate(before, after).decision is Decision.PASSED
    assert gate(before, after, directions={"refusals": Direction.LOWER}).decision is Decision.REGRESSED
    assert gate(before, after, metrics=["refusals", "correct_rate"]).decision is Decision.UNDECIDED
    assert gate(before, after[:1]).decision is Decision.UNDECIDED


def test_a_named_result_that_the_baseline_lacks_does_not_pass():
    found = gate([quiz(120)], [quiz(120), reported(1)], metrics=["correct_rate", "score"])
    assert found.decision is Decision.UNDECIDED
    assert "The baseline has no required result for score." in found.obstacles


def test_a_failed_run_does_not_pass_on_what_it_logged():
    assert gate([quiz(120)], [quiz(150)], status="FAILED").decision is Decision.UNDECIDED


def test_a_regression_is_told_first_even_when_something_is_missing():
    found = gate([reported(0.5), quiz(120)], [quiz(60)])
    rows = [line for line in gate_as_markdown(found).splitlines() if line.startswith("| ")][2:]
    assert found.decision is Decision.REGRESSED
    assert "❌ | Correct rate on quiz" in rows[0]
    assert rows[1].endswith("| missing |")


def test_a_huge_gate_still_fits_a_pull_request_comment():
    before = [reported(0.5, dataset=f"task {index}") for index in range(800)]
    assert len(gate_as_markdown(gate(before, before))) < 65_536


def test_a_record_that_cannot_be_read_may_be_a_required_result():
    baseline = replace(make_run("base", [quiz(120)]), problems=("A result is damaged.",))
    assert run_gate(baseline, [make_run("new", [quiz(150)])], Policy()).decision is Decision.UNDECIDED


def test_a_retrained_model_of_the_same_name_does_not_fold_into_the_baseline():
    baseline = make_run("old", [quiz(150)], model="m", seed=0)
    retrained = [make_run(f"new {seed}", [quiz(100 + seed)], model="m", seed=seed) for seed in range(3)]
    found = run_gate(baseline, retrained, Policy())
    assert (found.baseline.name, [each.run.name for each in found.candidates]) == ("old", ["m (3 seeds)"])
    assert found.decision is Decision.REGRESSED


def no_worse_than(amount, baseline, *candidates):
    return run_gate(baseline, candidates, Policy(margins=parse_amounts([amount], noun="margin")))


def seeds(name, *correct, of=200):
    return [
        make_run(f"{name} {seed}", [quiz(each, of=of)], model=name, seed=seed)
        for seed, each in enumerate(correct)
    ]


@pytest.mark.parametrize(
    ("before", "after", "of", "margin", "decision"),
    [
        (24, 20, 40, "1pp", Decision.UNDECIDED),
        (24, 24, 40, "1pp", Decision.UNDECIDED),
        (3000, 3000, 5000, "1pp", Decision.PASSED),
        (3000, 3000, 5000, "0", Decision.UNDECIDED),
        (3000, 3100, 5000, "0", Decision.PASSED),
        (24, 29, 40, "0", Decision.UNDECIDED),  # Five flips one way have p = 0.0625.
        # A hundred flips in 5,000 are a loss of 2 points, give or take 0.4.
        (3000, 2900, 5000, "1.5pp", Decision.REGRESSED),
        (3000, 2900, 5000, "2pp", Decision.UNDECIDED),
        (3000, 2900, 5000, "2.5pp", Decision.PASSED),
        (3000, 2900, 5000, "2.5%", Decision.REGRESSED),
    ],
)
def test_a_margin_is_shown_to_hold_or_to_fail_or_stays_open(before, after, of, margin, decision):
    runs = (make_run(name, [quiz(correct, of=of)]) for name, correct in (("base", before), ("new", after)))
    assert no_worse_than(margin, *runs).decision is decision


def test_an_open_margin_says_what_would_settle_it():
    # Equal values, with an error of 0.01√2 on 100 examples. For 80% power, 2.8 errors must fit in 0.01.
    found = no_worse_than("0.01", make_run("base", [reported(0.5)]), make_run("new", [reported(0.5)]))
    assert (
        "A loss of up to 0.028 is not ruled out. About 1,600 examples would settle it."
        in gate_as_markdown(found)
    )


def test_seeds_that_vary_ask_for_more_seeds():
    (baseline,) = build_candidates(seeds("base", 2950, 3050, of=5000))
    text = gate_as_markdown(no_worse_than("3pp", baseline, *seeds("new", 2940, 3060, of=5000)))
    assert re.search(r"About \d seeds a side would settle it", text)


def test_a_pass_by_tolerance_says_how_large_a_loss_it_could_have_missed():
    found = gate([reported(0.5)], [reported(0.49)])
    assert found.decision is Decision.PASSED
    assert found.checks[0].largest_loss == pytest.approx(0.01 + 1.972 * 0.01 * math.sqrt(2), rel=1e-3)
    assert "could have missed a loss of up to 0.038" in gate_as_markdown(found)
    assert "could have missed" not in gate_as_markdown(gate([reported(0.5)], [reported(0.6)]))


@pytest.mark.parametrize("before", [[160], [160, 162], [150, 170]])
def test_two_seeds_that_are_both_clearly_worse_fail(before):
    (baseline,) = build_candidates(seeds("base", *before))
    worse = seeds("new", 100, 130)
    assert run_gate(baseline, worse, Policy()).decision is Decision.REGRESSED
    assert no_worse_than("1pp", baseline, *worse).decision is Decision.REGRESSED
    assert run_gate(baseline, seeds("new", 100, 161), Policy()).decision is Decision.PASSED
    assert no_worse_than("1pp", baseline, *seeds("new", 100, 161)).decision is Decision.UNDECIDED


def test_a_margin_on_a_metric_with_no_direction_does_not_pass():
    results = [quiz(120), reported(0.1, metric="refusals", direction="none")]
    found = no_worse_than("refusals=1", make_run("base", results), make_run("new", results))
    assert (found.decision, found.obstacles) == (
        Decision.UNDECIDED,
        ["refusals is required, but does not say which way is better."],
    )


@pytest.mark.parametrize(
    ("before", "after", "margin", "decision", "words"),
    [
        (quiz(120), quiz(60), "2", Decision.UNDECIDED, "write 2pp or 2%"),
        (quiz(120), quiz(120), "2", Decision.PASSED, "within the margin"),
        (reported(30), reported(29), "2pp", Decision.UNDECIDED, "write 2 or 2%"),
        (reported(30), reported(25), "2pp", Decision.REGRESSED, "beyond the margin"),
        (reported(0), reported(0), "10%", Decision.UNDECIDED, "10% of a baseline of 0 allows nothing"),
    ],
)
def test_a_margin_with_two_readings_decides_only_where_both_agree(before, after, margin, decision, words):
    found = no_worse_than(margin, make_run("base", [before]), make_run("new", [after]))
    assert (found.decision, words in gate_as_markdown(found)) == (decision, True)


def test_a_change_with_no_direction_is_told_above_the_table():
    before, after = ([quiz(120), reported(value, direction="none")] for value in (0.1, 0.6))
    found = no_worse_than("5pp", make_run("base", before), make_run("new", after))
    assert "for want of a direction: Score on bench (+0.500)" in gate_as_markdown(found).partition("|")[0]
    assert [each.check.margin is None for each in found.checks] == [False, True]
