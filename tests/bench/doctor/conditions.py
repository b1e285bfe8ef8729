"""What can be put around a job: limits, small file systems, neighbours and a server.

Nothing here changes a setting of the machine. A cgroup is a new child of this process's own, and a
file system is mounted in a namespace that only the job has.
"""

import http.server
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tools import Word, succeeds, wait_until


class Unavailable(Exception):
    """This machine cannot give the case what it needs."""


@dataclass
class Setting:
    """Where a job runs. Conditions add to it."""

    folder: Path
    cleanup: ExitStack
    prefix: list[Word] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    at_cue: list[Callable[[], object]] = field(default_factory=list)


class Condition(Protocol):
    def arrange(self, setting: Setting) -> None: ...


def own_cgroup(controller: str) -> tuple[Path, bool]:
    """Its folder, and whether that is of version 1."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {name: path for _, names, path in entries for name in names.split(",")}
    is_v1 = controller in paths
    for mount in Path("/proc/self/mountinfo").read_text().splitlines():
        root, point = mount.split()[3:5]
        kind, _, options = mount.split(" - ")[1].split()
        is_its = controller in options.split(",") if is_v1 else kind == "cgroup2"
        path = Path(paths.get(controller if is_v1 else "", "/"))
        if kind.startswith("cgroup") and is_its and path.is_relative_to(root):
            return point / path.relative_to(root), is_v1
    raise Unavailable(f"no cgroup with the controller '{controller}' is mounted")


def remove_cgroup(folder: Path) -> None:
    wait_until(lambda: not (folder / "cgroup.procs").read_text(), f"{folder} to empty")
    folder.rmdir()


def limit(setting: Setting, controller: str, v1: dict[str, str], v2: dict[str, str]) -> None:
    """Runs the job in a cgroup with these values in its files. Only the first file must exist."""
    parent, is_v1 = own_cgroup(controller)
    folder = parent / f"bench-{os.getpid()}-{setting.folder.name}"
    try:
        folder.mkdir()
        setting.cleanup.callback(remove_cgroup, folder)
        for place, (name, value) in enumerate((v1 if is_v1 else v2).items()):
            if (folder / name).exists():
                (folder / name).write_text(value)
            elif place == 0:
                raise Unavailable(f"{parent} does not give its children {name}")
    except OSError as error:
        raise Unavailable(f"cannot make a cgroup in {parent}: {error.strerror}") from error
    setting.prefix += ["sh", "-c", 'echo $$ > "$0" && exec "$@"', folder / "cgroup.procs"]


@dataclass
class CpuQuota:
    cpus: float

    def arrange(self, setting: Setting) -> None:
        quota = str(round(self.cpus * 100_000))
        limit(setting, "cpu", {"cpu.cfs_quota_us": quota}, {"cpu.max": f"{quota} 100000"})


@dataclass
class MemoryLimit:
    mib: int

    def arrange(self, setting: Setting) -> None:
        size = str(self.mib << 20)
        v1 = {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}
        limit(setting, "memory", v1, {"memory.max": size, "memory.swap.max": "0"})


@dataclass
class SlowDisk:
    """Limits reads from the disk that has the job's folder. Cached pages are not limited."""

    mib_per_second: int

    def arrange(self, setting: Setting) -> None:
        number = setting.folder.stat().st_dev
        device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
        if not device.exists():
            raise Unavailable(f"{setting.folder} is on no block device; set TMPDIR")
        disk = device.parent if (device / "partition").exists() else device
        name, rate = (disk / "dev").read_text().strip(), self.mib_per_second << 20
        v1 = {"blkio.throttle.read_bps_device": f"{name} {rate}"}
        limit(setting, "blkio", v1, {"io.max": f"{name} rbps={rate}"})


@dataclass
class SmallFileSystem:
    path: str
    """/dev/shm, or a folder in the job's own."""
    mib: int

    def arrange(self, setting: Setting) -> None:
        point = setting.folder / self.path
        point.mkdir(exist_ok=True)
        script = f'mount -t tmpfs -o size={self.mib}m tmpfs "$0" && exec "$@"'
        words: list[Word] = ["unshare", "--mount", "sh", "-c", script, point]
        if not succeeds(*words, "true"):
            raise Unavailable("cannot mount a tmpfs in a new mount namespace, which needs root")
        setting.prefix += words


def allowed_cpu(index: int) -> int:
    cpus = sorted(os.sched_getaffinity(0))
    if index >= len(cpus):
        raise Unavailable(f"it needs {index + 1} CPUs")
    return cpus[index]


@dataclass
class OnCpus:
    """Keeps the job to the first so many CPUs."""

    count: int

    def arrange(self, setting: Setting) -> None:
        cpus = ",".join(str(allowed_cpu(index)) for index in range(self.count))
        setting.prefix += ["taskset", "--cpu-list", cpus]


@dataclass
class Neighbours:
    """From the cue on, unrecorded `sha256sum`s keep one of the CPUs busy, counted from 0."""

    cpu: int
    count: int = 1

    def arrange(self, setting: Setting) -> None:
        command = ["setpriv", "--pdeathsig", "KILL", "taskset", "--cpu-list"]
        command += [str(allowed_cpu(self.cpu)), "sha256sum", "/dev/zero"]

        def start() -> None:
            # The kernel may share a CPU among sessions first, and only then among their processes.
            process = subprocess.Popen(command, start_new_session=True)
            setting.cleanup.enter_context(process)
            setting.cleanup.callback(process.kill)

        setting.at_cue += [start] * self.count


@dataclass
class Server:
    """Answers HTTP on loopback, at the address in SERVER_URL, with `{}` after a delay."""

    delay: float = 0
    answers: int | None = None
    """After so many it reads each request and never answers."""

    def arrange(self, setting: Setting) -> None:
        delay, is_closing = self.delay, threading.Event()
        answers = threading.Semaphore(1 << 30 if self.answers is None else self.answers)

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if not is_closing.wait(delay if answers.acquire(blocking=False) else None):
                    self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")

            do_POST = do_GET

        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        setting.cleanup.enter_context(server)
        threading.Thread(target=server.serve_forever).start()
        setting.cleanup.callback(server.shutdown)
        setting.cleanup.callback(is_closing.set)
        url = f"http://127.0.0.1:{server.server_port}"
        setting.environment |= {"SERVER_URL": url, "no_proxy": "127.0.0.1"}
