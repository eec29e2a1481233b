#!/usr/bin/env python3
"""Prints the median milliseconds of `true` through the Python SDK, in one sandbox of the current folder.

    scripts/bench.d/sdk.py [RUNS]

The binary is $STOCKADE_BINARY, or else `stockade` on PATH.
"""

import statistics
import sys
import time
from pathlib import Path

sys.dont_write_bytecode = True
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "sdk/python/src"))

WARM_UP_RUNS = 10


def milliseconds(sandbox):
    start = time.perf_counter()
    sandbox.run(["true"], check=True)
    return (time.perf_counter() - start) * 1000


def main():
    from stockade import Sandbox

    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with Sandbox.create() as sandbox:
        times = [milliseconds(sandbox) for _ in range(WARM_UP_RUNS + runs)]
    print(f"{statistics.median(times[WARM_UP_RUNS:]):.3f}")


main()
