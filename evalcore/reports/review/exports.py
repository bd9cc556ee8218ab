"""A review for a program, and for a pull request or a chat."""

import msgspec

from evalcore.analysis.standing import Standing
from evalcore.reports.formats.md import code, escape, pipe_table
from evalcore.reports.records import Record, dump_document
from evalcore.reports.review.report import Remark, ReviewReport, Score
from evalcore.reports.standings import standing_name
from evalcore.reports.table.layout import Cell
from evalcore.run import first_run

# GitHub refuses a comment of more than 65,536 characters.
MAX_MARKDOWN_LENGTH = 60_000
MAX_ROWS, MAX_ALERTS, MAX_CHANGES = 25, 12, 6


def review_as_json(report: ReviewReport) -> str:
    """Every candidate, best first. One that was frozen before there were standings has none."""
    layout, card = report.layout, report.scorecard
    own, *rows = layout.cells if layout else [[]]
    scores: list[Score | None] = [*card.scores] if card else [None] * len(rows)
    headings = layout.runs[1:] if layout else []
    document = {
        "experiment": report.experiment,
        "period": report.week,
        "frozen": report.frozen or None,
        "summary": report.summary,
        "baseline": report.baseline and first_run(report.baseline),
        "baseline_reference": report.baseline,
        "baseline_name": layout.runs[0].title if layout else None,
        "baseline_runs": card.baseline_runs if card else _run_ids(own),
        "baseline_results": [cell.record for cell in own if cell],
        "criteria": [
            {**each.key._asdict(), "should_improve": each.is_goal, "role": each.role}
            for each in card.criteria
        ]
        if card
        else [],
        "candidates": [
            {"name": heading.title, "reference": heading.reference} | _candidate(score, cells)
            for heading, score, cells in zip(headings, scores, rows, strict=True)
        ],
        "alerts": msgspec.to_builtins(report.alerts),
        "notes": msgspec.to_builtins(report.remarks),
        "promotions": msgspec.to_builtins(report.promotions),
    }
    return dump_document(document) + "\n"


def _run_ids(cells: list[Cell | None]) -> list[str]:
    return list(dict.fromkeys(cell.record["run_id"] for cell in cells if cell))


def _candidate(score: Score | None, cells: list[Cell | None]) -> Record:
    margins = {each.key: each.margin for each in score.results} if score else {}
    records = [
        cell.record
        | {
            "column": cell.key._asdict(),
            "required": cell.key in margins,
            "margin": margins.get(cell.key),
            "moved": msgspec.to_builtins(score and score.moved(cell.key)),
        }
        for cell in cells
        if cell
    ]
    if score is None:
        return {"model": None, "step": None, "runs": _run_ids(cells), "standing": None, "cells": records}
    kept = "name model step runs standing needs_confirmation family_size reason next_step command"
    return {name: getattr(score, name) for name in kept.split()} | {"cells": records}


def review_as_markdown(report: ReviewReport) -> str:
    """The sentence, the scorecard, and what to know before trusting them."""
    alerts = [f"- **{alert.kind.capitalize()}.** {escape(alert.text)}" for alert in report.alerts]
    basis = report.basis + [f"Frozen on {report.frozen}."] * bool(report.frozen)
    blocks = [
        f"### {escape(report.title)}",
        f"**{escape(report.summary)}**",
        *(_scorecard(report) if report.scorecard else _findings(report)),
        "\n".join(_capped(alerts, MAX_ALERTS)),
        *(f"> {_remark(remark)}" for remark in report.remarks),
        f"<sub>{escape(' '.join(basis))}</sub>" * bool(basis),
    ]
    text = "\n\n".join(filter(None, blocks))
    if len(text) > MAX_MARKDOWN_LENGTH:
        text = text[:MAX_MARKDOWN_LENGTH].rpartition("\n")[0] + "\n\nThe rest is in the HTML and the JSON."
    return text + "\n"


def _capped(lines: list[str], most: int) -> list[str]:
    return [*lines[:most], f"- And {len(lines) - most:,} more."] if len(lines) > most else lines


def _scorecard(report: ReviewReport) -> list[str]:
    columns, lines = report.score_columns(), report.score_lines()
    header = [
        f"{escape(heading.title)}<br><sub>{escape(' · '.join(filter(None, [key.dataset, role])))}</sub>"
        for key, heading, role in columns
    ]
    rows = [
        [
            escape(heading.title),
            _standing(score) if score else "baseline",
            *(_cell(cell, score) for cell in cells),
            _why(score) if score else "",
        ]
        for heading, score, cells in lines[: MAX_ROWS + 1]
    ]
    changes = [
        f"- **{escape(heading.title)}**, {escape(moved.subject)}: {escape(moved.summary)}"
        for heading, score, _ in lines[1:4]
        for moved in (score.changes if score else ())
    ]
    left_out = len(lines) - len(rows)
    return [
        pipe_table(["Candidate", "Standing", *header, "Why, and what would settle it"], rows),
        f"The last {left_out:,} are not shown; `--format json` has all." * bool(left_out),
        "\n".join(changes[:MAX_CHANGES]),
    ]


def _why(score: Score) -> str:
    # A bar would end the table's cell, even in code.
    command = f" {code(score.command)}" if score.command and "|" not in score.command else ""
    return escape(f"{score.reason} {score.next_step}".strip()) + command


def _standing(score: Score) -> str:
    name = standing_name(score.standing)
    return (
        f"**{name}**" + ", to be confirmed" * score.needs_confirmation
        if score.standing is Standing.AHEAD
        else name
    )


def _cell(cell: Cell | None, score: Score | None) -> str:
    if cell is None:
        return "not measured"
    if score is None:
        return cell.value
    if cell.cause:
        return f"*{cell.value}*<br>*{escape(cell.cause)}*"
    scored = score.result(cell.key)
    change = f"Δ {cell.change}" if cell.delta else ""
    status = "" if scored and not scored.is_judged else cell.status
    return "<br>".join(filter(None, [cell.value, change, status, escape(scored.remark) if scored else ""]))


def _findings(report: ReviewReport) -> list[str]:
    return [
        "\n".join(
            [
                f"**{escape(run.heading.title)}**\n",
                *(
                    f"- {group.status}: {escape(each.sentence)}"
                    for group in run.groups
                    for each in group.findings
                ),
            ]
        )
        for run in report.runs
    ]


def _remark(remark: Remark) -> str:
    decision = f"**{escape(remark.decision)}**" if remark.decision else ""
    about = f"{'' if remark.is_promotion else 'on '}“{escape(remark.about)}”"
    head = " ".join(filter(None, [decision, about * bool(remark.about)]))
    text = escape(" ".join(remark.text.split()))
    return f"{': '.join(filter(None, [head, text]))} ({escape(remark.byline)})"
