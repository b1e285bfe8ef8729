"""Collections of garbage, and threads that run while one waits in a finalizer."""

import ctypes
import gc
import json
import os
import sys
import threading
import weakref

from probe import run_case, start, wait_until

COLLECTION = ["(garbage collection)", "", 0, 0, 0]
GAP = "(frames left out)"
keeping_gil = ctypes.PyDLL(os.environ["STACK_PROBE"])
keeping_gil.probe_read.restype = ctypes.c_char_p


def collecting(threads):
    """The functions of the threads that have the frame, without it."""
    assert not any(COLLECTION in one["frames"][:-1] for one in threads)
    return {
        one["tid"]: [frame[0].split(".")[-1] for frame in one["frames"][:-1]]
        for one in threads
        if one["frames"][-1:] == [COLLECTION]
    }


def read(probe):
    """From within, the caller goes on running Python meanwhile."""
    answer = probe.ask("read") if probe.other else json.loads(keeping_gil.probe_read())
    return collecting(answer["threads"])


class Cycle:
    def __init__(self):
        self.itself = self


class Dying(Cycle):
    def __init__(self, last_act):
        super().__init__()
        self.last_act = last_act

    def __del__(self):
        self.last_act()


def alone(probe):
    """With no other thread, it counts even while the finalizer waits without the GIL."""
    seen = []

    def deep(depth):
        return deep(depth - 1) if depth else gc.collect()

    for depth in 0, *range(244, 252), 400:
        assert read(probe) == {}
        Dying(lambda: seen.append(collecting(probe.ask("read")["threads"])))
        deep(depth)
        functions = seen.pop()[os.getpid()]
        assert functions[0] == "<module>" and "__del__" in functions, functions
        assert functions[-1] in ("ask", "call") and len(functions) < 256, functions
        assert (GAP in functions) or functions.count("deep") == depth + 1
    assert read(probe) == {}


def large_heap(probe):
    """Nothing but the collector's own work, which is asked for or set off by allocations."""
    is_done = False

    def asks():
        heap = [[] for _ in range(100_000)]
        while heap and not is_done:
            gc.collect()

    def allocates():
        while not is_done:
            [[] for _ in range(100_000)]

    def is_seen():
        stacks = probe.ask("sample", 20, 100)["stacks"]
        found = collecting([thread for _, thread in stacks])
        assert set(found) <= {thread.native_id}, found
        return function.__name__ in found.get(thread.native_id, [])

    gc.enable()
    gc.set_threshold(10_000, 0, 0)  # so that this thread is unlikely to set one off
    for function in asks, allocates:
        is_done = False
        thread = start(function)
        wait_until(is_seen)
        is_done = True
        thread.join()
    gc.disable()


def while_another_waits(probe, make_garbage):
    """Gives how many reads took this thread, which runs, for the one that collects."""
    has_begun, may_end = threading.Event(), threading.Event()
    kept = make_garbage(lambda *_: (has_begun.set(), may_end.wait()))
    read(probe)
    thread = start(gc.collect)
    has_begun.wait()
    reads = [read(probe), read(probe), *(read(probe) for _ in range(5))]
    may_end.set()
    thread.join()
    del kept
    return sum(os.getpid() in found for found in reads)


def bystander(probe):
    assert while_another_waits(probe, lambda act: Dying(act) and None) == 0
    assert while_another_waits(probe, lambda act: weakref.finalize(Cycle(), act)) == 0
    assert while_another_waits(probe, lambda act: weakref.ref(Cycle(), act)) <= 1


def inherited(probe):
    """The child's collection never ends, as its thread has stayed behind."""
    has_begun, may_end = threading.Event(), threading.Event()
    Dying(lambda: (has_begun.set(), may_end.wait()))
    start(gc.collect)
    has_begun.wait()
    child = os.fork()
    if child == 0:
        read(probe)
        os._exit(len(read(probe)))
    may_end.set()
    assert os.waitpid(child, 0)[1] == 0


def everything(probe):
    gc.disable()
    for case in (alone, bystander, large_heap, *([] if probe.other else [inherited])):
        case(probe)


if __name__ == "__main__":
    sys.setswitchinterval(0.001)
    run_case(globals())
