"""`evalcore score lm`"""

from pathlib import Path
from typing import Any

import click

from evalcore._util.progress import silent
from evalcore.cli._options import COUNT, LOADING_OPTIONS, PATH, encoding_option, option_group, specified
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
@option_group("loading", *LOADING_OPTIONS)
@encoding_option
@scoring_options
def command(
    source: str, text: Path, top_k: tuple[int, ...], loading: dict[str, Any], scoring: Scoring, **options: Any
) -> None:
    """Measure a language model's perplexity, bits per byte and top-k accuracy.

    MODEL is a Hugging Face name or a folder. TEXT is a text file, a folder of them, a table with `text`, or
    a table with `prompt` and `completion`. Repeat an interrupted command to resume it, and start it with
    torchrun to share it between processes.
    """
    from evalcore.inputs.files import plain_stem
    from evalcore.metrics.suites import language_metrics
    from evalcore.models.distributed import torchrun_world
    from evalcore.models.language.documents import read_corpus
    from evalcore.models.language.scoring import score_texts

    join, limit = options.pop("join"), options.pop("limit")
    corpus = read_corpus(text, lines=join, **options.pop("columns")).first(limit)
    corpus = corpus.joined() if join else corpus
    with torchrun_world() as world, progress_bars() as progress:
        predictions = score_texts(
            source,
            corpus.texts,
            prompts=corpus.prompts,
            example_ids=corpus.ids,
            groups=corpus.groups,
            slices=corpus.slices,
            dataset=scoring.dataset or plain_stem(text),
            progress=progress if world.leads else silent,
            distributed=True,
            **options,
            **specified(loading),
        )
    if world.leads:
        scoring.finish(language_metrics(predictions, top_k=top_k))
