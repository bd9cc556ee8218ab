"""Run names for places that have no room for long ones."""

from __future__ import annotations

import os.path
import re
from collections.abc import Iterable

from evalcore.reports.plain import visible

_ROOM = 24


def short_names(names: Iterable[str]) -> dict[str, str]:
    """A label for each name. Long names lose the start that they all share, as their ends tell them apart."""
    labels = {name: visible(name) for name in names}
    long = [label for label in labels.values() if len(label) > _ROOM]
    shared = re.sub(r"[^-_/ ]*$", "", os.path.commonprefix(long))  # noqa: RUF071
    if len(long) < 2 or len(shared) < _ROOM // 2 or shared in long:
        return labels
    return {
        name: "…" + label.removeprefix(shared) if label in long else label for name, label in labels.items()
    }
