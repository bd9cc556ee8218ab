"""What every visitor shares: one catalog of the store, and what has been worked out from it."""

from __future__ import annotations

import copy
import logging
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TypeVar

from evalcore.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.tracking.backend.address import Address

from .answers import Answers
from .hosting import Hosting
from .outside import experiments_of, runs_named_in
from .sign_in import Admitted

T = TypeVar("T")

_RETRY_SECONDS = 2
# After this long with no answer from the store, pages go on with the snapshot.
PATIENCE_SECONDS = 2
SYNC_SECONDS = 1.5
# Work that nobody waits for starts only after this long with no page drawn, as it would slow one down.
IDLE_SECONDS = 5
# In a store that never rests, neither a slow page nor such work may take all of the server's time.
BACKOFF_FACTOR = 4
_MINUTE = timedelta(minutes=1)


class Site:
    """The store may not exist yet, or be down. It is tried in the background until it opens.

    Attributes:
        failure: Why there is no catalog yet.
        tried: Set once the first attempt to open the store has ended.
    """

    def __init__(self, hosting: Hosting) -> None:
        self.hosting = hosting
        self.address = replace(Address.of(hosting.tracking_uri), patience=PATIENCE_SECONDS)
        self.failure: EvalcoreError | None = None
        self.admitted = Admitted()
        self.tried = threading.Event()
        self._catalog: FullCatalog | None = None
        self._answers = Answers()
        self._held_stamp: Hashable = None
        self._held_checksums: dict[str, Hashable] = {}
        self._last_drawn = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._open, name="evalcore-open", daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._catalog is not None

    @property
    def catalog(self) -> FullCatalog:
        assert self._catalog is not None, "pages are drawn only once the store is open"
        return self._catalog

    @property
    def is_stale(self) -> bool:
        """Whether pages show a snapshot of a store that cannot be read now."""
        return self._catalog is not None and self._catalog.status.error is not None

    @property
    def stamp(self) -> Hashable:
        """Changes whenever a page may have to be drawn again."""
        if self._catalog is None:
            return str(self.failure)
        status = self._catalog.status
        return self._catalog.version, self._catalog.recoveries, status.error and (status.age // _MINUTE,)

    def at_current_version(self) -> Site:
        """The same site, which files its answers under the store's present state even if that moves on.

        Otherwise what is made from an earlier answer would be kept as if it were of the later state.
        """
        self._last_drawn = time.monotonic()
        held = copy.copy(self)
        held._held_stamp = self.stamp
        held._held_checksums = held._checksums()  # now, so that they are no later than any answer
        return held

    def cached(self, key: Hashable, work: Callable[[], T], state: Hashable = None) -> T:
        """Do `work` once for each state of the store, however many visitors ask at the same moment.

        Args:
            state: All that the work reads, if that is less than the store. No other change then matters.
        """
        recoveries = self._catalog.recoveries if self._catalog else 0
        return self._answers.get(
            key, self._held_stamp or self.stamp if state is None else (recoveries, state), work
        )

    def state_of(self, experiment: str) -> Hashable:
        """Changes only with an experiment, and with those that have runs which it names."""
        checksums = self._held_checksums or self._checksums()

        def work() -> Hashable:
            found, waiting = {}, [experiment]
            while waiting:
                if (name := waiting.pop()) not in found:
                    own = checksums.get(name)
                    named = self.cached(("named in", name), partial(runs_named_in, self.catalog, name), own)
                    found[name] = own, named
                    waiting += experiments_of(self.catalog, named)
            return frozenset(found.items())

        return self.cached(("state of", experiment), work)

    def _checksums(self) -> dict[str, Hashable]:
        return self.cached("checksums", self._catalog.checksums) if self._catalog else {}

    def keep_ready(self, prepare: Callable[[Site], object]) -> None:
        """Call `prepare` whenever the dashboard is idle, so that a visitor finds its answers made."""

        def repeat() -> None:
            rest = 0.0
            while not self._closed.wait(max(rest, IDLE_SECONDS / 5)):
                began = time.monotonic()
                if self.is_open and not self.is_stale and began - self._last_drawn > IDLE_SECONDS:
                    try:
                        prepare(self.at_current_version())
                    except Exception:  # Whoever opens the page is told.
                        logging.getLogger(__name__).debug("A page could not be prepared.", exc_info=True)
                rest = BACKOFF_FACTOR * (time.monotonic() - began)

        threading.Thread(target=repeat, name="evalcore-prepare", daemon=True).start()

    def close(self) -> None:
        """Stop following the store, for a process that goes on."""
        self._closed.set()
        if self._catalog is not None:
            self._catalog.close()

    def _open(self) -> None:
        while self._catalog is None and not self._closed.is_set():
            try:
                self._catalog = FullCatalog(self.address, allow_stale=True)
                self._catalog.start_polling(SYNC_SECONDS)
            except EvalcoreError as error:
                self.failure = error
            finally:
                self.tried.set()
            self._closed.wait(_RETRY_SECONDS)
