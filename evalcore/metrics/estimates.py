"""Results from evidence, one at a time or as several that are measured together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import pyarrow as pa

from evalcore.evidence import Chart, Evidence
from evalcore.protocol import Setting, SettingLike
from evalcore.result import UNNAMED_DATASET, Metric, Result
from evalcore.stats.estimators import Clusters, estimate


def result_from_evidence(
    metric: Metric,
    table: pa.Table,
    *,
    dataset: str | None,
    protocol: Mapping[str, Setting | None],
    charts: Sequence[Chart] = (),
    **fields: Any,
) -> Result:
    """The Result of a metric that is a ratio of sums over examples.

    Protocol fields that are None are unknown. `fields` are further attributes of the Result.
    """
    return Result(
        definition=metric,
        dataset=dataset or UNNAMED_DATASET,
        n=len(table),
        protocol={name: known for name in metric.protocol_fields if (known := protocol.get(name))},
        evidence=Evidence.of(table, charts=charts),
        **estimate(Clusters.of(table), metric.estimator)._asdict(),
        **fields,
    )


def with_protocol(result: Result, protocol: Mapping[str, SettingLike] | None) -> Result:
    """The result with the user's own protocol fields, which must match for it to be compared."""
    own = {name: Setting.of(value) for name, value in (protocol or {}).items()}
    return replace(result, protocol={**result.protocol, **own}) if own else result


@dataclass(frozen=True)
class Findings:
    """Unpacks into those of its results that could be measured, as in `ec.log(*findings)`."""

    def __iter__(self) -> Iterator[Result]:
        values = (getattr(self, field.name) for field in fields(self))
        return (value for value in values if isinstance(value, Result))
