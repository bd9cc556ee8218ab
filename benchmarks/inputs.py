"""Reading and scoring a samples file, at 100,000 and at a million rows: time and memory should grow tenfold."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import heading, measure, show, target
from evalcore.inputs.tables import read_table
from evalcore.metrics.rates import behaviour_rate

SIZES = (100_000, 1_000_000)


def write_samples(folder: Path, rows: int) -> list[Path]:
    refused = np.random.default_rng(0).random(rows) < 0.1
    frame = pd.DataFrame(
        {
            "prompt_id": [f"p{row // 10}" for row in range(rows)],
            "output": [f"Sample {row}, with a comma and a few more words." for row in range(rows)],
            "refused": np.where(refused, "yes", "no"),
        }
    )
    paths = [folder / f"{rows}.{suffix}" for suffix in ("csv", "jsonl", "parquet")]
    frame.to_csv(paths[0], index=False)
    frame.to_json(paths[1], orient="records", lines=True)
    frame.to_parquet(paths[2])
    return paths


def score(path: Path) -> float:
    table = read_table(path)
    return behaviour_rate(
        table.flags("refused"), prompt_ids=table.ids("prompt_id"), behaviour="refusal"
    ).value


def main() -> None:
    heading("A samples file, read and scored")
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write_samples(Path(folder), rows) for rows in SIZES)
        for paths in zip(small, large, strict=True):
            measured = [measure(partial(score, path), repeats=2) for path in paths]
            for rows, path, found in zip(SIZES, paths, measured, strict=True):
                show(f"{path.suffix[1:]}, {rows:,} rows, {path.stat().st_size / 2**20:.0f} MB", found)
            target("time at ten times the rows", measured[1].seconds / measured[0].seconds, at_most=15)


if __name__ == "__main__":
    main()
