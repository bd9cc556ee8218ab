"""Where a result came from: the command, the commit and the versions."""

import functools
import getpass
import platform
import shlex
import subprocess
import sys
from pathlib import Path

from evalcore import __version__
from evalcore._util.redaction import redact_arguments

_LIBRARIES = ("numpy", "torch", "transformers")


def provenance() -> dict[str, str]:
    """What is known about this process, without secrets."""
    program = Path(sys.argv[0] if sys.argv else "")
    arguments = sys.argv[1:]
    if program.name == "__main__.py":
        command = ["python", "-m", program.parent.name, *arguments]
    else:
        command = [program.name, *arguments] if program.suffix != ".py" else ["python", *sys.argv]
    known = {
        "command": shlex.join(redact_arguments(command)) if program.name not in ("", "-", "-c") else "",
        "commit": _commit(Path.cwd()),
        "user": current_user(),
        "evalcore": __version__,
        "python": platform.python_version(),
        **{name: str(getattr(sys.modules.get(name), "__version__", "")) for name in _LIBRARIES},
    }
    return {name: value for name, value in known.items() if value}


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return "unknown"


@functools.cache
def _commit(folder: Path) -> str:
    """The checked-out commit, ending in "-dirty" if tracked files have changed since."""
    describe = ["git", "--no-optional-locks", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(describe, cwd=folder, capture_output=True, text=True, timeout=5).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return ""
