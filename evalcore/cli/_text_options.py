"""Options that the commands for generated text share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from evalcore.protocol import SettingLike

Command = Callable[..., None]

PATH = click.Path(path_type=Path)


def gathered(name: str, *options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Add options to a command, which receives their values together, as a dict called `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**values: Any) -> None:
            together = {key: values.pop(key) for key in keys}
            command(**{name: together}, **values)

        decorated: Any = gather
        for option in reversed(options):
            decorated = option(decorated)
        keys = [parameter.name for parameter in decorated.__click_params__[-len(options) :]]
        return gather

    return decorate


def column_options(**described: str) -> Callable[[Command], Command]:
    """A --ROLE-column option for each role. The command receives them as `columns`."""
    return gathered(
        "columns",
        *(
            click.option(f"--{role.replace('_', '-')}-column", f"{role}_column", metavar="NAME", help=text)
            for role, text in described.items()
        ),
    )


def _named_values(_context: click.Context, _option: click.Parameter, text: str | None) -> SettingLike | None:
    """Read "temperature=0.7, top_p=0.9" as values, so that their order and spelling do not matter."""
    parts = [part.partition("=") for part in (text or "").split(",")]
    if not all(name.strip().isidentifier() and value for name, _, value in parts):
        return text
    values: dict[str, object] = {}
    for name, _, value in parts:
        values[name.strip()] = value.strip()
        with suppress(ValueError):
            values[name.strip()] = float(value)
    return values


def _rubric_text(_context: click.Context, _option: click.Parameter, path: Path | None) -> str | None:
    if path is None:
        return None
    from evalcore.inputs.texts import read_text_file

    return read_text_file(path)


condition_options = gathered(
    "conditions",
    click.option("--prompt", metavar="TEXT", help="The system prompt, or a name for it and any shots."),
    click.option(
        "--sampling", metavar="TEXT", callback=_named_values, help="Such as 'temperature=0.7, top_p=0.9'."
    ),
    click.option("--retrieval", metavar="TEXT", callback=_named_values, help="Such as 'index=bm25, top=3'."),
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
