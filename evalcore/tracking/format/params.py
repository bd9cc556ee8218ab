"""A user's hyperparameters, as MLflow's params."""

import re
from collections.abc import Iterator, Mapping

from evalcore._util.redaction import redact_values
from evalcore.errors import EvalcoreError
from evalcore.tracking.format.documents import storable

MAX_VALUE_LENGTH = 6000
MAX_PARAMS = 2000
_NAME = re.compile(r"[\w.\- :]+(?:/[\w.\- :]+)*")
_NAME_LIMIT = 250


def as_params(given: Mapping[str, object]) -> dict[str, str]:
    """Values as the text that `mlflow.log_param` would keep, without secrets. Nothing is ever cut.

    >>> as_params({"lr": 3e-4, "optimiser": {"betas": (0.9, 0.95)}})
    {'lr': '0.0003', 'optimiser.betas': '(0.9, 0.95)'}
    """
    if not isinstance(given, Mapping):
        raise EvalcoreError(f"params is a dict of names and values, but got a {type(given).__name__}.")
    params: dict[str, str] = {}
    for name, text in _flattened(given, ""):
        # MLflow uses a name as a path in an mlruns folder.
        if len(name) > _NAME_LIMIT or not _NAME.fullmatch(name) or re.search(r"^\.\.|(^|/)\.\.?(/|$)", name):
            raise EvalcoreError(
                f"MLflow refuses {name[:80]!r} as a param's name. It takes up to {_NAME_LIMIT} letters, "
                "digits, spaces and _ - . : /"
            )
        if len(text) > MAX_VALUE_LENGTH:
            raise EvalcoreError(
                f"The param {name} has {len(text):,} characters. MLflow keeps {MAX_VALUE_LENGTH:,}."
            )
        if params.setdefault(name, text) != text:
            raise EvalcoreError(f"The param {name} is given twice, with different values.")
    if len(params) > MAX_PARAMS:
        raise EvalcoreError(f"A run takes up to {MAX_PARAMS:,} params, but got {len(params):,}.")
    return redact_values(params)


def _flattened(given: Mapping[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in given.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", storable(str(value))
