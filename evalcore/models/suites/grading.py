"""From drawn samples to results, and a rehearsal of that before any model has run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from evalcore._util.progress import Progress
from evalcore.errors import EvalcoreError
from evalcore.metrics.scores.naming import metric_name
from evalcore.metrics.text.rates import Outcomes
from evalcore.metrics.text.samples import Samples
from evalcore.metrics.text.suite import diversity_results, rate_results
from evalcore.models.suites.checks import Check, Judge, require_judge
from evalcore.result import Result


def placeholder_samples(prompts: Mapping[str, Any], depth: int, output: str | None) -> Samples:
    """As many samples as would be drawn for these lists of Samples, each with this output."""
    lists: dict[str, Any] = {
        name: [value for value in each for _ in range(depth)] for name, each in prompts.items() if each
    }
    return Samples([output] * len(lists["prompts"]), **lists)


def rehearsed(check: Check, prompts: Mapping[str, Any], depth: int = 1) -> Outcomes:
    """A check's scorer and examples, and its refusals. With no outputs, no function or judge is asked."""
    outcomes = check(placeholder_samples(prompts, depth, None))
    filled = placeholder_samples(prompts, depth, "")
    return replace(outcomes, samples=filled, values=np.zeros(len(filled)))


@dataclass(frozen=True, kw_only=True)
class Grades:
    """A served judge's mean score, as `--score NAME=judge` asks for it."""

    name: str
    judge: Judge
    bounds: tuple[float, float]

    @classmethod
    def parse(cls, text: str, judge: Judge | None, bounds: tuple[float, float] | None) -> "Grades | None":
        """None if the text names a column."""
        name, _, kind = text.rpartition("=")
        if kind != "judge" or not name:
            return None
        found = require_judge(judge, f"--score {text}")
        if bounds is None or not bounds[0] < bounds[1]:
            raise EvalcoreError(f"--score {text} needs the judge's scale, as in --bounds 1 10.")
        return cls(name=name, judge=found, bounds=bounds)

    def result(self, samples: Samples, direction: str | None, progress: Progress) -> Result:
        endpoint, rubric = self.judge
        return endpoint.grade(
            samples, rubric=rubric, bounds=self.bounds, name=self.name, direction=direction, progress=progress
        )


def take_directions(rating: dict[str, Any], scores: Sequence[str]) -> dict[str, str]:
    """The direction that was given for each score. Those that are left in `rating` are the behaviours'."""
    directions = {}
    for score in scores:
        for way in ("higher", "lower"):
            others = [name for name in rating[way] if metric_name(name) != metric_name(score)]
            if len(others) < len(rating[way]):
                directions[score], rating[way] = way, others
    return directions


@dataclass(frozen=True, kw_only=True)
class Grading:
    """All that is measured of one draw. With no check or grade, that is its diversity.

    Attributes:
        rating: The options of `rate_results`.
        directions: Of the grades, by name.
    """

    checks: Sequence[Check]
    rating: Mapping[str, Any]
    grades: Sequence[Grades] = ()
    directions: Mapping[str, str] = field(default_factory=dict)
    diversity: bool = False

    def __call__(self, samples: Samples, progress: Progress) -> list[Result]:
        results = rate_results([check(samples, progress) for check in self.checks], **self.rating)
        results += [each.result(samples, self.directions.get(each.name), progress) for each in self.grades]
        if self.diversity or not results:
            results += diversity_results(samples, progress=progress)
        return results

    def definition(self, prompts: Mapping[str, Any], depth: int) -> object:
        """What it would measure, as JSON values. Whatever it would refuse is refused now."""
        rates = rate_results([rehearsed(check, prompts, depth) for check in self.checks], **self.rating)
        scorers = ((each.key, each.definition.direction, each.protocol["scorer"]) for each in rates)
        return [
            [(key, direction, scorer.label, scorer.fingerprints) for key, direction, scorer in scorers],
            [
                (each.name, each.judge.endpoint.identity, each.judge.rubric, each.bounds)
                for each in self.grades
            ],
            self.directions,
            self.diversity,
        ]
