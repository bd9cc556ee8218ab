"""An Inspect scorer's prompts as evidence, each with its epochs."""

from statistics import fmean

import pyarrow as pa

from evalcore.importers import loose
from evalcore.importers.formats.inspect_ai.log import Log
from evalcore.importers.loose import Json
from evalcore.importers.reported import with_sums

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def score_examples(log: Log, score: Json, *, cluster: str, slice_: str) -> pa.Table | None:
    """A row for each prompt that was scored. `cluster` and `slice_` are keys of its metadata, or empty."""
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
                    **({"slice": loose.text(prompt.metadata.get(slice_))} if slice_ else {}),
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
