"""The thumbnails in a result's evidence."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from evalcore.dashboard.exhibits import Example
from evalcore.errors import EvidenceUnavailableError
from evalcore.result import Result

_MOST_THUMBNAILS = 96
_THUMBNAIL_TYPES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg"}


class Thumbnail(NamedTuple):
    name: str
    source: str | None
    neighbour_source: str | None
    facts: Mapping[str, str]


def galleries_of(result: Result) -> dict[str, list[Thumbnail]]:
    """The rows of evidence that have thumbnails, by their slice. None if it cannot be read."""
    found: dict[str, list[Thumbnail]] = {}
    with suppress(EvidenceUnavailableError):
        if result.evidence is None or not result.evidence.table(["thumbnail"]).column_names:
            return found
        table = result.evidence.table()
        for row in table.filter(table["thumbnail"].is_valid()).slice(0, _MOST_THUMBNAILS).to_pylist():
            facts = ({"expected": row["expected"]} if row.get("expected") else {}) | Example(row).facts
            sources = _source(row["thumbnail"]), _source(row.get("neighbour_thumbnail"))
            found.setdefault(row.get("slice") or "Images", []).append(
                Thumbnail(row.get("input") or "", *sources, facts)
            )
    return found


def _source(thumbnail: object) -> str | None:
    """Only raster images are shown, whatever else a run may have stored."""
    for start, kind in _THUMBNAIL_TYPES.items():
        if isinstance(thumbnail, bytes) and thumbnail.startswith(start):
            return f"data:image/{kind};base64,{base64.b64encode(thumbnail).decode()}"
    return None
