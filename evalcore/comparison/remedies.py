"""What to do so that a comparison can be made."""

from __future__ import annotations

from evalcore.comparison.rule import Ruling
from evalcore.comparison.verdicts import Reason, field_names
from evalcore.protocol import PROTOCOL_FIELDS


def remedy(ruling: Ruling) -> str:
    """What to run again, or to record. Empty when the comparison stands."""
    steps = []
    if any(reason.field == "tokenizer" for reason in ruling.differing):
        steps.append(
            "Token metrics never compare across tokenizers. Measure bits per byte for both, on the same text."
        )
    if others := [reason for reason in ruling.differing if reason.field != "tokenizer"]:
        steps.append(f"Measure this again with the baseline's {_settings(others)}.")
    if len(ruling.changed) > 1:
        tested, *rest = ruling.changed
        steps.append(
            f"To test the {tested.field} alone, run this again with the baseline's {_settings(rest)}."
        )
    if not steps:
        if undeclared := [reason for reason in ruling.unknown if reason.field in PROTOCOL_FIELDS]:
            steps.append(f"If you know the {field_names(undeclared)}, record it with “evalcore declare”.")
        if one_sided := [reason for reason in ruling.unknown if reason.field not in PROTOCOL_FIELDS]:
            steps.append(f"Log the {field_names(one_sided)} for both runs, even if it is “none”.")
    return " ".join(steps)


def _settings(reasons: list[Reason]) -> str:
    return " and ".join(f"{field_names([reason])} ({reason.baseline})" for reason in reasons)
