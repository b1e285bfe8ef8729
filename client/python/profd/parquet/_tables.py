"""Streaming one session's tables into Parquet files."""

import contextlib
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from profd._profctl import Error
from profd.parquet._folder import Entry, Folder

_TABLES = (
    *("spans", "instants", "counters", "async_spans", "flows", "allocations", "thread_births"),
    *("kernels", "gpu_work", "gpu_calls", "gpus", "gpu_status", "op_stats", "steps"),
    *("processes", "threads", "modules", "errors", "losses", "meta", "wall_clock", "collectives"),
    *("stack_samples", "history", "step_phases"),
)
_ARROW_TYPES = {"INTEGER": pa.int64(), "REAL": pa.float64(), "TEXT": pa.string()}
_UNDECLARED_TEXT = (
    *("host", "session", "path", "aligned_by", "value", "name", "message", "args"),
    *("command", "argv", "environment", "properties", "kept_for"),
)

# An id's upper bits are its session's number in the folder.
_ID_ENDINGS = ("process_id", "thread_id", "span_id", "parent_id", "gpu_id")
_ID_BITS = 44

_FETCHED_ROWS = 1024
_GROUP_BYTES = 16 << 20
_OPEN_FILES = 64


def identify(source: sqlite3.Connection) -> str:
    """What stays the same as a session grows, is copied or is moved."""
    meta = dict(source.execute("SELECT key, value FROM meta"))
    facts = [meta.get(key) for key in ("host", "boot_id", "name", "start_ts", "from_ts")]
    if "imported" in meta or "saved_from" in meta:
        processes = "SELECT host, rank, pid, start_ts FROM processes ORDER BY process_id"
        facts += [meta.get("stop_ts"), source.execute(processes).fetchall()]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def _type(column: str, declared: str = "") -> str:
    """A view's computed columns have no declared type."""
    if declared in _ARROW_TYPES:
        return declared
    return "TEXT" if column in _UNDECLARED_TEXT else "INTEGER"


def _schema(types: dict[str, str]) -> pa.Schema:
    return pa.schema([(column, _ARROW_TYPES[kind]) for column, kind in types.items()])


def _expression(table: str, column: str, kind: str) -> str:
    value = f'"{column}"'
    if column == "session":
        return ":session"
    if (table, column) == ("meta", "value"):
        value = "CASE WHEN key GLOB '*_ts' THEN value + :offset ELSE value END"
    elif column.endswith(_ID_ENDINGS) or (table, column) == ("spans", "id"):
        value += " + :first_id"
    elif column == "ts" or (column.endswith("_ts") and column != "wall_ts"):
        value += " + :offset"
    return f"CAST({value} AS {kind})"


def _select(
    source: sqlite3.Connection, table: str, values: dict[str, Any]
) -> tuple[pa.Schema, sqlite3.Cursor]:
    """Give the table's schema and its rows. Each table gets a session and a host."""
    columns = source.execute(f"PRAGMA table_info({table})")
    types = {name: _type(name, declared) for _, name, declared, *_ in columns}
    selected = {column: _expression(table, column, kind) for column, kind in types.items()}
    for column in ("session", "host"):
        types.setdefault(column, "TEXT")
        selected.setdefault(column, f":{column}")
    rows = source.execute(f"SELECT {', '.join(selected.values())} FROM {table}", values)
    return _schema(types), rows


def _row_groups(schema: pa.Schema, rows: sqlite3.Cursor) -> Iterator[pa.Table]:
    row_type = pa.struct(schema)
    batches, size = [], 0
    while fetched := rows.fetchmany(_FETCHED_ROWS):
        batches.append(pa.RecordBatch.from_struct_array(pa.array(fetched, row_type)))
        size += batches[-1].get_total_buffer_size()
        if size >= _GROUP_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    if batches:
        yield pa.Table.from_batches(batches)


def _by_host(group: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    """The host is in the path alone, as engines disagree about a column that is in both."""
    hosts = pc.fill_null(group["host"], "")
    rest = group.drop_columns("host")
    distinct = pc.unique(hosts).to_pylist()
    for host in distinct:
        yield host, rest if len(distinct) == 1 else rest.filter(pc.equal(hosts, host))


def _writer(file: BinaryIO, schema: pa.Schema) -> pq.ParquetWriter:
    rising = [name for name in schema.names if name in ("id", "parent_id", "span_id", "ts")]
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=[name for name in schema.names if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
    )


def _write(folder: Folder, entry: Entry, table: str, groups: Iterable[tuple[str, pa.Table]]) -> int:
    count = part = 0
    writers: dict[str, pq.ParquetWriter] = {}
    with contextlib.ExitStack() as files:
        for host, rows in groups:
            if host not in writers:
                if len(writers) == _OPEN_FILES:
                    files.close()
                    writers.clear()
                    part += 1
                # Given a path, pyarrow would take some for the address of a remote store.
                file = files.enter_context(folder.stage(entry, table, host, part).open("wb"))
                writers[host] = files.enter_context(_writer(file, rows.schema))
            writers[host].write_table(rows)
            count += rows.num_rows
    return count


def _check_ids_fit(source: sqlite3.Connection, entry: Entry) -> None:
    found = source.execute("SELECT value FROM meta WHERE key = 'next_span_id'").fetchone()
    if (found and int(found[0]) >> _ID_BITS) or entry.number >> (63 - _ID_BITS):
        raise Error("the folder has no room for its ids")


def copy(
    source: sqlite3.Connection, session: dict[str, Any], folder: Folder, entry: Entry
) -> dict[str, int]:
    """Stage all tables, and last the session's own row. Give the number of rows of each."""
    _check_ids_fit(source, entry)
    session = session | {"session": entry.label}
    values = session | {"first_id": entry.number << _ID_BITS}
    counts = {}
    for table in _TABLES:
        schema, rows = _select(source, table, values)
        groups = (each for group in _row_groups(schema, rows) for each in _by_host(group))
        counts[table] = _write(folder, entry, table, groups)
        # An engine learns a table's columns from a file, so each table needs one.
        if not counts[table] and not folder.others_have(entry, table):
            empty = schema.empty_table().drop_columns("host")
            _write(folder, entry, table, [(session["host"], empty)])
    own = pa.Table.from_pylist([session], _schema({column: _type(column) for column in session}))
    counts["sessions"] = _write(folder, entry, "sessions", _by_host(own))
    return counts


def note_unreadable(folder: Folder, path: str, is_unreadable: bool) -> None:
    """A session that was skipped has a row in `losses`, until a later run can read it."""
    identity = hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:24]
    if not is_unreadable and not folder.entry_of(identity):
        return
    columns = ("ts", "dur", "pid", "events", "reason", "process_id", "host", "rank", "session")
    schema = _schema({column: _type(column, "TEXT" * (column == "reason")) for column in columns})
    label = os.fsencode(path).decode(errors="replace")
    rows = pa.Table.from_pylist([{"reason": "unreadable", "session": label}], schema)
    with folder.adding(identity, f"unreadable {label}") as entry:
        # An empty file stays, as it may be the table's only one.
        _write(folder, entry, "losses", [("", rows.drop_columns("host")[: int(is_unreadable)])])
