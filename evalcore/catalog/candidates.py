"""Candidates by name: `model:NAME`, `model:NAME@STEP`, or their runs joined by "+"."""

from __future__ import annotations

import difflib
import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from evalcore._util.text import listed
from evalcore.analysis.candidates import at_their_ends, candidates_of_model
from evalcore.analysis.merging import LEFT_OUT
from evalcore.analysis.params import param_value, seed_of
from evalcore.catalog.filters import split_step
from evalcore.errors import EvalcoreError
from evalcore.run import Run

if TYPE_CHECKING:
    from evalcore.catalog.catalog import Catalog

MODEL_PREFIX = "model:"
MAX_CHOICES_LISTED = 10
_LAST_PARAM = re.compile(r"(.+)\s+([^\s=]+)=(\S+)", re.DOTALL)


def named_candidate(catalog: Catalog, reference: str) -> Run | None:
    """The candidate that this names. None if it has no such form, or is a run's own name."""
    if not (reference.startswith(MODEL_PREFIX) or "+" in reference):
        return None
    if len(catalog.sql("SELECT 1 FROM runs WHERE name IN (?, ?)", [reference, split_step(reference)[0]])):
        return None
    if reference.startswith(MODEL_PREFIX):
        return _of_model(catalog, reference)
    if not all(parts := reference.split("+")):
        return None
    return one_candidate(list(map(catalog.run, dict.fromkeys(parts))))


def one_candidate(runs: Sequence[Run]) -> Run:
    """These runs as one. Seeds that ended at different steps are taken where they ended."""
    found = candidates_of_model(runs)
    if (
        len(found) > 1
        and all(run.step is None for run in runs)
        and len(ends := at_their_ends(runs)) == len(runs)
    ):
        found = candidates_of_model(ends)
    if len(found) != 1:
        raise EvalcoreError(f"These runs are not one candidate, but {listed(run.label for run in found)}.")
    return found[0]


def _of_model(catalog: Catalog, reference: str) -> Run:
    models = set(catalog.sql("SELECT DISTINCT model FROM runs WHERE model NOT NULL")["model"])
    name, wanted = reference.removeprefix(MODEL_PREFIX).strip(), {}
    while name not in models and split_step(name)[0] not in models and (split := _LAST_PARAM.fullmatch(name)):
        name, wanted[split[2]] = split[1].strip(), split[3]
    name, step = (name, None) if name in models else split_step(name)
    if name not in models:
        close = difflib.get_close_matches(name[:250], models, n=1)
        advice = (
            f"Did you mean {close[0]!r}?" if close else f"The store has {listed(sorted(models)) or 'none'}."
        )
        raise EvalcoreError(f"No run has the model {name!r}. {advice}")
    runs = catalog._load(reversed(list(catalog.runs(model=name)["run_id"])))
    runs = [run for run in runs if not run.is_superseded] or runs
    found = candidates_of_model(runs) if step is None else at_step(catalog, runs, step)
    found = [run for run in found if run.results]
    if not found:
        steps = sorted({result.step for run in runs for result in run.results if result.step is not None})
        at = "" if step is None else f" at step {step}"
        known = f" Its steps are {listed(map(str, steps), most=MAX_CHOICES_LISTED)}." if steps else ""
        raise EvalcoreError(f"The model {name!r} has no result{at}.{known}")
    fitting = _latest([run for run in found if _has(run, wanted)])
    if len(fitting) == 1:
        (run,) = fitting
        failed = (each for each in found if each.has_failed and _has(each, wanted) and each is not run)
        if (last := max((each.last_step or 0 for each in failed), default=0)) > (run.last_step or 0):
            run = replace(run, notes=(*run.notes, f"a run at step {last:,} failed, and is {LEFT_OUT}"))
        if run.members and step is not None and f"@{step}" not in run.name:
            stem = name if run.name.startswith(name) else run.name
            return replace(run, name=f"{stem}@{step}{run.name.removeprefix(stem)}")
        return run
    choices = fitting or _latest(found)
    lines = [f"\n  {_choice(name, run, choices)}" for run in choices[:MAX_CHOICES_LISTED]]
    lines += [f"\n  and {len(choices) - len(lines):,} more"] * (len(choices) > len(lines))
    raise EvalcoreError(f"{reference!r} fits {len(fitting):,} candidates. Name one of these:{''.join(lines)}")


def at_step(catalog: Catalog, runs: Sequence[Run], step: int) -> list[Run]:
    """The candidates that these runs hold at one step."""
    others = [run.run_id for run in runs if {result.step for result in run.evals().values()} - {None, step}]
    there = {run.run_id: run for run in catalog._load(others, step=step) if run.shown()}
    # Runs with no step may have the same weights, and one that failed may be a seed that is missing.
    fitting = (run for run in runs if run.run_id in there or run.last_step in (None, step) or run.has_failed)
    found = candidates_of_model(there.get(run.run_id, run) for run in fitting)
    return [run for run in found if run.last_step == step]


def _has(run: Run, wanted: dict[str, str]) -> bool:
    return all(
        f"{name}={text}" in run.differs.split() or param_value(run.params.get(name, "")) == param_value(text)
        for name, text in wanted.items()
    )


def _latest(candidates: Sequence[Run]) -> list[Run]:
    """The last checkpoint of each setting, and of each seed that did not get as far.

    One that has no step cannot be put in order with the others.
    """
    settings: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in [run for run in candidates if not run.has_failed] or candidates:
        setting = [part for part in run.differs.split() if not part.startswith(("weights=", "seed="))]
        settings[run.last_step is None, *setting].append(run)
    found = []
    for runs in settings.values():
        for run in runs:
            later = [other for other in runs if (other.last_step or 0) > (run.last_step or 0)]
            outlived = set().union(*map(_seeds, later))
            if not later or (_seeds(run) - outlived and outlived):
                found.append(run)
    return found


def _seeds(candidate: Run) -> set[int]:
    seeds = (seed_of(run) for run in candidate.members or (candidate,) if not run.has_failed)
    return {seed for seed in seeds if seed is not None}


def _choice(model: str, run: Run, choices: Sequence[Run]) -> str:
    """Its name if that names it alone, and otherwise its runs."""
    step = "" if run.last_step is None else f"@{run.last_step}"
    wanted = dict(part.partition("=")[::2] for part in run.differs.split())
    rivals = [other for other in choices if _has(other, wanted) and run.last_step in (None, other.last_step)]
    if len(rivals) == 1 and all(wanted.values()):
        return shlex.quote(f"{MODEL_PREFIX}{model}{step} {run.differs}".strip())
    return f"{run.reference}  ({run.label})"
