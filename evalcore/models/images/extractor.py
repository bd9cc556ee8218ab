"""An extractor: a way to prepare one image, a way to embed a batch, and the settings that name them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import OWN_PREPROCESSING, Extraction
from evalcore.models.loading import require_torch
from evalcore.protocol import Scheme, Setting, digest, fingerprint

Pixels = NDArray[np.float32]

#: Bilinear without antialiasing and without rounding, as torch's `interpolate` does it.
ALIASED = "aliased-bilinear"
RESIZE_FILTERS = ("bicubic", "bilinear", "lanczos", "box", "nearest", ALIASED)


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


@dataclass(frozen=True, slots=True)
class Recipe:
    """The whole image is resized to `width` × `height`, with no crop. Then (pixel/255 − mean) / std."""

    width: int
    height: int
    resize: str
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def resized_by(self, resize: str | None) -> Recipe:
        if resize is not None and resize not in RESIZE_FILTERS:
            raise EvalcoreError(f"resize is one of {', '.join(RESIZE_FILTERS)}, but got {resize!r}.")
        return replace(self, resize=resize or self.resize)

    def described(self) -> dict[str, Any]:
        return {**asdict(self), "mean": list(self.mean), "std": list(self.std)}

    def __call__(self, image: Image.Image) -> Pixels:
        """An RGB image as (3, height, width)."""
        if self.resize == ALIASED:
            pixels = _interpolate(_interpolate(np.asarray(image), self.height, axis=0), self.width, axis=1)
        else:
            pixels = np.asarray(
                image.resize((self.width, self.height), Image.Resampling[self.resize.upper()])
            )
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        planes /= 255
        planes -= np.array(self.mean, np.float32)[:, None, None]
        planes /= np.array(self.std, np.float32)[:, None, None]
        return planes


def _interpolate(pixels: NDArray[Any], size: int, *, axis: int) -> NDArray[Any]:
    """Each new pixel from the two old ones around its centre."""
    length = pixels.shape[axis]
    centres = ((np.arange(size) + 0.5) * length / size - 0.5).clip(0, length - 1)
    before = centres.astype(np.intp)
    weight = (centres - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    first, second = pixels.take(before, axis), pixels.take(np.minimum(before + 1, length - 1), axis)
    blended: NDArray[Any] = first * (1 - weight) + second * weight
    return blended
