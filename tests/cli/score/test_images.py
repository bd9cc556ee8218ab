import json

import numpy as np
import pytest

from support.images import gaussian_rows, random_images, save_images, textbook_frechet

REAL, GENERATED = gaussian_rows(40, 4, seed=0), gaussian_rows(30, 4, seed=1, shift=1)


@pytest.fixture
def score(cli, tracking_uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("real.npy", REAL)
    np.savez("generated.npz", GENERATED)
    np.savez("stats.npz", mu=REAL.mean(axis=0), sigma=np.cov(REAL.T))
    for seed, name in enumerate(("real/dark", "real/light", "samples/dark", "samples/light")):
        save_images(tmp_path / name, random_images(12, seed=seed) // 2 + 127 * (seed % 2))
    return lambda *arguments: cli("score", "images", *arguments, "--tracking-uri", tracking_uri)


def logged(outcome):
    assert outcome.exit_code == 0, outcome.output
    return {result["metric"]: result for result in json.loads(outcome.stdout)["results"]}


def test_two_folders_give_realism_coverage_and_memorisation(score):
    results = logged(score("real", "samples", "--extractor", "pixels", "--json"))
    assert list(results) == [
        *("fid", "kid", "prdc_precision", "prdc_recall", "prdc_density", "prdc_coverage", "vendi"),
        *("duplicate_share", "memorisation_rate", "category_coverage", "condition_match_rate"),
    ]
    assert {(result["dataset"], result["n"]) for result in results.values()} == {("images", 24)}
    assert results["condition_match_rate"]["value"] == 1


def test_sampling_settings_are_values_and_their_seed_is_a_replicate(score):
    first, second = (
        logged(score("real.npy", "generated.npz", "--metric", "fid", "--sampling", text, "--json"))["fid"]
        for text in ("steps=50, eta=0, seed=1", "seed=2,eta=0.0,steps=50")
    )
    assert first["conditions"] == second["conditions"] == {"sampling": "eta=0, steps=50"}
    assert (first["seed"], second["seed"]) == (1, 2)


def test_a_copier_is_told_so(score):
    assert "This generator copies" in score("real", "real", "--extractor", "pixels").stdout


def test_files_of_features_and_of_statistics_agree_and_are_unverified_until_declared(
    score, cli, tracking_uri
):
    expected = pytest.approx(textbook_frechet(REAL, GENERATED))
    runs = {
        "rows": ("real.npy", "--extractor", "inception"),
        "bare": ("stats.npz",),
        "declared": ("stats.npz", "--extractor", "inception", "--real-count", 40),
    }
    for name, (real, *options) in runs.items():
        assert (
            logged(score(real, "generated.npz", *options, "--name", name, "--json"))["fid"]["value"]
            == expected
        )
    cells = json.loads(cli("compare", *runs, "--format", "json", "--tracking-uri", tracking_uri).stdout)[
        "cells"
    ]
    assert [cell["verdict"] for cell in cells if cell["metric"] == "fid"] == ["unverified", "comparable"]


def test_an_array_of_labelled_images_is_read_like_its_folder(score):
    images = np.concatenate([random_images(12, seed=seed) // 2 + 127 * (seed % 2) for seed in (2, 3)])
    np.savez("samples.npz", images / 255, ["dark"] * 12 + ["light"] * 12)
    from_folder = logged(score("real", "samples", "--extractor", "pixels", "--json"))
    from_array = logged(
        score("real", "samples.npz", "--extractor", "pixels", "--pixel-range", 0, 1, "--json")
    )
    assert from_array == from_folder


def test_a_users_functions_extract_and_classify(score, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n"
        "def colours(images): return [np.mean(image, axis=(0, 1)) for image in images]\n"
        "def always_dark(images): return ['dark'] * len(images)\n"
    )
    options = ("--extractor", "mine.py:colours", "--classifier", "mine.py:always_dark", "--json")
    results = logged(score("real", "samples", *options, "--metric", "condition_match_rate"))
    assert {metric: result["value"] for metric, result in results.items()} == {"condition_match_rate": 0.5}


def test_a_few_images_give_what_they_can_and_say_what_they_cannot(score):
    np.save("few.npy", GENERATED[:4])
    outcome = score("real.npy", "few.npy")
    assert outcome.exit_code == 0
    assert "needs at least 6 images" in " ".join(outcome.stdout.split())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("real nowhere", "nowhere: no such folder or file"),
        ("real empty", "empty: holds no images"),
        ("real notes.txt", "is not a folder or zip archive"),
        ("real cut.zip", "damaged or cut short"),
        ("real.npy samples", "does not say which extractor"),
        ("real.npy samples --extractor pixels", "4 dimensions and another's 768"),
        ("real.npy two.npz", "holds a (30, 4), b (30, 4)"),
        ("real.npy nan.npy", "nan.npy: Features hold NaN"),
        ("real.npy named.npz --extractor pixels", "'dinov2-small' and another's is 'pixels'"),
        ("stats.npz generated.npz --metric kid", "real is a mean and covariance"),
        ("real.npy generated.npz --real-count 9", "real.npy is not one"),
        ("real.npy generated.npz --metric category_coverage", "several categories"),
        ("real samples --extractor pixels --resize sharp", "but got 'sharp'"),
        ("real samples --extractor pixels --weights x.pth", "inception extractor alone"),
        ("real samples --extractor gone.py:f", "Cannot import gone.py"),
        ("real samples --extractor builtins:int", "int failed: TypeError"),
        ("real samples --extractor ./gone", "'./gone' does not exist"),
    ],
)
def test_bad_input_is_named_and_logs_nothing(score, tmp_path, arguments, cause):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "cut.zip").write_bytes(b"PK\x03\x04 and no more")
    np.savez("two.npz", a=GENERATED, b=GENERATED)
    np.savez("named.npz", features=GENERATED, extractor="dinov2-small")
    np.save("nan.npy", GENERATED * np.nan)
    outcome = score(*arguments.split())
    assert outcome.exit_code == 2
    assert cause in outcome.stderr
    assert not (tmp_path / "mlflow.db").exists()
