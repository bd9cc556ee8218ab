"""Results that could not be stored, kept on this machine until `evalcore send` delivers them."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from evalcore.atomic import publish
from evalcore.errors import EvalcoreError
from evalcore.folders import data_folder
from evalcore.tracking.address import Address, StoreLike
from evalcore.tracking.bundles import load_bundle, save_bundle
from evalcore.tracking.delivery import Delivery
from evalcore.tracking.documents import FORMAT, Document, UnreadableError, decode, encode

_LABEL = "destination.json"


class _Destination(Document, kw_only=True):
    store: str
    run_id: str
    record_id: str


@dataclass(frozen=True)
class Kept:
    """A folder of results that wait to be sent."""

    folder: Path

    def delivery(self, tracking_uri: StoreLike = None) -> Delivery:
        """The results, bound for `tracking_uri` or else for the store that they were meant for."""
        try:
            label = decode((self.folder / _LABEL).read_text(encoding="utf-8", errors="replace"), _Destination)
        except OSError:
            raise EvalcoreError(f"{self.folder} holds no results that wait to be sent.") from None
        except UnreadableError as error:
            raise EvalcoreError(f"{self.folder / _LABEL} {error}.") from None
        intended = Address.of(label.store)
        # The default store's URI may hold the password that was left out of the label.
        address = Address.of(tracking_uri) if tracking_uri or intended.is_default else intended
        run = replace(load_bundle(self.folder), run_id=label.run_id if address.key == intended.key else "")
        return Delivery(run, address, label.record_id)

    def discard(self) -> None:
        """Remove what we put in the folder, and the folder too if that was all."""
        (self.folder / _LABEL).unlink(missing_ok=True)
        (self.folder / "run.json").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "evidence", ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()


def waiting() -> list[Kept]:
    """What this user has waiting on this machine, oldest first."""
    return [Kept(label.parent) for label in sorted(data_folder("outbox").glob(f"*/{_LABEL}"))]


def keep(delivery: Delivery) -> str:
    """Save results wherever there is room, and return a sentence that tells the user what became of them."""
    bare = replace(delivery.run, results=tuple(replace(r, evidence=None) for r in delivery.run.results))
    for run, loss in ((delivery.run, ""), (bare, ", without their examples,")):
        if _save(replace(delivery, run=run), lambda: data_folder("outbox")):
            return f"The results are kept on this machine{loss} until you run `evalcore send`."
        if folder := _save(replace(delivery, run=run), lambda: Path(tempfile.mkdtemp(prefix="evalcore-"))):
            return f"The results are kept{loss} in a temporary folder. Run `evalcore send {folder}` soon."
    return "There was no room to keep the results on this machine either."


def _save(delivery: Delivery, parent: Callable[[], Path]) -> Path | None:
    run, folder = delivery.run, None
    label = _Destination(
        format=FORMAT, store=delivery.address.without_secrets, run_id=run.run_id, record_id=delivery.record_id
    )
    try:
        folder = parent() / delivery.record_id
        save_bundle(run, folder)
        publish(folder / _LABEL, encode(label).encode())
    except (OSError, EvalcoreError):
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return None
    return folder
