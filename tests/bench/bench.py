"""Measure profd beside the floor and its peers. docs/performance.md has the method."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import analyses
import gpu
import growth
import importing
import load
import many_hosts
import peers
import python_job
import queries
import session_size
import stacks
from report import print_table
from tools import Profd

PARTS = {
    "peers": peers.measure_uniform,
    "mix": peers.measure_mix,
    "size": session_size.measure,
    "sql": queries.measure,
    "growth": growth.measure,
    "load": load.measure,
    "gpu": gpu.measure,
    "python": python_job.measure,
    "stacks": stacks.measure,
    "import": importing.measure,
    "hosts": many_hosts.measure,
    "analyses": analyses.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--quick", action="store_true", help="a small trial, to see that it runs")
    parser.add_argument("--only", choices=PARTS, action="append", help="a part; may be repeated")
    options = parser.parse_args()
    for part in options.only or PARTS:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="profd-bench-", dir="/var/tmp") as folder:
            rows = PARTS[part](Profd(options.build.resolve(), Path(folder)), options.quick)
        if rows:
            print_table([("Target", "Measured", "Limit", "Result"), *rows])
        sys.stdout.flush()
        print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
