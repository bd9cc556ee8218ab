"""Short answers in a normal form, so that "Ten." and "10" are one answer, and "-10" and "10.5" are not."""

from __future__ import annotations

import re
import unicodedata
from itertools import groupby

from evalcore.metrics.text.words import folded, words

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


def normal_form(text: str, *, keep_article: bool = False) -> str:
    """The words of an answer without case, accents, punctuation or a leading article, and numbers in digits.

    >>> normal_form("The Café, twenty-one doors down: -1,250.50")
    'cafe 21 doors down -1250.5'
    """
    text = folded(text).replace("−", "-")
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
