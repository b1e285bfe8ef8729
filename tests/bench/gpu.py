"""Measure the CUPTI collector, on the fake libcupti.

The rate is kernels and their launch calls over the CPU time of profd's threads in the job, which
leaves out CUPTI's request for a buffer. The size is that of the chunks, with their rows and
indexes, for the kernels of a replayed PyTorch trace. Neither says what a real GPU job pays.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from report import PageRow, Row, target
from tools import NO_RECENT, Profd, call, peak_mib, require_count

TRACE = "kineto_nccl_rank0.json.gz"
BURST = 50_000


@contextmanager
def gpu_job(profd: Profd, session: str) -> Iterator[Callable[[str], int]]:
    """Record tests/gpu/host, and give a function that has it obey commands."""
    host = profd.build / "programs/gpu_host"
    command = [str(word) for word in (profd.profctl, "run", "-s", session, host, profd.fake_cupti)]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=quiet, text=True) as process:

        def obey(commands: str) -> int:
            assert process.stdin and process.stdout
            print(commands, file=process.stdin, flush=True)
            return int(process.stdout.readline())

        obey("init")
        yield obey
    if process.returncode != 0:
        sys.exit("gpu_host failed")


def rate(profd: Profd, bursts: int) -> list[Row]:
    """The fake makes records faster than any GPU, so each burst is stored before the next."""
    with gpu_job(profd, "flood") as obey:
        start = obey("collector_cpu")
        for _ in range(bursts):
            obey(f"flood {BURST}; flush 60000")
        seconds = (obey("collector_cpu") - start) / 1e9
        memory = peak_mib(obey("pid"))
    kernels = bursts * BURST
    require_count("profd", profd.query("flood", "SELECT count(*) FROM kernels")[0], kernels)
    what, unit = "CUPTI records through the collector", "million/s of its CPU time"
    return [
        PageRow(target(what, 2 * kernels / seconds / 1e6, unit, "at least", 2)),
        target(f"The job's memory, {2 * kernels:,} records", memory, "MiB", "at most", 96),
    ]


def size(profd: Profd) -> list[Row]:
    what = "A kernel with its launch call, names aside"
    trace = Path(os.environ.get("PROFD_TEST_TRACES", ""), TRACE)
    if not trace.exists():
        return [(what, f"needs {TRACE} in PROFD_TEST_TRACES", "at most 24", "skipped")]
    commands = profd.folder.with_name("replay")
    converter = Path(__file__).parent.parent / "tools/kineto_replay.py"
    call(sys.executable, converter, "--kernels-only", trace, commands)
    with gpu_job(profd, "replay") as obey:
        obey(f"replay {commands}")
    kernels = profd.query("replay", "SELECT count(launch_latency) FROM kernels")[0]
    require_count("profd", kernels, 2700)
    sql = "SELECT sum(pgsize - unused) FROM dbstat WHERE name LIKE '%chunks%'"
    return [target(what, profd.query("replay", sql)[0] / kernels, "B", "at most", 24)]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    if not profd.fake_cupti.exists():
        return [("The CUPTI collector", "needs `make nvidia`", "", "skipped")]
    with profd.service(NO_RECENT + "[sampling]\nperiod = 0\n"):
        return rate(profd, 4 if is_quick else 50) + size(profd)
