"""Evidence for the eye: a bounded number of images, chosen by a rule and never by their looks."""

import io
from collections.abc import Sequence

import pyarrow as pa
from PIL import Image

from evalcore._util.arrays import Floats, Integers
from evalcore.errors import EvalcoreError
from evalcore.metrics.images.features import Features

GALLERY_IMAGES = 24
THUMBNAIL_PIXELS = 128
# Up to this size a lossless thumbnail is about as small as a lossy one.
MAX_LOSSLESS_PIXELS = 64


def gallery(
    title: str,
    features: Features,
    rows: Integers,
    *,
    neighbours: tuple[Features, Integers] | None = None,
    **columns: Floats | Sequence[str],
) -> pa.Table:
    """The first of `rows` as evidence. `neighbours` and `columns` have an entry for each of `rows`."""
    shown = rows[:GALLERY_IMAGES].tolist()
    table = {"slice": pa.array([title] * len(shown), pa.string())}
    table |= _described(features, shown, name="input", thumbnail="thumbnail")
    if neighbours is not None:
        beside = neighbours[1][:GALLERY_IMAGES].tolist()
        table |= _described(neighbours[0], beside, name="neighbour", thumbnail="neighbour_thumbnail")
    return pa.table(table | {name: values[:GALLERY_IMAGES] for name, values in columns.items()})


def random_sample(generated: Features) -> pa.Table | None:
    """The start of the set's seeded shuffle, where its images are at hand."""
    if generated.pictures is None:
        return None
    return gallery("A random sample of the generated images", generated, generated.order)


def _described(features: Features, rows: list[int], *, name: str, thumbnail: str) -> dict[str, pa.Array]:
    columns = {name: pa.array([features.name(row) for row in rows], pa.string())}
    if features.pictures is not None:
        columns[thumbnail] = pa.array([_thumbnail(features, row) for row in rows], pa.binary())
    return columns


def _thumbnail(features: Features, row: int) -> bytes | None:
    assert features.pictures is not None
    try:
        image = features.pictures[row].open()
    except EvalcoreError:  # a file that has gone since its features were extracted does not cost the result
        return None
    image.thumbnail((THUMBNAIL_PIXELS, THUMBNAIL_PIXELS), Image.Resampling.LANCZOS)
    encoded = io.BytesIO()
    image.save(encoded, "PNG" if max(image.size) <= MAX_LOSSLESS_PIXELS else "JPEG", quality=85)
    return encoded.getvalue()
