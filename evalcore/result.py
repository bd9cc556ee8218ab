"""A number, with all that it takes to say what it may be compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from evalcore.evidence import Evidence
from evalcore.protocol import CONDITION_FIELDS, FIELDS, PROTOCOL_FIELDS, Setting, with_own_fields

UNNAMED_DATASET = "unnamed"
SPLITS = ("train", "selection", "test")
#: Where an imported result's details hold its errored samples, as [count, total].
ERRORED = "errored"
#: Where a result's details say that it is what a server's requests took, such as their cost.
USAGE = "usage"
_ALWAYS_MATCHED = ("dataset", "sample_count", "scorer")


class Direction(StrEnum):
    """Which way is better. A metric with no direction never ranks."""

    LOWER = "lower"
    HIGHER = "higher"
    NONE = "none"


class Estimator(StrEnum):
    """How a value follows from its evidence, which is all that paired statistics and bridges need to know."""

    RATIO = "ratio"  # Σtotal / Σweight
    EXP_RATIO = "exp_ratio"  # exp(Σtotal / Σweight)
    RATE = "rate"  # Σtotal / Σweight, from 0 to 1
    WHOLE_SET = "whole_set"  # not a sum over examples, so a part of them says nothing of it


@dataclass(frozen=True, slots=True)
class Metric:
    """What a metric declares about itself. Every result carries this, so nothing else has to know the metric.

    Attributes:
        name: The column's name, such as `top_5_accuracy`.
        label: What a person reads, such as "Top-5 accuracy".
        protocol: The protocol fields that its value depends on, beside dataset, sample count and scorer.
        conditions: The conditions that it depends on, beside the model.
        share: Whether it is a share of something, and so shown as a percentage.
        unbiased_in_n: Whether more samples a prompt, or more images, change only its precision.
        about: One line on what it does and does not tell.
    """

    name: str
    label: str
    direction: Direction
    estimator: Estimator = Estimator.WHOLE_SET
    protocol: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    share: bool = False
    unbiased_in_n: bool = False
    about: str = ""

    @property
    def protocol_fields(self) -> tuple[str, ...]:
        """Every protocol field that must match for two of its values to be compared."""
        return tuple(with_own_fields(PROTOCOL_FIELDS, [*_ALWAYS_MATCHED, *self.protocol]))

    @property
    def condition_fields(self) -> tuple[str, ...]:
        """Every condition whose change it can be used to test."""
        return ("model", *self.conditions)


class ResultKey(NamedTuple):
    """Which series of a run a result belongs to. With the step, it identifies the result."""

    dataset: str
    metric: str
    variant: str

    def __str__(self) -> str:
        return f"{self.metric}{f' ({self.variant})' if self.variant else ''} on {self.dataset}"


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Result:
    """One measured value, with its uncertainty, its protocol and its evidence.

    Attributes:
        stderr, low, high: The standard error and 95% interval, or None where they cannot be estimated.
        n: How many examples it was measured on, if that is known.
        method: How the interval was made.
        protocol, conditions: Settings by field name. A field that is not known is absent. Fields of the
            user's own always count.
        other_settings: What else the tool that it was imported from recorded, such as a backend or a dtype.
            They decide no verdict, and a comparison names those that differ.
        variant: Separates two protocols of one metric in one run.
        split: "train", "selection" or "test", if the user said.
        caption: A few words to show beside the value, such as "12 of 500 samples".
        notes: Sentences that a reader of the value should see.
        details: Further JSON values. `ladder`, a list of {n, value, stderr}, holds the value at smaller
            numbers of generated images.
        logged: When it was logged, in milliseconds since 1970. It is 0 until it is read from a store.
    """

    definition: Metric
    dataset: str
    value: float
    stderr: float | None = None
    low: float | None = None
    high: float | None = None
    n: int | None = None
    method: str = ""
    protocol: Mapping[str, Setting] = field(default_factory=dict, hash=False)
    conditions: Mapping[str, Setting] = field(default_factory=dict, hash=False)
    other_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
    variant: str = ""
    step: int | None = None
    seed: int | None = None
    split: str | None = None
    caption: str = ""
    notes: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)
    evidence: Evidence | None = field(default=None, compare=False)
    logged: int = field(default=0, compare=False)

    @property
    def metric(self) -> str:
        """The metric's name."""
        return self.definition.name

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.dataset, self.metric, self.variant)

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        interval = "" if self.low is None or self.high is None else f" [{self.low:.6g}, {self.high:.6g}]"
        return f"<Result {self.metric} on {self.dataset!r}: {self.value:.6g}{interval}, n={self.n}>"


def settings_of(result: Result) -> dict[str, Setting]:
    """A result's protocol and conditions together, by field."""
    return {**result.protocol, **result.conditions}


def merged_settings(parts: Mapping[str, Any]) -> Any:
    """The other settings of several results as one. A value that they do not agree on is given for each.

    >>> merged_settings({"a": {"dtype": "fp16", "window": 8}, "b": {"dtype": "fp16", "window": 9}})
    {'dtype': 'fp16', 'window': {'a': 8, 'b': 9}}
    """
    values = list(parts.values())
    if all(value == values[0] for value in values):
        return values[0] if values else {}
    if not all(isinstance(value, Mapping) for value in values):
        return dict(parts)
    names = dict.fromkeys(name for value in values for name in value)
    return {
        name: merged_settings({key: own[name] for key, own in parts.items() if name in own}) for name in names
    }


def errored_samples(result: Result) -> tuple[int, int]:
    """How many samples of an imported result errored, and of how many."""
    match result.details.get(ERRORED):
        case [int(count), int(total)] if 0 < count <= total:
            return count, total
    return 0, 0


def protocol_fields(*results: Result) -> list[str]:
    """The protocol fields that any of these depends on: those its metric declares, and the user's own."""
    names = set(_ALWAYS_MATCHED)
    for result in results:
        names.update(result.definition.protocol, result.protocol.keys() - FIELDS)
    return with_own_fields(PROTOCOL_FIELDS, names)


def condition_fields(*results: Result) -> list[str]:
    """The conditions that any of these depends on: those its metric declares, and the user's own."""
    names: set[str] = set()
    for result in results:
        names.update(result.definition.condition_fields, result.conditions.keys() - FIELDS)
    return with_own_fields(CONDITION_FIELDS, names)


def has_reference_set(result: Result) -> bool:
    """Whether its `reference` is a set of images. For a metric by token it is a model."""
    return "reference" in result.definition.protocol and "tokenizer" not in result.definition.protocol


def is_folded(result: Result) -> bool:
    """Whether a result is the mean of several seeds."""
    return "replicates" in result.details


def is_training_log(result: Result) -> bool:
    """Whether a plain metric follows training, as a learning rate does, and so is no evaluation."""
    return bool(result.details.get("training_log"))


def source_run_ids(result: Result) -> set[str]:
    """The runs that a candidate's result came from. Empty for a run's own."""
    return {
        each["run_id"] for each in (result.details, *result.details.get("replicates", ())) if "run_id" in each
    }


def replicate_values(result: Result) -> Sequence[float]:
    """The value for each seed of a folded result, or the one value of any other."""
    replicates = result.details.get("replicates")
    return [replicate["value"] for replicate in replicates] if replicates else [result.value]
