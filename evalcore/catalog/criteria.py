"""Setting an experiment's criteria, once they have been checked against its results."""

import difflib

from evalcore._util.text import listed
from evalcore.analysis.criteria import Criteria, fits, last_fitting, strays
from evalcore.catalog.catalog import FullCatalog
from evalcore.errors import EvalcoreError
from evalcore.result import ResultKey
from evalcore.tracking import reviews


def result_directions(catalog: FullCatalog, experiment: str) -> dict[ResultKey, bool]:
    """Whether each of an experiment's results says which way is better. Training logs come last."""
    series = catalog.series(experiment=experiment).sort_values("training_log", kind="stable")
    keys = map(ResultKey, series.dataset, series.metric, series.variant)
    return dict(zip(keys, series.direction != "none", strict=True))


def set_criteria(
    catalog: FullCatalog, experiment: str, criteria: Criteria, *, author: str | None = None
) -> None:
    """A mistyped name is refused, as it would leave every candidate incomplete."""
    known = result_directions(catalog, experiment)
    for name in strays([*criteria.names, *criteria.directions], known) if known else ():
        metrics = sorted({key.metric for key in known})
        close = difflib.get_close_matches(name[:250], metrics, n=1)
        advice = f"Did you mean {close[0]!r}?" if close else f"It has {listed(metrics, most=12)}."
        raise EvalcoreError(f"The experiment {experiment!r} has no result that {name!r} could mean. {advice}")
    for name in criteria.names:
        meant = [key for key in known if fits(key, name)]
        if meant and not any(known[key] or last_fitting(key, criteria.directions) for key in meant):
            raise EvalcoreError(f"{name} does not say which way is better, so give it a direction too.")
    reviews.set_criteria(experiment, criteria, author=author, tracking_uri=catalog.address)
