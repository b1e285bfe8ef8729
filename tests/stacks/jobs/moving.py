"""Threads that never stand still, of which every legal stack is known."""

import contextlib
import os
import threading
import time

from probe import run_case, start, wait_until

# Each function's name says who calls it, and from which of its lines: a12 is called by the second
# call in a1. So any mixture of two moments shows.
KINDS = {
    "calls": ("def {name}():", "    {callee}()", "    return"),
    "through_c": ("def {name}(_=0):", "    any(map({callee}, ONE))", "    return"),
    "generators": ("def {name}():", "    yield from {callee}()", "    yield"),
    "coroutines": ("async def {name}():", "    await {callee}()", "    return"),
    "exceptions": ("def {name}():", "    with QUIET: {callee}()", "    raise KeyError"),
}
DRIVERS = {
    "generators": "for _ in a(): pass",
    "coroutines": "for _ in a().__await__(): pass",
    "exceptions": "with QUIET: a()",
}
is_over = []


class Tree:
    """The shape has the number of calls at each level. A leaf loops for so many rounds."""

    def __init__(self, kind, shape="2222", rounds=0):
        self.lines = [
            "def drive():",
            "    while not is_over:",
            "        " + DRIVERS.get(kind, "a()"),
        ]
        self.callers = {"a": ("drive", 3)}
        self.extents = {"drive": range(1, 4)}
        self.add(KINDS[kind], "a", shape, rounds)
        self.space = {"ONE": [0], "QUIET": contextlib.suppress(KeyError), "is_over": is_over}
        exec(compile("\n".join(self.lines), "tree", "exec"), self.space)

    def add(self, kind, name, shape, rounds):
        head, call, tail = kind
        callees = [name + digit for digit in "12"[: int(shape[:1] or 0)]]
        self.lines.append(head.format(name=name))
        first = len(self.lines)
        for callee in callees:
            self.lines.append(call.format(callee=callee))
            self.callers[callee] = (name, len(self.lines))
        if rounds and not callees:
            self.lines.append(f"    for _ in {(0,) * rounds}: pass")
        self.lines.append(tail)
        self.extents[name] = range(first, len(self.lines) + 1)
        for callee in callees:
            self.add(kind, callee, shape[1:], rounds)

    def is_legal(self, frames, depth):
        names = [frame[0] for frame in frames]
        is_whole = names.count("descend") == depth + 1
        own = [(name, line) for name, file, line, *_ in frames if file == "tree"]
        return (
            frames[0][0].endswith("_bootstrap")
            and (250 < len(frames) <= 256 if "(frames left out)" in names else is_whole)
            and (not own or own[0][0] == "drive")
            and all(line == 0 or line in self.extents[name] for name, line in own)
            and all(self.callers.get(own[at][0]) == own[at - 1] for at in range(1, len(own)))
        )


def sample(probe, thread, count, pause=20):
    """Gives the stacks with their counts, and how many were torn. The reader has its own CPU."""
    cpus = sorted(os.sched_getaffinity(os.getppid()))
    os.sched_setaffinity(thread.native_id, cpus[:1])
    os.sched_setaffinity(probe.other.pid if probe.other else 0, cpus[-1:])
    result = probe.ask("sample", count, pause)
    is_over.append(True)
    thread.join()
    is_over.clear()
    own = [(times, one) for times, one in result["stacks"] if one["tid"] == thread.native_id]
    assert sum(times for times, _ in own) == count
    assert not any(one["frames"] for _, one in own if one["torn"])
    stacks = [(times, one["frames"]) for times, one in own if not one["torn"]]
    short = sum(times for times, frames in stacks if frames[-1][0] == "(short calls)")
    return stacks, {
        "torn": count - sum(times for times, _ in stacks),
        "short": short,
        "retried": result["retried"],
    }


def descend(depth, function):
    return descend(depth - 1, function) if depth else function()


def trees(probe, count):
    """Two long chains that take turns can show one's outer frames with the other's inner ones."""
    recipes = [(30, kind) for kind in KINDS]
    recipes += [(30, "calls", "2" + "1" * 12, rounds) for rounds in (30, 100, 300)]
    recipes += [(245, "calls", "2" + "1" * 12, 10)]  # in and out of the limit of depth
    results = {}
    for depth, *recipe in recipes:
        tree = Tree(*recipe)
        thread = start(descend, depth, tree.space["drive"])
        wait_until(lambda tid=thread.native_id: "'drive'" in str(probe.stacks()[tid]))
        stacks, result = sample(probe, thread, count)
        wrong = sum(times for times, frames in stacks if not tree.is_legal(frames, depth))
        results[f"{recipe[0]} {recipe[-1]}"] = result | {"different": len(stacks), "wrong": wrong}
    return results


def plain():
    total = 0
    for number in range(6000):
        total += number


def shares(probe, count):
    """Half of the time goes to calls of tens of nanoseconds, and half to a loop without any."""
    results = {}
    for kind in ("calls", "through_c"):
        tree = Tree(kind).space["a"]
        spent = {"busy": 0, "plain": 0}

        def busy(tree=tree):
            for _ in range(150):
                tree()

        def alternate(spent=spent, busy=busy):
            while not is_over:
                for name, function in (("busy", busy), ("plain", plain)):
                    began = time.perf_counter()
                    function()
                    spent[name] += time.perf_counter() - began

        stacks, result = sample(probe, start(descend, 30, alternate), count, pause=200)
        seen = {
            name: sum(times for times, frames in stacks if any(f[0].endswith(name) for f in frames))
            for name in spent
        }
        results[kind] = result | {
            "true": spent["busy"] / sum(spent.values()),
            "seen": seen["busy"] / sum(seen.values()),
        }
    return results


def changing_code(probe, count):
    """Two callers each compile a function, call it and free it, so both get the same address."""

    def make_and_call(name):
        space = {}
        exec(compile(f"def {name}():\n for _ in range(300): pass", name, "exec"), space)
        space.pop(name)()

    def left():
        make_and_call("of_left_")

    def right():
        make_and_call("of_right")

    def alternate():
        while not is_over:
            left()
            right()

    stacks, result = sample(probe, start(alternate), count)
    made = [(times, frames) for times, frames in stacks if frames[-1][1].startswith("of_")]
    wrong = [
        (times, frames[4:])
        for times, frames in made
        if frames[-1][1][3:].strip("_") != frames[4][0].split(".")[-1]
        or frames[-1][0] not in ("<module>", frames[-1][1])
    ]
    return result | {"made": sum(times for times, _ in made), "wrong": wrong}


def short_threads(probe, count):
    """Each new thread runs a function that is named for its number."""
    tids = {}

    def start_threads():
        while not is_over:
            space = {}
            name = f"thread_{len(tids)}"
            exec(f"def {name}():\n for _ in range(3000): pass", space)
            thread = start(space[name])
            tids[name] = thread.native_id
            thread.join()

    starter = start(start_threads)
    stacks = probe.ask("sample", count, 20)["stacks"]
    is_over.append(True)
    starter.join()
    seen = [(one["tid"], [frame[0] for frame in one["frames"]]) for _, one in stacks]
    wrong = [
        (tid, names)
        for tid, names in seen
        if any(tids.get(name, tid) != tid for name in names)
        or sum(name.endswith("_bootstrap") for name in names) > 1
    ]
    return {"named": sum(names[-1] in tids for _, names in seen if names), "wrong": wrong}


def cost(probe, count, pause):
    """Microseconds of CPU for four threads, 40 different functions deep, that take turns."""
    for index in range(4):
        source = "".join(f"def f{at}():\n    f{at + 1}()\n" for at in range(36))
        source += (
            "def f36():\n    ready.wait()\n    while True:\n        sum(range(999)); sleep(1e-4)"
        )
        space = {"sleep": time.sleep, "ready": threading.Barrier(2)}
        exec(compile(source, f"/home/someone/project/model_{index}.py", "exec"), space)
        start(space["f0"])
        space["ready"].wait()
    probe.ask("skip", os.getpid())
    probe.ask("sample", 20, 1000)
    return probe.ask("sample", count, pause)["nanoseconds"] / 1000


if __name__ == "__main__":
    run_case(globals())
