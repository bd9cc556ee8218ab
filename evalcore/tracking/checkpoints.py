"""The models that a suite is run on, and the name and step that each is logged under."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalcore.importers.reported import Model
from evalcore.models.loading import model_source

#: In a run's provenance: what its model was loaded from, and the suite that it ran.
MODEL_SOURCE, SUITE = "model_source", "suite"


class Checkpoint(NamedTuple):
    """A hub name or a folder.

    Attributes:
        name: What its other checkpoints share, where `source` or `revision` holds a step.
    """

    source: str
    revision: str | None = None
    name: str | None = None
    step: int | None = None

    def label(self, loaded_as: str) -> str:
        """Its model's name. What loading added to the last part of its source, such as a dtype, stays."""
        own = f"{self.source}@{self.revision}" if self.revision else Path(self.source).resolve().name
        return loaded_as if self.name is None else self.name + loaded_as.removeprefix(own)

    def provenance(self) -> dict[str, str]:
        folder = Path(self.source).expanduser()
        return {MODEL_SOURCE: str(folder.resolve()) if folder.is_dir() else self.source}


def find_checkpoints(sources: Sequence[str], revisions: Sequence[str] = ()) -> list[Checkpoint]:
    """Each model's checkpoints by step. A Trainer's output folder stands for those in it.

    A path that holds no model is refused now, and not when those before it are done.
    """
    found = [
        _checkpoint(model_source(each), revision or None)
        for source in sources
        for each in _within(source)
        for revision in revisions or [""]
    ]
    found = list({(each.provenance()[MODEL_SOURCE], each.revision): each for each in found}.values())
    # Folders are known by their last part, which `a/final` and `b/final` share.
    uses = Counter((Path(each.source).name, each.revision) for each in found)
    found = [
        each._replace(name=training_name(Path(each.source)))
        if each.name is None
        and uses[Path(each.source).name, each.revision] > 1
        and Path(each.source).is_dir()
        else each
        for each in found
    ]
    places = list(dict.fromkeys(each.name or each.source for each in found))
    return sorted(found, key=lambda each: (places.index(each.name or each.source), each.step or 0))


def training_name(folder: Path) -> str:
    """The name of the model that is trained in a folder, as `evalcore import` gives it."""
    folder = folder.expanduser().resolve()
    return folder.relative_to(Path.cwd()).as_posix() if Path.cwd() in folder.parents else folder.name


def _within(source: str) -> list[str]:
    folder = Path(source).expanduser()
    is_model = any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))
    saved = [] if is_model else [str(each) for each in folder.glob("checkpoint-*") if each.is_dir()]
    return saved or [source]


def _checkpoint(source: str, revision: str | None) -> Checkpoint:
    if not Path(source).is_dir():
        step = Model.of("model", {"revision": revision}).step
        return Checkpoint(source, revision, None if step is None else source, step)
    name, step, _ = Model.of(Path(source).resolve().as_posix(), {})
    return Checkpoint(source, None, None if step is None else training_name(Path(name or source)), step)
