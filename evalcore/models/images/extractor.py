"""An extractor: a way to prepare one image, a way to embed a batch, and the settings that name them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evalcore._util.arrays import Array, is_tensor, namespace, to_device_of
from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import OWN_PREPROCESSING, Extraction, is_gpu
from evalcore.models.fingerprints import ModelDigests
from evalcore.models.loading import require_torch
from evalcore.protocol import Scheme, Setting, digest, fingerprint

Pixels = NDArray[np.float32]

#: Bilinear without antialiasing and without rounding, as torch's `interpolate` does it.
ALIASED = "aliased-bilinear"
RESIZE_FILTERS = ("bicubic", "bilinear", "lanczos", "box", "nearest", ALIASED)
# Larger images would take longer to reach a GPU than to shrink on the CPU.
MAX_GPU_RESIZE_SIDE = 512


@dataclass(frozen=True, slots=True)
class Extractor:
    """A loaded extractor.

    Attributes:
        prepare: Runs on the decoding threads.
        cache_key: Stands for all that its features depend on beside the image. None if it is not cached.
        gpu: The CUDA device that `embed` runs on, if any.
    """

    extraction: Extraction
    prepare: Callable[[Image.Image], Any]
    embed: Callable[[list[Any]], Any]
    cache_key: str | None = None
    gpu: Any = None

    @classmethod
    def with_recipe(
        cls,
        name: str,
        forward: Callable[[Any], Any],
        own: Recipe,
        *,
        resize: str | None,
        layer: str,
        weights: str | None,
        model: ModelDigests | None = None,
        device: Any = None,
    ) -> Extractor:
        """An extractor that is identified by its weights' hash, its layer and its own recipe.

        `forward` takes a batch as one tensor on `device`, or without a device as a list of arrays.
        `model` is for a network of which the weights' hash does not say how they are put together.
        """
        details = {"weights": weights, "layer": layer}
        identity = fingerprint(Scheme.CONTENT, [details, own.described()])
        stronger = [fingerprint(Scheme.MODEL, [model.stable, layer, own.described()])] if model else []
        recipe = own.resized_by(resize)
        if recipe == own:
            preprocessing = replace(
                OWN_PREPROCESSING, details={**OWN_PREPROCESSING.details, **own.described()}
            )
        else:
            preprocessing = Setting(resize_label(recipe.resize), details=recipe.described())
        parts = [*stronger, identity, recipe.resize, *([model.exact] if model else [])]
        key = digest(" ".join(parts)) if weights else None
        extraction = Extraction(Setting(name, (*stronger, identity), details), preprocessing)
        if device is None:
            return cls(extraction, recipe, forward, key)
        embed = _batched(forward, recipe, device)
        if is_gpu(device):
            return cls(extraction, recipe.begin, embed, key, device)
        return cls(extraction, recipe, embed, key)


def resize_label(resize: str) -> str:
    """What names preprocessing that differs from the extractor's own in its filter."""
    return f"{resize} resize"


def _batched(forward: Callable[[Any], Any], recipe: Recipe, device: Any) -> Callable[[list[Any]], Any]:
    """Run a network on prepared images. A GPU finishes their preprocessing itself."""
    torch = require_torch()

    def embed(images: list[Any]) -> Any:
        try:
            with torch.inference_mode(), _full_float32(device):
                if not is_gpu(device):
                    return forward(_uploaded(images, device)).cpu().numpy()
                alike = groupby(images, lambda pixels: (pixels.shape, pixels.dtype))
                parts = [recipe.finish(_uploaded(list(group), device)) for _, group in alike]
                return forward(torch.cat(parts)).cpu().numpy()
        except torch.OutOfMemoryError as error:
            raise EvalcoreError(
                f"{device} ran out of memory on a batch of {len(images)} images. Use a smaller batch size."
            ) from error

    return embed


@contextmanager
def _full_float32(device: Any) -> Iterator[None]:
    """So that a GPU agrees with a CPU. cuDNN uses TF32 by default, and training scripts turn on more."""
    torch = require_torch()
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    # From torch 2.9, reading the older switches fails once the newer ones have been set.
    name, off = ("fp32_precision", "ieee") if hasattr(cudnn, "conv") else ("allow_tf32", False)
    with torch.autocast(device.type, enabled=False), ExitStack() as stack:
        for backend in (matmul, getattr(cudnn, "conv", cudnn)):
            stack.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, off)
        yield


def _uploaded(images: Sequence[NDArray[Any]], device: Any) -> Any:
    return require_torch().from_numpy(np.stack(images)).to(device)


@dataclass(frozen=True, slots=True)
class Recipe:
    """The whole image is resized to `width` × `height`, with no crop. Then (pixel/255 − mean) / std.

    With `bgr` the channels are reversed first, and `mean` and `std` are in that order.
    This is protocol, so it is spelled out here and not left to a model's processor, which changes with what
    is installed. Each step is one float32 operation, which a GPU rounds exactly as a CPU does.
    """

    width: int
    height: int
    resize: str
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    bgr: bool = False

    def resized_by(self, resize: str | None) -> Recipe:
        if resize is not None and resize not in RESIZE_FILTERS:
            raise EvalcoreError(f"resize is one of {', '.join(RESIZE_FILTERS)}, but got {resize!r}.")
        return replace(self, resize=resize or self.resize)

    def described(self) -> dict[str, Any]:
        described = {**asdict(self), "mean": list(self.mean), "std": list(self.std)}
        # Stored fingerprints of RGB recipes do not mention the order.
        return {name: value for name, value in described.items() if name != "bgr" or value}

    def __call__(self, image: Image.Image) -> Pixels:
        """An RGB image as (3, height, width)."""
        pixels: Pixels = self.finish(self.begin(image)[None])[0]
        return pixels

    def begin(self, image: Image.Image) -> NDArray[Any]:
        """The part that stays on the CPU, as (height, width, 3)."""
        if self.bgr:
            image = Image.merge("RGB", image.split()[::-1])
        if self.resize != ALIASED:
            size = (self.width, self.height)
            return np.asarray(image.resize(size, Image.Resampling[self.resize.upper()]))
        # Square images mostly come in one size, so a whole batch of them can be resized at once.
        pixels = np.asarray(image)
        return pixels if image.width == image.height <= MAX_GPU_RESIZE_SIDE else self._aliased(pixels)

    def finish(self, batch: Array) -> Array:
        """What `begin` gave, stacked on any device, as (images, 3, height, width)."""
        if batch.shape[1:3] != (self.height, self.width):
            batch = self._aliased(batch)
        xp = namespace(batch)
        planes = xp.empty((len(batch), 3, self.height, self.width), dtype=xp.float32, device=batch.device)
        planes[...] = xp.moveaxis(batch, 3, 1)
        # 255 is an array too, as torch on a GPU divides by a plain number through its reciprocal.
        white, mean, std = (
            to_device_of(planes, np.array(part, np.float32).reshape(-1, 1, 1))
            for part in (255, self.mean, self.std)
        )
        planes /= white
        planes -= mean
        planes /= std
        return planes

    def _aliased(self, pixels: Array) -> Array:
        return _interpolate(_interpolate(pixels, self.height, axis=-3), self.width, axis=-2)


def _interpolate(pixels: Array, size: int, *, axis: int) -> Array:
    """Each new pixel from the two old ones around its centre. `axis` counts from the end."""
    length = pixels.shape[axis]
    centres = ((np.arange(size) + 0.5) * length / size - 0.5).clip(0, length - 1)
    before = centres.astype(np.intp)
    weight = to_device_of(pixels, (centres - before).astype(np.float32).reshape(-1, *[1] * (-1 - axis)))
    first, second = (
        pixels.index_select(axis, places) if is_tensor(pixels) else pixels.take(places, axis)
        for places in to_device_of(pixels, np.stack([before, np.minimum(before + 1, length - 1)]))
    )
    return first * (1 - weight) + second * weight
