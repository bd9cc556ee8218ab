"""Runs that MLflow's own evaluations make, with code for scorers and local functions for models."""

import os
import warnings
from contextlib import contextmanager
from unittest import mock

from evalcore.tracking.backend.address import Address

# Longer than what a trace's metadata and previews keep, with the difference at the end.
PREAMBLE = "Answer with the number alone. " * 40
# Threads only wait for each other at a SQLite store.
_SETTINGS = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_GENAI_EVAL_MAX_WORKERS": "1"}


@contextmanager
def tracking(uri):
    """MLflow's fluent API, pointed at one store for a while."""
    import mlflow

    with mock.patch.dict(os.environ, _SETTINGS), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mlflow.set_tracking_uri(Address.of(uri).uri)
        mlflow.tracing.reset()
        try:
            yield mlflow
        finally:
            mlflow.set_tracking_uri(None)
            mlflow.tracing.reset()


def scorers(judge="local:/first", *, fails_on=(), lenient=False):
    """A true-or-false check, and a grade that names its judge."""
    from mlflow.entities import AssessmentSource, Feedback
    from mlflow.genai.scorers import scorer

    @scorer
    def correct(outputs, expectations):
        return outputs == expectations["answer"]

    @scorer(name="correct")
    def nearly_correct(outputs, expectations):
        return expectations["answer"] in outputs

    @scorer
    def grade(outputs, expectations):
        if int(expectations["answer"]) in fails_on:
            raise TimeoutError("the judge is busy")
        value = 10 - len(outputs) % 7
        return Feedback(value=value, rationale="<b>short</b>", source=AssessmentSource("LLM_JUDGE", judge))

    return [nearly_correct if lenient else correct, grade]


def answer(number, wrong):
    return f"maybe {number}" + "?" * number if number in wrong else str(number)


def traced(uri, name, *, rows=range(12), wrong=(), raises_on=(), params=None, **options):
    """`mlflow.genai.evaluate` of a model that repeats a number, and has an argument that the data lacks."""

    def model(question, version=name):
        if (number := int(question.split()[-1])) in raises_on:
            raise RuntimeError("out of memory")
        return answer(number, wrong)

    data = [
        {"inputs": {"question": f"{PREAMBLE}{row}"}, "expectations": {"answer": str(row)}} for row in rows
    ]
    with tracking(uri) as mlflow, mlflow.start_run(run_name=name, experiment_id="0"):
        mlflow.log_params(params or {})
        return mlflow.genai.evaluate(data=data, predict_fn=model, scorers=scorers(**options))


def tabled(uri, name, *, rows=range(12), wrong=(), times=1, **options):
    """`mlflow.models.evaluate` of the same model, with its outputs' length for a score."""
    import pandas as pd
    from mlflow.metrics import MetricValue, exact_match, make_metric

    def length(predictions):
        scores = [len(text) / 3 for text in predictions]
        return MetricValue(scores=scores, aggregate_results={"mean": sum(scores) / len(scores), "max": 9})

    data = pd.DataFrame({"question": [f"say {row}" for row in rows], "truth": list(map(str, rows))})
    with tracking(uri) as mlflow, mlflow.start_run(run_name=name, experiment_id="0"):
        metrics = [exact_match(), make_metric(eval_fn=length, greater_is_better=False, name="length")]
        for again in range(times):
            found = mlflow.models.evaluate(
                lambda frame, again=again: [
                    answer(int(text[4:]), () if again else wrong) for text in frame.question
                ],
                data,
                targets="truth",
                extra_metrics=metrics,
                **options,
            )
        return found
