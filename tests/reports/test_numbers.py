import math
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore.analysis.candidates import build_candidates
from evalcore.reports import numbers, wording
from evalcore.reports.wording import signature

from support.review_runs import language, make_run, quiz, reported, week_of_runs


def with_margin(value, margin):
    return reported(value, low=value - margin, high=value + margin)


@pytest.mark.parametrize(
    ("value", "margin", "shown", "interval"),
    [
        (82.94321, 0.0213, "82.943", "[82.922, 82.965]"),
        (82.94321, 2.13, "82.9", "[80.8, 85.1]"),
        (50257.4, 1200, "50,257", "[49,057, 51,457]"),
        (0.00213, 0.0004, "0.00213", "[0.00173, 0.00253]"),
        (-0.0001, 0.02, "0.000", "[−0.020, 0.020]"),
        (2.5e-8, 1e-9, "2.50e-8", "[2.40e-8, 2.60e-8]"),
        (3e21, 1e20, "3.00e21", "[2.90e21, 3.10e21]"),
        (3.0, 1e-16, "3.000", "[3.000, 3.000]"),
    ],
)
def test_digits_follow_the_uncertainty(value, margin, shown, interval):
    result = with_margin(value, margin)
    assert (numbers.format_value(result), numbers.format_interval(result)) == (shown, interval)


@pytest.mark.parametrize(
    ("value", "shown"), [(math.inf, "∞"), (-math.inf, "−∞"), (math.nan, "NaN"), (0, "0")]
)
def test_values_without_an_error(value, shown):
    assert numbers.format_value(reported(value, stderr=None)) == shown


def test_a_share_is_a_percentage_that_never_rounds_to_none_or_all():
    assert numbers.format_value(quiz(120)) == "60.0%"
    almost = replace(quiz(120), value=0.99996, low=None, high=None, stderr=None)
    assert numbers.format_value(almost) == "99.996%"
    assert numbers.format_value(replace(almost, value=0.00003)) == "0.003%"


def test_seeds_show_as_mean_and_spread():
    seeds = [make_run(f"s{seed}", [quiz(100 + 10 * seed)], model="m", seed=seed) for seed in range(3)]
    (folded,) = build_candidates(seeds)
    assert numbers.format_value(folded.results[0]) == "55.0 ± 5.0%"


@given(st.floats(), st.floats(), st.none() | st.floats(min_value=0), st.booleans())
def test_any_two_numbers_can_be_put_into_words(first, second, stderr, share):
    results = [reported(value, stderr) for value in (first, second)]
    results = [replace(each, definition=replace(each.definition, share=share)) for each in results]
    assert wording.explain(ec.compare(*results)).finding.startswith("Score on bench is ")


@given(st.floats(min_value=1e-12, max_value=1e12), st.floats(min_value=1e-4, max_value=0.5))
def test_rounding_never_moves_a_value_by_a_tenth_of_its_margin(value, doubt):
    result = with_margin(value, value * doubt)
    shown = numbers.format_value(result).replace(",", "")
    assert abs(float(shown) - value) <= value * (max(doubt / 10, 0.005) if "e" in shown else doubt / 10)


def test_a_gain_is_told_with_its_delta_method_and_what_was_tested():
    runs = week_of_runs()
    said = wording.explain(ec.compare(runs["base"].results[2], runs["gain"].results[2]))
    assert said.headline == "Better"
    assert said.finding.startswith("Correct rate on quiz is 70.0% against the baseline's 60.0%")
    assert "a change of +10.0 pp [+" in said.finding
    assert said.method.startswith("Exact McNemar test, n = 200, 140 of 200 samples, p < 0.001.")
    assert "It tests the model: base → gain. The claim is about these checkpoints." in said.method


def test_a_perplexity_also_gets_its_relative_change():
    before, after = language(2)[0], language(2.3)[0]
    relative = f"{100 * (1 - after.value / before.value):.2f}"
    assert f", or −{relative}% [" in wording.explain(ec.compare(before, after)).finding


def test_an_inconclusive_cell_says_what_would_settle_it():
    # With errors of 0.01 a side, 80% power takes 2.80 × 0.01 × √2 = 0.0396, or 15.7 times the data for 0.01.
    said = wording.explain(ec.compare(reported(0.50), reported(0.51)))
    assert "a difference of 0.040" in said.power
    assert "About 1,600 examples" in said.power


def test_a_grey_has_no_delta_and_its_bridge_has_its_own_n():
    runs = week_of_runs()
    said = wording.explain(ec.compare(runs["base"].results[0], runs["subset"].results[0]))
    assert said.headline == "Not comparable: sample count differs"
    assert "change" not in said.finding
    assert "baseline: 40 examples; here: 25 examples" in said.reason
    assert said.bridge.startswith("Bridge, both on the 25 examples that they share (n = 25")


def test_a_long_prompt_is_cut_to_where_it_differs():
    prompts = [
        f"{'Be helpful. ' * 200}Answer in {tongue}. {'Be kind. ' * 200}" for tongue in ("Welsh", "Irish")
    ]
    runs = [make_run(f"model {index}", [quiz(120)], prompt=prompt) for index, prompt in enumerate(prompts)]
    said = wording.explain(ec.compare(*(run.results[0] for run in runs)))
    assert re.search("baseline: …[^;]*Answer in Welsh.*here: ….*Answer in Irish", said.reason)
    assert len(" ".join(said.sentences())) < 800


def test_a_signature_tells_apart_two_datasets_of_one_name_and_marks_what_is_unknown():
    assert signature(quiz(120)) == signature(quiz(5))
    assert signature(language(2)[0]).split(" | ")[1] != signature(language(2, documents=9)[0]).split(" | ")[1]
    assert "context:?" in signature(week_of_runs()["undocumented"].results[0])
