"""Runs that differ only in their seed, folded into one."""

import os.path
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from evalcore.analysis.seeds import conditions_by_name, fold_results
from evalcore.comparison.rule import protocol_differences
from evalcore.run import Run


def fold_seeds(runs: Iterable[Run]) -> list[Run]:
    """Replace each set of replicates by one run that holds their means, where its first member stood.

    Replicates have the same results, protocols, conditions and step, and each its own seed.
    """
    groups: list[list[Run]] = []
    by_setup: dict[Hashable, list[list[Run]]] = {}
    for run in runs:
        similar = by_setup.setdefault(_setup(run), []) if _seed(run) is not None else []
        group = next((group for group in similar if _replicates(run, group)), None)
        if group is None:
            similar.append(group := [])
            groups.append(group)
        group.append(run)
    return [_fold_runs(group) if len(group) > 1 else group[0] for group in groups]


def _seed(run: Run) -> int | None:
    seeds = {result.seed for result in run.results}
    return seeds.pop() if len(seeds) == 1 else None


def _setup(run: Run) -> Hashable:
    """Training seeds give other weights, so the model goes by its name alone."""
    return run.model or run.name, frozenset(
        (key, result.step, frozenset(result.protocol), frozenset(conditions_by_name(result).items()))
        for key, result in run.shown().items()
    )


def _replicates(run: Run, group: Sequence[Run]) -> bool:
    if any(_seed(member) == _seed(run) for member in group):
        return False
    first = group[0].shown()
    return not any(
        protocol_differences(first[key], result, use_evidence=False) for key, result in run.shown().items()
    )


def _fold_runs(runs: Sequence[Run]) -> Run:
    shown = [run.shown() for run in runs]
    results = tuple(
        fold_results([results[key] for results in shown], [run.run_id for run in runs]) for key in shown[0]
    )
    names = {run.name for run in runs}
    stem = os.path.commonprefix(list(names))  # noqa: RUF071
    if len(names) > 1:
        stem = runs[0].model or stem.rstrip(" -_/=") or runs[0].name
    return replace(runs[0], name=f"{stem} ({len(runs)} seeds)", results=results)
