"""Results on their way to a store, and the outbox that keeps them until `evalcore send` can deliver them.

Delivering them again, after any failure, never stores one twice.
"""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from filelock import FileLock

from evalcore._util.files import cache_folder, data_folder, write_atomically
from evalcore._util.redaction import redact_values
from evalcore.analysis.params import param_value
from evalcore.errors import EvalcoreError
from evalcore.run import Run
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.backend.client import connected
from evalcore.tracking.format import documents
from evalcore.tracking.format.bundles import load_bundle, save_bundle
from evalcore.tracking.format.documents import (
    DECLARATION_PREFIX,
    FORMAT,
    ORIGIN_TAG,
    RESULTS,
    Document,
    UnreadableError,
    decode,
    encode,
)
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.format.variants import with_variants
from evalcore.tracking.ledger import open_ledger
from evalcore.tracking.reading import read_run
from evalcore.tracking.revising import counterpart, origin_family, revised, with_own_origin
from evalcore.tracking.writing import Writer

_LABEL = "destination.json"


class Stored(NamedTuple):
    """An imported run as the store now has it."""

    run: Run
    is_new: bool = False
    is_updated: bool = False


@dataclass(frozen=True)
class Delivery:
    """Results and where they go: into the user's run if `run.run_id` is set, or else one found by its origin.

    Attributes:
        record_id: Chosen before the first attempt, so that a later one can tell whether it got through.
    """

    run: Run
    address: Address
    record_id: str

    def store(self) -> Run:
        """Store results that no store can have yet. Returns their run, with these results alone."""
        with connected(self.address, create=True) as client:
            writer = Writer(client, self.address)
            if not self.run.run_id:
                return self._complete(writer, None)
            with open_ledger(writer, self.run) as ledger:
                if ledger is None:
                    raise EvalcoreError(f"The run {self.run.run_id} is deleted, or is not in {self.address}.")
                if conflict := self._conflict(ledger.stored):
                    raise EvalcoreError(conflict)
                added = ledger.add(writer, self.run, documents.moved_after(self.record_id, [ledger.last_id]))
            return read_run(added, self.address, experiment=None)

    def store_if_missing(self) -> tuple[str, bool]:
        """Store whatever is still missing. Returns the run's id, and whether the results were missing.

        If the user's run has gone meanwhile, or has other params, the results get a run of their own.
        """
        with self._taking_turns() as writer:
            with open_ledger(writer, self.run) as ledger:
                if ledger and ledger.has(self.record_id):
                    return self.run.run_id, False
                if ledger and not self._conflict(ledger.stored):
                    ledger.add(writer, self.run, self.record_id)
                    return self.run.run_id, True
            found = writer.find_origin(self.run.origin) if self.run.origin else None
            missing = found is None or not _record_ids(found)
            return self._complete(writer, found).run_id, missing

    def store_or_revise(self) -> Stored:
        """Store an imported run. If the store has its counterpart, that gets whatever it lacks."""
        with self._taking_turns() as writer:
            family = writer.find_origins(origin_family(self.run.origin)) if self.run.origin else []
            runs = [read_run(each, self.address, experiment=None) for each in family if _record_ids(each)]
            if (same := counterpart(self.run, runs)) is None:
                new = replace(self, run=with_own_origin(self.run, runs))
                cut_off = next((each for each in family if each.tags[ORIGIN_TAG] == new.run.origin), None)
                return Stored(new._complete(writer, cut_off), is_new=True)
            found = next(each for each in family if each.run_id == same.run_id)
            # Declarations stay documents of their own, so that they can still be undone.
            tags = {
                name: text for name, text in found.tags.items() if not name.startswith(DECLARATION_PREFIX)
            }
            before = self._complete(writer, msgspec.structs.replace(found, tags=tags))
            if before.problems or (after := revised(before, self.run)) is None:
                return Stored(before)
            record_id = documents.moved_after(self.record_id, _record_ids(found))
            writer.add_results(found, after, record_id, own_run=False, replaces=True)
            if after.name != before.name:
                writer.rename(found.run_id, after.name)
            if after.status != before.status:
                writer.finish(found, after)
            return Stored(after, is_updated=True)

    def _conflict(self, stored: StoredRun) -> str:
        recorded = redact_values(stored.params)
        for name, text in self.run.params.items():
            if param_value(recorded.get(name, text)) != param_value(text):
                return (
                    f"The active run has {name}={recorded[name]:.80}, and MLflow cannot change a param to "
                    f"{text:.80}. These results need a run of their own."
                )
        return ""

    def _complete(self, writer: Writer, stored: StoredRun | None) -> Run:
        """Take a run of our own from wherever an earlier attempt left it to its end."""
        run = replace(
            self.run, origin=self.run.origin or self.record_id, results=with_variants(self.run.results)
        )
        if stored is None:
            experiment = writer.experiment(run.experiment)
            run = replace(run, experiment=experiment.name)
            stored = writer.start(run, experiment)
        if not _record_ids(stored):
            added = writer.add_results(stored, run, self.record_id, own_run=True)
            stored.tags, stored.params = stored.tags | added.tags, added.params
        if stored.status == "RUNNING" != run.status:
            writer.finish(stored, run)
        return read_run(stored, self.address, experiment=run.experiment)

    @contextmanager
    def _taking_turns(self) -> Iterator[Writer]:
        """MLflow has no unique tags, so this machine's senders take turns to look and then write."""
        address = replace(self.address, unhurried=True)
        with connected(address, create=True) as client, FileLock(cache_folder("locks") / address.key):
            yield Writer(client, address)


def _record_ids(stored: StoredRun) -> list[str]:
    return list(documents.from_tags(stored.tags).get(RESULTS, {}))


class _Destination(Document, kw_only=True):
    store: str
    run_id: str
    record_id: str
    workspace: str | None = None


@dataclass(frozen=True)
class OutboxEntry:
    """A folder of results that wait to be sent."""

    folder: Path

    def delivery(self, tracking_uri: StoreLike = None) -> Delivery:
        """The results, bound for `tracking_uri` or else for the store that they were meant for."""
        try:
            label = decode((self.folder / _LABEL).read_text(encoding="utf-8", errors="replace"), _Destination)
        except OSError:
            raise EvalcoreError(f"{self.folder} holds no results that wait to be sent.") from None
        except UnreadableError as error:
            raise EvalcoreError(f"{self.folder / _LABEL} {error}.") from None
        store = Address.of(label.store)
        intended = store.in_workspace(label.workspace)
        # The default store's URI may hold the password that was left out of the label.
        given = Address.of(tracking_uri) if tracking_uri or store.is_default else intended
        address = given.in_workspace(label.workspace)
        if tracking_uri and (given.workspace or address.key != intended.key):
            address = given
        run = replace(load_bundle(self.folder), run_id=label.run_id if address.key == intended.key else "")
        return Delivery(run, address, label.record_id)

    def discard(self) -> None:
        """Remove what we put in the folder, and the folder too if that was all."""
        (self.folder / _LABEL).unlink(missing_ok=True)
        (self.folder / "run.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "evidence", ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()


def list_outbox() -> list[OutboxEntry]:
    """What this user has waiting on this machine, oldest first."""
    return [OutboxEntry(label.parent) for label in sorted(data_folder("outbox").glob(f"*/{_LABEL}"))]


def save_to_outbox(delivery: Delivery) -> str:
    """Save results wherever there is room, and return a sentence that tells the user what became of them."""
    bare = replace(delivery.run, results=tuple(replace(r, evidence=None) for r in delivery.run.results))
    for run, loss in ((delivery.run, ""), (bare, ", without their examples,")):
        if _save(replace(delivery, run=run), lambda: data_folder("outbox")):
            return f"The results are kept on this machine{loss} until you run `evalcore send`."
        if folder := _save(replace(delivery, run=run), lambda: Path(tempfile.mkdtemp(prefix="evalcore-"))):
            return f"The results are kept{loss} in a temporary folder. Run `evalcore send {folder}` soon."
    return "There was no room to keep the results on this machine either."


def _save(delivery: Delivery, parent: Callable[[], Path]) -> Path | None:
    run, folder = delivery.run, None
    label = _Destination(
        format=FORMAT,
        store=delivery.address.without_secrets,
        run_id=run.run_id,
        record_id=delivery.record_id,
        workspace=delivery.address.workspace,
    )
    try:
        folder = parent() / delivery.record_id
        save_bundle(run, folder)
        write_atomically(folder / _LABEL, encode(label).encode())
    except (OSError, EvalcoreError):
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return None
    return folder
