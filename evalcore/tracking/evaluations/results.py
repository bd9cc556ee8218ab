"""A logged mean, with the interval, protocol and evidence that its rows give."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from evalcore._util.text import counted, encodable, listed
from evalcore.errors import EvalcoreError
from evalcore.evidence import Evidence
from evalcore.inputs.settings import filled
from evalcore.metrics.examples import Examples
from evalcore.protocol import Scheme, Setting, fingerprint, fingerprint_set, sample_count
from evalcore.result import Estimator, Result
from evalcore.stats.scores import Scale, missing_shares, score_estimate
from evalcore.tracking.evaluations.rows import Evaluation, Row, Scorer, as_text


def with_rows(result: Result, evaluation: Evaluation, key: str) -> Result:
    """The result as its rows give it. `key` is its name in MLflow.

    Raises:
        EvalcoreError: If they do not give the logged value, and so are not all of its rows, or only its.
    """
    contents, rows = zip(
        *sorted(((_content(row), row) for row in evaluation.rows), key=lambda pair: pair[0]), strict=True
    )
    logged = [score for row in rows for score in row.scores.get(key, ()) if score.value is not None]
    mean = sum(score.value or 0.0 for score in logged) / len(logged) if logged else math.nan
    # MLflow's tables keep ten decimals, and a scorer may have summed in float32.
    if not (math.isfinite(mean) and math.isclose(mean, result.value, rel_tol=1e-6, abs_tol=1e-9)):
        raise EvalcoreError(f"They give {mean:.6g}, and not the logged value.")
    are_verdicts = all(score.is_verdict for score in logged)
    table = _table(rows, contents, key, are_verdicts=are_verdicts)
    failed = table["weight"].to_pylist().count(0)
    if failed == len(rows):
        raise EvalcoreError("The model raised on every row that was scored.")
    is_share = are_verdicts or (result.definition.share and all(0 <= (s.value or 0) <= 1 for s in logged))
    estimator = Estimator.RATE if is_share else Estimator.RATIO
    # With a scale, the rows are tested as the same numbers would be in `mean_score`.
    seen = [0.0, 1.0] if is_share else [score.value or 0.0 for score in logged]
    scale = Scale(min(seen), max(seen), is_share, float(missing_shares(table).mean()))
    found = score_estimate(table, estimator, scale)
    crashed = sum(row.crashed and any(s.value is not None for s in row.scores.get(key, ())) for row in rows)
    left_out = f"{failed:,} of {counted(len(rows), 'row')} failed or got no score"
    notes = [f"{left_out}, and the mean is over the rest."] * bool(failed)
    if crashed:
        notes.append(
            f"MLflow logged {result.value:.4g}, as it also scored {counted(crashed, 'row')} "
            "on which the model raised."
        )
    protocol = {
        "dataset": _dataset(result, contents, evaluation.doubt),
        "sample_count": sample_count(examples=len(rows)),
        "scorer": _scorer(evaluation.scorers[key], result.protocol.get("scorer")),
    }
    return replace(
        result,
        definition=replace(result.definition, estimator=estimator, share=is_share),
        protocol={**result.protocol, **protocol},
        n=len(rows),
        caption=f"{failed:,} of {len(rows):,} failed" if failed else "",
        notes=(*result.notes, *notes),
        details={**result.details, "missing": failed, **scale.as_details()},
        evidence=Evidence.of(table),
        **found._replace(value=found.value if crashed else result.value)._asdict(),
    )


def _content(row: Row) -> str:
    """An answer is part of its example, so a dataset that was relabelled is another dataset."""
    return fingerprint(Scheme.CONTENT, [row.inputs, row.expected]).partition(":")[2]


def _table(rows: Sequence[Row], contents: Sequence[str], key: str, *, are_verdicts: bool) -> pa.Table:
    scores = [row.scores.get(key, ()) for row in rows]
    values = [
        [None if row.crashed else score.value for score in own] or [None]
        for row, own in zip(rows, scores, strict=True)
    ]
    counts = [len(own) - own.count(None) for own in values]
    # An input that is asked twice is one example, however many rows it has.
    groups = [row.session or content for row, content in zip(rows, contents, strict=True)]
    examples = Examples(contents=contents, groups=groups if len(set(groups)) < len(rows) else None)
    texts = {
        "input": [as_text(row.inputs) for row in rows],
        "expected": [as_text(row.expected) for row in rows],
        "rationale": [_joined([score.rationale for score in own]) for own in scores],
        "error": [
            "The model raised." if row.crashed else _joined([score.error for score in own])
            for row, own in zip(rows, scores, strict=True)
        ],
    }
    each = pa.array(values, pa.list_(pa.float64()))
    return pa.table(
        {
            **examples.columns(),
            "total": pa.array([sum(filter(None, own)) for own in values], pa.float64()),
            "weight": pa.array(counts, pa.float64()),
            "missing": pa.array([own.count(None) / len(own) for own in values], pa.float64()),
            **({"outcomes": each.cast(pa.list_(pa.bool_()))} if are_verdicts else {"scores": each}),
            "outputs": pa.array([[as_text(row.output)] for row in rows], pa.list_(pa.large_string())),
            **{name: pa.array(column, pa.large_string()) for name, column in texts.items() if any(column)},
        }
    )


def _joined(texts: Sequence[object]) -> str | None:
    return encodable("\n".join(str(text) for text in texts if text)) or None


def _dataset(result: Result, contents: Sequence[str], doubt: str) -> Setting:
    stated = result.protocol.get("dataset")
    if doubt and stated and not stated.doubt:
        return stated
    proofs = (fingerprint_set(Scheme.CONTENT, contents), *(stated.fingerprints if stated else ()))
    return Setting(stated.label if stated else result.dataset, proofs, {"unknown": doubt} if doubt else {})


def _scorer(scorer: Scorer, stated: Setting | None) -> Setting:
    """What params or a declaration say of the scorer counts too, as they may name what its code only uses."""
    label = scorer.name + (f", by {listed(scorer.judges)}" if scorer.judges else "")
    if scorer.definition is None:
        # Other judges are another scorer, though the same ones prove nothing.
        judges = (fingerprint(Scheme.MLFLOW_SCORER, scorer.judges),)
        doubt = {"unknown": "MLflow did not record its definition", "partial": True}
        known = Setting(label, judges, doubt)
        return filled({"scorer": known}, {"scorer": stated}, ("scorer",))["scorer"] if stated else known
    proof = fingerprint(Scheme.MLFLOW_SCORER, [scorer.definition, scorer.judges])
    details = {"caveat": scorer.caveat} if scorer.caveat else {}
    if stated is None:
        return Setting(label, (proof,), details)
    both = fingerprint(Scheme.DECLARED, [proof, stated.label])
    return Setting(stated.label, (both, proof, *stated.fingerprints), details, stated.declared)
