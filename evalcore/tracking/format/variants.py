"""Keep apart, within one run, results that were not measured alike."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from evalcore.comparison.rule import protocol_differences
from evalcore.comparison.settings import known_to_differ
from evalcore.protocol import FIELDS, digest
from evalcore.result import Result, condition_fields, settings_of

MAX_LABEL_LENGTH = 40


def with_variants(results: Sequence[Result], *, logged: Iterable[Result] = ()) -> tuple[Result, ...]:
    """Give each result the variant of the series that it continues, or else one that says how it differs.

    A series that is already `logged` keeps its name. When several start together, each is named, so that the
    order in which they are given does not matter.
    """
    series: dict[tuple[str, str], dict[str, list[Result]]] = {}
    for result in logged:
        series.setdefault((result.dataset, result.metric), {}).setdefault(result.variant, []).append(result)
    peers: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        peers.setdefault(result.key, []).append(result)

    placed = []
    for result in results:
        existing = series.setdefault((result.dataset, result.metric), {})
        variant = _continued(result, existing)
        if variant is None:
            rivals = existing.get(result.variant, [])[-1:] + _distinct(peers[result.key])
            variant = _new_name(result, rivals, existing)
        placed.append(replace(result, variant=variant))
        existing.setdefault(variant, []).append(placed[-1])
    return tuple(placed)


def _continued(result: Result, existing: dict[str, list[Result]]) -> str | None:
    """The most specific of the names that fit the result, whose series was measured as it was."""
    for variant in sorted(existing, key=len, reverse=True):
        if _fits(variant, result):
            members = existing[variant]
            nearest = next((other for other in reversed(members) if other.step == result.step), members[-1])
            if not _differences(nearest, result):
                return variant
    return None


def _fits(variant: str, result: Result) -> bool:
    """Whether a name is the result's own or could have been made for it, rather than another's choice."""
    if variant == result.variant:
        return True
    parts = [result.variant, *(_describe(result, field) for field in (*FIELDS, *settings_of(result), "seed"))]
    part = "|".join(map(re.escape, filter(None, parts)))
    made = re.fullmatch(rf"(?:{part})(?:, (?:{part}))*(?: \(\d+\))?", variant)
    return made is not None and variant.startswith(result.variant)


def _distinct(results: Sequence[Result]) -> list[Result]:
    """One result for each way of measuring, so that a long series is not compared with itself throughout."""
    found: list[Result] = []
    for result in results:
        if all(_differences(other, result) for other in found):
            found.append(result)
    return found


def _new_name(result: Result, rivals: Sequence[Result], taken: Iterable[str]) -> str:
    differing = [(field, rival) for rival in rivals for field in _differences(rival, result)]
    telling = [
        (field, rival) for field, rival in differing if _describe(rival, field) != _describe(result, field)
    ]
    parts = dict.fromkeys(_describe(result, field) for field, _ in telling or differing)
    name = ", ".join(filter(None, [result.variant, *parts]))
    candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, 2**31))
    return next(candidate for candidate in candidates if candidate not in taken)


def _differences(earlier: Result, result: Result) -> list[str]:
    """The fields that keep a result out of a series. Its model may change, but only along with its step."""
    fields = [reason.field for reason in protocol_differences(earlier, result, use_evidence=False)]
    same_step = earlier.step == result.step
    if not same_step:  # Otherwise a series could pass from one protocol to another by way of an unknown one.
        fields += sorted(earlier.protocol.keys() ^ result.protocol.keys())
    for field in condition_fields(earlier, result):
        before, now = earlier.conditions.get(field), result.conditions.get(field)
        if field == "model":
            if same_step and known_to_differ(before, now):
                fields.append(field)
        elif (before is None) != (now is None) or known_to_differ(before, now):
            fields.append(field)
    if same_step and earlier.seed != result.seed:
        fields.append("seed")
    return fields


def _describe(result: Result, field: str) -> str:
    label = str({"seed": result.seed, **settings_of(result)}.get(field, "none"))
    if len(label) > MAX_LABEL_LENGTH:
        label = f"{label[: MAX_LABEL_LENGTH - 6]}… {digest(label)[:4]}"
    return label if "=" in label or field == "sample_count" else f"{field}={label}"
