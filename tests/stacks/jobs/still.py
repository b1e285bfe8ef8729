"""Threads that stand still, whose stacks must be just what Python says they are."""

import asyncio
import contextlib
import ctypes
import json
import os
import sys
import textwrap
import threading
import types

from probe import as_python_sees, call, run_case, start, wait_until

MAX_DEPTH = 256
GAP = ("(frames left out)", "", 0)
never = threading.Lock()
never.acquire()


def park():
    never.acquire()


def parked_stack(thread):
    def is_parked():
        frame = sys._current_frames()[thread.ident]
        return frame.f_code is park.__code__ and frame.f_lineno > park.__code__.co_firstlineno

    wait_until(is_parked)
    return as_python_sees(sys._current_frames()[thread.ident])


def check(probe, functions, expect=lambda stack: stack):
    threads = [start(function) for function in functions]
    wanted = {thread.native_id: expect(parked_stack(thread)) for thread in threads}
    for _ in range(3):  # the first read finds the frames, and the others come from caches
        stacks = probe.stacks()
        for tid, stack in wanted.items():
            assert stacks[tid] == stack, (stacks[tid], stack)


def generator():
    yield 1
    yield park()


def delegating():
    yield from generator()


def thrown_into():
    def catching():
        try:
            yield
        except KeyError:
            park()

    def outer():
        yield from catching()

    suspended = outer()
    next(suspended)
    suspended.throw(KeyError())


async def ticks():
    await asyncio.sleep(0)
    yield park()


async def consume():
    async for _ in ticks():
        pass


async def gathering():
    await asyncio.gather(consume())


class Made:
    def __init__(self, must_park):
        if must_park:
            park()


def specialized_constructor():
    """From 3.13 on, this has a frame that Python hides."""
    for index in range(200):
        Made(index == 199)


class Hooks:
    @property
    def value(self):
        return self[0]

    def __getitem__(self, index):
        return sorted(
            [2, 1],
            key=lambda _: [park() for _ in range(index + 1)],
        )


class Dying:
    def __del__(self):
        park()


def dropping():
    Dying()


@contextlib.contextmanager
def leaving():
    try:
        yield
    finally:
        park()


def raising():
    with leaving():
        raise KeyError


def from_source(source, file="made.py"):
    code = compile(source, file, "exec")
    return lambda: exec(code, {"park": park})


def shapes(probe):
    long_table = "x = 0\n" + "x = (x +\n 1)\n" * 3000 + "\n" * 70000 + "park()"
    backwards = (
        "max(\n" + "\n" * 300 + "*map(lambda _: park(), [1]) and map(\nlambda _: park(), [1]))"
    )
    functions = [park, thrown_into, specialized_constructor, dropping, raising]
    functions += [lambda: list(delegating()), lambda: asyncio.run(gathering())]
    functions += [lambda: Hooks().value, from_source("class Body:\n    park()")]
    check(probe, [*functions, from_source(long_table), from_source(backwards)])


class Subclassed(str):
    pass


def named(name, file):
    code = (lambda: park()).__code__.replace(co_name=name, co_filename=file)
    if sys.version_info >= (3, 11):
        code = code.replace(co_qualname=name)
    return types.FunctionType(code, globals())


def names(probe):
    texts = ["größe", "学习", "train_🚀", 'a"b\\c\n\0d', "", "x" * 1024, Subclassed("sub_é")]
    changed = {
        "bad\udcff\ud800": "bad\ufffd\ufffd",
        "y" * 1025: "y" * 1016 + "…[cut]",
        "学" * 5000: "学" * 338 + "…[cut]",
    }

    def expect(stack):
        return [(changed.get(name, name), changed.get(file, file), at) for name, file, at in stack]

    check(probe, [named(text, text) for text in [*texts, *changed]], expect)


def ping(depth):
    return pong(depth - 1) if depth else park()


def pong(depth):
    return ping(depth - 1) if depth else park()


def depths(probe):
    def expect(stack):
        half = MAX_DEPTH // 2
        return stack if len(stack) <= MAX_DEPTH else [*stack[: half - 1], GAP, *stack[-half:]]

    sys.setrecursionlimit(100_000)
    threading.stack_size(64 << 20)
    around_the_cap = range(MAX_DEPTH - 9, MAX_DEPTH - 2)
    check(probe, [lambda n=n: ping(n) for n in (*around_the_cap, 900, 20_000)], expect)


def many_threads(probe, count):
    threading.stack_size(256 << 10)
    threads = [start(ping, index % 7) for index in range(count)]
    wanted = [parked_stack(thread) for thread in threads[-7:]]
    wait_until(
        lambda: sum(f.f_code is park.__code__ for f in sys._current_frames().values()) == count
    )
    read = probe.ask("read")
    tids = [thread["tid"] for thread in read["threads"]]
    assert tids == sorted(set(tids))
    assert not any(thread["torn"] for thread in read["threads"])
    stacks = probe.stacks()
    for index, thread in enumerate(threads[:4000]):
        assert stacks[thread.native_id] == wanted[(index - count) % 7]
    return [len(tids), read["left_out"]]


def every_line(probe, count):
    """Stops at each line of some of the standard library's work."""
    seen = set()

    def trace(frame, event, _):
        place = (frame.f_code, frame.f_lasti)
        if event == "line" and place not in seen and len(seen) < count:
            seen.add(place)
            wanted = as_python_sees(frame)
            assert probe.stacks()[threading.get_native_id()][: len(wanted)] == wanted
        return trace

    sys.settrace(trace)
    import argparse
    import difflib

    argparse.ArgumentParser(description=textwrap.fill("a b " * 50)).format_help()
    list(difflib.ndiff(["one\n", "two\n"], ["ore\n", "tree\n"]))
    sys.settrace(None)
    assert len(seen) >= min(count, 500)


def entries(probe):
    def through_c():
        sorted([1], key=lambda _: ping(0))

    thread = start(through_c)
    parked_stack(thread)
    read = next(one for one in probe.ask("read")["threads"] if one["tid"] == thread.native_id)
    plain = int(sys.version_info < (3, 11))
    assert [frame[3] for frame in read["frames"][-3:]] == [1, plain, plain], read


def generators(probe):
    for function, wanted in [
        (lambda: list(delegating()), ["delegating", "generator"]),
        (lambda: asyncio.run(gathering()), ["ticks"]),
        (lambda: sum(park() for _ in "a"), ["<genexpr>"]),
    ]:
        thread = start(function)
        parked_stack(thread)
        read = next(one for one in probe.ask("read")["threads"] if one["tid"] == thread.native_id)
        assert [frame[0].split(".")[-1] for frame in read["frames"] if frame[4]] == wanted, read


def reused_code(probe, count):
    """Each function is freed before the next is made, most often at the same addresses."""
    addresses = set()
    generations = set()
    for index in range(count):
        space = {"probe": probe}
        name, file = f"f{index:07}", f"{index:0900}.py"
        source = "\n" * (index % 5) + f"def {name}(): return probe.ask('read')"
        exec(compile(source, file, "exec"), space)
        addresses.add(id(space[name].__code__))
        read = space.pop(name)()
        generations.add(read["generation"])
        assert [name, file, index % 5 + 1] in [frame[:3] for frame in read["threads"][0]["frames"]]
    assert len(addresses) < count or sys.abiflags == "t"  # there, code is freed late or never
    return len(generations)


def resident_size(pid):
    with open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def growth(probe):
    """Of the process that reads, while 20 MB of new names go by."""
    probe.stacks()
    before = resident_size(probe.other.pid)
    assert reused_code(probe, 20_000) > 1
    return resident_size(probe.other.pid) - before


def gil(probe):
    """A call through PyDLL keeps the GIL."""
    thread = start(park)
    parked_stack(thread)
    holding = ctypes.PyDLL(os.environ["STACK_PROBE"]).probe_read
    holding.restype = ctypes.c_char_p
    held, free = json.loads(holding()), json.loads(call("read"))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    holders = [os.getpid()] if has_gil else []
    assert [one["tid"] for one in held["threads"] if one["gil"]] == holders
    assert held["holder"] == sum(holders)
    wait_until(lambda: probe.ask("read")["holder"] == 0)
    if has_gil:
        check_waiter(*free["gil"])


def check_waiter(first, end):
    def spin():
        while True:
            pass

    path = f"/proc/self/task/{start(spin).native_id}/syscall"

    def waits_in_range():
        words = ctypes.create_string_buffer(256)
        holding = ctypes.PyDLL(None)
        holding.usleep(1000)
        file = holding.open(path.encode(), os.O_RDONLY)
        holding.read(file, words, 255)
        holding.close(file)
        return any(first <= int(word, 16) < end for word in words.value.split()[1:2])

    wait_until(waits_in_range)


def skipping(probe):
    thread = start(park)
    wanted = parked_stack(thread)
    probe.ask("skip", thread.native_id)
    skipped = [one for one in probe.ask("read")["threads"] if one["skipped"]]
    assert [(one["tid"], one["frames"]) for one in skipped] == [(thread.native_id, [])]
    probe.ask("skip", 0)
    assert probe.stacks()[thread.native_id] == wanted


def subinterpreter(probe):
    """One thread makes it, and another runs it."""
    module = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
    interpreter = module.create()
    source = "import time\ndef inside():\n    time.sleep(600)\ninside()"

    def enter():
        module.run_string(interpreter, source)

    tid = start(enter).native_id
    wait_until(
        lambda: any(
            stack[-1:] == [("inside", "<string>", 3)] or stack[-1:] == [("inside", "<script>", 3)]
            for stack in probe.stacks().values()
        )
    )
    stacks = probe.stacks()
    functions = [frame[0].split(".")[-1] for frame in stacks[tid]]
    assert functions[-4:] == ["run", "enter", "<module>", "inside"], stacks
    assert stacks[os.getpid()][-1][0].split(".")[-1] in ("ask", "call"), stacks


def forked(probe):
    """A thread other than the first forks, so the child's only thread has a new id."""
    statuses = []

    def fork():
        probe.stacks()
        child = os.fork()
        if child == 0:
            stacks = probe.stacks()
            is_right = list(stacks) == [os.getpid()] and stacks[os.getpid()][3][0].endswith("fork")
            os._exit(0 if is_right else 1)
        statuses.append(os.waitpid(child, 0)[1])

    start(fork).join()
    assert statuses == [0]
    check(probe, [park])


def gil_and_fork(probe):
    forked(probe)
    gil(probe)


def everything(probe):
    for case in (shapes, names, depths, entries, generators, skipping):
        case(probe)


if __name__ == "__main__":
    run_case(globals())
