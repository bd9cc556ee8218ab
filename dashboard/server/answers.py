"""What pages have worked out, bounded by its size, and done once however many visitors ask at a time."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import fields, is_dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from cachetools import TTLCache

from evalcore.comparison.compare import Comparison
from evalcore.reports.table.layout import Cell
from evalcore.result import Result

T = TypeVar("T")

MAX_BYTES = 256 * 2**20
# Evidence can go missing or come back without the catalog changing.
TTL_SECONDS = 300
# What each holds of its own, as tracemalloc measures it on the benchmarks' store.
_BYTES = {Result: 2000, Comparison: 1000, Cell: 4000}
_SAMPLED = 8
_OTHER_BYTES = 100


class _Answer(NamedTuple):
    state: Hashable
    future: Future[Any]
    size: int = _OTHER_BYTES


class Answers:
    """A key has one answer: that for a later state of the store takes the place of the last."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._held: TTLCache[Hashable, _Answer] = TTLCache(
            max_bytes, TTL_SECONDS, getsizeof=lambda each: each.size
        )
        self._lock = threading.Lock()

    def get(self, key: Hashable, state: Hashable, work: Callable[[], T]) -> T:
        """`state` stands for all that the work reads."""
        mine = _Answer(state, Future())
        found = self._claim(key, mine)
        if found is mine:
            size = None
            try:
                mine.future.set_result(value := work())
                size = min(weigh((value, state)), int(self._held.maxsize))
            except BaseException as error:
                mine.future.set_exception(error)
            with self._lock:
                if self._held.get(key) is mine:
                    del self._held[key]
                    if size:
                        self._held[key] = mine._replace(size=size)
        answer: T = found.future.result()
        return answer

    def _claim(self, key: Hashable, mine: _Answer) -> _Answer:
        """The answer for this state, or else `mine`, which takes the key."""
        outdated = None
        while True:
            with self._lock:
                found = self._held.get(key)
                if found is None or found.future is outdated:
                    self._held[key] = mine
                    return mine
            # Outside the lock, as comparing the results of MLflow's own evaluations may wait for a server.
            if found.state == mine.state:
                return found
            outdated = found.future


def weigh(value: object) -> int:
    """About how many bytes a value holds. A long collection is judged by its first few items."""
    if value.__class__ in _BYTES:  # A result that has not yet read its rows must not be made to.
        return _BYTES[value.__class__]
    if isinstance(value, str | bytes):
        return len(value) + _OTHER_BYTES
    if isinstance(value, np.ndarray | pa.Table):
        return int(value.nbytes)
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage().sum())
    if is_dataclass(value):
        return sum(weigh(getattr(value, each.name)) for each in fields(value))
    if isinstance(value, dict | list | tuple) and value:
        items = islice(value.values() if isinstance(value, dict) else value, _SAMPLED)
        return sum(map(weigh, items)) * len(value) // min(len(value), _SAMPLED)
    return _OTHER_BYTES
