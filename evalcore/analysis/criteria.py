"""What a candidate is judged on: what should improve, and guardrails with the loss that each may take."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from evalcore.analysis.table import column_filter, matches
from evalcore.errors import EvalcoreError
from evalcore.result import USAGE, Direction, Result, ResultKey
from evalcore.run import SUITE, Run

T = TypeVar("T")

_AMOUNT = re.compile(r"(.*?)\s*(%|pp|)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Amount:
    """How much worse a result may get: in its own units, in points ("pp"), or in "%" of the baseline."""

    number: float = 0.0
    unit: str = ""

    @classmethod
    def parse(cls, text: str, *, noun: str = "margin") -> Amount:
        """Read `0.05`, `2%` or `1.5pp`."""
        parts = _AMOUNT.fullmatch(text.strip())
        assert parts is not None
        try:
            number = float(parts[1])
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf:
            raise EvalcoreError(
                f"A {noun} is zero or more, written like 0.05, 2% or 1.5pp, but got {text!r}."
            )
        return cls(number, parts[2])

    def allowed(self, baseline: Result) -> float:
        """The loss that is allowed, in the metric's own units."""
        amount = self.number / 100 if self.unit else self.number
        return amount * abs(baseline.value) if self.unit == "%" else amount

    def readings(self, baseline: Result) -> tuple[Amount, Amount]:
        """The least and the most that may be meant: 2pp of a BLEU of 30, or 2 of a rate, has two readings."""
        is_share = baseline.definition.share
        mixed_up = (
            not self.unit and self.number >= 1 if is_share else self.unit == "pp" and abs(baseline.value) > 1
        )
        return (Amount(self.number, "pp"), Amount(self.number)) if mixed_up and self.number else (self, self)

    def __str__(self) -> str:
        return f"{self.number:.12g}{self.unit}"


def parse_amounts(texts: Sequence[str], *, noun: str) -> dict[str, Amount]:
    """Read `METRIC=AMOUNT`, and a bare `AMOUNT` for every metric that is not named."""
    named = sorted((text.rpartition("=") for text in texts), key=lambda parts: bool(parts[0]))
    return {metric.strip() or "*": Amount.parse(amount, noun=noun) for metric, _, amount in named}


def parse_guardrails(texts: Sequence[str]) -> dict[str, Amount | None]:
    """Read what `parse_amounts` does, and a bare `METRIC`, which has no margin."""
    bare = [
        text for text in texts if "=" not in text and not re.fullmatch(r"[-\d., ]*(e[-+]?\d+)?(%|pp)?", text)
    ]
    amounts = parse_amounts([text for text in texts if text not in bare], noun="margin")
    return {**dict.fromkeys(text.strip() for text in bare), **amounts}


def fits(key: ResultKey, name: str) -> bool:
    """Whether a result is meant by `METRIC`, `DATASET/METRIC` or `DATASET/METRIC/VARIANT`, or a pattern."""
    longer = (f"{key.dataset}/{key.metric}", full_name(key)) if "/" in name else ()
    return any(matches(own, name) for own in (key.metric, *longer))


def full_name(key: ResultKey) -> str:
    return "/".join(filter(None, key))


def strays(names: Iterable[str], keys: Iterable[ResultKey]) -> list[str]:
    """The names that mean none of these results."""
    known = set(keys)
    return [name for name in dict.fromkeys(names) if not any(fits(key, name) for key in known)]


def last_fitting(key: ResultKey, values: Mapping[str, T]) -> T | None:
    """The value under the last name that means this result."""
    return next((values[name] for name in reversed(list(values)) if fits(key, name)), None)


def margin_of(key: ResultKey, margins: Mapping[str, Amount]) -> Amount | None:
    """The margin under the narrowest name that means this result, or the last of those."""

    def narrowness(name: str) -> tuple[int, bool]:
        return sum(part != "*" for part in name.split("/")), "*" not in name

    return last_fitting(key, {name: margins[name] for name in sorted(margins, key=narrowness)})


def is_by_product(result: Result, baseline: Run) -> bool:
    """Whether it is required only by name, as a candidate that is measured alike may well lack it.

    That is a server's usage, and what a Trainer logged of its own beside a suite.
    """
    if result.details.get(USAGE):
        return result.definition.direction is Direction.NONE
    return result.evidence is None and any(SUITE in run.provenance for run in baseline.members or (baseline,))


@dataclass(frozen=True, slots=True)
class Requirement:
    """One of the baseline's results that a candidate must have, and must not make worse.

    Attributes:
        is_goal: Whether a gain in it puts a candidate ahead.
        margin: The loss that it may take, and must be shown not to exceed.
    """

    baseline: Result
    is_goal: bool = True
    margin: Amount | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Criteria:
    """Names are as `fits` reads them.

    Attributes:
        improve: With none, every result of the baseline's that has a direction should improve.
        guardrails: One with no margin must only not be found worse.
        directions: Which way is better, for metrics that do not say.
    """

    improve: Sequence[str] = ()
    guardrails: Mapping[str, Amount | None] = field(default_factory=dict)
    directions: Mapping[str, Direction] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.improve or self.guardrails or self.directions)

    @property
    def names(self) -> list[str]:
        """Those of the results that it asks for."""
        return list(dict.fromkeys([*self.improve, *self.guardrails]))

    def directed(self, run: Run) -> Run:
        """The run, with its results in these directions."""

        def one(result: Result) -> Result:
            direction = last_fitting(result.key, self.directions)
            return (
                replace(result, definition=replace(result.definition, direction=direction))
                if direction
                else result
            )

        return replace(run, results=tuple(map(one, run.results))) if self.directions else run

    def requirements(self, baseline: Run) -> dict[ResultKey, Requirement]:
        """What is required of a candidate against this `directed` baseline, with the goals first."""
        shown = baseline.shown()
        keys = [key for key, result in shown.items() if result.definition.direction is not Direction.NONE]
        usual = list(filter(column_filter([baseline]), keys))

        def meant(name: str) -> list[ResultKey]:
            # A subtask or a training log counts only if the name can mean nothing else.
            return [key for key in usual if fits(key, name)] or [key for key in keys if fits(key, name)]

        goals = [key for name in self.improve or ["*"] for key in meant(name)]
        if not self.improve:
            goals = [key for key in goals if not is_by_product(shown[key], baseline)] or goals
        guarded = [key for name in self.guardrails for key in meant(name)]
        margins = {name: amount for name, amount in self.guardrails.items() if amount}
        return {
            key: Requirement(shown[key], key in goals, margin_of(key, margins)) for key in (*goals, *guarded)
        }

    def unmet(self, baseline: Run) -> list[str]:
        """Sentences on what is asked for by name, and cannot be judged against this `directed` baseline."""
        shown = baseline.shown()
        absent = strays(self.names, shown)
        directed = (key for key, result in shown.items() if result.definition.direction is not Direction.NONE)
        return [
            f"The baseline has no required result for {name}."
            if name in absent
            else f"{name} is required, but does not say which way is better."
            for name in strays(self.names, directed)
            if name != "*"
        ]
