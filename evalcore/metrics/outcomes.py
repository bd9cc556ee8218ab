"""Whether each sample showed a behaviour: what rates and pass@k are computed from."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evalcore.errors import EvalcoreError
from evalcore.metrics.examples import as_ids
from evalcore.metrics.samples import Samples, as_list, counted, is_absent
from evalcore.protocol import Setting, SettingLike

GIVEN_LABELS = Setting("given labels")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A check's verdict on every sample.

    Attributes:
        values: One entry a sample: 1 if it showed the behaviour, 0 if not, and NaN if it failed.
        behaviour: What was looked for, if the check has a name for it.
        scorer: What decided.
    """

    samples: Samples
    values: NDArray[np.float64]
    behaviour: str | None = None
    scorer: Setting = GIVEN_LABELS
    notes: tuple[str, ...] = ()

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

    @property
    def failed(self) -> NDArray[np.bool_]:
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
        return f"{events:,} of {counted(judged, 'sample')}{lost}"


def as_flags(values: Iterable[object], *, name: str) -> NDArray[np.float64]:
    """Yes-or-no values as 1 and 0, with NaN for those that are absent."""
    entries = as_list(values, name=name)
    return np.array([as_flag(entry, name, index) for index, entry in enumerate(entries)], dtype=np.float64)


def as_flag(value: Any, name: str, index: int) -> float:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int | float) and value in (0, 1):
        return value
    if is_absent(value):
        return np.nan
    raise EvalcoreError(
        f"{name} must be true or false (1 or 0), or None for a failed sample, "
        f"but index {index} holds {value!r:.60}."
    )


def refined(scorer: Setting, **settings: object) -> Setting:
    """A scorer with further settings that change what its verdicts amount to."""
    extra = Setting.of(settings)
    return Setting.of(
        {"scorer": scorer.fingerprints or scorer.label, **settings}, label=f"{scorer.label}, {extra.label}"
    )
