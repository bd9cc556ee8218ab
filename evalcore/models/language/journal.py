"""The windows that a run has scored so far, kept on disk so that an interrupted run resumes."""

from __future__ import annotations

import shutil
import time
import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from evalcore._util.files import atomic_write, cache_folder
from evalcore.metrics.likelihood.ranks import Ranks
from evalcore.models.language.windows import Window

_SECONDS_BETWEEN_SAVES = 2.0
_DAMAGE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


class Journal:
    """Scored windows, saved in whole files of their own so that any number of processes can share a folder.

    A disk that fails costs the saved progress, and never the run.

    Args:
        key: Names the weights, the tokens and the windows. Batch size and sharding are no part of it.
            Without one, nothing is saved.
    """

    def __init__(self, key: str | None) -> None:
        self.windows: dict[Window, Ranks] = {}
        self._unsaved: list[Window] = []
        self._saved_at = time.monotonic()
        self._folder: Path | None = None
        if key is None:
            return
        with suppress(OSError):
            self._folder = cache_folder("scoring") / key
            for file in self._folder.glob("*.npz"):
                with suppress(*_DAMAGE), np.load(file) as saved:
                    windows = [Window(*window) for window in saved["windows"].tolist()]
                    self._keep(windows, Ranks._make(saved[name] for name in Ranks._fields))

    def add(self, batch: Sequence[Window], ranks: Ranks) -> None:
        """Note a batch, whose ranks come window after window."""
        self._keep(batch, ranks)
        self._unsaved += batch
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self._save()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Save what is left, however the work ends."""
        try:
            yield
        finally:
            self._save()

    def discard(self) -> None:
        """Forget a run that has finished."""
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _keep(self, windows: Sequence[Window], ranks: Ranks) -> None:
        start = 0
        for window in windows:
            self.windows[window] = ranks.part(slice(start, start := start + window.stop - window.first))

    def _save(self) -> None:
        windows, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        if not (windows and self._folder):
            return
        ranks = Ranks.concat([self.windows[window] for window in windows])
        path = self._folder / f"{uuid.uuid4().hex}.npz"
        with suppress(OSError), atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, windows=windows, **ranks._asdict())
