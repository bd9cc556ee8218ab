"""2CWC, calibration, results by class and selection."""

import numpy as np
import pytest
from scipy import special
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score, precision_recall_fscore_support

import evalcore as ec

from_probs = ec.Predictions.from_probs


def noisy(seed, count=400, classes=5, sharpness=1.0):
    """Probabilities, and labels drawn from them. With a sharpness of 1 they are calibrated."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (count, classes)) + np.linspace(0, 2, classes)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return special.softmax(logits * sharpness, 1), labels


def on_the_thresholds(first=0.85, second=0.3, classes=1000):
    """68 right, 24 in second place and 8 lower. The true label is always 0."""
    probs = np.zeros((100, classes))
    probs[:68, 0], probs[:68, 1:] = first, (1 - first) / (classes - 1)
    probs[68:92, :2] = second, 1 - second
    probs[92:], probs[92:, 1:3] = 0.1 / (classes - 2), (0.6, 0.3)
    return from_probs(probs, np.zeros(100, int))


def test_the_worked_bound():
    assert ec.two_cwc_bound(0.68, 1000) == pytest.approx(3.1147017916565107, rel=1e-15)


def test_a_model_exactly_on_the_thresholds_has_the_bound_as_its_perplexity():
    result = ec.two_cwc(on_the_thresholds())
    assert result.value == pytest.approx(1, rel=1e-12)
    details = result.details
    assert (details["bound"], details["accuracy"]) == pytest.approx((3.1147017916565107, 0.68))
    assert (details["passes"], details["failed"]) == (True, [])
    rates = [
        details[name] for name in ("confident_when_correct", "correct_when_confident", "safe_when_incorrect")
    ]
    assert rates == pytest.approx([1, 1, 0.75])
    assert result.caption == "passes at 68.0% accuracy"


@pytest.mark.parametrize(
    ("change", "ratio", "failed"),
    [
        ({"first": 0.5}, (0.85 / 0.5) ** 0.68, "probability when first"),
        ({"second": 0.1}, 3**0.24, "probability when second"),
    ],
)
def test_two_cwc_names_the_criterion_that_fails(change, ratio, failed):
    result = ec.two_cwc(on_the_thresholds(**change))
    assert result.value == pytest.approx(ratio)
    assert (result.details["passes"], result.details["failed"]) == (False, [failed])
    assert any(failed in note for note in result.notes)


def test_with_two_labels_every_error_is_second_and_a_model_that_is_always_wrong_can_pass():
    result = ec.two_cwc(from_probs([[0.4, 0.6]] * 5, [0] * 5))
    assert result.value == pytest.approx(0.3 / 0.4)
    assert result.details["confident_when_correct"] is None
    assert result.definition.direction == "none"


def test_the_thresholds_are_part_of_the_scorer():
    predictions = from_probs(*noisy(0), dataset="d")
    comparison = ec.compare(ec.two_cwc(predictions), ec.two_cwc(predictions, first=0.9))
    assert [reason.field for reason in comparison.reasons] == ["scorer"]
    with pytest.raises(ec.EvalcoreError, match="threshold first"):
        ec.two_cwc(predictions, first=85)


def test_calibration_agrees_with_scikit_learns_reliability_curve():
    probs, labels = noisy(0, sharpness=2)
    accuracy, confidence = calibration_curve(probs.argmax(1) == labels, probs.max(1), n_bins=10)
    sizes = np.histogram(probs.max(1), np.linspace(0, 1, 11))[0]
    result = ec.calibration_error(from_probs(probs, labels), bins=10)
    assert result.value == pytest.approx(np.average(abs(accuracy - confidence), weights=sizes[sizes > 0]))
    assert [entry["accuracy"] for entry in result.details["bins"]] == pytest.approx(accuracy)
    assert result.evidence.charts()[0].x == pytest.approx(confidence)
    assert result.caption.startswith("overconfident")


def test_a_confidence_on_a_bins_edge_belongs_below_it():
    (entry,) = ec.calibration_error(from_probs(np.float32([[0.6, 0.4]]), [0]), bins=10).details["bins"]
    assert (entry["low"], entry["high"]) == (0.5, 0.6)


@pytest.mark.parametrize("sharpness", [1, 1.3, 3])
def test_the_calibration_interval_covers_the_true_error(sharpness):
    probs, labels = noisy(999, 200_000, sharpness=sharpness)
    truth = 0 if sharpness == 1 else (probs.max(1) - (probs.argmax(1) == labels)).mean()
    results = [ec.calibration_error(from_probs(*noisy(seed, sharpness=sharpness))) for seed in range(150)]
    assert np.mean([result.low <= truth <= result.high for result in results]) >= 0.92


def test_results_by_class_agree_with_scikit_learn():
    probs, labels = noisy(1)
    names = np.array(list("vwxyz"))
    predictions = from_probs(probs, names[labels], labels=names, dataset="letters")
    precision, recall, f1, support = precision_recall_fscore_support(labels, probs.argmax(1))
    results = ec.per_class(predictions)
    assert [result.dataset for result in results.values()] == [f"letters/{name}" for name in names]
    for index, result in enumerate(results.values()):
        found = result.details["precision"], result.value, result.details["f1"], result.n
        assert found == pytest.approx((precision[index], recall[index], f1[index], support[index]))
        assert result.details["perplexity"] == pytest.approx(
            np.exp(-np.log(probs[labels == index, index]).mean())
        )
    balanced = ec.balanced_accuracy(predictions)
    assert balanced.value == pytest.approx(balanced_accuracy_score(labels, probs.argmax(1)))
    assert 0 < balanced.low < balanced.value < balanced.high < 1


@pytest.mark.parametrize("k", [1, 2, 3])
def test_selection_agrees_with_sorting(k):
    probs, labels = noisy(2)
    selected = np.isin(np.argsort(-probs)[:, :k], [1, 3, 4]).all(1)
    precision, share = ec.selection(from_probs(probs, labels, chosen=[4, 1, 3]), k=k)
    assert (precision.value, precision.n) == pytest.approx(
        (np.isin(labels[selected], [1, 3, 4]).mean(), selected.sum())
    )
    assert (share.value, share.n) == pytest.approx((selected.mean(), 400))


def test_a_tie_with_another_label_selects_nothing_and_has_no_precision():
    precision, share = ec.selection(from_probs([[0.5, 0.5, 0]] * 2, [0, 1], chosen=[0]), k=1)
    assert np.isnan(precision.value)
    assert share.value == 0


@pytest.mark.parametrize(
    ("chosen", "message"),
    [(None, "pass chosen="), ([7], "'7' is not one"), ([0], "can never"), (range(5), "not all")],
)
def test_selection_says_what_is_wrong_with_the_chosen_labels(chosen, message):
    with pytest.raises(ec.EvalcoreError, match=message):
        ec.selection(from_probs(*noisy(0), chosen=chosen), k=2)
