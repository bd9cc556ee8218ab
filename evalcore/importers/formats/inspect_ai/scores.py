"""An Inspect log's scores as Results."""

import math
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from evalcore.importers import loose
from evalcore.importers.formats.inspect_ai.examples import score_examples
from evalcore.importers.formats.inspect_ai.log import Log
from evalcore.importers.formats.inspect_ai.protocol import log_settings, scorer
from evalcore.importers.loose import Json
from evalcore.importers.metric_names import metric_as_spelled
from evalcore.importers.reported import reported_result
from evalcore.result import Direction, Metric, Result

_ERRORS = {"stderr", "bootstrap_stderr", "bootstrap_std"}
_SPREADS = {*_ERRORS, "std", "var", "ci", "ci_wilson"}
_MEANS = {"accuracy", "mean"}


class _Reported(NamedTuple):
    """One of a score's metrics. Inspect's `grouped` reports a metric again for each `part` of the samples."""

    name: str
    part: str
    value: float | None
    options: Json
    is_spread: bool

    @classmethod
    def of(cls, key: str, metric: Json) -> "_Reported":
        options = loose.mapping(metric, "params") or loose.mapping(metric, "options")
        name, part = loose.text(key), ""
        if "group_key" in options and (inner := loose.text(loose.mapping(options, "metric").get("name"))):
            name, part = inner, loose.text(metric.get("name", key))
            part = "" if part == options.get("all_label", "all") else part
        name = name.rpartition("/")[2].strip()
        is_spread = bool({name, loose.text(metric.get("group"))} & _SPREADS) or name.endswith("_stderr")
        return cls(name, part, loose.number(metric.get("value")), options, is_spread)

    def is_error_of(self, other: "_Reported") -> bool:
        names = _ERRORS if other.name in _MEANS else {f"{other.name}_stderr"}
        # Grouping can also average the groups' errors, which gives no error of anything.
        averaged = not self.part and "groups" in (self.options.get("all"), other.options.get("all"))
        return self.name in names and self.part == other.part and not averaged


def results_in(log: Log) -> list[Result]:
    scores = loose.mappings(log.results.get("scores"))
    if not scores:  # The first version of the format had one scorer.
        scores = [{**loose.mapping(log.results, "scorer"), "metrics": log.results.get("metrics")}]
    return [result for score in scores for result in _score_results(log, score, first=scores[0])]


def _score_results(log: Log, score: Json, *, first: Json) -> list[Result]:
    metrics = [_Reported.of(key, loose.mapping(m)) for key, m in loose.mapping(score, "metrics").items()]
    cluster, slice_ = (
        next((loose.text(metric.options[key]) for metric in metrics if metric.options.get(key)), "")
        for key in ("cluster", "group_key")
    )
    examples = score_examples(log, score, cluster=cluster, slice_=slice_)
    n = _prompt_count(log, score, examples)
    if examples is not None and len(examples) != n:
        examples = None
    settings = log_settings(log, n=n, contents=examples["content"].to_pylist() if examples else None)
    results = []
    for metric in metrics:
        if metric.value is None or not metric.name or metric.is_spread:
            continue
        own, count = examples, n
        if metric.part:
            own = examples.filter(pc.equal(examples["slice"], metric.part)) if examples and slice_ else None
            count = len(own) if own else None
        result = reported_result(
            _declaration(metric.name, score),
            metric.value,
            stderr=next((error.value for error in metrics if error.is_error_of(metric)), None),
            n=count,
            settings={**settings, "scorer": scorer(log, score, metric.options)},
            examples=own or None,
            dataset=log.task,
            variant=_variant(score, first, metric.part),
            step=log.model.step,
            notes=_notes(log, score),
        )
        results.append(result)
    return results


def _prompt_count(log: Log, score: Json, examples: pa.Table | None) -> int | None:
    """Inspect's own counts take in every epoch, except that of scores which were reduced over epochs."""
    scored = loose.count(score.get("scored_samples"))
    if scored and log.config.get("epochs_reducer") != []:
        return scored
    if examples:
        return len(examples)
    every_epoch = scored or loose.count(log.results.get("completed_samples"))
    return math.ceil(every_epoch / log.epochs) if every_epoch else None


def _declaration(name: str, score: Json) -> Metric:
    metric, reducer = metric_as_spelled(name), loose.text(score.get("reducer"))
    if name == "mean":  # Of whatever the scorer measures.
        measured = loose.text(score.get("name"))
        direction = Direction.HIGHER if measured == "exact" else metric_as_spelled(measured).direction
        metric = replace(metric, label=f"Mean {measured}".strip(), direction=direction)
    unbiased = name in _MEANS and (reducer in ("", "mean") or reducer.startswith("pass_"))
    return replace(metric, conditions=("prompt", "sampling"), unbiased_in_n=unbiased)


def _variant(score: Json, first: Json, part: str) -> str:
    """The first scorer's mean is the plain metric, so that it meets the same metric under another scorer."""
    name, reducer = loose.text(score.get("name")), loose.text(score.get("reducer"))
    is_plain = name == loose.text(first.get("name")) and score.get("scorer") in (None, name)
    return ", ".join(filter(None, ["" if is_plain else name, "" if reducer == "mean" else reducer, part]))


def _notes(log: Log, score: Json) -> tuple[str, ...]:
    total, completed = (loose.count(log.results.get(key)) for key in ("total_samples", "completed_samples"))
    notes = []
    if log.status != "success":
        notes.append(f"Inspect's log has the status {log.status!r}.")
    if total and completed is not None and completed < total:
        notes.append(f"Only {completed:,} of {total:,} samples completed.")
    if unscored := loose.count(score.get("unscored_samples")):
        notes.append(f"{unscored:,} sample(s) could not be scored, and are left out.")
    if log.header.get("invalidated"):
        notes.append("Inspect's log marks some samples as invalidated.")
    return tuple(notes)
