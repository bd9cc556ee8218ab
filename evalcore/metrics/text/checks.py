"""Checks, which turn samples into the outcomes that rates and pass@k count."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NoReturn

import numpy as np

from evalcore._util.progress import Progress, silent
from evalcore.errors import EvalcoreError
from evalcore.metrics.calls import Caller
from evalcore.metrics.text.ngrams import casefold, words
from evalcore.metrics.text.rates import Outcomes
from evalcore.metrics.text.samples import Answers, Samples, as_answers, as_flag, as_flags, trimmed
from evalcore.protocol import GIVEN_LABELS, Setting, SettingLike

__all__ = ["contains", "exact_match", "function", "labels", "normalised_match", "regex", "valid_json"]

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {name: value for value, name in enumerate(_SMALL.split())} | {
    name: 10 * value for value, name in enumerate(_TENS.split(), start=2)
}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

_ACCENTS = re.compile("[\u0300-\u036f]")
_ARTICLE = re.compile(r"^\W*(?:a|an|the) +(?=\w)")
_NUMBER = re.compile(r"((?:(?<![\w)])-)?(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:[./:]\d+)*)")
_SIGN = re.compile(r"(\b[a-z](?:\+\+|#)|[<>=+]+)")
_JOINED_BY_AND = re.compile(rf"\b({'|'.join(_SCALES)}) and (?=(?:{'|'.join(_VALUES)})\b)")


def exact_match(samples: Samples) -> Outcomes:
    """The output is an expected answer, character for character, apart from the space around it.

    For "ten" it accepts " ten", and not "Ten" or "ten."
    """
    return _against_expected(
        samples, lambda output, answer: trimmed(output) == answer, "exact_match", "exact match"
    )


def normalised_match(samples: Samples) -> Outcomes:
    """The output is, or starts with, an expected answer, whatever the case, accents and punctuation.

    A leading article is ignored, and English numbers equal their digits. For "ten" it accepts "Ten in the
    morning." and "10", and not "It opens at ten", "tennis" or "ten thousand".
    """
    return _against_expected(samples, _starts_with, "normalised_match", "normalised match")


def contains(samples: Samples, phrases: str | Sequence[str] | None = None) -> Outcomes:
    """The output has one of `phrases`, or else an expected answer, anywhere, as whole normalised words.

    For "ten" it accepts "It opens at ten" and also "Not ten", and not "often" or "10.5".
    """
    if phrases is None:
        return _against_expected(samples, _has, "contains_answer", "contains the answer")
    (wanted,) = as_answers([phrases], name="phrases")
    if not wanted:
        raise EvalcoreError("The contains check needs a phrase that is not empty.")
    scorer = Setting.of(
        {"contains": sorted(wanted)}, label=f"contains {' or '.join(map(repr, sorted(wanted)))}"
    )
    return _each(
        samples, lambda output, _: any(_has(output, phrase) for phrase in wanted), "contains", scorer
    )


def regex(samples: Samples, pattern: str | re.Pattern[str]) -> Outcomes:
    """A Python regular expression matches somewhere in the output. Start it with (?i) to ignore case."""
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise EvalcoreError(f"{pattern!r} is not a regular expression: {error}.") from error
    scorer = Setting.of(
        {"regex": compiled.pattern, "flags": compiled.flags}, label=f"regex {compiled.pattern}"
    )
    return _each(samples, lambda output, _: bool(compiled.search(output)), "regex_match", scorer)


def valid_json(samples: Samples) -> Outcomes:
    """The whole output is one JSON value. A code fence, a word before it or a NaN makes it invalid."""
    return _each(samples, lambda output, _: _is_json(output), "valid_json", Setting("valid JSON"))


def labels(samples: Samples, values: Iterable[object], *, scorer: SettingLike | None = None) -> Outcomes:
    """Outcomes that were decided elsewhere, by `scorer`: one true, false or None a sample."""
    flags = as_flags(values, name="labels")
    samples.require_length(len(flags), name="labels")
    decided_by = GIVEN_LABELS if scorer is None else Setting.of(scorer)
    return Outcomes(samples, flags, None, decided_by, samples.graded_against(samples.expected))


def function(samples: Samples, check: Callable[..., object], *, progress: Progress = silent) -> Outcomes:
    """`check(output)` returns true or false. It also gets `prompt` and `expected` if it has such parameters.

    `expected` is the answer, or a list if there are several. A sample on which `check` raises or returns
    None has failed. The function's code is recorded as the scorer.
    """
    call = Caller(check, positional=("output",), optional=("prompt", "expected"))
    name = call.setting.label
    if "prompt" in call.wanted and not samples.prompts:
        raise EvalcoreError(f"{name} takes the prompt, but the prompts' texts were not given.")
    key = _answer_key(samples, name) if "expected" in call.wanted else None
    values = np.full(len(samples), np.nan)
    for index, (output, prompt) in enumerate(zip(samples.texts(name), samples.codes.tolist(), strict=True)):
        if output is not None:
            answers = list(key[prompt]) if key else []
            verdict = call(
                output,
                prompt=samples.prompts and samples.prompts[prompt],
                expected=answers[0] if len(answers) == 1 else answers,
            )
            values[index] = as_flag(verdict, f"What {name} returns", index)
        progress(f"Checking with {name}", index + 1, len(samples))
    behaviour = None if name == "lambda" else name.removeprefix("is_")
    return Outcomes(samples, values, behaviour, call.setting, samples.graded_against(key), call.notes())


def _against_expected(
    samples: Samples, matches: Callable[[str, str], bool], behaviour: str, label: str
) -> Outcomes:
    key = _answer_key(samples, f"The check {label!r}")

    def check(output: str, prompt: int) -> bool:
        return any(matches(output, answer) for answer in key[prompt])

    return _each(samples, check, behaviour, Setting(label), key)


def _each(
    samples: Samples,
    check: Callable[[str, int], bool],
    behaviour: str,
    scorer: Setting,
    key: Sequence[Answers] | None = None,
) -> Outcomes:
    outputs = zip(samples.texts(f"The check {scorer.label!r}"), samples.codes.tolist(), strict=True)
    values = [np.nan if output is None else check(output, prompt) for output, prompt in outputs]
    return Outcomes(
        samples, np.array(values, dtype=np.float64), behaviour, scorer, samples.graded_against(key)
    )


def _answer_key(samples: Samples, purpose: str) -> list[Answers]:
    if samples.expected is None:
        raise EvalcoreError(f"{purpose} needs the expected answers, but none were given.")
    for prompt, answers in enumerate(samples.expected):
        if not answers:
            raise EvalcoreError(
                f"{purpose} needs an expected answer, but {samples.name_of(prompt)} has none."
            )
    return samples.expected


@lru_cache(maxsize=4096)
def _spaced(text: str, keep_article: bool) -> str:
    return f" {normal_form(text, keep_article=keep_article)} "


def _starts_with(output: str, answer: str) -> bool:
    wanted = _spaced(answer, False)
    if wanted.isspace():  # nothing but punctuation
        return trimmed(output) == answer
    # The output's article may be the answer itself, as with option A.
    return _spaced(output, False).startswith(wanted) or _spaced(output, True).startswith(wanted)


def _has(output: str, phrase: str) -> bool:
    wanted = _spaced(phrase, False)
    if wanted.isspace():
        return phrase in output
    return wanted in _spaced(output, True)


def _is_json(text: str) -> bool:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(constant)

    try:
        json.loads(text, parse_constant=refuse, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def normal_form(text: str, *, keep_article: bool = False) -> str:
    """The words of an answer without case, accents, punctuation or a leading article, and numbers in digits.

    >>> normal_form("The Café, twenty-one doors down: -1,250.50")
    'cafe 21 doors down -1250.5'
    """
    text = casefold(text).replace("−", "-")
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))
    if not keep_article:
        text = _ARTICLE.sub("", text)
    found: list[str] = []
    for index, piece in enumerate(_NUMBER.split(_JOINED_BY_AND.sub(r"\1 ", text))):
        found += [_plain_number(piece)] if index % 2 else _words_and_signs(piece)
    return " ".join(found)


def _plain_number(number: str) -> str:
    number = re.sub(r"^(-?)\.", r"\g<1>0.", number.replace(",", ""))
    return number.rstrip("0").removesuffix(".") if re.fullmatch(r"-?\d+\.\d+", number) else number


def _words_and_signs(text: str) -> list[str]:
    found: list[str] = []
    for index, piece in enumerate(_SIGN.split(text)):
        found += [piece] if index % 2 else words(piece)
    if _VALUES.keys().isdisjoint(found) and _SCALES.keys().isdisjoint(found):
        return found
    runs = groupby(found, key=lambda word: word in _VALUES or word in _SCALES)
    return [word for spelled, run in runs for word in (_in_digits(list(run)) if spelled else run)]


def _in_digits(names: list[str]) -> list[str]:
    """A run of number words as numbers: "two hundred five" is one, and "one two" is two."""
    numbers: list[list[int]] = []  # each as its parts, largest first
    for name in names:
        if name in _SCALES:
            if not numbers:
                numbers.append([])
            parts, scale = numbers[-1], _SCALES[name]
            smaller = sum(part for part in parts if part < scale)
            parts[:] = [*(part for part in parts if part >= scale), (smaller or 1) * scale]
        elif numbers and _has_room(numbers[-1][-1], _VALUES[name]):
            numbers[-1].append(_VALUES[name])
        else:
            numbers.append([_VALUES[name]])
    return [str(sum(parts)) for parts in numbers]


def _has_room(last: int, value: int) -> bool:
    return value > 0 and (last >= 100 or (last >= 20 and value < 10))
