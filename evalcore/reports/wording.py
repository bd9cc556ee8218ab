"""What is said of a comparison. Every table, page and report takes its sentences from here."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from evalcore._util.text import counted, listed, truncate
from evalcore.comparison.compare import Bridge, Comparison
from evalcore.comparison.other_settings import also_changed_note
from evalcore.comparison.verdicts import Outcome, Reason, Scope, Verdict, abbreviated, field_names
from evalcore.protocol import Setting, digest
from evalcore.reports.numbers import (
    decimals_near,
    delta_decimals,
    format_delta,
    format_delta_interval,
    format_interval,
    format_n,
    format_p_value,
    format_relative,
    format_size,
    format_value,
)
from evalcore.result import Direction, Metric, Result, protocol_fields
from evalcore.run import Run
from evalcore.stats.significance import SIGNIFICANCE

ARROWS = {Direction.LOWER: " ↓", Direction.HIGHER: " ↑", Direction.NONE: ""}
_STATUS = {
    Verdict.NO_BASELINE: "no baseline",
    Verdict.INCOMPARABLE: "not comparable",
    Verdict.CONFOUNDED: "confounded",
    Verdict.UNVERIFIED: "unverified",
    Verdict.COMPARABLE: "untested",
}
_SCOPES = {
    Scope.CHECKPOINTS: "The claim is about these checkpoints. One about the recipe needs training seeds.",
    Scope.RECIPE: "The claim is about the recipe, as it allows for the spread between seeds.",
}

COMMANDS_HEADING = "To measure a run again as the baseline was"
MAX_LABEL_LENGTH = 64
# These are named by their users, so that one name may stand for other content.
_KNOWN_BY_CONTENT = ("dataset", "reference")


@dataclass(frozen=True, slots=True)
class Explanation:
    """All that a reader may want to know of one cell. A part that does not apply is empty.

    Attributes:
        headline: The outcome or the verdict, such as "Better" or "Not comparable: tokenizer differs".
        finding: The value, and the difference if one may be shown.
        reason: What a verdict other than `comparable` rests on.
        method: What was tested, how, on how many examples, and the p-value.
        power: When inconclusive, what this n could detect and what would settle it.
    """

    headline: str
    finding: str
    reason: str = ""
    method: str = ""
    power: str = ""
    bridge: str = ""
    remedy: str = ""
    notes: tuple[str, ...] = ()

    def sentences(self) -> list[str]:
        """The parts that apply, in reading order, after the headline."""
        parts = self.finding, self.reason, self.method, self.power, self.bridge, self.remedy, *self.notes
        return [part for part in parts if part]


def explain(comparison: Comparison) -> Explanation:
    """Put a comparison into words."""
    return Explanation(
        headline=": ".join(filter(None, [status(comparison).capitalize(), cause(comparison)])),
        finding=_finding(comparison),
        reason=_reason_sentence(comparison.verdict, comparison.reasons),
        method=_method(comparison),
        power=_power(comparison),
        bridge=_bridge(comparison.bridge) if comparison.bridge else "",
        remedy=_remedy(comparison),
        notes=tuple(
            dict.fromkeys([*comparison.notes, *bridge_notes(comparison), *comparison.candidate.notes])
        ),
    )


def with_command(advice: str, command: str) -> str:
    """The command comes last and bare, so that it can be copied."""
    return f"{advice} To do so: {command}" if command else advice


def bridge_notes(comparison: Comparison) -> list[str]:
    """A bridge makes a claim too, so what else changed is named beside it."""
    return (
        [also_changed_note(comparison.also_changed)] if comparison.bridge and comparison.also_changed else []
    )


def explain_baseline(result: Result) -> Explanation:
    """Put the baseline's own result into words."""
    method = f"Interval: {result.method}." if result.method else ""
    return Explanation("Baseline", _measured(result), method=method, notes=result.notes)


def status(comparison: Comparison) -> str:
    """The outcome, or else the verdict, in a word or two."""
    return str(comparison.outcome or _STATUS[comparison.verdict])


def cause(comparison: Comparison) -> str:
    """What the verdict rests on, in a few words. Empty if it rests on no field."""
    if not comparison.reasons:
        return ""
    differ = "differs" if len(comparison.reasons) == 1 else "differ"
    unknown = "not known" if any(reason.doubt for reason in comparison.reasons) else "not recorded"
    verb = {Verdict.CONFOUNDED: "changed", Verdict.UNVERIFIED: unknown}.get(comparison.verdict, differ)
    return f"{field_names(comparison.reasons)} {verb}"


def also_changed(comparisons: Iterable[Comparison]) -> str:
    """The other settings that differ where a difference is shown, in a few words. Empty if there are none."""
    shown = (each for each in comparisons if each.delta is not None or each.bridge)
    names = listed(reason.field.removeprefix("model_args.") for each in shown for reason in each.also_changed)
    return names and f"{names} also changed"


def change(comparison: Comparison) -> str:
    """The delta with its interval. Empty where none may be shown."""
    return f"{format_delta(comparison)} {format_delta_interval(comparison)}".strip()


def _reason_sentence(verdict: Verdict, reasons: Sequence[Reason]) -> str:
    """Why a verdict is not `comparable`, with each field and both of its values."""
    neither = [reason for reason in reasons if reason.baseline is None and reason.value is None]
    neither = neither if len(neither) > 1 else []
    parts = [f"{field_names(neither)} are not recorded for either"] if neither else []
    told = "; ".join([*parts, *(str(abbreviated(reason)) for reason in reasons if reason not in neither)])
    return {
        Verdict.NO_BASELINE: "The baseline has no such result.",
        Verdict.INCOMPARABLE: f"Measured in different ways: {told}.",
        Verdict.CONFOUNDED: f"More than one thing changed at once: {told}.",
        Verdict.UNVERIFIED: f"Not known to be measured alike, so no claim is made: {told}.",
        Verdict.COMPARABLE: "",
    }[verdict]


def scope_legend(scopes: Collection[Scope | None]) -> str:
    """What the claims in one table are about."""
    if Scope.RECIPE not in scopes:
        return "Claims are about these checkpoints, and not about training them again."
    if Scope.CHECKPOINTS not in scopes:
        return "Claims are about the recipes, over their seeds."
    return "A claim is about the recipe where both sides have several seeds, and else about the checkpoints."


def candidate_facts(run: Run) -> list[str]:
    """What a row says beside its name: what sets it apart, its step, its runs, and what was left out."""
    step = run.last_step
    facts = [
        run.differs if run.differs not in run.name else "",
        f"step {step:,}" if step is not None and f"@{step}" not in run.label else "",
        counted(len(run.run_ids), "run")
        if run.members and f"({len(run.run_ids)} seeds)" not in run.name
        else "",
        run.status.lower() if run.status != "FINISHED" else "",
        f"cited from {run.cited}" if run.cited else "",
        *run.notes,
    ]
    return list(filter(None, facts))


def metric_heading(metric: Metric) -> str:
    """A metric's label, with an arrow that points the better way."""
    return metric.label + ARROWS[metric.direction]


def subject(result: Result) -> str:
    """Which result of a run this is, such as "Perplexity on stories"."""
    variant = f" ({result.variant})" if result.variant else ""
    return f"{result.definition.label}{variant} on {result.dataset}"


def _measured(result: Result) -> str:
    facts = ", ".join(filter(None, [format_n(result), result.caption]))
    return f"{subject(result)} is {_with_interval(result)} ({facts})."


def _with_interval(result: Result) -> str:
    return f"{format_value(result)} {format_interval(result)}".strip()


def _finding(comparison: Comparison) -> str:
    if comparison.delta is None or comparison.baseline is None:
        return _measured(comparison.candidate)
    return f"{subject(comparison.candidate)} is {_against(comparison, comparison.baseline)}."


def _against(comparison: Comparison, baseline: Result) -> str:
    relative = format_relative(comparison)
    sides = comparison.candidate, baseline
    wanted = delta_decimals(comparison)
    shared = min(decimals_near(side, wanted) for side in sides)
    after, before = (format_value(side, decimals_near(side, shared)) for side in sides)
    moved = change(comparison) + (f", or {relative}" if relative else "")
    return f"{after} against the baseline's {before}, a change of {moved}"


def _remedy(comparison: Comparison) -> str:
    remedy = comparison.remedy
    for reason in (*comparison.reasons, *comparison.changed):
        remedy = remedy.replace(f"({reason.baseline})", f"({abbreviated(reason).baseline})")
    return remedy


def _method(comparison: Comparison) -> str:
    if comparison.verdict is not Verdict.COMPARABLE:
        return ""
    facts = [comparison.method[:1].upper() + comparison.method[1:], format_n(comparison.candidate)]
    facts += filter(None, [comparison.candidate.caption])
    if comparison.p_value is not None:
        facts.append(format_p_value(comparison.p_value))
    if comparison.adjusted_p_value is not None:
        facts.append(f"and {format_p_value(comparison.adjusted_p_value)} after Holm's correction")
    tested = "".join(f" It tests the {_tested(abbreviated(reason))}." for reason in comparison.changed)
    scope = f" {_SCOPES[comparison.about]}" if comparison.about else ""
    return f"{', '.join(facts)}.{tested}{scope}"


def _tested(changed: Reason) -> str:
    return f"{changed.field}: {changed.baseline} → {changed.value}"


def _power(comparison: Comparison) -> str:
    if comparison.outcome is not Outcome.INCONCLUSIVE:
        return ""
    if comparison.delta and comparison.p_value is not None and comparison.p_value < SIGNIFICANCE:
        return "On its own this would be significant, but among this many tests it may be chance."
    if comparison.low == comparison.high:
        return "The two do not differ on these examples."
    reach = "This is too little data to be likely to detect any difference."
    if comparison.detectable is not None:
        size = format_size(comparison.detectable, comparison.candidate)
        reach = f"This much data would detect a difference of {size} with 80% power."
    if comparison.examples_needed is None:
        return reach
    return f"{reach} About {comparison.examples_needed:,} examples would settle one of the size seen."


def _bridge(bridge: Bridge) -> str:
    assert bridge.baseline is not None
    facts = [format_n(bridge.candidate)]
    if bridge.baseline.n != bridge.n and bridge.baseline.n is not None:
        facts[0] += f" against {bridge.baseline.n:,}"
    if bridge.p_value is not None:
        facts.append(format_p_value(bridge.p_value))
    unknown = f" {_reason_sentence(bridge.verdict, bridge.reasons)}" if bridge.reasons else ""
    found = f"{_against(bridge, bridge.baseline)}: {status(bridge)}"
    return f"Bridge, {bridge.label} ({', '.join(facts)}): {found}.{unknown}"


def signature(result: Result) -> str:
    """The metric and each protocol field that it depends on. A field that is not known is a question mark."""
    fields = (f"{name}:{_short(name, result.protocol.get(name))}" for name in protocol_fields(result))
    return " | ".join([result.metric, *fields])


def _short(name: str, setting: Setting | None) -> str:
    if setting is None:
        return "?"
    label, mark = setting.label, ""
    if len(label) > MAX_LABEL_LENGTH:
        label, mark = truncate(label, MAX_LABEL_LENGTH), digest(label)
    if name in _KNOWN_BY_CONTENT and setting.fingerprints:
        mark = next(iter(setting.by_scheme.values()), mark)
    return (
        label
        + (f" #{mark[-6:]}" if mark else "")
        + (" (declared)" if setting.declared else "?" * bool(setting.doubt))
    )
