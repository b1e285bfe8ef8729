"""Running and timing programs, and driving profd."""

import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Word = str | int | Path

NO_RECENT = "[recent]\nenabled = no\n"
BLOCKING = {"PROFD_BLOCK": "1"}


def call(*words: Word, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    command = [str(word) for word in words]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed: {done.stderr}{done.stdout}")
    return done.stdout


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + 30
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.01)


def succeeds(*words: Word) -> bool:
    return subprocess.run([str(w) for w in words], capture_output=True, check=False).returncode == 0


def cpu_seconds(pid: int) -> float:
    """Of all its threads, user and system, to the nanosecond."""
    return time.clock_gettime((~pid << 3) | 2)


def children_cpu_seconds() -> float:
    """Of all the descendants that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def peak_mib(pid: int | str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def require_count(tool: str, stored: int, emitted: int) -> None:
    if stored != emitted:
        sys.exit(f"{tool} stored {stored} of {emitted}, so its figures would mean nothing")


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def noting_peak(path: Word) -> tuple[Word, ...]:
    """Goes before a command, whose largest process's peak is then written to `path`, in KiB."""
    return "time", "-f", "%M", "-o", path


def cost_of(*words: Word, env: dict[str, str] | None = None) -> Cost:
    """GNU time gives the peak, since a child of this process would start with the peak of this."""
    with tempfile.NamedTemporaryFile("r") as peak:
        start, cpu = time.perf_counter(), children_cpu_seconds()
        output = call(*noting_peak(peak.name), *words, env=env)
        seconds, cpu = time.perf_counter() - start, children_cpu_seconds() - cpu
        return Cost(seconds, cpu, int(peak.read()) / 1024, output)


def lines_with(text: str, path: Path) -> int:
    command = ["grep", "--count", "--fixed-strings", text, str(path)]
    return int(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)


def timed_to_null(*words: Word) -> float:
    start, null = time.perf_counter(), subprocess.DEVNULL
    subprocess.run([str(w) for w in words], stdout=null, stderr=null, check=True)
    return time.perf_counter() - start


def timed_to_file(output: Path, *words: Word, holds: dict[str, int]) -> float:
    """Seconds that the command takes to write a file, which holds so many lines with each text."""
    output.unlink(missing_ok=True)
    with output.open("wb") as file:
        start = time.perf_counter()
        subprocess.run([str(w) for w in words], stdout=file, stderr=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start
    for text, count in holds.items():
        what = f"By its lines with {text}, {' '.join(map(str, words))}"
        require_count(what, lines_with(text, output), count)
    output.unlink()
    return seconds


class Profd:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build = build
        self.scratch = scratch
        self.fake_cupti = build / "programs/cupti-13/libcupti.so.13"
        self.profctl = build / "bin/profctl"
        self.folder = scratch / "sessions"
        os.environ["PROFD_SOCKET"] = str(scratch / "profd.sock")

    @contextmanager
    def daemon(self, *options: str) -> Iterator[int]:
        command = [str(self.build / "bin/profd"), "--dir", str(self.folder), *options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: succeeds(self.profctl, "status"), "profd")
                yield process.pid
            finally:
                process.terminate()

    @contextmanager
    def service(self, config: str) -> Iterator[int]:
        """A daemon with this configuration and an empty folder."""
        shutil.rmtree(self.folder, ignore_errors=True)
        path = self.folder.with_name("profd.conf")
        path.write_text(config)
        with self.daemon("--config", str(path)) as pid:
            yield pid

    def rows(self, command: str) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = json.loads(call(self.profctl, command, "--format", "json"))
        return rows

    def file(self, name: str) -> Path:
        return self.folder / f"{name}.db"

    def query(self, name: str, sql: str) -> list[int]:
        rows = call(self.profctl, "query", "-s", self.file(name), "--format", "csv", sql)
        return [int(cell) for row in rows.splitlines()[1:] for cell in row.split(",")]

    def run(
        self, name: str, program: str, *words: Word, under: tuple[Word, ...] = ()
    ) -> tuple[Word, ...]:
        """The command that records one of the benchmark's programs in a new session."""
        self.file(name).unlink(missing_ok=True)
        path = self.build / "bench" / program
        return self.profctl, "run", "-s", name, "--", *under, path, *words

    def require(self, name: str, rows: str, emitted: int) -> None:
        """Stop unless the session has no loss, and so many `rows`, which is what follows FROM."""
        require_count("profd", self.query(name, f"SELECT count(*) FROM {rows}")[0], emitted)
        if self.query(name, "SELECT count(*) FROM losses") != [0]:
            sys.exit(f"profd's session {name} has losses, so its figures would mean nothing")

    def record_ranks(self, name: str, ranks: int, steps: int, operators: int) -> int:
        """Give the number of spans."""
        call(*self.run(name, "work_ranks", ranks, steps, operators), env=BLOCKING)
        spans = ranks * steps * (4 * operators + 5)
        self.require(name, "spans", spans)
        self.require(name, "steps", ranks * steps)
        return spans
