"""A search over every experiment's candidates and checkpoints, for the page that compares them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from evalcore.analysis.candidates import build_candidates
from evalcore.catalog.candidates import at_step
from evalcore.catalog.filters import split_step
from evalcore.result import is_training_log
from evalcore.run import Run

from ..server.site import Site
from . import panels
from .links import View

RUNS_PER_PAGE = 60
MAX_CHECKPOINTS = 8


class Found(NamedTuple):
    """A candidate, and the references of some of its earlier checkpoints by step."""

    run: Run
    checkpoints: dict[int, str]


def finder(site: Site, view: View, chosen: Sequence[str]) -> None:
    """List what fits the search, each with links that add it to the `chosen` or make it the baseline."""
    text = view.text("find", "Find", placeholder="Name, model or experiment; end with @STEP for a checkpoint")
    words, step = split_step(text)
    count = site.cached(("found", words), lambda: site.catalog.count_runs(search=words))
    page, pages = view.page_of(count, each=RUNS_PER_PAGE, name="find-page")

    def search() -> list[Found]:
        listed = site.catalog.runs(search=words, limit=RUNS_PER_PAGE, offset=(page - 1) * RUNS_PER_PAGE)
        runs = site.catalog.load(listed.run_id[::-1])
        found = build_candidates(runs) if step is None else at_step(site.catalog, runs, step)
        return [Found(run, _checkpoints(run)) for run in reversed(found) if run.results]

    found = site.cached(("finder", text, page), search)
    panels.show("finder", found=found, chosen=list(chosen), view=view, page=page, pages=pages, count=count)


def _checkpoints(run: Run) -> dict[int, str]:
    """Steps spread over its training. Each takes in every member that was measured there."""
    members: dict[int, list[Run]] = {}
    for member in run.members or (run,):
        steps = {result.step for result in member.results if not is_training_log(result)}
        for step in (
            steps - {run.last_step} if member.step is None and member.has_failed == run.has_failed else ()
        ):
            if step is not None:
                members.setdefault(step, []).append(replace(member, step=step))
    ordered = sorted(members)
    spread = ordered[:: -(-len(ordered) // MAX_CHECKPOINTS) or 1]
    return {step: build_candidates(members[step])[0].reference for step in spread}
