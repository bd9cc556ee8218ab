"""Which runs a caller means: by filters, or by a person's name for one."""

import difflib
import re
from collections.abc import Collection
from datetime import UTC, date, datetime, time
from typing import TypedDict

from evalcore.catalog.columns import Columns
from evalcore.catalog.expressions import where_condition
from evalcore.catalog.index import Index
from evalcore.errors import EvalcoreError, require_known
from evalcore.tracking.format.documents import storable

Names = str | Collection[str] | None

_OF_RUNS = ("experiment", "model", "status")
_OF_SERIES = ("dataset", "metric", "variant")

_WITH_STEP = re.compile(r"(.+)@(-?[0-9]{1,18})", re.DOTALL)
_LISTED = 5
_NAMES_TO_SUGGEST_FROM = 2000


class RunFilters(TypedDict, total=False):
    """Conditions that a run must all meet. None and an empty list leave one out.

    Attributes:
        search: Words that must each appear in its name, id, model or experiment, in any case.
        dataset, metric, variant: It must have a result that matches all of these.
        since, until: When it started, from `since` and before `until`. A time with no zone is in UTC.
        where: A condition on its params, metrics and tags, such as `lr < 1e-3 and optimizer = adamw`.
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
    where: str | None


def run_condition(index: Index, filters: RunFilters) -> tuple[str, list[object]]:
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
    if expression := (filters.get("where") or "").strip():
        condition, values = where_condition(expression, Columns(index))
        conditions.append(f"({condition})")
        parameters += values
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


def resolve(index: Index, reference: str) -> tuple[str, int | None]:
    """The id and step that an id, a unique name or an id's prefix names, with or without `@STEP`.

    A run whose own name ends like a step is found by that name first.
    """
    if run_id := _find(index, reference):
        return run_id, None
    name, step = split_step(reference)
    if step is not None and (run_id := _find(index, name)):
        return run_id, step
    recent = index.fetch(
        f"SELECT name FROM cache.shown_runs ORDER BY started DESC LIMIT {_NAMES_TO_SUGGEST_FROM}"
    )
    close = difflib.get_close_matches(reference[:250], {name for (name,) in recent}, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else "`evalcore runs` lists them."
    raise EvalcoreError(f"No run has the name or id {reference!r}. {advice}")


def split_step(reference: str) -> tuple[str, int | None]:
    split = _WITH_STEP.fullmatch(reference)
    return (split[1], int(split[2])) if split else (reference, None)


def _find(index: Index, text: str) -> str | None:
    for condition in ("run_id = ?", "name = ?", "starts_with(run_id, ?)") if text else ():
        matches = index.fetch(
            f"""SELECT run_id, experiment, strftime(started, '%Y-%m-%d %H:%M')
                FROM cache.shown_runs WHERE {condition} ORDER BY started DESC""",
            [text],
        )
        if len(matches) > 1:
            listed = "".join(f"\n  {run_id}  {when}  {where}" for run_id, where, when in matches[:_LISTED])
            raise EvalcoreError(
                f"{text!r} fits {len(matches):,} runs. Name one by its id, or the start of it:{listed}"
            )
        if matches:
            return str(matches[0][0])
    return None
