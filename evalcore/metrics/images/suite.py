"""Every image metric that the sets at hand allow."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from evalcore._util.progress import Progress, silent
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.inputs.settings import protocol_settings
from evalcore.metrics.estimates import all_with_protocol
from evalcore.metrics.images import IMAGE_METRICS
from evalcore.metrics.images.categories import category_coverage
from evalcore.metrics.images.condition_match import Classifier, condition_match_rate
from evalcore.metrics.images.duplicates import duplicate_share
from evalcore.metrics.images.features import Features, FeatureStatistics
from evalcore.metrics.images.fid import fid
from evalcore.metrics.images.kid import kid
from evalcore.metrics.images.memorisation import memorisation_rate
from evalcore.metrics.images.prdc import prdc
from evalcore.metrics.images.vendi import vendi
from evalcore.protocol import SettingLike
from evalcore.result import Result

_WON_BY_COPYING = ("fid", "kid", "prdc_precision", "prdc_recall", "prdc_coverage")


def image_metrics(
    *,
    real: Features | FeatureStatistics,
    generated: Features | FeatureStatistics,
    training: Features | None = None,
    held_out: Features | None = None,
    classifier: Classifier | Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    k: int = 5,
    metrics: Collection[str] = (),
    dataset: str | None = None,
    progress: Progress = silent,
    protocol: Mapping[str, SettingLike] | None = None,
) -> list[Result]:
    """Realism, coverage and memorisation together.

    A metric that the sets do not allow is left out, and a note on the first result says why.

    Args:
        training: What the generator was trained on, for memorisation. Left out, it is `real`.
        classifier: Names the generated images' classes. Left out, the nearest real images vote.
        scorer: The classifier's name. Left out, it is a function's own.
        metrics: Only these, by their functions' names. One that the sets do not allow is then an error.
    """
    # Each metric refuses statistics where it needs rows.
    protocol_settings(protocol)  # A mistake is told before the work, and not after.
    reals, samples = cast(Features, real), cast(Features, generated)
    measures: dict[str, Callable[[], Result | Sequence[Result]]] = {
        "fid": lambda: fid(real=real, generated=generated, dataset=dataset),
        "kid": lambda: kid(real=reals, generated=samples, dataset=dataset),
        "prdc": lambda: prdc(real=reals, generated=samples, k=k, dataset=dataset),
        "vendi": lambda: vendi(samples, dataset=dataset),
        "duplicate_share": lambda: duplicate_share(real=reals, generated=samples, dataset=dataset),
        "memorisation_rate": lambda: memorisation_rate(
            training=reals if training is None else training,
            generated=samples,
            held_out=held_out,
            dataset=dataset,
        ),
        "category_coverage": lambda: category_coverage(real=reals, generated=samples, dataset=dataset),
        "condition_match_rate": lambda: condition_match_rate(
            samples, classifier=reals if classifier is None else classifier, scorer=scorer, dataset=dataset
        ),
    }
    if unknown := sorted(set(metrics) - set(IMAGE_METRICS)):
        raise EvalcoreError(f"There is no image metric {unknown[0]!r}. There are {', '.join(IMAGE_METRICS)}.")
    required = {"fid", *metrics}
    required |= {"memorisation_rate"} if training is not None or held_out is not None else set()
    required |= {"condition_match_rate"} if classifier is not None else set()
    chosen = [name for name in IMAGE_METRICS if name in (metrics or required | _expected(real, generated))]

    results: list[Result] = []
    left_out = []
    for done, name in enumerate(chosen):
        progress("Measuring", done, len(chosen))
        try:
            found = measures[name]()
        except NotApplicableError as error:
            if name in required:
                raise
            left_out.append(f"Left out: {error}")
        else:
            results += [found] if isinstance(found, Result) else found
    progress("Measuring", len(chosen), len(chosen))
    if any(result.details.get("copies") for result in results):
        # The warning goes beside the value, as a table may show this column without the memorisation rate.
        results = [
            replace(result, caption="flattered by copying") if result.metric in _WON_BY_COPYING else result
            for result in results
        ]
    return all_with_protocol(
        [replace(results[0], notes=(*results[0].notes, *left_out)), *results[1:]], protocol
    )


def _expected(real: Features | FeatureStatistics, generated: Features | FeatureStatistics) -> set[str]:
    """The metrics that a user would look for, given what kind of sets these are."""
    if not isinstance(generated, Features):
        return set()
    if not isinstance(real, Features):
        return {"vendi"}
    expected = {"kid", "prdc", "vendi", "duplicate_share", "memorisation_rate"}
    if len(categories := set(real.labels or ())) > 1:
        expected.add("category_coverage")
        if categories & set(generated.labels or ()):
            expected.add("condition_match_rate")
    return expected
