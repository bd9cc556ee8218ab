"""What `--check` means."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from evalcore._util.progress import Progress, silent
from evalcore.errors import EvalcoreError
from evalcore.metrics.text import checks
from evalcore.metrics.text.rates import Outcomes
from evalcore.metrics.text.samples import Samples
from evalcore.models.callables import import_callable
from evalcore.models.served.endpoint import Endpoint
from evalcore.models.suites.sample_files import SampleFile
from evalcore.protocol import Setting

_SYNTAX = re.compile(r"(?:(?P<name>[^=:]+)=)?(?P<kind>\w+)(?::(?P<argument>.+))?", re.DOTALL)
_AGAINST_EXPECTED = {
    "exact": checks.exact_match,
    "normalised": checks.normalised_match,
    "normalized": checks.normalised_match,
    "contains": checks.contains,
}


class Check(NamedTuple):
    """Turns samples into outcomes, under the user's name for the behaviour if there is one."""

    function: Callable[..., Outcomes]
    name: str | None = None
    shows_progress: bool = False

    def __call__(self, samples: Samples, progress: Progress = silent) -> Outcomes:
        outcomes = (
            self.function(samples, progress=progress) if self.shows_progress else self.function(samples)
        )
        return replace(outcomes, behaviour=self.name or outcomes.behaviour)


class Judge(NamedTuple):
    """A served model, and its instructions."""

    endpoint: Endpoint
    rubric: str

    def check(self, name: str | None = None) -> Check:
        return Check(partial(self.endpoint.judge, rubric=self.rubric), name, shows_progress=True)


def served_judge(endpoint: Endpoint | None, rubric: str | None) -> Judge | None:
    if endpoint and not rubric:
        raise EvalcoreError("A served judge needs its instructions: name a text file of them with --rubric.")
    return Judge(endpoint, rubric) if endpoint and rubric else None


def require_judge(judge: Judge | None, option: str) -> Judge:
    if judge is None:
        raise EvalcoreError(f"{option} needs a served judge: give --judge NAME, --judge-url and --rubric.")
    return judge


def function_check(function: Callable[..., object], name: str | None = None) -> Check:
    return Check(partial(checks.function, check=function), name, shows_progress=True)


def parse_check(
    text: str, file: SampleFile, *, scorer: Setting | None, judge: Judge | None = None, folder: Path = Path()
) -> Check:
    """The check that `text` describes. What can be found wrong without the outputs is found now.

    Args:
        folder: Where the path of a Python file starts.
    """
    parts = _SYNTAX.fullmatch(text)
    name, kind, argument = parts.groups() if parts else (None, None, None)
    if kind in _AGAINST_EXPECTED and argument is None:
        file.require("expected")
        check = Check(_AGAINST_EXPECTED[kind], name)
    elif kind == "json" and argument is None:
        check = Check(checks.valid_json, name)
    elif kind == "judge" and argument is None:
        check = require_judge(judge, f"--check {text}").check(name)
    elif kind == "contains" and argument:
        check = Check(partial(checks.contains, phrases=argument.split("|")), name)
    elif kind == "regex" and argument:
        check = Check(partial(checks.regex, pattern=argument), name)
    elif kind == "python" and argument:
        check = function_check(import_callable(argument, folder), name)
    elif kind == "column" and argument:
        return column_check(file, file.column(argument), name=name, scorer=scorer)
    else:
        raise EvalcoreError(
            f"--check {text!r} is none of exact, normalised, contains, contains:PHRASE, regex:PATTERN, json, "
            "judge, column:NAME and python:FILE.py:FUNCTION. Each may have NAME= before it."
        )
    return check._replace(function=partial(_with_outputs, check.function, file))


def column_check(file: SampleFile, column: str, *, name: str | None = None, scorer: Setting | None) -> Check:
    usual, tests = file.source.tests.get(column, (column, None))
    return Check(
        partial(checks.labels, values=file.table.flags(column), scorer=scorer or tests), name or usual
    )


def _with_outputs(
    check: Callable[..., Outcomes], file: SampleFile, samples: Samples, **options: object
) -> Outcomes:
    if samples.outputs is None:
        file.require("output")
    return check(samples, **options)
