"""Where evalcore keeps files of its own."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder for what can be made again, such as snapshots and extracted features."""
    return _folder("cache", "XDG_CACHE_HOME", ".cache", name)


def data_folder(name: str) -> Path:
    """A folder for what cannot be made again, such as results that are waiting to be sent."""
    return _folder("data", "XDG_DATA_HOME", ".local/share", name)


def _folder(kind: str, variable: str, default: str, name: str) -> Path:
    if home := os.environ.get("EVALCORE_HOME"):
        folder = Path(home) / kind / name
    else:
        folder = Path(os.environ.get(variable) or Path.home() / default) / "evalcore" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
