"""An MLflow store, read into DuckDB."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Self, TypeVar, Unpack

import msgspec

from evalcore._util.text import listed
from evalcore.catalog.candidates import named_candidate
from evalcore.catalog.curves import Curve, read_curves
from evalcore.catalog.filters import RunFilters, resolve, run_condition, series_condition, split_step
from evalcore.catalog.history import Histories
from evalcore.catalog.index import without_cycle_collection
from evalcore.catalog.run_table import ParamSummary, RunTable, read_run_table, summarise_pairs
from evalcore.catalog.sync import Sync
from evalcore.errors import EvalcoreError, StoreUnavailableError
from evalcore.result import ResultKey
from evalcore.run import Run, short_id
from evalcore.tracking.backend.address import Address, StoreLike
from evalcore.tracking.backend.client import require_answering
from evalcore.tracking.backend.watchdog import recoveries
from evalcore.tracking.config import read_config
from evalcore.tracking.evaluations.lazy import as_logged
from evalcore.tracking.format.documents import (
    DECLARATION,
    DeclarationDocument,
    TableDocument,
    as_tags,
    encode,
    storable,
)
from evalcore.tracking.format.stored_run import PARENT_TAG, StoredRun
from evalcore.tracking.reading import read_records, read_run
from evalcore.tracking.reviews import (
    FrozenReview,
    Note,
    Promotion,
    SavedCriteria,
    read_criteria,
    read_frozen,
    read_notes,
    read_promotions,
    read_tables,
)

if TYPE_CHECKING:
    import duckdb
    import pandas as pd
    import pyarrow as pa


T = TypeVar("T")

MAX_NESTING = 5
STALLED_SECONDS = 15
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
        self._histories = Histories(self._address, self._sync.state)
        weakref.finalize(self, self._sync.close)  # also when Python exits
        weakref.finalize(self, self._histories.close)
        self._sync.run()

    def refresh(self, *, thorough: bool = False) -> bool:
        """Take in what has changed, and return whether anything had.

        In a large store, edits to old runs may wait for a later call, unless this one is `thorough`.
        If the store cannot be read, this raises as opening does, and the catalog keeps what it has.
        """
        version = self._index.version
        self._sync.run(reconcile=thorough)
        if thorough:
            self._histories.forget()
        return self._index.version != version

    def close(self) -> None:
        """Disconnect from the store. Queries still work."""
        self._sync.close()
        self._histories.close()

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
        """Answer one SELECT over `results`, `runs`, `params`, `history` and the other tables."""
        frame: pd.DataFrame = self._query(query, parameters, lambda answer: answer.df())
        return frame

    def results(self, **filters: Unpack[RunFilters]) -> pd.DataFrame:
        """A row for each result at each step, oldest run first."""
        (of_runs, first), (of_series, second) = run_condition(self._index, filters), series_condition(filters)
        chosen = f"run_id IN (SELECT run_id FROM cache.shown_runs WHERE {of_runs}) AND {of_series}"
        order = "started, run_id, dataset, metric, variant, step NULLS FIRST"
        return self._frame(f"FROM results WHERE {chosen} ORDER BY {order}", first + second)

    def experiments(self) -> pd.DataFrame:
        """name, runs, first_started, last_started and baseline, with the most recently used first."""
        return self._frame("FROM experiments ORDER BY last_started DESC NULLS LAST, name")

    def runs(
        self, *, limit: int | None = None, offset: int = 0, **filters: Unpack[RunFilters]
    ) -> pd.DataFrame:
        """run_id, name, experiment, model, started, status, results, evals and parent_id, newest first."""
        condition, parameters = run_condition(self._index, filters)
        return self._frame(
            f"""SELECT run_id, name, experiment, model, started, status, results, evals, parent_id
                FROM cache.shown_runs WHERE {condition} ORDER BY {_NEWEST_FIRST} LIMIT ? OFFSET ?""",
            [*parameters, limit, offset],
        )

    def run(self, name: str, /) -> Run:
        """The run with this id, unique name or id prefix. `RUN@STEP` names one of its steps.

        `model:NAME` and `model:NAME@STEP` name a candidate: that model's results, from all of its runs.
        """
        if candidate := named_candidate(self, storable(name)):
            return candidate
        run_id, step = resolve(self._index, storable(name))
        for run in self._load([run_id], step=step):
            if step is not None and all(result.step != step for result in run.results):
                raise EvalcoreError(
                    f"The run {run.name!r} has no result at step {step}. {self._steps_near(run, step)}"
                )
            return run
        raise EvalcoreError(f"The run {name!r} has been deleted.")

    def baseline(self, experiment: str) -> Run | None:
        """The run that is pinned for this experiment, if there is one and it still exists."""
        statement = "SELECT baseline FROM cache.experiments WHERE name = ? AND baseline NOT NULL"
        for (reference,) in self._index.fetch(statement, [experiment]):
            run_id, step = split_step(reference)
            for run in self._load([run_id], step=step):
                return run
        return None

    def _load(
        self, run_ids: Iterable[str], series: Collection[ResultKey] | None = None, step: int | None = None
    ) -> list[Run]:
        self._sync.watch(run_ids := list(run_ids))
        found = self._index.stored(run_ids)
        if step is None:
            return self._read(found, series)
        return [
            replace(run, step=step)
            for run in self._read((self._at_step(each, step) for each in found), series)
        ]

    def _read(self, found: Iterable[StoredRun], series: Collection[ResultKey] | None = None) -> list[Run]:
        wanted = None if series is None else set(series).__contains__
        read = without_cycle_collection()(read_run)
        runs = [
            read(stored, self._address, experiment=where.name, plain=self._index.plain, wanted=wanted)
            for stored in found
            if (where := self._index.experiments.get(stored.experiment_id))
        ]
        inherited = self._params_with_parents({run.parent_id for run in runs if run.parent_id})
        return [
            replace(run, parent_params=inherited[run.parent_id]) if run.parent_id in inherited else run
            for run in runs
        ]

    def _params_with_parents(
        self, run_ids: set[str], depth: int = MAX_NESTING
    ) -> dict[str | None, dict[str, str]]:
        runs = list(self._index.stored(run_ids)) if run_ids and depth else []
        parents = {run.tags[PARENT_TAG] for run in runs if PARENT_TAG in run.tags}
        above = self._params_with_parents(parents, depth - 1) if parents else {}
        found: dict[str | None, dict[str, str]] = {}
        for run in runs:
            ignored = self._index.plain.ignored_params(run)
            own = {name: text for name, text in run.params.items() if name not in ignored}
            found[run.run_id] = above.get(run.tags.get(PARENT_TAG), {}) | own
        return found

    def _at_step(self, stored: StoredRun, step: int) -> StoredRun:
        try:
            stored.points += self._histories.points_at(stored, step)
        except StoreUnavailableError:
            # What evalcore logged at that step is at hand, and outlasts an outage.
            if all(each.entry.step != step for each in read_records(stored).measurements):
                raise
        return stored

    def _steps_near(self, run: Run, step: int) -> str:
        steps = {result.step for result in run.results if result.step is not None}
        for stored in self._index.stored([run.run_id]):
            steps |= self._histories.steps(stored)
        if not steps:
            return "It has no steps."
        nearest = min(sorted(steps), key=lambda each: abs(each - step))
        return f"Its steps run from {min(steps)} to {max(steps)}, and the nearest is {nearest}."

    def _query(
        self, query: str, parameters: Sequence[object], fetch: Callable[[duckdb.DuckDBPyRelation], T]
    ) -> T:
        self._index.add_long_views(self._histories.read_for_sql)
        return self._index.read_only_query(query, parameters, fetch, on_interrupt=self._histories.interrupt)

    def _frame(self, statement: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        with self._index.cursor() as cursor:
            return cursor.execute(statement, parameters).df()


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

    Pages and commands use it. None of what it adds is promised to users.

    Args:
        allow_stale: If the store is down, open the last snapshot instead of raising. See `status`.
    """

    def __init__(self, tracking_uri: StoreLike = None, *, allow_stale: bool = False) -> None:
        self._error: str | None = None
        self._recoveries = 0
        try:
            super().__init__(tracking_uri)
        except StoreUnavailableError as error:
            if not allow_stale or self._sync.state.synced is None:
                raise
            self._error = str(error)

    @property
    def address(self) -> Address:
        return self._address

    def try_refresh(self, *, thorough: bool = False) -> None:
        """Refresh. If the store is down, `status` says so."""
        try:
            self.refresh(thorough=thorough)
            self._recoveries += self._error is not None
            self._error = None
        except EvalcoreError as error:
            self._error = str(error)

    def start_polling(self, seconds: float = 2) -> None:
        """Refresh in the background this often, until the catalog is closed or dropped."""
        refresh, closed = weakref.WeakMethod(self.try_refresh), self._sync.closed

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
        error = self._error
        try:
            require_answering(self.address)  # A page may find that out before a refresh does.
        except StoreUnavailableError as silence:
            error = error or str(silence)
        if not error and self._sync.stalled_seconds > STALLED_SECONDS:  # It answers some requests only.
            error = f"The store {self.address} is slow to say what has changed."
        return Status(str(self.address), datetime.fromtimestamp(self._sync.state.synced or 0, UTC), error)

    @property
    def recoveries(self) -> int:
        """A number that changes when an outage ends, as what was worked out during it may lack evidence."""
        return self._recoveries + recoveries()

    def arrow(self, query: str, parameters: Sequence[object] = ()) -> pa.Table:
        """The answer of `sql` as an Arrow table, which unlike a DataFrame tells NULL from NaN."""
        return self._query(query, parameters, lambda answer: answer.to_arrow_table())

    def checksums(self) -> dict[str, Hashable]:
        """For each experiment by name, a value that changes whenever one of its runs does."""
        statement = """SELECT e.name, (bit_xor(checksum), count(*), max(run), any_value(baseline))
                       FROM cache.stored JOIN cache.runs USING (run_id)
                       JOIN cache.experiments e USING (experiment_id) GROUP BY e.name"""
        return dict(self._index.fetch(statement))

    def count_runs(self, **filters: Unpack[RunFilters]) -> int:
        condition, parameters = run_condition(self._index, filters)
        return int(
            self._index.fetch(f"SELECT count(*) FROM cache.shown_runs WHERE {condition}", parameters)[0][0]
        )

    def models(self, **filters: Unpack[RunFilters]) -> list[str]:
        condition, parameters = run_condition(self._index, filters)
        statement = f"SELECT DISTINCT model FROM cache.shown_runs WHERE {condition} ORDER BY 1"
        return [model for (model,) in self._index.fetch(statement, parameters) if model]

    def series(self, **filters: Unpack[RunFilters]) -> pd.DataFrame:
        """dataset, metric, variant, label, direction, runs (a count), training_log and has_curve.

        A plain metric has a curve if it was logged at a step past 0, and a result if it was at two steps.
        """
        (of_runs, first), (of_series, second) = run_condition(self._index, filters), series_condition(filters)
        return self._frame(
            f"""SELECT dataset, metric, variant, min(label) AS label, min(direction) AS direction,
                       count(DISTINCT run) AS runs, bool_and(training_log) AS training_log,
                       bool_or(logged_as NOT NULL AND step NOT NULL) OR count(step) > count(DISTINCT run)
                           FILTER (step NOT NULL) AS has_curve
                FROM cache.results JOIN cache.series USING (series)
                WHERE run IN (SELECT run FROM cache.shown_runs WHERE {of_runs}) AND {of_series}
                GROUP BY ALL ORDER BY ALL""",
            first + second,
        )

    def params(self, **filters: Unpack[RunFilters]) -> list[ParamSummary]:
        """Each param that these runs have, and whether it varies among them."""
        return summarise_pairs(self._index, "params", run_condition(self._index, filters))

    def tags(self, **filters: Unpack[RunFilters]) -> list[ParamSummary]:
        """As `params`, for the users' own tags."""
        return summarise_pairs(self._index, "tags", run_condition(self._index, filters))

    def run_table(
        self,
        columns: Sequence[str] = (),
        *,
        sort: str | None = None,
        descending: bool = False,
        group_by: str | None = None,
        limit: int | None = None,
        offset: int = 0,
        **filters: Unpack[RunFilters],
    ) -> RunTable:
        """A page of runs, by group and then by `sort`, or else newest first.

        Args:
            columns, sort: Names as in a filter: `lr`, `params.lr`, `tags.owner`, or `metric_column(key)`.
            group_by: A param, a tag, an attribute such as `model`, or `parent`.
        """
        return read_run_table(
            self._index,
            run_condition(self._index, filters),
            columns,
            sort=sort,
            descending=descending,
            group_by=group_by,
            limit=limit,
            offset=offset,
        )

    def curves(self, run_ids: Iterable[str], series: Iterable[ResultKey | str]) -> list[Curve]:
        """The curves that these runs have, run by run, of these series or of metrics with these names.

        Raises:
            StoreUnavailableError: The store is down, and one of the histories has not been read before.
        """
        wanted, runs = set(series), list(self._index.stored(run_ids))
        return [
            curve
            for place, run in enumerate(runs, 1)
            for curve in read_curves(run, wanted, self._index.plain, self._histories, runs[place:])
        ]

    def load(
        self, run_ids: Iterable[str], *, series: Collection[ResultKey] | None = None, step: int | None = None
    ) -> list[Run]:
        """Those of these runs that exist, in the order given, with every series or only those named.

        With a step, each is as `RUN@STEP` gives it, though it may have no result there.
        """
        return self._load(run_ids, series, step)

    def load_for_listing(
        self, run_ids: Iterable[str], *, series: Collection[ResultKey] | None = None
    ) -> list[Run]:
        """As `load`, but the means of MLflow's own evaluations stay as logged, and never read their rows."""
        return list(map(as_logged, self._load(run_ids, series)))

    def experiment_name(self, experiment_id: str) -> str | None:
        found = self._index.experiments.get(experiment_id)
        return found.name if found else None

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

    def criteria(self, experiment: str) -> SavedCriteria | None:
        """The criteria that were set last, if any ever were."""
        found = (each for stored in self._review_runs(experiment) for each in read_criteria(stored))
        return max(found, key=lambda each: each.criteria_id, default=None)

    def promotions(self, experiment: str) -> list[Promotion]:
        """The history of an experiment's baseline, oldest first."""
        found = (each for stored in self._review_runs(experiment) for each in read_promotions(stored))
        return sorted(found, key=lambda each: each.promotion_id)

    def saved_tables(self, experiment: str) -> dict[str, TableDocument]:
        """The last version of each of an experiment's tables, by name."""
        found = {
            key: it for stored in self._review_runs(experiment) for key, it in read_tables(stored).items()
        }
        latest = {found[key].name: found[key] for key in sorted(found)}
        return {name: latest[name] for name in sorted(latest) if latest[name].table}

    def run_outlines(self, experiment: str) -> pd.DataFrame:
        """Enough of each run to tell whether it needs reading, oldest first.

        That is its run_id, model and params; in milliseconds when it `started`, and logged `last` and its
        `last_eval`; and a `content` that is the same for reruns.
        """
        return self._frame(
            """SELECT run_id, model, params, epoch_ms(started) AS started, coalesce(last, 0) AS last,
                      coalesce(last_eval, 0) AS last_eval, hash(status, parent_id, measured) AS content
               FROM cache.shown_runs LEFT JOIN (
                   SELECT run, max(time) AS last, max(time) FILTER (NOT training_log) AS last_eval,
                          bit_xor(hash(series, conditions, step, seed)) AS measured
                   FROM cache.results JOIN cache.series USING (series) GROUP BY run) USING (run)
               WHERE experiment = ? ORDER BY started, run_id DESC""",
            [experiment],
        )

    def frozen_reviews(self, experiment: str, *, week: str | None = None) -> list[FrozenReview]:
        """An experiment's frozen reviews, oldest first."""
        found = (
            each for stored in self._review_runs(experiment) for each in read_frozen(stored, self.address)
        )
        return sorted((each for each in found if week in (None, each.week)), key=lambda each: each.review_id)

    def assuming(self, run_ids: Iterable[str], declaration: DeclarationDocument) -> list[Run]:
        """These runs as they would be with one more declaration."""
        tags = as_tags(DECLARATION, "9" * 13, encode(declaration))
        return self._read(
            msgspec.structs.replace(run, tags=run.tags | tags) for run in self._index.stored(run_ids)
        )

    def declaring_runs(self, experiment: str | None = None) -> Iterable[StoredRun]:
        """The runs that hold declarations of their own, or their experiment's."""
        statement = """SELECT run_id FROM cache.runs JOIN cache.experiments e USING (experiment_id)
                       WHERE declares AND coalesce(e.name = ?, true)"""
        return self._index.stored(run_id for (run_id,) in self._index.fetch(statement, [experiment]))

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
        return self._index.stored(run_id for (run_id,) in found)
