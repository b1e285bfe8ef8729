"""Measure the stack sampler beside py-spy and Austin.

A sample's CPU time is for 4 threads 40 frames deep. profd's is that of its threads in the job, less
that with sampling off, and a peer's is that of its process. With warm caches the four stacks take
about 20 µs to read, but a sample comes 50 ms after the last and finds them cold. The largest costs
are the threads' states from /proc, queueing the message, checking that cached code is still the
same, waking up, and the copies that detect a torn read. Each busy thread adds to most of those.

A day's size is the growth of the file of a small transformer between two times, less that of an
unsampled process's. More different stacks take more, and so do a rank's loader workers.

A share's error is the worst of three functions', against the job's own timing.
"""

import json
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from paired import estimated_target, percent_more
from python_job import HERE, PYTHON
from report import PageRow, Row, figure, print_table, spread, target
from samplers import PEERS, RATE, Peer
from tools import NO_RECENT, Profd, Word, call, cpu_seconds, wait_until

SETTLING_SECONDS = 3
DAY = 24 * 3600
PAGE_SIZE = 4096  # a file grows by whole pages, so its growth is rounded up by one
WORKS = {"one of them busy": 1, "three of them busy": 3}
RHYTHMS = {"steps of any length": "random", "steps as long as the period": "in_step"}


@contextmanager
def running(*words: Word) -> Iterator[tuple["subprocess.Popen[str]", int]]:
    """Gives the job and its pid. Leaving the block ends its input."""
    command, pipe = [str(word) for word in words], subprocess.PIPE
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as process:
        assert process.stdout
        yield process, int(process.stdout.readline())


def python(script: str, *words: Word) -> tuple[Word, ...]:
    return PYTHON, "-B", HERE / script, *words


def recorded(profd: Profd, session: str, rate: int = RATE) -> tuple[Word, ...]:
    """Goes before a command. No operators are recorded, so that only sampling is measured."""
    profd.file(session).unlink(missing_ok=True)
    path = f"PYTHONPATH={profd.build}/lib/profd/python"
    options = "-s", session, "--torch", "off", "--sample-rate", rate
    return "env", path, profd.profctl, "run", *options, "--"


def require_samples(tool: str, stored: int, seconds: float) -> None:
    if stored < 0.7 * RATE * seconds:
        sys.exit(f"{tool} has only {stored} samples of {seconds} s, so its figures would mislead")


def samples_in(profd: Profd, session: str, function: str) -> int:
    sql = f"SELECT count(*) FROM stack_samples WHERE stack LIKE '%{function}%'"
    return profd.query(session, sql)[0]


# ---- CPU time ----


def own_threads_cpu_seconds(pid: int) -> float:
    tasks = Path(f"/proc/{pid}/task").iterdir()
    own = [task for task in tasks if (task / "comm").read_text().startswith("profd-")]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in own) / 1e9


def microseconds_a_period(seconds: float, *clocks: Callable[[], float]) -> list[float]:
    time.sleep(SETTLING_SECONDS)
    before = [clock() for clock in clocks]
    time.sleep(seconds)
    return [1e6 * (clock() - b) / (seconds * RATE) for clock, b in zip(clocks, before, strict=True)]


def cost_of_profd(profd: Profd, daemon: int, busy: int, rate: int, seconds: float) -> list[float]:
    """In the job, and in the daemon."""
    command = *recorded(profd, "cost", rate), *python("work_stacks.py", "threads", busy)
    with running(*command) as (_, pid):
        clocks = lambda: own_threads_cpu_seconds(pid), lambda: cpu_seconds(daemon)
        costs = microseconds_a_period(seconds, *clocks)
    if rate:
        require_samples("profd", samples_in(profd, "cost", "compute") // busy, seconds)
    return costs


def cost_of_peer(peer: Peer, output: Path, busy: int, seconds: float) -> float:
    with (
        running(*python("work_stacks.py", "threads", busy)) as (_, pid),
        peer.sampling(pid, output) as sampler,
    ):
        [cost] = microseconds_a_period(seconds, lambda: cpu_seconds(sampler))
    require_samples(peer.name, peer.samples_in("compute", output) // busy, seconds)
    return cost


def costs(profd: Profd, daemon: int, rounds: int, seconds: float) -> list[Row]:
    heading = "profd, in the job", "in the daemon", "the sender without sampling"
    table: list[Row] = [("CPU for a sample of 4 threads, µs", *heading, *(p.name for p in PEERS))]
    rows: list[Row] = []
    for work, busy in WORKS.items():
        turns = []
        for _ in range(rounds):
            job, store = cost_of_profd(profd, daemon, busy, RATE, seconds)
            idle_job, idle_store = cost_of_profd(profd, daemon, busy, 0, seconds)
            peers = [cost_of_peer(peer, profd.scratch / "peer", busy, seconds) for peer in PEERS]
            turns.append([job - idle_job, store - idle_store, idle_job, *peers])
        columns = [list(column) for column in zip(*turns, strict=True)]
        table.append((work.capitalize(), *map(spread, columns)))
        taking, storing, _, *others = map(statistics.median, columns)
        best, peer = min(zip(others, (peer.name for peer in PEERS), strict=True))
        unit = f"x {peer}'s ({figure(taking)} µs, and {figure(storing)} to store it)"
        what = f"CPU for a stack sample of 4 threads, {work}"
        rows.append(PageRow(target(what, taking / best, unit, "at most", 0.25)))
    print_table(table)
    return rows


# ---- Slow-downs ----


def slow_down(profd: Profd, rounds: int) -> Row:
    output = call(*recorded(profd, "turns"), *python("work_sampled_torch.py", "turns", rounds))
    require_samples("profd", samples_in(profd, "turns", "step_time"), rounds * 0.1)
    ratios = json.loads(output)
    slower = percent_more(ratios, [1] * len(ratios))
    return estimated_target("Slow-down of the MLP by sampling", slower, "%", "at most", 0.5)


def import_cost(profd: Profd, rounds: int) -> Row:
    """A whole import varies by more than the limit, so only the part that differs is compared."""
    folders = {True: profd.scratch / "with_profd", False: profd.scratch / "without"}
    folders[False].mkdir()
    [wheel] = (HERE.parent.parent / "build/wheel").glob("*.whl")
    call(PYTHON, "-m", "pip", "install", "--no-deps", "--target", folders[True], wheel)

    def seconds(has_profd: bool) -> tuple[float, float]:
        path = {"PYTHONPATH": str(folders[has_profd])}
        whole, of_entry_points, has_run = json.loads(call(*python("work_import.py"), env=path))
        if has_run != has_profd:
            sys.exit(f"whether PyTorch ran profd's entry point: {has_run}, and not {has_profd}")
        return whole, of_entry_points

    without, with_ours = [], []
    for _ in range(rounds + 1):
        (whole, plain), (_, with_profd) = seconds(False), seconds(True)
        without.append(whole)
        with_ours.append(whole + with_profd - plain)
    what = "`import torch` with profd installed and no daemon"
    return estimated_target(what, percent_more(with_ours[1:], without[1:]), "%", "at most", 1)


# ---- Size ----


def bytes_in_use(path: Path) -> int:
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        pages, free, size = (
            int(database.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
    return (pages - free) * size


def size_of_a_day(profd: Profd, short: float, long: float) -> Row:
    jobs = {
        "rank": (*recorded(profd, "rank"), *python("work_sampled_torch.py", "train")),
        "unsampled": (*recorded(profd, "unsampled", 0), *python("work_stacks.py", "threads", 0)),
    }
    with ExitStack() as stack:
        pids = {name: stack.enter_context(running(*words))[1] for name, words in jobs.items()}
        wait_until(lambda: samples_in(profd, "rank", "_single_tensor_adam") > 0, "the first step")
        for name, pid in pids.items():
            for length in "short", "long":
                call(profd.profctl, "start", f"{name}-{length}", "--pid", pid)
        for length, seconds in ("short", short), ("long", long - short):
            time.sleep(seconds)
            for name in pids:
                call(profd.profctl, "stop", f"{name}-{length}")
    require_samples("profd", samples_in(profd, "rank-long", "layer_0"), long)
    rank, unsampled = (
        bytes_in_use(profd.file(f"{name}-long")) - bytes_in_use(profd.file(f"{name}-short"))
        for name in jobs
    )
    depth = "length(stack) - length(replace(stack, char(10), '')) + 1"
    sql = f"SELECT count(DISTINCT stack), max({depth}) FROM stack_samples"
    unit = "MB ({:,} different stacks, up to {} deep)".format(*profd.query("rank-long", sql))
    megabytes = (rank - unsampled + PAGE_SIZE) * DAY / (long - short) / 1e6
    return PageRow(
        target("The stack samples of one rank for a day", megabytes, unit, "at most", 20)
    )


# ---- Shares ----


def worst_error(weights: Counter[str], truth: dict[str, float]) -> float:
    total = sum(weights[name] for name in truth)
    return max(100 * abs(weights[name] / total - share) for name, share in truth.items())


def share_errors(profd: Profd, rhythm: str, seconds: float) -> list[float]:
    """profd's, and then the peers', who all sample one job."""
    command = *recorded(profd, "shares"), *python("work_stacks.py", "shares", rhythm, str(seconds))
    with running(*command) as (job, pid), ExitStack() as samplers:
        for peer in PEERS:
            samplers.enter_context(peer.sampling(pid, profd.scratch / peer.name))
        time.sleep(SETTLING_SECONDS)
        truth = json.loads(job.communicate("\n")[0])
    sql = "SELECT ifnull(sum(dur), 0) FROM stack_samples WHERE function = '{}'"
    own = Counter({name: profd.query("shares", sql.format(name))[0] for name in truth})
    others = [peer.weights(profd.scratch / peer.name) for peer in PEERS]
    return [worst_error(weights, truth) for weights in (own, *others)]


def shares(profd: Profd, seconds: float) -> list[Row]:
    errors = {steps: share_errors(profd, rhythm, seconds) for steps, rhythm in RHYTHMS.items()}
    heading = "The worst error of a share, points", "profd", *(peer.name for peer in PEERS)
    print_table([heading, *((steps.capitalize(), *map(figure, e)) for steps, e in errors.items())])
    return [
        target(f"Error of a function's share, {steps}", each[0], "points", "at most", 3)
        for steps, each in errors.items()
    ]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    with profd.service(NO_RECENT) as daemon:
        rows = [
            *costs(profd, daemon, *((1, 2) if is_quick else (3, 6))),
            slow_down(profd, 20 if is_quick else 800),
            size_of_a_day(profd, *((3, 12) if is_quick else (60, 300))),
            *shares(profd, 3 if is_quick else 60),
        ]
    return [*rows, import_cost(profd, 2 if is_quick else 10)]
