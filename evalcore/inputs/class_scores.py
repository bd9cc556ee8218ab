"""A classifier's saved predictions: a table with a column a class, or an .npz file."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.inputs.arrays import is_array_file, read_arrays
from evalcore.inputs.tables.reading import read_table
from evalcore.inputs.tables.table import Table

_LABEL = ("label", "labels", "target", "targets", "y_true", "y")
_ID = ("id", "ids", "example_id", "example_ids")
_NOT_A_CLASS = ("index", "row", "prediction", "predicted", "pred", "y_pred", "confidence", "correct", "fold")
_SCORES = ("logits", "probs", "probabilities", "logprobs", "log_probs")
_CLASS_NAMES = ("classes", "class_names", "label_names")
_AFFIXED = re.compile(
    r"(?P<kind>log_?probs?|logits?|probabilit(?:y|ies)|proba?s?|scores?|class|p)"
    r"(?:[ _.:-]+|(?=\d)|[(\[])(?P<name>.+?)[)\]]?"
    r"|(?P<name_first>.+?)[ _.-]+(?P<kind_last>log_?prob|logit|probability|proba?|score)",
    re.IGNORECASE,
)
_POSITIVE = {"1": "0", "true": "false", "yes": "no"}
_SUM_TOLERANCE = 1e-3
MAX_ROUNDING = 0.05


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassScores:
    """A row of scores and a true label for each example. Labels are column numbers, unless they are text."""

    scores: NDArray[Any]
    labels: NDArray[Any]
    are_logits: bool
    classes: list[Any] | None = None
    ids: list[Any] | None = None
    texts: list[str] | None = None
    groups: list[Any] | None = None


def read_class_scores(
    path: Path,
    *,
    label_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    logits: bool = False,
) -> ClassScores:
    """Read predictions. They are logits if `logits` or their names say so, and probabilities otherwise."""
    if is_array_file(path):
        return _from_arrays(path, label_column, id_column, group_column, logits=logits)
    table = read_table(path)
    label = table.require(*([label_column] if label_column else _LABEL), option="--label-column")
    labels = table.ids(label)
    taken = set(labels)
    id_ = table.require(id_column, option="--id-column") if id_column else _find_non_class(table, _ID, taken)
    group = table.require(group_column, option="--group-column") if group_column else None
    text = _find_non_class(table, ("text", "input"), taken)
    columns, named_logits = _class_columns(table, taken, {label, id_, group, text})
    scores = np.column_stack([table.numbers(column) for column in columns.values()])
    # A class goes by its label's spelling, so that the case of a header does not make another set of labels.
    spelt = {_spelling(name): name for name in sorted(taken - columns.keys())}
    classes = [name if name in taken else spelt.pop(_spelling(name), name) for name in columns]
    are_logits = logits or named_logits
    if len(classes) == 1:
        classes, scores = _binary_scores(table, classes[0], labels, scores[:, 0], are_logits=are_logits)
    _check_cells(table, scores, list(columns.values()) * 2, are_logits=are_logits)
    return ClassScores(
        scores=scores if are_logits else _renormalised(table, scores),
        labels=np.array(_class_of_each(table, label, labels, classes)),
        are_logits=are_logits,
        classes=classes,
        ids=table.ids(id_) if id_ else None,
        texts=table.texts(text, missing="") if text else None,
        groups=table.ids(group) if group else None,
    )


def _from_arrays(
    path: Path, label: str | None, id_: str | None, group: str | None, *, logits: bool
) -> ClassScores:
    arrays = {name.lower(): array for name, array in read_arrays(path).items()}

    def find(*names: str, needed: bool) -> str | None:
        found = next((name.lower() for name in names if name.lower() in arrays), None)
        if found is None and needed:
            raise EvalcoreError(
                f"{path}: has no array named {' or '.join(map(repr, names[:3]))}. "
                f"It has {', '.join(map(repr, arrays))}."
            )
        return found

    def entries(name: str | None) -> list[Any] | None:
        return None if name is None else arrays[name].ravel().tolist()

    scores, labels = find(*_SCORES, needed=True), find(*([label] if label else _LABEL), needed=True)
    return ClassScores(
        scores=arrays[str(scores)],
        labels=arrays[str(labels)],
        are_logits=logits or str(scores).startswith("log"),
        classes=entries(find(*_CLASS_NAMES, needed=False)),
        ids=entries(find(*([id_] if id_ else _ID), needed=bool(id_))),
        groups=entries(find(group, needed=True) if group else None),
    )


def _find_non_class(table: Table, names: tuple[str, ...], labels: set[str]) -> str | None:
    """The column with one of these names, unless it is a class's."""
    found = table.find(*names)
    return None if found in labels else found


def _class_columns(table: Table, labels: set[str], roles: set[str | None]) -> tuple[dict[str, str], bool]:
    """Each class's column, named `cat` or in a family such as `p_cat`, and whether the names say logits."""
    others = [name for name in table.names if name not in roles]
    families: dict[str, dict[str, str]] = {}
    for column in others:
        if match := _AFFIXED.fullmatch(column.strip()):
            kind = (match["kind"] or match["kind_last"]).lower()
            families.setdefault(kind, {})[match["name"] or match["name_first"]] = column
    keys = set(map(_spelling, labels))
    named_plainly = keys <= set(map(_spelling, others))
    if families and not named_plainly:
        kind = max(families, key=lambda kind: (len(families[kind]), not kind.startswith("log")))
        if len(families[kind]) > 1 or len(labels) <= 2:
            return families[kind], kind.startswith("log")
    skipped = set(map(_spelling, _NOT_A_CLASS)) - keys
    columns = [name for name in others if _spelling(name) in keys or table.is_numbers(name)]
    columns = [name for name in columns if _spelling(name) not in skipped]
    own = [name for name in columns if _spelling(name) in keys]
    if named_plainly and len(own) < len(columns):
        # Other numbers are classes without an example only if the rows need them, or are not upset by them.
        whole, without = (_max_sum_error(table, names) for names in (columns, own))
        columns = own if without < MAX_ROUNDING and not whole <= without + _SUM_TOLERANCE else columns
    if not columns:
        raise table.error("has no column of probabilities. It needs one for each class")
    return {name.strip(): name for name in columns}, False


def _max_sum_error(table: Table, columns: list[str]) -> float:
    """How far these columns are from summing to 1, in the worst row."""
    return float(np.abs(np.sum([table.numbers(name, allow_missing=True) for name in columns], 0) - 1).max())


def _binary_scores(
    table: Table, name: str, labels: list[str], scores: NDArray[Any], *, are_logits: bool
) -> tuple[list[str], NDArray[Any]]:
    """A binary classifier often saves only the score of one class."""
    seen = {label.lower(): label for label in Counter(labels)}
    pairs = [(yes, no) for yes, no in _POSITIVE.items() if seen.keys() <= {yes, no}]
    if name.lower() in seen and len(seen) == 2:
        classes = [*(label for key, label in seen.items() if key != name.lower()), seen[name.lower()]]
    elif pairs:
        classes = [seen.get(key, key) for key in reversed(pairs[0])]
    else:
        raise table.error(
            f"has {len(seen):,} labels but one column of scores, {name!r}. It needs a column for each class"
        )
    return classes, np.column_stack([np.zeros_like(scores) if are_logits else 1 - scores, scores])


def _class_of_each(table: Table, column: str, labels: list[str], classes: list[str]) -> list[str]:
    """Labels name their classes or, where the classes have names of their own, number them from 0."""
    names = {_spelling(name): name for name in classes} | {name: name for name in classes}
    distinct = dict.fromkeys(labels)
    found = {label: names.get(label) or names.get(_spelling(label)) for label in distinct}
    if not any(found.values()):
        numbered = {str(index): name for index, name in enumerate(classes)}
        found = {label: numbered.get(label) for label in distinct}
    for label, name in found.items():
        if name is None:
            shown = listed(map(repr, classes), most=10)
            cause = f"{label!r} is not one of the {len(classes):,} classes that have a column ({shown})"
            raise table.error(cause, row=labels.index(label), column=column)
    return [str(found[label]) for label in labels]


def _spelling(name: str) -> str:
    """A header may write `Hot dog` as `hot_dog`. Other punctuation counts: `C` is not `C++`."""
    return name.strip().casefold().replace(" ", "_")


def _check_cells(table: Table, scores: NDArray[Any], columns: list[str], *, are_logits: bool) -> None:
    if are_logits:
        wrong, wanted = np.isnan(scores) | (scores == np.inf), "a logit"
    else:
        wrong = ~((scores >= 0) & (scores <= 1 + _SUM_TOLERANCE))
        wanted = "a probability" + (". For logits, pass --logits" if np.isfinite(scores[wrong]).all() else "")
    if wrong.any():
        row, index = np.argwhere(wrong)[0].tolist()
        raise table.error(f"{scores[row, index]:g} is not {wanted}", row=row, column=columns[index])


def _renormalised(table: Table, scores: NDArray[Any]) -> NDArray[Any]:
    """Rows may miss 1 by as much as rounding to the file's decimals explains. Such rows are scaled to it."""
    decimals = next((d for d in range(2, 9) if np.allclose(scores, scores.round(d), rtol=0, atol=1e-12)), 16)
    rounding = min(scores.shape[1] * 0.5 * 10.0**-decimals, MAX_ROUNDING)
    sums = scores.sum(1, keepdims=True)
    misses = np.abs(sums - 1)
    if (wrong := misses[:, 0] > max(rounding + 1e-12, _SUM_TOLERANCE)).any():
        row = int(wrong.argmax())
        raise table.error(
            f"the probabilities of the {scores.shape[1]:,} classes sum to {sums[row, 0]:.6g}, and not to 1",
            row=row,
        )
    return np.where(misses > _SUM_TOLERANCE, scores / sums, scores)
