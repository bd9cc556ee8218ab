"""A gate's findings, for a pull request and for a program."""

from collections import Counter

from evalcore._util.text import counted, listed
from evalcore.analysis.gate import Decision, Gate, GateCheck
from evalcore.analysis.standing import MarginState
from evalcore.comparison.verdicts import Outcome
from evalcore.reports.formats.md import code, escape, pipe_table
from evalcore.reports.numbers import format_delta, format_n, format_p_value, format_value
from evalcore.reports.records import comparison_record, dump_document
from evalcore.reports.remedies import settling_command
from evalcore.reports.standings import (
    EVERY_SEED_IS_WORSE,
    candidate_record,
    doubt_remedy,
    earlier_step,
    format_amount,
    format_doubt,
    format_margin,
    format_need,
    largest_loss,
    margin_fault,
    margin_record,
    relative_loss,
    standing_name,
)
from evalcore.reports.wording import (
    COMMANDS_HEADING,
    also_changed,
    bridge_notes,
    candidate_facts,
    cause,
    change,
    explain,
    scope_legend,
    status,
    subject,
)
from evalcore.result import Direction

EXIT_CODES = {Decision.PASSED: 0, Decision.REGRESSED: 1, Decision.UNDECIDED: 3}

_MARKS = {Decision.REGRESSED: "❌", Decision.UNDECIDED: "⚠️", Decision.PASSED: "✅"}
_HEADLINES = {
    Decision.REGRESSED: "Gate failed",
    Decision.UNDECIDED: "Gate could not decide",
    Decision.PASSED: "Gate passed",
}
_MARGINS = {
    MarginState.HOLDS: "shown to be within the margin",
    MarginState.FAILS: "shown to be beyond the margin",
    MarginState.OPEN: "not shown to be within the margin",
}
# GitHub refuses a comment of more than 65,536 characters.
MAX_ROWS = 60


def gate_as_markdown(gate: Gate) -> str:
    """The decision, then each required result with those that stop the gate first, then the reasons."""
    checks = sorted(gate.checks, key=lambda check: list(_MARKS).index(check.decision))
    shown, several = checks[:MAX_ROWS], len(gate.candidates) > 1
    directed = (each.check for each in checks if each.check.has_direction)
    kinds = {"Tolerance" if check.margin is None else "Margin" for check in directed}
    allowed = kinds.copy().pop() if len(kinds) == 1 else "Loss allowed"
    header = [
        "",
        *["Run"] * several,
        "Result",
        "Baseline",
        "Candidate",
        "Δ [95% interval]",
        allowed,
        "Finding",
    ]
    rows = [[_MARKS[check.decision], *[escape(check.run.label)] * several, *_cells(check)] for check in shown]
    names = listed(
        f"**{escape(each.run.label)}** ({standing_name(each.standing)})" for each in gate.candidates
    )
    scopes = {each.check.comparison.about for each in checks if each.check.comparison}
    made_of = [
        f"{run.label}: {'; '.join(facts)}."
        for run in (gate.baseline, *(each.run for each in gate.candidates))
        if (facts := candidate_facts(run)) and (run.members or run.differs or run.notes or run.has_failed)
    ]
    rules = [
        "A result regresses when it is worse, and by more than its tolerance." * ("Tolerance" in kinds),
        "A margin holds when the interval excludes a greater loss, and fails when the result is worse "
        "and its whole interval lies beyond the margin." * ("Margin" in kinds),
        f"“Worse” is at the 5% level, after Holm's correction over {counted(gate.family_size, 'test')}"
        f"{' at most, as each candidate has its own' * several}.",
        "The p-values are adjusted, and the intervals are not.",
        scope_legend(scopes),
    ]
    commands = [settling_command(gate.baseline, each) for each in gate.candidates]
    blocks = [
        f"### {_MARKS[gate.decision]} {_HEADLINES[gate.decision]}",
        f"{names} against the baseline **{escape(gate.baseline.label)}**. {_tally(gate)}",
        escape(_blind_spot(gate)),
        escape(_unjudged(gate)),
        "\n".join(f"- {escape(obstacle)}" for obstacle in (*gate.obstacles, *made_of)),
        pipe_table(header, rows) if rows else "",
        f"The last {len(checks) - len(shown):,} are not shown; `--format json` has all." * (checks != shown),
        "\n".join(_remarks(shown, several)),
        *(f"{COMMANDS_HEADING}: {code(command)}" for command in commands if command),
        f"<sub>{' '.join(filter(None, rules))}</sub>",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def gate_as_json(gate: Gate) -> str:
    """The decision and every check, each with the cell that `compare` would give."""
    checks = [
        {
            "run_id": each.run.run_id,
            "run": each.run.label,
            "runs": each.run.run_ids,
            **each.check.key._asdict(),
            "decision": each.decision,
            "tolerance": each.tolerance.allowed(each.check.baseline),
            "margin": margin_record(each.check),
            "largest_loss": each.largest_loss,
            "cell": comparison_record(each.check.comparison) if each.check.comparison else None,
        }
        for each in gate.checks
    ]
    document = {
        "decision": gate.decision,
        "exit_code": EXIT_CODES[gate.decision],
        "baseline": gate.baseline.reference,
        "family_size": gate.family_size,
        "obstacles": gate.obstacles,
        "candidates": list(map(candidate_record, gate.candidates)),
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


def _blind_spot(gate: Gate) -> str:
    """How large a loss a pass by tolerance could have missed."""
    doubtful = [each.check for each in gate.checks if each.may_hide_a_loss]
    if not doubtful or gate.decision is not Decision.PASSED:
        return ""
    worst = max(doubtful, key=relative_loss)
    return (
        f"That does not show “no worse”: this gate could have missed a loss of up to {largest_loss(worst)} "
        f"in {subject(worst.baseline)}. To rule one out, give --no-worse-than."
    )


def _unjudged(gate: Gate) -> str:
    moves = (cell for each in gate.candidates for cell in each.undirected_moves)
    told = listed(f"{subject(cell.candidate)} ({format_delta(cell)})" for cell in moves)
    advice = "Give one with --lower-is-better or --higher-is-better."
    return told and f"Changed, but not judged for want of a direction: {told}. {advice}"


def _cells(gated: GateCheck) -> list[str]:
    check, found = gated.check, gated.check.comparison
    named = [escape(subject(check.baseline)), f"{format_value(check.baseline)} ({format_n(check.baseline)})"]
    allowed = (
        format_margin(check.margin, check.baseline)
        if check.margin
        else format_amount(gated.tolerance, check.baseline)
    )
    allowed *= check.has_direction
    if found is None:
        return [*named, "", "", allowed, "missing"]
    after = f"{format_value(found.candidate)} ({format_n(found.candidate)})"
    return [
        *named,
        after,
        change(found),
        allowed,
        escape("; ".join(filter(None, [_finding(gated), also_changed([found])]))),
    ]


def _finding(gated: GateCheck) -> str:
    check, found = gated.check, gated.check.comparison
    assert found is not None
    if check.doubt:
        return f"not judged, as it {format_doubt(check.doubt)}"
    if gated.decision is Decision.UNDECIDED and check.lost_evidence:
        return "examples cannot be read"
    words = ": ".join(filter(None, [status(found), cause(found)]))
    if gated.decision is Decision.PASSED and found.direction is Direction.NONE:
        return f"{words}; no direction, so not judged"
    if found.adjusted_p_value is None:
        return words
    words = (
        "every seed is worse"
        if check.is_loss_of_checkpoints
        else f"{words} ({format_p_value(found.adjusted_p_value)})"
    )
    if state := check.margin_state:
        return f"{words}; {_MARGINS[state]}"
    if gated.decision is Decision.PASSED and check.is_loss:
        words += ", within tolerance"
    return f"{words}; a loss of up to {largest_loss(check)} is possible" if gated.may_hide_a_loss else words


def _remarks(checks: list[GateCheck], several: bool) -> list[str]:
    """Why a result could not be judged, and what a finding rests on. Each is said once."""
    about: dict[str, list[str]] = {}
    for each in checks:
        found = each.check.comparison
        notes = [*found.notes, *bridge_notes(found)] if found else []
        remark = _remark(each)
        if remark := " ".join([remark, *(note for note in notes if note not in remark)]).strip():
            about.setdefault(remark, []).append(
                f"{each.run.label}: " * several + subject(each.check.baseline)
            )
    return [f"- **{escape(listed(subjects))}**. {escape(remark)}" for remark, subjects in about.items()]


def _remark(gated: GateCheck) -> str:
    check = gated.check
    if (found := check.comparison) is None:
        return "The baseline has this result, and the candidate does not."
    if check.doubt:
        return doubt_remedy(check.doubt, "it")
    said = explain(found)
    if gated.decision is Decision.UNDECIDED and check.is_lacking:
        return check.lost_evidence or " ".join(
            filter(None, [said.reason or said.method, said.bridge, said.remedy])
        )
    if gated.decision is Decision.UNDECIDED:
        need = check.need(of_margin=True)
        advice = margin_fault(check) or (need and f"{format_need(need).capitalize()} would settle it.")
        doubt = f"A loss of up to {largest_loss(check)} is not ruled out."
        return " ".join(filter(None, [doubt, advice, *found.notes]))
    if check.is_loss_of_checkpoints:
        return EVERY_SEED_IS_WORSE
    is_doubtful = gated.may_hide_a_loss and found.outcome is Outcome.INCONCLUSIVE
    if is_doubtful and check.exceeds(check.loss.estimate, gated.tolerance):
        return " ".join(
            ["It looks worse by more than the tolerance, but that may be chance.", said.power, *found.notes]
        )
    stale = [f"It is {step}, and not the last."] if (step := earlier_step(check, gated.run)) else []
    return " ".join([*stale, *found.notes, *found.candidate.details.get("merged", ())])
