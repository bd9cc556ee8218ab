"""Which runs' curves are one candidate's, and the name of each group in a legend."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalcore.analysis.candidates import build_candidates
from evalcore.analysis.identity import Job
from evalcore.analysis.naming import named
from evalcore.analysis.params import seed_of
from evalcore.analysis.seeds import conditions_by_name
from evalcore.result import Result
from evalcore.run import Run, short_id


class Group(NamedTuple):
    """Runs that are one candidate, wherever each has got to. It has one colour in every plot."""

    name: str
    runs: tuple[Run, ...]


def replicates(runs: Sequence[Run], *, fold: bool = True) -> list[Group]:
    """The runs by candidate, named by what differs, and in order of those names.

    A candidate stands at one step, and a curve at all of them, so a seed that is behind is a replicate too.
    """
    by_id = {run.run_id: run for run in runs}
    ends = _without_steps(list(by_id.values()))
    candidates = build_candidates(ends) if fold else ends
    leads = [[Job.of((each.members or (each,))[0], 0)] for each in candidates]
    differs = [each.differs for each in named(leads, candidates)] if fold and leads else [""] * len(leads)
    several_models = len({each.model for each in candidates}) > 1
    stems = [re.sub(r" \(\d+ seeds\)$", "", each.name) for each in candidates]
    names = [
        f"{(each.model or stem) if several_models else ''} {text}".strip() if text else stem
        for each, stem, text in zip(candidates, stems, differs, strict=True)
    ]
    # One param may tell a fine-tuned run from a sweep, and hide that it is more than another setting.
    for place in _odd_ones([job.labels for (job,) in leads], differs):
        names[place] += f" {stems[place]}" * (stems[place] not in names[place])
    for extras in (stems, [f"({short_id(each.run_id)})" for each in candidates]):
        uses = Counter(names)
        names = [
            f"{name} {extra}" if uses[name] > 1 and extra not in name else name
            for name, extra in zip(names, extras, strict=True)
        ]
    groups = [
        Group(name, tuple(by_id[run_id] for run_id in each.run_ids))
        for name, each in zip(names, candidates, strict=True)
    ]
    return sorted(groups, key=lambda group: _natural(group.name))


def _without_steps(runs: Sequence[Run]) -> list[Run]:
    """Each run's last results. A model has other weights at each step, so those go too, unless it has
    several at one step."""
    weights: dict[tuple[str | None, int | None, int | None], set[str]] = defaultdict(set)
    for run in runs:
        seed = seed_of(run)
        for result in run.results:
            if (model := result.conditions.get("model")) and model.fingerprints:
                weights[run.model, seed, result.step].add(min(model.fingerprints))
    ambiguous = {place[0] for place, found in weights.items() if len(found) > 1}

    def stripped(run: Run, result: Result) -> Result:
        is_checkpoint = result.step is not None and run.model is not None and run.model not in ambiguous
        return replace(
            result, step=None, conditions=conditions_by_name(result) if is_checkpoint else result.conditions
        )

    return [replace(run, results=tuple(stripped(run, each) for each in run.shown().values())) for run in runs]


def _odd_ones(params: Sequence[Mapping[str, str]], differs: Sequence[str]) -> set[int]:
    """Those that depart from most of the others in a param that the names do not give."""
    odd: set[int] = set()
    for name in {name for own in params for name in own if not name.startswith("@")}:
        ((usual, count),) = Counter(own.get(name) for own in params).most_common(1)
        if len(params) > count > len(params) / 2 and not any(f"{name}=" in text for text in differs):
            odd.update(place for place, own in enumerate(params) if own.get(name) != usual)
    return odd


def _natural(name: str) -> list[tuple[str, float]]:
    """A key by which `lr=3e-05` comes before `lr=0.001`, and `run-9` before `run-10`."""
    parts = re.split(r"(\d+\.?\d*(?:e[-+]?\d+)?)", name)
    return list(zip(parts[::2], [*map(float, parts[1::2]), 0.0], strict=True))
