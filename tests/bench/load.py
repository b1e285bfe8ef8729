"""Measure the service under many processes, under a training host's load, and idle.

The load is work_paced.c. On the training host each span has an integer and a shape, and all
settings are the defaults but `keep`: it is so short that the daemon thins as much detail as it
takes in. Memory is the peak resident size, and a wake is a voluntary context switch.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paired import estimate, estimated_target
from report import PageRow, Row, target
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
        PageRow(target(f"{what}: lost", lost, f"of {emitted:,}", "at most", 0)),
        PageRow(target(f"{what}: daemon memory", memory, "MiB", "at most", 256)),
        (f"{what}: {seconds} s of work take", f"{elapsed:.3g} s", "", ""),
    ]


def require_steady_expiry(profd: Profd, keep: int) -> None:
    """Stop unless the detail reaches back `keep` seconds, and what is older has become history."""
    [recent] = profd.rows("status")
    reach = recent["detail"] / 1e9
    if abs(reach - keep) > 1.5 + keep / 8:
        sys.exit(f"the detail reaches back {reach:.1f} s and not {keep}, so expiry is not steady")
    if recent["history"] <= recent["detail"]:
        sys.exit("the daemon keeps no history, so its figure would leave out the thinning")


def cpu_percent(pid: int, seconds: int) -> float:
    start, cpu = time.monotonic(), cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (cpu_seconds(pid) - cpu) / (time.monotonic() - start)


def training_host(profd: Profd, keep: int, windows: int, seconds: int) -> list[Row]:
    """No window is left out of the mean, since the dear ones hold the daemon's periodic work."""
    filling = 2 * keep
    with profd.service(f"[recent]\nkeep = {keep}s\n") as pid:
        with paced(profd, "model", 8, 40_000, filling + windows * seconds + 1) as work:
            time.sleep(filling)
            require_steady_expiry(profd, keep)
            shares = [cpu_percent(pid, seconds) for _ in range(windows)]
            require_steady_expiry(profd, keep)
            emitted = emitted_by(work)
        require_count("profd", spans_in_recent(profd), emitted)
    what, share = "8 ranks at 40,000 spans/s each: daemon", estimate(shares, is_trimmed=False)
    return [PageRow(estimated_target(what, share, "% of a core", "at most", 2))]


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
        PageRow(target(f"{what}: daemon", 100 * cpu / elapsed, "% of a core", "at most", 0.1)),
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
        rows = many_processes(profd, 32, 2) + training_host(profd, 2, 2, 1)
        return rows + idle(profd, 1) + slow_producer(profd, 2)
    rows = many_processes(profd, 512, 20) + training_host(profd, 12, 8, 10)
    return rows + idle(profd, 10) + slow_producer(profd, 30)
