"""Jobs for a sampler to look at. Each prints its pid when it is ready, and then works.

threads BUSY         four threads 40 frames deep, so many of them busy; until its input ends
shares RHYTHM LENGTH steps of three functions, once it has read a line; gives their true shares
"""

import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable

THREADS = 4
DEPTH = 40
PERIOD = 0.05


def compute() -> None:
    total = 0
    while True:
        for number in range(1000):
            total += number * number
            total %= 1009


def wait() -> None:
    time.sleep(1e6)


def chain_to(innermost: Callable[[], None], depth: int) -> Callable[[], None]:
    """Each frame is of a function of its own, in one of several files."""
    for level in range(depth - 1):
        names = {"inner": innermost}
        source = f"def layer_{level}():\n    inner()\n"
        exec(compile(source, f"/lib/python/site-packages/model/part_{level % 8}.py", "exec"), names)
        innermost = names[f"layer_{level}"]
    return innermost


def end_with_input() -> None:
    print(os.getpid(), flush=True)
    sys.stdin.read()
    os._exit(0)


def run_threads(busy: int) -> None:
    """The main thread is one of them, and waits."""
    for index in range(THREADS - 1):
        work = chain_to(compute if index < busy else wait, DEPTH - 3)
        threading.Thread(target=work, daemon=True).start()
    chain_to(end_with_input, DEPTH - 2)()


def forward(end: float) -> None:
    while time.monotonic() < end:
        pass


def backward(end: float) -> None:
    while time.monotonic() < end:
        pass


def load(end: float) -> None:
    time.sleep(max(0, end - time.monotonic()))


def run_steps(is_in_step: bool, length: float) -> None:
    parts = {load: 0.2, forward: 0.3, backward: 0.5}
    seconds = dict.fromkeys(parts, 0.0)
    print(os.getpid(), flush=True)
    sys.stdin.readline()
    began = end = time.monotonic()
    while end < began + length:
        step = PERIOD if is_in_step else random.uniform(0.01, 0.3)
        for function, share in parts.items():
            end += share * step
            start = time.monotonic()
            function(end)
            seconds[function] += time.monotonic() - start
    print(json.dumps({f.__name__: each / sum(seconds.values()) for f, each in seconds.items()}))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["threads", busy]:
            run_threads(int(busy))
        case ["shares", rhythm, length]:
            run_steps(rhythm == "in_step", float(length))
