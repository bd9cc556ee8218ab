"""The best test of a difference that two results' evidence allows."""

import math
from dataclasses import replace

from evalcore.comparison.families import FAMILIES
from evalcore.comparison.pairing import Pairer
from evalcore.errors import EvidenceUnavailableError, UnmatchedSeedsError
from evalcore.evidence import SUM_COLUMNS, has_sums
from evalcore.result import Estimator, Result, replicate_values
from evalcore.stats.estimators import Clusters, standard_deviation
from evalcore.stats.intervals import Estimate
from evalcore.stats.significance import Difference, paired_difference, unpaired_difference, welch_difference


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
    found = (
        _between_seeds(baseline, candidate, paired)
        or paired
        or unpaired_difference(*map(_estimate, (baseline, candidate)))
    )
    found = found or Difference(delta, method="no test, as an error is not known")
    return replace(found, lost_evidence=lost) if lost else found


def may_pair(baseline: Result | None, candidate: Result) -> bool:
    """Whether a test would read their evidence."""
    alike = baseline is not None and baseline.definition.estimator is candidate.definition.estimator
    return alike and all(family.may_pair(candidate) for family in FAMILIES)


def _paired(baseline: Result, candidate: Result) -> Difference | None:
    estimator = candidate.definition.estimator
    pairing = Pairer(baseline, candidate).load(SUM_COLUMNS) if may_pair(baseline, candidate) else None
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


def _estimate(result: Result) -> Estimate:
    return Estimate(result.value, result.stderr, result.low, result.high)


def _between_seeds(baseline: Result, candidate: Result, paired: Difference | None) -> Difference | None:
    """Welch's test on the replicates, unless the choice of test examples leaves more in doubt."""
    before, after = replicate_values(baseline), replicate_values(candidate)
    seeds = f"{len(before)} against {len(after)} seeds"
    found = welch_difference(candidate.value - baseline.value, before, after, f"t-test of {seeds}")
    if found and paired and (paired.p_value or 0) > (found.p_value or 0):
        return replace(paired, delta=found.delta, method=f"{paired.method}, on the means of {seeds}")
    return found


def spread(result: Result) -> float | None:
    """The standard deviation between the seeds of a folded result."""
    return standard_deviation(replicate_values(result))
