"""Does all that frees or moves frames for some seconds, and then shuts down in the midst of it.

With `--probe`, a thread of the probe reads it all the while, and in each forked child too. With
`--libprofd PATH`, that library samples it.
"""

import asyncio
import contextlib
import ctypes
import os
import sys
import threading
import time

has_probe = "--probe" in sys.argv
if has_probe:
    from probe import Probe, library


def start_libprofd():
    if "--libprofd" in sys.argv:
        assert ctypes.CDLL(sys.argv[-1]).profd_flush(60_000) == 0


def recurse(depth):
    return recurse(depth - 1) + 1 if depth else 0


def overflow():
    with contextlib.suppress(RecursionError):
        recurse(10**9)


def nested(depth):
    yield from nested(depth - 1) if depth else range(20)


def generators():
    for depth in (1, 5, 300):
        sum(nested(depth))
        next(nested(depth))


async def spread(depth):
    await (asyncio.gather(spread(depth - 1), spread(depth - 1)) if depth else asyncio.sleep(0))


def new_code():
    name = f"f_{time.monotonic_ns()}"
    exec(f"def {name}():\n    recurse(40)\n{name}()", {"recurse": recurse})


WORK = [overflow, generators, new_code, lambda: asyncio.run(spread(3))]


def start(function):
    thread = threading.Thread(target=function, daemon=True)
    thread.start()
    return thread


def repeat(function):
    def forever():
        while True:
            function()
            time.sleep(0.002)

    return start(forever)


def short_threads():
    threads = [start(function) for function in WORK * 2]
    for thread in threads:
        thread.join()
    return threads


def fork():
    child = os.fork()
    if child == 0:
        start_libprofd()
        if has_probe:
            library.probe_read_forever()
        overflow()
        generators()
        os._exit(has_probe and library.probe_wait_for_reads(3) == 0)
    assert os.waitpid(child, 0)[1] == 0


def main(seconds):
    sys.setrecursionlimit(2000)
    sys.setswitchinterval(1e-4)
    threading.stack_size(16 << 20)
    start_libprofd()
    if has_probe:
        Probe("own")
        library.probe_read_forever()
    for function in (overflow, generators, new_code):
        repeat(function)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        # A thread that is ending may hold a lock of the sanitizer's, which the child would need.
        for thread in short_threads():
            while os.path.exists(f"/proc/self/task/{thread.native_id}"):
                time.sleep(0.001)
        fork()
    assert not has_probe or library.probe_wait_for_reads(3) > 0


main(float(sys.argv[1]))
