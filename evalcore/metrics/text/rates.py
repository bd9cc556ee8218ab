"""How often a model shows a behaviour: each sample's outcome, and the rate over prompts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Flags, Floats
from evalcore._util.code_fingerprints import built_on, identity
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.evidence import Chart
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.examples import Examples, as_ids
from evalcore.metrics.scores.naming import as_direction
from evalcore.metrics.text.samples import Samples, as_flags, as_list, sampled_rate
from evalcore.protocol import GIVEN_LABELS, Setting, SettingLike
from evalcore.result import ERRORED, Direction, Metric, Result

# Whole names only: "not_correct" and "false_refusal" show how little one word of a name tells.
_GOOD = """accuracy accurate correct correctness exact_match normalised_match contains_answer pass passed
    passes solved success successful valid valid_json"""
_BAD = """crash error fail failure hallucinated hallucination harmful incorrect invalid timeout toxic toxicity
    unsafe wrong"""
_IMPLIED = dict.fromkeys(_GOOD.split(), Direction.HIGHER) | dict.fromkeys(_BAD.split(), Direction.LOWER)

MAX_BARS = 50
#: What a served judge's scorer holds in its details, so that it can be asked again.
SERVED_JUDGE = ("server", "judge", "rubric", "bounds", "extra_body")


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """A check's verdict on every sample.

    Attributes:
        values: One entry a sample: 1 if it showed the behaviour, 0 if not, and NaN if it failed.
        behaviour: What was looked for, if the check has a name for it.
        scorer: What decided, if that is known.
        examples: The prompts with the answer key that the check used, if it used one.
        unit: What to call one sample.
        asked: Whether the verdicts were asked of a server, so that no failure is a sample's own fault.
    """

    samples: Samples
    values: Floats
    behaviour: str | None = None
    scorer: Setting | None = GIVEN_LABELS
    examples: Examples | None = None
    notes: tuple[str, ...] = ()
    unit: str = "sample"
    asked: bool = False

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

    @property
    def unanswered(self) -> Flags:
        """The failed samples that say nothing of the model, as a server gave no output or no verdict."""
        if self.asked or not self.samples.were_requested or self.samples.outputs is None:
            return self.failed & self.asked
        absent: Flags = np.array([output is None for output in self.samples.outputs])
        return self.failed & absent

    def errors(self) -> dict[str, list[int]]:
        """The details that make a comparison allow for whatever the unanswered samples would have been."""
        count = int(np.count_nonzero(self.unanswered))
        return {ERRORED: [count, len(self.values)]} if count else {}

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
    if scorer is None:
        return None
    label = f"{scorer.label}, {Setting.of(settings).label}"
    made = built_on(Setting.of({"scorer": identity(scorer), **settings}, label=label), scorer)
    if not scorer.is_served:
        return made
    kept = {name: scorer.details[name] for name in SERVED_JUDGE if name in scorer.details}
    return replace(made, details={**kept, **made.details})


def behaviour_rate(
    outcomes: Outcomes | Iterable[object],
    *,
    prompt_ids: Iterable[object] | None = None,
    behaviour: str | None = None,
    dataset: str | None = None,
    direction: Direction | str | None = None,
    groups: Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    count_failed_as: bool | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The mean over prompts of the share of each prompt's samples that show a behaviour.

    Args:
        outcomes: What a check returned; or one true or false a sample; or one row of those a prompt.
            None or NaN marks a sample that failed.
        prompt_ids: The prompt of each entry of `outcomes`. Left out, each entry is a prompt of its own.
        behaviour: Names the metric: "refusal" gives `refusal_rate`.
        direction: "higher", "lower" or "none". Left out, it is none, unless the name is one such as
            "correct" or "toxic".
        groups: Prompts in one group are not independent.
        scorer: What decided the outcomes, such as a grader and its rubric.
        count_failed_as: The outcome that a failed sample gets. Left out, failed samples are reported
            beside the rate, with how far they could move it.

    >>> rate = behaviour_rate([1, 1, 0, 0, 0, 1], prompt_ids=list("aaaabb"), behaviour="refusal")
    >>> rate.metric, rate.value
    ('refusal_rate', 0.5)
    """
    checked = Outcomes.of(outcomes, prompt_ids=prompt_ids, groups=groups, scorer=scorer)
    metric = rate_metric(behaviour or checked.behaviour, direction)
    result = rate_result(metric, checked, dataset=dataset, count_failed_as=count_failed_as)
    return with_protocol(result, protocol)


def rate_metric(behaviour: str | None, direction: Direction | str | None = None) -> Metric:
    name = "_".join(re.findall(r"[^\W_]+", str(behaviour or "").lower())).removesuffix("_rate")
    if not name:
        raise EvalcoreError('A rate is named after its behaviour: give one, such as behaviour="refusal".')
    implied = _IMPLIED.get(name.removeprefix("is_"), Direction.NONE)
    return sampled_rate(
        name=f"{name}_rate",
        label=f"{name.replace('_', ' ').capitalize().replace('json', 'JSON')} rate",
        direction=implied if direction is None else as_direction(direction),
        about="How often a sample shows the behaviour, with every prompt counting equally. "
        "It speaks only for prompts like these, and is only as good as its check.",
    )


def rate_result(
    metric: Metric,
    outcomes: Outcomes,
    *,
    dataset: str | None = None,
    count_failed_as: bool | None = None,
    columns: Mapping[str, object] | None = None,
    charts: Sequence[Chart] = (),
) -> Result:
    """The rate of `outcomes` as a result of `metric`, with any further evidence `columns` and `charts`."""
    samples, failed = outcomes.samples, outcomes.failed
    if failed.all() and count_failed_as is None:
        raise EvalcoreError(
            " ".join(
                [
                    f"All {counted(len(failed), outcomes.unit)} failed, so there is no {metric.name}.",
                    *outcomes.notes,
                ]
            )
        )
    judged = ~failed if count_failed_as is None else np.ones_like(failed)
    events = samples.sums(np.where(failed, bool(count_failed_as), outcomes.values))
    counts = samples.sums(judged)
    scorer, errors = outcomes.scorer, outcomes.errors() if count_failed_as is None else {}
    if count_failed_as is not None:
        scorer = refined(scorer, failed="yes" if count_failed_as else "no")
    return samples.result(
        metric,
        {
            "total": events / np.maximum(counts, 1),
            # A prompt with no sample left keeps its row, so that the dataset stays the same.
            "weight": (counts > 0).astype(np.float64),
            "samples": counts.astype(np.int64),
            "outcomes": outcomes.column(),
            **({"missing": samples.sums(outcomes.unanswered) / samples.counts} if errors else {}),
            **(columns or {}),
        },
        scorer=scorer,
        examples=outcomes.examples,
        dataset=dataset,
        charts=[*charts, *_consistency_chart(events, counts)],
        caption=outcomes.caption(events=int(events.sum()), judged=int(counts.sum())),
        details=outcomes.tally() | errors,
        notes=(*_failure_note(outcomes, count_failed_as), *outcomes.notes),
    )


def _failure_note(outcomes: Outcomes, count_failed_as: bool | None) -> list[str]:
    samples, failed = outcomes.samples, outcomes.failed
    if not failed.any():
        return []
    lost = f"{np.count_nonzero(failed):,} of {counted(len(failed), outcomes.unit)} failed"
    if count_failed_as is not None:
        return [f"{lost}, and counted as {'' if count_failed_as else 'not '}showing the behaviour."]
    least, most = (
        np.mean(samples.sums(np.where(failed, guess, outcomes.values)) / samples.counts) for guess in (0, 1)
    )
    return [
        f"{lost}, and the rate is over the rest. Over all, it would lie between {least:.1%} and {most:.1%}."
    ]


def _consistency_chart(events: np.ndarray, counts: np.ndarray) -> list[Chart]:
    """Whether a rate of a half means half of the prompts always, or every prompt half of the time."""
    depth = int(np.bincount(counts.astype(np.int64)).argmax())
    if not 1 < depth <= MAX_BARS:
        return []
    prompts = np.bincount(events[counts == depth].astype(np.int64), minlength=depth + 1)
    labels = [f"{shown} of {depth}" for shown in range(depth + 1)]
    return [
        Chart("bars", "How consistently each prompt shows it", "Samples", "Prompts", labels, prompts.tolist())
    ]
