"""Hand this process over to the dashboard's server."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

import click

import evalcore
from evalcore.cli._options import Command


def server_options(command: Command) -> Command:
    """The options that `ui` and `demo` share."""
    port = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help="The port to listen on.  [default: 8501, or the next that is free]",
    )
    browser = click.option("--no-browser", is_flag=True, help="Do not open a browser.")
    return port(browser(command))


def launch(**settings: object) -> NoReturn:
    """Become the server. Settings travel in the environment, where a password is not in the process list."""
    # A stray streamlit.py in the working folder must not be imported, unless that folder is the checkout.
    flags = [] if Path(evalcore.__file__).resolve().parents[1] == Path.cwd() else ["-P"]
    module = "evalcore.dashboard" if find_spec("evalcore.dashboard") else "dashboard"  # in a bare checkout
    command = [sys.executable, *flags, "-m", module]
    os.execve(sys.executable, command, os.environ | {"EVALCORE_DASHBOARD": json.dumps(settings)})
