"""The mean of a number for each sample: a reward, a grade, or a metric of the user's own."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Floats
from evalcore._util.text import counted
from evalcore.errors import EvalcoreError
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.scores.correction import corrected
from evalcore.metrics.scores.naming import as_direction, named_metric
from evalcore.metrics.scores.values import as_number, per_sample, read_scores, require_within
from evalcore.metrics.text.rates import refined
from evalcore.metrics.text.samples import Samples
from evalcore.protocol import GIVEN_LABELS, Setting, SettingLike
from evalcore.result import Direction, Estimator, Metric, Result
from evalcore.stats.scores import Scale, score_estimate


def mean_score(
    values: Iterable[object],
    *,
    name: str = "score",
    scorer: SettingLike | None = None,
    direction: Direction | str | None = None,
    bounds: tuple[float, float] | None = None,
    count_missing_as: float | None = None,
    trusted: Iterable[object] | None = None,
    prompt_ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    samples: Samples | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The mean over prompts of the mean of each prompt's scores.

    Args:
        values: One number a sample, shape (n,), or one row of samples a prompt, shape (prompts, samples).
            None or NaN marks a score that is missing.
        name: Names the metric.
        scorer: What gave the scores, such as a reward model, or a judge and its rubric.
        direction: "higher", "lower" or "none". Left out, it is none, unless the name is one such as
            "reward" or "loss".
        bounds: The lowest and highest score possible, such as (1, 10). They are protocol.
        count_missing_as: The score that a missing one gets. Left out, missing scores are counted beside
            the mean, and a comparison claims only what holds whatever they were.
        trusted: Labels that correct the scorer's bias, in the shape of `values`, with None for all but a
            random sample of the prompts. This is prediction-powered inference.
        prompt_ids: The prompt of each entry of `values`. Two results pair on them.
        groups: Prompts in one group are not independent.
        samples: In place of `prompt_ids` and `groups`, the Samples that were scored. Their texts and
            conditions travel with the result.
        protocol: Fields of your own, which must match for two results to be compared.

    >>> reward = mean_score([1, 3, 8, None], prompt_ids=list("aabb"), name="reward")
    >>> reward.value, reward.caption
    (5.0, '3 scores, 1 missing')
    """
    about = (
        "The mean score, with every prompt counting equally. "
        "It speaks only for prompts like these, and is only as good as its scorer."
    )
    scores, samples = read_scores(
        values, name="values", prompt_ids=prompt_ids, groups=groups, samples=samples
    )
    result = score_result(
        named_metric(name, direction, Estimator.RATIO, about),
        scores,
        samples,
        scorer=scorer,
        dataset=dataset,
        bounds=None if bounds is None else _checked_bounds(bounds),
        count_missing_as=count_missing_as,
        trusted=trusted,
    )
    return with_protocol(result, protocol)


def measure(
    metric: Metric,
    values: Iterable[object],
    *,
    weights: Iterable[object] | None = None,
    scorer: SettingLike | None = None,
    prompt_ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    samples: Samples | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The Result of a Metric of your own, from a number for each sample.

    Args:
        metric: Its estimator is "ratio" for a mean, "rate" for a mean from 0 to 1, or "exp_ratio".
        values: As for `mean_score`, like the arguments from `scorer` on.
        weights: In the shape of `values`. The metric is then Σvalues / Σweights, such as errors over words.
        scorer: Left out, it is the metric's name.

    >>> measure(Metric("wer", "Word error rate", "lower", "ratio"), [1, 2], weights=[4, 8]).value
    0.25
    """
    if not isinstance(metric, Metric):
        raise EvalcoreError(f"measure takes an ec.Metric first, but got {type(metric).__name__}.")
    if metric.estimator not in (Estimator.RATIO, Estimator.RATE, Estimator.EXP_RATIO):
        raise EvalcoreError(
            f'The estimator of {metric.name} must be "ratio", "rate" or "exp_ratio", but is '
            f'"{metric.estimator}". For a function of all the outputs, use corpus_score.'
        )
    scores, samples = read_scores(
        values, name="values", prompt_ids=prompt_ids, groups=groups, samples=samples
    )
    metric = _checked_metric(metric, samples)
    scorer = metric.name if scorer is None else scorer
    if weights is None:
        return with_protocol(score_result(metric, scores, samples, scorer=scorer, dataset=dataset), protocol)
    sizes = per_sample(weights, samples, name="weights")
    require_within(sizes, 0, math.inf, name="weights")
    if len(absent := np.flatnonzero(np.isnan(scores + sizes))):
        raise EvalcoreError(f"With weights, no value or weight may be missing, but index {absent[0]} is.")
    if not sizes.any():
        raise EvalcoreError(f"Every weight is 0, so there is no {metric.name}.")
    if metric.estimator is Estimator.RATE and len(outside := np.flatnonzero((scores < 0) | (scores > sizes))):
        raise EvalcoreError(
            f"A rate's values are from 0 to their weights, but that at index {outside[0]} is not."
        )
    totals, sizes = samples.sums(scores), samples.sums(sizes)
    is_rate = metric.estimator is Estimator.RATE
    seen = np.array([0, 1]) if is_rate else totals[sizes > 0] / sizes[sizes > 0]
    scale = Scale(float(seen.min()), float(seen.max()), is_rate, 0.0)
    result = samples.result(
        metric,
        {"total": totals, "weight": sizes},
        scorer=refined(Setting.of(scorer), pooled="by weight"),
        examples=samples.graded_against(samples.expected),
        dataset=dataset,
        details=scale.as_details(),
    )
    assert result.evidence is not None
    found = score_estimate(result.evidence.table(), metric.estimator, scale)
    return with_protocol(replace(result, **found._asdict()), protocol)


def _checked_metric(metric: Metric, samples: Samples) -> Metric:
    """Samples depend on how they were drawn, whether or not the metric says so."""
    for name in ("protocol", "conditions"):
        if isinstance(given := getattr(metric, name), str):
            raise EvalcoreError(f"The {name} of {metric.name} is a tuple of names, such as ({given!r},).")
    drawn = (field for field in samples.conditions if field != "model")
    return replace(
        metric,
        direction=as_direction(metric.direction),
        estimator=Estimator(metric.estimator),
        protocol=tuple(metric.protocol),
        conditions=tuple(dict.fromkeys([*metric.conditions, *drawn])),
    )


def score_result(
    metric: Metric,
    scores: Floats,
    samples: Samples,
    *,
    scorer: SettingLike | None,
    dataset: str | None,
    bounds: tuple[float, float] | None = None,
    count_missing_as: float | None = None,
    trusted: Iterable[object] | None = None,
) -> Result:
    """The mean of one score a sample, as a result of `metric`."""
    limits = (0.0, 1.0) if metric.estimator is Estimator.RATE else bounds
    if limits:
        require_within(scores, *limits, name="values")
    setting: Setting | None = GIVEN_LABELS if scorer is None else Setting.of(scorer)
    shown, lost = samples.lists(pa.array(scores, from_pandas=True)), int(np.isnan(scores).sum())
    caption = counted(len(scores) - lost, "score")
    if absent := lost + samples.depth.missing:
        caption += f", {absent:,} missing"
    if count_missing_as is not None:
        count_missing_as = _checked_filler(count_missing_as, limits)
        scores = np.nan_to_num(scores, nan=count_missing_as)
        setting = refined(setting, missing=count_missing_as)
    elif lost == len(scores):
        raise EvalcoreError(f"All {counted(lost, 'score')} are missing, so there is no {metric.name}.")

    known = ~np.isnan(scores)
    counts = samples.sums(known)
    means = samples.sums(np.where(known, scores, 0)) / np.maximum(counts, 1)
    # A prompt with no score left keeps its row, so that the dataset stays the same.
    columns = {"total": means, "weight": np.minimum(counts, 1), "samples": counts.astype(np.int64)}
    missing = 1 - counts / samples.counts
    if missing.any():
        columns["missing"] = missing
    lowest, highest = limits or (float(np.nanmin(scores)), float(np.nanmax(scores)))
    scale = Scale(lowest, highest, bool(limits), float(missing.mean()))
    result = samples.result(
        metric,
        {**columns, "scores": shown},
        scorer=setting,
        examples=samples.graded_against(samples.expected),
        dataset=dataset,
        caption=caption,
        details={"samples": len(scores), "missing": absent, **scale.as_details()},
    )
    assert result.evidence is not None
    if bounds or (not limits and not (result.stderr or 0) > 1e-12 * abs(result.value)):
        result = replace(result, **score_estimate(result.evidence.table(), metric.estimator, scale)._asdict())
    if bounds:
        result = replace(
            result, protocol={**result.protocol, "bounds": Setting(f"{lowest:g} to {highest:g}")}
        )
    notes = [_missing_note(lost, len(scores), count_missing_as)] if lost else []
    if result.low is None and np.count_nonzero(counts) > 1 and trusted is None:
        notes.append("The scores do not vary, so they give no interval. Their bounds would give one.")
    result = replace(result, notes=(*notes, *result.notes))
    return result if trusted is None else corrected(result, scores, trusted, samples, scale)


def _missing_note(lost: int, count: int, filler: float | None) -> str:
    fate = "the mean is over the rest" if filler is None else f"counted as {filler:g}"
    return f"{lost:,} of {counted(count, 'score')} {'is' if lost == 1 else 'are'} missing, and {fate}."


def _checked_bounds(bounds: object) -> tuple[float, float]:
    ends = [as_number(end) for end in bounds] if isinstance(bounds, Iterable) else []
    if len(ends) != 2 or ends[0] is None or ends[1] is None or not -math.inf < ends[0] < ends[1] < math.inf:
        raise EvalcoreError(
            f"bounds are the lowest and the highest score, such as (1, 10), but got {bounds!r}."
        )
    return ends[0], ends[1]


def _checked_filler(given: object, limits: tuple[float, float] | None) -> float:
    number = as_number(given)
    if number is None or not math.isfinite(number) or (limits and not limits[0] <= number <= limits[1]):
        raise EvalcoreError(f"count_missing_as must be a score that is possible, but got {given!r}.")
    return number
