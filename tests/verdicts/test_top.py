"""`profctl top`, into a pipe and in tmux. test_hangs.py has what it calls stuck."""

import csv
import os
import shutil
import signal
import unicodedata
from pathlib import Path

import pytest
from sessions import MS, US, Session, pick, table

WIDE = "前向き計算の長い長い名前\x1b[31m"


def train(ranks, stuck):
    """For ten seconds, but one rank no further than step 2."""
    for number, rank in enumerate(ranks):
        rank.begin("train").train(range(3 if number == stuck else 200), **{WIDE: 50 * MS})
        if number == stuck:
            rank.begin("all_reduce")


def test_a_stopped_session_is_one_frame(session):
    train(session.ranks(2), stuck=1)
    frame = session.text("top")
    assert "1 stuck, 1 running; no events lost" in frame
    assert "\x1b" not in frame and WIDE[:12] in frame.split("busiest spans")[1].splitlines()[1]
    keys = ("rank", "state", "span", "step", "step_time", "gpu")
    stuck = session.rows("top", "--count", 5, "--rank", 1)
    assert pick(stuck, *keys) == [(1, "stuck", "all_reduce", 2, 50 * MS, None)]
    assert pick(session.rows("top", "--rank", 1, "--steps", 1), "state") == ["running"]


def test_a_stored_window_has_its_gpu_use_and_step_time(session):
    session.process().step(7).kernel("gemm", 250 * US).wait(MS).step_end().wait(MS)
    assert pick(session.rows("top"), "step", "step_time", "gpu") == [(7, MS, 0.125)]


@pytest.fixture
def start(box, service):
    """Starts a session and that many real ranks."""

    def start_ranks(count):
        box.start_daemon()
        box.profctl("start", "s")
        for rank in range(count):
            service.start("train", RANK=str(rank))
        box.wait_until(lambda: sum(map(bool, pick(table(box, "top"), "step_time"))) == count)

    return start_ranks


def test_a_pipe_gets_plain_frames_and_may_close(box, start):
    start(2)
    frame = box.profctl("top").stdout
    assert frame.count("s: recording") == 1 and "2 running; no events lost" in frame
    assert "\x1b" not in frame
    assert box.profctl("top", "--count", 3, "--interval", "100ms").stdout.count("s: rec") == 3
    lines = box.profctl("top", "--count", 2, "--interval", "100ms", "--format", "csv").stdout
    assert pick(csv.DictReader(lines.splitlines()), "rank") == ["0", "1", "0", "1"]
    assert pick(table(box, "top", "--rank", 1), "rank", "state") == [(1, "running")]
    for form in ("table", "csv"):
        line = f"{box.programs}/profctl top s --count 9 --interval 1h --format {form} | head -1"
        assert box.run("bash", "-o", "pipefail", "-c", line).stderr == ""
    assert "100ms" in box.profctl("top", "--interval", "1ms", status=2).stderr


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


def width_of(line):
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in line)


def test_it_follows_the_terminals_size_and_keeps_the_stuck_rank_in_view(box, terminal):
    session = Session(box, is_stopped=False)
    train(session.ranks(8), stuck=6)
    # No new frame comes, so only the resize can cause the drawing.
    terminal.top(f"{session} --interval 1h")
    terminal.wait_for(WIDE[:12])
    terminal.tmux("resize-window", "-x", 30, "-y", 9)
    terminal.wait_for("and 4 more")
    lines = terminal.lines()
    assert lines[0].startswith("s: interrupted") and max(map(width_of, lines)) <= 30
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
