"""`evalcore score lm`"""

from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from evalcore.cli._endpoints import endpoint_options
from evalcore.cli._models import load_reference, served_model
from evalcore.cli._options import (
    COUNT,
    LOADING_OPTIONS,
    PATH,
    against_option,
    encoding_option,
    option_group,
    specified,
)
from evalcore.cli._output import progress_bars
from evalcore.cli.score._options import Scoring, column_options, scoring_options
from evalcore.models.language.windows import CONVENTIONS


@click.command("lm")
@click.argument("source", metavar="MODEL")
@click.argument("text", type=PATH)
@click.option(
    "--window",
    type=COUNT,
    metavar="N",
    help="The most tokens that the model reads at once.  [default: its limit]",
)
@click.option(
    "--stride", type=COUNT, metavar="N", help="How far each window moves on.  [default: the window]"
)
@click.option(
    "--convention",
    type=click.Choice(CONVENTIONS),
    default="lm-eval",
    show_default=True,
    help="Whose way of laying the windows.",
)
@click.option(
    "--bos/--no-bos",
    default=None,
    help="Open each document with a BOS.  [default: lm-eval does; transformers if the tokenizer does]",
)
@click.option("--chat-template", is_flag=True, help="Put each prompt in the model's chat template.")
@click.option(
    "--join",
    is_flag=True,
    help="Score a table's rows, or a file's lines, as one text with blank lines between them.",
)
@click.option("--limit", type=COUNT, metavar="N", help="Score only the first N documents.")
@click.option("--top-k", type=COUNT, multiple=True, metavar="K", help="Repeatable.  [default: 1 and 5]")
@column_options(
    text="The text to score.  [default: text, or else completion]",
    prompt="Text that comes first, and is not scored.",
    id="What to call each document.  [default: its row]",
    group="Documents in one group are not independent.",
    slice="A category to filter the examples by.",
)
@click.option("--batch-size", type=COUNT, metavar="N", help="Windows in a batch.  [default: by their length]")
@against_option
@option_group("loading", *LOADING_OPTIONS)
@endpoint_options
@encoding_option
@scoring_options
def command(
    source: str,
    text: Path,
    against: str | None,
    loading: dict[str, Any],
    serving: dict[str, Any],
    scoring: Scoring,
    **options: Any,
) -> None:
    """Measure a language model's perplexity, bits per byte, top-k accuracy and KL divergence.

    MODEL is a Hugging Face name or a folder, or with --base-url the name of a served model. TEXT is a text
    file, a folder of them, a table with `text`, or a table with `prompt` and `completion`. Repeat an
    interrupted command to resume it, and start it with torchrun to share it between processes.
    """
    from evalcore.inputs.files import plain_stem
    from evalcore.models.distributed import torchrun_world
    from evalcore.models.language.causal_lm import load_causal_lm
    from evalcore.models.language.documents import read_corpus
    from evalcore.models.suites.evals import LanguageEval

    join, limit = options.pop("join"), options.pop("limit")
    corpus = read_corpus(text, lines=join, **options.pop("columns")).first(limit)
    served = served_model(source, serving, loading | {"against": against})
    likelihood = LanguageEval(
        corpus=corpus.joined() if join else corpus,
        dataset=scoring.dataset or plain_stem(text),
        split=scoring.split,
        protocol=scoring.protocol,
        against=cache(partial(load_reference, against, loading)) if against else None,
        **options,
    )
    with torchrun_world() as world, progress_bars() as progress:
        results = likelihood.run(
            served or load_causal_lm(source, **specified(loading)), world=world, progress=progress
        )
    if world.leads:
        scoring.finish(results, source=None if served else source)
