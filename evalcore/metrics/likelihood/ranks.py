"""One pass over a model's scores, for each target's negative log-likelihood and rank.

On the CPU, rows are taken a few at a time, so that the several passes over each stay in the processor's
cache, and are shared between threads. On an accelerator only a few numbers a row reach the host. Nothing the
size of the input is allocated.
"""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from evalcore._util.arrays import Flags, Floats, Integers, as_numpy
from evalcore.errors import EvalcoreError

NO_LABEL = -1

CPU_BLOCK_VALUES = 1 << 19
DEVICE_BLOCK_VALUES = 1 << 25
BLOCKS_PER_THREAD = 4
MAX_THREADS = 8  # memory bandwidth runs out before cores do
WIDE_ROW = 2048


class Scale(StrEnum):
    """What a model's scores are."""

    LOGITS = "logits"
    PROBABILITIES = "probabilities"
    LOG_PROBABILITIES = "log-probabilities"


class Ranks(NamedTuple):
    """What is kept of each scored position.

    Attributes:
        nll: The target's negative log-likelihood, in nats.
        above: How many labels score higher than the target.
        tied: How many score the same, the target included.
        confidence: The highest probability.
        predicted: The label that has it, or NO_LABEL when several share it.
        chosen_lead: How many chosen labels score higher than every other label.
    """

    nll: Floats
    above: Integers
    tied: Integers
    confidence: Floats
    predicted: Integers
    chosen_lead: Integers

    @classmethod
    def zeros(cls, count: int) -> Ranks:
        above, tied, predicted, chosen_lead = np.zeros((4, count), np.int32)
        return cls(np.zeros(count), above, tied, np.zeros(count), predicted, chosen_lead)

    @classmethod
    def concat(cls, parts: Sequence[Ranks]) -> Ranks:
        return cls._make(map(np.concatenate, zip(cls.zeros(0), *parts, strict=True)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Ranks:
        dtypes, stream = [column.dtype for column in cls.zeros(0)], io.BytesIO(data)
        count = len(data) // sum(dtype.itemsize for dtype in dtypes)
        return cls._make(np.frombuffer(stream.read(count * dtype.itemsize), dtype) for dtype in dtypes)

    def to_bytes(self) -> bytes:
        return b"".join(column.tobytes() for column in self)

    def part(self, where: slice | Integers) -> Ranks:
        return Ranks._make(column[where] for column in self)

    def within_top(self, k: int) -> Floats:
        """The chance that the target is among the top `k`, if ties are broken at random."""
        room = np.subtract(k, self.above, dtype=np.float64)
        return np.clip(np.divide(room, self.tied, out=room), 0.0, 1.0, out=room)


class Divergence(NamedTuple):
    """What is kept of each scored position beside a reference model.

    Attributes:
        kl: KL(reference ‖ model), in nats.
        agreement: Whether their likeliest tokens are the same, or the chance of it if some are tied.
        reference_nll: The target's negative log-likelihood under the reference.
    """

    kl: Floats
    agreement: Floats
    reference_nll: Floats

    @classmethod
    def concat(cls, parts: Sequence[Divergence]) -> Divergence:
        return cls._make(map(np.concatenate, zip(np.zeros((3, 0)), *parts, strict=True)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Divergence:
        return cls._make(np.frombuffer(data).reshape(3, -1))

    def to_bytes(self) -> bytes:
        return b"".join(column.tobytes() for column in self)

    def part(self, where: slice) -> Divergence:
        return Divergence._make(column[where] for column in self)


class _RowStats(NamedTuple):
    """Measured on each row. `rest` is the mass beside the top score, and `lowest` is for probabilities."""

    target: Any
    top: Any
    rest: Any
    lowest: Any
    above: Any
    tied: Any
    predicted: Any
    chosen_lead: Any


def start_ranking(
    scores: Any,
    where: tuple[Integers, ...],
    targets: Integers,
    *,
    scale: Scale = Scale.LOGITS,
    chosen: Flags | None = None,
) -> Callable[[], Ranks]:
    """Rank each target within its row of scores. Returns a function that waits for the ranks and checks them.

    A GPU works on until that is called, and `scores` need not be kept.

    Args:
        scores: A NumPy array or a detached torch tensor, with the labels on its last axis.
        where: The rows to look at, as `numpy.nonzero` gives them. Others may hold anything.
        chosen: True for the labels that `chosen_lead` counts.
    """
    if not len(targets):
        return lambda: Ranks.zeros(0)
    tolerance = 2e-2 if "16" in str(scores.dtype) else 1e-3
    on_cpu = isinstance(scores, np.ndarray) or scores.device.type == "cpu"
    stats = (_reduce_in_numpy if on_cpu else _reduce_in_torch)(scores, where, targets, scale, chosen)
    return lambda: _ranks(stats, where, scale, tolerance)


def _ranks(stats: _RowStats, where: tuple[Integers, ...], scale: Scale, tolerance: float) -> Ranks:
    stats = _RowStats._make(map(as_numpy, stats))
    target, top, rest = (column.astype(np.float64) for column in (stats.target, stats.top, stats.rest))
    with np.errstate(all="ignore"):
        if scale is Scale.LOGITS:
            nll, confidence, mass = top - target + np.log1p(rest), 1 / (1 + rest), np.ones(len(top))
        elif scale is Scale.LOG_PROBABILITIES:
            nll, confidence, mass = -target, np.exp(top), np.exp(top) * (1 + rest)
        else:
            nll, confidence, mass = -np.log(target), top, top + rest
    _check(stats, mass, where, scale, tolerance=tolerance)
    above, tied, predicted, lead = (column.astype(np.int32) for column in stats[4:])
    return Ranks(np.maximum(nll, 0.0), above, tied, np.minimum(confidence, 1.0), predicted, lead)


def _reduce_in_torch(
    scores: Any, where: tuple[Integers, ...], targets: Integers, scale: Scale, chosen: Any
) -> _RowStats:
    import torch

    step = max(DEVICE_BLOCK_VALUES // scores.shape[-1], 1)
    places = torch.from_numpy(np.stack([*where, targets], dtype=np.int64))
    *index, wanted = places.to(scores.device, non_blocking=scores.is_cuda)
    others = None if chosen is None else torch.as_tensor(np.flatnonzero(~chosen), device=scores.device)
    parts = []
    for start in range(0, len(targets), step):
        rows = scores[tuple(axis[start : start + step] for axis in index)]
        rows = rows if rows.dtype == torch.float64 else rows.float()
        target = rows.gather(1, wanted[start : start + step, None])
        top, first = rows.max(1, keepdim=True)
        mass = rows.clone() if scale is Scale.PROBABILITIES else (rows - top).exp_()
        lead = torch.zeros_like(first[:, 0])
        if others is not None:
            lead = (rows > rows[:, others].amax(1, keepdim=True)).sum(1)
        predicted = first[:, 0].masked_fill((rows == top).sum(1) > 1, NO_LABEL)
        sums = (
            mass.scatter_(1, first, 0).sum(1),
            rows.amin(1) if scale is Scale.PROBABILITIES else top[:, 0],
            (rows > target).sum(1),
            (rows == target).sum(1),
        )
        parts.append((target[:, 0], top[:, 0], *sums, predicted, lead))
    return _RowStats._make(map(torch.cat, zip(*parts, strict=True)))


def _reduce_in_numpy(
    scores: Any, where: tuple[Integers, ...], targets: Integers, scale: Scale, chosen: Any
) -> _RowStats:
    read, dtype = _row_reader(scores, where)
    width = scores.shape[-1]
    step = max(CPU_BLOCK_VALUES // width, 1)
    starts = range(0, len(targets), step)

    def reduce_blocks(own_starts: Sequence[int]) -> list[_RowStats]:
        shape = (min(step, len(targets)), width)
        work, flags = np.empty(shape, dtype), np.empty(shape, bool)
        with np.errstate(all="ignore"):
            return [
                _reduce_block(
                    read(start, start + step), targets[start : start + step], scale, chosen, work, flags
                )
                for start in own_starts
            ]

    threads = min(_usable_cores(), len(starts) // BLOCKS_PER_THREAD, MAX_THREADS)
    if threads < 2:
        blocks = reduce_blocks(starts)
    else:
        with ThreadPoolExecutor(threads) as pool:
            shares = pool.map(reduce_blocks, [share.tolist() for share in np.array_split(starts, threads)])
            blocks = [block for share in shares for block in share]
    return _RowStats._make(map(np.concatenate, zip(*blocks, strict=True)))


def _reduce_block(
    rows: Any, targets: Integers, scale: Scale, chosen: Any, work: Any, flags: Any
) -> _RowStats:
    each, work, flags = np.arange(len(rows)), work[: len(rows)], flags[: len(rows)]
    first = rows.argmax(1)  # a NaN counts as the highest, so it shows in `top`
    top, target = rows[each, first], rows[each, targets]
    above = _count(np.greater(rows, target[:, None], out=flags))
    tied = _count(np.equal(rows, target[:, None], out=flags))
    lead = np.zeros_like(above)
    if chosen is not None:
        lead = _count(np.greater(rows, rows[:, ~chosen].max(1, keepdims=True), out=flags))
    if scale is Scale.PROBABILITIES:
        np.copyto(work, rows)
    else:
        # Subtracting the top score keeps exp in range. Moderate scores are in range without that pass.
        shift = np.where((top > -10) & (top < 60), 0, top)
        np.exp(np.subtract(rows, shift[:, None], out=work) if shift.any() else rows, out=work)
    # Leaving the top out of the sum lets log1p keep the digits of a confident prediction.
    peak, work[each, first] = work[each, first], 0
    predicted = np.where(work.max(1) < peak, first, NO_LABEL)
    if scale is Scale.PROBABILITIES:
        return _RowStats(target, top, work.sum(1), rows.min(1), above, tied, predicted, lead)
    return _RowStats(target, top, work.sum(1).astype(np.float64) / peak, top, above, tied, predicted, lead)


def _count(flags: Flags) -> Integers:
    """NumPy counts a whole array many times faster than it counts along an axis."""
    if flags.shape[1] < WIDE_ROW:
        return flags.view(np.uint8).sum(1, dtype=np.int32)  # type: ignore[no-any-return]
    return np.array([np.count_nonzero(row) for row in flags])


def _row_reader(scores: Any, where: tuple[Integers, ...]) -> tuple[Callable[[int, int], Any], Any]:
    """A function that gives a run of the wanted rows as floats, copying only when it must, and their type."""
    is_tensor = not isinstance(scores, np.ndarray)
    if is_tensor and str(scores.dtype) in ("torch.float32", "torch.float64"):
        scores, is_tensor = scores.numpy(), False
    dtype = (
        np.float32 if is_tensor or (scores.itemsize <= 4 and scores.dtype.kind not in "iu") else np.float64
    )

    def read(start: int, stop: int) -> Any:
        *outer, inner = (axis[start:stop] for axis in where)
        if inner[-1] - inner[0] == len(inner) - 1 and all(axis[0] == axis[-1] for axis in outer):
            rows = scores[(*(int(axis[0]) for axis in outer), slice(int(inner[0]), int(inner[-1]) + 1))]
        else:
            rows = scores[(*outer, inner)]
        return np.ascontiguousarray(rows.float().numpy() if is_tensor else rows, dtype)

    return read, dtype


def _check(
    stats: _RowStats, mass: Floats, where: tuple[Integers, ...], scale: Scale, *, tolerance: float
) -> None:
    faults = {
        "hold NaN": np.isnan(stats.top),
        "hold +inf": stats.top == np.inf,
        "are all −inf, which leaves no label to predict,": stats.top == -np.inf,
        "hold a negative number": (stats.lowest < 0) & (scale is Scale.PROBABILITIES),
        "do not sum to 1": ~(np.abs(mass - 1) <= tolerance),
    }
    for fault, found in faults.items():
        if found.any():
            row = int(found.argmax())
            place = ", ".join(str(axis[row]) for axis in where)
            message = (
                f"The {scale} {fault} in {found.sum():,} of {len(found):,} scored rows, first at [{place}]"
            )
            if "sum" in fault:
                message += (
                    f", where the probabilities sum to {mass[row]:.6g}. If they are logits, use from_logits"
                )
            raise EvalcoreError(f"{message}.")


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit)) if limit.isdecimal() else cores
