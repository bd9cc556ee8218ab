"""Timing, memory and reporting, shared by the benchmarks."""

from __future__ import annotations

import importlib
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Measured(Generic[T]):
    """What a call returned, its best time, and the most memory that it added to the process."""

    value: T
    seconds: float
    extra_mb: float


def measure(call: Callable[[], T], *, repeats: int = 3) -> Measured[T]:
    """Run `call` several times. The best time is the one least disturbed by other work. Needs Linux."""
    before = memory_mb("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = call()
        times.append(time.perf_counter() - start)
    return Measured(value, min(times), max(memory_mb("VmHWM") - before, 0))


def measure_in_turn(*calls: Callable[[], T], rounds: int) -> list[Measured[T]]:
    """Take turns, so that a shared machine's slow spells fall on every call alike."""
    tries = [[measure(call, repeats=1) for call in calls] for _ in range(rounds)]
    return [
        Measured(own[0].value, min(each.seconds for each in own), max(each.extra_mb for each in own))
        for own in zip(*tries, strict=True)
    ]


def heading(title: str) -> None:
    print(f"\n{title}  ({os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()})")


def show(name: str, measured: Measured[T]) -> None:
    print(f"  {name:<58}{measured.seconds:>10.4f} s{measured.extra_mb:>8.0f} MB")


def target(name: str, reached: float, *, at_least: float | None = None, at_most: float | None = None) -> None:
    """Print a figure beside its target. A miss is reported, and is not an error."""
    met = (at_least is None or reached >= at_least) and (at_most is None or reached <= at_most)
    wanted = f"≥ {at_least:g}" if at_least is not None else f"≤ {at_most:g}"
    print(f"  {'met   ' if met else 'MISSED'} {name}: {reached:,.2f} (target {wanted})", flush=True)


def memory_mb(field: str, pid: str = "self") -> float:
    (kilobytes,) = re.findall(rf"{field}:\s+(\d+)", Path("/proc", pid, "status").read_text())
    return int(kilobytes) / 1024


def support_module(name: str) -> Any:
    """One of the tests' helpers, which start servers and browsers."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    return importlib.import_module(f"support.{name}")
