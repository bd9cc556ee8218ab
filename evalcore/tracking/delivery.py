"""Results on their way to a store. Delivering them again, after any failure, never stores them twice."""

from __future__ import annotations

from dataclasses import dataclass, replace

from filelock import FileLock

from evalcore.folders import cache_folder
from evalcore.run import Run
from evalcore.tracking import documents
from evalcore.tracking.address import Address
from evalcore.tracking.client import connected
from evalcore.tracking.reading import read_records, read_run
from evalcore.tracking.schema import RESULTS
from evalcore.tracking.stored_run import StoredRun
from evalcore.tracking.variants import with_variants
from evalcore.tracking.writing import Writer


@dataclass(frozen=True)
class Delivery:
    """Results and where they go: into the user's run if `run.run_id` is set, or else one found by its origin.

    Attributes:
        record_id: Chosen before the first attempt, so that a later one can tell whether it got through.
    """

    run: Run
    address: Address
    record_id: str

    def first_attempt(self) -> Run:
        """Store results that no store can have yet. Returns their run, with these results alone."""
        with connected(self.address, create=True) as client:
            writer = Writer(client, self.address)
            if not self.run.run_id:
                return self._complete(writer, None)
            stored = writer.existing(self.run.run_id)
            latest_id = documents.moved_after(self.record_id, _record_ids(stored))
            return read_run(self._add_to_users_run(writer, stored, latest_id), self.address, experiment=None)

    def unless_stored(self) -> tuple[str, bool]:
        """Store whatever is still missing. Returns the run's id, and whether the results were missing.

        If the user's run has gone meanwhile, the results get a run of their own.
        """
        with connected(self.address, create=True) as client, self._lock():
            writer = Writer(client, self.address)
            if self.run.run_id and (stored := writer.find(self.run.run_id)):
                if any(documents.same_id(self.record_id, other) for other in _record_ids(stored)):
                    return stored.run_id, False
                self._add_to_users_run(writer, stored, self.record_id)
                return stored.run_id, True
            found = writer.find_origin(self.run.origin) if self.run.origin else None
            missing = found is None or not _record_ids(found)
            return self._complete(writer, found).run_id, missing

    def _add_to_users_run(self, writer: Writer, stored: StoredRun, record_id: str) -> StoredRun:
        steps = {result.step for result in self.run.results}
        measurements = read_records(stored).measurements
        last = {each.series.key: each for each in measurements}
        # A long training run holds many results, and only these can decide a variant.
        logged = [
            each.result()
            for each in measurements
            if each.entry.step in steps or last[each.series.key] is each
        ]
        run = replace(self.run, results=with_variants(self.run.results, logged=logged))
        return writer.add_results(stored, run, record_id, own_run=False)

    def _complete(self, writer: Writer, stored: StoredRun | None) -> Run:
        """Take a run of our own from wherever an earlier attempt left it to its end."""
        run = replace(
            self.run, origin=self.run.origin or self.record_id, results=with_variants(self.run.results)
        )
        if stored is None:
            experiment = writer.experiment(run.experiment)
            run = replace(run, experiment=experiment.name)
            stored = writer.start(run, experiment.experiment_id)
        if not _record_ids(stored):
            stored.tags |= writer.add_results(stored, run, self.record_id, own_run=True).tags
        if stored.status == "RUNNING" != run.status:
            writer.finish(stored, run)
        return read_run(stored, self.address, experiment=run.experiment)

    def _lock(self) -> FileLock:
        """MLflow has no unique tags, so this machine's senders take turns to look and then write."""
        return FileLock(cache_folder("locks") / self.address.key)


def _record_ids(stored: StoredRun) -> list[str]:
    return list(documents.from_tags(stored.tags).get(RESULTS, {}))
