"""Turn a rolling session over many times, with processes, threads and names churning and exports
running, and fail unless the daemon's memory, descriptors and disk use stay flat.

Growth is the median of the last quarter's peaks less that of the second quarter's. Single peaks of
memory swing by 10 MiB, so that check can fail by chance.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event

from report import print_table, target
from tools import Profd, call

MIB = 1 << 20
CHECK_TRACE = Path(__file__).parent.parent / "tools/check_trace.py"


@dataclass
class Turn:
    """The most that was seen in one turnover; of descriptors, which come and go, the median."""

    memory: float
    descriptors: float
    disk: float


def repeat(work: Callable[[], object], stop: Event) -> int:
    count = 0
    try:
        while not stop.is_set():
            work()
            count += 1
    finally:
        stop.set()
    return count


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def size_of_recent(profd: Profd) -> int:
    return sum(file.stat().st_size for file in profd.folder.glob("recent.db*"))


def watch_turn(profd: Profd, pid: int, stop: Event) -> Turn:
    """It is over once all detail that the session had at its start has expired."""
    start = time.monotonic()
    memory, descriptors, disk = [], [], []
    while not stop.is_set():
        for _ in range(25):
            memory.append(resident_mib(pid))
            descriptors.append(len(list(Path(f"/proc/{pid}/fd").iterdir())))
            disk.append(size_of_recent(profd) / MIB)
            time.sleep(0.02)
        if profd.rows("status")[0]["detail"] / 1e9 < time.monotonic() - start:
            break
    return Turn(max(memory, default=0), statistics.median(descriptors or [0]), max(disk, default=0))


def soak(profd: Profd, scratch: Path, turn_count: int, budget: int) -> bool:
    emitted: list[int] = []

    def run_job() -> None:
        emitted.append(int(call(profd.build / "bench/work_paced", "churn", 8, 20_000, 1)))

    def export() -> None:
        call(profd.profctl, "export", "recent", "-o", "/dev/null")
        call(profd.profctl, "export", "recent", "--last", "200ms", "-o", scratch / "trace.json")
        call(sys.executable, CHECK_TRACE, scratch / "trace.json")

    stop = Event()
    turns: list[Turn] = []
    with profd.service(f"[recent]\nmax_size = {budget}M\n") as pid, ThreadPoolExecutor() as pool:
        jobs, exports = pool.submit(repeat, run_job, stop), pool.submit(repeat, export, stop)
        try:
            while len(turns) < turn_count and not stop.is_set():
                turns.append(watch_turn(profd, pid, stop))
                print(f"turnover {len(turns)}: {turns[-1]}", file=sys.stderr)
        finally:
            stop.set()
        print(
            f"{8 * jobs.result()} processes, {sum(emitted):,} spans, {2 * exports.result()} exports"
        )
        lost = profd.rows("status")[0]["lost"]
        is_sound = call(profd.profctl, "query", "-s", "recent", "PRAGMA integrity_check")
    quarter = max(turn_count // 4, 1)
    early, late = turns[quarter : 2 * quarter], turns[-quarter:]

    def growth(
        what: str, unit: str, value: Callable[[Turn], float], slack: float
    ) -> tuple[str, ...]:
        before, after = (statistics.median(map(value, part)) for part in (early, late))
        return target(
            f"Growth of {what}, from {before:.3g}", after - before, unit, "at most", slack
        )

    rows = [
        growth("daemon memory", "MiB", lambda turn: turn.memory, 4),
        growth("descriptors", "", lambda turn: turn.descriptors, 4),
        target(
            "File and log", max(t.disk for t in turns), "MiB", "at most", round(1.1 * budget, 1)
        ),
        target("Events lost", lost, "", "at most", 0),
        target("Faults in the file", int(is_sound.split()[-1] != "ok"), "", "at most", 0),
    ]
    print_table([("Target", "Measured", "Limit", "Result"), *rows])
    return all(row[-1] == "met" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument(
        "--quick", action="store_true", help="a small trial, whose targets may miss"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="profd-soak-", dir="/var/tmp") as folder:
        profd = Profd(options.build.resolve(), Path(folder))
        turns, budget = (3, 8) if options.quick else (20, 16)
        if not soak(profd, Path(folder), turns, budget) and not options.quick:
            sys.exit(1)


if __name__ == "__main__":
    main()
