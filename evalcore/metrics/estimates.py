"""Results from evidence, one at a time or as several that are measured together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import pyarrow as pa

from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart, Evidence
from evalcore.inputs.settings import filled, protocol_settings
from evalcore.protocol import CONDITION_FIELDS, FIELDS, Setting, SettingLike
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
    """The result with the user's own protocol fields, which must match for it to be compared.

    A built-in field or condition is declared, as by `declare`: it fills in what the result depends on and
    does not know. What was measured is never replaced.
    """
    return all_with_protocol([result], protocol)[0]


def all_with_protocol(results: Iterable[Result], protocol: Mapping[str, SettingLike] | None) -> list[Result]:
    """`with_protocol` for results that are measured together. A built-in field need concern only one."""
    results = list(results)
    for name, setting in protocol_settings(protocol).items():
        if name in FIELDS and not any(_depends_on(result, name) for result in results):
            raise EvalcoreError(
                f"{name} is a built-in field, on which {listed(dict.fromkeys(r.metric for r in results))} "
                f"does not depend. For a field of your own, choose another name, such as my_{name}."
            )
        results = [_with_setting(result, name, setting) for result in results]
    return results


def _depends_on(result: Result, name: str) -> bool:
    return name in (*result.definition.protocol_fields, *result.definition.condition_fields)


def _with_setting(result: Result, name: str, setting: Setting) -> Result:
    if name in FIELDS and not _depends_on(result, name):
        return result
    settings = result.conditions if name in CONDITION_FIELDS else result.protocol
    if name in settings and not settings[name].doubt:
        if settings[name].label == setting.label:
            return result
        raise EvalcoreError(
            f"The {name} of {result.metric} is already {settings[name].label!r}, and protocol never replaces "
            f"that with {setting.label!r}. For a field of your own, choose another name, such as my_{name}."
        )
    settings = filled(settings, {name: setting}, (name,))
    if name in CONDITION_FIELDS:
        return replace(result, conditions=settings)
    is_named_now = name == "dataset" and result.dataset == UNNAMED_DATASET
    return replace(result, protocol=settings, dataset=setting.label if is_named_now else result.dataset)


@dataclass(frozen=True)
class Findings:
    """Unpacks into those of its results that could be measured, as in `ec.log(*findings)`."""

    def __iter__(self) -> Iterator[Result]:
        values = (getattr(self, field.name) for field in fields(self))
        return (value for value in values if isinstance(value, Result))

    def with_protocol(self, protocol: Mapping[str, SettingLike] | None) -> Self:
        """The same findings, with the user's protocol fields in each result."""
        names = [field.name for field in fields(self) if isinstance(getattr(self, field.name), Result)]
        return replace(self, **dict(zip(names, all_with_protocol(self, protocol), strict=True)))
