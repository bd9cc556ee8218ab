"""Keep the catalog in step with its store.

No column of MLflow says when a run last changed. So a sync takes at once what is cheap to find, such as new
runs and results, and now and then it reconciles: it compares every run, which finds edits and removals.
"""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence

from evalcore.catalog.index import RUNS_PER_BATCH, without_cycle_collection
from evalcore.catalog.snapshot import Snapshot
from evalcore.catalog.sources import source_for
from evalcore.catalog.sources.base import Checkpoint
from evalcore.errors import EvalcoreError
from evalcore.tracking.backend.address import Address
from evalcore.tracking.backend.client import unavailable
from evalcore.tracking.backend.threads import in_background
from evalcore.tracking.config import Config
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.plain_metrics import PlainReader

# Reconciling waits this many times its own duration, so that it takes a small share of the store's time.
# While new runs keep coming they go first, for up to the longer wait.
BACKOFF_FACTOR, MAX_BACKOFF_FACTOR = 10, 30
# Reconciling a large server takes a minute, during which new runs are still taken in this often.
INTERLUDE_SECONDS = 3
MAX_RUNS_SAVED_AT_ONCE = 2000


class Sync:
    """Any thread may call it. Calls take turns."""

    def __init__(self, address: Address, config: Config) -> None:
        self._source = source_for(address)
        self._snapshot = Snapshot(address, config)
        self._lock = threading.Lock()
        self._opening = True
        self._viewed: list[str] = []
        self._progressed: float | None = None
        self._saving: threading.Thread | None = None
        self.closed = threading.Event()
        self.index, self.state = self._snapshot.load(PlainReader(config))
        self._saved_version = self.index.version

    def run(self, *, reconcile: bool = False) -> None:
        """Raises EvalcoreError if the store cannot be read, and keeps what the catalog has."""
        with self._lock:
            try:
                self._check_open()
                if self._saving:
                    self._saving.join()
                self._progressed = time.monotonic()
                self._run(reconcile)
            except Exception as error:
                self._source.close()
                if isinstance(error, EvalcoreError):
                    raise
                raise unavailable(self._source.address, error) from None
            finally:
                self._progressed = None

    @property
    def stalled_seconds(self) -> float:
        """How long the sync that is under way has waited for its next runs."""
        progressed = self._progressed
        return 0 if progressed is None else time.monotonic() - progressed

    def watch(self, run_ids: Sequence[str]) -> None:
        """Note runs that someone looks at, whose changes should not wait for the next reconciling."""
        if most := self._source.watched_runs:
            self._viewed = list(dict.fromkeys([*run_ids[:most], *self._viewed]))[:most]

    def close(self) -> None:
        """Cut short any sync, and wait for it: Python aborts if it exits while a thread is inside DuckDB."""
        self.closed.set()
        with self._lock:
            self._source.close()

    def _check_open(self) -> None:
        if self.closed.is_set():
            raise EvalcoreError("This catalog is closed, and no longer follows its store.")

    def _run(self, reconcile: bool) -> None:
        state, started = self.state, time.time()
        before, version = state.checkpoint, self.index.version
        marks = self._source.marks()
        if before is None or not marks & before.marks:
            # A store that can tell that it has changed is also quick to read, so a start is always exact.
            reconcile |= self._opening and bool(marks)
            reconcile |= self.index.count() <= self._source.few_runs
            state.behind = True
            if before and not reconcile:
                self._take_recent(before)
        rest = BACKOFF_FACTOR if self.index.version == version else MAX_BACKOFF_FACTOR
        rested = abs(started - state.reconciled) >= rest * state.reconcile_seconds
        if reconcile or (state.behind and (rested or (self._opening and marks))):
            self._reconcile()
        state.synced = started
        if self._worth_saving(before):
            self._save()
        self._opening = False

    def _save(self) -> None:
        """Nobody waits for a large store's snapshot but the next sync, and Python before it exits."""
        save = functools.partial(self._snapshot.save, self.index, self.state)
        if (
            self._opening
            and self.index.count() > MAX_RUNS_SAVED_AT_ONCE
            and threading.main_thread().is_alive()
        ):
            self._saving = threading.Thread(target=save, name="evalcore-snapshot", daemon=False)
            self._saving.start()
        else:
            save()
        self._saved_version = self.index.version

    def _worth_saving(self, before: Checkpoint | None) -> bool:
        if self._opening:
            return self.state.checkpoint is not before
        return not self.state.behind and self.index.version != self._saved_version

    def _take_recent(self, before: Checkpoint) -> None:
        now = self._source.checkpoint()
        self.index.set_experiments(self._source.experiments())
        seen = self._take(self._source.touched(before))
        doubtful = {run_id for run_id, _ in before.unsettled.items() ^ now.unsettled.items()}
        if self._source.watched_runs:
            doubtful.update(self._viewed, self.index.newest(self._source.watched_runs))
        self._read_again((doubtful - seen) | self._source.gone(self.index.run_ids))
        self.state.checkpoint = now

    def _reconcile(self) -> None:
        started = time.monotonic()
        now = self._source.checkpoint()
        self.index.set_experiments(self._source.experiments())
        seen = self._take_all()
        # A run can be missed when another is deleted between two pages, so ask before dropping it.
        self._read_again(self.index.run_ids() - seen)
        state = self.state
        state.checkpoint, state.behind = now, False
        state.reconciled, state.reconcile_seconds = time.time(), time.monotonic() - started

    def _take_all(self) -> set[str]:
        rested = time.monotonic() + INTERLUDE_SECONDS

        def take_recent() -> None:
            nonlocal rested
            if self.state.checkpoint and (began := time.monotonic()) >= rested:
                self._take_recent(self.state.checkpoint)
                rested = 2 * time.monotonic() - began + INTERLUDE_SECONDS

        runs = self._source.all_runs()
        if not self._opening:
            return self._take(runs, between=take_recent)
        return self._take_at_opening(runs if self._source.address.path else _read_ahead(runs))

    def _take_at_opening(self, runs: Iterator[StoredRun]) -> set[str]:
        """Nothing else changes the index yet, so DuckDB can take in one batch while the next is read."""
        seen: set[str] = set()
        was_empty, batch = not self.index.count(), _next_batch(runs)
        while batch:
            self._check_open()
            run_ids = {run.run_id for run in batch}
            with without_cycle_collection():
                take_in = self.index.stage(batch, all_new=was_empty and seen.isdisjoint(run_ids))
                taking = in_background(take_in, "evalcore-index", daemon=False)
                batch.clear()
                try:
                    batch = _next_batch(runs)
                finally:
                    taking.result()
            self._progressed = time.monotonic()
            seen |= run_ids
        return seen

    def _read_again(self, run_ids: Collection[str]) -> None:
        if run_ids:
            self.index.remove(set(run_ids) - self._take(self._source.runs(run_ids)))

    def _take(self, runs: Iterator[StoredRun], between: Callable[[], None] | None = None) -> set[str]:
        seen: set[str] = set()
        while True:
            with without_cycle_collection():
                batch = self._take_batch(runs)
            self._progressed = time.monotonic()
            if not batch:
                return seen
            seen.update(batch)
            if between and len(batch) == RUNS_PER_BATCH:
                between()

    def _take_batch(self, runs: Iterator[StoredRun]) -> list[str]:
        self._check_open()
        batch = _next_batch(runs)
        self.index.stage(batch)()
        return [run.run_id for run in batch]


def _next_batch(runs: Iterator[StoredRun]) -> list[StoredRun]:
    return list(itertools.islice(runs, RUNS_PER_BATCH))


def _read_ahead(runs: Iterator[StoredRun]) -> Iterator[StoredRun]:
    """The store works on the next batch while this process works on the last."""
    read = functools.partial(in_background, lambda: _next_batch(runs), "evalcore-read")
    coming = read()
    while batch := coming.result():
        coming = read()
        yield from batch
