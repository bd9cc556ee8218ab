"""Results on their way to a store. Delivering them again, after any failure, never stores them twice."""

from __future__ import annotations

from dataclasses import dataclass, replace

from filelock import FileLock

from evalcore.folders import cache_folder
from evalcore.run import Run
from evalcore.tracking import documents
from evalcore.tracking.address import Address
from evalcore.tracking.client import connected
from evalcore.tracking.schema import RESULTS
from evalcore.tracking.stored_run import StoredRun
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
        """Store results that no store can have yet. Returns the run that holds them."""
        with connected(self.address, create=True) as client:
            writer = Writer(client, self.address)
            if not self.run.run_id:
                return self._complete(writer, None)
            stored = writer.find(self.run.run_id)
            latest_id = documents.moved_after(self.record_id, _record_ids(stored))
            writer.add_results(stored, self.run, latest_id, own_run=False)
            return writer.as_run(stored, self.run.experiment)

    def unless_stored(self) -> tuple[str, bool]:
        """Store whatever is still missing. Returns the run's id, and whether the results were missing."""
        lock = FileLock(cache_folder("locks") / self.address.key)  # MLflow has no unique tags.
        with connected(self.address, create=True) as client, lock:
            writer = Writer(client, self.address)
            if self.run.run_id:
                stored = writer.find(self.run.run_id)
                missing = not any(documents.same_id(self.record_id, other) for other in _record_ids(stored))
                if missing:
                    writer.add_results(stored, self.run, self.record_id, own_run=False)
                return stored.run_id, missing
            found = writer.find_origin(self.run.origin) if self.run.origin else None
            missing = found is None or not _record_ids(found)
            return self._complete(writer, found).run_id, missing

    def _complete(self, writer: Writer, stored: StoredRun | None) -> Run:
        """Take a run of our own from wherever an earlier attempt left it to its end."""
        run = replace(self.run, origin=self.run.origin or self.record_id)
        if stored is None:
            experiment = writer.experiment(run.experiment)
            run = replace(run, experiment=experiment.name)
            stored = writer.start(run, experiment.experiment_id)
        if not _record_ids(stored):
            writer.add_results(stored, run, self.record_id, own_run=True)
        if stored.status == "RUNNING" != run.status:
            writer.finish(stored, run)
        return writer.as_run(stored, run.experiment)


def _record_ids(stored: StoredRun) -> list[str]:
    return list(documents.from_tags(stored.tags).get(RESULTS, {}))
