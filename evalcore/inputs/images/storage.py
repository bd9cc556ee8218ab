"""How image files were compressed. JPEG's artefacts alone can move a FID a long way."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from evalcore._util.text import listed
from evalcore.inputs.images.decoding import FORMATS

LOSSLESS = "PNG or another lossless format"
#: Lossy formats whose files do not say at what quality they were saved.
QUALITY_UNKNOWN = frozenset({"lossy WebP", "AVIF", "JPEG within TIFF"})
MAX_KINDS = 5
# Two sets count as stored alike if no more than this share of the images would have to be stored otherwise.
STRAY_SHARE = 0.01

# Pillow's numbers for chroma subsampling. 4:2:0 is nearly everyone's default, and goes unsaid.
_SUBSAMPLING = {0: " (4:4:4)", 1: " (4:2:2)"}


def file_storage(encoded: bytes) -> str | None:
    """How a readable image file is compressed, from its header."""
    if encoded[:4] == b"RIFF":
        return _webp_storage(encoded)
    with Image.open(io.BytesIO(encoded), formats=FORMATS) as image:
        return image_storage(image)


def image_storage(image: Image.Image) -> str | None:
    """How the file that Pillow opened is compressed. None for an image that was made or changed in memory."""
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        if not image.quantization:
            return None
        quality = _jpeg_quality(tuple(image.quantization[min(image.quantization)]))
        return f"JPEG of quality {quality}{_SUBSAMPLING.get(JpegImagePlugin.get_sampling(image), '')}"
    if image.format == "TIFF" and "jpeg" in image.info.get("compression", ""):
        return "JPEG within TIFF"
    if image.format == "GIF":
        colours = np.asarray(image.convert("RGB"))
        return LOSSLESS if (colours == colours[..., :1]).all() else "GIF of 256 colours"
    if image.format == "AVIF":
        return "AVIF"
    return LOSSLESS if image.format in ("PNG", "BMP", "TIFF", "PPM") else None


def storage_shares(kinds: Sequence[str]) -> dict[str, float]:
    """The share of each of the commonest kinds, and of the rest together."""
    ranked = sorted(Counter(kinds).items(), key=lambda entry: (-entry[1], entry[0]))
    counts = dict(ranked[:MAX_KINDS])
    if rest := len(kinds) - sum(counts.values()):
        counts["other formats or qualities"] = rest
    return {kind: round(count / len(kinds), 4) for kind, count in counts.items()}


def stored_differently(first: Mapping[str, float], second: Mapping[str, float]) -> bool:
    return sum(max(share - second.get(kind, 0), 0) for kind, share in first.items()) > STRAY_SHARE


def describe_storage(shares: Mapping[str, float]) -> str:
    """A set's storage in words.

    >>> describe_storage({"AVIF": 0.25, "JPEG of quality 75": 0.75})
    '75.0% JPEG of quality 75 and 25.0% AVIF'
    """
    kinds = sorted(shares, key=lambda kind: (-shares[kind], kind))
    return kinds[0] if len(kinds) == 1 else listed((f"{shares[kind]:.1%} {kind}" for kind in kinds), most=3)


def _webp_storage(encoded: bytes) -> str | None:
    """By the first chunk of pixels, which Pillow does not report."""
    at = 12
    while name := encoded[at : at + 4]:
        if name in (b"VP8 ", b"VP8L"):
            return LOSSLESS if name == b"VP8L" else "lossy WebP"
        # An animation's frame holds its own chunks, after 16 bytes.
        size = 16 if name == b"ANMF" else int.from_bytes(encoded[at + 4 : at + 8], "little")
        at += 8 + size + size % 2
    return None


@lru_cache(maxsize=1024)
def _jpeg_quality(table: tuple[int, ...]) -> str:
    """The libjpeg quality that gives this table of luminance quantisation, or else the nearest."""
    distances = np.abs(_libjpeg_tables() - table).sum(axis=1)
    return f"{'about ' if distances.min() else ''}{distances.argmin() + 1}"


@cache
def _libjpeg_tables() -> NDArray[np.int64]:
    tables = []
    for quality in range(1, 101):
        Image.new("L", (1, 1)).save(file := io.BytesIO(), "JPEG", quality=quality)
        tables.append(JpegImagePlugin.JpegImageFile(io.BytesIO(file.getvalue())).quantization[0])
    return np.array(tables, np.int64)
