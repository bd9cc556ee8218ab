"""A table of samples or of prompts, and the Samples and scores that it holds."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats
from evalcore._util.text import listed
from evalcore.errors import EvalcoreError
from evalcore.inputs.files import logger
from evalcore.inputs.tables import cells
from evalcore.inputs.tables.roles import ColumnRoles
from evalcore.inputs.tables.sample_columns import SAMPLE_SPELLINGS, is_counter, is_score
from evalcore.inputs.tables.table import Table
from evalcore.inputs.tools.samples import read_samples, with_prompts
from evalcore.metrics.scores.mean import mean_score
from evalcore.metrics.scores.naming import metric_name
from evalcore.metrics.text.samples import Samples
from evalcore.result import Result

_OUTCOMES = {"correct", "iscorrect", "passed", "pass", "solved", "success"}
_SAMPLE_ROWS = 1000


class SampleFile(ColumnRoles):
    """A row a sample; or a row a prompt, with a list of `outputs`."""

    def __init__(
        self,
        path: Path,
        named: Mapping[str, str | None],
        spellings: Mapping[str, tuple[str, ...]] | None = None,
        *,
        prompts: Sequence[Path] = (),
    ) -> None:
        self.source = read_samples(path, output=named.get("output_column"))
        for file in prompts:
            self.source = with_prompts(self.source, file, id_column=named.get("id_column"))
        super().__init__(self.source.table, named, {**(spellings or {}), **SAMPLE_SPELLINGS})
        # Beside the prompts' texts, a bare id may as well number the samples.
        if not self.columns.keys() & {"id", "prompt"} and (found := self.table.find("id")):
            self.columns["id"] = found
        output = self.columns.get("output", "")
        if cells.header_key(output).endswith("s") or "*" in output:
            self.table = _explode(self.table, output)

    def samples(self, **settings: Any) -> Samples:
        outputs = None
        if "output" in self.columns:
            # CSV cannot tell an empty output from a lost one, and every format must give the same result.
            outputs = [text or None for text in self.table.texts(self.columns["output"], missing="")]
        lists = self.prompt_lists()
        if lists["prompt_ids"] is None and lists["prompts"] is None:
            roles = [role for role in self.columns if not role.startswith("score ")]
            if outputs is None or len(roles) < len(self.table.names):
                self.require("id")
            if len(np.unique(self.table.row_numbers)) < len(self.table):
                lists["prompt_ids"] = self.table.row_numbers
        given = {name: value for name, value in settings.items() if value is not None}
        notes = (*self.source.notes, *self._empty_prompts())
        samples = Samples(outputs, **lists, **{**self.source.conditions, **given}, notes=notes)
        samples.were_requested = self.source.is_batch
        return samples

    def _empty_prompts(self) -> list[str]:
        """An empty prompt may be meant, as in unconditional sampling. It may also be a text that was lost."""
        if "id" in self.columns or "prompt" not in self.columns:
            return []
        empty = [not text for text in self.table.ids(self.columns["prompt"], missing="")]
        if (rows := len(np.unique(self.table.row_numbers[empty]))) < 2:
            return []
        return [
            f"{rows:,} rows have an empty prompt, and count as samples of one. If they answer different "
            "prompts, name a column of ids with --id-column."
        ]

    def prompt_lists(self) -> dict[str, Any]:
        """What the file says of each row's prompt, as arguments for Samples."""
        return {
            "prompt_ids": self.ids("id"),
            "prompts": self.texts("prompt"),
            "expected": self._expected(),
            "groups": self.ids("group"),
            "slices": self.labels("slice"),
        }

    def prompts_to_draw(self) -> dict[str, Any]:
        """The same, for `draw_samples`. Lists that do not fit together are refused now."""
        self.require("prompt")
        Samples(**(lists := self.prompt_lists()))
        return lists

    def behaviours(self) -> list[str]:
        """The spare columns that are mostly true or false, so that a stray cell is an error, not a loss."""
        return [name for name in self._spare() if self.table.is_flags(name) or self._mostly_flags(name)]

    def warn_of_unused_numbers(self) -> None:
        """A column that is nearly all 0 and 1 may be a behaviour with a slip in it."""
        for name in self._spare():
            if self.table.is_numbers(name) and not self.table.is_flags(name) and self._has_most_flags(name):
                cause = "is left out, as it holds other numbers than 0 and 1. Average it with --score"
                logger.warning(self.table.error(cause, column=name))

    def score_columns(self, given: Sequence[str], *, trusted: str | None, by_default: bool) -> dict[str, str]:
        """The columns of scores, by the name of each one's metric. They then play no other role."""
        if trusted:
            self.columns["trusted"] = self.column(trusted)
        found: dict[str, str] = {}
        for text in given:
            name, _, column = ("", "", text) if self.table.find(text) else text.rpartition("=")
            column = self.column(column)
            if metric_name(name or column) in map(metric_name, found):
                raise EvalcoreError(
                    f"Two scores would both be called {name or column}. Name them apart with NAME=."
                )
            found[name or column] = column
        if by_default and not given:
            flags = self.behaviours()
            usual = [name for name in self._spare() if name not in flags and self._looks_like_scores(name)]
            # Beside behaviours, a score that nobody asked for must not stop their rates.
            found = {name: name for name in usual if not flags or self._is_sound(name)}
        if trusted and len(found) > 1:
            raise EvalcoreError(
                f"--trusted corrects one score, but there are {listed(found)}. Name it with --score."
            )
        self.columns |= {f"score {name}": column for name, column in found.items()}
        return found

    def _is_sound(self, name: str) -> bool:
        try:
            self.scores(name, None)
        except EvalcoreError as error:
            logger.warning(f"{error} The column is left out.")
            return False
        return True

    def scores(self, column: str, bounds: tuple[float, float] | None) -> Floats:
        """With NaN for the empty cells."""
        scores, (lowest, highest) = self.table.numbers(column, allow_missing=True), bounds or (0, 0)
        outside = ((scores < lowest) | (scores > highest)) & (lowest < highest)
        if len(rows := np.flatnonzero(outside | np.isinf(scores))):
            wanted = f"from {lowest:g} to {highest:g}" if lowest < highest else "finite"
            raise self.table.error(f"{scores[rows[0]]:g} is not {wanted}", row=int(rows[0]), column=column)
        return scores

    def _spare(self) -> list[str]:
        return [
            name for name in self.table.names if name not in self.columns.values() and not is_counter(name)
        ]

    def _first_filled(self, name: str) -> list[str]:
        return [
            text for text in self.table.ids(name, missing="")[:_SAMPLE_ROWS] if not cells.is_missing(text)
        ]

    def _looks_like_scores(self, name: str) -> bool:
        filled = self._first_filled(name) if is_score(name) else []
        return 2 * sum(bool(cells.readings(text)) for text in filled) > len(filled)

    def _mostly_flags(self, name: str) -> bool:
        """Scores and counts are often mostly 0 and 1. In a column such as `correct`, a 2 is a slip."""
        is_outcome = cells.header_key(name) in _OUTCOMES
        return (is_outcome or not self.table.is_numbers(name)) and self._has_most_flags(name)

    def _has_most_flags(self, name: str) -> bool:
        filled, flags = self._first_filled(name), 0
        for text in filled:
            with suppress(cells.CellError):
                flags += not np.isnan(cells.flag(text))
        return 2 * flags > len(filled)

    def _expected(self) -> list[Any] | None:
        """A list is several right answers, and so is a printed list of quoted texts. "[1, 2]" is one."""
        if "expected" not in self.columns:
            return None
        return [
            [cells.as_text(item) for item in cells.items(value, separators="")]
            if not isinstance(value, str) or value.lstrip().startswith(('["', "['"))
            else value or None
            for value in self.table.values(self.columns["expected"])
        ]


def _explode(table: Table, column: str) -> Table:
    lists = [outputs or [""] for outputs in table.lists(column, separators="")]
    rows = np.repeat(np.arange(len(table)), [len(outputs) for outputs in lists])
    columns = {name: data.take(rows) for name, data in table.columns.items() if name != column}
    columns[column] = pa.chunked_array([[text for outputs in lists for text in outputs]], pa.large_string())
    return replace(table, columns=columns, row_numbers=table.row_numbers[rows])


def score_results(
    file: SampleFile,
    columns: Mapping[str, str],
    samples: Samples,
    *,
    directions: Mapping[str, str],
    **options: Any,
) -> list[Result]:
    """The mean of each of these columns, by its name. `options` are those of `mean_score`."""
    read = partial(file.scores, bounds=options["bounds"])
    if "trusted" in file.columns:
        options["trusted"] = read(file.columns["trusted"])
    return [
        mean_score(read(column), name=name, direction=directions.get(name), samples=samples, **options)
        for name, column in columns.items()
    ]
