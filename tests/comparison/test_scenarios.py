"""Pairs that must be grey, with their causes, and pairs that must not."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import evalcore as ec
from evalcore.protocol import Scheme, Setting, fingerprint

from support.measured import TEXTS, classifier, images, language, rate, under, without

BACKWARDS = range(11, -1, -1)


def ppl(model=0, **options):
    return ec.perplexity(language(model, **options))


def bpb(model=0, **options):
    return ec.bits_per_byte(language(model, texts=True, **options))


def top(model=0, k=1, **options):
    return ec.top_k_accuracy(classifier(model, **options), k=k)


def fid(model=0, **options):
    return ec.fid(**images(model, **options))


def named(label, content):
    return Setting(label, (fingerprint(Scheme.CONTENT, content),))


def window(size, *, cut):
    uncut = () if cut else (fingerprint(Scheme.UNCUT, "whole"),)
    return Setting(f"window {size}", (*uncut, fingerprint(Scheme.SETTINGS, size)))


def stored_bare(result):
    return replace(result, evidence=None)


def in_batches(model):
    parts = [language(model, rows=range(start, start + 4), pad=start) for start in (8, 0, 4)]
    return ec.perplexity(ec.Predictions.concat(parts))


def ending_unscored(**options):
    """The documents of `language`, of which `scored` leaves out the tenth token."""
    tokens = np.array([row[:10] for row in ppl().evidence.table()["tokens"].to_pylist()])
    scored = np.tile(np.arange(10) < 9, (12, 1))
    options |= {"shift": True, "tokenizer": "tokenizer-0", "context": "full", "dataset": "val"}
    return ec.perplexity(ec.Predictions.from_logits(np.zeros((12, 10, 40)), tokens, scored=scored, **options))


INCOMPARABLE = {
    "another tokenizer": (lambda: (ppl(), ppl(1, split=1)), "tokenizer"),
    "another tokenizer, with texts": (lambda: (ppl(texts=True), ppl(1, split=1, texts=True)), "tokenizer"),
    "another tokenizer, with no dataset name": (
        lambda: (ppl(dataset=None), ppl(1, split=1, dataset=None)),
        "tokenizer",
    ),
    "same text, other tokens, one tokenizer name": (
        lambda: (ppl(texts=True), ppl(1, split=1, texts=True, tokenizer="tokenizer-0")),
        "tokenizer",
    ),
    "same text, other tokens, no tokenizer name": (
        lambda: (ppl(texts=True, tokenizer=None), ppl(1, split=1, texts=True, tokenizer=None)),
        "tokenizer",
    ),
    "two files called tokenizer.json": (
        lambda: (
            ppl(tokenizer=named("tokenizer.json", 1)),
            ppl(1, split=1, tokenizer=named("tokenizer.json", 2)),
        ),
        "tokenizer",
    ),
    "token accuracy under another tokenizer": (
        lambda: (ec.top_k_accuracy(language()), ec.top_k_accuracy(language(1, split=1))),
        "tokenizer",
    ),
    "prompts left unscored": (lambda: (ppl(), ppl(1, skip=4)), "masking"),
    "prompts hidden by -100": (lambda: (ppl(), ppl(1, hide=4)), "masking"),
    "prompts hidden by -100, with texts": (lambda: (ppl(texts=True), ppl(1, hide=4, texts=True)), "masking"),
    "endings left unscored by -100": (lambda: (ppl(), ppl(1, cut=9)), "masking"),
    "truncated documents, with their texts": (
        lambda: (ppl(texts=True), ppl(1, cut=9, texts=True)),
        "masking",
    ),
    "truncated documents, with ids": (lambda: (ppl(ids=True), ppl(1, cut=9, ids=True)), "masking"),
    "padding scored by mistake": (lambda: (ppl(), ppl(1, score_padding=True)), "masking"),
    "other documents, truncated": (lambda: (ppl(), ppl(1, corpus=1, cut=9)), "dataset"),
    "another window": (
        lambda: (ppl(context=window(1024, cut=True)), ppl(context=window(128, cut=True))),
        "context",
    ),
    "a window that cuts against one that does not": (
        lambda: (ppl(context=window(1024, cut=False)), ppl(context=window(16, cut=True))),
        "context",
    ),
    "equal tokens never prove the context": (lambda: (ppl(), ppl(1, context="with BOS")), "context"),
    "bits per byte under another window": (lambda: (bpb(), bpb(1, split=1, context="128")), "context"),
    "fewer of the same documents": (lambda: (ppl(), ppl(1, rows=range(6))), "sample_count"),
    "more of the same documents": (lambda: (ppl(rows=range(6)), ppl(1)), "sample_count"),
    "fewer documents, without evidence": (
        lambda: (stored_bare(ppl()), stored_bare(ppl(1, rows=range(6)))),
        "dataset sample_count",
    ),
    "other documents under one name": (lambda: (ppl(), ppl(1, corpus=1)), "dataset"),
    "other documents behind -100": (lambda: (ppl(hide=4), ppl(1, corpus=1, hide=4)), "dataset"),
    "other documents, already shifted": (lambda: (ppl(), ppl(1, corpus=1, shift=False)), "dataset"),
    "other documents, and fewer": (lambda: (ppl(), ppl(1, corpus=1, rows=range(6))), "dataset"),
    "documents that partly overlap": (lambda: (ppl(rows=range(8)), ppl(1, rows=range(4, 12))), "dataset"),
    "other texts in bits per byte": (lambda: (bpb(), bpb(1, corpus=1)), "dataset"),
    "another tokenizer and window": (lambda: (ppl(), ppl(1, split=1, context="128")), "tokenizer context"),
    "a classifier on fewer examples": (lambda: (top(), top(1, rows=range(100))), "sample_count"),
    "a classifier on fewer examples without ids": (
        lambda: (top(ids=None), top(1, rows=range(100), ids=None)),
        "sample_count",
    ),
    "a classifier on other ids": (lambda: (top(), top(1, rows=range(200, 400))), "dataset"),
    "the same ids with other labels": (lambda: (top(), top(1, labelling=1)), "dataset"),
    "one name, other class counts": (lambda: (top(ids=None), top(1, ids=None, labelling=1)), "dataset"),
    "the same labels under another name": (
        lambda: (top(ids=None), top(1, ids=None, dataset="pets")),
        "dataset",
    ),
    "another label set": (lambda: (top(), top(1, classes=7)), "scorer"),
    "another k": (lambda: (top(), top(1, k=2)), "scorer"),
    "fewer samples a prompt": (lambda: (rate(), rate(1, samples=3)), "sample_count"),
    "fewer prompts": (lambda: (rate(), rate(1, rows=range(20))), "sample_count"),
    "other prompts": (lambda: (rate(), rate(1, rows=range(40, 80))), "dataset"),
    "row numbers of another dataset": (
        lambda: (rate(ids="{}"), rate(1, ids="{}", dataset="katas")),
        "dataset",
    ),
    "another grader": (lambda: (rate(scorer="exact"), rate(1, scorer="judge")), "scorer"),
    "fewer generated images": (lambda: (fid(), fid(1, count=60)), "sample_count"),
    "KID at another size": (lambda: (ec.kid(**images()), ec.kid(**images(1, count=60))), "sample_count"),
    "another extractor": (lambda: (fid(), fid(1, extractor="other")), "extractor"),
    "other preprocessing": (
        lambda: (fid(preprocessing="bicubic"), fid(1, preprocessing="nearest")),
        "preprocessing",
    ),
    "another reference": (lambda: (fid(), fid(1, reference=1)), "reference"),
    "a protocol comes before two conditions": (
        lambda: (under(rate(), model="a", prompt="x"), under(rate(samples=3), model="b", prompt="y")),
        "sample_count",
    ),
    "a difference comes before an unknown": (
        lambda: (ppl(context=None), ppl(1, skip=4, context=None)),
        "masking",
    ),
}

CONFOUNDED = {
    "model and prompt": ({"model": "a", "prompt": "x"}, {"model": "b", "prompt": "y"}, "model prompt"),
    "prompt and sampling": (
        {"prompt": "x", "sampling": 1},
        {"prompt": "y", "sampling": 0.5},
        "prompt sampling",
    ),
    "step and retrieval": ({"step": 1, "retrieval": "a"}, {"step": 2, "retrieval": "b"}, "model retrieval"),
    "two changes come before an unknown": (
        {"model": "a", "prompt": "x"},
        {"model": "b", "prompt": "y", "sampling": 1},
        "model prompt",
    ),
}

UNVERIFIED = {
    "no context on either": (lambda: (ppl(context=None), ppl(1, context=None)), "context"),
    "no context on one": (lambda: (ppl(), ppl(1, context=None)), "context"),
    "no extractor": (lambda: (fid(extractor=None), fid(1, extractor=None)), "extractor preprocessing"),
    "no sample count": (lambda: (fid(), without(fid(1), "sample_count")), "sample_count"),
    "a prompt on one side": (lambda: (rate(), under(rate(1), prompt="Be brief.")), "prompt"),
    "a model on one side": (lambda: (under(ppl(), model="a"), ppl(1)), "model"),
}

COMPARABLE = {
    "a result and itself": lambda: (ppl(), ppl()),
    "another model": lambda: (under(ppl(), model="a"), under(ppl(1), model="b")),
    "another checkpoint": lambda: (under(ppl(), model="a", step=1), under(ppl(1), model="a", step=2)),
    "another model at another step": lambda: (
        under(ppl(), model="a", step=1),
        under(ppl(1), model="b", step=2),
    ),
    "more padding": lambda: (ppl(), ppl(1, pad=9)),
    "documents in another order": lambda: (ppl(), ppl(1, rows=BACKWARDS)),
    "targets that come already shifted": lambda: (ppl(), ppl(1, shift=False)),
    "other batches": lambda: (ppl(), in_batches(1)),
    "another name for the dataset": lambda: (ppl(), ppl(1, dataset="validation")),
    "no name for the dataset": lambda: (ppl(), ppl(1, dataset=None)),
    "another name for the tokenizer": lambda: (ppl(), ppl(1, tokenizer="distilled")),
    "equal tokens and no tokenizer": lambda: (ppl(tokenizer=None), ppl(1, tokenizer=None)),
    "a tokenizer that only gained a token": lambda: (
        ppl(tokenizer=named("a", 1)),
        ppl(1, tokenizer=named("a", 2)),
    ),
    "texts on one side": lambda: (ppl(), ppl(1, texts=True)),
    "ids on one side": lambda: (ppl(), ppl(1, ids=True)),
    "groups on one side": lambda: (ppl(), ppl(1, groups=[row // 2 for row in range(12)])),
    "the same masking": lambda: (ppl(skip=4), ppl(1, skip=4)),
    "the same masking by -100": lambda: (ppl(hide=4), ppl(1, hide=4)),
    "one masking, written in two ways": lambda: (ppl(skip=4), ppl(1, hide=4)),
    "one masked ending, written in two ways": lambda: (ending_unscored(), ppl(1, cut=9)),
    "one masked ending, written in two ways, with texts": lambda: (
        ending_unscored(texts=[f"{text} (0)" for text in TEXTS]),
        ppl(1, cut=9, texts=True),
    ),
    "windows that cut nothing": lambda: (
        ppl(context=window(1024, cut=False)),
        ppl(1, context=window(64, cut=False)),
    ),
    "context keys in another order": lambda: (
        ppl(context={"window": 8, "stride": 4}),
        ppl(1, context={"stride": 4.0, "window": 8}),
    ),
    "bits per byte across tokenizers": lambda: (bpb(), bpb(1, split=1)),
    "word perplexity across tokenizers": lambda: tuple(
        ec.word_perplexity(language(split, split=split, texts=True)) for split in (0, 1)
    ),
    "perplexity ignores sampling": lambda: (
        under(ppl(), model="a", sampling=1),
        under(ppl(1), model="b", sampling=2),
    ),
    "perplexity ignores a one-sided prompt": lambda: (ppl(), under(ppl(1), prompt="x")),
    "results without evidence": lambda: (stored_bare(ppl()), stored_bare(ppl(1))),
    "two classifiers": lambda: (top(), top(1)),
    "examples shuffled": lambda: (top(), top(1, rows=range(199, -1, -1))),
    "the same ids under another name": lambda: (top(), top(1, dataset="digits-copy")),
    "no ids, one name": lambda: (top(ids=None), top(1, ids=None)),
    "ids on one classifier": lambda: (top(), top(1, ids=None)),
    "a classifier needs no tokenizer": lambda: (ec.perplexity(classifier()), ec.perplexity(classifier(1))),
    "2CWC": lambda: (ec.two_cwc(classifier()), ec.two_cwc(classifier(1))),
    "only the prompt": lambda: (under(rate(), model="a", prompt="x"), under(rate(1), model="a", prompt="y")),
    "only the sampling": lambda: (
        under(rate(), sampling={"top_p": 1}),
        under(rate(1), sampling={"top_p": 0.9}),
    ),
    "only the retrieval": lambda: (under(rate(), retrieval="bm25"), under(rate(1), retrieval="dense")),
    "a seed is no condition": lambda: (under(rate(), model="a", seed=1), under(rate(1), model="b", seed=2)),
    "a seed among the sampling settings": lambda: (
        under(rate(), model="a", sampling={"top_p": 1, "seed": 1}),
        under(rate(1), model="b", sampling={"top_p": 1.0, "seed": 2}),
    ),
    "one model's weights under two names": lambda: (
        under(rate(), model=named("a", 1), prompt="x"),
        under(rate(1), model=named("copy of a", 1), prompt="y"),
    ),
    "a model named by its path": lambda: (
        under(rate(), model=Path("runs/a"), prompt="x"),
        under(rate(1), model="runs/a", prompt="y"),
    ),
    "prompts shuffled": lambda: (rate(), rate(1, rows=range(39, -1, -1))),
    "row numbers under one name": lambda: (rate(ids="{}"), rate(1, ids="{}")),
    "two generators": lambda: (fid(), fid(1)),
    "the reference in another order": lambda: (fid(), fid(1, order=-1)),
    "one reference under two names": lambda: (fid(), ec.fid(**images(1), dataset="photos")),
    "FID ignores retrieval": lambda: (
        under(fid(), model="a", retrieval=1),
        under(fid(1), model="b", retrieval=2),
    ),
    "Vendi needs no reference": lambda: tuple(ec.vendi(images(i, reference=i)["generated"]) for i in (0, 1)),
    "precision": lambda: (ec.prdc(**images()).precision, ec.prdc(**images(1)).precision),
}


def assert_judged(baseline, candidate, verdict, fields):
    for comparison in (ec.compare(baseline, candidate), ec.compare(candidate, baseline)):
        assert (comparison.verdict, [reason.field for reason in comparison.reasons]) == (
            verdict,
            fields.split(),
        )
        assert all(reason.baseline != reason.value or reason.value is None for reason in comparison.reasons)
        assert (comparison.delta is None) == (verdict in ("incomparable", "confounded"))
        assert (comparison.outcome is None) == bool(comparison.remedy) == (verdict != "comparable")


@pytest.mark.parametrize("name", INCOMPARABLE)
def test_incomparable(name):
    make, fields = INCOMPARABLE[name]
    assert_judged(*make(), "incomparable", fields)


@pytest.mark.parametrize("name", CONFOUNDED)
def test_confounded(name):
    before, after, fields = CONFOUNDED[name]
    assert_judged(under(rate(), **before), under(rate(1), **after), "confounded", fields)


@pytest.mark.parametrize("name", UNVERIFIED)
def test_unverified(name):
    make, fields = UNVERIFIED[name]
    assert_judged(*make(), "unverified", fields)


@pytest.mark.parametrize("name", COMPARABLE)
def test_comparable(name):
    assert_judged(*COMPARABLE[name](), "comparable", "")


def test_without_a_baseline_the_value_stands_alone():
    comparison = ec.compare(None, ppl())
    assert (comparison.verdict, comparison.delta, comparison.reasons) == ("no_baseline", None, [])


def test_only_results_can_be_compared():
    with pytest.raises(ec.EvalcoreError, match="two Results, but got float"):
        ec.compare(3.2, ppl())


def test_a_declared_field_is_marked():
    assert "Declared, not measured: dataset." in ec.compare(top(ids=None), top(1, ids=None)).notes


def test_equal_token_windows_across_tokenizers_carry_a_note():
    cut, uncut = window(8, cut=True), window(64, cut=False)
    assert "another tokenizer" in str(ec.compare(bpb(context=cut), bpb(1, split=1, context=cut)).notes)
    assert "window" not in str(ec.compare(bpb(context=uncut), bpb(1, split=1, context=uncut)).notes)


@pytest.mark.parametrize("how", [{"shift": False}, {"hide": 4}])
def test_tokens_that_one_side_did_not_see_are_not_another_tokenizer(how):
    skip = how.get("hide", 0)
    assert ec.compare(ppl(context="512", skip=skip), ppl(1, context="512", **how)).notes == []


def test_whole_documents_need_no_note_on_windows():
    assert "window" not in str(ec.compare(bpb(), bpb(1, split=1)).notes)


def test_maskings_of_one_label_are_told_apart_by_their_counts():
    (reason,) = ec.compare(ppl(), ppl(1, cut=9)).reasons
    assert (reason.baseline, reason.value) == ("all tokens, 240 scored", "all tokens, 96 scored")


def test_the_remedy_names_what_to_run():
    comparison = ec.compare(fid(), fid(1, extractor="other"))
    assert comparison.bridge is None
    assert comparison.remedy == "Measure this again with the baseline's extractor (toy)."


def test_the_remedy_for_an_unknown_field_is_a_command():
    remedy = ec.compare(without(rate(), "sample_count"), under(rate(1), prompt="x")).remedy
    assert "evalcore declare RUN --sample-count … --prompt …" in remedy


def test_examples_known_only_by_their_numbers_carry_a_note():
    (note,) = ec.compare(rate(ids="{}", dataset=None), rate(1, ids="{}", dataset=None)).notes
    assert note.startswith("Only their numbers")
    assert ec.compare(rate(ids="{}"), rate(1, ids="{}")).notes == []


def test_a_classifier_without_ids_is_told_what_it_loses():
    assert "not paired" in ec.compare(top(ids=None), top(1, ids=None)).notes[-1]
    assert ec.compare(top(), top(1)).notes == []
