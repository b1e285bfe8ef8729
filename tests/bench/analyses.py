"""Measure the commands that read all of a large session, and the memory that it takes to make.

The job is work_ranks.c. Memory is the peak resident size, times are by the clock, and the export is
Chrome JSON to /dev/null. All but `stats` run once, so a fifth either way is noise.
"""

import json
import statistics
import sys

from report import PageRow, Row, target
from tools import NO_RECENT, Profd, cost_of, peak_mib, require_count

RANKS, OPERATORS = 8, 1250


def stats(profd: Profd, spans: int) -> Row:
    command = (profd.profctl, "stats", profd.file("large"), "--format", "json")
    costs = [cost_of(*command) for _ in range(3)]
    require_count("stats", sum(row["count"] for row in json.loads(costs[0].output)), spans)
    seconds = statistics.median(cost.seconds for cost in costs)
    return PageRow(target(f"`stats` on {spans:,} spans", seconds, "s", "at most", 0.2))


def beside_export(profd: Profd, export_seconds: float, verb: str, *words: str) -> list[Row]:
    cost = cost_of(profd.profctl, verb, profd.file("large"), *words)
    unit = f"x an export ({cost.seconds:.2f} and {export_seconds:.2f} s)"
    return [
        target(f"`{verb}`: time", cost.seconds / export_seconds, unit, "at most", 1),
        target(f"`{verb}`: memory", cost.peak_mib, "MiB", "at most", 256),
    ]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    with profd.service(NO_RECENT) as pid:
        spans = profd.record_ranks("large", RANKS, 25 if is_quick else 1250, OPERATORS)
        daemon = peak_mib(pid)
    export = cost_of(profd.profctl, "export", profd.file("large"), "-o", "/dev/null")
    page = profd.scratch / "report.html"
    rows = [
        PageRow(target(f"Daemon memory, {spans:,} spans", daemon, "MiB", "at most", 64)),
        PageRow(target(f"Exporter memory, {spans:,} spans", export.peak_mib, "MiB", "at most", 64)),
        stats(profd, spans),
        *beside_export(profd, export.seconds, "doctor"),
        *beside_export(profd, export.seconds, "report", "-o", str(page)),
    ]
    if not page.exists() or "aten::operator_" not in page.read_text():
        sys.exit("the report lacks the session's operators, so its figures would mean nothing")
    return rows
