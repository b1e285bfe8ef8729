"""Print, as JSON, the nanoseconds of the thread's time that each kind of `with` block takes."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from itertools import repeat

import profd
from paired import shuffled

empty_context = importlib.import_module("empty_context")


def span(count: int) -> None:
    for _ in repeat(None, count):
        with profd.span("x"):
            pass


def span_with_integer(count: int) -> None:
    for _ in repeat(None, count):
        with profd.span("y", size=7):
            pass


def made_each_time(count: int) -> None:
    for _ in repeat(None, count):
        with empty_context.make("x"):
            pass


def made_once(count: int) -> None:
    manager = empty_context.make("x")
    for _ in repeat(None, count):
        with manager:
            pass


def time_of(work: Callable[[int], None], count: int) -> float:
    start = time.thread_time_ns()
    work(count)
    taken = time.thread_time_ns() - start
    profd.flush(60)
    return taken / count


def main() -> None:
    count, rounds = map(int, sys.argv[1:])
    works = span, span_with_integer, made_each_time, made_once
    samples = [
        {work.__name__: time_of(work, count) for work in shuffled(works)} for _ in range(rounds)
    ]
    print(json.dumps(samples))


if __name__ == "__main__":
    main()
