"""What `score lm` scores, read from a text file, a folder or a table."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from evalcore.errors import EvalcoreError
from evalcore.inputs.tables.reading import read_table
from evalcore.inputs.texts import is_table, read_documents
from evalcore.metrics.examples import Examples


class Corpus(NamedTuple):
    """Each list has an entry a document. With `prompts`, the texts are their completions."""

    ids: list[str]
    texts: list[str]
    prompts: list[str] | None = None
    groups: list[str] | None = None
    slices: list[str] | None = None

    def first(self, count: int | None) -> Corpus:
        return Corpus._make(column and column[:count] for column in self)

    def joined(self) -> Corpus:
        """One text, with a blank line between documents, as the Transformers perplexity guide makes it."""
        if self.prompts is not None:
            raise EvalcoreError("--join makes one text, so it cannot be used with prompts and completions.")
        return Corpus(["joined"], ["\n\n".join(self.texts)])


def read_corpus(
    path: Path,
    *,
    text_column: str | None = None,
    prompt_column: str | None = None,
    id_column: str | None = None,
    group_column: str | None = None,
    slice_column: str | None = None,
    lines: bool = False,
) -> Corpus:
    """Read the documents. A table with no `text`, but with `prompt` and `completion`, holds completions.

    Args:
        lines: Read a text file as WikiText is read: a document a line, with its line end, or empty if blank.
    """
    if path.is_dir() or not is_table(path):
        # A folder may hold the shards of a table, of which only texts and ids are read.
        if prompt_column or group_column or slice_column or (path.is_file() and (text_column or id_column)):
            raise EvalcoreError(f"{path}: is not one table, so it has no such columns.")
        documents = read_documents(path, column=text_column or "text", id_column=id_column)
        corpus = Corpus([document.id for document in documents], [document.text for document in documents])
        if lines and not path.is_dir():
            rows = [row if row.strip() else "" for row in re.findall(r"[^\n]*\n|[^\n]+", corpus.texts[0])]
            corpus = Corpus(_row_numbers(len(rows)), rows)
    else:
        table = read_table(path)
        if not (text_column or prompt_column or table.find("text")) and table.find("completion"):
            prompt_column = "prompt"

        def names(column: str | None, option: str, missing: str | None = None) -> list[str] | None:
            return table.ids(table.require(column, option=option), missing=missing) if column else None

        text = text_column or ("completion" if prompt_column else "text")
        corpus = Corpus(
            names(id_column, "--id-column") or _row_numbers(len(table)),
            table.texts(table.require(text, option="--text-column")),
            table.texts(table.require(prompt_column, option="--prompt-column")) if prompt_column else None,
            names(group_column, "--group-column"),
            names(slice_column, "--slice-column", missing="none"),
        )
    # Loading a model takes a while, so what is wrong with the file is said first.
    Examples(ids=corpus.ids)
    if not any(corpus.texts):
        raise EvalcoreError(f"{path}: has no text to score.")
    return corpus


def _row_numbers(count: int) -> list[str]:
    return [str(row) for row in range(1, count + 1)]
