"""What to do so that a comparison can be made."""

from __future__ import annotations

from evalcore.comparison.rule import RuleResult
from evalcore.comparison.verdicts import Reason, field_names


def remedy(found: RuleResult, *, bridged: bool = False) -> str:
    """What to run again, or to record. Empty when the comparison stands."""
    steps = []
    if any(reason.field == "tokenizer" for reason in found.differing):
        steps.append("Token metrics never compare across tokenizers.")
        steps += [] if bridged else ["Measure bits per byte for both, on the same text."]
    if others := [reason for reason in found.differing if reason.field != "tokenizer"]:
        steps.append(f"Measure this again with the baseline's {_settings(others)}.")
    if len(found.changed) > 1:
        tested, *rest = found.changed
        steps.append(
            f"To test the {tested.field} alone, run this again with the baseline's {_settings(rest)}."
        )
    if found.unknown and not steps:
        options = " ".join(f"--{reason.field.replace('_', '-')} …" for reason in found.unknown)
        steps.append(
            f"If you know the {field_names(found.unknown)}, say so with “evalcore declare RUN {options}”."
        )
    return " ".join(steps)


def _settings(reasons: list[Reason]) -> str:
    return " and ".join(f"{field_names([reason])} ({reason.baseline})" for reason in reasons)
