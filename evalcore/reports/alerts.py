"""What a review says first, in sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from evalcore.comparison.review import Gap, ProtocolChange, Reuse, Review
from evalcore.comparison.verdicts import field_names
from evalcore.phrases import counted, listed
from evalcore.reports.review import Alert, AlertKind
from evalcore.reports.wording import abridged, subject
from evalcore.run import Run


def alerts(review: Review, runs: Sequence[Run]) -> list[Alert]:
    """Protocol changes, missing evals, runs that failed or cannot be read, and overused test splits."""
    found = [Alert(AlertKind.PROTOCOL, _protocol_change(change)) for change in review.protocol_changes]
    found += [Alert(AlertKind.MISSING, _gap(gap)) for gap in review.gaps]
    found += [Alert(AlertKind.FAILED, _failure(run)) for run in review.failed]
    if review.unfinished:
        found.append(Alert(AlertKind.UNFINISHED, f"More results may come from {_names(review.unfinished)}."))
    found += [Alert(AlertKind.UNREADABLE, f"{_names([run])}: {why}") for run in runs for why in run.problems]
    return found + [Alert(AlertKind.REUSE, text) for text in _reuse(review.reuse)]


def _names(runs: Sequence[Run]) -> str:
    return listed(f"“{run.label}”" for run in runs)


def _protocol_change(change: ProtocolChange) -> str:
    reason = abridged(change.reason)
    return (
        f"In {_names(change.runs)} the {field_names([reason])} is “{reason.value}”, and the baseline's is "
        f"“{reason.baseline}”. So {counted(len(change.results), 'result')} on "
        f"{listed(result.dataset for result in change.results)} cannot be compared."
    )


def _gap(gap: Gap) -> str:
    lack = "lacks" if len({run.label for run in gap.runs}) == 1 else "lack"
    if len(datasets := {result.dataset for result in gap.missing}) == 1:
        missing = f" on {datasets.pop()}: {listed(result.definition.label for result in gap.missing)}"
    else:
        missing = f": {listed(map(subject, gap.missing))}"
    return f"{_names(gap.runs)} {lack} {len(gap.missing):,} of the baseline's results{missing}."


def _failure(run: Run) -> str:
    ending = "was killed" if run.status == "KILLED" else "failed"
    if not run.results:
        return f"{_names([run])} {ending} before it logged a result."
    return f"{_names([run])} {ending} after it logged {counted(len(run.shown()), 'result')}, shown below."


def _reuse(reuse: Sequence[Reuse]) -> Iterator[str]:
    alike: dict[tuple[int, bool], list[str]] = {}
    for dataset, candidates, is_test in reuse:
        alike.setdefault((candidates, is_test), []).append(dataset)
    for (candidates, is_test), datasets in alike.items():
        where = f"the test split of {listed(datasets)}" if is_test else listed(datasets)
        advice = "" if is_test else " If the data is meant for choosing, log it with the split “selection”."
        yield (
            f"{candidates:,} candidates have been tried on {where}. The best of so many owes part of its "
            f"lead to luck, so confirm it on fresh examples.{advice}"
        )
