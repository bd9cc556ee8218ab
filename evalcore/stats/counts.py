"""Significance tests on counts.

scipy.stats has these distributions, but importing it would add a second to every command on images.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from evalcore._util.arrays import Flags, Integers


def beta_binomial_tail(successes: int, trials: int, alpha: float, beta: float) -> float:
    """The probability of at least so many successes, at a rate that is drawn from Beta(alpha, beta).

    >>> round(beta_binomial_tail(3, 4, 1, 1), 9)  # a uniform rate makes 0 to 4 equally likely
    0.4
    """
    counts = np.arange(successes, trials + 1)
    ways = -np.log(trials + 1) - special.betaln(counts + 1, trials - counts + 1)
    logs = ways + special.betaln(counts + alpha, trials - counts + beta) - special.betaln(alpha, beta)
    return min(float(np.exp(logs).sum()), 1.0)


def significantly_fewer(counts: Integers, reference: Integers, *, level: float = 0.05) -> Flags:
    """Which categories are rarer in `counts` than in `reference`, with Bonferroni's correction.

    Given a category's total in both samples, the first's part of it is binomial. The test is one-sided.

    >>> significantly_fewer(np.array([0, 9, 21]), np.array([10, 10, 10])).tolist()
    [True, False, False]
    """
    p_values = special.bdtr(counts, counts + reference, counts.sum() / (counts.sum() + reference.sum()))
    return np.asarray(p_values < level / len(counts))
