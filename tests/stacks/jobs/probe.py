"""The reader of stacks, for a job that checks what is read of it. Any CPython may run this.

As a program, it is the other process that reads a job: `probe.py` answers one call on each line.
"""

import ctypes
import json
import os
import subprocess
import sys
import threading
import time

PR_SET_PTRACER = 0x59616D61
library = ctypes.CDLL(os.environ["STACK_PROBE"])
libc = ctypes.CDLL(None, use_errno=True)


def call(name, *numbers):
    function = getattr(library, "probe_" + name)
    function.restype = None if name == "skip" else ctypes.c_char_p
    return (function(*numbers) or b"{}").decode()


class Probe:
    """Reads this process: from within if the way is "own", and else from another."""

    def __init__(self, way):
        self.other = None
        if way != "own":
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
            self.other = subprocess.Popen([sys.executable, "-Xutf8", __file__], **pipes)
            libc.prctl(PR_SET_PTRACER, self.other.pid, 0, 0, 0)
        self.ask("open", os.getpid() if self.other else 0)

    def ask(self, *words):
        if self.other:
            print(*words, file=self.other.stdin, flush=True)
        answer = json.loads(self.other.stdout.readline() if self.other else call(*words))
        assert not answer.get("error"), answer
        return answer

    def stacks(self):
        """Each thread's functions, files and lines, outermost first."""
        threads = self.ask("read")["threads"]
        return {one["tid"]: [tuple(frame[:3]) for frame in one["frames"]] for one in threads}


def as_python_sees(frame):
    stack = []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        stack.append((name, code.co_filename, frame.f_lineno or 0))
        frame = frame.f_back
    return stack[::-1]


def start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.001)


def run_case(cases):
    """The command line names a function, and the way to read."""
    name, way, *numbers = sys.argv[1:]
    print(json.dumps(cases[name](Probe(way), *map(int, numbers))), flush=True)
    os._exit(0)


if __name__ == "__main__":
    for line in sys.stdin:
        name, *numbers = line.split()
        print(call(name, *map(int, numbers)), flush=True)
