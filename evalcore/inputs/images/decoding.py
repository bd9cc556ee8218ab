"""Image files and arrays of every kind as upright, 8-bit RGB."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from evalcore._util.arrays import copy_to_numpy
from evalcore.errors import EvalcoreError
from evalcore.inputs.files import is_out_of_memory

#: The values that stand for black and for white.
PixelRange = tuple[float, float]

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".webp",
    ".avif",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
)
MAX_PIXELS = 80_000_000

# Only these decoders run, whatever a file claims to be: some of Pillow's others start programs.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")
_CHANNELS = (1, 3, 4)
_WHITE: dict[np.dtype[Any], int] = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535, np.dtype(bool): 1}


def decode(encoded: bytes, *, where: str) -> Image.Image:
    """Decode an image file by its content. An animation gives its first frame."""
    try:
        with Image.open(io.BytesIO(encoded), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_rgb(image, where=where)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise EvalcoreError(f"{where}: has more than the limit of {MAX_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise EvalcoreError(f"{where}: is {'not an image' if encoded else 'empty'}.") from None
    except EvalcoreError:
        raise
    except Exception as error:  # each decoder fails with types of its own
        if is_out_of_memory(error):  # Not an EvalcoreError, for which a sound image could be skipped.
            raise MemoryError(f"{where}: there is not enough memory to decode the image.") from error
        raise EvalcoreError(f"{where}: the image is damaged or cut short ({error}).") from error


def as_rgb(image: Image.Image, *, where: str) -> Image.Image:
    """A copy as a viewer would show it: turned as its EXIF says, with white behind what is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        pixels = np.asarray(image)
        pixel_range = (0, 1) if image.mode == "F" else (0, 65535)
        if not pixel_range[0] <= pixels.min() <= pixels.max() <= pixel_range[1]:
            raise EvalcoreError(
                f"{where}: has pixels outside 0 to {pixel_range[1]}, so its range is unclear."
            )
        return image_of_array(pixels, pixel_range)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def image_of_array(pixels: NDArray[Any], pixel_range: PixelRange) -> Image.Image:
    """An image from (height, width) or (height, width, channels), rounded as saving it would round it."""
    if pixels.dtype != np.uint8 or pixel_range != (0, 255):
        black, white = pixel_range
        levels = (pixels.astype(np.float64) - black) * (255 / (white - black))
        pixels = np.rint(levels.clip(0, 255)).astype(np.uint8)
    image = Image.fromarray(np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
    return image if image.mode == "RGB" else as_rgb(image, where="an array")


def image_arrays(images: Any, pixel_range: PixelRange | None) -> tuple[list[NDArray[Any]], PixelRange]:
    """A batch or a list of images as one array each, channels last, and the range that they share."""
    batches = (
        [_as_array(image)[None] for image in images] if isinstance(images, list) else [_as_array(images)]
    )
    batches = [_channels_last(batch) for batch in batches]
    arrays = [image for batch in batches for image in batch]
    dtypes = {batch.dtype for batch in batches}
    if not arrays:
        return [], (0, 255)
    # Only a type settles the range. Floats within 0 to 1 may as well be bright images of −1 to 1.
    if pixel_range is None and len(dtypes) == 1 and arrays[0].dtype in _WHITE:
        return arrays, (0, _WHITE[arrays[0].dtype])
    low, high = float(np.min([b.min() for b in batches])), float(np.max([b.max() for b in batches]))
    if not np.isfinite([low, high]).all():
        first = next(index for index, image in enumerate(arrays) if not np.isfinite(image).all())
        raise EvalcoreError(f"Image {first} holds NaN or infinity.")
    if pixel_range is None:
        likely = "-1 1" if low < -0.25 else "0 1" if high <= 1.25 else "0 255"
        raise EvalcoreError(
            f"The range of these {' and '.join(sorted(map(str, dtypes)))} images is ambiguous: their pixels "
            f"go from {low:g} to {high:g}. Say what black and white are, as in --pixel-range {likely} or "
            f"pixel_range=({likely.replace(' ', ', ')}), or pass uint8."
        )
    black, white = pixel_range
    # Generators overshoot a little. Much more means that the range is wrong, as does 0 to 1 called 255.
    span = white - black
    if not 0 < span < np.inf or max(black - low, high - white) > span / 4 or (span > 200 and 0 < high <= 1):
        raise EvalcoreError(
            f"The pixel range is given as {black:g} to {white:g}, but the pixels go from {low:g} to {high:g}."
        )
    return arrays, (black, white)


def _as_array(given: Any) -> NDArray[Any]:
    # The images are opened later, when a buffer may have been reused.
    is_on_disk = isinstance(given, np.memmap) and given.mode == "r"
    array = np.asarray(given) if is_on_disk else copy_to_numpy(given)
    if array.dtype.kind not in "biuf":
        raise EvalcoreError(f"Images in an array must be numbers, but got {array.dtype}.")
    return array


def _channels_last(batch: NDArray[Any]) -> NDArray[Any]:
    if 0 not in batch.shape[1:]:
        if batch.ndim == 4 and batch.shape[3] in _CHANNELS:
            return batch
        if batch.ndim == 4 and batch.shape[1] in _CHANNELS:
            return batch.transpose(0, 2, 3, 1)
        if batch.ndim == 3 and not {batch.shape[1], batch.shape[2]} & {1, 3}:
            return batch
    raise EvalcoreError(
        "An array of images has the shape (N, H, W), (N, H, W, C) or (N, C, H, W), with 1, 3 or 4 channels, "
        f"but got {batch.shape}."
    )
