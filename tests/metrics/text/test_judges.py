import math

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

import evalcore as ec

# The right answer is first in half of the pairs, and the longer in half of each half.
ITEMS = [
    (f"Question {n}?", "right" + " indeed" * 9 * (n % 4 < 2), "wrong" + " indeed" * 9 * (n % 4 >= 2))
    for n in range(40)
]
PAIRS = {
    "prompts": [prompt for prompt, _, _ in ITEMS],
    "answers": [item[1 + n % 2] for n, item in enumerate(ITEMS)],
    "others": [item[2 - n % 2] for n, item in enumerate(ITEMS)],
    "reference": ["A", "B"] * 20,
    "dataset": "pairs",
}


def always_first(prompt, first, second):
    return "A"


def always_longer(prompt, first, second):
    return "first" if len(first) > len(second) else "second"


def fair(prompt, first, second):
    return "[[A]]" if "right" in first else "[[B]]"


def literal(prompt, first, second):
    return "A" if first.startswith("right") else "B" if second.startswith("right") else "tie"


@pytest.mark.parametrize(
    ("judge", "order", "padding", "rewording", "agreement", "kappa"),
    [
        (always_first, 1, 0, 0, 0.5, 0),
        (always_longer, 0, 1, 0, 0.5, 0),
        (fair, 0, 0, 0, 1, 1),
        (literal, 0, 0, 1, 1, 1),
    ],
)
def test_planted_judges_are_told_apart(judge, order, padding, rewording, agreement, kappa):
    findings = ec.audit_judge(judge, **PAIRS)
    assert [result.value for result in findings] == [order, padding, rewording, agreement, kappa]
    assert len(findings.disagreements) == 40 * (1 - agreement)
    assert findings.order.evidence.charts()[0].y == [order, padding, rewording]


def test_the_notes_say_which_way_a_judge_leans():
    assert "first won 80 of 80" in ec.audit_judge(always_first, **PAIRS).order.notes[0]
    assert "helped the padded answer 40 times" in ec.audit_judge(always_longer, **PAIRS).padding.notes[0]


def test_a_judge_of_single_answers_is_probed_too():
    findings = ec.audit_judge(
        lambda prompt, answer: len(answer) > 20,
        prompts=["p", "q"],
        answers=["short", "long " * 9],
        reference=["no", "No"],
        reword=str.upper,
    )
    assert (findings.order, findings.padding.value, findings.rewording.value) == (None, 0.5, 0)
    assert findings.disagreements == [("2", "yes", "no")]


def test_failed_and_unreadable_verdicts_are_counted():
    def flaky(prompt, first, second):
        if prompt == "Question 0?":
            raise TimeoutError("slow")
        return "Hard to say" if prompt == "Question 1?" else fair(prompt, first, second)

    agreement = ec.audit_judge(flaky, **PAIRS).agreement
    assert agreement.caption == "38 of 38 items, 2 failed"
    assert "5 calls of flaky raised" in agreement.notes[1]
    assert "5 verdicts could not be read" in agreement.notes[2]


def test_the_judge_its_rubric_and_its_rewording_are_protocol():
    def differing(judge=fair, **options):
        pairs = zip(ec.audit_judge(fair, **PAIRS), ec.audit_judge(judge, **PAIRS, **options), strict=True)
        return [[reason.field for reason in ec.compare(*pair).reasons] for pair in pairs]

    assert differing() == [[]] * 5
    assert differing(literal) == differing(rubric="Prefer the truth.") == [["scorer"]] * 5
    assert differing(reword=str.upper) == [[], [], ["scorer"], [], []]


def test_verdicts_of_an_unnamed_judge_are_unverified():
    first, second = (ec.audit_verdicts(["A", "B"], swapped=["B", "B"], ids=[1, 2]).order for _ in range(2))
    assert ec.compare(first, second).verdict == "unverified"


def test_a_swapped_verdict_names_the_position_shown():
    findings = ec.audit_verdicts(["A", "b", "Tie", 1, "A"], swapped=["B", "Answer A", "draw", 2.0, "tie"])
    assert findings.order.caption == "1 of 5 items"


@given(st.lists(st.tuples(st.sampled_from("xyz"), st.sampled_from("xyz")), min_size=2, max_size=30))
def test_kappa_equals_scikit_learns(pairs):
    verdicts, reference = zip(*pairs, strict=True)
    assume(len({*verdicts, *reference}) > 1)
    kappa = ec.audit_verdicts(verdicts, reference=reference).kappa
    assert kappa.value == pytest.approx(cohen_kappa_score(verdicts, reference), abs=1e-12)


def test_kappas_error_is_the_jackknife_over_groups():
    random = np.random.default_rng(0)
    reference, groups = random.integers(3, size=60), np.arange(60) // 4
    verdicts = np.where(random.random(60) < 0.6, reference, random.integers(3, size=60))
    without = [cohen_kappa_score(verdicts[groups != left], reference[groups != left]) for left in range(15)]
    kappa = ec.audit_verdicts(verdicts, reference=reference, groups=groups).kappa
    assert kappa.stderr == pytest.approx(math.sqrt(14 * np.var(without)))


def test_kappa_of_one_label_is_undefined_and_says_so():
    kappa = ec.audit_verdicts(["yes"] * 3, reference=[True] * 3).kappa
    assert math.isnan(kappa.value)
    assert "undefined" in kappa.notes[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ec.audit_verdicts(["A"]), "alone tell nothing"),
        (lambda: ec.audit_verdicts(["A", "B"], reference=["A", "A"], ids=[7, 7]), "the id '7' has 2"),
        (lambda: ec.audit_verdicts(["A"], swapped=["A", "B"]), "swapped has 2 entries"),
        (
            lambda: ec.audit_verdicts(["A", "B"], swapped=["A", "0"]),
            "swapped, item 2: '0' is not A, B or tie",
        ),
        (lambda: ec.audit_verdicts(["A", None], reference=[None, "A"]), "No item has both"),
        (lambda: ec.audit_judge(lambda prompt: "A", **PAIRS), "must take prompt, first, second"),
        (lambda: ec.audit_judge(lambda *shown: 1 / 0, **PAIRS), "no verdict.*ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        call()
