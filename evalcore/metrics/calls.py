"""Calling a user's check, judge, extractor or classifier, which may raise anything."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from PIL import Image

from evalcore._util.code_fingerprints import callable_setting
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError

T = TypeVar("T")


class Caller:
    """Calls a function many times. A call that raises is a failure to report, and does not end the rest.

    Args:
        positional: What the function is always given, for the message if it cannot take them.
        optional: What it is also given, by name, if it has a parameter of that name.
    """

    def __init__(
        self, function: Callable[..., object], *, positional: tuple[str, ...], optional: tuple[str, ...] = ()
    ) -> None:
        if not callable(function):
            raise EvalcoreError(f"A function is needed, but got a {type(function).__name__}.")
        self._function = function
        self._failures, self._first_failure = 0, ""
        self.setting = callable_setting(function)
        self.wanted: tuple[str, ...] = ()
        with suppress(ValueError):  # some built-in functions have no signature
            signature = inspect.signature(function)
            self.wanted = tuple(
                name for name in list(signature.parameters)[len(positional) :] if name in optional
            )
            try:
                signature.bind(*positional, **dict.fromkeys(self.wanted))
            except TypeError as error:
                also = f", and may also take {' and '.join(optional)} by name" if optional else ""
                raise EvalcoreError(
                    f"{self.setting}{signature} must take {', '.join(positional)}{also}: {error}."
                ) from error

    def __call__(self, *arguments: object, **optional: object) -> object:
        try:
            return self._function(*arguments, **{name: optional[name] for name in self.wanted})
        except Exception as error:
            self._failures += 1
            self._first_failure = self._first_failure or f"{type(error).__name__}: {error!s:.200}"
            return None

    def notes(self) -> tuple[str, ...]:
        note = f"{counted(self._failures, 'call')} of {self.setting} raised, first with {self._first_failure}"
        return (f"{note.removesuffix('.')}.",) if self._failures else ()


def explaining(function: Callable[[list[Image.Image]], T]) -> Callable[[list[Image.Image]], T]:
    """The function, with any failure of its own turned into a message that says what it was given."""

    def call(images: list[Image.Image]) -> T:
        try:
            return function(images)
        except Exception as error:  # a user's code may raise anything
            name = getattr(function, "__name__", type(function).__name__)
            raise EvalcoreError(
                f"{name} failed: {type(error).__name__}: {error} "
                f"(it was given a list of {len(images)} PIL images)."
            ) from error

    return call
