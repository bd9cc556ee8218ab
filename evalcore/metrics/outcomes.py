"""Whether each sample showed a behaviour: what rates and pass@k are computed from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore.arrays import Flags, Floats
from evalcore.errors import EvalcoreError
from evalcore.metrics.entries import as_flags, as_list
from evalcore.metrics.examples import Examples, as_ids
from evalcore.metrics.samples import Samples
from evalcore.phrases import counted
from evalcore.protocol import Setting, SettingLike

GIVEN_LABELS = Setting("given labels")


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """A check's verdict on every sample.

    Attributes:
        values: One entry a sample: 1 if it showed the behaviour, 0 if not, and NaN if it failed.
        behaviour: What was looked for, if the check has a name for it.
        scorer: What decided, if that is known.
        examples: The prompts with the answer key that the check used, if it used one.
        unit: What to call one sample.
    """

    samples: Samples
    values: Floats
    behaviour: str | None = None
    scorer: Setting | None = GIVEN_LABELS
    examples: Examples | None = None
    notes: tuple[str, ...] = ()
    unit: str = "sample"

    @classmethod
    def of(
        cls,
        outcomes: Outcomes | Iterable[object],
        *,
        prompt_ids: Iterable[object] | None,
        groups: Iterable[object] | None,
        scorer: SettingLike | None,
    ) -> Outcomes:
        """Outcomes from a check's, from one entry a sample, or from one row of samples a prompt."""
        if not isinstance(outcomes, Outcomes):
            outcomes = cls._bare(as_list(outcomes, name="outcomes"), prompt_ids, groups)
        elif prompt_ids is not None or groups is not None:
            raise EvalcoreError(
                "A check's outcomes know their prompts: give prompt_ids and groups to Samples."
            )
        return outcomes if scorer is None else replace(outcomes, scorer=Setting.of(scorer))

    @classmethod
    def _bare(
        cls, entries: list[Any], prompt_ids: Iterable[object] | None, groups: Iterable[object] | None
    ) -> Outcomes:
        rows: Iterable[int] = range(len(entries))
        ids = None if prompt_ids is None else as_ids(prompt_ids, name="prompt_ids", count=len(entries))
        grouped = None if groups is None else as_ids(groups, name="groups", count=len(entries))
        if entries and all(isinstance(entry, list | tuple | np.ndarray) for entry in entries):
            # An empty row is a prompt that lost all its samples, and must still be counted.
            nested = [list(entry) or [None] for entry in entries]
            rows = [row for row, entry in enumerate(nested) for _ in entry]
            entries = [outcome for entry in nested for outcome in entry]
        samples = Samples(
            prompt_ids=[ids[row] for row in rows] if ids else rows,
            groups=grouped and [grouped[row] for row in rows],
        )
        if ids is None:
            samples.ids = None  # a position identifies nothing
        return cls(samples, as_flags(entries, name="outcomes"))

    def __repr__(self) -> str:
        shown = self.caption(events=self.tally()["events"], judged=int(np.count_nonzero(~self.failed)))
        return f"<Outcomes of {self.scorer}: {shown}>"

    @property
    def failed(self) -> Flags:
        return np.isnan(self.values)

    def column(self) -> pa.Array:
        """The `outcomes` column of the evidence."""
        return self.samples.lists(pa.array(self.values == 1, mask=self.failed))

    def tally(self) -> dict[str, int]:
        """How many samples there are of each kind."""
        return {
            "events": int(np.count_nonzero(self.values == 1)),
            "samples": len(self.values),
            "failed": int(np.count_nonzero(self.failed)),
            "missing": self.samples.depth.missing,
        }

    def caption(self, *, events: int, judged: int) -> str:
        """Such as "12 of 497 samples, 3 failed"."""
        tally = self.tally()
        lost = "".join(f", {tally[kind]:,} {kind}" for kind in ("failed", "missing") if tally[kind])
        return f"{events:,} of {counted(judged, self.unit)}{lost}"


def refined(scorer: Setting | None, **settings: object) -> Setting | None:
    """A scorer with further settings that change what its verdicts amount to."""
    return scorer and Setting.of(
        {"scorer": scorer.fingerprints or scorer.label, **settings},
        label=f"{scorer.label}, {Setting.of(settings).label}",
    )
