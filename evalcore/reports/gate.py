"""A gate's findings, for a pull request and for a program."""

from collections import Counter

from evalcore._util.text import counted, listed
from evalcore.analysis.gate import Check, Decision, Gate
from evalcore.comparison.verdicts import Outcome
from evalcore.reports.formats.md import escape, pipe_table
from evalcore.reports.numbers import format_n, format_p_value, format_value
from evalcore.reports.records import comparison_record, dump_document
from evalcore.reports.wording import candidate_facts, cause, change, explain, scope_legend, status, subject
from evalcore.result import Direction

EXIT_CODES = {Decision.PASSED: 0, Decision.REGRESSED: 1, Decision.UNDECIDED: 3}

_MARKS = {Decision.REGRESSED: "❌", Decision.UNDECIDED: "⚠️", Decision.PASSED: "✅"}
_HEADLINES = {
    Decision.REGRESSED: "Gate failed",
    Decision.UNDECIDED: "Gate could not decide",
    Decision.PASSED: "Gate passed",
}
# GitHub refuses a comment of more than 65,536 characters.
MAX_ROWS = 60


def gate_as_markdown(gate: Gate) -> str:
    """The decision, then each required result with those that stop the gate first, then the reasons."""
    checks = sorted(gate.checks, key=lambda check: list(_MARKS).index(check.decision))
    shown, several = checks[:MAX_ROWS], len(gate.candidates) > 1
    header = [
        "",
        *["Run"] * several,
        "Result",
        "Baseline",
        "Candidate",
        "Δ [95% interval]",
        "Tolerance",
        "Finding",
    ]
    rows = [[_MARKS[check.decision], *[escape(check.run.label)] * several, *_cells(check)] for check in shown]
    names = listed(f"**{escape(run.label)}**" for run in gate.candidates)
    scopes = {check.comparison.about for check in gate.checks if check.comparison}
    made_of = [
        f"{run.label}: {'; '.join(facts)}."
        for run in (gate.baseline, *gate.candidates)
        if (facts := candidate_facts(run)) and (run.members or run.differs or run.notes)
    ]
    blocks = [
        f"### {_MARKS[gate.decision]} {_HEADLINES[gate.decision]}",
        f"{names} against the baseline **{escape(gate.baseline.label)}**. {_tally(gate)}",
        "\n".join(f"- {escape(obstacle)}" for obstacle in (*gate.obstacles, *made_of)),
        pipe_table(header, rows) if rows else "",
        f"The last {len(checks) - len(shown):,} are not shown; `--format json` has all." * (checks != shown),
        "\n".join(_remarks(shown, several)),
        f"<sub>A result regresses when it is worse at the 5% level, after Holm's correction over "
        f"{counted(gate.family_size, 'test')}, and by more than its tolerance. The p-values are "
        f"adjusted, and the intervals are not. {scope_legend(scopes)}</sub>",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def gate_as_json(gate: Gate) -> str:
    """The decision and every check, each with the cell that `compare` would give."""
    checks = [
        {
            "run_id": check.run.run_id,
            "run": check.run.label,
            "runs": check.run.run_ids,
            **check.baseline.key._asdict(),
            "decision": check.decision,
            "tolerance": check.tolerance.allowed(check.baseline),
            "cell": comparison_record(check.comparison) if check.comparison else None,
        }
        for check in gate.checks
    ]
    document = {
        "decision": gate.decision,
        "exit_code": EXIT_CODES[gate.decision],
        "baseline": gate.baseline.reference,
        "family_size": gate.family_size,
        "obstacles": gate.obstacles,
        "checks": checks,
    }
    return dump_document(document) + "\n"


def _tally(gate: Gate) -> str:
    counts = Counter(check.decision for check in gate.checks)
    verbs = {
        Decision.REGRESSED: "regressed",
        Decision.UNDECIDED: "could not be judged",
        Decision.PASSED: "passed",
    }
    parts = [f"{counts[decision]:,} {verb}" for decision, verb in verbs.items() if counts[decision]]
    return f"Of {counted(len(gate.checks), 'required result')}, {listed(parts)}." if parts else ""


def _cells(check: Check) -> list[str]:
    found, before = check.comparison, f"{format_value(check.baseline)} ({format_n(check.baseline)})"
    if found is None:
        return [escape(subject(check.baseline)), before, "", "", _tolerance(check), "missing"]
    after = f"{format_value(found.candidate)} ({format_n(found.candidate)})"
    return [
        escape(subject(check.baseline)),
        before,
        after,
        change(found),
        _tolerance(check),
        escape(_finding(check)),
    ]


def _tolerance(check: Check) -> str:
    amount = check.tolerance.amount
    if check.tolerance.relative:
        return f"{100 * amount:g}%"
    return f"{100 * amount:g} pp" if amount and check.baseline.definition.share else f"{amount:g}"


def _finding(check: Check) -> str:
    found = check.comparison
    assert found is not None
    if check.decision is Decision.UNDECIDED and check.lost_evidence:
        return "examples cannot be read"
    words = ": ".join(filter(None, [status(found), cause(found)]))
    if check.decision is Decision.PASSED and found.direction is Direction.NONE:
        return f"{words}; no direction, so not judged"
    if check.decision is Decision.PASSED and found.outcome is Outcome.WORSE:
        words += ", within tolerance"
    return words if found.adjusted_p_value is None else f"{words} ({format_p_value(found.adjusted_p_value)})"


def _remarks(checks: list[Check], several: bool) -> list[str]:
    """Why a result could not be judged, and what a finding rests on. Each is said once."""
    about: dict[str, list[str]] = {}
    for check in checks:
        if remark := _remark(check):
            about.setdefault(remark, []).append(f"{check.run.label}: " * several + subject(check.baseline))
    return [f"- **{escape(listed(subjects))}**. {escape(remark)}" for remark, subjects in about.items()]


def _remark(check: Check) -> str:
    if (found := check.comparison) is None:
        return "The baseline has this result, and the candidate does not."
    said = explain(found)
    if check.decision is Decision.UNDECIDED:
        return check.lost_evidence or " ".join(
            filter(None, [said.reason or said.method, said.bridge, said.remedy])
        )
    if check.is_tested and found.outcome is Outcome.INCONCLUSIVE and check.exceeds(found.delta):
        return " ".join(
            ["It looks worse by more than the tolerance, but that may be chance.", said.power, *found.notes]
        )
    step = found.candidate.step
    stale = (
        [f"It was measured at step {step:,}, and not at the last."]
        if step not in (None, check.run.last_step)
        else []
    )
    return " ".join([*stale, *found.notes, *found.candidate.details.get("merged", ())])
