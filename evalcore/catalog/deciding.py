"""An experiment's criteria and its promoted baseline, checked against its runs."""

import difflib
from collections.abc import Sequence
from contextlib import suppress

from evalcore._util.text import listed
from evalcore.analysis.candidates import candidates_of_model, led_by_a_sound_run
from evalcore.analysis.criteria import Criteria, fits, last_fitting, strays
from evalcore.analysis.review import whole_baseline
from evalcore.catalog.catalog import FullCatalog
from evalcore.catalog.periods import other_runs_of
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.run import Run, first_run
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


def promoted_baseline(catalog: FullCatalog, experiment: str) -> Run | None:
    """The pinned run, with those that it was promoted with as far as they still exist."""
    pinned = catalog.baseline(experiment)
    if pinned is None or (promotion := _promotion_of(catalog, experiment, pinned)) is None:
        return pinned
    members = [pinned]
    for reference in promotion.reference.split("+")[1:]:
        with suppress(EvalcoreError):
            members.append(catalog.run(reference))
    return next((run for run in candidates_of_model(members) if pinned.run_id in run.run_ids), pinned)


def lost_baseline(catalog: FullCatalog, experiment: str) -> str | None:
    """The name of the last promoted baseline, if a run of it has been deleted and no other is pinned."""
    pinned = catalog.baseline(experiment)
    for promotion in catalog.promotions(experiment)[-1:]:
        if pinned is None or _promotion_of(catalog, experiment, pinned):
            try:
                for reference in promotion.reference.split("+"):
                    catalog.run(reference)
            except EvalcoreError:
                return promotion.name
    return None


def completed_baseline(catalog: FullCatalog, baseline: Run, candidates: Sequence[Run]) -> Run:
    """A run's whole candidate, as a review would take it. Runs that are named as candidates stay out."""
    experiment, apart = baseline.experiment or "", {run_id for run in candidates for run_id in run.run_ids}
    promoted = promoted_baseline(catalog, experiment)
    parts = {run.reference for run in promoted.members} if promoted else set()
    if promoted and baseline.reference in parts and apart.isdisjoint(promoted.run_ids):
        baseline = promoted
    return whole_baseline(baseline, [], other_runs_of(catalog, experiment, baseline, apart))


def baseline_name(catalog: FullCatalog, experiment: str) -> str | None:
    """The name that it was promoted under. One that was pinned in MLflow's UI has its run's."""
    pinned = catalog.baseline(experiment)
    promotion = pinned and _promotion_of(catalog, experiment, pinned)
    return promotion.name if promotion else pinned.label if pinned else None


def _promotion_of(catalog: FullCatalog, experiment: str, pinned: Run) -> reviews.Promotion | None:
    last = catalog.promotions(experiment)[-1:]
    return next((each for each in last if first_run(each.reference) == pinned.reference), None)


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
    if not candidate.members:
        candidate = whole_baseline(candidate, [], other_runs_of(catalog, experiment, candidate, ()))
    reviews.promote(
        experiment,
        led_by_a_sound_run(candidate),
        replaces=baseline_name(catalog, experiment),
        week=week,
        standing=standing,
        text=text,
        author=author,
        tracking_uri=catalog.address,
    )
