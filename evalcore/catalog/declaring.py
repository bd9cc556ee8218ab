"""State a setting that a run did not record."""

from __future__ import annotations

from evalcore.catalog.full import FullCatalog
from evalcore.protocol import SettingLike
from evalcore.run import Run
from evalcore.tracking.address import StoreLike
from evalcore.tracking.declaring import write_declaration


def declare(
    *runs: str,
    only_dataset: str | None = None,
    only_metric: str | None = None,
    tracking_uri: StoreLike = None,
    **settings: SettingLike,
) -> list[Run]:
    """Declare protocol fields or conditions of stored runs, such as `tokenizer="gpt2"`, and return the runs.

    They fill in the results that lack them, and are shown as declared. What was measured or recorded is never
    replaced, but an earlier declaration is.

    Args:
        runs: Each an id, a unique name or an id prefix.
        only_dataset, only_metric: Leave the runs' other results alone.
    """
    with FullCatalog(tracking_uri) as catalog:
        found = [catalog.run(run) for run in runs]
        write_declaration(found, settings, dataset=only_dataset, metric=only_metric, address=catalog.address)
        catalog.refresh()
        return catalog.load(run.run_id for run in found)
