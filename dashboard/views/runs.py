"""Every run in the store, to search, filter, sort, group and select from."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import streamlit as st

from evalcore.analysis.params import is_hyperparameter, param_value
from evalcore.analysis.peers import measured_otherwise, recorded_otherwise, usual_result
from evalcore.analysis.unknowns import evals_of
from evalcore.catalog.columns import metric_column
from evalcore.catalog.filters import RunFilters
from evalcore.catalog.run_table import PARENT, RunRow, RunTable
from evalcore.errors import EvalcoreError
from evalcore.reports.sweeps import value_text
from evalcore.reports.terminal import printable
from evalcore.result import UNNAMED_DATASET, Direction, Result, ResultKey

from ..components import panels
from ..components.links import View
from ..components.pickers import MAX_RUNS, as_options, experiment_names, toolbar
from ..server.site import Site

RUNS_PER_PAGE = 40
MAX_MODELS = 1000
MAX_COLUMNS = 30
DEFAULT_PARAMS, DEFAULT_METRICS = 4, 3
# Judging a value reads its run, so in a longer order the greys stay where their values put them.
MAX_JUDGED = 1000
_STATUSES = {"": "Any", "FINISHED": "Finished", "RUNNING": "Running", "FAILED": "Failed", "KILLED": "Killed"}
_PERIODS = {"": "Any time", "1": "Past day", "7": "Past week", "30": "Past 30 days", "365": "Past year"}
_ATTRIBUTES = ("name", "experiment", "started")


class Choice(NamedTuple):
    """A column that these runs could have."""

    title: str
    detail: str
    is_default: bool = False
    key: ResultKey | None = None
    descends: bool = False


def show(site: Site, view: View) -> None:
    with toolbar():
        scope, filters = _filters(site, view)
    choices = site.cached(("columns", scope), lambda: _choices(site, scope))
    with toolbar():
        columns = _choose_columns(view, choices)
        groups = {"": "No groups", PARENT: "By parent", "model": "By model"}
        groups |= {
            name: f"By {printable(each.title)}" for name, each in choices.items() if each.detail == "param"
        }
        group = view.select("group", "Group", groups, width=220, label_visibility="collapsed")
    sort = view.choose("sort", ["", *_ATTRIBUTES, *choices])
    usual = "desc" if sort in ("", "started") or (sort in choices and choices[sort].descends) else "asc"
    order = view.choose("order", ("asc", "desc"), usual)
    view.show(sort=sort or None, order=order if sort else None, run=view.asked_all("run"))
    keys = {name: key for name in {*columns, sort} if name in choices and (key := choices[name].key)}
    yardsticks = {name: _yardstick(site, scope, key) for name, key in keys.items()}
    count = site.catalog.count_runs(**filters)
    page, pages = view.page_of(count, each=RUNS_PER_PAGE)

    def read(limit: int, offset: int) -> RunTable:
        return site.catalog.run_table(
            columns,
            sort=sort or None,
            descending=order == "desc",
            group_by=group or None,
            limit=limit,
            offset=offset,
            **filters,
        )

    start = (page - 1) * RUNS_PER_PAGE
    if sort in keys and start < MAX_JUDGED:
        whole = view.link(page=None, run=None)
        table = site.cached(
            whole, lambda: _greys_last(site, read(MAX_JUDGED, 0), keys[sort], yardsticks[sort])
        )
        rows = table.rows[start : start + RUNS_PER_PAGE]
    else:
        rows = read(RUNS_PER_PAGE, start).rows
    runs = {run.run_id: run for run in site.catalog.load_for_listing(row.run_id for row in rows)}
    panels.show(
        "runs",
        base=view.link(),
        rows=[(row, runs[row.run_id]) for row in rows if row.run_id in runs],
        columns={name: choices[name] for name in columns},
        yardsticks=yardsticks,
        measured_otherwise=measured_otherwise,
        recorded_otherwise=recorded_otherwise,
        evals_of=evals_of,
        param_text=lambda text: value_text(param_value(text)),
        several_experiments=scope is None and len(experiment_names(site, view)) > 1,
        sort=sort or "started",
        grouped_by=choices[group].title if group in choices else group,
        order=order,
        count=count,
        baselines={
            reference.partition("@")[0]
            for reference in site.cached("experiments", site.catalog.experiments).baseline.dropna()
        },
        problems=site.cached("problems", site.catalog.problems),
        view=view,
        page=page,
        pages=pages,
    )


def _filters(site: Site, view: View) -> tuple[str | None, RunFilters]:
    search = view.search("Name, id, model or experiment")
    experiments = {"": "All"} | as_options(experiment_names(site, view))
    resets = ["model", "column", "sort", "order", "group"]
    experiment = view.select("experiment", "Experiment", experiments, resets=resets, width=200) or None
    about = "Params, metrics and tags, with <, =, in (…), contains, and, or, not."
    where = view.text("where", "Filter", placeholder="lr < 1e-3 and eval_loss < 2", live=False, help=about)
    chosen = sum(bool(view.asked(name)) for name in ("model", "status", "days"))
    with st.popover(
        f"More ({chosen})" if chosen else "More", icon=":material/filter_list:", key="more-filters"
    ):
        models = site.cached(("models", experiment), lambda: site.catalog.models(experiment=experiment))
        models = [*models[:MAX_MODELS], *{view.asked("model") or ""}.intersection(models)]
        model = view.select("model", "Model", {"": "All"} | as_options(models))
        status = view.select("status", "Status", _STATUSES)
        days = view.select("days", "Started", _PERIODS)
    try:
        site.catalog.count_runs(where=where)
    except EvalcoreError as error:
        view.problems.append(f"The filter is not applied. {error}")
        where = ""
    return experiment, RunFilters(
        search=search,
        experiment=experiment,
        model=model or None,
        status=status or None,
        since=datetime.now(UTC) - timedelta(days=int(days)) if days else None,
        where=where,
    )


def _choices(site: Site, experiment: str | None) -> dict[str, Choice]:
    """Evals, then the params that vary, then the rest. Across experiments none is shown unasked."""
    catalog = site.catalog
    is_one = experiment is not None or (catalog.experiments().runs > 0).sum() == 1
    series = catalog.series(experiment=experiment)
    series = series.assign(aimless=series.direction == "none")
    series = series.sort_values(
        ["training_log", "aimless", "runs"], ascending=[True, True, False], kind="stable"
    )
    params = sorted(
        catalog.params(experiment=experiment),
        key=lambda each: (not each.varies, -each.runs, not each.is_numeric, -each.values),
    )
    telling = [each.key for each in params if each.varies and is_hyperparameter(each.key, each.example)]
    telling = telling[:DEFAULT_PARAMS] + [each.key for each in params if each.varies and each.key == "seed"]
    found = {
        f"params.{each.key}": Choice(each.key, "param", is_one and each.key in telling) for each in params
    }
    for place, row in enumerate(series.to_dict("records")):
        key = ResultKey(row["dataset"], row["metric"], row["variant"])
        detail = " · ".join(
            filter(None, [key.variant, "" if key.dataset == UNNAMED_DATASET else key.dataset])
        )
        is_default = is_one and place < DEFAULT_METRICS and not (row["training_log"] and place)
        descends = row["direction"] != Direction.LOWER
        found[metric_column(key)] = Choice(row["label"], detail or "metric", is_default, key, descends)
    return found | {
        f"tags.{each.key}": Choice(each.key, "tag") for each in catalog.tags(experiment=experiment)
    }


def _choose_columns(view: View, choices: Mapping[str, Choice]) -> list[str]:
    asked = view.asked_all("column")
    view.problems += [
        f"These runs have no column “{name[:100]}”." for name in asked or () if name not in choices
    ]
    wanted = [name for name, each in choices.items() if each.is_default] if asked is None else asked
    columns = [name for name in wanted if name in choices][:MAX_COLUMNS]
    labels = {name: printable(f"{each.title} ({each.detail})") for name, each in choices.items()}
    if len(set(labels.values())) < len(labels):
        labels = as_options(choices)
    style = {"placeholder": "Add params, metrics and tags as columns", "label_visibility": "collapsed"}
    view.select_many("column", "Columns", labels, columns, max_selections=MAX_COLUMNS, **style)
    view.show(column=columns or "")
    return columns


def _yardstick(site: Site, experiment: str | None, key: ResultKey) -> Result | None:
    """What a column is judged against: the baseline's result, or else one measured the usual way."""

    def find() -> Result | None:
        pinned = site.catalog.baseline(experiment) if experiment else None
        if pinned and key in pinned.shown():
            return pinned.shown()[key]
        listed = site.catalog.runs(
            experiment=experiment, dataset=key.dataset, metric=key.metric, limit=MAX_RUNS
        )
        runs = site.catalog.load_for_listing(listed.run_id, series=[key])
        return usual_result([result for run in runs for result in run.shown().values()])

    return site.cached(("yardstick", experiment, key), find)


def _greys_last(site: Site, table: RunTable, key: ResultKey, yardstick: Result | None) -> RunTable:
    """Within each group, so that a value which was measured otherwise never heads the list."""
    runs = site.catalog.load_for_listing((row.run_id for row in table.rows), series=[key])
    results = {run.run_id: run.shown().get(key) for run in runs}
    groups = {group: place for place, group in enumerate(table.groups)}

    def block(row: RunRow) -> tuple[int, ...]:
        result = results.get(row.run_id)
        is_grey = bool(
            result and (measured_otherwise(yardstick, result) or recorded_otherwise(yardstick, result))
        )
        heads_group = row.group is not None and row.group.key == row.run_id
        return groups[row.group] if row.group else 0, not heads_group, result is None, is_grey

    return replace(table, rows=sorted(table.rows, key=block))
