"""What the `score` commands share: their options, and how their results are logged and shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evalcore.cli._options import (
    PATH,
    Command,
    experiment_option,
    json_option,
    option_group,
    retrieval_option,
    sampling_option,
    tracking_uri_option,
)
from evalcore.protocol import FIELDS
from evalcore.result import SPLITS, Result

if TYPE_CHECKING:
    from evalcore.inputs.tables.roles import ColumnRoles


@dataclass(frozen=True)
class Scoring:
    """The values of the shared options."""

    name: str | None
    model: str | None
    step: int | None
    seed: int | None
    params: dict[str, str]
    experiment: str | None
    tracking_uri: str | None
    as_json: bool
    dataset: str | None = None
    split: str | None = None
    protocol: dict[str, str] = field(default_factory=dict)

    def named_by(self, file: ColumnRoles) -> Scoring:
        """The options, with the names that a file of outputs gives.

        Such a file is seldom called after its dataset, so its name goes to the run. Two models' files
        then meet in one column, where their prompts' fingerprints decide whether they compare.
        """
        from evalcore.inputs.files import plain_stem

        model, dataset = self.model or file.only("model"), self.dataset or file.only("dataset")
        name = self.name or model or plain_stem(file.table.path)
        return replace(self, model=model, dataset=dataset, name=name)

    def finish(self, results: Sequence[Result], *, source: str | None = None, **conditions: Any) -> None:
        """Log the results as one run, and print them. `source` is what their model was loaded from."""
        from evalcore.metrics.estimates import all_with_protocol
        from evalcore.reports.runs import logged_as_json, logged_as_text
        from evalcore.tracking import log_results
        from evalcore.tracking.checkpoints import Checkpoint

        run = log_results(
            all_with_protocol(results, self.protocol),
            model=self.model,
            step=self.step,
            seed=self.seed,
            split=self.split,
            params=self.params,
            run_name=self.name,
            experiment=self.experiment,
            tracking_uri=self.tracking_uri,
            source=Checkpoint(source).provenance() if source else None,
            **conditions,
        )
        click.echo(logged_as_json(run) if self.as_json else logged_as_text(run))


def _named_values(
    _context: click.Context, _option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, str]:
    """A mistake is told before the model runs, and not after."""
    if not texts:
        return {}
    from evalcore.tracking.format.params import as_params

    return as_params(_pairs(texts, example="lr=3e-4"))


def _own_fields(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    """Whether a built-in field is still open shows only after the model has run, so those are refused."""
    fields = _pairs(texts, example="rubric_version=2")
    for name in fields:
        if name in FIELDS or not name.isprintable():
            raise click.BadParameter(
                f"{name!r} cannot name a field of your own. A built-in field is measured, or has an option "
                "here or in “evalcore declare”."
            )
    return fields


def _pairs(texts: tuple[str, ...], *, example: str) -> dict[str, str]:
    pairs = [(name.strip(), value.strip()) for name, _, value in (text.partition("=") for text in texts)]
    if not all(map(all, pairs)) or len(dict(pairs)) < len(set(pairs)):
        raise click.BadParameter(f"Give each name once, with its value, as in {example}.")
    return dict(pairs)


_OF_THE_CANDIDATE = (
    click.option("--name", help="The run's name.  [default: the model's]"),
    click.option("--model", help="The name of the model that was tested."),
    click.option("--step", type=click.IntRange(min=0), help="The checkpoint's training step."),
    click.option("--seed", type=click.IntRange(min=0), help="The seed of this replicate."),
    click.option(
        "--param",
        "params",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_named_values,
        help="A hyperparameter of the model. May be repeated.",
    ),
    experiment_option,
    tracking_uri_option,
    json_option,
)
_OF_THE_DATA = (
    click.option("--dataset", help="The dataset's name.  [default for texts and prompts: their file's]"),
    click.option("--split", type=click.Choice(SPLITS), help="What the data is for."),
    click.option(
        "--protocol",
        multiple=True,
        metavar="FIELD=VALUE",
        callback=_own_fields,
        help="A protocol field of your own, which must match for results to be compared. May be repeated.",
    ),
)
#: The command receives either as `scoring`. A suite describes its own data.
scoring_options = option_group("scoring", *_OF_THE_DATA, *_OF_THE_CANDIDATE, into=Scoring)
candidate_options = option_group("scoring", *_OF_THE_CANDIDATE, into=Scoring)


def column_options(**described: str) -> Callable[[Command], Command]:
    """A --ROLE-column option for each role. The command receives them as `columns`."""
    return option_group(
        "columns",
        *(
            click.option(f"--{role.replace('_', '-')}-column", f"{role}_column", metavar="NAME", help=text)
            for role, text in described.items()
        ),
    )


def _rubric_text(_context: click.Context, _option: click.Parameter, path: Path | None) -> str | None:
    if path is None:
        return None
    from evalcore.inputs.texts import read_text_file

    return read_text_file(path)


condition_options = option_group(
    "conditions",
    click.option("--prompt", metavar="TEXT", help="The system prompt, or a name for it and any shots."),
    sampling_option,
    retrieval_option,
)
judge_option = click.option("--judge", metavar="NAME", help="Who gave the labels in the file.")
rubric_option = click.option(
    "--rubric",
    type=PATH,
    metavar="FILE",
    callback=_rubric_text,
    help="A text file of the judge's instructions.",
)

SAMPLE_COLUMNS = {
    "id": "The prompt's id.  [default: prompt_id]",
    "prompt": "The prompt's text.  [default: prompt]",
    "output": "What the model wrote.  [default: output]",
    "expected": "The right answer, or a list of them.  [default: expected]",
    "group": "Prompts that are not independent.  [default: group]",
    "slice": "A category to filter examples by.  [default: slice]",
}
