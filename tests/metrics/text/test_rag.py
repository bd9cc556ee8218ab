import pytest

import evalcore as ec

PASSAGES = {
    "p1": "The ferry leaves on Thursday.",
    "p2": "The cat is called Pebble.",
    "p3": "Soup is at noon.",
}
#        output      expected    retrieved     gold  cited
CASES = {
    "sound": ("Thursday", "Thursday", ["p1", "p2"], "p1", ["p1"]),
    "not retrieved": ("Tom", "Pebble", ["p3"], "p2", ["p3"]),
    "misread": ("dawn", "noon", ["p3"], "p3", ["p3"]),
    "miscited": ("Pebble", "Pebble", ["p2", "p3"], "p2", ["p2", "p3"]),
    "uncited": ("noon", "noon", ["p3"], "p3", []),
}
OUTPUTS, EXPECTED, RETRIEVED, GOLD, CITED = zip(*CASES.values(), strict=True)


def answers(outputs=OUTPUTS, **options):
    samples = ec.Samples(outputs, prompt_ids=list(CASES), expected=EXPECTED, dataset="handbook", **options)
    return ec.checks.exact_match(samples)


def mentions(source, answer):
    return answer in source


def test_three_rates_and_a_stage_for_each_failure():
    findings = ec.rag(answers(), retrieved=RETRIEVED, gold=GOLD, cited=CITED)
    assert [result.value for result in findings] == [4 / 5, 3 / 5, 3 / 5]
    assert findings.supported.caption == "3 of 5 citations, 1 answer with none"
    assert findings.failures == {"retrieval": 1, "generation": 1, "citation": 2}
    stages = findings.correct.evidence.table()["failures"].to_pylist()
    assert stages == [[None], ["retrieval"], ["generation"], ["citation"], ["citation"]]
    assert findings.correct.evidence.charts()[0].y == [1, 1, 1, 2]


def test_without_citations_a_right_answer_is_a_success_even_unaided():
    findings = ec.rag([1, 1], retrieved=[[7], []], gold=[7.0, 8])
    assert ([result.value for result in findings], sum(findings.failures.values())) == ([0.5, 1], 0)
    assert "not retrieved: 1 answer" in findings.correct.notes[1]


def test_a_function_judges_citations_and_retrieval_without_gold_ids():
    findings = ec.rag(answers(), retrieved=RETRIEVED, cited=CITED, supports=mentions, passages=PASSAGES)
    assert (findings.retrieved.value, findings.supported.value) == (4 / 5, 2 / 5)
    assert findings.supported.protocol["scorer"].label == "mentions"


def test_an_invented_source_supports_nothing():
    cited = [["p9"]] * 5
    findings = ec.rag(
        answers(), retrieved=RETRIEVED, gold=GOLD, cited=cited, supports=mentions, passages=PASSAGES
    )
    assert findings.supported.value == 0


def test_labels_stand_in_for_ids():
    findings = ec.rag([1, 1, 0], retrieved=[True, True, False], supports=[[1, 0], True, [None]])
    assert (findings.retrieved.value, findings.supported.caption) == (2 / 3, "2 of 3 citations, 1 not judged")
    assert findings.failures == {"retrieval": 1, "generation": 0, "citation": 1}


def test_a_question_may_need_every_gold_passage():
    one, every = (
        ec.rag([1], retrieved=[["a"]], gold=[["a", "b"]], all_gold=needed) for needed in (False, True)
    )
    assert (one.retrieved.value, every.retrieved.value) == (1, 0)


def test_a_failed_answer_is_reported_and_blamed_on_no_stage():
    findings = ec.rag(answers([None, *OUTPUTS[1:]]), retrieved=RETRIEVED, gold=GOLD)
    assert findings.correct.caption == "2 of 4 samples, 1 failed"
    assert "1 could not be attributed" in findings.correct.notes[0]


def test_another_retriever_compares_and_another_gold_key_does_not():
    baseline = ec.rag(answers(retrieval="bm25"), retrieved=RETRIEVED, gold=GOLD, cited=CITED)
    dense = ec.rag(answers(retrieval="dense"), retrieved=GOLD, gold=GOLD, cited=GOLD)
    rekeyed = ec.rag(answers(retrieval="bm25"), retrieved=RETRIEVED, gold=GOLD[::-1], cited=CITED)
    assert [ec.compare(*pair).verdict for pair in zip(baseline, dense, strict=True)] == ["comparable"] * 3
    verdicts = [ec.compare(*pair).verdict for pair in zip(baseline, rekeyed, strict=True)]
    assert verdicts == ["incomparable", "comparable", "incomparable"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrieved": [["a"]]}, "Without gold ids"),
        ({"retrieved": [["a"], ["b"]], "gold": ["a"]}, "retrieved has 2 entries"),
        ({"retrieved": [["a"]], "gold": [[]]}, "names no passage"),
        ({"retrieved": [True], "cited": [["a"]]}, "To judge citations"),
        ({"retrieved": [True], "cited": [["a"]], "supports": [[1, 1]]}, "has 2 for 1"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.rag([1], **options)
