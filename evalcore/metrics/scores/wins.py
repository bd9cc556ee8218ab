"""How often a judge prefers a model's answer to an opponent's."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from evalcore._util.arrays import Flags, Floats
from evalcore.errors import EvalcoreError
from evalcore.metrics.estimates import with_protocol
from evalcore.metrics.scores.mean import score_result
from evalcore.metrics.scores.naming import named_metric
from evalcore.metrics.scores.values import per_sample, read_scores, require_within
from evalcore.metrics.text.samples import Samples
from evalcore.protocol import Setting, SettingLike
from evalcore.result import Direction, Estimator, Result
from evalcore.stats.estimators import Clusters, estimate
from evalcore.stats.intervals import Reach
from evalcore.stats.significance import paired_difference, unpaired_difference

_ABOUT = (
    "How often the judge prefers this model's answer to the opponent's, with a tie as half a win. "
    "It holds for this opponent and this judge, and does not tell by how much an answer is better."
)


def win_rate(
    outcomes: Iterable[object],
    *,
    opponent: SettingLike,
    judge: SettingLike,
    name: str = "win_rate",
    shown_first: Iterable[object] | None = None,
    lengths: Iterable[object] | None = None,
    opponent_lengths: Iterable[object] | None = None,
    count_missing_as: float | None = None,
    trusted: Iterable[object] | None = None,
    prompt_ids: Iterable[object] | None = None,
    groups: Iterable[object] | None = None,
    samples: Samples | None = None,
    dataset: str | None = None,
    protocol: Mapping[str, SettingLike] | None = None,
) -> Result:
    """The mean over prompts of the share of each prompt's games that the model won.

    Args:
        outcomes: For each game, 1 for a win, 0 for a loss, 0.5 for a tie, or the judge's chance of a win.
            Shape (n,) or (prompts, games). None or NaN marks a verdict that is missing.
        opponent, judge: Whom it played, and who decided. Both are protocol.
        shown_first: For each game, whether the judge saw this answer first. It gives the position bias.
        lengths, opponent_lengths: The two answers' lengths in each game. They give the length bias.
        count_missing_as: As for `mean_score`, like the arguments after it.

    >>> won = win_rate([1, 1, 0.5, 0], opponent="v1", judge="j3")
    >>> won.value, won.caption
    (0.625, '2 won, 1 tied, 1 lost')
    """
    for field, value in {"opponent": opponent, "judge": judge}.items():
        if value is None or value == "":
            raise EvalcoreError(f"A win rate means nothing without its {field}. Name it with {field}=.")
    scores, samples = read_scores(
        outcomes, name="outcomes", prompt_ids=prompt_ids, groups=groups, samples=samples
    )
    require_within(scores, 0, 1, name="outcomes", meaning=" (1 is a win, 0.5 a tie and 0 a loss)")
    metric = replace(named_metric(name, Direction.HIGHER, Estimator.RATE, _ABOUT), protocol=("opponent",))
    result = score_result(
        metric,
        scores,
        samples,
        scorer=judge,
        dataset=dataset,
        count_missing_as=count_missing_as,
        trusted=trusted,
    )
    tally = {
        "won": int((scores > 0.5).sum()),
        "tied": int((scores == 0.5).sum()),
        "lost": int((scores < 0.5).sum()),
    }
    counts = {**tally, "missing": result.details["missing"]} if result.details["missing"] else tally
    caption = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
    result = replace(
        result,
        caption=caption if trusted is None else result.caption,
        details={**result.details, **tally},
        protocol={**result.protocol, "opponent": Setting.of(opponent)},
    )
    if shown_first is not None:
        result = _with_position(result, scores, samples, per_sample(shown_first, samples, name="shown_first"))
    if lengths is not None and opponent_lengths is not None:
        lead = per_sample(lengths, samples, name="lengths")
        lead = lead - per_sample(opponent_lengths, samples, name="opponent_lengths")
        result = _with_bias(result, scores, samples, "length", {"longer": lead > 0, "shorter": lead < 0})
    elif lengths is not None or opponent_lengths is not None:
        raise EvalcoreError("The length bias needs both lengths and opponent_lengths.")
    return with_protocol(result, protocol)


def _with_position(result: Result, scores: Floats, samples: Samples, first: Floats) -> Result:
    if len(odd := np.flatnonzero((first != 0) & (first != 1) & ~np.isnan(first))):
        raise EvalcoreError(f"shown_first must be true or false, but index {odd[0]} holds {first[odd[0]]:g}.")
    sides = {"shown first": first == 1, "shown second": first == 0}
    for place, games in sides.items():
        if games.all():
            # A judge's taste for one position is then all in the rate, and would pass for a model's lead.
            note = f"The answer was always {place}, so any position bias is part of this rate."
            protocol = {**result.protocol, "position": Setting(f"always {place}")}
            return replace(result, protocol=protocol, notes=(*result.notes, note))
    return _with_bias(result, scores, samples, "position", sides)


def _with_bias(
    result: Result, scores: Floats, samples: Samples, kind: str, sides: Mapping[str, Flags]
) -> Result:
    """The win rate in the games of the first side, less that in the games of the second."""
    identity = samples.examples.columns()
    one, other = (
        Clusters.of(
            pa.table(
                {**identity, "total": samples.sums(np.where(games, scores, 0)), "weight": samples.sums(games)}
            )
        )
        for games in (side & ~np.isnan(scores) for side in sides.values())
    )
    if not (one.weights.any() and other.weights.any()):
        note = f"The {kind} bias is not known: it needs games where the answer is {' and '.join(sides)}."
        return replace(result, notes=(*result.notes, note))
    gap, found = one.ratio - other.ratio, paired_difference(other, one, Estimator.RATE)
    if found is None:
        before, after = (Reach.of(estimate(side, Estimator.RATE)) for side in (other, one))
        found = unpaired_difference(gap, [before.mirrored(), after], "") if before and after else None
    low, high = (math.nan, math.nan) if not found or found.low is None else (found.low, found.high or 0.0)
    first, second = sides
    note = (
        f"{kind.capitalize()} bias: it wins {one.ratio:.1%} when {first}, "
        f"and {other.ratio:.1%} when {second}, a gap of {100 * gap:+.1f} points "
        f"[{100 * low:+.1f}, {100 * high:+.1f}]."
    )
    details = {**result.details, f"{kind}_bias": {"value": gap, "low": low, "high": high}}
    return replace(result, notes=(*result.notes, note), details=details)
