"""Users' text in LaTeX, where it must stay text and must compile."""

from __future__ import annotations

import re
import unicodedata

from evalcore.reports.plain import visible

# Any engine that can draw the character does. Otherwise its code point shows, and the paper still compiles.
GLYPH_MACRO = r"""\DeclareRobustCommand{\ecglyph}[2]{%
  \ifdefined\Umathcode\iffontchar\font"#2 #1\else[U+#2]\fi\else[U+#2]\fi\allowbreak}"""

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SPELLINGS = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{
        letter: f"$\\{name}$"
        for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "→": r"$\rightarrow$",
    "²": r"\textsuperscript{2}",
    "³": r"\textsuperscript{3}",
    "≈": r"$\approx$",
    "‘": "`",
    "’": "'",
    "…": r"\dots{}",
    "“": "``",
    "”": "''",
    "–": "--",
    "—": "---",
}
# The accents and letters that every font encoding has.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LETTERS = "ßæÆøØœŒłŁ"
_LIGATURE = re.compile(r"([-,' ])(?=\1)")
_LONG_WORD = re.compile(r"\S{20,}")
_BREAK = "\0"


def escape(text: str) -> str:
    r"""Text that LaTeX shows as typed, and can break inside a very long word.

    >>> print(escape(r"50%_&\input"))
    50\%\_\&\textbackslash{}input
    """
    text = unicodedata.normalize("NFC", visible(text))
    text = _LONG_WORD.sub(lambda word: re.sub(r"([-/_=]|[^-/_=]{12})(?=.)", rf"\1{_BREAK}", word[0]), text)
    spelled = ("".join(map(_spelling, part)) for part in _LIGATURE.sub("\\1\1", text).split("\1"))
    return "{}".join(spelled)


def _spelling(character: str) -> str:
    if character == _BREAK:
        return r"\allowbreak{}"
    if character in _SPELLINGS or character.isascii():
        return _SPELLINGS.get(character, character)
    parts = unicodedata.normalize("NFD", character)
    accented = ord(character) < 0x180 and len(parts) == 2 and parts[1] in _ACCENTS
    if accented or character in _LETTERS:
        return character
    return f"\\ecglyph{{{character}}}{{{ord(character):04X}}}"
