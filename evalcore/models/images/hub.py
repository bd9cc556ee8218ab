"""Hugging Face vision models, as feature extractors and as classifiers."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import extractor_name
from evalcore.models.images.extractor import Extractor, Recipe
from evalcore.models.loading import (
    choose_device,
    loading_quietly,
    model_source,
    require_transformers,
    require_weights,
    tensor_digest,
)
from evalcore.protocol import digest

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Pillow's numbers for its filters, which is how the hub's files name them.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "box"}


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
    # The weights' names are left out, as they change between versions of transformers.
    tensors = [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
    weights = digest(",".join(sorted(map(tensor_digest, tensors))))
    target = choose_device(device)
    model.to(target).eval()
    name = Path(source).resolve().name if Path(source).is_dir() else extractor_name(source)
    recipe = _recipe(source, getattr(model.config, "vision_config", model.config))
    return Extractor.with_recipe(
        name, forward, recipe, resize=resize, layer=layer, weights=weights, device=target
    )


def _recipe(source: str, config: Any) -> Recipe:
    """The size and the scaling that the model was published with. Its processor's code is not run."""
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
    return Recipe(width, height, _FILTERS.get(published.get("resample", 3), "bicubic"), mean, std)


def _processor_settings(source: str) -> dict[str, Any]:
    cached_file = require_transformers().utils.cached_file
    for name in ("preprocessor_config.json", "processor_config.json"):
        if found := cached_file(source, name, _raise_exceptions_for_missing_entries=False):
            settings = json.loads(Path(found).read_text(encoding="utf-8"))
            return dict(settings.get("image_processor", settings))
    return {}
