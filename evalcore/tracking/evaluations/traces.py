"""What `mlflow.genai.evaluate` leaves: a trace a row, with its scores and answers as assessments."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from evalcore.errors import EvalcoreError
from evalcore.tracking.backend.address import Address
from evalcore.tracking.evaluations.rows import Evaluation, Row, Score, Scorer
from evalcore.tracking.evaluations.stores import Assessment, Trace, read_schemas, read_traces
from evalcore.tracking.format.stored_run import StoredRun

# A hash of the scorer's serialized form: a function's body, or a judge's model and instructions.
_DIGEST = "mlflow.assessment.scorerDigest"
_CAVEAT = "MLflow identifies a scorer by its own definition, and not by the helpers and values that it uses."
_MEMORY_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>")


def has_traces(run: StoredRun) -> bool:
    """Whether a run's tags say that it is such an evaluation."""
    return (
        run.tags.get("mlflow.runType") == "genai_evaluate" or "mlflow.genaiEvaluate.scorersDigest" in run.tags
    )


def read_traced(address: Address, run: StoredRun) -> Evaluation:
    """The rows as this run scored them. Other runs' scores and later corrections are not in its metrics."""
    scored = [(trace, own) for trace in read_traces(address, run) if (own := _feedback(trace, run))]
    if not scored:
        raise EvalcoreError("The store no longer has its traces.")
    if any(trace.inputs is None for trace, _ in scored):
        raise EvalcoreError("The store does not hold the whole inputs of its traces.")
    inputs, doubt = _dataset_inputs([trace.inputs for trace, _ in scored], read_schemas(address, run))
    rows, by_metric = [], defaultdict(list)
    for given, (trace, feedback) in zip(inputs, scored, strict=True):
        scores = defaultdict(list)
        for each in feedback:
            scores[f"{each.name}/mean"].append(Score.of(each.value, each.rationale, each.error))
            by_metric[f"{each.name}/mean"].append(each)
        rows.append(Row(given, _expected(trace, run), trace.outputs, scores, trace.failed, trace.session))
    return Evaluation(rows, {key: _scorer(feedback) for key, feedback in by_metric.items()}, doubt)


def _feedback(trace: Trace, run: StoredRun) -> list[Assessment]:
    return [
        each
        for each in trace.assessments
        if each.is_feedback and each.run_id == run.run_id and not each.is_correction
    ]


def _expected(trace: Trace, run: StoredRun) -> dict[str, Any]:
    """The answers that its scorers saw: its own, and those that the trace had by then."""
    known = (
        each
        for each in trace.assessments
        if not each.is_feedback
        and (each.created < run.started or (each.run_id == run.run_id and not each.is_correction))
    )
    return dict(
        sorted({each.name: each.value for each in sorted(known, key=lambda each: each.created)}.items())
    )


def _scorer(feedback: Sequence[Assessment]) -> Scorer:
    # A scorer that raises is its own source, whichever judge it would have asked.
    given = [each for each in feedback if each.error is None] or feedback
    name, digests = given[0].name, {each.metadata.get(_DIGEST, "") for each in given}
    judges = sorted({each.source for each in given} - {name, "default", ""})
    return Scorer(name, None if "" in digests else sorted(digests), judges, _CAVEAT)


def _dataset_inputs(inputs: list[Any], schemas: Sequence[dict[str, Any]]) -> tuple[list[Any], str]:
    """Each row's inputs, and why they may not be the dataset's, if they may not.

    A trace has the arguments of the traced call, which include defaults such as the model's name.
    """
    names = {name for schema in schemas for name in _input_names(schema)}
    if names and all(isinstance(each, dict) for each in inputs):
        inputs = [_unpacked(each, names) for each in inputs]
        if not all(names & each.keys() for each in inputs):
            return inputs, "its traces do not hold the dataset's own inputs"
        # One digest may serve two datasets, and then the schema is the first's. So what varies is kept.
        fixed = {
            name
            for name, value in inputs[0].items()
            if name not in names and all(each.get(name) == value for each in inputs)
        }
        inputs = [{name: value for name, value in each.items() if name not in fixed} for each in inputs]
    is_unstable = _MEMORY_ADDRESS.search(json.dumps(inputs))
    return inputs, "its traces record some inputs only by their address in memory" if is_unstable else ""


def _unpacked(arguments: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """A function that takes `**inputs` has them under that one name."""
    packs = (each for each in arguments.values() if isinstance(each, dict) and names & each.keys())
    return arguments if names & arguments.keys() else next(packs, arguments)


def _input_names(schema: dict[str, Any]) -> list[str]:
    """From the schema of a table, or of one of MLflow's managed datasets."""
    columns = {column.get("name"): column.get("properties") for column in schema.get("mlflow_colspec", ())}
    return list(columns.get("inputs") or schema.get("inputs") or ())
