"""A user's function, named on the command line as `file.py:function` or `package.module:function`."""

import importlib
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from evalcore.errors import EvalcoreError


def names_callable(name: str) -> bool:
    """Whether `name` is meant as a function, and not as a model or a folder."""
    return bool(re.fullmatch(r"(.+\.py|[\w.]{2,}):\w+", name))


def import_callable(name: str, folder: Path = Path()) -> Callable[..., Any]:
    """Import the function. This runs the user's file, as they asked. Its path starts at `folder`."""
    if not names_callable(name):
        raise EvalcoreError(f"A function is named as file.py:function or module:function, but got {name!r}.")
    source, _, attribute = name.rpartition(":")
    try:
        module = _run_file(folder / source) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:  # the file may raise anything
        raise EvalcoreError(f"Cannot import {source}: {type(error).__name__}: {error}") from error
    function: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(function):
        raise EvalcoreError(f"{source} has no function {attribute!r}.")
    return function


def _run_file(path: Path) -> ModuleType:
    """As Python runs a script, so that it can import the files beside it."""
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    spec.loader.exec_module(module)
    return module
