"""The best test of a difference that two results' evidence allows."""

from __future__ import annotations

import math
import statistics
from dataclasses import replace

from scipy import special

from evalcore.comparison.pairing import load_pairing
from evalcore.errors import EvidenceUnavailableError, UnmatchedSeedsError
from evalcore.evidence import SUM_COLUMNS, has_sums
from evalcore.result import Estimator, Result, replicate_values
from evalcore.stats.estimators import Clusters
from evalcore.stats.intervals import Z_95
from evalcore.stats.significance import Difference, paired_difference, t_difference


def measure_difference(baseline: Result, candidate: Result) -> Difference:
    """Candidate minus baseline: between seeds if there are any, or paired, or unpaired, or bare."""
    delta = candidate.value - baseline.value
    if not math.isfinite(delta):
        return Difference(delta, method="no test, as a value is not finite")
    paired, lost = None, ""
    try:
        paired = _paired(baseline, candidate)
    except UnmatchedSeedsError:
        pass
    except EvidenceUnavailableError as error:
        lost = str(error)
    found = _between_seeds(baseline, candidate, paired) or paired or _unpaired(baseline, candidate)
    found = found or Difference(delta, method="no test, as an error is not known")
    return replace(found, lost_evidence=lost) if lost else found


def may_pair(baseline: Result | None, candidate: Result) -> bool:
    """Whether a test would read their evidence. Against a reference, each side has images of its own."""
    alike = baseline is not None and baseline.definition.estimator is candidate.definition.estimator
    return alike and "reference" not in candidate.definition.protocol


def _paired(baseline: Result, candidate: Result) -> Difference | None:
    estimator = candidate.definition.estimator
    pairing = load_pairing(baseline, candidate, SUM_COLUMNS) if may_pair(baseline, candidate) else None
    if pairing is None or not pairing.is_complete:
        return None
    tables = pairing.shared()
    if not has_sums(*tables):
        return None
    first, second = map(Clusters.of, tables)
    # A whole-set metric pairs only if its evidence is linearised: each example's share of the value.
    linearised = math.isclose(first.ratio, baseline.value) and math.isclose(second.ratio, candidate.value)
    if estimator is Estimator.WHOLE_SET and not linearised:
        return None
    return paired_difference(first, second, estimator)


def _unpaired(baseline: Result, candidate: Result) -> Difference | None:
    """Combine the two intervals side by side, which keeps their skew. For rates this is Newcombe's method."""
    before, after = _reach(baseline), _reach(candidate)
    if before is None or after is None:
        return None
    delta = candidate.value - baseline.value
    down, up = math.hypot(after[0], before[1]), math.hypot(after[1], before[0])
    towards_zero = down if delta > 0 else up
    if not towards_zero and delta:
        return None
    p_value = 2 * float(special.ndtr(-Z_95 * abs(delta) / towards_zero)) if delta else 1.0
    return Difference(delta, delta - down, delta + up, p_value, "unpaired, from the two intervals")


def _reach(result: Result) -> tuple[float, float] | None:
    """How far a result's interval reaches below and above its value."""
    if result.low is not None and result.high is not None:
        reach = result.value - result.low, result.high - result.value
    elif result.stderr:
        reach = Z_95 * result.stderr, Z_95 * result.stderr
    else:
        return None
    return reach if math.isfinite(sum(reach)) else None


def _between_seeds(baseline: Result, candidate: Result, paired: Difference | None) -> Difference | None:
    """Welch's test on the replicates, unless the choice of test examples leaves more in doubt."""
    counts = [len(replicate_values(side)) for side in (baseline, candidate)]
    variances = [(spread(side) or 0.0) ** 2 for side in (baseline, candidate)]
    if not any(variances):
        return None
    if min(counts) == 1:
        # A lone run is taken to vary as much as the replicated one.
        variance, freedom = max(variances) * (1 + 1 / max(counts)), max(counts) - 1.0
    else:
        parts = [variance / count for variance, count in zip(variances, counts, strict=True)]
        variance = sum(parts)
        freedom = variance**2 / sum(part**2 / (count - 1) for part, count in zip(parts, counts, strict=True))
    seeds = f"{counts[0]} against {counts[1]} seeds"
    found = t_difference(candidate.value - baseline.value, math.sqrt(variance), freedom, f"t-test of {seeds}")
    if paired and (paired.p_value or 0) > (found.p_value or 0):
        return replace(paired, delta=found.delta, method=f"{paired.method}, on the means of {seeds}")
    return found


def spread(result: Result) -> float | None:
    """The standard deviation between the seeds of a folded result."""
    values = replicate_values(result)
    return statistics.stdev(values) if len(values) > 1 and math.isfinite(sum(values)) else None
