"""How each tool records the benchmark's work, and how a recording is checked and exported."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Word = str | int | Path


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


def sync_and_measure(path: Path) -> int:
    """Force the files at `path` to the disk, and return their size."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
    return sum(file.stat().st_size for file in files)


def peak_mib(pid: int | str) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def require_count(tool: str, stored: int, emitted: int) -> None:
    if stored != emitted:
        sys.exit(f"{tool} stored {stored} of {emitted}, so its figures would mean nothing")


@dataclass
class Recording:
    emit_ns: float
    seconds: float
    size: int


def timed_recording(record: Callable[[], str], path: Path) -> Recording:
    start = time.perf_counter()
    emit_ns = float(record().split()[0])
    size = sync_and_measure(path)
    return Recording(emit_ns, time.perf_counter() - start, size)


def timed_to_file(output: Path, *words: Word) -> float:
    """Seconds that the command takes, with its standard output going to a new file."""
    output.unlink(missing_ok=True)
    with output.open("wb") as file:
        start = time.perf_counter()
        subprocess.run([str(w) for w in words], stdout=file, stderr=subprocess.DEVNULL, check=True)
        seconds = time.perf_counter() - start
    output.unlink()
    return seconds


class Profd:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.build = build
        self.work = build / "bench/work_profd"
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
        return [int(row) for row in rows.splitlines()[1:]]

    def record(self, name: str, spans: int, *mode: str) -> Recording:
        self.file(name).unlink(missing_ok=True)
        command: tuple[Word, ...] = (self.profctl, "run", "-s", name, self.work, spans, *mode)
        recording = timed_recording(
            lambda: call(*command, env={"PROFD_BLOCK": "1"}), self.file(name)
        )
        stored = self.query(name, "SELECT count(*) - 1 FROM spans")[0]
        require_count("profd", stored, spans)
        return recording


class Lttng:
    """Uses a session daemon of its own, with a blocking channel of 8 x 1 MiB and the thread id."""

    def __init__(self, build: Path, scratch: Path) -> None:
        self.work = build / "bench/work_lttng"
        self.output = scratch / "lttng"
        self.home = scratch / "lttng-home"
        self.home.mkdir()
        # Root's session daemon is the host's, whatever LTTNG_HOME says.
        self.wrapper: tuple[Word, ...] = ("env", f"LTTNG_HOME={self.home}")
        if os.geteuid() == 0:
            self.wrapper += ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
            self.work = Path(shutil.copy(self.work, self.home))
            self.output = self.home / "trace"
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
                yield
            finally:
                process.terminate()

    def idle(self, spans: int) -> float:
        return float(call(*self.wrapper, self.work, spans))

    def record(self, spans: int, *mode: str, check: bool) -> Recording:
        shutil.rmtree(self.output, ignore_errors=True)
        self.lttng("create", "bench", f"--output={self.output}")
        sizes = ("--subbuf-size=1M", "--num-subbuf=8", "--blocking-timeout=inf")
        self.lttng("enable-channel", "--userspace", *sizes, "spans")
        self.lttng("add-context", "--userspace", "--type=vtid")
        self.lttng("enable-event", "--userspace", "--channel=spans", "bench:*")
        self.lttng("start")

        def run() -> str:
            allowed = {"LTTNG_UST_ALLOW_BLOCKING": "1"}
            printed = call(*self.wrapper, self.work, spans, *mode, env=allowed)
            self.lttng("destroy")
            return printed

        recording = timed_recording(run, self.output)
        if check:
            counts = call("babeltrace2", self.output, "-c", "sink.utils.counter", "-p", "step=+0")
            require_count("LTTng-UST", int(counts.split()[0]), 2 * spans)
        return recording


class Uftrace:
    def __init__(self, build: Path, scratch: Path) -> None:
        self.work = build / "bench/work_uftrace"
        self.scratch = scratch
        self.output = scratch / "uftrace"

    def idle(self, spans: int) -> float:
        return float(call(self.work, spans, cwd=self.scratch))

    def run(self, *words: Word) -> str:
        shutil.rmtree(self.output, ignore_errors=True)
        quiet = ("--no-libcall", "--no-event")
        return call("uftrace", "record", "-d", self.output, *quiet, *words, cwd=self.scratch)

    def record(self, spans: int, *mode: str, check: bool) -> Recording:
        shutil.rmtree(self.output, ignore_errors=True)
        arguments = ("-A", "operation_.*@arg1") if mode else ()
        recording = timed_recording(lambda: self.run(*arguments, self.work, spans), self.output)
        if check:
            report = call("uftrace", "report", "-d", self.output, "-f", "call").splitlines()
            calls = sum(int(line.split()[0]) for line in report if "operation_" in line)
            require_count("uftrace", calls, spans)
        return recording
