"""The words in which a comparison is judged."""

from __future__ import annotations

import math
import os.path
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from evalcore._util.text import listed
from evalcore.protocol import FIELDS, Setting
from evalcore.result import Direction
from evalcore.stats.significance import SIGNIFICANCE

MAX_DETAILS_LENGTH = 60
MAX_VALUE_LENGTH = 120


class Verdict(StrEnum):
    """Whether two results may be compared. The first that applies holds."""

    NO_BASELINE = "no_baseline"
    INCOMPARABLE = "incomparable"  # measured in different ways
    CONFOUNDED = "confounded"  # more than one thing was changed
    UNVERIFIED = "unverified"  # not known to have been measured in the same way
    COMPARABLE = "comparable"

    @property
    def is_grey(self) -> bool:
        """Whether a difference would mislead, and so is never shown."""
        return self in (Verdict.INCOMPARABLE, Verdict.CONFOUNDED)


class Outcome(StrEnum):
    """What a valid comparison claims. A metric with no direction is only ever higher or lower."""

    BETTER = "better"
    WORSE = "worse"
    HIGHER = "higher"
    LOWER = "lower"
    INCONCLUSIVE = "inconclusive"


class Scope(StrEnum):
    """What a claim is about."""

    CHECKPOINTS = "checkpoints"  # these two sets of weights: training again may give another answer
    RECIPE = "recipe"  # what training gives on average, as both sides have several seeds


class BridgeKind(StrEnum):
    """How a bridge gets round what differs."""

    BITS_PER_BYTE = "bits_per_byte"
    SHARED_POSITIONS = "shared_positions"
    SHARED_EXAMPLES = "shared_examples"
    SHARED_MEMBERS = "shared_members"
    FULL_ESTIMATES = "full_estimates"
    SHARED_SIZE = "shared_size"


@dataclass(frozen=True, slots=True)
class Reason:
    """A field that differs between two results, or that is not known (None) for one or both.

    Attributes:
        doubt: Why it is not known, where something was recorded.
        against: Whose value `baseline` is.
    """

    field: str
    baseline: str | None
    value: str | None
    doubt: str = ""
    against: str = "baseline"

    @classmethod
    def unknown(cls, field: str, baseline: Setting | None, candidate: Setting | None) -> Reason:
        """The reason for two settings that cannot be called the same, or different."""
        doubt = (candidate.doubt or baseline.doubt) if baseline and candidate else ""
        return cls(field, _label(baseline), _label(candidate), doubt)

    @classmethod
    def between(cls, field: str, baseline: Setting | None, candidate: Setting | None) -> Reason:
        """The reason for two settings. Where their labels are alike, it adds what tells them apart."""
        if baseline is None or candidate is None or baseline.label != candidate.label:
            return cls(field, _label(baseline), _label(candidate))
        return cls(field, _marked(baseline, candidate), _marked(candidate, baseline))

    def __str__(self) -> str:
        name = self.field.replace("_", " ")
        if self.doubt:
            return f"{name} cannot be verified ({self.doubt})"
        if self.baseline is None and self.value is None:
            return f"{name} is not recorded for either"
        if self.baseline is None:
            return f"{name} is not recorded for the baseline (here: {self.value})"
        if self.value is None:
            return f"{name} is not recorded here (baseline: {self.baseline})"
        return f"{name} differs ({self.against}: {self.baseline}; here: {self.value})"


def field_names(reasons: Sequence[Reason]) -> str:
    """The reasons' fields, as in a sentence.

    >>> field_names([Reason("masking", "a", "b"), Reason("sample_count", "1", "2")])
    'masking and sample count'
    """
    return listed((reason.field.replace("_", " ") for reason in reasons), most=len(FIELDS))


def abbreviated(reason: Reason, longest: int = MAX_VALUE_LENGTH) -> Reason:
    """A reason whose values fit a sentence. Long ones, such as prompts, are cut to where they part."""
    if max(len(reason.baseline or ""), len(reason.value or "")) <= longest:
        return reason
    shared = len(os.path.commonprefix([reason.baseline or "", reason.value or ""]))  # noqa: RUF071
    start = max(shared - longest // 4, 0)

    def cut(text: str | None) -> str | None:
        if text is None or len(text) <= longest:
            return text
        end = start + longest
        return ("…" if start else "") + text[start:end] + ("…" if text[end:] else "")

    return replace(reason, baseline=cut(reason.baseline), value=cut(reason.value))


def _label(setting: Setting | None) -> str | None:
    return None if setting is None else setting.label


def _marked(setting: Setting, other: Setting) -> str:
    apart = [
        f"{name}={value}"
        for name, value in setting.details.items()
        if other.details.get(name, value) != value
    ]
    if apart and len(details := ", ".join(apart)) <= MAX_DETAILS_LENGTH:
        return f"{setting.label} ({details})"
    schemes = {entry.partition(":")[0] for entry in other.fingerprints}
    for entry in setting.fingerprints:
        if entry not in other.fingerprints and entry.partition(":")[0] in schemes:
            return f"{setting.label} #{entry[-6:]}"
    return setting.label


def claim(delta: float, p_value: float | None, direction: Direction) -> Outcome | None:
    """What a difference with this p-value shows, in the metric's own direction."""
    if p_value is None or math.isnan(p_value):
        return None
    if p_value >= SIGNIFICANCE or not delta:
        return Outcome.INCONCLUSIVE
    if direction is Direction.NONE:
        return Outcome.HIGHER if delta > 0 else Outcome.LOWER
    return Outcome.BETTER if (delta > 0) == (direction is Direction.HIGHER) else Outcome.WORSE
