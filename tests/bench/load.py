"""Measure the service under many processes, under a training host's load, and idle."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from report import Row, target
from tools import NO_RECENT, Profd, call, cpu_seconds, peak_mib, require_count, wait_until


def wakeups(pid: int) -> int:
    statuses = (task / "status" for task in Path(f"/proc/{pid}/task").iterdir())
    return sum(
        int(s.read_text().split("\nvoluntary_ctxt_switches:")[1].split()[0]) for s in statuses
    )


@contextmanager
def paced(profd: Profd, *words: str | int) -> Iterator["subprocess.Popen[str]"]:
    command = [str(profd.build / "bench/work_paced"), *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process


def emitted_by(process: "subprocess.Popen[str]") -> int:
    printed = process.communicate()[0]
    if process.returncode != 0:
        sys.exit("work_paced failed")
    return int(printed)


def connected_pids(profd: Profd) -> list[int]:
    return [
        int(pid) for job in profd.rows("jobs") if job["processes"] for pid in job["pids"].split(",")
    ]


def spans_in_recent(profd: Profd) -> int:
    return profd.query("recent", "SELECT sum(count) FROM op_stats")[0]


def many_processes(profd: Profd, processes: int, seconds: int) -> list[Row]:
    with profd.service("") as pid:
        start = time.monotonic()
        with paced(profd, "plain", processes, 2000, seconds) as work:
            emitted = emitted_by(work)
        elapsed = time.monotonic() - start
        lost = emitted - spans_in_recent(profd)
        memory = peak_mib(pid)
    what = f"{processes} processes at 2,000 spans/s"
    return [
        target(f"{what}: lost", lost, f"of {emitted:,}", "at most", 0),
        target(f"{what}: daemon memory", memory, "MiB", "at most", 256),
        (f"{what}: {seconds} s of work take", f"{elapsed:.3g} s", "", ""),
    ]


def training_host(profd: Profd, seconds: int) -> list[Row]:
    """The second half is measured, by when `recent` is full and expires as much as it takes in."""
    with profd.service(f"[recent]\nkeep = {seconds // 3}s\n") as pid:
        with paced(profd, "model", 8, 40_000, seconds) as work:
            time.sleep(seconds / 2)
            start, cpu = time.monotonic(), cpu_seconds(pid)
            time.sleep(seconds / 2 - 0.5)
            share = (cpu_seconds(pid) - cpu) / (time.monotonic() - start)
            emitted = emitted_by(work)
        require_count("profd", spans_in_recent(profd), emitted)
    what = "8 processes at 40,000 spans/s with two arguments: daemon"
    return [target(what, 100 * share, "% of a core", "at most", 5)]


def idle(profd: Profd, seconds: int) -> list[Row]:
    with profd.service(NO_RECENT) as pid, paced(profd, "plain", 100, 0, seconds + 5):
        wait_until(lambda: len(connected_pids(profd)) == 100, "100 processes")
        jobs = connected_pids(profd)
        time.sleep(1)
        start, cpu, woken = time.monotonic(), cpu_seconds(pid), sum(map(wakeups, jobs))
        time.sleep(seconds)
        cpu, woken = cpu_seconds(pid) - cpu, sum(map(wakeups, jobs)) - woken
        elapsed = time.monotonic() - start
    what = "100 processes connected, nothing recording"
    return [
        target(f"{what}: daemon", 100 * cpu / elapsed, "% of a core", "at most", 0.1),
        target(f"{what}: each wakes", round(woken / 100 / elapsed, 2), "times/s", "at most", 1),
    ]


def bytes_per_span(profd: Profd, rate: int, seconds: int) -> float:
    """Of the chunks with their rows and indexes, which leaves out the empty file's 150 KiB."""
    emitted = int(call(*profd.run("paced", "work_paced", "model", 1, rate, seconds)))
    profd.require("paced", "spans", emitted)
    sql = "SELECT sum(pgsize - unused) FROM dbstat WHERE name LIKE '%chunks%'"
    return profd.query("paced", sql)[0] / emitted


def slow_producer(profd: Profd, seconds: int) -> list[Row]:
    with profd.service(NO_RECENT + "[sampling]\nperiod = 0\n"):
        slow, fast = bytes_per_span(profd, 100, seconds), bytes_per_span(profd, 40_000, 2)
    what = "Bytes per span at 100 spans/s, against 40,000"
    return [target(what, slow / fast, f"x ({slow:.1f} and {fast:.1f} B)", "at most", 2)]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    os.environ.pop("PROFD_BLOCK", None)
    if is_quick:
        rows = many_processes(profd, 32, 2) + training_host(profd, 3)
        return rows + idle(profd, 1) + slow_producer(profd, 2)
    rows = many_processes(profd, 512, 20) + training_host(profd, 36)
    return rows + idle(profd, 10) + slow_producer(profd, 30)
