"""`evalcore score classifier`"""

from dataclasses import replace
from pathlib import Path

import click

from evalcore.cli._options import COUNT, PATH, encoding_option
from evalcore.cli.score._options import Scoring, column_options, scoring_options
from evalcore.errors import EvalcoreError


@click.command("classifier")
@click.argument("file", type=PATH)
@column_options(
    label="The true labels.  [default: label]",
    id="What identifies an example.  [default: id, if there is one]",
    group="Examples in one group are not independent.",
)
@click.option("--logits", is_flag=True, help="The scores are logits or log-probabilities.")
@click.option(
    "--top-k",
    type=COUNT,
    multiple=True,
    metavar="K",
    help="Repeatable.  [default: 1, and 5 if there are more classes than that]",
)
@click.option(
    "--bins", type=COUNT, default=15, show_default=True, metavar="N", help="Bins for the calibration error."
)
@click.option("--per-class", "each_class", is_flag=True, help="Also log a result for each class.")
@click.option(
    "--choose",
    multiple=True,
    metavar="LABEL",
    help="Select the examples whose top labels are all among these. Repeatable.",
)
@click.option(
    "--choose-top",
    type=COUNT,
    default=1,
    show_default=True,
    metavar="K",
    help="How many top labels must be chosen ones.",
)
@encoding_option
@scoring_options
def command(
    file: Path,
    columns: dict[str, str | None],
    logits: bool,
    top_k: tuple[int, ...],
    bins: int,
    each_class: bool,
    choose: tuple[str, ...],
    choose_top: int,
    scoring: Scoring,
) -> None:
    """Measure a classifier's accuracy, perplexity, 2CWC and calibration.

    FILE is a table with `label` and a probability column for each class, named like `cat` or `p_cat`, or an
    .npz file with `labels` and either `probs` or `logits`. Results pair by `id`, if there is one.
    """
    from evalcore.inputs.class_scores import read_class_scores
    from evalcore.inputs.files import plain_stem
    from evalcore.metrics.classification.per_class import per_class
    from evalcore.metrics.classification.selection import selection
    from evalcore.metrics.likelihood.predictions import Predictions
    from evalcore.metrics.suites import classifier_metrics

    if choose_top > 1 and not choose:
        raise EvalcoreError("--choose-top needs the labels to choose: name each with --choose.")
    saved = read_class_scores(file, logits=logits, **columns)
    predictions = (Predictions.from_logits if saved.are_logits else Predictions.from_probs)(
        saved.scores,
        saved.labels,
        labels=saved.classes,
        chosen=choose or None,
        dataset=scoring.dataset,
        example_ids=saved.ids,
        texts=saved.texts,
        groups=saved.groups,
    )
    results = classifier_metrics(predictions, top_k=top_k, bins=bins)
    if choose:
        results += selection(predictions, k=choose_top)
    if each_class:
        results += per_class(predictions).values()
    replace(scoring, name=scoring.name or scoring.model or plain_stem(file)).finish(results)
