"""Measure SQL: full scans, a window of a long session, and how soon an event can be seen.

A scan is the CPU time of `sqlite3` with the extension on a session of work_ranks.c, against that on
a copy of the rows in a table with no index. Both files are in the page cache. Many columns cost
more than in plain rows, as each column of a virtual table is a call and its text is copied. The
ratio for sums by step can double from one run to the next.

A window is the middle second of a session that long_session.c writes by a simulated clock.

An event is timed from just before its span until a `profctl query` on `recent` that counts it has
ended, while another process emits 40,000 spans a second.
"""

import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

from load import emitted_by, paced, spans_in_recent
from report import PageRow, Row, target
from tools import NO_RECENT, Profd, call, cost_of, require_count, timed_to_file

SCANS = {
    "a filtered count": "SELECT count(*), sum(dur) FROM spans WHERE dur > 50",
    "sums by name": "SELECT name, count(*), sum(self_dur) FROM spans GROUP BY name ORDER BY name",
    "sums by step": "SELECT rank, step, sum(dur) FROM spans WHERE depth = 1"
    " GROUP BY rank, step ORDER BY rank, step",
    "the ten longest": "SELECT id, name, ts, dur FROM spans ORDER BY dur DESC, id LIMIT 10",
    "an argument": "SELECT sum(json_extract(args, '$.n')) FROM spans",
    "a filter on text": "SELECT sum(dur) FROM spans WHERE name LIKE '%7'",
    "many columns": "SELECT sum(id % 7 + ifnull(parent_id, 0) % 7 + ts % 7 + dur + self_dur + depth"
    " + step + rank + pid + tid + process_id + thread_id + open + length(name) + length(category))"
    " FROM spans",
}
SPANS_PER_SECOND = 40_000  # as in long_session.c
NAMES = 200  # likewise

# The lines that each must write. The export has the span that lasts throughout as well.
WINDOWS = {
    "A query on": {f",{SPANS_PER_SECOND // NAMES},": NAMES},
    "An export of": {'"name":"operator_': SPANS_PER_SECOND + 1},
}


def scans(profd: Profd, steps: int, rounds: int) -> list[Row]:
    with profd.service(NO_RECENT):
        spans = profd.record_ranks("scanned", 4, steps, 1250)
    session, plain = profd.file("scanned"), profd.scratch / "plain.db"
    shell = ("sqlite3", "-bail", "-init", "/dev/null")
    extended = (*shell, "-cmd", f".load {profd.build}/lib/profd/profd")
    copy = f"ATTACH '{plain}' AS plain; CREATE TABLE plain.spans AS SELECT * FROM spans"
    call(*extended, session, copy)
    rows = []
    for what, sql in SCANS.items():
        turns = [
            (cost_of(*extended, session, sql), cost_of(*shell, plain, sql)) for _ in range(rounds)
        ]
        if any(not ours.output or ours.output != theirs.output for ours, theirs in turns):
            sys.exit(f"the session and the plain rows answer differently to {sql}")
        ours, theirs = (
            statistics.median(1e9 * cost.cpu_seconds / spans for cost in column)
            for column in zip(*turns, strict=True)
        )
        unit = f"x plain rows ({ours:.0f} and {theirs:.0f} ns a row)"
        row = target(f"A full scan: {what}", ours / theirs, unit, "at most", 1)
        rows.append(PageRow(row) if what == "sums by name" else row)
    return rows


def window_commands(profd: Profd, seconds: int) -> list[tuple[str | Path, ...]]:
    """A query and an export of the middle second of a new session."""
    name = f"long{seconds}"
    profd.folder.mkdir(exist_ok=True)
    call(profd.build / "bench/long_session", profd.file(name), str(seconds))
    stored = profd.query(name, "SELECT sum(count) FROM op_stats")[0]
    require_count("profd", stored, seconds * SPANS_PER_SECOND + 1)
    start = profd.query(name, "SELECT min(start_ts) FROM processes")[0] // 10**9 + seconds // 2
    within = f"spans WHERE ts >= {start * 10**9} AND ts < {(start + 1) * 10**9}"
    profd.require(name, within, SPANS_PER_SECOND)
    sql = f"SELECT name, count(*), sum(dur) FROM {within} GROUP BY name"
    window = ("--from", f"@{start}", "--to", f"@{start + 1}")
    return [
        (profd.profctl, "query", "-s", profd.file(name), "--format=csv", sql),
        (profd.profctl, "export", profd.file(name), *window, "-o", "-"),
    ]


def windows(profd: Profd, seconds: int, rounds: int) -> list[Row]:
    pairs = zip(window_commands(profd, seconds), window_commands(profd, 100 * seconds), strict=True)
    spans, output = seconds * SPANS_PER_SECOND, profd.scratch / "window"
    rows = []
    for (what, holds), pair in zip(WINDOWS.items(), pairs, strict=True):
        turns = [
            [timed_to_file(output, *command, holds=holds) for command in pair]
            for _ in range(rounds)
        ]
        small, large = (1000 * statistics.median(column) for column in zip(*turns, strict=True))
        title = f"{what} 1 s of {100 * spans:,} spans"
        unit = f"x that of {spans:,} ({large:.1f} and {small:.1f} ms)"
        row = target(title, large / small, unit, "at most", 2)
        rows.append(PageRow(row) if what == "A query on" else row)
    return rows


def milliseconds_until_seen(profd: Profd, probe: "subprocess.Popen[str]", count: int) -> float:
    assert probe.stdin and probe.stdout
    # At any point of the sender's and the daemon's periods.
    time.sleep(random.uniform(0, 0.25))
    print(file=probe.stdin, flush=True)
    emitted = int(probe.stdout.readline())
    sql = "SELECT count(*) FROM spans WHERE name = 'probe'"
    answer = call(profd.profctl, "query", "-s", "recent", "--format", "csv", sql)
    seen = time.monotonic_ns()
    require_count("profd", int(answer.split()[-1]), count)
    return (seen - emitted) / 1e6


def freshness(profd: Profd, rounds: int) -> list[Row]:
    program, pipe = profd.build / "bench/work_probe", subprocess.PIPE
    with (
        profd.service(""),
        paced(profd, "model", 1, SPANS_PER_SECOND, 1 + rounds // 5) as work,
        subprocess.Popen([program], stdin=pipe, stdout=pipe, text=True) as probe,
    ):
        delays = [milliseconds_until_seen(profd, probe, turn + 1) for turn in range(rounds)]
        emitted = emitted_by(work)
        require_count("profd", spans_in_recent(profd), emitted + rounds)
    what = "From emitting an event to seeing it in `profctl query`"
    return [
        PageRow(target(f"{what}: the median", statistics.median(delays), "ms", "at most", 50)),
        target(f"{what}: the slowest", max(delays), "ms", "at most", 50),
    ]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    if is_quick:
        return scans(profd, 5, 1) + windows(profd, 2, 3) + freshness(profd, 3)
    return scans(profd, 50, 5) + windows(profd, 25, 21) + freshness(profd, 21)
