"""Real jobs that run into real limits, where the point is that the evidence gets recorded."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

JOB = """
    import sys, time, profd

    kept = []

    def remember():
        kept.append(b"x" * (2 << 20))

    def save():
        with open(sys.argv[2], "wb") as file:
            file.write(bytes(2 << 20))

    def give_up():
        sys.exit(3)

    def rest():
        pass

    for step in range(2000):
        profd.step(step)
        time.sleep(0.005)
        if step > 40:
            globals()[sys.argv[1]]()
"""


def first_finding(box, launcher, *words):
    box.start_daemon()
    box.profctl("run", "-s", "s", "--", *launcher, box.python, box.write(JOB), *words, status=None)
    finding = json.loads(box.profctl("doctor", "s", "--format", "json").stdout)[0]
    return finding["evidence"] | finding["where"] | {"cause": finding["cause"]}


def pick(found, *keys):
    return tuple(found[key] for key in keys)


def test_an_exit_has_the_line_of_its_call(box):
    found = first_finding(box, [], "give_up")
    assert pick(found, "cause", "function", "line") == ("exit_status", "give_up", 14)


@pytest.mark.slow
def test_the_limit_of_timeout_is_read_from_its_command(box):
    found = first_finding(box, ["timeout", "-k", "9", "--signal", "USR1", "0.05m"], "rest")
    assert pick(found, "cause", "limit", "limit_dur") == ("time_limit", "timeout", 3 * 10**9)


@pytest.fixture
def own_mounts():
    launcher = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*launcher, "true"]).returncode != 0:
        pytest.skip("a mount namespace cannot be made")
    return launcher


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "cause"), [("/dev/shm", "shared_memory_full"), ("small disk", "disk_full")]
)
def test_a_full_file_system_has_its_free_space(box, own_mounts, folder, cause):
    (box.folder / "small disk").mkdir()
    # The job must outlive its error, as its mounts go with it.
    box.write("import atexit, time; atexit.register(time.sleep, 2)", "sitecustomize.py")
    box.env["PYTHONPATH"] += f":{box.folder}"
    mount = f'mount -t tmpfs -o size=1M none "{folder}" && exec "$@"'
    found = first_finding(box, [*own_mounts, "sh", "-c", mount, "sh"], "save", f"{folder}/file")
    assert pick(found, "cause", "function", "free_bytes") == (cause, "save", 0)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["data", "data/cache"])
def test_a_mount_whose_server_is_silent_does_not_stop_the_daemon(box, own_mounts, place):
    """It lies over a local file system, or on the way to one."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("FUSE cannot be used")
    script = """
        import ctypes, os, subprocess, sys, profd
        mount = ctypes.CDLL(None).mount
        os.makedirs("data/cache")
        assert mount(b"none", sys.argv[1].encode(), b"tmpfs", 0, None) == 0
        options = b"fd=%d,rootmode=40000,user_id=0,group_id=0" % os.open("/dev/fuse", os.O_RDWR)
        assert mount(b"none", b"data", b"fuse", 0, options) == 0
        profd.error("lost")
        query = [sys.argv[2], "query", "-s", "s", "SELECT message FROM errors"]
        while b"lost" not in subprocess.run(query, capture_output=True, timeout=20).stdout:
            pass
    """
    box.start_daemon()
    job = (*own_mounts, box.python, box.write(script), place, box.programs / "profctl")
    box.profctl("run", "-s", "s", "--", *job)


@pytest.fixture
def small_cgroup(box):
    """A child of the test's own, with 600 MiB."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_first = "memory" in groups
    own = f"/memory{groups['memory']}" if is_first else groups.get("", "/")
    folder = Path(f"/sys/fs/cgroup{own}/{box.folder.name}")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("a cgroup cannot be made")
    try:
        limit = folder / ("memory.limit_in_bytes" if is_first else "memory.max")
        if not limit.exists() or len(Path("/proc/swaps").read_text().splitlines()) > 1:
            pytest.skip("the cgroup has no limit of memory, or swap would put off the kill")
        limit.write_text(str(600 << 20))
        yield folder
    finally:
        folder.rmdir()


@pytest.mark.slow
def test_the_kernels_kill_is_counted_and_the_leaking_line_named(box, small_cgroup):
    enter = f'echo $$ > {small_cgroup}/cgroup.procs && exec "$@"'
    found = first_finding(box, ["sh", "-c", enter, "sh"], "remember")
    figures = pick(found, "cause", "oom_kills", "limit_bytes", "function", "line")
    assert figures == ("out_of_memory", 1, 600 << 20, "remember", 7)
