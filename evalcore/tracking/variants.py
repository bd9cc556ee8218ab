"""Keep apart, within one run, results that were not measured alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from evalcore.comparison.identity import same_setting
from evalcore.comparison.rule import protocol_differences
from evalcore.protocol import digest
from evalcore.result import Result

_LONGEST_LABEL = 40


def with_variants(results: Sequence[Result], *, logged: Iterable[Result] = ()) -> list[Result]:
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
    return placed


def _continued(result: Result, existing: dict[str, list[Result]]) -> str | None:
    """A variant that the user chose only continues itself, or a name that was made from it."""
    for variant in sorted(existing, key=lambda variant: variant != result.variant):
        if not result.variant or variant == result.variant or variant.startswith(f"{result.variant}, "):
            members = existing[variant]
            nearest = next((other for other in reversed(members) if other.step == result.step), members[-1])
            if not _differences(nearest, result):
                return variant
    return None


def _distinct(results: Sequence[Result]) -> list[Result]:
    """One result for each way of measuring, so that a long series is not compared with itself throughout."""
    found: list[Result] = []
    for result in results:
        if all(_differences(other, result) for other in found):
            found.append(result)
    return found


def _new_name(result: Result, rivals: Sequence[Result], taken: Iterable[str]) -> str:
    fields = dict.fromkeys(field for rival in rivals for field in _differences(rival, result))
    name = ", ".join(filter(None, [result.variant, *(_describe(result, field) for field in fields)]))
    candidates = (name if number == 1 else f"{name} ({number})" for number in range(1, 2**31))
    return next(candidate for candidate in candidates if candidate not in taken)


def _differences(earlier: Result, result: Result) -> list[str]:
    """The fields that keep a result out of a series. Its model may change, but only along with its step."""
    fields = [reason.field for reason in protocol_differences(earlier, result, use_evidence=False)]
    same_step = earlier.step == result.step
    for field in result.definition.condition_fields:
        before, now = earlier.conditions.get(field), result.conditions.get(field)
        if field == "model":
            if same_step and before and now and not same_setting(before, now):
                fields.append(field)
        elif (before or now) and not (before and now and same_setting(before, now)):
            fields.append(field)
    if same_step and earlier.seed != result.seed:
        fields.append("seed")
    return fields


def _describe(result: Result, field: str) -> str:
    label = str({**result.protocol, **result.conditions, "seed": result.seed}.get(field, "none"))
    if len(label) > _LONGEST_LABEL:
        label = f"{label[: _LONGEST_LABEL - 6]}… {digest(label)[:4]}"
    return label if "=" in label or field == "sample_count" else f"{field}={label}"
