"""Running the profctl that came with this package."""

import os

_PACKAGE = os.path.dirname(os.path.realpath(__file__))

# A wheel has the installed tree inside the package; `make` puts the package inside the tree.
PREFIX = (
    _PACKAGE if os.path.isdir(f"{_PACKAGE}/bin") else os.path.normpath(f"{_PACKAGE}/../../../..")
)

# It runs a command, and adds the status to its output.
_SHELL = ("/bin/sh", "-c", '"$@"; printf " %d" $?', "sh")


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


def _may_lose_status() -> bool:
    """Where SIGCHLD is ignored, or its handler reaps, subprocess says 0 for any child."""
    import signal

    return signal.getsignal(signal.SIGCHLD) != signal.SIG_DFL


def _finish(command: list[str | os.PathLike[str]]) -> tuple[int, bytes, bytes]:
    """Give the status, the output and the messages."""
    import subprocess

    has_shell = _may_lose_status() and os.access(_SHELL[0], os.X_OK)
    done = subprocess.run(
        [*_SHELL, *command] if has_shell else command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
        # A daemon that it brings up is no part of the job.
        env={key: value for key, value in os.environ.items() if key != "LD_PRELOAD"},
    )
    if not has_shell:
        return done.returncode, done.stdout, done.stderr
    output, _, status = done.stdout.rpartition(b" ")
    return int(status) if status.isdigit() else 1, output, done.stderr


def run(*words: str | os.PathLike[str], is_quiet: bool = False) -> str:
    """Give the command's output. What it says is missing goes to the logger `profd`."""
    program = f"{PREFIX}/bin/profctl"
    try:
        status, output, messages = _finish([program, *words])
    except OSError as error:
        raise Error(f"cannot run {program}: {error.strerror}; install profd again") from error
    lines = [line.removeprefix("profctl: ") for line in os.fsdecode(messages).splitlines()]
    if status != 0:
        raise Error("\n".join(lines) or f"profctl ended with status {status}")
    for line in lines:
        if not is_quiet and line.startswith("missing") and not line.startswith("missing (paused)"):
            warn(line)
    return os.fsdecode(output)
