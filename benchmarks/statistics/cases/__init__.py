"""The cases. Each module here lists its own in `CASES`, and is found by being here."""

import importlib
import pkgutil

from benchmarks.statistics.simulation import Case, Ranking


def all_cases() -> dict[str, Case | Ranking]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {case.name: case for module in modules for case in module.CASES}
