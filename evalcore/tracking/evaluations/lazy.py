"""Results that read their rows only when something is asked of them that the rows decide."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from typing import Any

from cachetools import TTLCache, cached

from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.result import Result
from evalcore.run import Run
from evalcore.stats.scores import SCALE
from evalcore.tracking.backend.address import Address
from evalcore.tracking.evaluations.results import with_rows
from evalcore.tracking.evaluations.rows import Evaluation
from evalcore.tracking.evaluations.tables import has_tables, read_tables
from evalcore.tracking.evaluations.traces import has_traces, read_traced
from evalcore.tracking.format.records import Series, StoredMeasurement
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.plain_metrics import PlainSeries

MAX_CACHED_ROWS = 200_000
# Traces can be deleted or edited without the run changing.
CACHE_SECONDS = 600

# Lists of runs ask for little else than these, which rows never change.
_KNOWN_WITHOUT_ROWS = ("dataset", "variant", "step", "seed", "split", "conditions")
_SPREADS = ("/min", "/max", "/median", "/variance", "/p90")


def with_evaluations(
    results: Iterable[Result], measurements: Iterable[StoredMeasurement], run: StoredRun, address: Address
) -> Iterable[Result]:
    """A run's results. Those that may be means of rows that MLflow kept will read them when they need to."""
    if not (has_traces(run) or has_tables(run)):
        return results
    return (
        _lazy(result, each.series, run, address) for result, each in zip(results, measurements, strict=True)
    )


def as_logged(run: Run) -> Run:
    """The run with its means as MLflow logged them, for a list that must not wait for rows."""
    return replace(
        run, results=tuple(each._logged if isinstance(each, _LazyResult) else each for each in run.results)
    )


def _lazy(result: Result, series: Series, run: StoredRun, address: Address) -> Result:
    if not isinstance(series, PlainSeries) or series.logged_as.endswith(_SPREADS):
        return result
    key = series.logged_as
    if not (key.endswith("/mean") or (has_tables(run) and not series.training_log)):
        return result

    def complete() -> Result:
        try:
            evaluations, problem = _read(address, run)
            for evaluation in evaluations:
                if key in evaluation.scorers:
                    return with_rows(result, evaluation, key)
            if problem:
                raise EvalcoreError(problem)
        except EvalcoreError as error:
            return replace(
                result, notes=(*result.notes, f"The rows of this evaluation are not used. {error}")
            )
        return result

    return _LazyResult(result, cache(complete))


def _size(found: tuple[list[Evaluation], str]) -> int:
    return min(1 + sum(len(evaluation.rows) for evaluation in found[0]), MAX_CACHED_ROWS)


@cached(
    TTLCache(MAX_CACHED_ROWS, CACHE_SECONDS, getsizeof=_size),
    key=lambda address, run: (address.key, run.run_id, run.status, repr(run.metrics), has_tables(run)),
    lock=threading.Lock(),
)
def _read(address: Address, run: StoredRun) -> tuple[list[Evaluation], str]:
    """A run's evaluations, and why one cannot be used, if so. An outage is raised, and so is not kept."""
    found: list[Evaluation] = []
    problem = ""
    try:
        found += read_tables(address, run) if has_tables(run) else []
        found += [read_traced(address, run)] if has_traces(run) else []
    except StoreUnavailableError:
        raise
    except EvalcoreError as error:
        problem = str(error)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problem = f"They are not as MLflow writes them ({type(error).__name__}: {error!s:.100})."
    return found, problem


class _LazyDetails(Mapping[str, Any]):
    """Lists of runs look up details that rows never add, and must not wait for those that they do."""

    def __init__(self, logged: Result, complete: Callable[[], Result]) -> None:
        self._logged, self._complete = logged, complete

    def __getitem__(self, name: str) -> Any:
        return (self._complete() if name in (SCALE, "missing") else self._logged).details[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete().details)

    def __len__(self) -> int:
        return len(self._complete().details)

    def __repr__(self) -> str:
        return repr(self._complete().details)


class _LazyResult(Result):
    """A Result whose other slots are empty until one is read.

    Its protocol decides verdicts, so every page and command must see the same one, whichever way the run was
    loaded. Reading rows as runs are loaded would make each list of them wait.
    """

    __slots__ = ("_complete", "_logged")
    _complete: Callable[[], Result]
    _logged: Result

    def __init__(self, logged: Result, complete: Callable[[], Result]) -> None:
        known = {name: getattr(logged, name) for name in _KNOWN_WITHOUT_ROWS}
        known["details"] = _LazyDetails(logged, complete)
        for name, value in {**known, "_logged": logged, "_complete": complete}.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name in Result.__dataclass_fields__:
            whole = self._complete()
            for field in fields(whole):
                object.__setattr__(self, field.name, getattr(whole, field.name))
        return object.__getattribute__(self, name)

    @property
    def metric(self) -> str:
        return self._logged.metric

    @property  # type: ignore[misc]
    def __class__(self) -> type[Result]:  # type: ignore[override]
        """So that `replace` makes a plain Result, and `==` takes this for one."""
        return Result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return replace(self).__reduce_ex__(protocol)
