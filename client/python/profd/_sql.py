"""Sessions as DB-API connections."""

import contextlib
import os
from typing import TYPE_CHECKING

from profd import _control, _profctl
from profd._control import Path

if TYPE_CHECKING:
    from sqlite3 import Connection

_EXTENSION = f"{_profctl.PREFIX}/lib/profd/profd.so"
_OLDEST_SQLITE = (3, 32)
_PLAIN_EXPORT = "SELECT count(*) FROM sqlite_master WHERE name = 'spans'"


def _open(path: str) -> "Connection":
    import sqlite3
    from urllib.parse import quote

    from profd._connection import SessionConnection

    uri = f"file://{quote(os.fsencode(path))}?mode=ro"
    connection = sqlite3.connect(uri, uri=True, factory=SessionConnection)
    connection.watch(path)
    return connection


def _open_through_library(path: str) -> "Connection":
    """Have the SQLite that Python uses load the extension, where Python itself will not."""
    import _sqlite3
    import ctypes

    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    if library.sqlite3_compileoption_used(b"OMIT_LOAD_EXTENSION"):
        raise OSError("this SQLite takes no extensions")
    entry = ctypes.CDLL(_EXTENSION).sqlite3_profd_init
    library.sqlite3_auto_extension(entry)
    try:
        return _open(path)
    finally:
        library.sqlite3_cancel_auto_extension(entry)


def _open_with_extension(path: str) -> "Connection | None":
    import sqlite3

    with contextlib.closing(_open(path)) as plain:
        if plain.execute(_PLAIN_EXPORT).fetchone()[0]:
            return _open(path)
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        return None
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        with contextlib.suppress(OSError, AttributeError):
            return _open_through_library(path)
        return None
    connection = _open(path)
    connection.enable_load_extension(True)
    connection.load_extension(_EXTENSION)
    connection.enable_load_extension(False)
    return connection


def _open_copy(session: list[str], *, is_quiet: bool = True) -> "Connection":
    """For many sessions, a SQLite without extensions, or a user who gets only their own events."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="profd-") as folder:
        output = f"--output={folder}/copy.db"
        _profctl.run("export", *session, output, "--format=sqlite", is_quiet=is_quiet)
        connection = _open(f"{folder}/copy.db")
        connection.execute(_PLAIN_EXPORT).fetchall()
    return connection


def _connect_one(session: Path | None) -> "Connection":
    option = _profctl.options(session=None if session is None else os.fspath(session))
    # This brings a live session up to date, and explains one that cannot be read.
    _profctl.run("query", *option, "SELECT 1")
    try:
        path = os.path.abspath(_profctl.run("path", *option).removesuffix("\n"))
    except _profctl.Error:
        return _open_copy(option)
    is_readable = os.access(path, os.R_OK)
    return (_open_with_extension(path) if is_readable else None) or _open_copy(option)


def connect(*sessions: Path) -> "Connection":
    """Open sessions, given by name or path, for reading with every table.

    With none, it is the script's own, or else the one that profctl would choose. Several, or a
    folder of them, are copied into one temporary database, in which no ids clash.
    """
    if len(sessions) > 1 or any(os.path.isdir(session) for session in sessions):
        named = _profctl.options(session=[os.fspath(session) for session in sessions])
        return _open_copy(named, is_quiet=False)
    return _connect_one(sessions[0] if sessions else _control.usual_session())
