"""Text as words, the same way for diversity, overlap and checks."""

from __future__ import annotations

import re
import unicodedata

# Thai, kana and Han are written without spaces, so each character stands for a word.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")


class _Separators(dict[int, str]):
    """A translation table, filled as characters are met. Regex's \\w would cut words at vowel signs."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "So" or _UNSPACED.match(character):
            self[code] = f" {character} "
        elif category == "Cf":  # soft hyphens and zero-width marks
            self[code] = ""
        else:
            self[code] = character if category[0] in "LMN" else " "
        return self[code]


_SEPARATORS = _Separators()


def folded(text: str) -> str:
    """Text without its case, and with one spelling for characters that have several."""
    return unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """The runs of letters and digits in a text, without their case.

    >>> words("It's 10 o'clock, 東京!")
    ['it', 's', '10', 'o', 'clock', '東', '京']
    """
    return folded(text).translate(_SEPARATORS).split()
