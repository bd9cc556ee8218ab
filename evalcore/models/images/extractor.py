"""An extractor: a way to prepare one image, a way to embed a batch, and the settings that name them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from evalcore.errors import EvalcoreError
from evalcore.metrics.images.extraction import OWN_PREPROCESSING, Extraction
from evalcore.models.images.preprocessing import Pixels, Recipe
from evalcore.models.loading import require_torch
from evalcore.protocol import Scheme, Setting, digest, fingerprint


@dataclass(frozen=True, slots=True)
class Extractor:
    """A loaded extractor.

    Attributes:
        prepare: Runs on the decoding threads.
        cache_key: Stands for all that its features depend on beside the image. None if it is not cached.
    """

    extraction: Extraction
    prepare: Callable[[Image.Image], Any]
    embed: Callable[[list[Any]], Any]
    cache_key: str | None = None

    @classmethod
    def with_recipe(
        cls,
        name: str,
        embed: Callable[[list[Pixels]], Any],
        own: Recipe,
        *,
        resize: str | None,
        layer: str,
        weights: str | None,
    ) -> Extractor:
        """An extractor that is identified by its weights' hash, its layer and its own recipe."""
        details = {"weights": weights, "layer": layer}
        identity = fingerprint(Scheme.CONTENT, [details, own.described()])
        recipe = own.resized_by(resize)
        if recipe == own:
            preprocessing = replace(
                OWN_PREPROCESSING, details={**OWN_PREPROCESSING.details, **own.described()}
            )
        else:
            preprocessing = Setting(resize_label(recipe.resize), details=recipe.described())
        key = digest(f"{identity} {recipe.resize}") if weights else None
        return cls(Extraction(Setting(name, (identity,), details), preprocessing), recipe, embed, key)


def resize_label(resize: str) -> str:
    """What names preprocessing that differs from the extractor's own in its filter."""
    return f"{resize} resize"


def batched_on(device: Any, forward: Callable[[Any], Any]) -> Callable[[Sequence[Pixels]], Pixels]:
    """Run a network on prepared images, in full float32 so that a GPU agrees with a CPU."""
    torch = require_torch()

    def embed(images: Sequence[Pixels]) -> Pixels:
        try:
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                features: Pixels = forward(torch.from_numpy(np.stack(images)).to(device)).cpu().numpy()
        except torch.OutOfMemoryError as error:
            raise EvalcoreError(
                f"{device} ran out of memory on a batch of {len(images)} images. Use a smaller batch size."
            ) from error
        return features

    return embed
