"""Many sessions, read as one."""

import json
import os
import resource
import shutil
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

JOB = """
    import profd, sys, threading
    for number in range(4):
        profd.step(number)
        with profd.span("outer", n=number):
            profd.counter("loss", number)
            profd.flow_out(number)
            profd.alloc("pool", 64 + number, 8)
            for _ in range(int(sys.argv[2])):
                with profd.span(f"only in {sys.argv[1]}"): pass
            with profd.span("inner"):
                profd.instant("mark")
                profd.flow_in(number)
                profd.free("pool", 64 + number)
        thread = threading.Thread(target=profd.span("work")(lambda: profd.free("pool", 64)))
        thread.start()
        thread.join()
"""
SPAN = "(SELECT name || ts || session FROM spans WHERE id = own.{})"
THREAD = "(SELECT name || tid || session FROM threads WHERE thread_id = own.{})"
REFERENCES = {
    "span_id": SPAN,
    "parent_id": SPAN,
    "thread_id": THREAD,
    "process_id": "(SELECT pid || session FROM processes WHERE process_id = own.{})",
    "gpu_id": "(SELECT name || number FROM gpus WHERE gpu_id = own.{})",
}
TABLES = (
    "spans instants counters async_spans flows allocations thread_births kernels gpu_work "
    "gpu_calls steps processes threads modules errors losses gpu_status"
)


def rows(box, sql, *words, **options):
    done = box.profctl("query", "--format", "json", *words, sql, **options)
    return json.loads(done.stdout, object_pairs_hook=lambda pairs: tuple(v for _, v in pairs))


def change(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def record_host(box, name, rank, spans=3):
    """As if on another host, where the pids happen to be the same."""
    env = {"RANK": str(rank), "PROFD_JOB": "7", "PROFD_BLOCK": "1"}
    box.record(JOB, name, spans, session=name, env=env)
    path = box.folder / "hosts" / name / "run.db"
    path.parent.mkdir(parents=True)
    shutil.copy(box.folder / f"sessions/{name}.db", path)
    change(
        path,
        f"UPDATE meta SET value = '{name}' WHERE key = 'host'; UPDATE threads SET pid = 77;"
        f"UPDATE processes SET host = '{name}', pid = 77; UPDATE steps SET pid = 77",
    )
    return f"hosts/{name}/run.db"


def resolved(box, table, *words):
    """Each row, with what its ids lead to in their place."""
    values = []
    for (column,) in rows(box, f"SELECT name FROM pragma_table_info('{table}')", words[0]):
        ending = next((each for each in REFERENCES if column.endswith(each)), None)
        if column not in ("id", "identity", "used_ts", "source_id", "serial", "outline"):
            values.append(REFERENCES[ending].format(column) if ending else column)
    return Counter(rows(box, f"SELECT {', '.join(values)} FROM {table} AS own", *words))


def test_each_table_is_the_union_and_every_id_leads_where_it_did(box):
    box.record(JOB, "a", 3, session="a")
    box.record(JOB, "b", 2000, session="b")
    names = ["a", "b", "format-1"]
    shutil.copy(box.source / "tests/data/format-1.db", box.folder / "sessions")
    if traces := os.environ.get("PROFD_TEST_TRACES"):
        box.profctl("import", f"{traces}/kineto_alexnet.json.gz", "-o", "sessions/gpu.db")
        names.append("gpu")
    for table in TABLES.split():
        apart = sum((resolved(box, table, name) for name in names), Counter())
        assert resolved(box, table, *names) == apart, table
    for table, key in (("spans", "id"), ("threads", "thread_id"), ("processes", "process_id")):
        assert rows(box, f"SELECT count(*) - count(DISTINCT {key}) FROM {table}", *names) == [(0,)]
    sums = "SELECT name, category, count(*), sum(dur) FROM spans GROUP BY 1, 2"
    expected = rows(box, sums, *names)
    assert rows(box, "SELECT name, category, count, total FROM op_stats ORDER BY 1, 2", *names) == (
        expected
    )
    stats = json.loads(box.profctl("stats", *names, "--format", "json").stdout)
    assert sorted((s["name"], s["category"], s["count"], s["total"]) for s in stats) == expected


def test_hosts_with_the_same_pid_stay_apart_in_sql_and_in_a_trace(box):
    first, second = record_host(box, "node1", 0), record_host(box, "node2", 1)
    sql = "SELECT host, rank, pid, count(*) FROM {} GROUP BY 1, 2, 3"
    expected = [("node1", 0, 77, 4), ("node2", 1, 77, 4)]
    for words in (["hosts"], [first, second], ["-s", first, second], ["-s", "hosts/", "-s", first]):
        assert rows(box, sql.format("instants"), *words) == expected
    assert rows(box, sql.format("steps"), "hosts") == expected
    assert rows(box, sql.format("steps"), first) == expected[:1]
    assert rows(box, sql.format("instants"), "hosts", "--host", "node2") == expected[1:]
    assert rows(box, sql.format("instants"), "hosts", "--rank", "0") == expected[:1]
    assert box.profctl("query", "SELECT count(*) AS n FROM steps", first, second).stdout == "n\n8\n"
    box.profctl("export", "hosts", "-o", "all.json")
    trace = box.trace("all.json")
    names = [e["args"]["name"] for e in trace["traceEvents"] if e["name"] == "process_name"]
    ranked = [name.split(" ", 1)[1] for name in names if "rank" in name]
    assert ranked == ["(rank 0) on node1", "(rank 1) on node2 (pid 77)"]
    assert [each["host"] for each in trace["profd"]["sessions"]] == ["node1", "node2"]
    count = "SELECT count(DISTINCT track_id), count(*) FROM slice WHERE name = 'inner'"
    box.profctl("export", "hosts", "-o", "all.pftrace")
    assert "2,8" in box.perfetto("all.json", count) and "2,8" in box.perfetto("all.pftrace", count)
    box.profctl("export", "hosts", "-o", "plain.sqlite")
    assert rows(box, sql.format("instants"), "plain.sqlite") == expected
    written = box.profctl("export", "hosts", "--per-rank", "ranks").stdout
    assert written == "ranks/rank-0.json\nranks/rank-1.json\n"
    assert [each["host"] for each in box.trace("ranks/rank-1.json")["profd"]["sessions"]] == [
        "node2"
    ]
    joined = (
        "SELECT host, rank, count(*) FROM instants JOIN processes USING (process_id) GROUP BY 1"
    )
    assert rows(box, joined, "hosts") == [("node1", 0, 4), ("node2", 1, 4)]
    assert (
        "ambiguous" in box.profctl("query", first, "SELECT pid FROM spans, steps", status=1).stderr
    )


def test_a_window_of_many_is_that_window_of_each(box):
    paths = [record_host(box, f"node{rank}", rank, 2000) for rank in (0, 1)]
    starts = [rows(box, "SELECT ts FROM steps WHERE step = 1", path)[0][0] for path in paths]
    offset = starts[0] - starts[1]
    together = ["hosts", f"--offset=node1={offset}ns"]
    (start, end), *_ = rows(
        box, "SELECT ts + dur / 2, ts + 2 * dur FROM steps WHERE step = 1", paths[0]
    )

    def events(shift, *words):
        times = [f"@{(ts - shift) // 10**9}.{(ts - shift) % 10**9:09}" for ts in (start, end)]
        box.profctl("export", *words, "--from", times[0], "--to", times[1], "-o", "t.json")
        trace = box.trace("t.json")
        return Counter(
            (
                e["ph"],
                e["name"],
                trace["baseTimeNanoseconds"] + round(e["ts"] * 1000) + shift,
                e.get("dur"),
            )
            for e in trace["traceEvents"]
            if e["ph"] != "M" and (e["cat"] == "profd.step" or not e["cat"].startswith("profd."))
        )

    whole = events(0, *together)
    assert whole == events(0, paths[0]) + events(offset, paths[1])
    assert sum(count for key, count in whole.items() if key[:3] == ("C", "loss", start)) == 2
    steps = rows(
        box, "SELECT DISTINCT host FROM spans WHERE step = 2 ORDER BY 1", *together, "--steps", "2"
    )
    assert steps == [("node0",), ("node1",)]
    assert (
        "the steps here are 0..3"
        in box.profctl("stats", *together, "--steps", "9", status=1).stderr
    )


def test_imported_ranks_keep_one_span_for_each_step(box):
    if not (traces := os.environ.get("PROFD_TEST_TRACES")):
        pytest.skip("PROFD_TEST_TRACES names no folder of real traces")
    for rank in (0, 1):
        box.profctl("import", f"{traces}/kineto_128rank_rank{rank}.json.gz", "-o", f"{rank}.db")
    box.profctl("export", "0.db", "1.db", "--per-rank", "ranks")
    names = [event["name"] for event in box.trace("ranks/rank-1.json")["traceEvents"]]
    assert names.count("ProfilerStep#551") == 1
    series = box.profctl("export", "0.db", "1.db", "--split", "1steps", "-o", "part.json")
    assert series.stdout == "part-0001.json\npart-0002.json\n"


def test_the_same_file_counts_once_and_a_copy_is_pointed_out(box):
    path = record_host(box, "node1", 0)
    (box.folder / "link.db").symlink_to(path)
    os.link(box.folder / path, box.folder / "hard.db")
    count = "SELECT count(*) FROM steps"
    done = box.profctl("query", path, "link.db", "hard.db", "hosts", "hosts/", count)
    assert done.stdout.split()[-1] == "4"
    assert "3 files are given more than once" in done.stderr
    done = box.profctl("query", path, "node1", count)
    assert done.stdout.split()[-1] == "8"
    shutil.copy(box.folder / path, box.folder / "copy.db")
    assert "count twice" in box.profctl("query", path, "copy.db", count).stderr


@pytest.mark.parametrize("fault", ["text", "cut", "absent", "plain", "newer", "events"])
def test_an_unreadable_file_is_named_and_stops_the_command_unless_skipped(box, fault):
    good = record_host(box, "node1", 0)
    bad = Path(box.folder, record_host(box, "node2", 1))
    if fault == "text":
        bad.write_text("no session")
    elif fault == "cut":
        os.truncate(bad, 8192)
    elif fault == "absent":
        bad.unlink()
    elif fault == "plain":
        bad.unlink()
        box.profctl("export", good, "-o", bad)
    elif fault == "newer":
        change(bad, "PRAGMA user_version = 99")
    else:
        change(bad, "UPDATE chunks SET data = x'00' WHERE kind = 1")
    count = "SELECT count(*) FROM spans WHERE name = 'outer'"
    for command in (["export", "-o", "t.json"], ["stats"], ["query", count]):
        done = box.profctl(*command, "-s", good, "-s", bad, status=1)
        assert str(bad) in done.stderr and "--skip-unreadable" in done.stderr
        assert not (box.folder / "t.json").exists()
    for command in (
        ["export", "-o", "t.json"],
        ["export", "-o", "t.db"],
        ["stats"],
        ["query", count],
    ):
        done = box.profctl(*command, "-s", good, "-s", bad, "--skip-unreadable")
        assert str(bad) in done.stderr and "missing (unreadable)" in done.stderr
    assert done.stdout.split()[-1] == "4"
    assert "unreadable" in [gap["reason"] for gap in box.trace("t.json")["profd"]["missing"]]
    assert ("unreadable",) in rows(box, "SELECT reason FROM losses", "t.db")
    if fault == "events":
        for words in ([good, bad, "--align"], [bad]):
            kept = "SELECT count(*) FROM instants WHERE host = 'node2'"
            assert rows(box, kept, *words, "--skip-unreadable") == [(4,)]


def test_bad_usage_is_explained(box):
    record_host(box, "node1", 0)
    record_host(box, "node2", 1)
    (box.folder / "empty").mkdir()
    for words, status, message in (
        (["empty/"], 1, "holds no sessions"),
        (["hosts", "--offset", "node9=1s"], 2, "hosts/node2/run.db, of node2"),
        (["hosts", "--offset", "node1=soon"], 2, "write node7=-1.5ms"),
        (["hosts", "--offset", "node1=1s", "--offset", "node1=2s"], 2, "given twice"),
        (["hosts", "--offset", "node1=-30000d"], 1, "before 1970"),
        (["hosts", "--host", "node9"], 1, "--rank 1 --host node2"),
        (["--align"], 2, "name them"),
    ):
        assert message in box.profctl("stats", *words, status=status).stderr


def test_more_sessions_than_descriptors_each_with_its_own_rows(box):
    """Some are in WAL mode, and some have other pages or tables elsewhere under the same header."""
    path = record_host(box, "node1", 0)
    for number in range(1, 120):
        copy = shutil.copy(box.folder / path, box.folder / f"hosts/{number}.db")
        other = ("", "PRAGMA journal_mode = WAL", "PRAGMA page_size = 1024; VACUUM", "VACUUM", "")
        change(copy, f"UPDATE processes SET rank = {number}; {other[number % 5]}")
        change(copy, "PRAGMA schema_version = 1")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    sql = "SELECT rank, count(*) FROM spans WHERE name GLOB 'only*' GROUP BY 1"
    assert rows(box, sql, "hosts", preexec_fn=limit) == [(rank, 12) for rank in range(120)]


def test_a_host_that_recorded_for_less_time_is_shown_as_missing(box):
    box.start_daemon()
    box.script("""
        import profd
        with profd.span("throughout"):
            profd.start("early")
            profd.instant("one")
            profd.start("live")
            profd.stop("early")
            profd.instant("two")
    """)
    box.profctl("export", "early", "live", "-o", "t.json")
    trace = box.trace("t.json")
    assert [gap["reason"] for gap in trace["profd"]["missing"]].count("not_recorded") == 2
    assert rows(box, "SELECT session, name FROM instants ORDER BY ts", "early", "live") == [
        ("early", "one"),
        ("live", "two"),
    ]


def test_an_offset_cuts_nothing_off_live_sessions(box):
    box.start_daemon()
    box.profctl("start", "a")
    box.profctl("start", "b")
    box.script(JOB, "a", 1)
    for offset in ("b=-1h", "b=+1h"):
        done = box.profctl("stats", "a", "b", "--offset", offset, "--format", "json")
        assert [s["count"] for s in json.loads(done.stdout) if s["name"] == "outer"] == [8]


def test_an_outline_keeps_its_sums_whatever_the_offset(box):
    box.start_daemon()
    box.profctl("start", "rolled", "--keep", "1s", "--history", "0")
    box.script(JOB, "a", 100)
    box.wait_until(lambda: not rows(box, "SELECT 1 FROM spans WHERE name = 'only in a'", "rolled"))
    box.profctl("stop")
    box.record(JOB, "a", 100, session="whole")
    words = ("rolled", "whole", "--offset", "rolled=-37s")
    done = box.profctl("stats", *words, "--format", "json")
    assert [s["count"] for s in json.loads(done.stdout) if s["name"] == "only in a"] == [800]
    assert "missing (outline_only)" in done.stderr
    sql = "SELECT count FROM op_stats WHERE name = 'only in a'"
    assert rows(box, sql, *words) == rows(box, sql, *words, "--last", "1h") == [(800,)]


def test_start_at_waits_for_the_time_and_for_counts_from_it(box):
    box.start_daemon()
    moment = time.time_ns() + 1_500_000_000
    clock = datetime.fromtimestamp(moment // 10**9).strftime("%H:%M:%S") + f".{moment % 10**9:09}"
    spellings = {"a": f"@{moment // 10**9}.{moment % 10**9:09}", "b": clock}
    starts = [
        subprocess.Popen(
            [box.programs / "profctl", "start", name, "--at", at, "--for", "1h"], env=box.env
        )
        for name, at in spellings.items()
    ]
    assert [start.wait(60) for start in starts] == [0, 0]
    assert all(start >= moment for (start,) in rows(box, "SELECT start_ts FROM sessions", "a", "b"))
    late = box.profctl("start", "c", "--at", f"@{moment // 10**9 - 86400}", "--for", "3d").stderr
    assert "after the time that was given" in late and "for 2.00 d" in late
    assert "ended" in box.profctl("start", "--at", "@5", "--for", "1s", status=1).stderr
    assert "already" in box.profctl("start", "a", "--at", "+1h", status=1).stderr
    assert "is not a time" in box.profctl("start", "--at", "-5s", status=2).stderr
