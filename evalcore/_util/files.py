"""evalcore's own files: where they are kept, and how they are written whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Give a temporary path to write to, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with atomic_write(path) as draft:
        draft.write_bytes(content)


def cache_folder(name: str) -> Path:
    """A folder for what can be made again, such as snapshots and extracted features."""
    return _folder("cache", "XDG_CACHE_HOME", ".cache", name)


def data_folder(name: str) -> Path:
    """A folder for what cannot be made again, such as results that are waiting to be sent."""
    return _folder("data", "XDG_DATA_HOME", ".local/share", name)


def sample_runs_folder() -> Path:
    """The demo's runs and the shipped suite: within the installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "sample_runs" if (package / "sample_runs").is_dir() else package.parent / "sample_runs"


def _folder(kind: str, variable: str, default: str, name: str) -> Path:
    if home := os.environ.get("EVALCORE_HOME"):
        folder = Path(home) / kind / name
    else:
        folder = Path(os.environ.get(variable) or Path.home() / default) / "evalcore" / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
