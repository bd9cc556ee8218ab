"""Hugging Face vision models, as feature extractors and as classifiers."""

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import extractor_name
from evalcore.models.fingerprints import model_digests
from evalcore.models.images.extractor import Extractor, Recipe
from evalcore.models.loading import (
    choose_device,
    loading_quietly,
    model_source,
    require_transformers,
    require_weights,
)
from evalcore.protocol import digest

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Pillow's numbers for its filters, which is how the hub's files name them.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}
_PROBE_COLOURS = ((0, 0, 0), (255, 255, 255), (200, 110, 30))


def hub_extractor(name: str, *, resize: str | None, device: str | None) -> Extractor:
    """A model's pooled output: for DINOv2 its class token, and for CLIP its image embedding."""
    source = _hub_source(name)
    model, missing = _load("AutoModel", source)
    if missing and all(key.startswith("pooler.") for key in missing):
        model.pooler, missing = None, []  # a classifier's checkpoint has none, and a new one would be random
    require_weights(source, missing, kind="a vision model")
    if getattr(model.config, "mask_ratio", None):
        raise EvalcoreError(
            f"{source!r} hides a random part of each image, so its features are not repeatable."
        )

    def forward(pixels: Any) -> Any:
        if hasattr(model, "get_image_features"):
            output = model.get_image_features(pixel_values=pixels)
        else:
            output = model(pixel_values=pixels)
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        states = getattr(output, "last_hidden_state", output)
        return states if states.ndim == 2 else states[:, 0] if states.ndim == 3 else states.mean((2, 3))

    layer = "image embedding" if hasattr(model, "get_image_features") else "pooled output"
    layer = "first token" if getattr(model, "pooler", True) is None else layer
    return _extractor(source, model, forward, layer=layer, resize=resize, device=device)


def hub_classifier(name: str, *, device: str | None) -> tuple[Extractor, dict[int, str]]:
    """A classifier as an extractor of logits, and the name of each class."""
    source = _hub_source(name)
    model, missing = _load("AutoModelForImageClassification", source)
    require_weights(source, missing, kind="an image classifier")
    logits = _extractor(
        source,
        model,
        lambda pixels: model(pixel_values=pixels).logits,
        layer="logits",
        resize=None,
        device=device,
    )
    return logits, dict(model.config.id2label)


def _hub_source(name: str) -> str:
    return model_source(f"facebook/{name}" if name.startswith("dinov2") and not Path(name).exists() else name)


def _load(kind: str, source: str) -> tuple[Any, list[str]]:
    transformers = require_transformers()
    with loading_quietly(source):
        model, report = getattr(transformers, kind).from_pretrained(
            source, dtype="float32", use_safetensors=True, output_loading_info=True, trust_remote_code=False
        )
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        raise EvalcoreError(f"{source!r} is not a vision model: it takes no pixels.")
    return model, sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))


def _extractor(
    source: str,
    model: Any,
    forward: Callable[[Any], Any],
    *,
    layer: str,
    resize: str | None,
    device: str | None,
) -> Extractor:
    digests = model_digests(model)
    tensors = [tensor for tensor in model.state_dict(keep_vars=True).values() if tensor.is_floating_point()]
    weights = digest(",".join(sorted(digests.of(tensors))))
    target = choose_device(device)
    model.to(target).eval()
    name = Path(source).resolve().name if Path(source).is_dir() else extractor_name(source)
    recipe = _recipe(source, getattr(model.config, "vision_config", model.config))
    return Extractor.with_recipe(
        name, forward, recipe, resize=resize, layer=layer, weights=weights, model=digests, device=target
    )


def _recipe(source: str, config: Any) -> Recipe:
    """The size and the scaling that the model was published with."""
    with loading_quietly(source):
        published = _processor_settings(source)
    size = published.get("crop_size") if published.get("do_center_crop", True) else None
    size = size or published.get("size") or getattr(config, "image_size", None) or 224
    if isinstance(size, dict):
        size = (size["height"], size["width"]) if "height" in size else size.get("shortest_edge", 224)
    height, width = (size, size) if isinstance(size, int) else size
    mean, std = published.get("image_mean") or _IMAGENET_MEAN, published.get("image_std") or _IMAGENET_STD
    if not published.get("do_normalize", True):
        mean, std = 0.0, 1.0
    mean, std = (tuple(part) if isinstance(part, list | tuple) else (part,) * 3 for part in (mean, std))
    if getattr(config, "num_channels", 3) != 3:
        raise EvalcoreError(f"{source!r} takes images of {config.num_channels} channels, and not RGB.")
    recipe = Recipe(width, height, _FILTERS.get(published.get("resample", 3), "bicubic"), mean, std)
    return _with_processors_colours(recipe, source) if published else recipe


def _with_processors_colours(recipe: Recipe, source: str) -> Recipe:
    """The recipe, with the channel order and the scaling that the model's processor is seen to apply.

    Its file does not say all: MobileViT's reverses the channels, and EfficientNet's divides twice.
    """
    images = [Image.new("RGB", (recipe.width, recipe.height), colour) for colour in _PROBE_COLOURS]
    try:
        with loading_quietly(source):
            processor = require_transformers().AutoImageProcessor.from_pretrained(
                source, backend="pil", trust_remote_code=False
            )
            batches = [processor(image, do_resize=False, do_center_crop=False) for image in images]
            wanted = np.array([np.asarray(batch["pixel_values"][0])[..., 0, 0] for batch in batches], float)
    except EvalcoreError:  # a processor that cannot run here leaves its file as all that is known
        return recipe
    wanted = wanted.reshape(len(images), -1)[:, :3]
    black, white = wanted[:2]
    # Rounded, so that the processor's float32 arithmetic does not reach a fingerprint.
    mean, std = (
        tuple(float(f"{value:.6g}") + 0.0 for value in part / (white - black)) for part in (-black, 1)
    )
    for tried in (recipe, *(replace(recipe, mean=mean, std=std, bgr=bgr) for bgr in (False, True))):
        if np.allclose([tried(image)[:, 0, 0] for image in images], wanted, atol=1e-4 * np.ptp(wanted)):
            return tried
    raise EvalcoreError(
        f"{source!r} has a processor that does more to colours than to scale them. Pass a function that "
        "runs the processor and the model as the extractor."
    )


def _processor_settings(source: str) -> dict[str, Any]:
    cached_file = require_transformers().utils.cached_file
    for name in ("preprocessor_config.json", "processor_config.json"):
        if found := cached_file(source, name, _raise_exceptions_for_missing_entries=False):
            settings = json.loads(Path(found).read_text(encoding="utf-8"))
            return dict(settings.get("image_processor", settings))
    return {}
