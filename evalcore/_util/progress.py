"""How long work says how far it has come, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]
"""Called with a task's description, the units done so far, and their total if it is known."""


def silent(task: str, done: int, total: int | None) -> None:
    """The Progress that shows nothing."""
