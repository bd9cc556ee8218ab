"""Sharing one evaluation between the processes that torchrun starts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from evalcore.models.loading import require_torch

T = TypeVar("T")

# A rank with a light shard waits this long for the others. torchrun ends them all if one dies.
_TIMEOUT = timedelta(hours=24)


@dataclass(frozen=True, slots=True)
class World:
    """This process's place among those that share the work. The default is a process on its own."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that shows progress and logs the result."""
        return self.rank == 0

    def share(self, work: Sequence[T]) -> Sequence[T]:
        """This process's part of `work`. Nothing is repeated to even out the parts, so one may be empty."""
        return work[self.rank :: self.size]

    def gather(self, shard: T) -> list[T] | None:
        """Every process's shard in rank order on the leader, and None on the others. All must call it."""
        if self.size == 1:
            return [shard]
        shards = [shard] * self.size if self.leads else None
        require_torch().distributed.gather_object(shard, shards, dst=0)
        return shards

    def broadcast(self, value: T) -> T:
        """The leader's value, on every process. All must call it."""
        values = [value]
        if self.size > 1:
            require_torch().distributed.broadcast_object_list(values, src=0)
        return values[0]


@contextmanager
def torchrun_world(wanted: bool = True) -> Iterator[World]:
    """Join the other processes if that is wanted and torchrun started this one; otherwise be a world of one.

    Shards are small and on the CPU, so they travel over gloo whichever device runs the model.
    """
    if not wanted or int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield World()
        return
    distributed = require_torch().distributed
    ours = not distributed.is_initialized()
    if ours:
        distributed.init_process_group("gloo", timeout=_TIMEOUT)
    try:
        yield World(distributed.get_rank(), distributed.get_world_size())
    finally:
        if ours:
            distributed.destroy_process_group()
