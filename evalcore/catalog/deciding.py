"""Setting an experiment's criteria and promoting a baseline, once they have been checked against its runs."""

import difflib

from evalcore._util.text import listed
from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.criteria import Criteria, fits, last_fitting, strays
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.run import Run
from evalcore.tracking import reviews


def result_directions(catalog: FullCatalog, experiment: str) -> dict[ResultKey, bool]:
    """Whether each of an experiment's results says which way is better. Training logs come last."""
    series = catalog.series(experiment=experiment).sort_values("training_log", kind="stable")
    keys = map(ResultKey, series.dataset, series.metric, series.variant)
    return dict(zip(keys, series.direction != "none", strict=True))


def set_criteria(
    catalog: FullCatalog, experiment: str, criteria: Criteria, *, author: str | None = None
) -> None:
    """A mistyped name is refused, as it would leave every candidate incomplete."""
    known = result_directions(catalog, experiment)
    for name in strays([*criteria.names, *criteria.directions], known) if known else ():
        metrics = sorted({key.metric for key in known})
        close = difflib.get_close_matches(name[:250], metrics, n=1)
        advice = f"Did you mean {close[0]!r}?" if close else f"It has {listed(metrics, most=12)}."
        raise EvalcoreError(f"The experiment {experiment!r} has no result that {name!r} could mean. {advice}")
    for name in criteria.names:
        meant = [key for key in known if fits(key, name)]
        if meant and not any(known[key] or last_fitting(key, criteria.directions) for key in meant):
            raise EvalcoreError(f"{name} does not say which way is better, so give it a direction too.")
    reviews.set_criteria(experiment, criteria, author=author, tracking_uri=catalog.address)


def baseline_name(catalog: FullCatalog, experiment: str) -> str | None:
    """The name that it was promoted under. One that was pinned in MLflow's UI has its run's."""
    pinned, history = catalog.baseline(experiment), catalog.promotions(experiment)
    if pinned and history and history[-1].reference.partition("+")[0] == pinned.reference:
        return history[-1].name
    return pinned.label if pinned else None


def promote(
    catalog: FullCatalog,
    experiment: str,
    candidate: Run,
    *,
    week: str | None = None,
    standing: str | None = None,
    text: str = "",
    author: str | None = None,
) -> None:
    """Make a candidate, or the one that a run is part of, the baseline, and record whom it replaces."""
    if candidate.model and not candidate.members:
        listed_runs = catalog.runs(experiment=experiment, model=candidate.model, status="FINISHED")
        candidate = build_candidates(catalog.load(listed_runs.run_id[::-1]), baseline=candidate)[0]
    reviews.promote(
        experiment,
        candidate,
        replaces=baseline_name(catalog, experiment),
        week=week,
        standing=standing,
        text=text,
        author=author,
        tracking_uri=catalog.address,
    )
