"""The models that a suite is run on, and the name and step that each is logged under."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evalcore.importers.reported import Model, telling_parts
from evalcore.inputs.files import logger
from evalcore.models.loading import holds_model, model_source

#: In a run's provenance: what its model was loaded from. For a training, a "*" stands for the step.
MODEL_SOURCE = "model_source"


class Checkpoint(NamedTuple):
    """A hub name or a folder.

    Attributes:
        name: The model's name, where that is not the one that it loads under.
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
    # Folders of one name hold different models.
    homes = {
        (each.name or Path(each.source).name, _home(each)) for each in found if Path(each.source).is_dir()
    }
    uses = Counter(name for name, _ in homes)
    found = [
        each._replace(name=str(_home(each))) if uses[each.name or Path(each.source).name] > 1 else each
        for each in found
    ]
    places = list(dict.fromkeys(each.name or each.source for each in found))
    return sorted(found, key=lambda each: (places.index(each.name or each.source), each.step or 0))


def training_name(folder: Path) -> str:
    """The name of the model that is trained in a folder, as `evalcore import` gives it.

    Outside the working folder, it is the path from its last part that is no word such as `out` or `final`.
    """
    folder = folder.expanduser().resolve()
    if Path.cwd() in folder.parents:
        return folder.relative_to(Path.cwd()).as_posix()
    telling = set(telling_parts(folder.as_posix()))
    start = max((place for place, part in enumerate(folder.parts) if part in telling), default=0)
    return "/".join(folder.parts[start:])


def _home(checkpoint: Checkpoint) -> Path:
    """The folder that its model's other checkpoints would share."""
    folder = Path(checkpoint.source).resolve()
    return Path(Model.of(folder.as_posix(), {}).name or folder)


def _within(source: str) -> list[str]:
    folder = Path(source).expanduser()
    saved = [each for each in folder.glob("checkpoint-*") if each.is_dir()]
    whole = list(filter(holds_model, saved))
    if whole and holds_model(folder):
        logger.warning(
            f"{source} holds a model, and only that is run. For its checkpoints, name {folder}/checkpoint-*"
        )
        return [source]
    for each in sorted(set(saved) - set(whole)) if whole else ():
        logger.warning(f"{each} holds no model, and is left out.")
    return list(map(str, whole)) or [source]


def _checkpoint(source: str, revision: str | None) -> Checkpoint:
    if not Path(source).is_dir():
        step = Model.of("model", {"revision": revision}).step
        return Checkpoint(source, revision, None if step is None else source, step)
    folder = Path(source).resolve()
    found = Checkpoint(source, step=Model.of(folder.as_posix(), {}).step)
    is_plain = found.step is None and folder.name in telling_parts(folder.as_posix())
    return found if is_plain else found._replace(name=training_name(_home(found)))
