"""Which column of a table of results is what."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.importers.names import metric_named
from evalcore.inputs.settings import field_named
from evalcore.inputs.tables.cells import header_key, is_missing
from evalcore.inputs.tables.table import Table
from evalcore.result import Direction

#: The headers of each role, beside its own name.
_ROLES = {
    "run": ("run_name", "name"),
    "model": ("model_name", "model_id", "system", "method"),
    "dataset": ("dataset_name", "task", "task_name", "benchmark", "eval", "test_set"),
    "metric": ("metric_name", "measure"),
    "value": ("score", "result", "mean"),
    "stderr": ("se", "sem", "std_err", "standard_error"),
    "low": ("ci_low", "ci_lower", "lower"),
    "high": ("ci_high", "ci_upper", "upper"),
    "variant": ("filter",),
    "step": ("global_step", "iteration", "training_step"),
    "seed": (),
    "split": (),
    "date": ("timestamp", "created", "start_time"),
    "direction": ("higher_is_better",),
}
#: Numbers that describe a run, and measure nothing.
_NOT_METRICS = re.compile(
    r"lr|learningrate|batchsize|bs|epochs?|(num|n)?param(eter)?s[mb]?|(model)?size[mb]?|layers|weightdecay|"
    r"warmup(steps)?|dropout|rank|version|year|index|no|(run|job)?id|checkpoint|commit|notes?|comments?|unnamed[0-9]+"
)
_SPREAD = re.compile(
    r"(.+?)[\s_(/.-]+(std_?err|std err|se|sem|standard[ _]error|std|sd|stdev|ci|ci95)\)?", re.I
)
_ARROWS = {"↑": Direction.HIGHER, "↓": Direction.LOWER, "⬆": Direction.HIGHER, "⬇": Direction.LOWER}
_PERCENT = re.compile(r"[(\[]\s*(in )?%\s*[)\]]|%\s*$")


class ColumnHeader(NamedTuple):
    """What a metric's header says, as in `hellaswag/acc (%) ↑`."""

    metric: str
    dataset: str
    direction: Direction | None
    percent: bool

    @classmethod
    def of(cls, header: str) -> ColumnHeader:
        direction = next((way for arrow, way in _ARROWS.items() if arrow in header), None)
        bare = re.sub(r"\(?[↑↓⬆⬇]\ufe0f?\)?", "", header).strip()
        name = _PERCENT.sub("", bare).strip()
        dataset, _, metric = name.rpartition("/")
        if not _is_known_metric(metric):  # Such as tokens/s.
            dataset, metric = "", name
        return cls(metric.strip() or header, dataset.strip(), direction, name != bare)


@dataclass(frozen=True)
class TableSchema:
    """The columns of one table, by what they hold.

    Attributes:
        values: Each column of results, with the column of its standard errors if it has one.
        by_model: Whether the headers of `values` name models, and not metrics.
        settings: Columns of protocol and conditions, by the name that the vocabulary knows each by.
        others: Columns that are kept as a run's provenance.
    """

    table: Table
    roles: dict[str, str]
    values: dict[str, str | None]
    by_model: bool
    settings: dict[str, str]
    others: list[str]

    @classmethod
    def of(cls, table: Table, named: Mapping[str, str], *, doubtful: bool) -> TableSchema | None:
        """None if it is not a table of results, which a `doubtful` one must prove by naming a known metric.

        `named` gives the header of any role or setting.
        """
        roles, settings = _roles_and_settings(table, named)
        rest = [name for name in table.names if name not in {*roles.values(), *settings.values()}]
        if "metric" in roles and "value" in roles:
            return cls(table, roles, {roles["value"]: roles.get("stderr")}, False, settings, rest)
        if "value" in roles:  # Without a column of metrics' names, `score` is itself one.
            rest.append(roles.pop("value"))
        spreads = _spreads(rest)
        measured = [name for name in rest if name not in spreads and _holds_results(table, name)]
        has_models = bool({"model", "run"} & roles.keys())
        has_known = any(_is_known_metric(ColumnHeader.of(name).metric) for name in measured)
        by_model = not has_models and ("metric" in roles or ("dataset" in roles and not has_known))
        if not measured or not (has_known or ((has_models or by_model) and not doubtful)):
            return None
        errors = {of: name for name, (of, is_error) in spreads.items() if is_error}
        shared = roles.get("stderr") if len(measured) == 1 else None
        values = {name: errors.get(name, shared) for name in measured}
        return cls(
            table, roles, values, by_model, settings, [n for n in rest if n not in {*values, *spreads}]
        )


def _is_known_metric(name: str) -> bool:
    metric = metric_named(name)
    return metric.share or metric.direction is not Direction.NONE


def check_roles(named: Mapping[str, str]) -> None:
    for role in named:
        if role not in _ROLES and field_named(role) is None:
            raise EvalcoreError(
                f"A column can't be {role!r}. It can be {', '.join(_ROLES)}, "
                "or a setting such as n or tokenizer."
            )


def _roles_and_settings(table: Table, named: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    chosen = {role: table.require(header, option="--column") for role, header in named.items()}
    roles = {role: column for role, column in chosen.items() if role in _ROLES}
    for role, others in _ROLES.items():
        found = table.find(role, *others)
        if role not in roles and found is not None and found not in chosen.values():
            roles[role] = found
    # pandas leaves the header of its index empty, and `name` is as vague.
    vague = next((name for name in table.names[:1] if name.startswith("Unnamed: ")), table.find("name"))
    if vague is not None and vague not in chosen.values():
        labels = set(table.ids(vague, missing=""))
        if "metric" not in roles and all(_is_known_metric(ColumnHeader.of(label).metric) for label in labels):
            roles = {role: column for role, column in roles.items() if column != vague} | {"metric": vague}
        elif not {"run", "model"} & roles.keys():
            roles["model"] = vague
    settings = {name: column for name, column in chosen.items() if name not in _ROLES}
    taken = {*roles.values(), *chosen.values()}
    settings |= {
        name: name
        for name in table.names
        if name not in taken and name not in settings and field_named(name) not in (None, "model", "dataset")
    }
    return roles, settings


def _spreads(names: list[str]) -> dict[str, tuple[str, bool]]:
    """Columns such as `acc_stderr`: whose spread each is, and whether it is a standard error."""
    by_key = {header_key(name): name for name in names}
    found = {}
    for name in names:
        parts = _SPREAD.fullmatch(_PERCENT.sub("", name).strip())
        if parts and header_key(parts[1]) in by_key:
            found[name] = (
                by_key[header_key(parts[1])],
                header_key(parts[2]) in {"stderr", "se", "sem", "standarderror"},
            )
    return found


def _holds_results(table: Table, name: str) -> bool:
    """Mostly numbers. A slip among them is then an error, and not a reason to drop the column."""
    if _NOT_METRICS.fullmatch(header_key(name)):
        return False
    filled = [cell for cell in table.ids(name, missing="") if not is_missing(cell)]
    numbers = sum(
        bool(re.fullmatch(r"[*+−-]*([0-9.,][0-9.,'’eE%±+/()*†\s-]*|inf|nan)", cell, re.I)) for cell in filled
    )
    return numbers > 0 and (numbers >= len(filled) / 2 or _is_known_metric(ColumnHeader.of(name).metric))
