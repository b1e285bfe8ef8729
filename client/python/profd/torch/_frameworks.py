"""The steps of a training framework, which take the place of those from the optimizer."""

import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

from profd import _native
from profd.torch import _hooks


class Step(NamedTuple):
    number: int
    is_done: Callable[[], bool]  # whether its update has been made
    thread: int


class Loop(Protocol):
    """A loop of the user's, whose steps a framework numbers by the optimizer's rounds."""

    def end_round(self) -> None: ...
    def prolong_step(self) -> None: ...


current: Step | None = None
loop: Loop | None = None
_runs = 0
_has_begun_step = False


def begin(number: int, is_done: Callable[[], bool]) -> None:
    """Does nothing if that step is open."""
    global current, _has_begun_step
    if not _hooks.is_on or (current and current.number == number):
        return
    if current and not current.is_done():
        leave()
    _native.begin_step(number)
    current, _has_begun_step = Step(number, is_done, threading.get_ident()), True


def put_off_start() -> None:
    """What has happened since the open step began belongs to the one before."""
    if current:
        _native.begin_step(current.number)


def leave(outcome: object = None) -> None:
    """A step that made no update is withdrawn. One that failed stays open, for its error."""
    global current
    step, current = current, None
    if step and not isinstance(outcome, BaseException):
        _native.end_step(not step.is_done())


def end_if_done(outcome: object = None) -> None:
    is_ours = current and current.thread == threading.get_ident()
    if current and is_ours and not isinstance(outcome, BaseException) and current.is_done():
        leave()


def interrupt() -> Step | None:
    """Leaves the step, and gives it if it has to begin again."""
    end_if_done()
    step = current
    if not step or step.thread != threading.get_ident():
        return None
    leave()
    return step


def _begin_run(*_: object) -> None:
    global _runs, _has_begun_step, loop
    _runs += 1
    _native.routine.optimizer = None
    if _runs == 1:
        _has_begun_step, loop = False, None
        leave()


def _end_run(outcome: object) -> None:
    global _runs
    _runs -= 1
    _native.routine.optimizer = None
    leave(outcome)


def follow_run(owner: type, name: str) -> None:
    """That method has the whole of a framework's own loop."""
    _hooks.follow(owner, name, _begin_run, _end_run)


def follow_loop(new: Loop) -> None:
    global loop
    leave()
    loop, _native.routine.optimizer = new, None


def is_in_run() -> bool:
    return _runs > 0


def needs_rounds() -> bool:
    """Whether `has_steps` must be asked after each. If not, that holds until a run or loop begins
    or a run ends."""
    return loop is not None or (is_in_run() and not _has_begun_step)


def has_steps(is_after_round: bool) -> bool:
    """Whether none is to be inferred. A run whose hooks have missed a whole round has none."""
    if loop and is_after_round:
        loop.end_round()
    return loop is not None or (is_in_run() and (_has_begun_step or not is_after_round))


def prolong_step() -> bool:
    """After a further shard's update. False if the steps are inferred."""
    if loop:
        loop.prolong_step()
    return loop is not None or (is_in_run() and _has_begun_step)
