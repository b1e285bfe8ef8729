"""Measure how much history a budget holds, and what can be learnt from it a week later.

A week of 8 ranks at 40,000 spans a second is 193 billion spans, which would take hours to write. So
doctor/history_session.c makes two sessions with the daemon's writer, on a simulated clock:

- The true load, for 1/160 of a week in 1/160 of 10 GB. All that a session keeps grows with time, so
  this shows whether the week fits. What does not grow, such as the tables' first pages, counts 160
  times.
- All seven days, with steps of 350 spans that take 40 times as long, and as many samples and
  commits for each step. It shows what depends on the clock, and says nothing of size.

In each, the history must reach back to the start, each event must be there or be counted as
thinned, the doctor must find the line that made one rank late early on, and `diff` must find that
updates take twice as long in a late hour as in an early one. In the first, ten minutes stand for
an hour.
"""

import json
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from report import PageRow, Row, figure, target
from tools import Profd, call, cost_of, require_count

HOUR, DAY, MIB = 3600, 86400, 1 << 20
RANKS, LATE_RANK, NAMES = 8, 5, 160
SCALE = 160
CAUSE = {"function": "refresh_mixture", "line": 17, "rank": LATE_RANK}
UPDATE_SECONDS = 64 * 150e-6 * 2.45


@dataclass
class Run:
    name: str
    seconds: int
    mib: int
    pace: int
    hour: int  # the length of a window


def values(path: Path, sql: str) -> Any:
    with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        return database.execute(sql).fetchone()


def reach_of(path: Path, key: str) -> float:
    """In seconds before the session's end."""
    meta = "(SELECT value FROM meta WHERE key = '{}')".format
    return float(values(path, f"SELECT {meta('last_ts')} - {meta(key)}")[0] / 1e9)


def check_counts(path: Path, sent: int) -> None:
    """Stack samples and these counters are never thinned, and phases are no events."""
    (kept,) = values(path, "SELECT sum(events) FROM chunks WHERE kind IN (1, 4, 5)")
    thinned, reasons = values(path, "SELECT sum(events), group_concat(DISTINCT reason) FROM losses")
    if reasons == "thinned":
        require_count("history", kept + thinned, sent)
    elif "over_budget" in (reasons or "over_budget"):
        sys.exit(f"the session's losses are {reasons}, so its figures would mean nothing")


def steps_in(profd: Profd, run: Run, start: float) -> str:
    words = "--from", f"+{start:.0f}s", "--to", f"+{start + run.hour:.0f}s", "--format", "csv"
    sql = "SELECT min(step) || '..' || max(step) FROM steps"
    return call(profd.profctl, "query", "-s", profd.file(run.name), *words, sql).split()[-1]


def check_doctor(profd: Profd, run: Run) -> Row:
    start = max(run.seconds // 20 - run.hour // 2, 0)
    window = "--from", f"+{start}s", "--to", f"+{start + run.hour}s"
    cost = cost_of(profd.profctl, "doctor", profd.file(run.name), *window, "--format", "json")
    found = [finding["where"] for finding in json.loads(cost.output)]
    is_met = len(found) == 1 and CAUSE.items() <= found[0].items()
    what = f"{run.name}: the doctor on an early slow step"
    said = ", ".join(f"{each.get('function')}:{each.get('line')}" for each in found) or "nothing"
    return what, f"{said} in {cost.seconds:.1f} s", "its line", "met" if is_met else "MISSED"


def check_diff(profd: Profd, run: Run) -> Row:
    early, late = (steps_in(profd, run, run.seconds * share) for share in (0.15, 0.6))
    sides = "--a-steps", early, "--b-steps", late
    cost = cost_of(profd.profctl, "diff", profd.file(run.name), *sides, "--format", "json")
    rows = json.loads(cost.output)
    changes = [row["b"] - row["a"] for row in rows if row["kind"] == "step"]
    # At the true load, the update's operators have the same names as all others.
    has_grown = any(row["kind"] == "operation" and row["b"] > 1.5 * row["a"] for row in rows)
    is_met = (
        any(abs(change / 1e9 / (UPDATE_SECONDS * run.pace) - 1) < 0.1 for change in changes)
        and any("optimizer" in row.values() for row in rows)
        and (has_grown or run.pace == 1)
    )
    what = f"{run.name}: `diff` of an early and a late window"
    return (
        what,
        f"{len(rows)} rows in {cost.seconds:.1f} s",
        "the update",
        "met" if is_met else "MISSED",
    )


def write(profd: Profd, run: Run) -> list[Row]:
    path = profd.file(run.name)
    program = profd.build / "bench/history_session"
    sent, peak, _ = map(int, call(program, path, run.seconds, run.mib, run.pace, NAMES).split())
    check_counts(path, sent)
    share = min(100 * reach_of(path, "history_ts") / run.seconds, 100)
    return [
        target(f"{run.name}: history", share, f"% of {run.seconds:,} s", "at least", 100),
        target(f"{run.name}: file and log", peak / MIB, "MiB", "at most", run.mib * 1.1),
        check_doctor(profd, run),
        check_diff(profd, run),
    ]


def describe_week(path: Path) -> Row:
    """Of the true load, scaled back."""
    days = SCALE * reach_of(path, "history_ts") / DAY
    minutes = SCALE * reach_of(path, "detail_ts") / 60
    seconds = reach_of(path, "history_ts") - reach_of(path, "detail_ts")
    (whole,) = values(path, "SELECT count(*) FROM stretches WHERE kept_for NOTNULL")
    text = (
        f"{days:.1f} days, of which {figure(minutes)} minutes in full, and"
        f" {figure(whole / RANKS / seconds * HOUR)} whole steps in each other hour"
    )
    return PageRow(("8 ranks at 40,000 spans a second in 10 GB", text, "", ""))


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    profd.folder.mkdir(exist_ok=True)
    load = Run("load", 7 * DAY // SCALE, 10 * 1024 // SCALE, 1, 10 * 60)
    week = Run("week", 7 * DAY, 512, 40, HOUR)
    runs = [Run("hours", 4 * HOUR, 20, 40, HOUR)] if is_quick else [load, week]
    with ThreadPoolExecutor() as pool:
        rows = [row for each in pool.map(lambda run: write(profd, run), runs) for row in each]
    return rows if is_quick else [describe_week(profd.file(load.name)), *rows]
