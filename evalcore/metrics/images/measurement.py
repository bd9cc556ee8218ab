"""What every image metric shares: its checks, its protocol, its ladder of sample sizes, and its Result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from evalcore._util.arrays import Flags
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.evidence import Chart, Evidence
from evalcore.inputs.images.storage import LOSSLESS, describe_storage, stored_differently
from evalcore.metrics.images.features import Features, FeatureStatistics, check_dimensions, storage_of
from evalcore.protocol import Setting, SettingLike, sample_count
from evalcore.result import Metric, Result
from evalcore.stats.intervals import Estimate, share_estimate

DATASET = "images"
EXTRACTION = ("extractor", "preprocessing")
AGAINST_REFERENCE = (*EXTRACTION, "reference")
CONDITIONS = ("prompt", "sampling")
MAX_CHART_BARS = 40
#: The detail of a setting that says how its images were stored.
STORED_AS = "stored_as"

#: The subsample sizes that results record. Stored results are bridged on them, so they never change.
LADDER = tuple(step * 10**power for power in range(1, 7) for step in (1, 2, 5))


def require_features(metric: str, *, at_least: int, **sets: object) -> None:
    """Check that each named set is Features, of enough images."""
    for name, features in sets.items():
        if isinstance(features, FeatureStatistics):
            raise NotApplicableError(
                f"{metric} needs each image's features, but {name} is a mean and covariance."
            )
        if not isinstance(features, Features):
            raise EvalcoreError(
                f"{name} must be Features, but got {type(features).__name__}. "
                "Wrap an array as Features(array, extractor=NAME)."
            )
        if len(features) < at_least:
            raise NotApplicableError(
                f"{metric} needs at least {at_least} images in each set, but {name} has {len(features)}."
            )


def require_distinct(metric: str, *, at_least: int, **sets: Features) -> None:
    """Check that each named set has enough images that are not copies of each other."""
    for name, features in sets.items():
        if (count := len(set(features.row_digests))) < at_least:
            raise NotApplicableError(
                f"{metric} needs at least {at_least} different images in {name}, but it has {count}."
            )


class Measurement:
    """Generated images, and the reference that they are measured against if there is one.

    Attributes:
        sizes: The ladder's sizes from `smallest` up, and last the full size.
    """

    def __init__(
        self,
        generated: Features | FeatureStatistics,
        reference: Features | FeatureStatistics | None = None,
        *,
        dataset: str | None,
        smallest: int = 2,
    ) -> None:
        self.dataset = dataset or DATASET
        self.count = generated.count
        self.sizes = [size for size in LADDER if smallest <= size < (self.count or 0)] + [self.count or 0]
        self.extraction = generated.extraction
        counts = {"generated": generated.count}
        if reference is not None:
            check_dimensions(reference, generated)
            self.extraction = reference.extraction.shared_with(generated.extraction)
            counts["reference"] = reference.count
        self._notes = tuple(
            f"Left out {len(side.skipped):,} of the {name} images as unreadable. The first: {side.skipped[0]}"
            for name, side in (("generated", generated), ("reference", reference))
            if isinstance(side, Features) and side.skipped
        )
        self._storage, real = storage_of(generated), storage_of(reference)
        if (
            self._storage
            and real
            and LOSSLESS not in self._storage
            and stored_differently(self._storage, real)
        ):
            self._notes += (
                f"The generated images are stored as {describe_storage(self._storage)} and the real ones as "
                f"{describe_storage(real)}, so this measures the compression too.",
            )
        known = {name: count for name, count in counts.items() if count is not None}
        stated = any(isinstance(side, FeatureStatistics) for side in (generated, reference))
        self.protocol: dict[str, Setting | None] = {
            "dataset": Setting(self.dataset),
            "sample_count": replace(sample_count(**known), declared=stated) if known == counts else None,
            "reference": None if reference is None else _with_storage(reference.identity, real),
            **self.extraction._asdict(),
        }

    def result(
        self,
        metric: Metric,
        estimates: Sequence[Estimate],
        *,
        scorer: SettingLike | None,
        gallery: pa.Table | None = None,
        charts: Sequence[Chart] = (),
        details: Mapping[str, Any] | None = None,
        caption: str = "",
        notes: Sequence[str] = (),
    ) -> Result:
        """The Result of one estimate for each of `sizes`, or of one estimate at the full size."""
        details, charts = dict(details or {}), list(charts)
        if len(estimates) == len(self.sizes) and self.count:
            details["ladder"] = [
                {"n": size, "value": estimate.value, "stderr": estimate.stderr}
                for size, estimate in zip(self.sizes, estimates, strict=True)
            ]
        if len(estimates) > 1 and not metric.unbiased_in_n:
            title, values = f"{metric.label} against N", [estimate.value for estimate in estimates]
            charts.append(Chart("line", title, "Generated images", metric.label, self.sizes, values))
        table = pa.table({}) if gallery is None else gallery
        protocol = {**self.protocol, "scorer": None if scorer is None else Setting.of(scorer)}
        # Compression is a step of preprocessing. Where a classifier alone reads the images, it is of scoring.
        reader = "preprocessing" if "preprocessing" in metric.protocol_fields else "scorer"
        protocol[reader] = _with_storage(protocol[reader], self._storage)
        return Result(
            definition=metric,
            dataset=self.dataset,
            n=self.count,
            protocol={name: known for name in metric.protocol_fields if (known := protocol[name])},
            details=details,
            evidence=Evidence.of(table, charts=charts) if charts or len(table) else None,
            caption=caption,
            notes=(*notes, *self._notes),
            **estimates[-1]._asdict(),
        )


def _with_storage(setting: Setting | None, shares: Mapping[str, float] | None) -> Setting | None:
    """A detail, and not a label or a fingerprint, so that results which lack it still compare."""
    return replace(setting, details={**setting.details, STORED_AS: shares}) if setting and shares else setting


def share_ladder(flags: Flags, sizes: Sequence[int]) -> list[Estimate]:
    """The share of flagged images among the first of each size."""
    return [
        share_estimate(float(flags[:size].mean()), size, method="Wilson, by generated image")
        for size in sizes
    ]
