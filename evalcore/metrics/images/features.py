"""Sets of image features, and what identifies them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evalcore._util.arrays import Floats, Integers, as_numpy
from evalcore.errors import EvalcoreError
from evalcore.inputs.images.sets import Images, Picture, list_pictures
from evalcore.metrics.examples import as_ids
from evalcore.protocol import Scheme, Setting, SettingLike, digest, fingerprint, fingerprint_set

# Squared distances between larger values would overflow float32.
MAX_FEATURE_VALUE = 1e15

INCEPTION = "inception"
# One label for every extractor, so that a change of extractor is not reported a second time as preprocessing.
OWN_PREPROCESSING = Setting("the extractor's own", details={"own": True})

Rows = NDArray[np.floating[Any]]

BLOCK_ROWS = 1000


class Features:
    """The features of a set of images, a row an image, and how they were extracted.

    Args:
        values: A NumPy array or torch tensor of shape (images, dimensions). It is copied.
        extractor: The extractor's name. Without it, no comparison of a result can be verified.
        preprocessing: How the images were resized and scaled. Left out, it is the named extractor's own.
        ids: A name for each image, to show beside it.
        labels: Each real image's category, or the condition that each generated image was asked to meet.
        images: The images themselves, in the order of the rows, for thumbnails.
        contents: A digest of each image, so that a reference set is recognised on any device.

    >>> Features([[0.0, 1.0], [1.0, 0.5], [2.0, 0.0]], extractor="facebook/dinov2-small")
    <Features of 3 images in 2 dimensions, from dinov2-small>
    """

    def __init__(
        self,
        values: ArrayLike,
        *,
        extractor: SettingLike | None = None,
        preprocessing: SettingLike | None = None,
        ids: Iterable[object] | None = None,
        labels: Iterable[object] | None = None,
        images: Images | None = None,
        contents: Iterable[str] | None = None,
    ) -> None:
        self.values = _as_rows(values)
        self.extraction = Extraction.of(extractor, preprocessing)
        count = len(self.values)
        self.ids = None if ids is None else as_ids(ids, name="ids", count=count)
        self.labels = None if labels is None else as_ids(labels, name="labels", count=count)
        self.contents = None if contents is None else as_ids(contents, name="contents", count=count)
        self.pictures: Sequence[Picture] | None = None if images is None else list_pictures(images)
        #: Why each image that could not be read was left out.
        self.skipped: list[str] = []
        if self.pictures is not None and len(self.pictures) != count:
            raise EvalcoreError(f"There are {len(self.pictures):,} images for {count:,} rows of features.")

    @classmethod
    def concat(cls, parts: Iterable[Features]) -> Features:
        """Join batches, or the shards of several ranks. Their order changes no result."""
        parts = list(parts)
        filled = [part for part in parts if len(part)] or parts[:1]
        if not filled:
            raise EvalcoreError("There are no features to join.")
        extraction = filled[0].extraction
        for part in filled[1:]:
            check_dimensions(filled[0], part)
            extraction = extraction.shared_with(part.extraction)

        def joined(name: str) -> list[Any] | None:
            columns = [getattr(part, name) for part in filled if getattr(part, name) is not None]
            if 0 < len(columns) < len(filled) and name in ("ids", "labels"):
                raise EvalcoreError(f"Only {len(columns)} of the {len(filled)} parts have {name}.")
            return [entry for column in columns for entry in column] if len(columns) == len(filled) else None

        whole = cls(
            np.concatenate([part.values for part in filled]),
            extractor=extraction.extractor,
            preprocessing=extraction.preprocessing,
            ids=joined("ids"),
            labels=joined("labels"),
            images=joined("pictures"),
            contents=joined("contents"),
        )
        whole.skipped = sorted(reason for part in parts for reason in part.skipped)
        return whole

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        source = self.extraction.extractor or "an unknown extractor"
        return f"<Features of {len(self):,} images in {self.dimensions:,} dimensions, from {source}>"

    @property
    def count(self) -> int:
        return len(self)

    @property
    def dimensions(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def mean(self) -> Floats:
        return mean_of(self.values, self.order)

    @cached_property
    def order(self) -> Integers:
        """A seeded shuffle that depends on the rows alone, and not on the order in which they came.

        Every sum runs in this order, and its first n entries are the subsample of size n.
        """
        keys = (self.labels, self.row_digests, self.contents or self._rounded_digests)
        by_content = np.lexsort([key for key in keys if key is not None])
        # NumPy promises that RandomState's stream never changes, and does not promise it of Generator's.
        return by_content[np.random.RandomState(0).permutation(len(self))]

    @cached_property
    def row_digests(self) -> list[str]:
        """Equal exactly where rows are equal."""
        return self._rounded_digests if self.values.dtype == np.float32 else _digests(self.values)

    @cached_property
    def _rounded_digests(self) -> list[str]:
        """Saving features in single precision does not make them another set."""
        return _digests(row.astype(np.float32, copy=False) for row in self.values)

    @cached_property
    def identity(self) -> Setting:
        """The `reference` setting of a result that is measured against this set."""
        probe, variance, along_probe = probe_vector(self.dimensions), 0.0, 0.0
        for block in row_blocks(self.values, self.order):
            centred = block - self.mean
            variance += np.vdot(centred, centred) / max(len(self) - 1, 1)
            along_probe += np.square(centred @ probe).sum() / max(len(self) - 1, 1)
        fingerprints = [
            fingerprint_set(Scheme.FEATURES, self._rounded_digests),
            _moments(self.mean, variance, along_probe),
        ]
        if self.contents is not None:
            fingerprints.insert(0, fingerprint_set(Scheme.CONTENT, self.contents))
        return Setting(f"{len(self):,} images", tuple(fingerprints))

    def name(self, row: int) -> str:
        """What to call one image."""
        if self.ids is not None:
            return self.ids[row]
        return f"row {row}" if self.pictures is None else self.pictures[row].name


class FeatureStatistics:
    """The mean and covariance of a set's features, such as pytorch-fid saves. They suffice for `fid` alone.

    Nothing in them says how many images they came from, or through which extractor. A result stays
    unverified until `count` and `extractor` do.
    """

    def __init__(
        self,
        mean: ArrayLike,
        covariance: ArrayLike,
        *,
        count: int | None = None,
        extractor: SettingLike | None = None,
        preprocessing: SettingLike | None = None,
    ) -> None:
        self.mean: Floats = _as_numbers(mean).astype(np.float64)
        self.covariance: Floats = _as_numbers(covariance).astype(np.float64, order="C")
        self.count = count
        self.dimensions = self.mean.size
        if self.mean.ndim != 1 or not self.dimensions or self.covariance.shape != (self.dimensions,) * 2:
            raise EvalcoreError(
                "Statistics are a mean of shape (D,) and a covariance of shape (D, D), "
                f"but got {self.mean.shape} and {self.covariance.shape}."
            )
        if not (np.isfinite(self.mean).all() and np.isfinite(self.covariance).all()):
            raise EvalcoreError("The mean or the covariance holds NaN or infinity.")
        probe = probe_vector(self.dimensions)
        lopsided = np.abs(self.covariance @ probe - probe @ self.covariance).max()
        if lopsided > 1e-4 * self.covariance.trace():
            raise EvalcoreError("The covariance is not symmetric, or has negative variances.")
        if count is not None and count < 2:
            raise EvalcoreError(f"A covariance comes from at least 2 images, but count is {count}.")
        self.extraction = Extraction.of(extractor, preprocessing)
        if self.extraction.extractor is not None:
            declared = replace(self.extraction.extractor, declared=True)
            self.extraction = self.extraction._replace(extractor=declared)

    @cached_property
    def identity(self) -> Setting:
        """The `reference` setting of a result that is measured against these statistics."""
        probe = probe_vector(self.dimensions)
        moments = _moments(self.mean, self.covariance.trace(), float(probe @ self.covariance @ probe))
        return Setting("a mean and covariance", (moments,))


def check_dimensions(one: Features | FeatureStatistics, other: Features | FeatureStatistics) -> None:
    if one.dimensions != other.dimensions:
        raise EvalcoreError(
            f"One set's features have {one.dimensions:,} dimensions and another's {other.dimensions:,}. "
            "All must come from the same extractor."
        )


def _moments(mean: Floats, variance: float, along_probe: float) -> str:
    """A fingerprint that rows and their statistics share. Each sum is positive, so its digits are stable."""
    step = probe_vector(len(mean)) * np.sqrt(variance / len(mean))
    sums = (variance, along_probe, np.square(mean - step).sum(), np.square(mean + step).sum())
    return fingerprint(Scheme.MOMENTS, [f"{value:.4e}" for value in sums])


def _digests(rows: Iterable[Rows]) -> list[str]:
    return [digest(row.data) for row in rows]


def _as_numbers(given: Any) -> NDArray[Any]:
    try:
        array = as_numpy(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise EvalcoreError(f"Features must be one array of numbers, with rows alike ({error}).") from error
    if array.dtype.kind not in "biuf":
        raise EvalcoreError(
            f"Features must be real numbers, but got {type(given).__name__} of {array.dtype}."
        )
    return array


def _as_rows(given: ArrayLike) -> Rows:
    array = _as_numbers(given)
    if array.ndim == 4 and array.shape[2:] == (1, 1):  # a pooling layer's output
        array = array[:, :, 0, 0]
    if array.shape == (0,):
        array = array.reshape(0, 1)
    if array.ndim != 2 or not array.shape[1]:
        raise EvalcoreError(
            f"Features have the shape (images, dimensions), but got {array.shape}. "
            "For images, use extract_features."
        )
    # Adding zero copies, and turns −0.0 into 0.0, which has other bytes.
    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    rows: Rows = np.add(array, 0, dtype=dtype, order="C")
    if rows.size and not (rows.min() >= -MAX_FEATURE_VALUE and rows.max() <= MAX_FEATURE_VALUE):
        bad = np.flatnonzero(~(np.abs(rows) <= MAX_FEATURE_VALUE).all(axis=1))
        raise EvalcoreError(
            f"Features hold NaN, infinity or a value beyond ±{MAX_FEATURE_VALUE:g} in {len(bad):,} of "
            f"{len(rows):,} rows, first in row {bad[0]}."
        )
    rows.flags.writeable = False
    return rows


class Extraction(NamedTuple):
    """An extractor and its preprocessing. Either is None where it is not known."""

    extractor: Setting | None
    preprocessing: Setting | None

    @classmethod
    def of(cls, extractor: SettingLike | None, preprocessing: SettingLike | None) -> Extraction:
        if isinstance(extractor, str):
            extractor = extractor_name(extractor) or None
        if preprocessing is None and extractor is not None:
            preprocessing = OWN_PREPROCESSING
        return cls(*(None if given is None else Setting.of(given) for given in (extractor, preprocessing)))

    def shared_with(self, other: Extraction) -> Extraction:
        """What is known of both. Features that are known to be made in different ways are refused."""
        return Extraction(*map(_shared, self._fields, self, other))


def extractor_name(name: str) -> str:
    """One name for an extractor that goes by several.

    >>> extractor_name("facebook/dinov2-base"), extractor_name("Inception-v3")
    ('dinov2-base', 'inception')
    """
    name = name.strip()
    if name.lower() in {INCEPTION, "inception-v3", "inception_v3", "inceptionv3", "inception-v3-compat"}:
        return INCEPTION
    return name.removeprefix("facebook/") if name.startswith("facebook/dinov2") else name


def _shared(field: str, one: Setting | None, other: Setting | None) -> Setting | None:
    if one is None or other is None:
        return None
    measured = one.fingerprints and other.fingerprints
    if one.fingerprints != other.fingerprints if measured else one.label != other.label:
        second = "another of that name" if one.label == other.label else repr(other.label)
        raise EvalcoreError(
            f"One set's {field} is {one.label!r} and another's is {second}. "
            "Distances between their features would mean nothing."
        )
    fuller = max(one, other, key=lambda setting: (len(setting.fingerprints), len(setting.details)))
    return replace(fuller, declared=one.declared or other.declared)


def blocks(count: int, cuts: Iterable[int] = ()) -> list[slice]:
    """Slices of at most BLOCK_ROWS that cover range(count), and that no cut falls inside."""
    ends = sorted({cut for cut in cuts if cut < count} | {count})
    return [
        slice(start, min(start + BLOCK_ROWS, end))
        for begin, end in zip([0, *ends], ends, strict=False)
        for start in range(begin, end, BLOCK_ROWS)
    ]


def row_blocks(values: Rows, rows: Integers) -> Iterator[Rows]:
    """The chosen rows, a block at a time, so that no step needs a second copy of a whole set."""
    return (values[rows[block]] for block in blocks(len(rows)))


def mean_of(values: Rows, rows: Integers) -> Floats:
    sums = [block.sum(axis=0, dtype=np.float64) for block in row_blocks(values, rows)]
    mean: Floats = np.sum(sums, axis=0) / len(rows)
    return mean


def probe_vector(dimensions: int) -> Floats:
    """A fixed direction with no pattern, along which two matrices that differ are all but sure to."""
    return np.cos(np.arange(dimensions, dtype=np.float64))
