"""What makes a run read well in MLflow's own UI. No result is ever assembled from it."""

import re
from collections.abc import Mapping, Sequence

from evalcore.protocol import CONDITION_FIELDS, PROTOCOL_FIELDS, digest
from evalcore.result import Result, ResultKey, settings_of
from evalcore.run import Run
from evalcore.tracking.format.documents import METRIC_PREFIX, TAG_LIMIT, storable
from evalcore.tracking.format.records import StoredMeasurement

_KEY_LIMIT = 250
_PARAM_LIMIT = 500
_SHOWN_AS_PARAMS = (*CONDITION_FIELDS, "step", "seed", *PROTOCOL_FIELDS)


def metric_key(key: ResultKey, *, as_file: bool = False) -> str:
    """A name that MLflow accepts and that no other series has. Other characters become `-XX-`, in hex.

    Args:
        as_file: Whether the store keeps it as a path, where a metric's file cannot hold its variants.

    >>> metric_key(ResultKey("katas", "pass@1", ""))
    'evalcore/katas/pass-40-1'
    """
    parts = key if key.variant else key[:2]
    name = METRIC_PREFIX + "/".join(map(_escaped, parts))
    if as_file and key.variant:
        name = "-2F-".join(name.rsplit("/", 1))
    if len(name.encode()) <= _KEY_LIMIT:
        return name
    return f"{name.encode()[: _KEY_LIMIT - 20].decode(errors='ignore')}-{digest(name)}"


def parameters(run: Run) -> dict[str, str]:
    """The settings on which all of a run's results agree, for MLflow's columns and filters."""
    labels: dict[str, set[str]] = {}
    for result in run.results:
        settings = {**settings_of(result), "step": result.step, "seed": result.seed}
        for name in _SHOWN_AS_PARAMS:
            if settings.get(name) is not None:
                labels.setdefault(name, set()).add(str(settings[name]))
    agreed = {name: storable(label) for name, (label, *others) in labels.items() if not others}
    return {name: label for name, label in agreed.items() if len(label) <= _PARAM_LIMIT}


def users_parameters(params: Mapping[str, str], measurements: Sequence[StoredMeasurement]) -> dict[str, str]:
    """The params of a run that evalcore made, without those that only repeat its results' settings."""

    def label(each: StoredMeasurement, name: str) -> object:
        own = each.series.protocol.get(name) or each.conditions.get(name)
        return getattr(each.entry, name) if name in ("step", "seed") else own

    return {
        name: text
        for name, text in params.items()
        if name not in _SHOWN_AS_PARAMS
        or all(text != storable(str(label(each, name))) for each in measurements)
    }


def tags(run: Run) -> dict[str, str]:
    """MLflow's own tags for a run's source and description."""
    known = {
        "mlflow.user": run.provenance.get("user", "")[:_KEY_LIMIT],
        "mlflow.source.name": run.provenance.get("command", "")[:_PARAM_LIMIT],
        "mlflow.source.git.commit": run.provenance.get("commit", "").removesuffix("-dirty"),
        "mlflow.note.content": _description(list(run.shown().values())),
    }
    return {name: storable(value) for name, value in known.items() if value}


def _escaped(part: str) -> str:
    unsafe = r"[^\w.\- ]|-(?=[0-9A-F]+(?:-|[^\w. ]))|^\.(?=\.?$)"
    return re.sub(unsafe, lambda found: f"-{ord(found[0]):02X}-", part) or "-0-"


def _description(results: Sequence[Result]) -> str:
    """A list, since MLflow draws a table's columns with no space between them."""
    text = ""
    for shown, result in enumerate(results):
        name = result.definition.label + (f" ({result.variant})" if result.variant else "")
        line = f"- {_as_text(name)} on {_as_text(result.dataset)}: **{result.value:.5g}**"
        if result.low is not None and result.high is not None:
            line += f", 95% interval {result.low:.5g} to {result.high:.5g}"
        line += "\n" if result.n is None else f", n = {result.n:,}\n"
        if len(text) + len(line) > TAG_LIMIT - 50:
            return f"{text}- and {len(results) - shown:,} more"
        text += line
    return text


def _as_text(text: str) -> str:
    """Entities are never taken for Markdown or HTML."""
    return re.sub(r"[^\w .,()=-]|_", lambda found: f"&#{ord(found[0])};", text)
