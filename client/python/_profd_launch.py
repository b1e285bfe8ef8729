"""The commands `profd` and `profctl` of a pip installation, which become the real programs.

It stands outside the package, so that it starts quickly and loads nothing.
"""

import os
import signal
import sys
from typing import NoReturn


def _original_environment() -> dict[bytes, bytes]:
    """Python adds LC_CTYPE as it starts, and `profctl run` would pass that on to the job."""
    try:
        with open("/proc/self/environ", "rb") as file:
            pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, equals, value in pairs if name and equals}


def _become(name: str) -> NoReturn:
    # Python ignores these two, which the job would inherit.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(os.path.abspath(__file__)), "profd", "bin", name)
    try:
        os.execve(program, [name, *sys.argv[1:]], _original_environment())
    except OSError as error:
        sys.exit(f"{name}: cannot run {program}: {error.strerror}; install profd again")


def profd() -> NoReturn:
    _become("profd")


def profctl() -> NoReturn:
    _become("profctl")
