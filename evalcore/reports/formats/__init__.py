"""The formats in which a table is exported. Each module here is one, and names it in its `FORMAT`."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalcore.reports.layout import Layout


@dataclass(frozen=True, slots=True)
class Format:
    """One way to draw a table.

    Attributes:
        render: Gives text, or bytes for a format that only a file can hold.
    """

    label: str
    suffix: str
    mime: str
    render: Callable[[Layout], str | bytes]


def format_names() -> list[str]:
    """What `--format` accepts. Nothing is imported, so that help stays instant."""
    return [module.name for module in pkgutil.iter_modules(__path__)]


@cache
def formats() -> Mapping[str, Format]:
    """Every format, by name."""
    return {name: importlib.import_module(f"{__name__}.{name}").FORMAT for name in format_names()}
