"""State a setting that a run did not record."""

from __future__ import annotations

from evalcore.catalog.catalog import Catalog
from evalcore.protocol import SettingLike
from evalcore.run import Run
from evalcore.tracking.address import StoreLike
from evalcore.tracking.declaring import write_declaration


def declare(
    run: str,
    *,
    only_dataset: str | None = None,
    only_metric: str | None = None,
    tracking_uri: StoreLike = None,
    **settings: SettingLike,
) -> Run:
    """Declare protocol fields or conditions of a stored run, such as `tokenizer="gpt2"`, and return the run.

    They fill in the results that lack them, and are shown as declared. What was measured or recorded is never
    replaced, but an earlier declaration is.

    Args:
        run: Its id, unique name or id prefix.
        only_dataset, only_metric: Leave the run's other results alone.
    """
    with Catalog(tracking_uri) as catalog:
        found = catalog.run(run)
        write_declaration(found, settings, dataset=only_dataset, metric=only_metric, address=catalog.address)
        catalog.refresh()
        return catalog.run(found.run_id)
