"""Sessions as DB-API connections."""

import contextlib
import os
from typing import TYPE_CHECKING

from profd import _control, _profctl
from profd._control import Path

if TYPE_CHECKING:
    from sqlite3 import Connection

_EXTENSION = f"{_profctl.PREFIX}/lib/profd/profd.so"
_OLDEST_SQLITE = (3, 31)
_PLAIN_EXPORT = "SELECT count(*) FROM sqlite_master WHERE name = 'spans'"
_ID_ENDINGS = ("process_id", "thread_id", "span_id", "parent_id", "gpu_id")
_ID_SHIFT = 48


def _open(path: str) -> "Connection":
    import sqlite3
    from urllib.parse import quote

    return sqlite3.connect(f"file://{quote(os.fsencode(path))}?mode=ro", uri=True)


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


def _open_copy(session: list[str]) -> "Connection":
    """For a SQLite that takes no extension, and for a user who gets only their own events."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="profd-") as folder:
        output = f"--output={folder}/copy.db"
        _profctl.run("export", *session, output, "--format=sqlite", is_quiet=True)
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


def _column_for_union(table: str, column: str, index: int) -> str:
    is_id = column.endswith(_ID_ENDINGS) or (table, column) == ("spans", "id")
    return f'"{column}" + {index << _ID_SHIFT}' if is_id else f'"{column}"'


def _append(union: "Connection", source: "Connection", index: int, label: str) -> None:
    for table in _TABLES:
        columns = [each[0] for each in source.execute(f"SELECT * FROM {table} LIMIT 0").description]
        names = ", ".join(f'"{column}"' for column in columns)
        values = ", ".join(_column_for_union(table, column, index) for column in columns)
        union.execute(f"CREATE TABLE IF NOT EXISTS {table} ({names}, session)")
        union.executemany(
            f"INSERT INTO {table} ({names}, session) VALUES ({'?, ' * len(columns)}?)",
            source.execute(f"SELECT {values}, ? FROM {table}", [label]),
        )


_TABLES = (
    *("spans", "instants", "counters", "async_spans", "flows", "allocations", "thread_births"),
    *("kernels", "gpu_work", "gpu_calls", "gpus", "gpu_status", "op_stats", "steps"),
    *("processes", "threads", "modules", "errors", "losses", "meta", "wall_clock"),
)


def connect(*sessions: Path) -> "Connection":
    """Open sessions, given by name or path, for reading with every table.

    With none, it is the script's own, or else the one that profctl would choose. Several are
    copied into one temporary database, where each row has a `session` and no ids clash.
    """
    import sqlite3

    distinct = list(dict.fromkeys(os.fspath(session) for session in sessions))
    if len(distinct) <= 1:
        return _connect_one(distinct[0] if distinct else _control.usual_session())
    union = sqlite3.connect("")
    for index, session in enumerate(distinct):
        with contextlib.closing(_connect_one(session)) as source:
            _append(union, source, index, session)
    union.executescript("CREATE INDEX spans_by_id ON spans (id); PRAGMA query_only = 1")
    return union
