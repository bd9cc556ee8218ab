"""The catalog as pages and commands use it. None of this is promised to users."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Unpack

from evalcore.catalog.catalog import Catalog
from evalcore.catalog.filters import RunFilters, run_condition, series_condition
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.phrases import listed
from evalcore.result import ResultKey
from evalcore.run import Run
from evalcore.tracking.address import Address, StoreLike
from evalcore.tracking.reviews import FrozenReview, Note, read_frozen, read_notes
from evalcore.tracking.stored_run import StoredRun

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


@dataclass(frozen=True, slots=True)
class Status:
    """How fresh the catalog is.

    Attributes:
        store: The store's address, without secrets.
        synced: When the store was last read.
        error: Why it cannot be read now, if it cannot.
    """

    store: str
    synced: datetime
    error: str | None

    @property
    def age(self) -> timedelta:
        return datetime.now(UTC) - self.synced


class FullCatalog(Catalog):
    """A catalog that can outlast an outage, and that answers the queries behind lists and reviews.

    Args:
        allow_stale: If the store is down, open the last snapshot instead of raising. See `status`.
    """

    def __init__(self, tracking_uri: StoreLike = None, *, allow_stale: bool = False) -> None:
        self._error: str | None = None
        try:
            super().__init__(tracking_uri)
        except StoreUnavailableError as error:
            if not allow_stale or self._sync.state.synced is None:
                raise
            self._error = str(error)

    @property
    def address(self) -> Address:
        return self._address

    def catch_up(self, *, thorough: bool = False) -> None:
        """Refresh. If the store is down, `status` says so."""
        try:
            self.refresh(thorough=thorough)
            self._error = None
        except EvalcoreError as error:
            self._error = str(error)

    def keep_fresh(self, seconds: float = 2) -> None:
        """Refresh in the background this often, until the catalog is closed or dropped."""
        refresh, closed = weakref.WeakMethod(self.catch_up), self._sync.closed

        def repeat() -> None:
            while not closed.wait(seconds):
                (refresh() or bool)()

        threading.Thread(target=repeat, name="evalcore-sync", daemon=True).start()

    @property
    def version(self) -> int:
        """A number that changes whenever the contents do, for keying caches."""
        return self._index.version

    @property
    def status(self) -> Status:
        return Status(
            str(self.address), datetime.fromtimestamp(self._sync.state.synced or 0, UTC), self._error
        )

    def arrow(self, query: str, parameters: Sequence[object] = ()) -> pa.Table:
        """The answer of `sql` as an Arrow table, which unlike a DataFrame tells NULL from NaN."""
        with self._index.users_query(query, parameters) as answer:
            return answer.to_arrow_table()

    def count_runs(self, **filters: Unpack[RunFilters]) -> int:
        condition, parameters = run_condition(filters)
        return int(
            self._index.fetch(f"SELECT count(*) FROM cache.shown_runs WHERE {condition}", parameters)[0][0]
        )

    def models(self, **filters: Unpack[RunFilters]) -> list[str]:
        condition, parameters = run_condition(filters)
        statement = f"SELECT DISTINCT model FROM cache.shown_runs WHERE {condition} ORDER BY 1"
        return [model for (model,) in self._index.fetch(statement, parameters) if model]

    def series(self, **filters: Unpack[RunFilters]) -> pd.DataFrame:
        """dataset, metric, variant, label, direction and the count of runs, for each series."""
        (of_runs, first), (of_series, second) = run_condition(filters), series_condition(filters)
        return self._frame(
            f"""SELECT dataset, metric, variant, min(label) AS label, min(direction) AS direction,
                       count(DISTINCT run) AS runs
                FROM cache.results JOIN cache.series USING (series)
                WHERE run IN (SELECT run FROM cache.shown_runs WHERE {of_runs}) AND {of_series}
                GROUP BY ALL ORDER BY ALL""",
            first + second,
        )

    def load(self, run_ids: Iterable[str], *, series: Collection[ResultKey] | None = None) -> list[Run]:
        """Those of these runs that exist, in the order given, with every series or only those named."""
        return self._load(run_ids, series)

    def find_experiment(self, name: str | None) -> str:
        """The name, if the store has such an experiment. With none given, the one most recently used."""
        names: list[str] = list(self.experiments()["name"])
        if not names:
            raise EvalcoreError(f"Nothing has been logged to {self.address} yet.")
        if name is not None and name not in names:
            raise EvalcoreError(
                f"There is no experiment named {name!r}. The store has {listed(names, most=12)}."
            )
        return name or names[0]

    def notes(self, experiment: str, *, week: str | None = None) -> list[Note]:
        """An experiment's notes and decisions, oldest first."""
        notes = (note for stored in self._review_runs(experiment) for note in read_notes(stored))
        return sorted((note for note in notes if week in (None, note.week)), key=lambda note: note.note_id)

    def frozen_reviews(self, experiment: str, *, week: str | None = None) -> list[FrozenReview]:
        """An experiment's frozen reviews, oldest first."""
        found = (
            each for stored in self._review_runs(experiment) for each in read_frozen(stored, self.address)
        )
        return sorted((each for each in found if week in (None, each.week)), key=lambda each: each.review_id)

    def origins(self) -> dict[str, str]:
        """The id of the run that was made from each origin. One that was cut off while empty is left out."""
        statement = (
            "SELECT origin, run_id FROM runs WHERE origin NOT NULL AND (results > 0 OR status <> 'RUNNING')"
        )
        return dict(self._index.fetch(statement))

    def _review_runs(self, experiment: str) -> Iterable[StoredRun]:
        statement = """SELECT run_id FROM cache.runs JOIN cache.experiments e USING (experiment_id)
                       WHERE holds_reviews AND e.name = ?"""
        found = self._index.fetch(statement, [experiment])
        return filter(None, (self._index.stored(run_id) for (run_id,) in found))
