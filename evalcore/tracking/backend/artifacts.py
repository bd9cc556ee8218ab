"""A run's files. Whatever a store says, nothing outside that run's own artifacts is read."""

import functools
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from evalcore._util.files import cache_folder, write_atomically
from evalcore.errors import EvalcoreError
from evalcore.tracking.backend.address import Address, Backend
from evalcore.tracking.backend.client import using_mlflow
from evalcore.tracking.backend.databases import ARTIFACT_FOLDER
from evalcore.tracking.backend.repositories import Repository, is_remote
from evalcore.tracking.format.evidence import matches_digest

_FOLDER = "evalcore"


@dataclass(frozen=True, slots=True)
class Artifacts:
    """The files that evalcore keeps with one run, each named by its content.

    Attributes:
        uri: The run's `artifact_uri`, which anyone who can write to the store may have chosen.
    """

    address: Address
    run_id: str
    uri: str

    @property
    def are_remote(self) -> bool:
        """Whether they lie on a server or in cloud storage."""
        return is_remote(self.address, self.uri)

    def check_reachable(self) -> None:
        """Raise EvalcoreError if evalcore would refuse the place where they are."""
        if not _local_folders(self):
            Repository.of(self.address, self.uri)

    def save(self, name: str, content: bytes) -> None:
        self._check_uri()
        if (recorded := self._recorded_folder()) is None:
            Repository.of(self.address, self.uri).upload(_FOLDER, name, content)
            return
        # In a store that has moved, new runs are still recorded under their experiment's old folder.
        folders = self._folders_in_moved_store(recorded)
        home = next((folder for folder in folders if folder.parent.parent.is_dir()), recorded)
        write_atomically(home / _FOLDER / name, content)

    def find(self, name: str) -> Path:
        """The path of a file on this machine, to which it is downloaded once if need be."""
        if not (folders := _local_folders(self)):
            return self._download(name)
        for folder, *above in folders:
            if (path := folder / name).is_file():
                if any(map(os.path.islink, (path, folder, *above))):
                    raise EvalcoreError(f"{path} is a link that leads out of the run's artifacts.")
                return path
        raise EvalcoreError(
            f"{name} is not in {folders[-1][0]}. If the store was moved or copied, put its artifact "
            "folder beside it. If the run was logged on another machine, mount that folder here."
        )

    def read_logged(self, name: str) -> bytes:
        """A file that MLflow itself logged, by its path among the run's artifacts."""
        if ".." in name or "\\" in name or PurePosixPath(name).is_absolute():
            raise EvalcoreError(f"{name} is not among the run's artifacts.")
        if not (folders := _local_folders(self)):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as copies:
                Repository.of(self.address, self.uri).download(name, copy := Path(copies) / "copy")
                return copy.read_bytes()
        for _, folder, run_folder in folders:
            if (path := folder / name).is_file():
                if not path.resolve().is_relative_to(run_folder.parent.resolve() / run_folder.name):
                    raise EvalcoreError(f"{path} is a link that leads out of the run's artifacts.")
                with using_mlflow(self.address):
                    return path.read_bytes()
        raise EvalcoreError(f"{name} is not in {folders[-1][1]}.")

    def _check_uri(self) -> None:
        parts = urlsplit(self.uri)
        path = PurePosixPath(unquote(parts.path).replace("\\", "/"))
        if (
            not re.fullmatch(r"[\w-]+", self.run_id)
            or path.parts[-2:] != (self.run_id, "artifacts")
            or ".." in path.parts
        ):
            raise EvalcoreError("The run's artifact location is not a folder of its own.")

    def _recorded_folder(self) -> Path | None:
        if self.uri.startswith("mlflow-artifacts:") and self.address.path and not self.are_remote:
            # A server's database, opened directly. Its files are where `mlflow server` puts them by default.
            return self.address.path.with_name(ARTIFACT_FOLDER) / urlsplit(self.uri).path.lstrip("/")
        if self.uri.startswith("file:"):
            return Path(url2pathname(urlsplit(self.uri).path))
        is_path = len(urlsplit(self.uri).scheme) < 2  # One letter is a Windows drive.
        return Path(self.uri) if is_path else None

    def _folders_in_moved_store(self, recorded: Path) -> Iterator[Path]:
        """Where `ROOT/[EXPERIMENT/]RUN/artifacts` would be if it had travelled with the store."""
        if path := self.address.path:
            root, depths = (path, [3]) if self.address.backend is Backend.FOLDER else (path.parent, [3, 4])
            names = recorded.relative_to(recorded.anchor).parts
            yield from (root.joinpath(*names[-depth:]) for depth in depths)

    def _download(self, name: str) -> Path:
        path = cache_folder("artifacts") / self.address.key / self.run_id / name
        if not (path.is_file() and matches_digest(path)):
            Repository.of(self.address, self.uri).download(f"{_FOLDER}/{name}", path)
        return path


@functools.lru_cache(maxsize=1024)  # A table asks for each of its cells.
def _local_folders(artifacts: Artifacts) -> list[tuple[Path, Path, Path]]:
    """Where a run's files may be on this machine, each with the two folders above it, which are the run's."""
    artifacts._check_uri()
    if (recorded := artifacts._recorded_folder()) is None:
        return []
    folders = [*artifacts._folders_in_moved_store(recorded), recorded]
    return [(folder / _FOLDER, folder, folder.parent) for folder in folders]
