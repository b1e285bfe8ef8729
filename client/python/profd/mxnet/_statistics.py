"""What `dumps` returns: a session's statistics, laid out as MXNet lays them out."""

import json
import os
from typing import Any

Row = dict[str, Any]

SORT_KEYS = ("total", "avg", "min", "max", "count")

_MEMORY = ("Device Storage", "Pool Memory")
_COLUMNS = {
    "Time": {"total": "Time", "min": "Min Time", "max": "Max Time", "avg": "Avg Time"},
    "Memory": {"min": "Min Use ", "max": "Max Use ", "avg": "Avg Use "},
    "Counter": {"total": "Last", "min": "Min", "max": "Max", "avg": "Avg"},
}
_UNITS = {"Time": " (ms)", "Memory": " (kB)", "Counter": ""}
_SCALES = {"Time": 1e6, "Memory": 1e3, "Counter": 1}


def query(since: int, until: int) -> str:
    """A span counts when it ends. A counter's total is its last value."""
    own = f"process_id IN (SELECT process_id FROM processes WHERE own_pid = {os.getpid()})"
    ended = f"{own} AND NOT open AND ts + dur >= {since} AND ts + dur < {until}"
    return f"""
        WITH samples AS (
            SELECT category, name, value, first_value(value) OVER (
                PARTITION BY category, name ORDER BY ts DESC) AS last
            FROM counters
            WHERE {own} AND ts >= {since} AND ts < {until} AND value IS NOT NULL
                AND category NOT GLOB 'profd.*')
        SELECT 0 AS is_counter, category, name, count(*) AS count, sum(dur) AS total,
            min(dur) AS min, max(dur) AS max, avg(dur) AS avg
        FROM (SELECT category, name, dur FROM spans WHERE {ended} AND category != 'gc'
              UNION ALL SELECT category, name, dur FROM async_spans WHERE {ended})
        GROUP BY category, name
        UNION ALL
        SELECT 1, category, name, count(*), max(last), min(value), max(value), avg(value)
        FROM samples GROUP BY category, name"""


def _kind(row: Row) -> str:
    if not row["is_counter"]:
        return "Time"
    return "Memory" if row["category"] in _MEMORY else "Counter"


def _tables(rows: list[Row], sort_by: str, ascending: bool) -> dict[tuple[str, str], list[Row]]:
    tables: dict[tuple[str, str], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row[sort_by], reverse=not ascending):
        kind = _kind(row)
        scaled = {key: row[key] / _SCALES[kind] for key in _COLUMNS[kind]}
        tables.setdefault((row["category"], kind), []).append(row | scaled)
    return dict(sorted(tables.items()))


def as_json(rows: list[Row], sort_by: str, ascending: bool) -> str:
    sections: dict[str, Any] = {"Time": {}, "Memory": {}, "Counter": {}}
    for (category, kind), table in _tables(rows, sort_by, ascending).items():
        sections[kind][category] = {
            row["name"]: {"Count": row["count"]} | {key.title(): row[key] for key in _COLUMNS[kind]}
            for row in table
        }
    # MXNet has a script's counters among the times, and a script may look for them there.
    for category, counters in sections.pop("Counter").items():
        sections["Time"][category] = counters | sections["Time"].get(category, {})
    return json.dumps(sections | {"Unit": {"Time": "ms", "Memory": "kB"}}, indent=4) + "\n"


def as_table(rows: list[Row], sort_by: str, ascending: bool) -> str:
    lines = ["", "Profile Statistics:", "\tNote the difference in units for different entries."]
    for (category, kind), table in _tables(rows, sort_by, ascending).items():
        titles = ["Name", "Total Count", *(each + _UNITS[kind] for each in _COLUMNS[kind].values())]
        cells = [titles, ["-" * len(title) for title in titles]]
        for row in table:
            figures = (f"{row[key]:.4f}" for key in _COLUMNS[kind])
            cells.append([row["name"], str(row["count"]), *figures])
        width = max(24, *(len(line[0]) for line in cells))
        lines += [category, "=" * 17]
        lines += [name.ljust(width) + "".join(f" {c:>16}" for c in rest) for name, *rest in cells]
        lines.append("")
    return "\n".join(lines) + "\n"
