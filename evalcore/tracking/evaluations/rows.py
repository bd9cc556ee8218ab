"""What one of MLflow's evaluations left, whether as traces or as a table."""

import json
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from evalcore._util.text import encodable


class Score(NamedTuple):
    """One score of one row.

    Attributes:
        value: None where the scorer failed, or gave what MLflow does not average.
        is_verdict: Whether it was true or false, or yes or no, and not a number.
    """

    value: float | None
    is_verdict: bool = False
    rationale: str | None = None
    error: str | None = None

    @classmethod
    def of(cls, given: object, rationale: str | None = None, error: str | None = None) -> "Score":
        """Read a value as `mlflow/genai/scorers/aggregation.py` does."""
        if isinstance(given, str):
            given = {"yes": True, "no": False}.get(given.lower())
        value = float(given) if isinstance(given, numbers.Real) else None
        return cls(value, isinstance(given, bool), rationale, error)


class Row(NamedTuple):
    """One example.

    Attributes:
        scores: By the name of the logged metric that is their mean.
        crashed: Whether the model raised, so that the scorers had no output to judge.
        session: Rows of one conversation are not independent.
    """

    inputs: Any
    expected: Any
    output: Any
    scores: Mapping[str, Sequence[Score]]
    crashed: bool = False
    session: str | None = None


class Scorer(NamedTuple):
    """What MLflow recorded of a scorer.

    Attributes:
        definition: JSON that is equal for the same scorer. None if too little was recorded.
        judges: The models or people that gave its scores.
        caveat: What equal definitions leave open.
    """

    name: str
    definition: Any
    judges: Sequence[str] = ()
    caveat: str = ""


class Evaluation(NamedTuple):
    """Rows, and the scorer behind each logged metric.

    Attributes:
        doubt: Why rows with other inputs may still be the same examples, if they may.
    """

    rows: Sequence[Row]
    scorers: Mapping[str, Scorer]
    doubt: str = ""


def as_text(value: Any) -> str | None:
    """A row's inputs, answer or output, for the eye.

    >>> as_text({"question": "Why?"}), as_text({"a": "x", "b": [1]})
    ('Why?', 'a: x\\nb: [1]')
    """
    if isinstance(value, dict):
        if len(value) == 1:
            return as_text(*value.values())
        return encodable("\n".join(f"{name}: {_plain(each)}" for name, each in value.items())) or None
    return None if value is None else encodable(_plain(value))


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
