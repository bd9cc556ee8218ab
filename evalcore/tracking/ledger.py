"""What this process remembers of a user's run, so that logging does not read the whole run at every step.

MLflow only gives a run with all of its tags. So a writer claims the run with a token, reads it once, and
trusts what it remembers while the token stands. A writer that finds another's token after its own record
replaces it, so no call to `log` returns while someone still trusts a run that lacks its record.
"""

from __future__ import annotations

import itertools
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import msgspec
from cachetools import LRUCache

from evalcore.result import ResultKey
from evalcore.run import Run
from evalcore.tracking.format import documents
from evalcore.tracking.format.documents import PREFIX, RESULTS, SERIES
from evalcore.tracking.format.records import StoredMeasurement
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.format.variants import with_variants
from evalcore.tracking.reading import read_records
from evalcore.tracking.writing import TAG_SIZES, Writer

MAX_RUNS = 8
_SLOW_CHECK_SECONDS = 0.5
MAX_SLOW_CHECKS = 3

_Placed = tuple[int, StoredMeasurement]


class Ledger:
    """The part of a run that decides how further results are stored.

    Attributes:
        stored: The run with its params. Of its tags it has the series, and the longest.
        token: Its claim, without which the ledger serves for one call.
        last_id: The id of its latest record.
    """

    def __init__(self, stored: StoredRun, token: str | None, read_seconds: float) -> None:
        self.stored, self.token, self.last_id = msgspec.structs.replace(stored, tags={}), token, ""
        self.read_seconds, self.slow_checks, self.is_worth_claiming = read_seconds, 0, True
        self._random_parts: set[str] = set()
        self._places = itertools.count()
        self._last: dict[ResultKey, _Placed] = {}
        self._by_step: dict[int | None, dict[ResultKey, _Placed]] = {}
        self._take(stored)

    def has(self, record_id: str) -> bool:
        return documents.random_part(record_id) in self._random_parts

    def add(self, writer: Writer, run: Run, record_id: str) -> StoredRun:
        """Store results with their variants. Returns the run with these alone."""
        # Only a series' last result, and its last at the same step, can decide a variant.
        near = [self._last, *(self._by_step.get(step, {}) for step in {each.step for each in run.results})]
        ordered = sorted(dict(placed for found in near for placed in found.values()).items())
        results = with_variants(run.results, logged=[each.result() for _, each in ordered])
        added = writer.add_results(
            self.stored, replace(run, results=results), record_id, own_run=False, claimed=bool(self.token)
        )
        if self.token and not writer.holds_claim(self.stored, self.token):
            self.token = None
            writer.claim(self.stored.run_id)
        if record_id < self.last_id:  # It waited in the outbox, and belongs among the others.
            self.token = None
        self._take(added)
        return added

    def _take(self, stored: StoredRun) -> None:
        record_ids = documents.from_tags(stored.tags).get(RESULTS, {})
        self._random_parts.update(map(documents.random_part, record_ids))
        self.last_id = max([self.last_id, *record_ids])
        for each in read_records(stored).measurements:
            placed = self._last[each.series.key] = next(self._places), each
            self._by_step.setdefault(each.entry.step, {})[each.series.key] = placed
        tags = self.stored.tags | {
            name: text for name, text in stored.tags.items() if name.startswith(PREFIX)
        }
        longest = {max(tags, key=lambda name: size(tags[name]), default="") for size in TAG_SIZES}
        self.stored.tags = {
            name: text
            for name, text in tags.items()
            if name in longest or name.startswith(f"{PREFIX}{SERIES}.")
        }
        self.stored.params = stored.params


_ledgers: LRUCache[tuple[int, str, str], Ledger] = LRUCache(MAX_RUNS)
_lock = threading.Lock()


@contextmanager
def open_ledger(writer: Writer, run: Run) -> Iterator[Ledger | None]:
    """The ledger of the run that these results are for, or None if the store has no such run.

    It is the caller's alone, and is forgotten if anything fails.
    """
    key = os.getpid(), writer.address.key, run.run_id  # A forked child is another writer.
    with _lock:
        ledger = _ledgers.pop(key, None)
    if run.run_id and not (ledger and _is_current(ledger, writer, run)):
        # A server that keeps a legacy folder reads all of its runs to check a claim.
        claims = ledger is None or ledger.is_worth_claiming
        if ledger := _read(writer, run.run_id, claims=claims):
            ledger.is_worth_claiming = claims
    yield ledger
    if ledger:
        with _lock:
            _ledgers[key] = ledger


def _is_current(ledger: Ledger, writer: Writer, run: Run) -> bool:
    # The user logs params without ending a claim.
    if not (ledger.token and run.params.keys() <= ledger.stored.params.keys()):
        return False
    started = time.monotonic()
    if not writer.holds_claim(ledger.stored, ledger.token):
        return False
    is_slow = time.monotonic() - started > max(ledger.read_seconds, _SLOW_CHECK_SECONDS)
    ledger.slow_checks = ledger.slow_checks + 1 if is_slow else 0
    ledger.is_worth_claiming = ledger.slow_checks < MAX_SLOW_CHECKS
    return ledger.is_worth_claiming


def _read(writer: Writer, run_id: str, *, claims: bool) -> Ledger | None:
    from mlflow import MlflowException

    try:
        token = writer.claim(run_id) if claims else None
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            raise
        token = None  # It is missing or deleted.
    started = time.monotonic()
    stored = writer.find(run_id)
    return Ledger(stored, token, time.monotonic() - started) if stored else None
