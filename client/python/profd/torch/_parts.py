"""Opening each part of the collector once this PyTorch has passed its share of the self-test."""

import os
import re
from collections.abc import Callable

import torch

from profd.torch import _layout
from profd.torch._library import library
from profd.torch._probing import MismatchError, check

_MAJOR = 2
_TESTED = range(5, 17)
_REMEDY = f"upgrade profd, or use PyTorch {_MAJOR}.{_TESTED[0]} to {_MAJOR}.{_TESTED[-1]}"
_FOREIGN_ALLOCATOR = "the job uses an allocator that cannot be followed; use PyTorch's default one"


class UnavailableError(Exception):
    """Its text has the cause and the remedy."""


def _version() -> tuple[int, int]:
    numbers = re.match(r"(\d+)\.(\d+)", torch.__version__)
    return (int(numbers[1]), int(numbers[2])) if numbers else (0, 0)


def _unknown_version() -> str:
    return f"profd does not know PyTorch {torch.__version__}; {_REMEDY}"


def _rehearses() -> bool:
    """The self-test's reads cannot fault, but its calls could. So where they have not been tested,
    a child process makes them first."""
    is_release = re.fullmatch(r"[\d.]+(\+\w+)?", torch.__version__)
    return not (is_release and _version()[1] in _TESTED and os.uname().machine == "x86_64")


def _open_operators() -> None:
    if _version()[0] != _MAJOR:
        raise UnavailableError(_unknown_version())
    try:
        library()
    except OSError as error:
        raise UnavailableError(f"{error}; install profd again") from error
    check(library().open(_rehearses()))
    _layout.find_calls()


def _open_shapes() -> None:
    require("operators")
    _layout.find_inputs()


def _open_losses() -> None:
    require("shapes")
    _layout.find_losses()


def _open_collectives() -> None:
    require("shapes")
    _layout.find_groups(torch.distributed.group.WORLD, _rehearses())


def _open_cpu_memory() -> None:
    require("operators")
    reason = library().follow_cpu_memory(_rehearses())
    if reason == b"":
        raise UnavailableError(_FOREIGN_ALLOCATOR)
    check(reason)


def _open_cuda_memory() -> None:
    """No self-test can try this part, as it would have to allocate on the job's GPU."""
    require("operators")
    if _version()[1] not in _TESTED:
        raise UnavailableError(_unknown_version())
    if torch.cuda.get_allocator_backend() != "native":
        raise UnavailableError(_FOREIGN_ALLOCATOR)
    check(library().follow_cuda_memory())


_OPENERS: dict[str, Callable[[], None]] = {
    "operators": _open_operators,
    "shapes": _open_shapes,
    "losses": _open_losses,
    "collectives": _open_collectives,
    "cpu_memory": _open_cpu_memory,
    "cuda_memory": _open_cuda_memory,
}
_problems: dict[str, str | None] = {}


def _problem_with(part: str) -> str | None:
    try:
        _OPENERS[part]()
    except UnavailableError as error:
        return str(error)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        cause = (
            first_line
            if isinstance(error, MismatchError)
            else f"{type(error).__name__}: {first_line}"
        )
        return f"PyTorch {torch.__version__} failed profd's self-test ({cause}); {_REMEDY}"
    return None


def require(part: str) -> None:
    if part not in _problems:
        _problems[part] = _problem_with(part)
    if problem := _problems[part]:
        raise UnavailableError(problem)
