"""The errors that evalcore raises on purpose, and the checks of arguments that every layer makes."""

import numbers
import operator
from collections.abc import Mapping
from typing import Any


class EvalcoreError(Exception):
    """Bad input, or a store that cannot be used. The message names the cause and is fit to show a user."""


class EvidenceUnavailableError(EvalcoreError):
    """A result's evidence was stored but cannot be read now."""


class UnmatchedSeedsError(EvidenceUnavailableError):
    """Seeds have no evidence of their mean, though nothing that was stored is lost."""


class NotApplicableError(EvalcoreError):
    """The input is sound, but lacks what one metric needs. A suite of metrics leaves that one out."""


class StoreNotFoundError(EvalcoreError):
    """Nothing has been logged at this address yet, or the address is mistyped."""


class StoreUnavailableError(EvalcoreError):
    """The store cannot be used now: it is down, full, closed to this user, or of another version."""


def require_count(value: object, *, name: str) -> int:
    """An option that counts something, or an error that names it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise EvalcoreError(f"{name} must be a whole number of at least 1, but got {value!r}.")
    return int(value)


def require_whole(value: Any, *, name: str) -> int | None:
    """An optional whole number, in whichever library's type it came."""
    number = value.item() if hasattr(value, "item") and not getattr(value, "shape", ()) else value
    if number is None:
        return None
    if not isinstance(number, numbers.Real) or isinstance(number, bool) or number % 1 != 0:
        raise EvalcoreError(f"{name} must be a whole number, but got {value!r}.")
    return operator.index(round(number))


def require_known(options: Mapping[str, object], kind: type) -> None:
    """Refuse a keyword argument that the TypedDict `kind` lacks, as Python would for a plain signature."""
    if unknown := options.keys() - kind.__annotations__.keys():
        raise TypeError(f"{min(unknown)!r} is not an option. They are {', '.join(kind.__annotations__)}.")
