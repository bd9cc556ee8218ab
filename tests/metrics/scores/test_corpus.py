from functools import partial

import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.significance import PairedTest
from scipy import stats

import evalcore as ec
from evalcore.analysis.seeds import fold_results


def texts(*errors, count=200):
    random = np.random.default_rng(0)
    references = [random.integers(500, size=size) for size in random.integers(6, 14, count)]
    systems = [
        [np.where(random.random(len(text)) < error, 999, text) for text in references] for error in errors
    ]
    return [[" ".join(f"w{word}" for word in text) for text in side] for side in (references, *systems)]


def bleu(outputs, references):
    return sacrebleu.corpus_bleu(outputs, [references]).score


def mean(outputs, references):
    return np.mean(outputs)


def score(function, outputs, references, **options):
    return ec.corpus_score(function, outputs, references, **{"name": "bleu", "scorer": "s", **options})


@pytest.mark.parametrize("error", [0.3, 0.28, 0.22])
def test_it_agrees_with_sacrebleus_paired_test(error):
    references, *systems = texts(0.3, error)
    named = list(zip("ab", systems, strict=True))
    peer = PairedTest(named, {"": sacrebleu.BLEU()}, [references], n_samples=2000, n_ar_confidence=500)()[1][
        "BLEU"
    ]
    found = ec.compare(*(score(bleu, each, references) for each in systems))
    assert (found.baseline.value, found.candidate.value) == pytest.approx([each.score for each in peer])
    assert (found.outcome == "better") == (peer[1].p_value < 0.05)
    assert found.p_value == pytest.approx(peer[1].p_value, abs=0.08)
    assert (found.baseline.high - found.baseline.low) / 2 == pytest.approx(peer[0].ci, rel=0.25)
    by_metric = [score(sacrebleu.BLEU(), each, references) for each in systems]
    assert ec.compare(*by_metric).p_value == pytest.approx(peer[1].p_value, abs=0.03)
    assert ec.compare(by_metric[0], found.candidate).p_value == pytest.approx(peer[1].p_value, abs=0.08)


@pytest.mark.parametrize("metric", [sacrebleu.BLEU(), sacrebleu.CHRF(word_order=2)])
def test_a_sacrebleu_metric_gives_its_own_score_with_uneven_references(metric):
    references, outputs, others = texts(0.3, 0.1, count=45)
    others[::2] = [None] * 23
    lists = [list(filter(None, each)) for each in zip(references, others, strict=True)]
    found = score(metric, outputs, lists, scorer=None)
    assert found.value == pytest.approx(metric.corpus_score(outputs, [references, others]).score)
    assert str(metric.get_signature()) in found.protocol["scorer"].label


def test_samples_give_their_texts_and_conditions():
    references, *systems = texts(0.3, 0.1, count=40)
    named = {"prompt_ids": range(40), "dataset": "wmt"}

    def sampled(outputs, **conditions):
        samples = ec.Samples(outputs, prompts=map(str, range(40)), expected=references, **named, **conditions)
        return ec.corpus_score(bleu, name="bleu", scorer="s", samples=samples)

    old = sampled(systems[0], model="a", sampling={"num_beams": 1}, seed=3)
    assert (old.value, old.seed, old.dataset) == (bleu(systems[0], references), 3, "wmt")
    assert old.evidence.to_pandas().input[7] == "7"
    assert old.protocol == score(bleu, systems[0], references, **named).protocol
    assert ec.compare(old, sampled(systems[1], model="a", sampling={"num_beams": 4})).outcome == "better"
    assert ec.compare(old, sampled(systems[1], model="b", sampling={"num_beams": 4})).verdict == "confounded"


def test_a_reference_alone_or_in_a_list_is_one_dataset():
    references, *systems = texts(0.3, 0.1, count=40)
    shapes = references, [[text] for text in references]
    assert ec.compare(*map(partial(score, sacrebleu.BLEU()), systems, shapes)).outcome == "better"


@given(st.integers(0, 10**6), st.integers(8, 39))
def test_a_mean_of_few_examples_gets_the_t_test(seed, count):
    before, after = np.random.default_rng(seed).uniform(size=(2, count))
    found = ec.compare(*(score(mean, each, range(count)) for each in (before, after)))
    assert found.baseline.stderr == pytest.approx(stats.sem(before))
    assert found.p_value >= stats.ttest_rel(before, after).pvalue * 0.999


@given(st.integers(0, 10**6), st.integers(2, 300), st.booleans())
def test_the_order_of_rows_changes_nothing(seed, count, has_ids):
    random = np.random.default_rng(seed)
    (before, after), rows, order = random.normal(size=(2, count)), np.arange(count), random.permutation(count)
    baseline, same, shuffled = (
        score(mean, values[each], each, prompt_ids=each if has_ids else None)
        for values, each in [(before, rows), (after, rows), (after, order)]
    )
    assert ec.compare(baseline, shuffled).p_value == pytest.approx(
        ec.compare(baseline, same).p_value, rel=1e-3
    )
    assert ec.compare(baseline, shuffled).method.startswith("paired")


def test_a_sum_is_not_taken_for_a_mean():
    values = np.random.default_rng(0).uniform(size=1000)
    found = score(lambda outputs, _: outputs.sum(), values, range(1000))
    assert found.stderr == pytest.approx(1000 * stats.sem(values), rel=0.25)


def test_groups_are_the_units():
    values = np.random.default_rng(0).normal(size=20)
    for name in ("groups", "prompt_ids"):
        found = score(mean, values.repeat(10), range(200), **{name: np.arange(200) // 10})
        assert found.stderr == pytest.approx(stats.sem(values))


def test_a_few_changed_outputs_are_no_claim():
    before = np.zeros(2500)
    found = ec.compare(*(score(mean, each, range(2500)) for each in (before, before + (np.arange(2500) < 5))))
    assert found.p_value == pytest.approx(stats.binomtest(5, 5).pvalue)
    assert found.low < 0


def test_other_examples_or_code_are_grey_and_labels_alone_do_not_pair():
    values, labels = np.random.default_rng(0).normal(size=100), np.arange(100) % 2
    whole = score(mean, values, range(100))
    for other in (score(mean, values[:60], range(60)), score(mean, values, range(1, 101))):
        assert (ec.compare(whole, other).verdict, ec.compare(whole, other).bridge) == ("incomparable", None)
    by_code = (
        score(each, values, range(100), scorer=None) for each in (mean, lambda outputs, _: max(outputs))
    )
    assert ec.compare(*by_code).reasons[0].field == "scorer"
    assert ec.compare(
        *(score(mean, values + gain, labels, dataset="d") for gain in (0, 1))
    ).method.startswith("unpaired")


def test_seeds_are_paired_and_their_spread_counts():
    values = np.random.default_rng(0).normal(size=100)

    def seeds(*gains):
        return fold_results([score(mean, values + gain, range(100)) for gain in gains], "abc")

    assert ec.compare(seeds(0, 0.01, 0.02), seeds(0.1, 0.11, 0.12)).outcome == "better"
    assert ec.compare(seeds(0, 0.3, -0.3), seeds(0.1, 0.4, -0.2)).outcome == "inconclusive"


def test_a_function_that_needs_every_example_gets_no_test():
    found = score(lambda outputs, _: outputs[49], list(range(50)), range(50))
    assert (found.value, found.low, ec.compare(found, found).outcome) == (49, None, None)
    assert "IndexError" in found.notes[0]


@pytest.mark.parametrize(
    ("function", "outputs", "message"),
    [
        (mean, [1], "references has 2 entries, but there are 1 outputs"),
        (mean, [1, None], "outputs is missing at index 1"),
        (mean, "ab", "got one str"),
        (lambda outputs, references: 1 / 0, [1, 2], "failed on the 2 outputs of bleu: ZeroDivisionError"),
        (lambda outputs, references: {"bleu": 1}, [1, 2], "must return a finite number"),
        ("bleu", [1, 2], "takes a function first"),
        (mean, None, "needs outputs"),
        (sacrebleu.corpus_bleu, ["a", "b"], r"corpus_bleu, give a metric.*sacrebleu.BLEU\(\)"),
        (partial(sacrebleu.corpus_chrf, beta=1), ["a", "b"], "corpus_chrf, give a metric"),
        (sacrebleu.BLEU().corpus_score, ["a", "b"], "corpus_score, give a metric"),
        (sacrebleu.BLEU, ["a", "b"], "BLEU, give a metric"),
    ],
)
def test_bad_input_is_named(function, outputs, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        score(function, outputs, ["a", "b"])
