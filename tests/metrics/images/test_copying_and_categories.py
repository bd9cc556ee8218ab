import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

import evalcore as ec

from support.images import features, gaussian_rows, random_images

TRAINING = gaussian_rows(600, 16, seed=0)


def memorisation(generated, **options):
    return ec.memorisation_rate(training=features(TRAINING), generated=features(generated), **options)


def clusters(counts, *, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    return features(
        20 * np.eye(len(counts))[labels] + gaussian_rows(len(labels), len(counts), seed=seed), labels=labels
    )


def test_memorisation_follows_its_definition():
    held_out = gaussian_rows(299, 16, seed=1)
    generated = np.r_[gaussian_rows(190, 16, seed=2), TRAINING[:10] + 0.01]
    distances = [np.sort(cdist(rows, TRAINING)) for rows in (held_out, generated)]
    yardstick, ratios = (rows[:, 0] / rows[:, 9] for rows in distances)
    flagged = np.sum(ratios < np.sort(yardstick)[2])
    result = memorisation(generated, held_out=features(held_out))
    assert result.value == pytest.approx((flagged / 200 - 0.01) / 0.99)
    assert result.details["p_value"] == pytest.approx(stats.betabinom.sf(flagged - 1, 200, 3, 297))


def test_a_partial_copier_is_measured_without_a_held_out_set():
    result = memorisation(np.r_[gaussian_rows(400, 16, seed=1), TRAINING[:100] + 0.05])
    assert result.low < 0.2 < result.high
    assert result.details["copies"]
    assert result.caption.startswith("copies: ")


def test_fresh_samples_and_shrunken_ones_are_not_called_copies():
    results = [
        memorisation(gaussian_rows(200, 16, seed=seed, scale=scale))
        for seed in range(1, 9)
        for scale in (1, 0.3)
    ]
    assert not any(result.details["copies"] for result in results)
    assert np.mean([result.value for result in results]) < 0.01


def test_one_chance_likeness_that_is_repeated_is_not_proof_of_copying():
    modes = np.r_[gaussian_rows(9, 16, seed=1), TRAINING[:1] + 0.3]
    result = memorisation(np.repeat(modes, 50, axis=0) + gaussian_rows(500, 16, seed=2, scale=1e-3))
    assert not result.details["copies"]
    assert memorisation(np.repeat(TRAINING[:4], 50, axis=0)).details["copies"]


def test_held_out_images_that_leaked_from_training_do_not_hide_a_copier():
    held_out = features(np.r_[gaussian_rows(100, 16, seed=1), TRAINING[:30]])
    result = memorisation(TRAINING[:100], held_out=held_out)
    assert result.value == 1
    assert "30 held-out images are in the training set" in result.notes[1]
    with pytest.raises(ec.EvalcoreError, match="at least 20 held-out images that are not in the training"):
        memorisation(TRAINING[:100], held_out=features(TRAINING))


@pytest.mark.usefixtures("small_blocks")
def test_duplicates_are_counted_exact_and_near():
    originals = gaussian_rows(60, 16, seed=1)
    generated = features(np.r_[originals, originals[:25], originals[40:55] + 0.01])
    result = ec.duplicate_share(real=features(TRAINING), generated=generated)
    assert (result.value, result.details["exact"], result.details["near"]) == (0.4, 25, 15)
    assert ec.duplicate_share(real=features(TRAINING), generated=generated, tolerance=0).value == 0.25


def test_categories_are_missing_or_under_represented():
    result = ec.category_coverage(
        real=clusters([100] * 4, seed=0), generated=clusters([150, 220, 30, 0], seed=1)
    )
    assert result.value == pytest.approx(0.25 + 0.25 + 30 / 400)
    assert (result.details["missing"], result.details["under_represented"]) == (["3"], ["2"])
    chart = result.evidence.charts()[0]
    assert (chart.y, chart.reference) == ([0.375, 0.55, 0.075, 0], [0.25] * 4)


def test_a_category_is_not_called_missing_from_too_small_a_sample():
    result = ec.category_coverage(real=clusters([100] * 4, seed=0), generated=clusters([2, 2, 1, 0], seed=1))
    assert result.details["missing"] == []


def test_condition_match_by_vote_has_wilsons_interval_and_shows_the_misses():
    made = clusters([30, 10], seed=1)
    asked = features(made.values, labels=[0] * 20 + [1] * 20)
    result = ec.condition_match_rate(asked, classifier=clusters([50, 50], seed=0))
    assert (result.value, result.caption) == (0.75, "30 of 40 images")
    assert (result.low, result.high) == pytest.approx(stats.binomtest(30, 40).proportion_ci(method="wilson"))
    misses = result.evidence.to_pandas()
    assert (len(misses), set(misses["expected"]), set(misses["predicted"])) == (10, {"1"}, {"0"})


def test_condition_match_by_a_function_is_grey_under_another_function():
    images = random_images(70, seed=0)
    asked = ec.extract_features(images, labels=["bright"] * 70, extractor="pixels")

    def judge(threshold):
        return lambda batch: ["bright" if np.mean(image) > threshold else "dark" for image in batch]

    strict, lenient = (ec.condition_match_rate(asked, classifier=judge(level)) for level in (128, 100))
    assert strict.value == np.mean(images.mean(axis=(1, 2, 3)) > 128)
    assert [reason.field for reason in ec.compare(strict, lenient).reasons] == ["scorer"]


@pytest.mark.parametrize(
    ("labels", "classifier", "cause"),
    [
        (None, [0, 1], "asked to be"),
        ([0, 1], [0], "1 entries, but there are 2"),
        ([0, 1], lambda images: [0, 1], "needs the generated images themselves"),
        ([0, 7], clusters([9, 9], seed=0), "class '7'"),
    ],
)
def test_condition_match_names_what_it_lacks(labels, classifier, cause):
    with pytest.raises(ec.EvalcoreError, match=cause):
        ec.condition_match_rate(features(np.eye(2), labels=labels), classifier=classifier)
