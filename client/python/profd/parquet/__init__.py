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
        # Losses are said as each session is opened, and here a copy counts once.
        if not line.startswith("missing") and "count twice" not in line:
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


def _add(folder: Folder, session: dict[str, Any], written: dict[str, dict[str, int]]) -> None:
    from profd.parquet import _tables

    # A user who gets only their own events of a session has no file of it, but has its name.
    path = session["path"] if os.access(session["path"] or "", os.R_OK) else session["session"]
    with _messages_about(path), contextlib.closing(_sql._connect_one(path)) as source:
        # The tables of a live session are then all of one moment.
        source.execute("BEGIN")
        identity = _tables.identify(source)
        (last_ts,) = source.execute("SELECT value FROM meta WHERE key = 'last_ts'").fetchone()
        known = folder.entry_of(identity)
        if known and known.last_ts >= last_ts + (identity not in written):
            _profctl.warn("it is a copy of a session that the folder has, and counts once")
            written.setdefault(identity, {})
            return
        with folder.adding(identity, session["session"]) as entry:
            entry.last_ts = last_ts
            rows = _tables.copy(source, session, folder, entry)
    written[identity] = rows


def _try_to_add(
    folder: Folder, session: dict[str, Any], written: dict[str, dict[str, int]], may_skip: bool
) -> None:
    from profd.parquet import _tables

    is_unreadable = bool(session["skipped"])
    try:
        if not is_unreadable:
            _add(folder, session, written)
    except (Error, sqlite3.Error) as error:
        problem = f"cannot read {session['path']}: {error}"
        if not may_skip:
            raise Error(f"{problem}; --skip-unreadable leaves it out") from error
        _profctl.warn(f"{problem}; skipped it")
        is_unreadable = True
    _tables.note_unreadable(folder, session["path"] or session["session"], is_unreadable)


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
    written: dict[str, dict[str, int]] = {}
    try:
        with Folder(output) as folder:
            for session in listed:
                _try_to_add(folder, session, written, skip_unreadable)
    except OSError as error:
        raise Error(f"cannot write to {os.fspath(output)}: {error}") from error
    if not written:
        raise Error("none of the sessions could be read")
    rows: Counter[str] = Counter(sessions=0)
    for counts in written.values():
        rows.update(counts)
    return dict(rows)
