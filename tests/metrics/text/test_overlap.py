import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evalcore as ec


def prose(count, seed, length=30):
    rows = np.random.default_rng(seed).integers(5000, size=(count, length))
    return [" ".join(f"w{word}" for word in row) for row in rows.tolist()]


def kinds(findings):
    return {(pair.test_id, pair.train_id): pair.kind for pair in findings.pairs}


def test_planted_overlaps_are_told_apart():
    texts = prose(20, seed=0)
    edited = texts[2].split()
    edited[10] = edited[20] = "changed"
    planted = [
        ("copy", f" {texts[0]}\r\n", None),
        ("shouted", texts[1].upper() + "!", None),
        ("edited", " ".join(edited), None),
        ("quoted", f"{prose(1, 1, 400)[0]} {texts[3]} and so on", None),
        ("same book", "another chapter", "book 4"),
        ("a third", " ".join(texts[5].split()[:10]), None),
    ]
    noise = [(f"n{row}", text, f"site {row}") for row, text in enumerate(prose(6000, seed=2))]
    findings = ec.overlap(
        test=[(row, text, f"book {row}") for row, text in enumerate(texts)],
        train=iter(noise[:4000] + planted + noise[4000:]),
    )
    assert kinds(findings) == {
        ("0", "copy"): "exact",
        ("1", "shouted"): "near",
        ("2", "edited"): "near",
        ("3", "quoted"): "near",
        ("4", "same book"): "source",
    }
    assert [result.value for result in findings] == [5 / 20, 1 / 20, 3 / 20, 1 / 20]
    assert findings.pairs[2].similarity == 22 / 28
    assert findings.any.details["training_examples"] == 6006


texts = st.lists(st.sampled_from("abc"), max_size=16).map(" ".join)
sets = st.lists(texts, min_size=1, max_size=8).filter(any)


@given(sets, sets, st.integers(1, 4))
def test_it_finds_what_comparing_every_pair_finds(test, train, n):
    def grams(text):
        words = text.split()
        return [tuple(words[start : start + n]) for start in range(len(words) - n + 1)]

    def similarity(own, other):
        size = max(len(set(grams(own))), min(len(grams(other)), 10), 1)
        return 1 if own and own == other else len(set(grams(own)) & set(grams(other))) / size

    expected = {
        (str(row), str(column)): similarity(own, other)
        for row, own in enumerate(test, start=1)
        for column, other in enumerate(train, start=1)
        if similarity(own, other) >= 0.6
    }
    found = ec.overlap(test=test, train=train, n=n).pairs
    assert {(pair.test_id, pair.train_id): pair.similarity for pair in found} == expected


def test_a_shared_template_is_no_overlap():
    template = prose(1, seed=0, length=60)[0]
    test, train = ([f"{template} {text}" for text in prose(40, seed, length=12)] for seed in (1, 2))
    assert kinds(ec.overlap(test=test, train=[*train, test[0] + " again"])) == {("1", "41"): "near"}


def test_a_short_phrase_inside_a_long_text_is_no_duplicate():
    assert ec.overlap(test=["what is it"], train=[f"what is it {prose(1, 0)[0]}"]).any.value == 0


def test_text_without_spaces_or_words_is_matched():
    findings = ec.overlap(
        test=["今日は天気がとても良いので散歩します", "?!", ""],
        train=["今日は天気がとても良いので散歩しました", "?!", ""],
    )
    assert kinds(findings) == {("1", "1"): "near", ("2", "2"): "exact"}


def test_every_match_is_counted_and_the_first_ten_are_listed():
    findings = ec.overlap(test=["again", "again"], train=["again"] * 500)
    assert findings.exact.evidence.table()["duplicates"].to_pylist() == [500, 500]
    assert [pair.train_id for pair in findings.pairs] == [str(row) for row in range(1, 11)] * 2


def test_memory_does_not_grow_with_the_training_set():
    text, peaks = prose(1, seed=0, length=200)[0], []
    for rows in (1000, 3000):
        tracemalloc.start()
        ec.overlap(test=prose(5, seed=1), train=(f"{row} {text}" for row in range(rows)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_cleaned_training_set_compares_and_another_threshold_does_not():
    test = prose(30, seed=0)
    dirty, clean = ec.overlap(test=test, train=test[:12]), ec.overlap(test=test, train=[{"text": "new"}])
    assert ec.compare(dirty.any, clean.any).outcome == "better"
    stricter = ec.overlap(test=test, train=test[:12], threshold=0.9)
    assert ec.compare(dirty.near, stricter.near).verdict == "incomparable"
    assert ec.compare(dirty.exact, stricter.exact).verdict == "comparable"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test": []}, "test set has no examples"),
        ({"test": [" "]}, "test set has no examples"),
        ({"train": [""]}, "training set has no examples"),
        ({"train": []}, "training set has no examples"),
        ({"train": "train.txt"}, "one entry an example"),
        ({"train": pd.DataFrame({"text": ["a"]})}, "got one DataFrame"),
        ({"train": ["a", None]}, "Example 2 of train"),
        ({"test": [(1, "a"), (1, "b")]}, "must be unique"),
        ({"threshold": 0}, "threshold must be"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.overlap(**{"test": ["a"], "train": ["a"], **options})
