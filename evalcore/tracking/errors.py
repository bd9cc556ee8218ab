"""What can be wrong with a store."""

from evalcore.errors import EvalcoreError


class StoreNotFoundError(EvalcoreError):
    """Nothing has been logged at this address yet, or the address is mistyped."""


class StoreUnavailableError(EvalcoreError):
    """The store cannot be used now: it is down, full, closed to this user, or of another version."""
