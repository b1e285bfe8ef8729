"""Measure profd beside the floor and its peers. Each part's file has its method.

It prints the tables of docs/performance.md as they stand there, and each part's targets.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import analyses
import gpu
import growth
import history
import importing
import load
import many_hosts
import peers
import python_job
import queries
import session_size
import stacks
from report import PageRow, Row, print_table
from tools import Profd

PARTS = {
    "mix": peers.measure_mix,
    "python": python_job.measure,
    "load": load.measure,
    "history": history.measure,
    "peers": peers.measure_uniform,
    "size": session_size.measure,
    "sql": queries.measure,
    "growth": growth.measure,
    "gpu": gpu.measure,
    "stacks": stacks.measure,
    "import": importing.measure,
    "hosts": many_hosts.measure,
    "analyses": analyses.measure,
}

# The page rows of all other parts make one table.
OWN_TABLES = {"load": "The daemon", "history": "A week of history"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--quick", action="store_true", help="a small trial, to see that it runs")
    parser.add_argument("--only", choices=PARTS, action="append", help="a part; may be repeated")
    options = parser.parse_args()
    page_tables: dict[str, list[Row]] = defaultdict(list)
    for part in options.only or PARTS:
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="profd-bench-", dir="/var/tmp") as folder:
            rows = PARTS[part](Profd(options.build.resolve(), Path(folder)), options.quick)
        if rows:
            print_table([("Target", "Measured", "Limit", "Result"), *rows])
        sys.stdout.flush()
        print(f"{part} took {time.monotonic() - start:.0f} s", file=sys.stderr)
        for row in rows:
            if isinstance(row, PageRow):
                page_tables[OWN_TABLES.get(part, "Other costs")].append(row[:2])
    for heading, rows in page_tables.items():
        print_table([(heading, "Measured"), *rows])


if __name__ == "__main__":
    main()
