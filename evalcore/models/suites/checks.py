"""What `--check` means."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from evalcore._util.progress import Progress
from evalcore.errors import EvalcoreError
from evalcore.metrics.text import checks
from evalcore.metrics.text.rates import Outcomes
from evalcore.metrics.text.samples import Samples
from evalcore.models.callables import import_callable
from evalcore.models.suites.sample_files import SampleFile
from evalcore.protocol import Setting

Check = Callable[[Samples], Outcomes]

_SYNTAX = re.compile(r"(?:(?P<name>[^=:]+)=)?(?P<kind>\w+)(?::(?P<argument>.+))?", re.DOTALL)
_AGAINST_EXPECTED = {
    "exact": checks.exact_match,
    "normalised": checks.normalised_match,
    "normalized": checks.normalised_match,
    "contains": checks.contains,
}


def parse_check(text: str, file: SampleFile, *, scorer: Setting | None, progress: Progress) -> Check:
    """The check that `text` describes. What can be found wrong without the outputs is found now."""
    parts = _SYNTAX.fullmatch(text)
    name, kind, argument = parts.groups() if parts else (None, None, None)
    check: Check
    if kind in _AGAINST_EXPECTED and argument is None:
        file.require("expected")
        check = _AGAINST_EXPECTED[kind]
    elif kind == "json" and argument is None:
        check = checks.valid_json
    elif kind == "contains" and argument:
        check = partial(checks.contains, phrases=argument.split("|"))
    elif kind == "regex" and argument:
        check = partial(checks.regex, pattern=argument)
    elif kind == "python" and argument:
        check = partial(checks.function, check=import_callable(argument), progress=progress)
    elif kind == "column" and argument:
        return column_check(file, file.column(argument), name=name, scorer=scorer)
    else:
        raise EvalcoreError(
            f"--check {text!r} is none of exact, normalised, contains, contains:PHRASE, regex:PATTERN, json, "
            "column:NAME and python:FILE.py:FUNCTION. Each may have NAME= before it."
        )
    return partial(_named, _needing_outputs(check, file), name)


def column_check(file: SampleFile, column: str, *, name: str | None = None, scorer: Setting | None) -> Check:
    usual, tests = file.source.tests.get(column, (column, None))
    values = file.table.flags(column)
    return partial(_named, partial(checks.labels, values=values, scorer=scorer or tests), name or usual)


def _needing_outputs(check: Check, file: SampleFile) -> Check:
    def run(samples: Samples) -> Outcomes:
        if samples.outputs is None:
            file.require("output")
        return check(samples)

    return run


def _named(check: Check, name: str | None, samples: Samples) -> Outcomes:
    outcomes = check(samples)
    return replace(outcomes, behaviour=name or outcomes.behaviour)
