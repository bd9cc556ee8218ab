"""Which examples caused a difference."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Flags, Floats, Integers
from evalcore.comparison.compare import Comparison, compare
from evalcore.comparison.pairing import Pairer
from evalcore.comparison.verdicts import BridgeKind
from evalcore.errors import EvalcoreError
from evalcore.evidence import IDENTITY_COLUMNS, TESTED_COLUMNS, has_sums
from evalcore.metrics.scores.suite import is_suite
from evalcore.result import Direction, Estimator, Result
from evalcore.stats.prediction_powered import CORRECTION
from evalcore.stats.resampling import RESAMPLES

if TYPE_CHECKING:
    import pandas as pd

#: What orders the examples. Their tokens, which are most of the evidence, are read for one page at a time.
SCORE_COLUMNS = (*TESTED_COLUMNS, "slice", "input")
# An input may be a whole document, and only a search needs them all.
_LISTED_COLUMNS = (*TESTED_COLUMNS, "slice", "scores", "expected", "predicted", "outputs")


class Change(StrEnum):
    """What became of one example, in the order in which they are listed."""

    WORSE = "worse"
    BETTER = "better"
    LOWER = "lower"
    HIGHER = "higher"
    CHANGED = "changed"  # another output, where no example has a score of its own
    UNSCORED = "unscored"  # both have the example, and one or both have no score for it
    UNMATCHED = "unmatched"
    SAME = "same"


@dataclass(frozen=True, slots=True)
class ExampleChanges:
    """Every example of two results, worst first.

    Attributes:
        frame: A row an example: `id`, `change`, its value for the `baseline` and the `candidate`, their
            `delta`, its `input` and `slice` if read, and its `baseline_row` and `candidate_row` in the
            evidence below, which are -1 where that side lacks it.
        baseline, candidate: The columns of the evidence that the list is made from.
        basis: The comparison that the values come from. For a grey one this may be its bridge.
    """

    frame: pd.DataFrame
    baseline: pa.Table
    candidate: pa.Table
    basis: Comparison

    def mentions(self, text: str) -> Flags:
        """Which rows of `frame` have this text, in any case, in their id, input, answer or outputs."""
        return (
            _mentions(self.baseline, self.basis.baseline, text)[self.frame["baseline_row"]]
            | _mentions(self.candidate, self.basis.candidate, text)[self.frame["candidate_row"]]
        )


def example_changes(comparison: Comparison, columns: Sequence[str] = _LISTED_COLUMNS) -> ExampleChanges:
    """List the examples that got worse, got better or are unmatched, by how much each moved the result.

    Those that have scores of their own go by how far the score moved.

    Args:
        columns: What to read of the evidence.

    Raises:
        EvalcoreError: If the examples cannot be set side by side. The message says why.
    """
    import pandas as pd

    basis = _basis(comparison)
    is_whole_set = basis.candidate.definition.estimator is Estimator.WHOLE_SET
    if is_suite(basis.candidate):
        raise EvalcoreError("This is the average of a suite. Its members have the examples.")
    if is_whole_set and not _shows_examples(basis.candidate):
        raise EvalcoreError("This metric describes a whole set, so no single example causes its difference.")
    pairing = Pairer(*_with_evidence(basis)).load(columns)
    if pairing is None:
        raise EvalcoreError("These examples have neither ids nor content, so they cannot be matched.")
    tables = pairing.baseline, pairing.candidate
    has_scores = all(map(_has_scores, tables))
    has_values = has_scores or (has_sums(*tables) and not is_whole_set)
    if not (has_values or (is_whole_set and all("outputs" in table.column_names for table in tables))):
        raise EvalcoreError("These examples were logged without a score for each.")
    alone = [
        np.setdiff1d(np.arange(len(table)), rows)
        for table, rows in zip(tables, (pairing.baseline_rows, pairing.candidate_rows), strict=True)
    ]
    first = np.concatenate([pairing.baseline_rows, alone[0], np.full(len(alone[1]), -1)])
    second = np.concatenate([pairing.candidate_rows, np.full(len(alone[0]), -1), alone[1]])
    before = after = np.full(len(first), np.nan)
    if has_values:
        before, after = _values(tables[0], first), _values(tables[1], second)
    with np.errstate(all="ignore"):
        weights = 1.0 if has_scores or not has_values else _numbers(tables[1], "weight", second)
        moved = np.where(np.isclose(after, before, rtol=1e-9, atol=0), 0, (after - before) * weights)
        if basis.candidate.definition.estimator is Estimator.EXP_RATIO and not has_scores:
            before, after = np.exp(before), np.exp(after)
        values = {"baseline": before, "candidate": after, "delta": after - before}
    kinds = _kinds(moved, basis.direction) if has_values else _kinds_of_outputs(tables, first, second)
    kinds[(first < 0) | (second < 0)] = list(Change).index(Change.UNMATCHED)
    named_by = next(
        name for name in IDENTITY_COLUMNS[::-1] if all(name in table.column_names for table in tables)
    )
    texts = {
        name: _texts(tables, column, first, second)
        for name, column in {"id": named_by, "input": "input", "slice": "slice"}.items()
    }
    changes = np.array([change.value for change in Change])[kinds]
    frame = pd.DataFrame(
        {"change": changes, **values, **texts, "baseline_row": first, "candidate_row": second}
    )
    order = np.lexsort((-np.abs(np.nan_to_num(moved)), kinds))
    return ExampleChanges(frame.iloc[order].reset_index(drop=True), *tables, basis)


def examples_alone(result: Result) -> ExampleChanges:
    """One result's examples, worst first, with no baseline to set them beside."""
    import pandas as pd

    table = result.evidence.table(_LISTED_COLUMNS) if result.evidence else pa.table({})
    if not len(table):
        raise EvalcoreError("This result was logged without examples.")
    rows, absent = np.arange(len(table)), np.full(len(table), -1)
    values = np.full(len(table), np.nan)
    # The sums of a corpus score or a corrected mean give its error, and are no example's own value.
    is_own = RESAMPLES not in result.details and CORRECTION not in result.details
    if _has_scores(table) or (has_sums(table) and is_own):
        values = _values(table, rows)
        if result.definition.estimator is Estimator.EXP_RATIO and not _has_scores(table):
            with np.errstate(over="ignore"):
                values = np.exp(values)
    texts = {name: _texts((table, table), name, absent, rows) for name in ("id", "input", "slice")}
    sides = {"baseline": np.nan, "candidate": values, "baseline_row": absent, "candidate_row": rows}
    frame = pd.DataFrame({"change": Change.UNMATCHED.value, "delta": np.nan, **sides, **texts})
    lowest_first = result.definition.direction is Direction.HIGHER
    frame = frame.sort_values("candidate", ascending=lowest_first, kind="stable", ignore_index=True)
    return ExampleChanges(frame, table.slice(0, 0), table, compare(None, result))


def _mentions(table: pa.Table, result: Result | None, text: str) -> Flags:
    """It ends with a False, for the row -1."""
    found, start = np.append(_has_text(table, text), False), 0
    for inputs in result.evidence.batches(["input"]) if result and result.evidence else ():
        found[start : start + len(inputs)] |= _has_text(inputs, text)
        start += len(inputs)
    return found


def _has_text(table: pa.Table, text: str) -> Flags:
    found = np.zeros(len(table), bool)
    for name in {"id", "input", "expected", "predicted", "outputs"} & set(table.column_names):
        values, rows = table[name].combine_chunks(), np.arange(len(table))
        if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            values, rows = values.flatten(), values.value_parent_indices().to_numpy()
        matches = pc.match_substring(values.cast(pa.large_string()), text, ignore_case=True)
        found[rows[matches.fill_null(False).to_numpy(zero_copy_only=False)]] = True
    return found


def _basis(comparison: Comparison) -> Comparison:
    if not comparison.verdict.is_grey:
        return comparison
    if comparison.bridge is None:
        raise EvalcoreError(
            f"These results cannot be compared, so nor can their examples. {comparison.remedy}"
        )
    # On shared examples the originals say the same as the bridge, and also have those that are unmatched.
    return comparison if comparison.bridge.kind is BridgeKind.SHARED_EXAMPLES else comparison.bridge


def _with_evidence(comparison: Comparison) -> tuple[Result, Result]:
    baseline, candidate = comparison.baseline, comparison.candidate
    if baseline is None:
        raise EvalcoreError(
            "The baseline has no such result, so there is nothing to set the examples beside."
        )
    for name, result in (("The baseline", baseline), ("This run", candidate)):
        if result.evidence is None:
            raise EvalcoreError(f"{name} was logged without its examples.")
    return baseline, candidate


def _kinds(moved: Floats, direction: Direction) -> Integers:
    up, down = {
        Direction.HIGHER: (Change.BETTER, Change.WORSE),
        Direction.LOWER: (Change.WORSE, Change.BETTER),
        Direction.NONE: (Change.HIGHER, Change.LOWER),
    }[direction]
    places = [list(Change).index(change) for change in (up, down, Change.SAME, Change.UNSCORED)]
    return np.select([moved > 0, moved < 0, moved == 0], places[:3], places[3])


def _kinds_of_outputs(tables: tuple[pa.Table, pa.Table], first: Integers, second: Integers) -> Integers:
    before, after = (
        table["outputs"].take(pa.array(rows, mask=rows < 0)).to_pylist()
        for table, rows in zip(tables, (first, second), strict=True)
    )
    same, changed = map(list(Change).index, (Change.SAME, Change.CHANGED))
    return np.where(list(map(operator.eq, before, after)), same, changed)


def _shows_examples(result: Result) -> bool:
    """Whether a metric of the whole set has scores or outputs, and not only each example's pull on it."""
    table = result.evidence.table(["scores", "outputs", "total"]) if result.evidence else pa.table({})
    has_outputs = "outputs" in table.column_names
    return _has_scores(table) or (has_outputs and (table.num_columns == 1 or RESAMPLES in result.details))


def _has_scores(table: pa.Table) -> bool:
    kind = table.schema.field("scores").type if "scores" in table.column_names else pa.null()
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return bool(is_list and (pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)))


def _values(table: pa.Table, rows: Integers) -> Floats:
    """Each example's mean score, or else its ratio of sums. NaN where it has none, and for the row -1."""
    if _has_scores(table):
        lists = table["scores"].combine_chunks()
        scores = lists.flatten().cast(pa.float64()).to_numpy(zero_copy_only=False)
        known = ~np.isnan(scores)
        owners = lists.value_parent_indices().to_numpy()[known]
        totals, weights = (np.bincount(owners, each, len(table)) for each in (scores[known], None))
        table = pa.table({"total": totals, "weight": weights})
    with np.errstate(all="ignore"):
        return _numbers(table, "total", rows) / _numbers(table, "weight", rows)


def _numbers(table: pa.Table, column: str, rows: Integers) -> Floats:
    return np.append(np.asarray(table[column].to_numpy(), dtype=np.float64), np.nan)[rows]


def _texts(
    tables: tuple[pa.Table, pa.Table], column: str, first: Integers, second: Integers
) -> list[str | None]:
    """The candidate's text for each example, or else the baseline's."""
    sides = [
        table[column].take(pa.array(rows, mask=rows < 0)).to_pylist()
        if column in table.column_names
        else [None] * len(rows)
        for table, rows in zip(tables, (first, second), strict=True)
    ]
    return [before if after is None else after for before, after in zip(*sides, strict=True)]
