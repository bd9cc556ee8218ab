"""One run's curve of a metric: which metrics have one, and its smoothing and thinning."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalcore._util.arrays import Floats
from evalcore.result import Direction, Result, ResultKey, is_training_log
from evalcore.run import Run

_MAX_PROBED = 4
_COUNT_OF_DATA = re.compile(
    r"(.*[_/.])?(tokens[_ ]seen|(seen|consumed|trained|total|num|n)[_ ]tokens)|((train|trainer)[_/.])?tokens",
    re.IGNORECASE,
)
LOSS_NAME = re.compile(r"loss|nll", re.IGNORECASE)

Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    """Every value of one series of one run, by step and then time. A step may be there twice.

    Attributes:
        last: The result at its last step, without evidence. It has the protocol.
        times: When each value was logged, in milliseconds since 1970, as is `started`.
        values: NaN and infinity are kept.
        low, high: The 95% intervals of evalcore's own results, NaN where one has none. Otherwise None.
        results: evalcore's own result at each step, as its protocol may change. Empty for a plain metric.
    """

    run_id: str
    run_name: str
    started: int
    last: Result
    steps: NDArray[np.int64]
    times: NDArray[np.int64]
    values: NDArray[np.float64]
    low: NDArray[np.float64] | None = None
    high: NDArray[np.float64] | None = None
    results: tuple[Result, ...] = ()

    @property
    def key(self) -> ResultKey:
        return self.last.key


def smooth(values: Floats, weight: float) -> Floats:
    """A debiased exponential moving average, which starts afresh after each NaN or infinity.

    >>> smooth(np.array([3, 6, np.nan, 1]), 0.5).tolist()
    [3.0, 5.0, nan, 1.0]
    """
    if not weight:
        return values
    found, mean, total = [], 0.0, 0.0
    for value in values.tolist():
        if math.isfinite(value):
            total = weight * total + 1
            mean = mean * (1 - 1 / total) + value / total
            found.append(mean)
        else:
            mean = total = 0.0
            found.append(value)
    return np.array(found)


def thin(x: Floats, values: Floats, buckets: int) -> Indices:
    """The points to draw: both ends, and each bucket's lowest, highest and first that is not finite.

    `x` is finite, and is cut into buckets of equal width.
    """
    if len(x) <= 2 * buckets:
        return np.arange(len(x))
    bucket = np.minimum(((x - x.min()) / (np.ptp(x) or 1) * buckets).astype(np.intp), buckets - 1)
    finite, gaps = np.flatnonzero(np.isfinite(values)), np.flatnonzero(~np.isfinite(values))
    ordered = finite[np.lexsort((values[finite], bucket[finite]))]
    firsts = (each[np.unique(bucket[each], return_index=True)[1]] for each in (ordered, ordered[::-1], gaps))
    return np.unique(np.concatenate([np.array([0, len(x) - 1]), *firsts]))


def stepped_metrics(runs: Iterable[Run]) -> dict[str, Result]:
    """A result of each metric that has a step, with evals first and then those that most runs have."""
    own = [{each.metric: each for each in run.results if each.step is not None} for run in runs]
    uses = Counter(metric for results in own for metric in results)
    found = {metric: result for results in own for metric, result in results.items()}
    return dict(sorted(found.items(), key=lambda item: (is_training_log(item[1]), -uses[item[0]])))


def useful_metrics(runs: Sequence[Run], read: Callable[[list[str], list[str]], list[Curve]]) -> list[str]:
    """A training loss and the main eval, or else any curve. `read` gives the curves of runs and metrics."""
    stepped = stepped_metrics(runs)
    losses = [name for name, each in stepped.items() if is_training_log(each) and LOSS_NAME.search(name)]
    evals = [name for name, each in stepped.items() if not is_training_log(each)]
    evals.sort(key=lambda name: stepped[name].definition.direction is Direction.NONE)

    def has_course(metric: str) -> bool:
        """Trainer logs `train_loss` once, at the last step, and its curve as `loss`."""
        holders = [run.run_id for run in runs if any(each.metric == metric for each in run.results)]
        return any(len(curve.steps) > 1 for run_id in holders[:3] for curve in read([run_id], [metric]))

    def first_of(names: Sequence[str]) -> list[str]:
        return list(itertools.islice(filter(has_course, names[:_MAX_PROBED]), 1))

    ranked = [name for name in losses if stepped[name].definition.direction is Direction.LOWER]
    return first_of(ranked) + first_of(evals) or first_of(list(stepped)) or list(stepped)[:1]


def counts_of_data(runs: Iterable[Run]) -> list[str]:
    """The metrics whose names say that they may count the tokens seen so far."""
    return [name for name in stepped_metrics(runs) if _COUNT_OF_DATA.fullmatch(name)]


def is_measurement(result: Result) -> bool:
    """Whether a protocol bears on it. A learning rate is what it is under any tokenizer or dataset."""
    definition = result.definition
    return (
        not is_training_log(result) or definition.direction is not Direction.NONE or bool(definition.protocol)
    )
