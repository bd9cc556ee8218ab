"""An MLflow store, read into DuckDB."""

from __future__ import annotations

import os
import weakref
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, Unpack

from evalcore.catalog.filters import RunFilters, run_condition, series_condition
from evalcore.catalog.references import resolve, split_step
from evalcore.catalog.sync import Sync
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.run import Run, short_id
from evalcore.tracking.address import Address, StoreLike
from evalcore.tracking.config import read_config
from evalcore.tracking.documents import storable
from evalcore.tracking.reading import read_run

if TYPE_CHECKING:
    import pandas as pd

_NEWEST_FIRST = "started DESC, run_id"


class Catalog:
    """The runs of an MLflow store, ready to query. It never writes to the store, and threads may share it.

    Args:
        tracking_uri: Defaults as it does in MLflow.
        config: The file that says how to read plain MLflow runs. Defaults to `evalcore.toml`.

    Raises:
        StoreNotFoundError: Nothing has been logged there.
        StoreUnavailableError: It cannot be read.
    """

    def __init__(
        self, tracking_uri: StoreLike = None, *, config: str | os.PathLike[str] | None = None
    ) -> None:
        self._address = Address.of(tracking_uri)
        self._sync = Sync(self._address, read_config(config))
        self._index = self._sync.index
        weakref.finalize(self, self._sync.close)  # also when Python exits
        self._sync.run()

    def refresh(self, *, thorough: bool = False) -> bool:
        """Take in what has changed, and return whether anything had.

        In a large store, edits to old runs may wait for a later call, unless this one is `thorough`.
        If the store cannot be read, this raises as opening does, and the catalog keeps what it has.
        """
        version = self._index.version
        self._sync.run(reconcile=thorough)
        return self._index.version != version

    def close(self) -> None:
        """Disconnect from the store. Queries still work."""
        self._sync.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def problems(self) -> list[str]:
        """A sentence for each record that is damaged or of a newer format."""
        statement = f"SELECT name, run_id, unnest(problems) FROM cache.runs ORDER BY {_NEWEST_FIRST}"
        return [
            f"{name} ({short_id(run_id)}): {problem}"
            for name, run_id, problem in self._index.fetch(statement)
        ]

    def sql(self, query: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        """Answer one SELECT over the tables `results`, `runs` and `experiments`."""
        with self._index.users_query(query, parameters) as answer:
            frame: pd.DataFrame = answer.df()
        return frame

    def results(self, **filters: Unpack[RunFilters]) -> pd.DataFrame:
        """A row for each result at each step, oldest run first."""
        (of_runs, first), (of_series, second) = run_condition(filters), series_condition(filters)
        chosen = f"run_id IN (SELECT run_id FROM cache.shown_runs WHERE {of_runs}) AND {of_series}"
        order = "started, run_id, dataset, metric, variant, step NULLS FIRST"
        return self._frame(f"FROM results WHERE {chosen} ORDER BY {order}", first + second)

    def experiments(self) -> pd.DataFrame:
        """name, runs, first_started, last_started and baseline, with the most recently used first."""
        return self._frame("FROM experiments ORDER BY last_started DESC NULLS LAST, name")

    def runs(
        self, *, limit: int | None = None, offset: int = 0, **filters: Unpack[RunFilters]
    ) -> pd.DataFrame:
        """run_id, name, experiment, model, started, status, and the count of results, newest first."""
        condition, parameters = run_condition(filters)
        return self._frame(
            f"""SELECT run_id, name, experiment, model, started, status, results FROM cache.shown_runs
                WHERE {condition} ORDER BY {_NEWEST_FIRST} LIMIT ? OFFSET ?""",
            [*parameters, limit, offset],
        )

    def run(self, name: str, /) -> Run:
        """The run with this id, unique name or id prefix. `RUN@STEP` names one of its steps."""
        run_id, step = resolve(self._index, storable(name))
        for run in self._load([run_id]):
            steps = sorted({result.step for result in run.results if result.step is not None})
            if step is not None and step not in steps:
                known = f"Its steps run from {steps[0]} to {steps[-1]}." if steps else "It has no steps."
                raise EvalcoreError(f"The run {run.name!r} has no result at step {step}. {known}")
            return replace(run, step=step)
        raise EvalcoreError(f"The run {name!r} has been deleted.")

    def baseline(self, experiment: str) -> Run | None:
        """The run that is pinned for this experiment, if there is one and it still exists."""
        statement = "SELECT baseline FROM cache.experiments WHERE name = ? AND baseline NOT NULL"
        for (reference,) in self._index.fetch(statement, [experiment]):
            run_id, step = split_step(reference)
            for run in self._load([run_id]):
                return replace(run, step=step)
        return None

    def _load(self, run_ids: Iterable[str], series: Collection[ResultKey] | None = None) -> list[Run]:
        wanted = None if series is None else set(series).__contains__
        experiments = self._index.experiments
        return [
            read_run(stored, self._address, experiment=where.name, plain=self._index.plain, wanted=wanted)
            for stored in map(self._index.stored, run_ids)
            if stored and (where := experiments.get(stored.experiment_id))
        ]

    def _frame(self, statement: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        with self._index.cursor() as cursor:
            return cursor.execute(statement, parameters).df()
