"""`evalcore score overlap`"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, repeat
from pathlib import Path

import click

from evalcore.cli._options import PATH, encoding_option
from evalcore.cli._output import progress_bars
from evalcore.cli.score._options import Scoring, column_options, scoring_options


@click.command("overlap")
@click.argument("test", type=PATH)
@click.argument("train", type=PATH)
@click.option("--pairs", type=PATH, metavar="FILE", help="Write the overlapping pairs to this CSV file.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1, min_open=True),
    default=0.6,
    show_default=True,
    help="The share of a test example's n-grams that makes a near duplicate.",
)
@click.option("--ngram", "n", type=click.IntRange(1, 100), default=3, show_default=True, help="Words in one.")
@click.option("--lines", is_flag=True, help="Each line of a text file is an example.")
@column_options(
    text="[default: text]",
    id="[default: id if there is one, or else the row]",
    source="The document that an example was taken from.  [default: source, if there is one]",
)
@encoding_option
@scoring_options
def command(
    scoring: Scoring,
    test: Path,
    train: Path,
    pairs: Path | None,
    threshold: float,
    n: int,
    lines: bool,
    columns: dict[str, str | None],
) -> None:
    """Find test examples that are also in a training set.

    TEST and TRAIN are each a table with `text`, a text file, or a folder of either. TRAIN is streamed, and
    may be of any size.
    """
    from evalcore.cli.score._listing import check_destination, show_rows, write_rows
    from evalcore.inputs.files import plain_stem
    from evalcore.metrics.text.overlap import Pair, overlap

    check_destination(pairs, test, train)
    with progress_bars() as progress:
        findings = overlap(
            test=_examples(test, lines, **columns),
            train=_examples(train, lines, **columns),
            n=n,
            threshold=threshold,
            dataset=scoring.dataset or plain_stem(test),
            progress=progress,
        )
    if pairs:
        write_rows(pairs, Pair._fields, findings.pairs)
    elif not scoring.as_json:
        show_rows("Pairs", Pair._fields, findings.pairs, option="--pairs")
    replace(scoring, model=scoring.model or plain_stem(train)).finish(list(findings))


def _examples(
    path: Path, lines: bool, *, text_column: str | None, id_column: str | None, source_column: str | None
) -> Iterator[tuple[str, ...]]:
    from evalcore.inputs.tables.reading import stream_tables
    from evalcore.inputs.texts import stream_documents, stream_lines, table_files

    files = table_files(path)
    if not files:
        yield from stream_lines(path) if lines else stream_documents(path)
    for file in files:
        prefix = f"{file.relative_to(path).as_posix()}:" if path.is_dir() else ""
        rows = (f"{prefix}{row}" for row in count(1))
        for table in stream_tables(file):
            texts = table.texts(table.require(text_column or "text", option="--text-column"), missing="")
            ids = table.require(id_column) if id_column else table.find("id")
            sources = table.require(source_column) if source_column else table.find("source", "source_id")
            named = zip(texts, table.ids(ids, missing="") if ids else rows, strict=False)
            origins = table.ids(sources, missing="") if sources else repeat("")
            yield from ((id_, text, source) for (text, id_), source in zip(named, origins, strict=False))
