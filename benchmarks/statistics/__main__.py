"""Simulate every case. Exits with 1 if one misses a target."""

import argparse
import math
import re
import sys

from threadpoolctl import threadpool_limits

from benchmarks.statistics.cases import all_cases
from benchmarks.statistics.simulation import MAX_FALSE_CLAIMS, MIN_COVERAGE, simulate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400, help="up to three times as many near a target")
    parser.add_argument("--only", default="", help="run the cases whose name matches this regex")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cases = [case for name, case in all_cases().items() if re.search(options.only, name)]
    if not cases:
        parser.error(f"no case matches {options.only!r}")
    print(f"\nIntervals and tests. Targets: {MIN_COVERAGE:.0%} covered, {MAX_FALSE_CLAIMS:.0%} false claims.")
    heads = "trials", "value", "delta", "false", "power", "ideal", "no test"
    print(" " * 32 + "".join(f"{head:>8}" for head in heads))
    missed = 0
    for case in cases:
        print(f"{case.name}{' (hard)' * case.hard}{f'. Out of reach: {case.limit}' * bool(case.limit)}")
        found = simulate(case, options.trials, most=3 * options.trials, seed=options.seed)
        for metric, rates in found.items():
            miss = rates.misses(hard=case.hard) and not case.limit
            shares = "".join(" " * 8 if math.isnan(share) else f"{share:>8.1%}" for share in rates[1:])
            print(f"  {metric:<30}{rates.trials:>8,}{shares}{'  MISSED' * miss}", flush=True)
            missed += miss
    return 1 if missed else 0


if __name__ == "__main__":
    with threadpool_limits(1):  # the matrices are too small to gain from threads
        sys.exit(main())
