"""Running the profctl that came with this package."""

import os

_PACKAGE = os.path.dirname(os.path.realpath(__file__))

# A wheel has the installed tree inside the package; `make` puts the package inside the tree.
PREFIX = (
    _PACKAGE if os.path.isdir(f"{_PACKAGE}/bin") else os.path.normpath(f"{_PACKAGE}/../../../..")
)


class Error(RuntimeError):
    """A session could not be controlled or read. The message says why, and what to do."""

    __module__ = "profd"


def warn(message: str) -> None:
    import logging

    logging.getLogger("profd").warning("profd: %s", message)


def options(**values: object) -> list[str]:
    """A list repeats its option, and None leaves it out."""
    words = []
    for key, value in values.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            if item is not None:
                words.append(f"--{key.rstrip('_').replace('_', '-')}={item}")
    return words


def run(*words: str | os.PathLike[str], is_quiet: bool = False) -> str:
    """Give the command's output. What it says is missing goes to the logger `profd`."""
    import subprocess

    program = f"{PREFIX}/bin/profctl"
    try:
        done = subprocess.run(
            [program, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
            # A daemon that it brings up is no part of the job.
            env={key: value for key, value in os.environ.items() if key != "LD_PRELOAD"},
        )
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}; install profd again") from error
    lines = [line.removeprefix("profctl: ") for line in os.fsdecode(done.stderr).splitlines()]
    if done.returncode != 0:
        raise Error("\n".join(lines) or f"profctl ended with status {done.returncode}")
    for line in lines:
        if not is_quiet and line.startswith("missing") and not line.startswith("missing (paused)"):
            warn(line)
    return os.fsdecode(done.stdout)
