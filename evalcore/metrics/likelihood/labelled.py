"""The identity of a classifier's examples."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore.arrays import Integers
from evalcore.metrics.examples import Examples
from evalcore.metrics.likelihood.padding import IGNORED
from evalcore.metrics.likelihood.scored import Scored, Setup, texts_in
from evalcore.protocol import Scheme, Setting, digest, fingerprint, fingerprint_set


def scored_examples(rows: pa.Table, setup: Setup) -> Scored:
    """A label is part of its example, so a dataset that was relabelled is another dataset."""
    ids, texts = texts_in(rows, "id"), texts_in(rows, "text")
    targets, counted = rows["target"].to_numpy(), rows["scored"].to_numpy()
    names, hidden = setup.label_names(), targets == IGNORED
    expected = pa.array(names).take(pa.array(targets, mask=hidden))
    labelled = {
        scheme: [digest(f"{label}\0{key}") for key, label in zip(keys, expected.to_pylist(), strict=True)]
        for scheme, keys in ((Scheme.CONTENT, texts), (Scheme.IDS, ids))
        if keys
    }
    examples = Examples(ids=ids, contents=labelled.get(Scheme.CONTENT), groups=texts_in(rows, "group"))
    if dataset := examples.dataset(setup.dataset):
        proofs = [fingerprint_set(scheme, members) for scheme, members in labelled.items()]
        # With some labels hidden only the name is left, and `masking` holds the rest.
        dataset = replace(
            dataset, fingerprints=() if hidden.any() else (*proofs, _class_counts(targets, names))
        )

    masking = Setting("all examples", (fingerprint(Scheme.POSITIONS, "all"),))
    if not counted.all():
        members = labelled.get(Scheme.IDS) or labelled.get(Scheme.CONTENT)
        scored = np.array(members)[counted].tolist() if members else [_class_counts(targets[counted], names)]
        masking = Setting("some examples", (fingerprint_set(Scheme.POSITIONS, scored),))
    return Scored(
        columns={
            **examples.columns(),
            **({"input": rows["text"]} if texts else {}),
            "expected": expected,
            "slice": rows["slice"] if "slice" in rows.column_names else expected,
        },
        counts=counted.astype(np.int64),
        protocol=setup.protocol(dataset, masking, len(rows)),
        targets=targets[counted],
    )


def _class_counts(targets: Integers, names: tuple[str, ...]) -> str:
    present, counts = np.unique(targets, return_counts=True)
    return fingerprint(
        Scheme.CLASS_COUNTS, {names[label]: count for label, count in zip(present, counts, strict=True)}
    )
