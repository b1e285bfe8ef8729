"""`stats` from the stored statistics, held to `stats --exact`."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

SHORTCUT = "from stored histograms"
JOB = """
    import profd, sys
    def spans(count):
        outer, inner = profd.span("outer", category="a"), profd.span("inner", category="b")
        for number in range(count // 2):
            with outer:
                with inner: sum(range(number % 7 * (number % 13)))
    for index in range(10):
        with profd.span(f"rare {index}"): pass
    with profd.span("root"):
        spans(int(sys.argv[1]))
        profd.flush(60)
        print("ready", flush=True)
        sys.stdin.readline()
"""


def stats(box, *words):
    done = box.profctl("stats", "--format", "json", "--sort", "name", *words)
    return json.loads(done.stdout), done.stderr


def assert_close(rows, exact):
    assert len(rows) == len(exact) > 0
    for row, truth in zip(rows, exact, strict=True):
        for column, value in truth.items():
            near = pytest.approx(value, rel=0.07) if column in ("p50", "p99") else value
            assert row[column] == near, (column, row, truth)


def check(box, *words, is_fast=True):
    rows, messages = stats(box, *words)
    exact, exact_messages = stats(box, "--exact", *words)
    assert SHORTCUT not in exact_messages
    assert is_fast is None or (SHORTCUT in messages) == is_fast, messages
    assert_close(rows, exact)
    return {row["name"]: row for row in rows}


def start_job(box, rank, spans):
    job = subprocess.Popen(
        [box.python, box.folder / box.write(JOB, f"job{rank}.py"), str(spans)],
        env=box.env | {"PROFD_BLOCK": "1", "RANK": str(rank)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert job.stdout.readline() == b"ready\n"
    return job


def change(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_recording_gives_the_same_figures_live_stopped_saved_and_among_many(box):
    box.start_daemon()
    box.profctl("start", "s")
    start_job(box, 0, 2_100_000).communicate()
    running = start_job(box, 1, 10_000)
    end = box.column("SELECT value FROM meta WHERE key = 'last_ts'")[0]
    live = check(box, "s", "--to", f"@{end // 10**9}.{end % 10**9:09}")
    assert (live["inner"]["count"], live["root"]["count"]) == (1_055_000, 2)
    box.profctl("stop")
    running.communicate()

    assert check(box, "s")["root"]["count"] == 2
    assert check(box, "s", "--rank", "0", "--category", "b").keys() == {"inner"}
    check(box, "s", "--min-dur", "1us", is_fast=False)
    assert stats(box, "s", "--rank", "1") == stats(box, "s", "--rank", "1", "--exact")
    box.profctl("save", "s", "--as", "copy")
    check(box, "copy")
    with closing(sqlite3.connect(box.folder / "sessions/s.db")) as stock:
        counts = dict(stock.execute("SELECT name, count FROM op_stats"))
    assert counts["inner"] == 1_055_000
    shutil.copy(box.source / "tests/data/format-1.db", box.folder / "sessions")
    assert check(box, "s", "copy", "format-1")["inner"]["count"] >= 2_110_000

    # As after a writer started over, and as in a file from before there were histograms.
    path = box.folder / "sessions/copy.db"
    change(path, "UPDATE name_stats SET histogram = x'000101' WHERE count > 5000")
    check(box, "copy", is_fast=None)
    change(path, "ALTER TABLE name_stats DROP histogram")
    check(box, "copy", is_fast=False)


def write_trace(path):
    """Eight minutes, with a span over the first two and one over the last two."""
    event = '{{"ph":"X","pid":1,"tid":{},"name":"{}","ts":{},"dur":{}}},\n'.format
    with path.open("w") as trace:
        trace.write(
            "[" + event(1, "first", 0, 120 * 10**6) + event(1, "last", 36 * 10**7, 12 * 10**7)
        )
        trace.write(event(2, "whole", 0, 480 * 10**6) + event(2, "part", 200 * 10**6, 10**6))
        trace.writelines(
            event(1, "abc"[index % 3], index * 200, 1 + index * index % 197)
            for index in range(2_400_000)
        )
        trace.write('{"ph":"X","pid":1,"tid":3,"name":"instant","ts":480000000,"dur":0}]')


def test_spans_that_the_edges_cut_count_in_part(box):
    write_trace(box.folder / "trace.json")
    box.profctl("import", "trace.json", "-o", "long.db")
    assert check(box, "long.db")["a"]["count"] == 800_000
    window = ("--from", "+10.0001s", "--to", "-10.0001s")
    cut = check(box, "long.db", *window)
    assert cut["first"]["total"] == 109_999_900_000
    assert cut["whole"]["self"] == cut["whole"]["total"] - 10**9
    box.profctl("save", "long.db", *window, "-o", "cut.db")
    assert_close(list(check(box, "cut.db").values()), list(cut.values()))
    check(box, "long.db", "cut.db")
    check(box, "long.db", "cut.db", "--from", "+5s", is_fast=None)


def test_an_outline_has_percentiles(box):
    box.start_daemon()
    box.profctl("start", "whole")
    box.profctl("start", "s", "--keep", "200ms")
    start_job(box, 0, 3000).communicate()
    box.wait_until(lambda: box.column("SELECT count(*) FROM spans WHERE name = 'inner'") == [0])
    box.profctl("stop", "s")
    box.profctl("stop", "whole")
    box.profctl("save", "s", "--as", "copy")
    for session in ("s", "copy"):
        rows, messages = stats(box, session)
        assert "only the outline is left" in messages
        assert_close(rows, stats(box, "whole")[0])
