"""What every `score` command shares: its options, and how its results are logged and shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import click

from evalcore.cli._options import experiment_option, gathered, json_option, tracking_uri_option
from evalcore.protocol import SettingLike
from evalcore.result import SPLITS, Result


@dataclass(frozen=True)
class Scoring:
    """The values of the shared options."""

    name: str | None
    model: str | None
    dataset: str | None
    split: str | None
    step: int | None
    seed: int | None
    experiment: str | None
    tracking_uri: str | None
    as_json: bool

    def finish(self, results: Sequence[Result], **conditions: SettingLike | None) -> None:
        """Log the results as one run, and print them."""
        from evalcore.reports.logged import logged_as_json, logged_as_text
        from evalcore.tracking import log_results

        run = log_results(
            results,
            model=self.model,
            step=self.step,
            seed=self.seed,
            split=self.split,
            run_name=self.name,
            experiment=self.experiment,
            tracking_uri=self.tracking_uri,
            **conditions,
        )
        click.echo(logged_as_json(run) if self.as_json else logged_as_text(run))


#: The command receives these as `scoring`.
scoring_options = gathered(
    "scoring",
    click.option("--name", help="The run's name.  [default: the model's]"),
    click.option("--model", help="The name of the model that was tested."),
    click.option("--dataset", help="The dataset's name.  [default for texts and prompts: their file's]"),
    click.option("--split", type=click.Choice(SPLITS), help="What the data is for."),
    click.option("--step", type=click.IntRange(min=0), help="The checkpoint's training step."),
    click.option("--seed", type=click.IntRange(min=0), help="The seed of this replicate."),
    experiment_option,
    tracking_uri_option,
    json_option,
    into=Scoring,
)
