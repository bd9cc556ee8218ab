"""The error of a weighted average of estimates that may rest on the same examples."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evalcore._util.arrays import Floats

# Fewer units than this say too little of a correlation.
MIN_UNITS = 10


def average_reach(shares: Floats, reaches: Sequence[float], related: Floats) -> float:
    """How far the average's interval reaches to one side, from how far its members' do (Zou and Donner)."""
    parts = shares * np.asarray(reaches)
    if not np.isfinite(parts).all():
        return math.inf
    # Errors that seem to cancel are not trusted to, as an interval may be wider than its evidence shows.
    return math.sqrt(max(parts @ related @ parts, parts @ parts))


def correlations(linked: Sequence[int], evidence: Sequence[Sequence[pa.Table | None]]) -> Floats:
    """Between the members' errors: 0 unless they are linked, and 1 where their evidence cannot say.

    Args:
        evidence: For each member, one table for its value, or two that are in step for their difference.
            Each `cluster` starts with the number of its unit across the members, and a slash.
    """
    from scipy.sparse import csr_array

    related: Floats = np.equal.outer(linked, linked).astype(np.float64)
    influences = {}
    for index, tables in enumerate(evidence):
        if related[index].sum() > 1 and tables[0] is not None and (moves := _influences(tables)).any():
            units = pc.list_element(pc.split_pattern(tables[0]["cluster"], "/"), 0).cast(pa.int64())
            if len(units.unique()) >= MIN_UNITS:
                influences[index] = units.to_numpy(), moves
    if len(influences) > 1:
        units, moves = map(np.concatenate, zip(*influences.values(), strict=True))
        rows = np.repeat(np.arange(len(influences)), [len(own) for own, _ in influences.values()])
        matrix = csr_array((moves, (rows, units)))
        products = (matrix @ matrix.T).toarray()
        sizes = np.sqrt(np.outer(products.diagonal(), products.diagonal()))
        seen = np.divide(products, sizes, out=np.ones_like(sizes), where=sizes > 0)
        related[np.ix_(list(influences), list(influences))] *= seen
    return related


def _influences(tables: Sequence[pa.Table]) -> Floats:
    """How far each row moves a ratio of sums, or the second's difference from the first."""
    moves = []
    for table in tables:
        totals, weights = table["total"].to_numpy(), table["weight"].to_numpy()
        moves.append((totals - weights * totals.sum() / weights.sum()) / weights.sum())
    found: Floats = moves[0] if len(moves) == 1 else moves[1] - moves[0]
    return found if np.abs(found).max() > 1e-9 * np.abs(moves[0]).max() else np.zeros(len(found))
