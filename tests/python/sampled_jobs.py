"""Jobs whose samples a test waits for. conftest.py has the fixture that starts them."""

import os
import subprocess
import textwrap
from collections import Counter

MS = 1_000_000
ONE_CPU = ("taskset", "-c", min(os.sched_getaffinity(0)))

PRELUDE = """
import ctypes, os, sys, threading, time
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: pass
def until_told():
    return sys.stdin.readline()
def sender_sleeps():
    tasks = [f"/proc/self/task/{tid}" for tid in os.listdir("/proc/self/task")]
    sender, = (task for task in tasks if "sender" in open(task + "/comm").read())
    return int(open(sender + "/status").read().split("voluntary_ctxt_switches:")[1].split()[0])
"""


class Job:
    """A script under `profctl run`, which ends when its input does."""

    def __init__(self, box, script, rate, under, env):
        self.box = box
        name = box.write(PRELUDE + "print(os.getpid(), flush=True)\n" + textwrap.dedent(script))
        words = "run", "-s", "s", "--sample-rate", rate, "--", *under, box.python, name
        self.process = subprocess.Popen(
            [str(word) for word in (box.programs / "profctl", *words)],
            cwd=box.folder,
            env=box.env | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.pid = int(self.process.stdout.readline())

    def count(self, condition="1"):
        return self.box.column(f"SELECT count(*) FROM stack_samples WHERE {condition}")[0]

    def wait_for(self, condition, count=1):
        self.box.wait_until(lambda: self.count(condition) >= count)

    def tell(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()

    def finish(self):
        output, self.errors = self.process.communicate(timeout=120)
        return output


def shares(box, column, condition="1"):
    rows = box.query(f"SELECT {column}, sum(dur) FROM stack_samples WHERE {condition} GROUP BY 1")
    total = sum(time for _, time in rows)
    return Counter({key: time / total for key, time in rows})


def missed(box):
    sql = "SELECT ifnull(sum(events), 0) FROM losses WHERE reason LIKE '%missed%'"
    return box.column(sql)[0]


def longest_gap(box, condition):
    sql = f"""SELECT max(gap) FROM (SELECT ts - lag(ts + dur) OVER (ORDER BY ts) AS gap
              FROM stack_samples WHERE {condition})"""
    return box.column(sql)[0]
