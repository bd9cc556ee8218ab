"""Which runs a caller means."""

from __future__ import annotations

from collections.abc import Collection
from datetime import UTC, date, datetime, time
from typing import TypedDict

from evalcore.errors import require_known
from evalcore.tracking.documents import storable

Names = str | Collection[str] | None

_OF_RUNS = ("experiment", "model", "status")
_OF_SERIES = ("dataset", "metric", "variant")


class RunFilters(TypedDict, total=False):
    """Conditions that a run must all meet. None and an empty list leave one out.

    Attributes:
        search: Words that must each appear in its name, id, model or experiment, in any case.
        dataset, metric, variant: It must have a result that matches all of these.
        since, until: When it started, from `since` and before `until`. A time with no zone is in UTC.
    """

    search: str | None
    experiment: Names
    model: Names
    status: Names
    dataset: Names
    metric: Names
    variant: Names
    since: date | None
    until: date | None


def run_condition(filters: RunFilters) -> tuple[str, list[object]]:
    """A condition on `cache.shown_runs`, and its parameters. Users' text only ever travels as a parameter."""
    require_known(filters, RunFilters)
    conditions, parameters = _matching(filters, _OF_RUNS)
    for word in (filters.get("search") or "").split():
        conditions.append("contains(lower(concat_ws(' ', name, run_id, model, experiment)), lower(?))")
        parameters.append(storable(word))
    for moment, comparison in ((filters.get("since"), ">="), (filters.get("until"), "<")):
        if moment is not None:
            conditions.append(f"epoch_ms(started) {comparison} ?")
            parameters.append(_milliseconds(moment))
    of_series, values = series_condition(filters)
    if values:
        conditions.append(
            f"run IN (SELECT run FROM cache.results JOIN cache.series USING (series) WHERE {of_series})"
        )
    return " AND ".join(conditions) or "true", parameters + values


def series_condition(filters: RunFilters) -> tuple[str, list[object]]:
    conditions, parameters = _matching(filters, _OF_SERIES)
    return " AND ".join(conditions) or "true", parameters


def _matching(filters: RunFilters, columns: tuple[str, ...]) -> tuple[list[str], list[object]]:
    conditions: list[str] = []
    parameters: list[object] = []
    for column in columns:
        given = filters.get(column)
        names = [given] if isinstance(given, str) else given
        if isinstance(names, Collection) and len(names):
            conditions.append(f"{column} IN ({', '.join('?' * len(names))})")
            parameters += (storable(str(name)) for name in names)
    return conditions, parameters


def _milliseconds(moment: date) -> int:
    exact = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
    return round((exact if exact.tzinfo else exact.replace(tzinfo=UTC)).timestamp() * 1000)
