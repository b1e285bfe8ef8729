"""Timing one training loop in turns, with each tool and with none, all in one process.

Two processes differ by more than a percent through their layout in memory alone.
"""

import contextlib
import ctypes
import functools
import gc
import sys
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import profd
import torch
from paired import shuffled

# The sampler's period, so that a turn has its share of samples. The machine drifts in longer ones.
TURN_SECONDS = 0.05
WARM_UP_SECONDS = 0.005
FRAMEWORKS = "torch", "transformers", "accelerate"

BUILD = Path(profd.__file__).parents[4]
libprofd = ctypes.CDLL(str(BUILD / "lib/libprofd.so.1"))
empty_callback = ctypes.CDLL(str(BUILD / "bench/empty_callback.so"))

Rounds = list[dict[str, float]]


@functools.cache
def wrappers() -> list[tuple[object, str, object]]:
    """Each function of a framework's that profd follows, with its module or class and its name."""
    modules = [each for name, each in sys.modules.items() if name.split(".")[0] in FRAMEWORKS]
    classes = {v for each in modules for v in vars(each).values() if issubclass(type(v), type)}
    return [
        (owner, name, value)
        for owner in (*modules, *classes)
        for name, value in vars(owner).items()
        if type(value).__module__ == "profd._native" and type(value).__name__ == "Wrapper"
    ]


def set_wrappers(are_wanted: bool) -> None:
    """Python forgets what it has learnt of a class that changes, so each turn begins with this."""
    for owner, name, wrapper in wrappers():
        setattr(owner, name, wrapper if are_wanted else gc.get_referents(wrapper)[0])


def take_profd_away() -> None:
    """`disable` alone leaves the marks of collections, the sender and its samples."""
    profd.torch.disable()
    gc.callbacks.remove(profd._native.on_collection)
    profd.flush(60)
    libprofd.profd_collector_dismiss_thread()


def bring_profd_back(shapes: bool) -> None:
    libprofd.profd_collector_recall_thread()
    gc.callbacks.append(profd._native.on_collection)
    profd.torch.enable(shapes=shapes)


@contextlib.contextmanager
def with_profd(shapes: bool) -> Iterator[None]:
    bring_profd_back(shapes)
    yield
    take_profd_away()


@contextlib.contextmanager
def with_empty_callback(needs_inputs: bool) -> Iterator[None]:
    empty_callback.switch_callback(True, needs_inputs)
    yield
    empty_callback.switch_callback(False, needs_inputs)


TOOLS: dict[str, Callable[[], contextlib.AbstractContextManager[Any]]] = {
    "plain": contextlib.nullcontext,
    "floor": lambda: with_empty_callback(needs_inputs=False),
    "floor_inputs": lambda: with_empty_callback(needs_inputs=True),
    "profd": lambda: with_profd(shapes=False),
    "shapes": lambda: with_profd(shapes=True),
    "profiler": torch.profiler.profile,
    "profiler_shapes": lambda: torch.profiler.profile(record_shapes=True),
}


class Comparison:
    """Its generators yield whenever the loop is to make a step, as a Trainer owns its loop."""

    def __init__(self, groups: list[tuple[list[str], float]]) -> None:
        """The tools of each group take turns for so many seconds."""
        self.groups = groups
        self.rounds: list[Rounds] = []
        self.steps = dict.fromkeys(TOOLS, 0)

    def time_steps(self, tool: str, seconds: float) -> Generator[None, None, float]:
        start, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < seconds or not steps:
            yield
            steps += 1
        self.steps[tool] += steps
        return elapsed / steps

    def take_round(self, tools: list[str]) -> Generator[None, None, dict[str, float]]:
        """What a tool does after its turn, such as torch.profiler's sorting, is not timed."""
        times = {}
        for tool in shuffled(tools):
            set_wrappers(tool in ("profd", "shapes"))
            with TOOLS[tool]():
                yield from self.time_steps(tool, WARM_UP_SECONDS)
                times[tool] = yield from self.time_steps(tool, TURN_SECONDS)
            gc.collect()
        return times

    def __iter__(self) -> Iterator[None]:
        yield from self.time_steps("profd", 3 * TURN_SECONDS)
        take_profd_away()
        # So that collecting what a turn has left takes no time to speak of.
        gc.freeze()
        for tools, seconds in self.groups:
            rounds: Rounds = []
            self.rounds.append(rounds)
            end = time.monotonic() + seconds
            while time.monotonic() < end or len(rounds) < 2:
                rounds.append((yield from self.take_round(tools)))
        set_wrappers(True)
        bring_profd_back(shapes=False)
