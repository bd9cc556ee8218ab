import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import evalcore as ec
from evalcore.models.images.extractor import ALIASED, Recipe
from evalcore.models.images.features import load_extractor
from evalcore.protocol import Scheme
from sample_runs import ddpm_samples

from support.images import random_images, save_images

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.models

IMAGES = random_images(9, seed=0, size=32)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TINY_VISION = {**TINY, "image_size": 32, "patch_size": 16}
PIXELS = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 127.5 - 1


def saved(folder, make, *, seed=0):
    torch.manual_seed(seed)
    model = make().eval()
    model.save_pretrained(folder)
    settings = {"size": {"height": 32, "width": 32}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return model


def vit():
    config = transformers.ViTConfig(**TINY_VISION, id2label={0: "cat", 1: "dog"}, initializer_range=0.5)
    return transformers.ViTForImageClassification(config)


def resnet():
    return transformers.ResNetModel(transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))


def clip():
    return transformers.CLIPModel(transformers.CLIPConfig(text_config=TINY, vision_config=TINY_VISION))


def ddpm(steps, count):
    return np.load(ddpm_samples.samples_file(steps))["images"][:count]


def test_dinov2_gives_the_class_token_of_the_whole_image_at_224():
    images = ddpm(30, 2)
    resized = np.stack(
        [Image.fromarray(image).resize((224, 224), Image.Resampling.BICUBIC) for image in images]
    )
    pixels = (resized / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    with torch.inference_mode():
        model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
        expected = model(torch.from_numpy(pixels).permute(0, 3, 1, 2).float()).last_hidden_state[:, 0]
    found = ec.extract_features(images)
    np.testing.assert_allclose(found.values, expected, atol=1e-3)
    named = ec.Features(expected, extractor="facebook/dinov2-small")
    assert ec.compare(ec.vendi(named), ec.vendi(found)).verdict == "comparable"


def test_dinov2_sees_that_a_diffusion_model_is_worse_with_three_steps_than_with_ten():
    reference, ten, three = (ec.extract_features(ddpm(steps, 16)) for steps in (30, 10, 3))
    assert ec.compare(*(ec.kid(real=reference, generated=side) for side in (ten, three))).outcome == "worse"


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (vit, lambda model: model.vit(PIXELS).last_hidden_state[:, 0]),  # its checkpoint has no pooler
        (resnet, lambda model: model(PIXELS).last_hidden_state.mean((2, 3))),
        (clip, lambda model: model.visual_projection(model.vision_model(PIXELS).pooler_output)),
    ],
)
def test_any_vision_model_gives_its_own_summary_of_an_image(tmp_path, make, expected):
    model = saved(tmp_path, make)
    found = ec.extract_features(IMAGES, extractor=str(tmp_path), batch_size=4)
    np.testing.assert_allclose(found.values, expected(model).detach(), atol=1e-4)


def test_an_extractor_is_its_weights_and_not_its_name(tmp_path):
    def result(folder, seed):
        saved(tmp_path / folder, vit, seed=seed)
        return ec.vendi(ec.extract_features(IMAGES, extractor=str(tmp_path / folder)))

    baseline = result("a/model", 0)
    assert ec.compare(baseline, result("renamed", 0)).verdict == "comparable"
    assert [reason.field for reason in ec.compare(baseline, result("b/model", 1)).reasons] == ["extractor"]


def test_a_text_model_is_refused(tmp_path):
    saved(tmp_path, lambda: transformers.BertModel(transformers.BertConfig(**TINY, vocab_size=8)))
    with pytest.raises(ec.EvalcoreError, match="not a vision model"):
        ec.extract_features(IMAGES, extractor=str(tmp_path))


@pytest.mark.parametrize("folder", ["dog", "01"])
def test_a_classifier_checks_images_against_their_folders_name_or_number(tmp_path, cli, tracking_uri, folder):
    model = saved(tmp_path / "model", vit)
    samples = save_images(tmp_path / "samples" / folder, IMAGES).parent
    options = (
        "--extractor",
        "pixels",
        "--classifier",
        tmp_path / "model",
        "--metric",
        "condition_match_rate",
        "--json",
    )
    outcome = cli("score", "images", samples, samples, *options, "--tracking-uri", tracking_uri)
    dogs = model(PIXELS).logits.argmax(1).double().mean().item()
    assert 0 < dogs < 1
    assert json.loads(outcome.stdout)["results"][0]["value"] == dogs


@pytest.mark.parametrize("size", [(7, 9), (32, 32), (299, 40)])
def test_aliased_resizing_is_torchs(size):
    expected = torch.nn.functional.interpolate(
        (PIXELS[:1] + 1) / 2, size, mode="bilinear", align_corners=False
    )
    found = Recipe(size[1], size[0], ALIASED)(Image.fromarray(IMAGES[0]))
    np.testing.assert_allclose(found, expected[0], atol=1e-5)


def test_tensors_are_taken_as_they_come():
    rows = torch.randn(5, 3, 1, 1, dtype=torch.bfloat16, requires_grad=True)
    np.testing.assert_array_equal(ec.Features(rows).values, rows.detach().float()[:, :, 0, 0])
    from_tensor = ec.extract_features(PIXELS, extractor="pixels", pixel_range=(-1, 1))
    assert from_tensor.identity == ec.extract_features(IMAGES, extractor="pixels").identity


def test_torchrun_logs_one_run_equal_to_that_of_a_single_process(tmp_path, cli, tracking_uri):
    saved(tmp_path / "model", vit)
    # Three batches for two ranks, and then one batch, which leaves a rank with nothing.
    real = save_images(tmp_path / "real", random_images(25, seed=1))
    generated = save_images(tmp_path / "generated", IMAGES)
    (real / "bad.png").write_text("not an image")
    command = ["score", "images", real, generated, "--extractor", tmp_path / "model", "--batch-size", "10"]
    command += ["--no-cache", "--skip-unreadable", "--device", "cpu", "--tracking-uri", tracking_uri]
    assert cli(*command, "--name", "alone").exit_code == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    subprocess.run([*torchrun, "--nproc-per-node", "2", "-m", "evalcore", *command], check=True, timeout=600)
    with ec.Catalog(tracking_uri) as catalog:
        assert len(catalog.runs()) == 2
        alone, sharded = catalog.run("alone").results, catalog.run("generated").results
    assert len(alone) == 9
    for first, second in zip(alone, sharded, strict=True):
        assert second.value == pytest.approx(first.value, rel=1e-5)  # torchrun sets another number of threads
        assert (second.n, second.notes) == (first.n, first.notes)
        assert ec.compare(first, second).verdict == "comparable"
        assert second.protocol == first.protocol


def mobilevit():
    sizes = {
        "hidden_sizes": [8] * 3,
        "neck_hidden_sizes": [8] * 7,
        "image_size": 32,
        "initializer_range": 0.3,
    }
    return transformers.MobileViTModel(transformers.MobileViTConfig(**sizes))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MobileViT", {}),
        ("EfficientNet", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "include_top": False}),
        ("ViT", {"do_rescale": False, "do_normalize": False}),
        ("CLIP", {}),
    ],
)
def test_colours_are_prepared_as_the_models_processor_prepares_them(tmp_path, name, settings):
    saved(tmp_path, mobilevit if name == "MobileViT" else resnet)
    square = {"height": 32, "width": 32}
    settings = {
        "image_processor_type": f"{name}ImageProcessor",
        "size": square,
        "crop_size": square,
        **settings,
    }
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    image = Image.fromarray(IMAGES[0])
    found = load_extractor(str(tmp_path), device="cpu").prepare(image)
    np.testing.assert_allclose(found, processor(image)["pixel_values"][0], rtol=1e-5, atol=1e-4)


def test_the_same_weights_under_another_configuration_are_another_extractor(tmp_path):
    def features(**settings):
        config = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | settings))
        return ec.extract_features(IMAGES, extractor=str(tmp_path), labels=["cat"] * len(IMAGES))

    def rate(scorer):
        return ec.condition_match_rate(first, classifier=first.labels, scorer=scorer)

    saved(tmp_path, vit)
    first, second = features(), features(hidden_act="relu")
    assert np.abs(first.values - second.values).max() > 0.01  # and so not from the cache
    assert [reason.field for reason in ec.compare(ec.vendi(first), ec.vendi(second)).reasons] == ["extractor"]
    new = first.extraction.extractor
    old = replace(new, fingerprints=(new.fingerprint(Scheme.CONTENT),))
    stored = ec.Features(first.values, extractor=old)
    assert ec.compare(ec.vendi(stored), ec.vendi(first)).verdict == "comparable"
    assert ec.fid(real=stored, generated=first).value == pytest.approx(0, abs=1e-6)
    assert ec.compare(rate(old), rate(new)).verdict == "comparable"
    assert ec.compare(rate(second.extraction.extractor), rate(new)).verdict == "incomparable"


def test_the_default_extractors_fingerprints_never_change():
    """Stored results hold them. The second is as the first release wrote it."""
    assert load_extractor("dinov2-small").extraction.extractor.fingerprints == (
        "model/1:d9429ab10ba07cff",
        "content/1:f0321ab6819d8c40",
    )
