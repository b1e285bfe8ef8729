"""How each tool records the benchmark's work, and how a recording is checked and exported.

A recording's time runs from launching the program until the recording is stopped and synced. Its
CPU time is user and system time over that stretch: of the job, of `profctl`, `lttng` or `uftrace`,
and of their daemons. An export goes to a file, which is not synced.

Only profd knows of kernels. They reach it through the CUPTI collector from the fake libcupti, whose
cost it bears. For the others a kernel is one more span, with its name and duration as integers.
LTTng-UST takes its names as integers, and uftrace has a function for each.
"""

import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tools import (
    BLOCKING,
    Profd,
    Word,
    call,
    children_cpu_seconds,
    cpu_seconds,
    require_count,
    succeeds,
    timed_to_file,
    wait_until,
)


@dataclass(frozen=True)
class Work:
    """work.h is the uniform work, and mix.h the mix."""

    family: str
    spans: int
    has_integer: bool = False

    @property
    def is_mix(self) -> bool:
        return self.family == "mix"

    @property
    def steps(self) -> int:
        return self.spans // 20_000 if self.is_mix else 0

    @property
    def kernels(self) -> int:
        return 400 * self.steps

    @property
    def words(self) -> tuple[Word, ...]:
        return (self.spans, "int") if self.has_integer else (self.spans,)


@dataclass
class Recording:
    emit_ns: float
    seconds: float
    cpu_seconds: float
    size: int
    arguments: list[int]  # what mix.h prints of them


def sync_and_measure(path: Path) -> int:
    """Force the files at `path` to the disk, and return their size."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    return sum(file.stat().st_size for file in files)


def with_descendants(pid: int) -> list[int]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    return family


def timed_recording(record: Callable[[], str], path: Path, daemons: list[int]) -> Recording:
    def cpu_so_far() -> float:
        return children_cpu_seconds() + time.process_time() + sum(map(cpu_seconds, daemons))

    start, cpu = time.perf_counter(), cpu_so_far()
    emit_ns, *arguments = record().split()
    size = sync_and_measure(path)
    seconds, cpu = time.perf_counter() - start, cpu_so_far() - cpu
    return Recording(float(emit_ns), seconds, cpu, size, [int(word) for word in arguments])


class ProfdRecorder:
    def __init__(self, profd: Profd, daemon: int) -> None:
        self.profd = profd
        self.daemon = daemon

    def idle(self, spans: int) -> float:
        return float(call(self.profd.build / "bench/work_profd", 20 * spans))

    def record(self, work: Work) -> Recording:
        profd = self.profd
        words = (work.spans, profd.fake_cupti) if work.is_mix else work.words
        command = profd.run("s", f"{work.family}_profd", *words)
        return timed_recording(lambda: call(*command, env=BLOCKING), profd.file("s"), [self.daemon])

    def check(self, work: Work, recording: Recording) -> None:
        profd = self.profd
        profd.require("s", "spans WHERE name != 'whole run'", work.spans)
        profd.require("s", "kernels", work.kernels)
        profd.require("s", "steps", work.steps)
        if work.is_mix:
            shapes = "sum(length(json_extract(args, '$.shapes')))"
            self.require_arguments("sequence", [shapes], recording.arguments)
        elif work.has_integer:
            # Each is the number of its round of 50 spans.
            self.require_arguments("value", [], [work.spans, 50 * sum(range(work.spans // 50))])

    def require_arguments(self, key: str, further: list[str], emitted: list[int]) -> None:
        """Stop unless the integers' count, their sum and the `further` sums are as emitted."""
        integer = f"json_extract(args, '$.{key}')"
        sums = [f"count({integer})", f"sum({integer})", *further]
        columns = ", ".join(f"ifnull({column}, 0)" for column in sums)
        stored = self.profd.query("s", f"SELECT {columns} FROM spans")
        for column, found, expected in zip(sums, stored, emitted, strict=True):
            require_count(f"profd, by {column},", found, expected)

    def export(self, output: Path, work: Work, recording: Recording) -> float:
        holds = {'"cat":"bench","name":"operation_': work.spans}
        if work.is_mix:
            holds = {'"cat":"bench"': work.spans, '"shapes":"[[': recording.arguments[0]}
        return timed_to_file(output, *self.export_command(), holds=holds)

    def export_command(self) -> tuple[Word, ...]:
        return self.profd.profctl, "export", "s", "-o", "-"


class Lttng:
    """Uses a session daemon of its own, with a blocking channel of 8 x 1 MiB and the thread id."""

    def __init__(self, build: Path, scratch: Path) -> None:
        self.home = scratch / "lttng-home"
        self.home.mkdir()
        self.output = self.home / "trace"
        self.pid = 0
        for family in ("work", "mix"):
            shutil.copy(build / f"bench/{family}_lttng", self.home / family)
        # Root's session daemon is the host's, whatever LTTNG_HOME says.
        self.wrapper: tuple[Word, ...] = ("env", f"LTTNG_HOME={self.home}")
        if os.geteuid() == 0:
            self.wrapper += ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
            scratch.chmod(0o711)
            os.chown(self.home, 65534, 65534)

    def lttng(self, *words: Word) -> str:
        return call(*self.wrapper, "lttng", "--no-sessiond", *words)

    @contextmanager
    def daemon(self) -> Iterator[None]:
        command = [str(word) for word in (*self.wrapper, "lttng-sessiond", "--no-kernel")]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                probe = (*self.wrapper, "lttng", "--no-sessiond", "list")
                wait_until(lambda: succeeds(*probe), "lttng-sessiond")
                self.pid = process.pid
                yield
            finally:
                process.terminate()

    def idle(self, spans: int) -> float:
        return float(call(*self.wrapper, self.home / "work", 20 * spans))

    def start(self) -> list[int]:
        """Give the daemons' pids."""
        shutil.rmtree(self.output, ignore_errors=True)
        self.lttng("create", "bench", f"--output={self.output}")
        sizes = ("--subbuf-size=1M", "--num-subbuf=8", "--blocking-timeout=inf")
        self.lttng("enable-channel", "--userspace", *sizes, "spans")
        self.lttng("add-context", "--userspace", "--type=vtid")
        self.lttng("enable-event", "--userspace", "--channel=spans", "bench:*")
        self.lttng("start")
        daemons = with_descendants(self.pid)
        if not any("consumerd" in Path(f"/proc/{pid}/comm").read_text() for pid in daemons):
            sys.exit("LTTng's consumer daemon was not found, so its CPU time cannot be counted")
        return daemons

    def record(self, work: Work) -> Recording:
        def run() -> str:
            allowed = {"LTTNG_UST_ALLOW_BLOCKING": "1"}
            printed = call(*self.wrapper, self.home / work.family, *work.words, env=allowed)
            self.lttng("destroy")
            return printed

        return timed_recording(run, self.output, self.start())

    def check(self, work: Work, recording: Recording) -> None:
        counts = call("babeltrace2", self.output, "-c", "sink.utils.counter", "-p", "step=+0")
        emitted = 2 * (work.spans + work.kernels) + work.steps
        require_count("LTTng-UST", int(counts.split()[0]), emitted)


class Uftrace:
    MIX_ARGUMENTS = "operation_shaped_.*@arg1,arg2/s;launch_kernel@arg1,arg2;begin_step@arg1"
    BYTES_WITH_INTEGER = 16 + 8 + 16  # an entry, its argument and an exit

    def __init__(self, build: Path, scratch: Path) -> None:
        self.programs = build / "bench"
        self.scratch = scratch
        self.output = scratch / "uftrace"
        self.counted_sizes: dict[Work, list[int]] = {}

    def idle(self, spans: int) -> float:
        return float(call(self.programs / "work_uftrace", spans, cwd=self.scratch))

    def record(self, work: Work) -> Recording:
        shutil.rmtree(self.output, ignore_errors=True)
        command: list[Word] = ["uftrace", "record", "-d", self.output, "--no-libcall", "--no-event"]
        if work.is_mix or work.has_integer:
            command += ["-A", self.MIX_ARGUMENTS if work.is_mix else "operation_.*@arg1"]
        command += [self.programs / f"{work.family}_uftrace", work.spans]
        return timed_recording(lambda: call(*command, cwd=self.scratch), self.output, [])

    def check(self, work: Work, recording: Recording) -> None:
        """Counting is slow, and the same work always gives records of the same sizes. So a
        recording is whole if each thread's file is as large as in one that was counted."""
        sizes = sorted(file.stat().st_size for file in self.output.glob("[0-9]*.dat"))
        if sizes and self.counted_sizes.get(work) == sizes:
            return
        calls: Counter[str] = Counter()
        for line in call("uftrace", "report", "-d", self.output, "-f", "call").splitlines()[2:]:
            calls[line.split()[1].partition("_")[0]] += int(line.split()[0])
        require_count("uftrace", calls["operation"], work.spans)
        require_count("uftrace", calls["launch"], work.kernels)
        require_count("uftrace", calls["begin"], work.steps)
        if work.has_integer and recording.size < self.BYTES_WITH_INTEGER * work.spans:
            sys.exit("uftrace stored too little to hold the integers")
        self.counted_sizes[work] = sizes

    def export(self, output: Path, work: Work, recording: Recording) -> float:
        holds = {'"name":"operation_': 2 * work.spans}  # a begin and an end
        if work.is_mix:
            holds[', \\"[['] = recording.arguments[0]
        return timed_to_file(output, *self.export_command(), holds=holds)

    def export_command(self) -> tuple[Word, ...]:
        return "uftrace", "dump", "--chrome", "-d", self.output
