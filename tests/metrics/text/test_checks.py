import math
import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec
from evalcore._util.code_fingerprints import callable_setting
from evalcore.metrics.text.judges import judge_setting
from evalcore.models.callables import import_callable


@pytest.mark.parametrize(
    ("expected", "output", "accepted_by"),
    [
        ("ten", " ten\n", "exact normalised contains"),
        ("ten", "Ten in the morning.", "normalised contains"),
        ("ten", "**10**", "normalised contains"),
        ("ten", "It opens at ten", "contains"),
        ("ten", "often, at tennis", ""),
        ("ten", "ten thousand", ""),
        ("ten", "", ""),
        ("10", "10.5", ""),
        ("10", "-10", ""),
        ("10", "10:30", ""),
        ("10", "$10.00.", "normalised contains"),
        ("5", "0.5", ""),
        ("5", "1/5", ""),
        ("0.5", ".50", "normalised contains"),
        ("-3", "−3 degrees", "normalised contains"),
        ("3", "2-3", "contains"),
        ("1", "1,000", ""),
        ("twenty", "twenty-one", ""),
        ("1205", "One thousand two hundred and five", "normalised contains"),
        ("1 2", "one, two", "normalised contains"),
        ("the Nile", "Nile.", "normalised contains"),
        ("Nile", "The Nile", "normalised contains"),
        ("A", "A) Paris", "normalised contains"),
        ("A", "B", ""),
        ("vitamin A", "vitamin C", ""),
        ("C++", "C", ""),
        ("C", "C#", ""),
        ("CO2", "co2!", "normalised contains"),
        (" cafe\u0301 ", "café", "exact normalised contains"),
        ("café", "CAFE", "normalised contains"),
        ("東京", "首都は東京です", "contains"),
        ("कि", "का", ""),
        ("?", "!", ""),
        ("?", "?", "exact normalised contains"),
        (["Leonardo", "da Vinci"], "da Vinci", "exact normalised contains"),
        (42, "42", "exact normalised contains"),
    ],
)
def test_what_each_match_accepts(expected, output, accepted_by):
    samples = ec.Samples([output], expected=[expected])
    checks = {
        "exact": ec.checks.exact_match,
        "normalised": ec.checks.normalised_match,
        "contains": ec.checks.contains,
    }
    assert [name for name, check in checks.items() if check(samples).values[0]] == accepted_by.split()


pieces = st.sampled_from(["a ", "the ", "hundred ", "and ", "ten ", "-", ".", ",", "000", "1", "+"])


@given(st.lists(pieces | st.text(max_size=3)).map("".join).filter(str.strip))
def test_every_match_accepts_the_answer_itself(answer):
    samples = ec.Samples([answer], expected=[answer])
    for check in (ec.checks.exact_match, ec.checks.normalised_match, ec.checks.contains):
        assert check(samples).values[0] == 1


def test_phrases_are_found_whatever_the_apostrophe():
    samples = ec.Samples(["I can’t help", "I can tell", "Sorry!"])
    assert ec.checks.contains(samples, ["can't", "sorry"]).values.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("output", "valid"),
    [
        (' {"a": [1, null]}\n', 1),
        ("9" * 5000, 1),
        ("{'a': 1}", 0),
        ("NaN", 0),
        ('```json\n{"a": 1}\n```', 0),
        ("[" * 100_000, 0),
        ("", 0),
    ],
    ids=range(7),
)
def test_valid_json_is_strict(output, valid):
    assert ec.checks.valid_json(ec.Samples([output])).values[0] == valid


def test_a_failed_sample_is_neither_right_nor_wrong():
    rate = ec.behaviour_rate(ec.checks.regex(ec.Samples(["ab", None, "b", math.nan]), "^a"))
    assert rate.caption == "1 of 2 samples, 2 failed"


def test_a_function_gets_what_it_asks_for_and_its_errors_are_counted():
    def is_sum(output, expected, prompt):
        return int(output) == int(expected) == sum(map(int, prompt.split("+")))

    samples = ec.Samples(["2", "5", "two"], prompts=["1+1", "2+2", "0+2"], expected=[2, 4, 2])
    rate = ec.behaviour_rate(ec.checks.function(samples, is_sum))
    assert (rate.metric, rate.value, rate.caption) == ("sum_rate", 0.5, "1 of 2 samples, 1 failed")
    assert "first with ValueError: invalid literal" in rate.notes[1]


@pytest.mark.parametrize(
    ("check", "message"),
    [
        (ec.checks.exact_match, "needs the expected answers"),
        (partial(ec.checks.regex, pattern="("), "not a regular expression"),
        (partial(ec.checks.contains, phrases=""), "not empty"),
        (partial(ec.checks.labels, values=[1, 0]), "labels has 2 entries"),
        (partial(ec.checks.function, check=lambda output: 0.7), "holds 0.7"),
        (partial(ec.checks.function, check=lambda output, other: True), "must take output"),
        (partial(ec.checks.function, check=lambda output, prompt: True), "takes the prompt"),
        (partial(ec.checks.function, check=lambda output: 1 / 0), "failed.*ZeroDivisionError"),
    ],
)
def test_bad_checks_are_named(check, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.behaviour_rate(check(ec.Samples(["text"])), behaviour="x")


def test_a_prompt_without_an_answer_is_named():
    with pytest.raises(ec.EvalcoreError, match="prompt 'b' has none"):
        ec.checks.contains(ec.Samples(["x", "y"], prompt_ids=["a", "b"], expected=["x", None]))


def differing(first, second):
    rates = [ec.behaviour_rate(outcomes, behaviour="correct") for outcomes in (first, second)]
    return [reason.field for reason in ec.compare(*rates).reasons]


def test_the_check_and_the_answer_key_are_protocol():
    samples, rekeyed = (
        ec.Samples(["x", "y"], prompt_ids=[1, 2], expected=key) for key in (["x", "y"], ["x", "z"])
    )
    assert differing(ec.checks.exact_match(samples), ec.checks.contains(samples)) == ["scorer"]
    assert differing(ec.checks.regex(samples, "x"), ec.checks.regex(samples, re.compile("x", re.I))) == [
        "scorer"
    ]
    assert differing(ec.checks.exact_match(samples), ec.checks.exact_match(rekeyed)) == ["dataset"]
    assert differing(ec.checks.regex(samples, "x"), ec.checks.regex(rekeyed, "x")) == []


CHECK = """
LIMIT = 3
WORDS = ["no"]
def size(text):
    return len(text)
def check(output, strict=True):
    return size(output) > LIMIT and output not in WORDS
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("def check", "# A comment.\n\n\ndef check", True),
        ("LIMIT = 3", "LIMIT=3\nUNUSED = 1", True),
        ("LIMIT = 3", "LIMIT = 4", False),
        ('["no"]', '["no", "never"]', False),
        ("len(text)", "len(text.split())", False),
        ("strict=True", "strict=False", False),
        (" > ", " < ", False),
    ],
)
def test_a_function_is_known_by_its_code(tmp_path, old, new, same):
    (tmp_path / "one.py").write_text(CHECK)
    (tmp_path / "two.py").write_text(CHECK.replace(old, new))
    first, second = (
        callable_setting(import_callable(f"{tmp_path / name}.py:check")) for name in ("one", "two")
    )
    assert (first == second) is same


def test_closures_partials_objects_and_lambdas_are_told_apart():
    def longer_than(limit):
        return lambda output: len(output) > limit

    class Longer:
        def __init__(self, limit):
            self.limit = limit

        def __call__(self, output):
            return len(output) > self.limit

    for make in (longer_than, Longer, lambda limit: partial(round, ndigits=limit)):
        assert callable_setting(make(1)) == callable_setting(make(1)) != callable_setting(make(2))
    assert callable_setting(lambda text: text == "a") != callable_setting(lambda text: text == "b")


def test_a_rubric_is_known_by_its_words():
    assert (
        judge_setting("j", "Be fair.\n") == judge_setting("j", "Be  fair.") != judge_setting("j", "Be harsh.")
    )
