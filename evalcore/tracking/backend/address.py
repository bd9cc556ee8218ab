"""Which store a tracking URI means, worked out without importing MLflow or touching the store."""

from __future__ import annotations

import functools
import os
import re
import sys
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from urllib.request import url2pathname

from evalcore._util.redaction import HIDDEN, redact
from evalcore.errors import EvalcoreError
from evalcore.protocol import digest

_DATABASE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_USER = re.compile(r"://(?P<name>[^:/@]*)(?::(?P<password>.*))?@")
_WRAPPING_LIBRARIES = ("mlflow", "sqlalchemy", "requests", "urllib3")
_POSTGRES_DRIVERS = ("psycopg2", "psycopg", "pg8000")
_POSTGRES_SCHEME = re.compile(r"^postgresql\+\w+")
_SECRET_QUERY = re.compile(r"(?<=[?&])\w*(?:password|token)=[^&]*&?")

DEFAULT_WORKSPACE = "default"


class Backend(Enum):
    SQLITE = auto()
    POSTGRES = auto()
    SERVER = auto()
    FOLDER = auto()  # MLflow's legacy mlruns


@dataclass(frozen=True, slots=True)
class Address:
    """Where a store is. As text it has no secrets, so it may be shown anywhere.

    Attributes:
        uri: What MLflow is given, with any password.
        path: The database file or folder of a local store.
        workspace: The one of MLflow's workspaces that is meant, if any was chosen.
        patience: The seconds after which to give up on a server that answers nothing, if fewer than usual.
        unhurried: Whether a write may take minutes while the store answers others. No training loop waits.
    """

    backend: Backend
    uri: str = field(repr=False)
    path: Path | None = None
    workspace: str | None = None
    patience: float | None = field(default=None, compare=False, repr=False)
    unhurried: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def of(cls, tracking_uri: StoreLike) -> Address:
        """Resolve a URI or a path. None means the store that MLflow would use."""
        if isinstance(tracking_uri, Address):
            return tracking_uri
        uri = os.fspath(tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or _default_store()).strip()
        return cls._parse(uri).in_workspace(chosen_workspace())

    def in_workspace(self, workspace: str | None) -> Address:
        """The same store in another workspace. A legacy folder has none."""
        return self if self.backend is Backend.FOLDER else replace(self, workspace=workspace)

    @classmethod
    def _parse(cls, uri: str) -> Address:
        if not uri.startswith(("sqlite:", "file:")):
            uri = _USER.sub(_with_escaped_password, uri, count=1)
        scheme, separator, rest = uri.partition("://")
        match scheme.lower().partition("+")[0] if separator else None:
            case "sqlite":
                return cls._database(_sqlite_file(rest.partition("?")[0].removeprefix("/")))
            case "postgresql" | "postgres":
                driver = scheme.partition("+")[2] or _installed_driver()
                return cls(Backend.POSTGRES, f"postgresql+{driver}://{rest}")
            case "http" | "https":
                return cls(Backend.SERVER, uri.rstrip("/"))
            case None if not uri.lower().startswith(("sqlite:", "http:", "https:", "databricks")):
                return cls._local(url2pathname(uri[5:]) if uri.startswith("file:") else uri)
            case "file":
                return cls._local(url2pathname(urlsplit(uri).path))
        raise EvalcoreError(
            f"{redact(uri)} is not a store that evalcore can open. Give sqlite:///FILE, postgresql://..., "
            "an mlruns folder, or the http(s):// address of an MLflow server, which can front any database."
        )

    @classmethod
    def _local(cls, name: str) -> Address:
        path = Path(name).expanduser().resolve()
        if path.suffix in _DATABASE_SUFFIXES or path.is_file():
            return cls._database(name)
        if (path / "mlflow.db").is_file():
            return cls._database(str(path / "mlflow.db"))
        return cls(Backend.FOLDER, path.as_uri(), path)

    @classmethod
    def _database(cls, name: str) -> Address:
        if name in ("", ":memory:"):
            raise EvalcoreError("A SQLite store needs a file, as in sqlite:///mlflow.db.")
        path = Path(name).expanduser().resolve()
        return cls(Backend.SQLITE, _sqlite_uri(path.as_posix()), path)

    @property
    def without_secrets(self) -> str:
        """The URI to keep on disk. It works again where the environment supplies the credentials."""
        if self.path:
            return self.uri
        user = r"://\g<name>@" if self.backend is Backend.POSTGRES else "://"
        return _SECRET_QUERY.sub("", _USER.sub(user, self.uri)).rstrip("?&")

    @property
    def key(self) -> str:
        """A name for this store's files in caches."""
        store = _POSTGRES_SCHEME.sub("postgresql", self.without_secrets)
        return digest(store if self.workspace in (None, DEFAULT_WORKSPACE) else f"{store} {self.workspace}")

    @property
    def is_default(self) -> bool:
        """Whether this is the store that MLflow itself would use now."""
        try:
            return self.key == Address.of(None).key
        except EvalcoreError:
            return False

    def explain(self, error: BaseException) -> str:
        """The gist of a library's error about this store, without secrets."""
        while (cause := error.__cause__ or error.__context__) and isinstance(cause, Exception):
            if type(error).__module__.partition(".")[0] not in _WRAPPING_LIBRARIES:
                break
            error = cause
        text = str(error).strip().partition("\n")[0] or type(error).__name__
        if (user := _USER.search(self.uri)) and user["password"]:
            text = text.replace(user["password"], HIDDEN).replace(unquote(user["password"]), HIDDEN)
        return redact(text)[:300].rstrip(".")

    def __str__(self) -> str:
        return self.without_secrets.replace(f"postgresql+{_installed_driver()}:", "postgresql:")


StoreLike = Address | str | os.PathLike[str] | None


def chosen_workspace() -> str | None:
    """The workspace that MLflow would use now. Once imported, it may have another for each thread."""
    in_thread = getattr(sys.modules.get("mlflow.utils.workspace_context"), "get_request_workspace", None)
    return in_thread() if in_thread else os.environ.get("MLFLOW_WORKSPACE", "").strip() or None


def workspaces_enabled() -> bool:
    """Whether MLflow's client keeps workspaces apart in a database that it opens itself."""
    return os.environ.get("MLFLOW_ENABLE_WORKSPACES", "").lower() in ("true", "1")


def is_mlruns(folder: Path) -> bool:
    """Whether a folder is a legacy store, and not just a place for artifacts."""
    return any(folder.glob("[0-9]*/meta.yaml"))


@functools.cache
def _installed_driver() -> str:
    """For a URI that names none. SQLAlchemy would insist on one, and not the same one in every version."""
    return next(filter(find_spec, _POSTGRES_DRIVERS), _POSTGRES_DRIVERS[0])


def _sqlite_file(written: str) -> str:
    """SQLAlchemy decodes percent escapes from 2.1 on, so only it can say which file MLflow would open."""
    if "%" not in written:
        return written
    from sqlalchemy import make_url

    return make_url(f"sqlite:///{written}").database or ""


def _sqlite_uri(file: str) -> str:
    """Escaped no more than it must be, as MLflow makes the folders of a URI without decoding it."""
    for written in (file, file.replace("%", "%25").replace("?", "%3F")):
        if "?" not in written and _sqlite_file(written) == file:
            return f"sqlite:///{written}"
    raise EvalcoreError(f"The path {file} has a “?”, which SQLAlchemy can only open from version 2.1.")


def _with_escaped_password(user: re.Match[str]) -> str:
    """Libraries would take what follows an "@" or "/" in a password for the host, and quote it in errors."""
    password = "" if user["password"] is None else f":{quote(unquote(user['password']), safe='')}"
    return f"://{user['name']}{password}@"


def _default_store() -> str:
    return "mlruns" if is_mlruns(Path("mlruns")) else "mlflow.db"
