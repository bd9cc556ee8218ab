"""Options that several commands share."""

import functools
import importlib
import logging
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from evalcore.errors import EvalcoreError
from evalcore.models.loading import DTYPES
from evalcore.protocol import seed_in
from evalcore.reports.formats import STYLES
from evalcore.run import Run

Command = Callable[..., None]

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(min=1)


def add_commands(group: click.Group, package: str) -> None:
    """Add the `command` of each public module in a package."""
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not module.name.startswith("_"):
            group.add_command(importlib.import_module(f"{package}.{module.name}").command)


def option_group(
    name: str, *options: Callable[[Command], Command], into: Callable[..., object] = dict
) -> Callable[[Command], Command]:
    """Add options to a command, which receives their values together, as one argument called `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**values: Any) -> None:
            together = {key: values.pop(key) for key in keys}
            command(**{name: into(**together)}, **values)

        decorated: Any = gather
        for option in reversed(options):
            decorated = option(decorated)
        keys = [parameter.name for parameter in decorated.__click_params__[-len(options) :]]
        return gather

    return decorate


def _validate_seed(_context: click.Context, _option: click.Parameter, sampling: str | None) -> str | None:
    """Refuse a bad seed now, and not when the scoring is done."""
    seed_in(sampling)
    return sampling


class _WarnOnce(logging.Handler):
    """Print each warning once, although a file is opened several times."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from evalcore.reports.terminal import printable

        if (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            click.echo(printable(f"Warning: {message}"), err=True)


def _set_up_readers(context: click.Context, _option: click.Parameter, encoding: str | None) -> None:
    from evalcore.inputs.files import logger, reading_as

    # The root closes even if a later option is refused.
    root, handler = context.find_root(), _WarnOnce()
    try:
        root.with_resource(reading_as(encoding))
    except EvalcoreError as error:
        raise click.BadParameter(str(error)) from None
    logger.addHandler(handler)
    root.call_on_close(lambda: logger.removeHandler(handler))


def specified(values: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed, so that the others keep the library's defaults."""
    return {name: value for name, value in values.items() if value is not None and value != ()}


def direction_options(noun: str) -> Callable[[Command], Command]:
    """The command receives the names as `higher` and `lower`."""
    higher, lower = (
        click.option(
            f"--{way}-is-better", way, multiple=True, metavar="NAME", help=f"Give a {noun} this direction."
        )
        for way in ("higher", "lower")
    )
    return lambda command: higher(lower(command))


def format_option(*names: str) -> Callable[[Command], Command]:
    """`--format`, which the command receives as `form`. The first name is the default."""
    return click.option("--format", "form", type=click.Choice(names), default=names[0], show_default=True)


def style_option(default: str) -> Callable[[Command], Command]:
    about = "paper has a number a cell; default has every interval, difference and test."
    return click.option("--style", type=click.Choice(STYLES), default=default, show_default=True, help=about)


tracking_uri_option = click.option(
    "--tracking-uri",
    metavar="URI",
    help="The MLflow store.  [default: MLFLOW_TRACKING_URI, or else sqlite:///mlflow.db]",
)
experiment_option = click.option("--experiment", metavar="NAME", help="The MLflow experiment.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the summary.")
#: For every command that reads text or tables. It also puts the readers' warnings on stderr.
encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_set_up_readers,
    is_eager=True,
    expose_value=False,
    help="The encoding of files that are not Unicode, such as cp1251 or shift_jis.  [default: cp1252]",
)
sampling_option = click.option(
    "--sampling", metavar="TEXT", callback=_validate_seed, help="Such as 'temperature=0.7, top_p=0.9'."
)
retrieval_option = click.option("--retrieval", metavar="TEXT", help="Such as 'index=bm25, top=3'.")
device_option = click.option(
    "--device", help="cpu, cuda, cuda:1 or mps.  [default: an accelerator, if there is one]"
)
against_option = click.option(
    "--against", metavar="MODEL", help="A reference model, for KL divergence and top-1 agreement."
)
#: Each is None unless it was typed.
LOADING_OPTIONS = (
    click.option("--revision", help="The model's branch, tag or commit on the hub."),
    device_option,
    click.option("--dtype", type=click.Choice(DTYPES), help="The type to run in.  [default: float32]"),
    click.option(
        "--trust-remote-code",
        is_flag=True,
        default=None,
        help="Let Python files that come with the model run.",
    ),
)


def compared_runs(command: Command) -> Command:
    """Add the arguments `baseline` and `candidates`, and the options `metrics` and `datasets`."""
    for kind in ("dataset", "metric"):
        explained = f"Only this {kind}, or those that fit a pattern with *. May be repeated."
        command = click.option(f"--{kind}", f"{kind}s", multiple=True, metavar="NAME", help=explained)(
            command
        )
    command = click.argument("candidates", metavar="RUN...", nargs=-1, required=True)(command)
    return click.argument("baseline")(command)


def load_runs(baseline: str, candidates: Sequence[str], tracking_uri: str | None) -> tuple[Run, list[Run]]:
    """The baseline, and the candidates other than it. Records that cannot be read are told on stderr."""
    from evalcore.catalog import Catalog
    from evalcore.reports.terminal import printable

    with Catalog(tracking_uri) as catalog:
        first, *named = map(catalog.run, [baseline, *candidates])
    others = [run for run in named if run.reference != first.reference]
    if not others:
        raise EvalcoreError(f"{candidates[0]!r} is the baseline itself. Name another run to set beside it.")
    for run in (first, *others):
        for problem in run.problems:
            click.echo(printable(f"Warning: {run.name}: {problem}"), err=True)
    return first, others
