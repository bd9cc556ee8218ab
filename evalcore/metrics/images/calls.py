"""Calling a user's function on a batch of images."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from PIL import Image

from evalcore.errors import EvalcoreError

T = TypeVar("T")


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
