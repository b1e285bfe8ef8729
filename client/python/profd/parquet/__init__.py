"""Sessions as a folder of partitioned Parquet, for Spark, DuckDB and the like.

python -m profd.parquet collected/ -o fleet/
"""

import contextlib
import importlib
import json
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from profd import _profctl, _sql
from profd._control import Path
from profd._profctl import Error
from profd.parquet._folder import Folder

__all__ = ["write"]


def _require_pyarrow() -> None:
    try:
        importlib.import_module("pyarrow.parquet")
    except ImportError as error:
        remedy = "pip install 'profd[parquet]'"
        raise Error(f"Parquet needs pyarrow ({error}); install it with: {remedy}") from error


def _list_sessions(options: list[str]) -> list[dict[str, Any]]:
    """profctl searches folders, drops repeats, names what it cannot read and aligns the clocks."""
    command = ("query", *options, "--format=json", "SELECT * FROM sessions")
    try:
        status, output, messages = _profctl._finish([f"{_profctl.PREFIX}/bin/profctl", *command])
    except OSError as error:
        raise Error(f"cannot run profctl: {error.strerror}; install profd again") from error
    lines = [line.removeprefix("profctl: ") for line in os.fsdecode(messages).splitlines()]
    if status == 2:
        raise ValueError(lines[0])
    if status != 0:
        raise Error("\n".join(lines) or f"profctl ended with status {status}")
    for line in lines:
        # Losses are said as each session is opened.
        if not line.startswith("missing"):
            _profctl.warn(line)
    return list(json.loads(output))


@contextlib.contextmanager
def _messages_about(label: str) -> Iterator[None]:
    def name_session(record: logging.LogRecord) -> bool:
        message = record.getMessage().removeprefix("profd: ")
        record.msg, record.args = "profd: %s: %s", (label, message)
        return True

    logger = logging.getLogger("profd")
    logger.addFilter(name_session)
    try:
        yield
    finally:
        logger.removeFilter(name_session)


def _add(folder: Folder, session: dict[str, Any], seen: set[str]) -> dict[str, int]:
    from profd.parquet import _tables

    # A user who gets only their own events of a session has no file of it, but has its name.
    path = session["path"] if os.access(session["path"] or "", os.R_OK) else session["session"]
    with _messages_about(path), contextlib.closing(_sql._connect_one(path)) as source:
        # The tables of a live session are then all of one moment.
        source.execute("BEGIN")
        identity = _tables.identify(source)
        if identity in seen:
            _profctl.warn("it is a copy of another of these sessions, and counts once")
            return {}
        with folder.adding(identity, session["session"]) as entry:
            rows = _tables.copy(source, session, folder, entry)
    seen.add(identity)
    return rows


def write(
    *sessions: Path,
    output: Path,
    align: bool = False,
    offsets: Mapping[str, str] | None = None,
    skip_unreadable: bool = False,
) -> dict[str, int]:
    """Add sessions, given by name, file or folder, to `output`. Give the rows written by table.

    One that is there already is replaced. `align` and `offsets`, such as {"node7": "+1.5ms"}, set
    the clocks as they do for profctl. Losses and skipped files go to the logger `profd`.
    """
    if not sessions:
        raise ValueError("give at least one session")
    _require_pyarrow()
    options = _profctl.options(
        session=[os.fspath(session) for session in sessions],
        offset=[f"{host}={offset}" for host, offset in (offsets or {}).items()],
    )
    options += ["--align"] * align + ["--skip-unreadable"] * skip_unreadable
    listed = _list_sessions(options)
    rows: Counter[str] = Counter()
    seen: set[str] = set()
    try:
        with Folder(output) as folder:
            for session in listed:
                try:
                    rows.update(_add(folder, session, seen))
                except (Error, sqlite3.Error) as error:
                    problem = f"cannot read {session['path']}: {error}"
                    if not skip_unreadable:
                        raise Error(f"{problem}; --skip-unreadable leaves it out") from error
                    _profctl.warn(f"{problem}; skipped it")
    except OSError as error:
        raise Error(f"cannot write to {os.fspath(output)}: {error}") from error
    if not seen:
        raise Error("none of the sessions could be read")
    return dict(rows)
