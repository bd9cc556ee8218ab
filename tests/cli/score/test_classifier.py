"""`evalcore score classifier` on files as people save them."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.metrics import accuracy_score, log_loss

import evalcore as ec
from evalcore.inputs.class_scores import read_class_scores

NAMES = np.array(["cat", "dog", "emu"])
LOGITS = np.random.default_rng(0).normal(size=(30, 3))
PROBS, TARGETS = special.softmax(LOGITS, 1), np.arange(30) % 3
PERPLEXITY = math.exp(log_loss(TARGETS, PROBS))


def frame(labels=NAMES[TARGETS], scores=PROBS, columns=NAMES, **others):
    return pd.DataFrame({"label": labels, **dict(zip(columns, scores.T, strict=True)), **others})


def perplexity_of(path, **options):
    saved = read_class_scores(path, **options)
    make = ec.Predictions.from_logits if saved.are_logits else ec.Predictions.from_probs
    return ec.perplexity(make(saved.scores, saved.labels, labels=saved.classes)).value


@pytest.fixture
def score(cli, tracking_uri, tmp_path):
    def run(table, *arguments, name="pets.csv"):
        table.to_csv(tmp_path / name, index=False)
        done = cli(
            "score", "classifier", tmp_path / name, *arguments, "--json", "--tracking-uri", tracking_uri
        )
        assert done.exit_code == 0, done.output
        logged = json.loads(done.stdout)
        return {(result["dataset"], result["metric"]): result["value"] for result in logged["results"]}

    return run


def test_the_command_logs_every_metric(score):
    values = score(
        frame(), "--dataset", "pets", "--per-class", "--choose", "cat", "--choose", "dog", "--choose-top", 2
    )
    assert [metric for dataset, metric in values if dataset == "pets"] == [
        *("top_1_accuracy", "balanced_accuracy", "perplexity", "two_cwc", "calibration_error"),
        *("selection_precision", "selection_yield"),
    ]
    assert values["pets", "perplexity"] == pytest.approx(PERPLEXITY)
    assert values["pets", "top_1_accuracy"] == pytest.approx(accuracy_score(TARGETS, PROBS.argmax(1)))
    assert values["pets", "selection_yield"] == pytest.approx((PROBS.argmin(1) == 2).mean())
    assert values["pets/emu", "class_recall"] == pytest.approx((PROBS[2::3].argmax(1) == 2).mean())


def test_two_files_pair_by_id_in_any_order_of_rows_and_columns(score, cli, tracking_uri):
    first = frame(id=range(30))
    score(first, name="a.csv")
    score(first.iloc[::-1, ::-1], name="b.csv")
    cells = json.loads(cli("compare", "a", "b", "--format", "json", "--tracking-uri", tracking_uri).stdout)[
        "cells"
    ]
    assert {cell["verdict"] for cell in cells} == {"comparable"}
    (cell,) = (cell for cell in cells if cell["metric"] == "perplexity")
    assert (cell["delta"], cell["low"], cell["high"]) == pytest.approx((0, 0, 0))


def test_a_true_label_of_probability_zero_is_logged_as_infinite(score):
    values = score(frame(["cat", "dog"], np.array([[0, 1, 0], [0.2, 0.8, 0]])))
    assert values["unnamed", "perplexity"] == "Infinity"


LAYOUTS = {
    "prefixed": frame(columns=[f"p_{name}" for name in NAMES]),
    "suffixed": frame(columns=[f"{name} prob" for name in NAMES]),
    "bracketed": frame(columns=[f"P({name})" for name in NAMES]),
    "numbered": frame(TARGETS, columns=["p0", "p1", "p2"]),
    "only numbers": frame(TARGETS, columns=["0", "1", "2"]),
    "labels that number the columns": frame(TARGETS),
    "float labels": frame(TARGETS * 1.0, columns=["class_0", "class_1", "class_2"]),
    "logits by name": frame(scores=LOGITS, columns=[f"logit_{name}" for name in NAMES]),
    "other case": frame(columns=["Cat", "DOG", " emu"]),
    "other columns": frame(text="a pet", predicted=1, confidence=0.5, seconds=0.25, note="seen"),
    "other columns beside a family": frame(columns=[f"prob_{name}" for name in NAMES], age=3, score_total=1),
    "a class without examples": frame(fox=0.0),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_usual_layout_gives_the_same_value(tmp_path, layout):
    LAYOUTS[layout].to_csv(tmp_path / "pets.csv")
    assert perplexity_of(tmp_path / "pets.csv") == pytest.approx(PERPLEXITY)


def test_classes_are_spelt_as_their_labels_are(tmp_path):
    LAYOUTS["other case"].to_csv(tmp_path / "pets.csv")
    assert read_class_scores(tmp_path / "pets.csv").classes == ["cat", "dog", "emu"]


def test_a_class_without_examples_keeps_its_probability(tmp_path):
    frame(NAMES[TARGETS % 2]).to_csv(tmp_path / "pets.csv")
    expected = math.exp(log_loss(TARGETS % 2, PROBS, labels=range(3)))
    assert perplexity_of(tmp_path / "pets.csv") == pytest.approx(expected)


@pytest.mark.parametrize(
    "names", [["C", "C++", "C#"], ["-1", "0", "1"], ["text", "id", "index"], ["p1", "p_x", "y"]]
)
def test_awkward_class_names(tmp_path, names):
    frame(np.array(names)[TARGETS], columns=names).to_csv(tmp_path / "pets.csv", index=False)
    assert perplexity_of(tmp_path / "pets.csv") == pytest.approx(PERPLEXITY)


@pytest.mark.parametrize(
    ("labels", "column", "likelihood"),
    [
        ([1, 0], "probability", 0.9 * 0.8),
        ([True, False], "score", 0.9 * 0.8),
        (["spam", "ham"], "p_spam", 0.9 * 0.8),
        ([1, 0], "p0", 0.1 * 0.2),
    ],
)
def test_a_binary_classifier_needs_only_one_column(tmp_path, labels, column, likelihood):
    pd.DataFrame({"label": labels, column: [0.9, 0.2]}).to_csv(tmp_path / "mail.csv", index=False)
    assert perplexity_of(tmp_path / "mail.csv") == pytest.approx(likelihood**-0.5)


def test_rounded_probabilities_are_scaled_to_one(tmp_path):
    (tmp_path / "pets.csv").write_text("label,cat,dog,emu\ncat,0.33,0.33,0.33\n")
    assert perplexity_of(tmp_path / "pets.csv") == pytest.approx(3)


@pytest.mark.parametrize(
    "arrays",
    [
        {"probs": PROBS, "labels": TARGETS},
        {"logits": LOGITS.astype(np.float32), "targets": TARGETS},
        {"logprobs": np.log(PROBS), "labels": NAMES[TARGETS].astype("S"), "classes": NAMES},
    ],
)
def test_npz_files(tmp_path, arrays):
    np.savez(tmp_path / "pets.npz", **arrays)
    assert perplexity_of(tmp_path / "pets.npz") == pytest.approx(PERPLEXITY)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("truth,a,b\na,0.5,0.5", "has no column 'label'"),
        ("label,note\na,fine", "no column of probabilities"),
        ("label,a,b\na,0.5,0.5\nb,0.5,0.7", "row 3: the probabilities of the 2 classes sum to 1.2"),
        ("label,a,b\na,0.5,0.5\nc,0.5,0.5", "row 3, column 'label': 'c' is not one of the 2 classes"),
        ("label,C,Go\nC,0.5,0.5\nC#,0.5,0.5", "'C#' is not one of the 2 classes"),
        ("label,p0,p1\n0,0.5,0.5\n2,0.5,0.5", "'2' is not one of the 2 classes"),
        ("label,a,b\na,0.5,0.5\n,0.5,0.5", "row 3, column 'label': is empty"),
        ("label,a,b\na,0.5,\nb,0.5,0.5", "row 2, column 'b': has no value"),
        ("label,a,b\na,0.5,nan\nb,0.5,0.5", "row 2, column 'b': nan is not a probability"),
        ("label,a,b\na,2.5,-1\nb,0,3", "For logits, pass --logits"),
        ("label,logit_a,logit_b\na,inf,0", "inf is not a logit"),
        ("id,label,a,b\n7,a,1,0\n7,b,0,1", "'7' appears 2 times"),
    ],
)
def test_a_bad_file_gets_one_message_and_logs_nothing(cli, tmp_path, tracking_uri, content, message):
    (tmp_path / "bad.csv").write_text(content)
    done = cli("score", "classifier", tmp_path / "bad.csv", "--tracking-uri", tracking_uri)
    assert done.exit_code == 2
    assert message in done.stderr
    assert not (tmp_path / "mlflow.db").exists()
