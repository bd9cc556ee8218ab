"""Resizing and scaling, spelled out here so that no installed library's version can change them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evalcore.errors import EvalcoreError

Pixels = NDArray[np.float32]

#: Bilinear without antialiasing and without rounding, as torch's `interpolate` does it.
ALIASED = "aliased-bilinear"
RESIZE_FILTERS = ("bicubic", "bilinear", "lanczos", "box", "nearest", ALIASED)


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
