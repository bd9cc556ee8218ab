"""The pickers that several pages share: experiment, runs, dataset and metric."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from evalcore._util.text import truncate
from evalcore.analysis.baseline import with_baseline
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.curves.groups import replicates
from evalcore.analysis.naming import named_together
from evalcore.analysis.review import default_baseline, evaluated
from evalcore.catalog.baselines import pinned_baseline
from evalcore.errors import EvalcoreError
from evalcore.reports.terminal import printable
from evalcore.result import ResultKey
from evalcore.run import MAX_NAME_LENGTH, Run, first_run, short_id

from ..server.site import Site
from .links import View
from .panels import short_names

MAX_RUNS = 200
MAX_CANDIDATE_RUNS = 600
MAX_LISTED = 5000
_RECENT_RUNS = 10


def toolbar(*, wrap: bool = True) -> DeltaGenerator:
    """A row of controls."""
    return st.container(horizontal=True, wrap=wrap, vertical_alignment="bottom")


def as_options(names: Iterable[str]) -> dict[str, str]:
    return {name: printable(name) for name in names}


def experiment_names(site: Site, view: View) -> list[str]:
    """Those that have runs, with the most recently used first. A link may name one whose runs are gone."""
    experiments = site.cached("experiments", site.catalog.experiments)
    return list(experiments.name[(experiments.runs > 0) | (experiments.name == view.asked("experiment"))])


def choose_experiment(site: Site, view: View, *, default: str | None = None, width: int = 210) -> str:
    """The choice follows the visitor from page to page, and so is always written into the address."""
    names = experiment_names(site, view)
    chosen = view.choose("experiment", names, default or st.session_state.get("experiment"))
    st.session_state["experiment"] = chosen
    if not default and view.asked("experiment") is None and chosen != names[0]:
        st.query_params["experiment"] = chosen
    return view.select("experiment", "Experiment", as_options(names), chosen, resets=None, width=width)


def asked_runs(
    site: Site, view: View, name: str, find: Callable[[str], Run] | None = None
) -> list[Run] | None:
    """The runs that the address names, by id, name or `RUN@STEP`. None if it does not say."""
    if (references := view.asked_all(name)) is None:
        return None
    if len(references) > MAX_RUNS:
        view.problems.append(f"The link names {len(references):,} runs. The first {MAX_RUNS} are shown.")
    # One query for all that are plain ids, as those of a large table are.
    loaded = [] if find else site.catalog.load(references[:MAX_RUNS])
    by_id = {run.run_id: run for run in loaded if run.results}
    found = {}
    for reference in references[:MAX_RUNS]:
        try:
            run = by_id.get(reference) or (find or site.catalog.run)(reference)
            found[run.reference] = run
        except EvalcoreError as error:
            view.problems.append(str(error))
    return list(found.values()) if found or not references else None


def other_checkpoints(site: Site, candidates: Sequence[Run]) -> list[Run]:
    """The further runs that these models' curves take, such as the jobs that evaluated other steps."""
    if not (models := sorted({run.model for run in candidates if run.model})):
        return []
    groups = site.cached(
        ("curves of models", *models),
        lambda: replicates(
            site.catalog.load(site.catalog.runs(model=models, limit=MAX_CANDIDATE_RUNS).run_id)
        ),
    )
    ids = {run_id for run in candidates for run_id in run.run_ids}
    fitting = (group for group in groups if any(run.run_id in ids for run in group.runs))
    return [run for group in fitting for run in group.runs if run.run_id not in ids]


def baseline_of(site: Site, experiment: str) -> Run | None:
    """The pinned baseline, as a whole candidate."""
    return site.cached(
        ("baseline", experiment), lambda: pinned_baseline(site.catalog, experiment), site.state_of(experiment)
    )


class RunPicker:
    """An experiment's candidates, and any others that a link names.

    Attributes:
        pinned: The pinned run's candidate.
        style: For a select box of them, so that one that is not listed can be typed in.
    """

    def __init__(self, site: Site, experiment: str) -> None:
        self._pinned_run = site.catalog.baseline(experiment)
        self._candidates, self._older, left_out = site.cached(
            ("candidates", experiment),
            lambda: _listed(site, experiment, baseline_of(site, experiment)),
            site.state_of(experiment),
        )
        self.pinned = self._candidates[0] if self._pinned_run else None
        told = f"The {left_out:,} oldest runs are not listed. " if left_out else ""
        self.style: dict[str, Any] = {
            "accept_new_options": True,
            "help": f"{told}Type any other, such as RUN@STEP, model:NAME or model:NAME@STEP.",
        }

    def recent(self) -> list[Run]:
        """The last few that have evals, oldest first."""
        return sorted(evaluated(self._candidates), key=_last_started)[-_RECENT_RUNS:]

    def led_by(self, reference: str) -> Run | None:
        """The candidate whose first run this is."""
        return next((run for run in self._candidates if first_run(run.reference) == reference), None)

    def baseline_for(self, runs: Sequence[Run]) -> Run:
        """The pinned candidate, or else the first of these. It takes in no run that is named apart."""
        if self.pinned and self._pinned_run:
            asked = {
                run_id for run in runs if run.reference != self.pinned.reference for run_id in run.run_ids
            }
            return self._pinned_run if asked.intersection(self.pinned.run_ids) else self.pinned
        ordered = sorted(runs or self.recent(), key=lambda run: run.started.timestamp() if run.started else 0)
        if baseline := default_baseline(ordered, []):
            return baseline
        raise EvalcoreError("No run here has a result yet. Choose another experiment, or log one.")

    def options(self, *chosen: Run | None) -> dict[str, str]:
        """Labels by reference, newest first. Those of one name are told apart by their ids."""
        labels = {
            run.reference: run.label for run in sorted(self._candidates, key=_last_started, reverse=True)
        }
        labels |= {
            run.reference: run.label
            for run in named_together([run for run in chosen if run])
            if run.reference not in labels
        }
        labels |= {run_id: name for run_id, name in self._older.items() if run_id not in labels}
        short = short_names(labels.values())
        uses = Counter(map(short.get, labels.values()))
        return {
            reference: short[label] + (f" ({_ids(reference)})" if uses[short[label]] > 1 else "")
            for reference, label in labels.items()
        }


def _listed(site: Site, experiment: str, pinned: Run | None) -> tuple[list[Run], dict[str, str], int]:
    """The latest runs as candidates, the names of older ones by id, and how many are older still."""
    listed = site.catalog.runs(experiment=experiment, limit=MAX_LISTED)
    left_out = site.catalog.count_runs(experiment=experiment) - len(listed)
    # An older run may be another job for one of the latest models, or a rival to it.
    latest = listed.index < MAX_RUNS
    models = {*listed.model[latest].dropna(), *([pinned.model] if pinned and pinned.model else [])}
    loaded = listed[latest | listed.model.isin(models)].head(MAX_CANDIDATE_RUNS)
    runs = site.catalog.load(loaded.run_id[::-1])
    candidates = with_baseline(pinned, runs) if pinned else build_candidates(runs)
    older = listed.drop(loaded.index).query("results > 0")
    shown = [run for index, run in enumerate(candidates) if run.results or (pinned and not index)]
    names = (truncate(name, MAX_NAME_LENGTH) for name in older.name)
    return shown, dict(zip(older.run_id, names, strict=True)), left_out


def _last_started(candidate: Run) -> float:
    return max(run.started.timestamp() if run.started else 0 for run in candidate.members or (candidate,))


def _ids(reference: str) -> str:
    others = reference.count("+")
    return short_id(reference) + (f" and {others} more" if others else "")


def choose_series(view: View, labels: Mapping[ResultKey, str], default: ResultKey) -> tuple[str, str]:
    """A dataset, and one of the metrics measured on it."""
    datasets = as_options(key.dataset for key in labels)
    dataset = view.select(
        "dataset", "Dataset", datasets, view.choose("dataset", datasets, default.dataset), resets=["holm"]
    )
    named = {key.metric: label for key, label in labels.items() if key.dataset == dataset}
    uses = Counter(named.values())
    metrics = {name: printable(label if uses[label] == 1 else name) for name, label in named.items()}
    return dataset, view.select(
        "metric", "Metric", metrics, view.choose("metric", metrics, default.metric), resets=["holm"]
    )


def choose_tracked_series(site: Site, view: View, experiment: str) -> list[ResultKey]:
    """Every variant of one of an experiment's metrics. By default, one that ranks and that most runs have."""
    series = site.cached(("series", experiment), lambda: site.catalog.series(experiment=experiment))
    if series.empty:
        raise EvalcoreError("No run here has a result yet. Choose another experiment, or log one.")
    # Training logs are on the Curves page, unless there is nothing else or a link asks for one.
    evals = series[~series.training_log | (series.metric == view.asked("metric"))]
    series = series if evals.empty else evals
    keys = list(map(ResultKey, series.dataset, series.metric, series.variant))
    counts = dict(zip(keys, series.runs * (series.direction != "none"), strict=True))
    leading = RunPicker(site, experiment).baseline_for([]).shown()
    default = max([*(key for key in leading if key in counts), *keys], key=counts.__getitem__)
    # One metric can have several labels, as FID does. The baseline's is the one that is ranked and coloured.
    labels = {
        key: leading[key].definition.label if key in leading else label
        for key, label in zip(keys, series.label, strict=True)
    }
    chosen = choose_series(view, labels, default)
    return [key for key in keys if key[:2] == chosen]


def runs_with(
    site: Site, experiment: str, series: Sequence[ResultKey], *, most: int | None
) -> tuple[list[Run], int]:
    """The baseline and the latest runs, with one metric's results alone, and how many runs have it in all."""
    dataset, metric, _ = series[0]
    listed = site.catalog.runs(experiment=experiment, dataset=dataset, metric=metric, limit=most)
    count = site.catalog.count_runs(experiment=experiment, dataset=dataset, metric=metric)
    pinned = site.catalog.baseline(experiment)
    # A seed that crashed may have no result, and its row must still say so.
    failed = site.catalog.runs(experiment=experiment, status=["FAILED", "KILLED"], limit=most)
    ids = dict.fromkeys([*listed.run_id, *failed.run_id, *([pinned.run_id] if pinned else [])])
    runs = site.catalog.load(ids, series=series)
    if pinned and pinned.step is not None:  # A plain run's earlier steps are read only when asked for.
        at_step = site.catalog.load([pinned.run_id], series=series, step=pinned.step)
        runs = [
            *(run for run in runs if run.run_id != pinned.run_id),
            *(replace(run, step=None) for run in at_step),
        ]
    return [run for run in reversed(runs) if run.results or run.has_failed], count


def most_runs(view: View, usual: int) -> int | None:
    """How many of the latest runs a page reads. A link may ask for them all."""
    if view.asked("runs") != "all":
        return usual
    view.show(runs="all")
    return None
