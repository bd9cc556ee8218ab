"""Options that the commands for generated text share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import click

from evalcore.cli._options import PATH, Command, gathered, retrieval_option, sampling_option


def column_options(**described: str) -> Callable[[Command], Command]:
    """A --ROLE-column option for each role. The command receives them as `columns`."""
    return gathered(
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


condition_options = gathered(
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
