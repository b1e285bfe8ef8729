"""Measure whether time and memory grow faster than the work, at ten times the size.

The run with one thing is the cost of starting. A ratio is what the largest run adds to that cost
over what the middle one adds. Each run has a fresh daemon. The job's time includes `profctl run`,
and its memory is that of the program's largest process. The export is of everything, and the query
reads every row.

These are known to grow faster than the work:

- A query by counter. SQLite sorts the rows to group them, and a reader keeps only 8 MiB of names.
- The daemon's time for names. It remembers only so many, and looks up the others in the file.
- The job's time for threads at once, as the sender looks at every ring for each batch.
- The job's time for processes. Each lives until the last is stored, so its sender wakes more often.
"""

import statistics
from dataclasses import dataclass

from report import Row, print_table, target
from tools import BLOCKING, NO_RECENT, Profd, cost_of, cpu_seconds, noting_peak, peak_mib

PROGRAMS = ("job", "daemon", "export", "query")

# Ten, and a fifth for the noise of two measurements.
LIMIT = 12

# A smaller difference between two runs is noise, and counts as this much.
RESOLUTION = {"ms": 2, "MiB": 1}


@dataclass
class Kind:
    """One of work_growth.c's, which leaves `rows_each` in `table` for each of its things."""

    name: str
    count: int
    table: str
    rows_each: int
    query: str


BY_THREAD = "SELECT thread_id, sum(dur) FROM spans GROUP BY 1"
KINDS = (
    Kind("spans", 300_000, "spans", 1, "SELECT sum(dur), max(args) FROM spans"),
    Kind("names", 20_000, "spans", 1, "SELECT name, sum(dur) FROM spans GROUP BY 1"),
    Kind("threads in turn", 1000, "spans", 100, BY_THREAD),
    Kind("threads at once", 200, "spans", 100, BY_THREAD),
    Kind("processes", 50, "spans", 100, "SELECT pid, sum(dur) FROM spans GROUP BY process_id"),
    Kind(
        "counters",
        10_000,
        "counters WHERE category = 'bench'",
        4,
        "SELECT name, max(value) FROM counters GROUP BY 1",
    ),
    Kind("live allocations", 100_000, "allocations", 2, "SELECT max(live_bytes) FROM allocations"),
)

Figures = dict[tuple[str, str], float]


def take(profd: Profd, kind: Kind, count: int) -> Figures:
    peak = profd.scratch / "peak"
    with profd.service(NO_RECENT) as pid:
        command = profd.run("grown", "work_growth", kind.name, count, under=noting_peak(peak))
        before = cpu_seconds(pid)
        job = cost_of(*command, env=BLOCKING)
        # `profctl run` is larger than a small program, and would hide what that starts from.
        job.peak_mib = int(peak.read_text()) / 1024
        figures = {("daemon", "ms"): 1000 * (cpu_seconds(pid) - before)}
        figures["daemon", "MiB"] = peak_mib(pid)
    profd.require("grown", kind.table, count * kind.rows_each)
    export = cost_of(profd.profctl, "export", profd.file("grown"), "-o", "/dev/null")
    query = cost_of(profd.profctl, "query", "-s", profd.file("grown"), "--format=csv", kind.query)
    for program, cost in (("job", job), ("export", export), ("query", query)):
        figures[program, "ms"] = 1000 * cost.cpu_seconds
        figures[program, "MiB"] = cost.peak_mib
    return figures


def compare(profd: Profd, kind: Kind, count: int, rounds: int) -> list[Figures]:
    """The medians for one thing, which is the cost of starting, and for so many more."""
    sizes = (1, 1 + count, 1 + 10 * count)
    turns = [[take(profd, kind, size) for size in sizes] for _ in range(rounds)]
    return [
        {key: statistics.median(figures[key] for figures in column) for key in column[0]}
        for column in zip(*turns, strict=True)
    ]


def describe(runs: list[Figures], program: str) -> str:
    return "; ".join(
        ", ".join(f"{figures[program, unit]:.0f}" for figures in runs) + f" {unit}"
        for unit in RESOLUTION
    )


def steepest(what: str, start: Figures, small: Figures, large: Figures) -> Row:
    def added(figures: Figures, key: tuple[str, str]) -> float:
        return max(figures[key] - start[key], RESOLUTION[key[1]])

    ratio, (program, unit) = max((added(large, key) / added(small, key), key) for key in start)
    figure = "time" if unit == "ms" else "memory"
    return target(what, ratio, f"x, the {program}'s {figure}", "at most", LIMIT)


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    table: list[Row] = [("CPU time and peak memory", *PROGRAMS)]
    rows = []
    for kind in KINDS:
        count, rounds = (kind.count // 10, 1) if is_quick else (kind.count, 3)
        runs = compare(profd, kind, count, rounds)
        sizes = f"1, {count:,} and {10 * count:,} {kind.name}"
        table.append((sizes, *(describe(runs, program) for program in PROGRAMS)))
        rows.append(steepest(f"Ten times the {kind.name}: the steepest growth", *runs))
    print_table(table)
    return rows
