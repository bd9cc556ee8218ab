"""The errors that evalcore raises on purpose."""

import numbers


class EvalcoreError(Exception):
    """Bad input, or a store that cannot be used. The message names the cause and is fit to show a user."""


class EvidenceUnavailableError(EvalcoreError):
    """A result's evidence was stored but cannot be read now."""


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
