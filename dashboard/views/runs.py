"""Every run in the store, to search, filter and select from."""

from datetime import UTC, datetime, timedelta

from evalcore.catalog.filters import RunFilters

from ..components import panels
from ..components.links import View
from ..components.pickers import as_options, experiment_names, toolbar
from ..server.site import Site

RUNS_PER_PAGE = 40
MAX_MODELS = 1000
_STATUSES = {"": "Any", "FINISHED": "Finished", "RUNNING": "Running", "FAILED": "Failed", "KILLED": "Killed"}
_PERIODS = {"": "Any time", "1": "Past day", "7": "Past week", "30": "Past 30 days", "365": "Past year"}


def show(site: Site, view: View) -> None:
    catalog = site.catalog
    with toolbar():
        search = view.search("Name, id, model or experiment")
        experiments = {"": "All"} | as_options(experiment_names(site, view))
        experiment = view.select("experiment", "Experiment", experiments, resets=["model"], width=200) or None
        models = site.cached(("models", experiment), lambda: catalog.models(experiment=experiment))
        models = [*models[:MAX_MODELS], *{view.asked("model") or ""}.intersection(models)]
        model = view.select("model", "Model", {"": "All"} | as_options(models), width=200)
        status = view.select("status", "Status", _STATUSES, width=130)
        days = view.select("days", "Started", _PERIODS, width=150)
    filters = RunFilters(
        search=search,
        experiment=experiment,
        model=model or None,
        status=status or None,
        since=datetime.now(UTC) - timedelta(days=int(days)) if days else None,
    )
    count = catalog.count_runs(**filters)
    page, pages = view.page_of(count, each=RUNS_PER_PAGE)
    runs = catalog.load(
        catalog.runs(limit=RUNS_PER_PAGE, offset=(page - 1) * RUNS_PER_PAGE, **filters).run_id
    )
    panels.show(
        "runs",
        runs=runs,
        count=count,
        baselines=set(site.cached("experiments", catalog.experiments).baseline.dropna()),
        problems=site.cached("problems", catalog.problems),
        view=view,
        page=page,
        pages=pages,
    )
