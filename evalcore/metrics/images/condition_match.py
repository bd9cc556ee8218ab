"""How often a conditional generator makes what it was asked for."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
from PIL import Image

from evalcore._util.code_fingerprints import built_on, callable_setting, identity
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError, NotApplicableError
from evalcore.evidence import Chart
from evalcore.metrics.calls import explaining
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.examples import as_ids
from evalcore.metrics.images.categories import labelling, vote, vote_influences
from evalcore.metrics.images.features import Features, FeatureStatistics
from evalcore.metrics.images.galleries import gallery
from evalcore.metrics.images.measurement import (
    AGAINST_REFERENCE,
    CONDITIONS,
    MAX_CHART_BARS,
    Measurement,
    require_features,
    share_ladder,
)
from evalcore.metrics.images.reference import reference_noise, widened
from evalcore.protocol import Scheme, Setting, SettingLike, fingerprint
from evalcore.result import Direction, Metric, Result

Classifier = Callable[[list[Image.Image]], Iterable[object]]

CONDITION_MATCH_RATE = Metric(
    "condition_match_rate",
    "Condition match",
    Direction.HIGHER,
    conditions=CONDITIONS,
    share=True,
    unbiased_in_n=True,
    about="The share of generated images that a classifier puts in the class that was asked for. "
    "It inherits the classifier's errors, and one typical image a class wins it.",
)

BATCH_SIZE = 64


def condition_match_rate(
    generated: Features,
    *,
    classifier: Features | Classifier | Iterable[object],
    scorer: SettingLike | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The share of images whose class is the one in `generated.labels`.

    Args:
        classifier: Labelled real features, whose nearest images vote; a function from a list of PIL images
            to their classes; or the classes themselves, one an image.
        scorer: The classifier's name. Left out, it is a function's own.

    >>> asked = Features([[0.0], [1.0], [2.0], [3.0]], labels=["cat", "cat", "dog", "dog"])
    >>> condition_match_rate(asked, classifier=["cat", "dog", "dog", "dog"], scorer="my-resnet").value
    0.75
    """
    require_features("condition_match_rate", at_least=1, generated=generated)
    if isinstance(classifier, FeatureStatistics):
        raise NotApplicableError("condition_match_rate needs a classifier, or the real images' features.")
    if generated.labels is None:
        raise NotApplicableError(
            "condition_match_rate needs what each generated image was asked to be: class folders, or labels."
        )
    asked = np.array(generated.labels, dtype=object)[generated.order]
    metric, notes, noise = CONDITION_MATCH_RATE, [], None
    if isinstance(classifier, Features):
        measurement = Measurement(generated, classifier, dataset=dataset)
        votes = vote("condition_match_rate", classifier, generated)
        if unknown := sorted(set(asked) - set(votes.names)):
            raise NotApplicableError(f"condition_match_rate needs real images of the class {unknown[0]!r}.")
        metric, scorer = replace(metric, protocol=AGAINST_REFERENCE), labelling(classifier)
        given = np.array(votes.names, dtype=object)[votes.generated]
        notes = [f"The same vote names {votes.accuracy:.1%} of real images rightly."]
        places = {name: place for place, name in enumerate(votes.names)}
        wanted = np.array([places[name] for name in asked])
        influences = vote_influences(classifier, generated, votes, lambda voted: voted == wanted)
        noise = reference_noise(influences, classifier, generated)
    else:
        measurement = Measurement(generated, dataset=dataset)
        if callable(classifier):
            scorer, classifier = scorer or callable_setting(classifier), _classify(generated, classifier)
        classes = as_ids(classifier, name="The classifier's output", count=len(generated))
        given = np.array(classes, dtype=object)[generated.order]
        if not set(given) & set(asked):
            notes = [f"The classifier gave classes such as {given[0]!r}, and never one such as {asked[0]!r}."]

    matched = asked == given
    estimates = share_ladder(matched, measurement.sizes)
    result = measurement.result(
        metric,
        widened(estimates, noise, highest=1) if noise else estimates,
        details=noise.as_details() if noise else None,
        scorer=None if scorer is None else _on_conditions(Setting.of(scorer), sorted(set(asked))),
        gallery=gallery(
            "Generated images that are not what was asked for",
            generated,
            generated.order[~matched],
            expected=asked[~matched].tolist(),
            predicted=given[~matched].tolist(),
        ),
        charts=[_chart(Counter(asked), Counter(asked[matched]))],
        caption=f"{matched.sum():,} of {len(matched):,} images",
        notes=notes,
    )
    return with_protocol(result, protocol)


def _classify(generated: Features, classifier: Classifier) -> list[str]:
    if generated.pictures is None:
        raise EvalcoreError(
            "A classifier needs the generated images themselves, and not only their features."
        )
    classes = []
    for start in range(0, len(generated), BATCH_SIZE):
        images = [picture.open() for picture in generated.pictures[start : start + BATCH_SIZE]]
        answer = explaining(classifier)(images)
        if len(shape := getattr(answer, "shape", ())) > 1:
            raise EvalcoreError(
                f"A classifier returns one class an image, but gave the shape {tuple(shape)}."
            )
        classes += as_ids(answer, name="The classifier's output", count=len(images))
    return classes


def _on_conditions(classifier: Setting, conditions: list[str]) -> Setting:
    """Asking for easier classes raises the rate as surely as a kinder classifier does."""
    label = f"{classifier}, on {counted(len(conditions), 'class')}"
    # A network's fuller fingerprint goes beside the one that stored results have, and not into it.
    model = classifier.fingerprint(Scheme.MODEL)
    others = tuple(entry for entry in classifier.fingerprints if entry != model)
    together = fingerprint(Scheme.SETTINGS, [identity(replace(classifier, fingerprints=others)), conditions])
    stronger = [fingerprint(Scheme.MODEL, [model, conditions])] if model else []
    return built_on(Setting(label, (*stronger, together), declared=classifier.declared), classifier)


def _chart(asked: Counter[str], matched: Counter[str]) -> Chart:
    rates = {name: matched[name] / count for name, count in sorted(asked.items())}
    worst = sorted(rates, key=rates.__getitem__)[:MAX_CHART_BARS]
    title = "Match by class, lowest first"
    return Chart("bars", title, "Class asked for", "Share that match", worst, [rates[name] for name in worst])
