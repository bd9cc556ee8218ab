"""A mean and a standard error that another tool reported."""

import math
from collections.abc import Iterator
from dataclasses import replace

import evalcore as ec
from benchmarks.statistics.simulation import Case, Draw, Measured, Random
from evalcore.importers.names import metric_named
from evalcore.importers.reported import reported_result
from evalcore.result import Direction


def reported(name: str, count: int, mean: float, better: float, spreads: tuple[float, float]) -> Draw:
    metric = metric_named(name, Direction.HIGHER)
    settings = dict.fromkeys(metric.protocol_fields, ec.Setting("simulated"))

    def draw(random: Random) -> Iterator[ec.Result]:
        for centre, spread in ((mean, spreads[0]), (mean, spreads[1]), (better, spreads[1])):
            values = random.normal(centre, spread, count)
            error = float(values.std(ddof=1)) / math.sqrt(count)
            yield reported_result(
                metric, float(values.mean()), stderr=error, n=count, settings=settings, dataset="simulated"
            )

    return draw


def bare(random: Random) -> Iterator[Measured]:
    """With no interval, so that the difference has only the error and n to go by."""
    for found in reported("score", 3, 10, 14, (1, 1))(random):
        assert isinstance(found, ec.Result)
        yield replace(found, low=None, high=None)


CASES = [
    Case("A reported error, n = 200", reported("score", 200, 10, 10.45, (1, 1))),
    Case("A reported error, n = 3", reported("score", 3, 10, 14, (1, 1)), hard=True),
    Case("A reported error, n = 3, unequal spreads", reported("score", 3, 10, 18, (1, 2)), hard=True),
    Case("A reported accuracy, n = 3", reported("accuracy", 3, 0.8, 0.84, (0.01, 0.01)), hard=True),
    Case("A bare standard error, n = 3", bare, hard=True),
]
