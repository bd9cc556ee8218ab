"""An experiment's pinned baseline as a whole candidate, which every page and command takes from here."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from evalcore.analysis.baseline import extended, is_member, whole_baseline
from evalcore.analysis.candidates import led_by_a_sound_run
from evalcore.catalog.candidates import one_candidate
from evalcore.catalog.catalog import FullCatalog
from evalcore.catalog.periods import other_runs_of
from evalcore.errors import EvalcoreError
from evalcore.run import Run, first_run
from evalcore.tracking import reviews


def pinned_baseline(catalog: FullCatalog, experiment: str, *, apart: Sequence[Run] = ()) -> Run | None:
    """The candidate as it was promoted, with the evals and seeds that came since, except those `apart`."""
    pinned = catalog.baseline(experiment)
    if pinned is None:
        return None
    if promotion := _promotion_of(catalog, experiment, pinned):
        with suppress(EvalcoreError):  # Its runs may have been declared apart since.
            pinned = one_candidate(_promoted_runs(catalog, promotion))
    return extended(pinned, _others(catalog, experiment, pinned, apart))


def baseline_for_gate(catalog: FullCatalog, named: Run, candidates: Sequence[Run]) -> Run:
    """The pinned baseline if one of its runs is named, and otherwise the named run's candidate."""
    experiment = named.experiment or ""
    pinned = pinned_baseline(catalog, experiment, apart=candidates)
    if pinned and not any(is_member(run, pinned) for each in candidates for run in each.members or (each,)):
        runs = named.members or (named,)
        if any(run.run_id in pinned.run_ids and run.step in (None, pinned.last_step) for run in runs):
            return pinned
    return whole_baseline(named, [], _others(catalog, experiment, named, candidates))


def lost_baseline(catalog: FullCatalog, experiment: str) -> str | None:
    """The name of the last promoted baseline, if a run of it has been deleted and no other is pinned."""
    pinned = catalog.baseline(experiment)
    for promotion in catalog.promotions(experiment)[-1:]:
        is_current = pinned is None or _promotion_of(catalog, experiment, pinned)
        if is_current and len(_promoted_runs(catalog, promotion)) < len(promotion.steps):
            return promotion.name
    return None


def baseline_name(catalog: FullCatalog, experiment: str) -> str | None:
    """The name that it was promoted under. One that was pinned in MLflow's UI has its run's."""
    pinned = catalog.baseline(experiment)
    promotion = pinned and _promotion_of(catalog, experiment, pinned)
    return promotion.name if promotion else pinned.label if pinned else None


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
        candidate = whole_baseline(candidate, [], _others(catalog, experiment, candidate, ()))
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


def _promotion_of(catalog: FullCatalog, experiment: str, pinned: Run) -> reviews.Promotion | None:
    last = catalog.promotions(experiment)[-1:]
    return next((each for each in last if first_run(each.reference) == pinned.reference), None)


def _promoted_runs(catalog: FullCatalog, promotion: reviews.Promotion) -> list[Run]:
    """Those that still exist, as they then were: a finished run may have been resumed."""
    found, end = [], promotion.written.timestamp() * 1000
    for reference, step in zip(promotion.reference.split("+"), promotion.steps, strict=False):
        with suppress(EvalcoreError):
            run = catalog.run(reference)
            if step is not None and run.last_step != step:
                run = catalog.run(f"{run.run_id}@{step}")
            then = tuple(result for result in run.results if result.logged <= end)
            found.append(replace(run, results=then) if step is None and run.last_step and then else run)
    return found


def _others(catalog: FullCatalog, experiment: str, baseline: Run, apart: Sequence[Run]) -> list[Run]:
    runs = other_runs_of(catalog, experiment, baseline, ())
    return [run for run in runs if not any(is_member(run, each) for each in apart)]
