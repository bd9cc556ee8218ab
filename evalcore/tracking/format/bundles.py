"""A run as a folder, outside any store: `run.json`, and its evidence files."""

import json
import os
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from evalcore._util.files import write_atomically
from evalcore.errors import EvalcoreError
from evalcore.run import Run
from evalcore.tracking.format.documents import (
    FORMAT,
    Document,
    ResultsDocument,
    UnreadableError,
    decode,
    encode,
)
from evalcore.tracking.format.evidence import save_evidence
from evalcore.tracking.format.records import read_record, write_record
from evalcore.tracking.format.sums import RunEvidence


class _Bundle(Document, kw_only=True):
    name: str
    experiment: str | None = None
    started: datetime | None = None
    status: str
    origin: str | None = None
    params: dict[str, str] = msgspec.field(default_factory=dict)
    series: dict[str, Any]
    results: dict[str, Any]


def save_bundle(run: Run, folder: str | os.PathLike[str]) -> None:
    """Write a run to a folder, in place of any bundle that is there."""
    evidence = Path(folder) / "evidence"
    files = save_evidence(run.results, lambda name, content: write_atomically(evidence / name, content))
    record = write_record(run, files)
    bundle = _Bundle(
        format=FORMAT,
        name=run.name,
        experiment=run.experiment,
        started=run.started,
        status=run.status,
        origin=run.origin,
        params=dict(run.params),
        series=json.loads(record.series),
        results=json.loads(record.results),
    )
    write_atomically(
        Path(folder) / "run.json", msgspec.json.format(encode(bundle).encode(), indent=1) + b"\n"
    )
    for path in evidence.glob("*.parquet"):
        if path.stem not in files:
            path.unlink()


def load_bundle(folder: str | os.PathLike[str]) -> Run:
    """Read a run from a folder. Its evidence is read from there when it is asked for."""
    path = Path(folder).absolute() / "run.json"
    try:
        bundle = decode(path.read_text(encoding="utf-8", errors="replace"), _Bundle)
        document = decode(json.dumps(bundle.results), ResultsDocument)
        measurements = read_record(document, json.dumps(bundle.series))
    except OSError as error:
        raise EvalcoreError(f"{path} cannot be read: {error.strerror}.") from None
    except UnreadableError as error:
        raise EvalcoreError(f"{path} {error}.") from None
    evidence = RunEvidence((path.parent / "evidence").joinpath)
    return Run(
        name=bundle.name,
        results=tuple(each.result(evidence.named(each.entry.evidence)) for each in measurements),
        model=document.model,
        experiment=bundle.experiment,
        started=bundle.started,
        status=bundle.status,
        provenance=document.provenance,
        origin=bundle.origin,
        params=bundle.params,
    )
