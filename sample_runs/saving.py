"""Writing one area's runs where the demo finds them."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evalcore.run import Run
from evalcore.tracking.format.bundles import save_bundle

RUNS = Path(__file__).with_name("runs")


def save_area(area: str, runs: Iterable[Run], *, experiment: str, logs: Sequence[pa.Table] = ()) -> None:
    """Replace an area's bundles once every run is made. The area is named after its script.

    Args:
        logs: Each run's training logs, which the demo stores as plain MLflow metrics.
    """
    made = list(runs)
    shutil.rmtree(RUNS / area, ignore_errors=True)
    for number, run in enumerate(made, 1):
        results = tuple(replace(result, split=result.split or "test") for result in run.results)
        provenance = {"command": f"python -m sample_runs.{area}"}
        described = replace(run, experiment=experiment, results=results, provenance=provenance)
        save_bundle(described, RUNS / area / f"{number:02}-{run.name}")
        if logs:
            pq.write_table(
                logs[number - 1], RUNS / area / f"{number:02}-{run.name}" / "logs.parquet", compression="zstd"
            )
