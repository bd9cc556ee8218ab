"""Series over steps: the histories of plain metrics, and evalcore's own results at each step."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore.analysis.curves.series import Curve
from evalcore.catalog.history import Histories
from evalcore.result import ResultKey
from evalcore.tracking.format.records import StoredMeasurement
from evalcore.tracking.format.stored_run import StoredRun
from evalcore.tracking.plain_metrics import PlainReader, PlainSeries
from evalcore.tracking.reading import clamp_timestamp, read_contents, run_name

__all__ = ["Curve", "read_curves"]


def read_curves(
    run: StoredRun,
    wanted: Collection[ResultKey | str],
    plain: PlainReader,
    histories: Histories,
    later: Sequence[StoredRun],
) -> Iterator[Curve]:
    """A name stands for every series of that metric, in either spelling. `later` runs follow."""
    contents = read_contents(run, plain)
    by_key: dict[ResultKey, list[StoredMeasurement]] = {}
    for each in contents.measurements:
        key = each.series.key
        if key in wanted or key.metric in wanted or getattr(each.series, "logged_as", None) in wanted:
            by_key.setdefault(key, []).append(each)
    head = (run.run_id, run_name(run), clamp_timestamp(run.started))
    for _, measurements in sorted(by_key.items()):
        measurements.sort(key=lambda each: (each.entry.step is not None, each.entry.step or 0))
        series = measurements[-1].series
        if isinstance(series, PlainSeries):
            points = _of_series(histories.points(run, series.logged_as, beside=later), series)
            steps, times, values = (points[name].to_numpy() for name in ("step", "time", "value"))
            yield Curve(*head, measurements[-1].result(), steps, times, values)
        elif stepped := [each for each in measurements if each.entry.step is not None]:
            results = tuple(each.result() for each in stepped)
            steps = np.array([result.step for result in results], dtype=np.int64)
            times = np.array([clamp_timestamp(each.logged) for each in stepped], dtype=np.int64)
            values, low, high = np.array(
                [(each.value, each.low, each.high) for each in results], dtype=float
            ).T
            yield Curve(*head, results[-1], steps, times, values, low, high, results)


def _of_series(points: pa.Table, series: PlainSeries) -> pa.Table:
    links = dict(zip(("dataset", "digest"), series.only_dataset or (), strict=False))
    if series.only_model is not None:
        links["model_id"] = series.only_model
    for name, value in links.items():
        points = points.filter(pc.equal(points[name].fill_null(""), value))
    return points
