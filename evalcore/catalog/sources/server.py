"""An MLflow server's REST API. Its JSON is used as it comes, since building MLflow's entities is slow."""

import itertools
import math
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from evalcore.catalog.sources.base import Checkpoint, KnownRuns, Links, MetricId, Sample, Source, SurveyNotes
from evalcore.errors import StoreUnavailableError
from evalcore.tracking.backend.client import server_request, using_mlflow
from evalcore.tracking.dataset_digests import is_covered
from evalcore.tracking.format.documents import BASELINE_TAG, UPDATED_TAG, now_in_milliseconds
from evalcore.tracking.format.stored_run import (
    CONTEXT_TAG,
    IGNORED_METRIC_PREFIXES,
    IGNORED_TAGS,
    DatasetInput,
    LoggedModel,
    Point,
    StoredExperiment,
    StoredRun,
    metric_value,
)

_PAGE = 500
_MODELS_PAGE = 50  # the most that some servers allow
_HISTORY_PAGE = 25_000
IDS_PER_SEARCH = 100
# A server takes 2.6 ms to send a run, and 0.08 ms to read an id in a filter.
DELETED_PER_SURVEY, IDS_PER_SURVEY = 100, 500
MAX_IDS_PER_FILTER = 2000  # A server's parser refuses 10,000 tokens.
_CLOCK_SKEW_MILLISECONDS = 60_000


class ServerSource(Source):
    few_runs = 100
    watched_runs = 30
    _experiments: Sequence[StoredExperiment] = ()  # A search for runs must list them.
    _links: Links | None = None  # Read once a sync, since a search cannot ask for those of one run.

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(position=(now_in_milliseconds(),))

    def experiments(self) -> list[StoredExperiment]:
        found = {
            each["experiment_id"]: StoredExperiment(
                each["experiment_id"], each["name"], _by_key(each.get("tags", ())).get(BASELINE_TAG)
            )
            for each in self._search("experiments", view_type="ACTIVE_ONLY")
        }
        self._experiments = sorted(found.values(), key=lambda each: each.experiment_id)
        self._links = None
        return self._experiments

    def all_runs(self) -> Iterator[StoredRun]:
        return self._runs("")

    def runs(self, run_ids: Collection[str]) -> Iterator[StoredRun]:
        wanted = [run_id for run_id in run_ids if run_id.isalnum()]
        for start in range(0, len(wanted), IDS_PER_SEARCH):
            yield from self._runs(f"attributes.run_id IN {_listed(wanted[start : start + IDS_PER_SEARCH])}")

    def touched(self, since: Checkpoint) -> Iterator[StoredRun]:
        """Runs that started, ended or are running, and those that evalcore wrote to."""
        after = since.position[0] - _CLOCK_SKEW_MILLISECONDS
        conditions = [f"attributes.{end}_time > {after}" for end in ("start", "end")]
        conditions.append("attributes.status = 'RUNNING'")
        # Tags can be matched by prefix, but not ordered.
        conditions += [f"tags.`{UPDATED_TAG}` LIKE '{prefix}%'" for prefix in _time_prefixes(after)]
        for condition in conditions:
            yield from self._runs(condition)

    def survey(self, known: KnownRuns, notes: SurveyNotes) -> set[str]:
        """Deleted and restored runs. A search sends runs whole, so it asks only for those that are news.

        No search finds renames for less than it takes to read the runs.
        """
        if not self._experiments:
            return set()
        *older, newest = _periods(notes.deleted)
        notes.turn += 1
        restored = self._survey_period(*newest, notes)
        if older:
            restored |= self._survey_period(*older[notes.turn % len(older)], notes)
        return restored | (notes.deleted.keys() & known.run_ids() if notes.deleted else set())

    def _survey_period(self, start: float, end: float, notes: SurveyNotes) -> set[str]:
        """Note the deletes among the runs that started in a period. Returns those that were restored."""
        deleted = notes.deleted
        asked = [run_id for run_id, time in deleted.items() if start <= time < end][:MAX_IDS_PER_FILTER]
        bounds = ((">=", start), ("<", end))
        conditions = [f"attributes.start_time {sign} {time}" for sign, time in bounds if math.isfinite(time)]
        if asked:
            conditions.append(f"attributes.run_id NOT IN {_listed(asked)}")
        request = {
            "experiment_ids": [each.experiment_id for each in self._experiments],
            "filter": " AND ".join(conditions),
            "run_view_type": "DELETED_ONLY",
            "max_results": DELETED_PER_SURVEY,
        }
        page = self._request("/api/2.0/mlflow/runs/search", request).get("runs", ())
        found = {run["info"]["run_id"]: int(run["info"].get("start_time", 0)) for run in page}
        active = self._runs(f"attributes.run_id IN {_listed(asked)}") if asked else ()
        restored = {run.run_id for run in active}
        notes.deleted = {
            run_id: start for run_id, start in (deleted | found).items() if run_id not in restored
        }
        return restored

    def history(self, metric: MetricId) -> Sequence[Sample]:
        request = {"run_id": metric.run_id, "metric_key": metric.key, "max_results": _HISTORY_PAGE}
        return [_point(each)[1:4] for each in self._pages("metrics/get-history", "metrics", request)]

    def linked_points(self, metric: MetricId) -> list[Point]:
        return self._read_links([metric.experiment_id]).of(metric)

    def _read_links(self, experiment_ids: list[str]) -> Links:
        from mlflow.exceptions import MlflowException

        request = {"experiment_ids": experiment_ids, "max_results": _MODELS_PAGE}
        models, points = [], []
        try:
            for model in self._pages("logged-models/search", "models", request):
                info = model["info"]
                models.append(LoggedModel(info["model_id"], info["name"], info.get("source_run_id", "")))
                points += [
                    (each.get("run_id", ""), _point(each)._replace(model_id=info["model_id"]))
                    for each in model.get("data", {}).get("metrics", ())
                ]
        except (MlflowException, StoreUnavailableError) as error:
            if "404" not in str(error) and "ENDPOINT_NOT_FOUND" not in str(error):  # MLflow 2 has no models.
                raise
        return Links(models, points)

    def _runs(self, condition: str) -> Iterator[StoredRun]:
        experiment_ids = [each.experiment_id for each in self._experiments]
        if not experiment_ids:
            return
        # Pages are cut by offset, so oldest first: a new run then shifts none of them.
        order = ["attributes.start_time ASC"]
        for run in self._search("runs", experiment_ids=experiment_ids, filter=condition, order_by=order):
            info, data = run["info"], run.get("data", {})
            tags = _by_key(data.get("tags", ()))
            stored = StoredRun(
                info["run_id"],
                info.get("run_name") or tags.get("mlflow.runName", ""),
                info["experiment_id"],
                info.get("status", "FINISHED"),
                int(info.get("start_time", 0)),
                info.get("artifact_uri", ""),
                {key: value for key, value in tags.items() if key not in IGNORED_TAGS},
                _by_key(data.get("params", ())),
                {
                    point.key: (point.value, point.step, point.time)
                    for point in map(_point, data.get("metrics", ()))
                    if not point.key.startswith(IGNORED_METRIC_PREFIXES)
                },
                tuple(sorted(map(_input, run.get("inputs", {}).get("dataset_inputs", ())))),
            )
            if stored.metrics or run.get("outputs", {}).get("model_outputs"):
                self._links = self._links or self._read_links(experiment_ids)
                self._attach(stored, self._links)
            yield stored

    def _search(self, kind: str, **request: object) -> Iterator[Any]:
        return self._pages(f"{kind}/search", kind, {**request, "max_results": _PAGE})

    def _pages(self, endpoint: str, kind: str, request: dict[str, Any]) -> Iterator[Any]:
        while True:
            page = self._request(f"/api/2.0/mlflow/{endpoint}", request)
            yield from page.get(kind, ())
            if not page.get("next_page_token"):
                return
            request["page_token"] = page["next_page_token"]

    def _request(self, endpoint: str, request: dict[str, object]) -> Any:
        # Each sync starts with the experiments, which are quick, so a dead connection is soon given up on.
        patience = {"timeout": 10, "retry_read_errors": False} if "experiments" in endpoint else {}
        method, part = ("POST", "json") if endpoint.endswith("search") else ("GET", "params")
        with using_mlflow(self.address):
            return server_request(self.address, endpoint, method, **{part: request}, **patience)


def _periods(deleted: dict[str, int]) -> list[tuple[float, float]]:
    """Periods that share out these runs by their starts, oldest first. The newest has a full share."""
    cuts = sorted(set(sorted(deleted.values(), reverse=True)[IDS_PER_SURVEY - 1 : -1 : IDS_PER_SURVEY]))
    return list(itertools.pairwise([-math.inf, *cuts, math.inf]))


def _listed(run_ids: Iterable[str]) -> str:
    return "({})".format(",".join(f"'{run_id}'" for run_id in run_ids if run_id.isalnum()))


def _by_key(pairs: Any) -> dict[str, str]:
    return {pair["key"]: pair.get("value", "") for pair in pairs}


def _input(used: Any) -> DatasetInput:
    dataset, context = used["dataset"], _by_key(used.get("tags", ())).get(CONTEXT_TAG, "")
    covered = is_covered(dataset["digest"], dataset.get("schema"), dataset.get("profile"))
    return DatasetInput(dataset["name"], dataset["digest"], context, covered)


def _point(metric: Any) -> Point:
    return Point(
        metric["key"],
        int(metric.get("step", 0)),
        int(metric.get("timestamp", 0)),
        metric_value(metric.get("value", 0)),
        dataset=metric.get("dataset_name", ""),
        digest=metric.get("dataset_digest", ""),
    )


def _time_prefixes(after: int) -> list[str]:
    """A few beginnings of ISO times that together cover from then until now, as closely as they can."""
    end = now_in_milliseconds() + _CLOCK_SKEW_MILLISECONDS
    for length, span in ((16, 60_000), (15, 600_000), (13, 3_600_000), (10, 86_400_000)):
        starts = range(after - after % span, end + 1, span)
        if len(starts) <= 4:
            return [time.strftime("%Y-%m-%dT%H:%M", time.gmtime(start / 1000))[:length] for start in starts]
    return [""]
