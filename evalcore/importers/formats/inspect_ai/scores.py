"""An Inspect log's scores as Results, with each prompt's epochs as evidence."""

import math
from dataclasses import replace
from statistics import fmean

import pyarrow as pa

from evalcore.importers import loose
from evalcore.importers.formats.inspect_ai.log import Log
from evalcore.importers.formats.inspect_ai.protocol import log_settings, scorer
from evalcore.importers.loose import Json
from evalcore.importers.reported import reported_result, with_sums
from evalcore.importers.vocabulary import metric_as_spelled
from evalcore.result import Result

_ERRORS = ("stderr", "bootstrap_stderr", "bootstrap_std")
_SPREADS = {*_ERRORS, "std", "var", "ci", "ci_wilson"}
_MEANS = {"accuracy", "mean"}
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def log_results(log: Log) -> list[Result]:
    scores = loose.mappings(log.results.get("scores"))
    if not scores:  # The first version of the format had one scorer.
        scores = [{**loose.mapping(log.results, "scorer"), "metrics": log.results.get("metrics")}]
    return [result for score in scores for result in _score_results(log, score, first=scores[0])]


def _score_results(log: Log, score: Json, *, first: Json) -> list[Result]:
    metrics = {key.rpartition("/")[2]: loose.mapping(m) for key, m in loose.mapping(score, "metrics").items()}
    error = next((metrics[name] for name in _ERRORS if name in metrics), {})
    cluster = loose.text((loose.mapping(error, "params") or loose.mapping(error, "options")).get("cluster"))
    examples = _examples(log, score, cluster)
    completed = loose.count(log.results.get("completed_samples"))
    # `completed_samples` counts every epoch.
    n = loose.count(score.get("scored_samples")) or (len(examples) if examples else None)
    n = n or (math.ceil(completed / log.epochs) if completed else None)
    if examples is not None and len(examples) != n:
        examples = None
    settings = log_settings(log, n=n, contents=examples["content"].to_pylist() if examples else None)
    reducer = loose.text(score.get("reducer"))
    results = []
    for name, metric in metrics.items():
        value = loose.number(metric.get("value"))
        if (
            value is None
            or not name.strip()
            or {name, loose.text(metric.get("group"))} & _SPREADS
            or name.endswith("_stderr")
        ):
            continue
        own_error = error if name in _MEANS else metrics.get(f"{name}_stderr", {})
        declared = replace(
            metric_as_spelled(loose.text(name)),
            conditions=("prompt", "sampling"),
            unbiased_in_n=name in _MEANS and (reducer in ("", "mean") or reducer.startswith("pass_")),
        )
        result = reported_result(
            declared,
            value,
            stderr=loose.number(own_error.get("value")),
            n=n,
            settings={**settings, "scorer": scorer(log, score, metric)},
            examples=examples,
            dataset=log.task,
            variant=_variant(score, first),
            step=log.model.step,
            notes=_notes(log, score),
        )
        results.append(result)
    return results


def _variant(score: Json, first: Json) -> str:
    """The first scorer's mean is the plain metric, so that it meets the same metric under another scorer."""
    name, reducer = loose.text(score.get("name")), loose.text(score.get("reducer"))
    is_plain = name == loose.text(first.get("name")) and score.get("scorer") in (None, name)
    return ", ".join(filter(None, ["" if is_plain else name, "" if reducer == "mean" else reducer]))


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


def _examples(log: Log, score: Json, cluster: str) -> pa.Table | None:
    """A row for each prompt that was scored."""
    reduced = _reduced(log, score)
    rows, totals = [], []
    for key, prompt in log.prompts.items():
        epochs = [prompt.epochs[epoch] for epoch in sorted(prompt.epochs)]
        values = [_grade(scores.get(_scorer_key(score, scores)), score) for _, scores in epochs]
        graded = [value for value in values if value is not None]
        total = reduced.get(key, fmean(graded) if graded else None)
        if total is not None:
            totals.append(total)
            rows.append(
                {
                    "id": key,
                    "content": prompt.content,
                    "samples": len(graded),
                    "input": prompt.input,
                    "expected": prompt.expected,
                    "outputs": [output for output, _ in epochs],
                    "outcomes": [None if value is None else value >= 1 for value in values],
                    **({"cluster": loose.text(prompt.metadata.get(cluster, key))} if cluster else {}),
                }
            )
    if not rows:
        return None
    table = pa.Table.from_pylist(rows)
    if not all(0 <= total <= 1 for total in totals):
        table = table.drop_columns("outcomes")  # Marks out of ten neither pass nor fail.
    return with_sums(table, totals)


def _reduced(log: Log, score: Json) -> dict[str, float | None]:
    """Each prompt's score as Inspect's own reducer gave it."""
    for reduction in log.reductions:
        same_scorer = reduction.get("scorer") in (score.get("name"), score.get("scorer"))
        if same_scorer and reduction.get("reducer") == score.get("reducer"):
            samples = loose.mappings(reduction.get("samples"))
            return {
                loose.text(sample.get("sample_id")): _grade(sample.get("value"), score) for sample in samples
            }
    return {}


def _scorer_key(score: Json, scores: Json) -> str:
    names = (loose.text(score.get("name")), loose.text(score.get("scorer")))
    return next((name for name in names if name in scores), "")


def _grade(value: object, score: Json) -> float | None:
    """A score as Inspect's `value_to_float` reads it. A scorer that returns an object gives a score a key."""
    if isinstance(value, dict):
        value = value.get(loose.text(score.get("name")))
    if isinstance(value, str):
        value = _GRADES.get(value, _WORDS.get(value.lower(), loose.finite(value) or 0.0))
    found = loose.finite(value)
    return found if found is not None and abs(found) < 1e100 else None
