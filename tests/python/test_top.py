"""`profctl top`, into a pipe and in tmux."""

import csv
import json
import os
import shutil
import signal
import subprocess
import unicodedata
from pathlib import Path

import pytest

WIDE = "前向き計算の長い長い名前\x1b[31m"
JOB = f"""
    import itertools, os, profd, sys, time
    with profd.span("train"):
        for step in itertools.count():
            profd.step(step)
            with profd.span({WIDE!r}): time.sleep(0.05)
            if step == 2 and os.environ["RANK"] == sys.argv[1]:
                with profd.span("all_reduce"): time.sleep(900)
"""


@pytest.fixture
def start(box):
    """Starts a session and that many ranks."""
    jobs = []

    def start_ranks(count, stuck=None):
        box.start_daemon()
        box.profctl("start", "s")
        command = [box.python, box.folder / box.write(JOB), str(stuck)]
        for rank in range(count):
            jobs.append(subprocess.Popen(command, env=box.env | {"RANK": str(rank)}))
        box.wait_until(lambda: sum(bool(row["step_time"]) for row in rows(box)) == count)
        return jobs

    yield start_ranks
    for job in jobs:
        job.kill()
        job.wait()


class Terminal:
    def __init__(self, box):
        self.box = box
        shell = "env PS1='$ ' bash --norc --noprofile"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", 100, "-y", 24, shell)

    def tmux(self, *words):
        return self.box.run("tmux", "-u", "-S", self.box.folder / "tmux", *words).stdout

    def keys(self, *keys):
        self.tmux("send-keys", *keys)

    def lines(self):
        return self.tmux("capture-pane", "-p").splitlines()

    def wait_for(self, text):
        self.box.wait_until(lambda: any(text in line for line in self.lines()))

    def wait_for_screen(self, is_taken):
        flags = "#{alternate_on}#{cursor_flag}#{wrap_flag}"
        wanted = "100\n" if is_taken else "011\n"
        self.box.wait_until(lambda: self.tmux("display", "-p", flags) == wanted)

    def top(self, options="--interval 100ms"):
        # Through sh, which unlike bash does not put the terminal's modes right by itself.
        script = f"trap : INT; {self.box.programs}/profctl top {options}; stty -a >modes; : >done"
        self.keys(f"sh -c '{script}'", "Enter")
        self.wait_for_screen(True)
        self.wait_for("step time")

    def assert_restored(self):
        self.wait_for_screen(False)
        self.box.wait_until((self.box.folder / "done").exists)
        (self.box.folder / "done").unlink()
        assert {"icanon", "echo"} <= set((self.box.folder / "modes").read_text().split())

    def pid_of_top(self):
        pid = self.tmux("display", "-p", "#{pane_pid}").strip()
        for _ in ("sh", "profctl"):
            pid = self.box.run("pgrep", "-P", pid).stdout.split()[0]
        return int(pid)


@pytest.fixture
def terminal(box):
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    opened = Terminal(box)
    yield opened
    opened.tmux("kill-server")


def rows(box, *words):
    return json.loads(box.profctl("top", "--format", "json", *words).stdout)


def width_of(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)


def test_a_pipe_gets_plain_frames_and_may_close(box, start):
    start(2)
    frame = box.profctl("top").stdout
    assert frame.count("s: recording") == 1 and "2 running; no events lost" in frame
    assert "\x1b" not in frame and WIDE[:12] in frame.split("busiest spans")[1].splitlines()[1]
    assert box.profctl("top", "--count", 3, "--interval", "100ms").stdout.count("s: rec") == 3
    table = box.profctl("top", "--count", 2, "--interval", "100ms", "--format", "csv").stdout
    assert [row["rank"] for row in csv.DictReader(table.splitlines())] == ["0", "1", "0", "1"]
    (row,) = rows(box, "--rank", 1)
    assert (row["rank"], row["state"], row["gpu"]) == (1, "running", None)
    assert row["step_time"] >= 50_000_000
    for form in ("table", "csv"):
        line = f"{box.programs}/profctl top s --count 9 --interval 1h --format {form} | head -1"
        assert box.run("bash", "-o", "pipefail", "-c", line).stderr == ""
    assert "100ms" in box.profctl("top", "--interval", "1ms", status=2).stderr


def test_stuck_silent_and_dead_ranks_are_told_from_a_healthy_one(box, start):
    jobs = start(4, stuck=1)
    jobs[2].send_signal(signal.SIGSTOP)
    jobs[3].kill()
    states = ["running", "stuck", "silent", "ended abruptly"]
    box.wait_until(lambda: [row["state"] for row in rows(box)] == states)
    jobs[2].kill()
    box.profctl("stop")
    stuck = rows(box, "--count", 5, "--rank", 1)
    assert [(row["state"], row["span"], row["step"]) for row in stuck] == [
        ("stuck", "all_reduce", 2)
    ]
    assert [row["state"] for row in rows(box, "--rank", 1, "--steps", 1)] == ["running"]


def test_a_stored_window_has_its_gpu_use_and_step_time(box):
    events = [
        {"cat": "user_annotation", "name": "ProfilerStep#7", "pid": 9, "tid": 9, "dur": 1000},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9, "dur": 5},
        {"cat": "kernel", "name": "gemm", "pid": 0, "tid": 7, "ts": 100, "dur": 250},
    ]
    arguments = {"correlation": 1, "device": 0, "stream": 7}
    trace = [{"ph": "X", "ts": 0, "args": arguments} | event for event in events]
    box.write(json.dumps({"schemaVersion": 1, "traceEvents": trace}), "trace.json")
    box.profctl("import", "trace.json", "-o", "gpu.db")
    (row,) = (row for row in rows(box, "gpu.db") if row["pid"] == 9)
    assert (row["step"], row["step_time"]) == (7, 1_000_000)
    assert row["gpu"] == pytest.approx(0.25, abs=0.01)


def test_losses_are_counted(box):
    box.record("""
        import profd
        def descend(depth):
            with profd.span("deep"):
                if depth: descend(depth - 1)
        import sys; sys.setrecursionlimit(5000)
        descend(1100)
    """)
    (lost,) = box.column("SELECT sum(events) FROM losses")
    assert lost > 0 and [row["lost"] for row in rows(box, "s")] == [lost]
    assert f"{lost} events lost" in box.profctl("top", "s").stdout


def test_it_follows_the_terminals_size_and_keeps_the_stuck_rank_in_view(box, start, terminal):
    start(8, stuck=6)
    box.wait_until(lambda: rows(box, "--rank", 6)[0]["state"] == "stuck")
    # No new frame comes, so only the resize can cause the drawing.
    terminal.top("--interval 1h")
    terminal.wait_for(WIDE[:12])
    terminal.tmux("resize-window", "-x", 30, "-y", 9)
    terminal.wait_for("and 4 more")
    lines = terminal.lines()
    assert lines[0].startswith("s: recording") and max(map(width_of, lines)) <= 30
    assert any(line.split()[:3] == ["6", "2", "stuck"] for line in lines)
    terminal.tmux("resize-window", "-x", 2, "-y", 2)
    terminal.tmux("resize-window", "-x", 120, "-y", 40)
    terminal.wait_for("busiest spans")
    assert not any("more" in line for line in terminal.lines())


def test_the_terminal_is_restored_however_it_ends(box, start, terminal):
    start(1)
    for key in ("q", "C-c"):
        terminal.top()
        terminal.keys(key)
        terminal.assert_restored()
    terminal.top()
    terminal.keys("C-z")
    terminal.wait_for_screen(False)
    status = Path(f"/proc/{terminal.pid_of_top()}/status")
    box.wait_until(lambda: "(stopped)" in status.read_text())
    terminal.keys("fg", "Enter")
    terminal.wait_for_screen(True)
    terminal.wait_for("step time")
    os.kill(terminal.pid_of_top(), signal.SIGTERM)
    terminal.assert_restored()


def test_it_outlasts_the_daemon_and_the_session(box, start, terminal):
    start(1)
    terminal.top()
    box.daemon.kill()
    box.daemon.wait()
    terminal.wait_for("no daemon is recording")
    box.start_daemon()
    terminal.wait_for("s: recording")
    box.profctl("stop")
    terminal.wait_for("s: stopped")
    assert not (box.folder / "sessions/s.db-wal").exists()
    terminal.keys("q")
    terminal.assert_restored()
