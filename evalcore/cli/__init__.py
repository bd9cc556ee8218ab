"""The command line. Each public module here is one command: `runs.py` is `evalcore runs`, and
`score/lm.py` is `evalcore score lm`. They import what is heavy only when they run, so that help is instant.
"""

from typing import Any

import click

from evalcore import __version__
from evalcore.cli._options import add_commands
from evalcore.errors import EvalcoreError


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EvalcoreError as error:
            raise _BadInput(str(error)) from error
        except MemoryError as error:
            raise _BadInput("This machine ran out of memory. Try less data at a time.") from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="evalcore")
def main() -> None:
    """Measure models, log the results with their protocol, and compare only what can be compared."""


add_commands(main, __name__)
