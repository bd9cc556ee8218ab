"""What the catalog asks of a store."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator

import msgspec

from evalcore.tracking.backend.address import Address
from evalcore.tracking.format.stored_run import StoredExperiment, StoredRun


class Checkpoint(msgspec.Struct, frozen=True):
    """How far a store had got at some moment. It is taken before reading, so that no write is missed.

    Attributes:
        marks: Two checkpoints that share one saw the same content. Empty where a store cannot tell.
        position: The source's own numbers, for finding what came after.
        unsettled: The status of each run that had not finished, and "deleted" for those that were.
    """

    marks: frozenset[str] = frozenset()
    position: tuple[int, ...] = ()
    unsettled: dict[str, str] = {}


class Source(ABC):
    """A store, read by one thread at a time. Nothing here writes to it."""

    #: Up to this many runs, reading them all is quick enough to do whenever anything may have changed.
    few_runs: int

    def __init__(self, address: Address) -> None:
        self.address = address

    def marks(self) -> frozenset[str]:
        """The marks that a checkpoint would have now. This is all that an unchanged store costs."""
        return frozenset()

    @abstractmethod
    def checkpoint(self) -> Checkpoint: ...

    @abstractmethod
    def experiments(self) -> list[StoredExperiment]:
        """Every experiment. A sync asks for these before it asks for runs."""

    @abstractmethod
    def all_runs(self) -> Iterator[StoredRun]:
        """Every run. One that changes meanwhile may be repeated or left out."""

    @abstractmethod
    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        """Those of these runs that still exist."""

    @abstractmethod
    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        """The runs that are cheap to find as changed: new ones and those with new records, at least."""

    def close(self) -> None:  # noqa: B027  (not every source keeps something open)
        """Let go of the store. The next call connects again."""
