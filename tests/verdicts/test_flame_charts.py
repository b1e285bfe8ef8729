"""Stack samples in traces and in plain SQLite, on made-up times."""

import contextlib
import json
import os
import random
import sqlite3
import sys
from collections import Counter

import pytest
from sessions import EPOCH, MS, PERIOD, SECOND, moment, on_hosts, table

MAIN, LOAD, STEP = "<module> /job/train.py:9", "load /job/data.py:31", "step /job/train.py:4"


def export(box, *words):
    box.profctl("export", *words, "-o", "x.json")
    return box.trace("x.json")


def slices(trace):
    return [event for event in trace["traceEvents"] if event.get("cat") == "profd.frame"]


def outline(trace):
    """Times are in periods."""
    return [(e["name"], e["ts"] * 1000 / PERIOD, e["dur"] * 1000 / PERIOD) for e in slices(trace)]


def labels(trace, kind, key):
    return {e["tid"]: e["args"][key] for e in trace["traceEvents"] if e["name"] == kind}


def story(job):
    job.begin("work").runs(2 * PERIOD, MAIN, LOAD, state="blocked", call="read")
    job.runs(PERIOD, MAIN, LOAD).runs(PERIOD, MAIN, "load /job/data.py:32")
    job.runs(PERIOD, MAIN, state="waiting_for_gil", gil_holder=7).wait(PERIOD)
    return job.runs(PERIOD, MAIN).end()


def compare_with_protobuf(box, *words):
    box.profctl("export", *words, "-o", "x.pftrace")
    faults = "SELECT count(*) AS faults FROM stats WHERE value > 0 AND severity != 'info'"
    count = "SELECT count(*) AS count FROM slice WHERE category = 'profd.frame'"
    assert box.perfetto("x.json", faults, count).split() == [
        "[0]",
        f"[{len(slices(box.trace('x.json')))}]",
    ]
    env = {"PROFD_TEST_PERFETTO": os.environ["PROFD_TEST_PERFETTO"]}
    tool = box.source / "tests/tools/compare_traces.py"
    box.run(sys.executable, tool, "x.json", "x.pftrace", env=env)


def test_frames_that_stay_the_same_are_one_slice(box, session):
    story(session.process())
    trace = export(box, session)
    assert outline(trace) == [
        ("<module> (train.py:9)", 0, 5),
        ("load (data.py:31)", 0, 3),
        ("[blocked in read]", 0, 2),
        ("[on_cpu]", 2, 1),
        ("load (data.py:32)", 3, 1),
        ("[on_cpu]", 3, 1),
        ("[waiting_for_gil]", 4, 1),
        ("<module> (train.py:9)", 6, 1),
        ("[on_cpu]", 6, 1),
    ]
    assert [slices(trace)[place]["args"] for place in (1, 2, 4, 6)] == [
        {"file": "/job/data.py", "line": 31},
        {"state": "blocked", "system_call": "read"},
        {"file": "/job/data.py", "line": 32},
        {"state": "waiting_for_gil", "gil_holder": 7},
    ]
    assert (trace["profd"]["stacks"]["slices"], trace["profd"]["counts"]["spans"]) == (9, 1)


def test_each_chart_is_beside_its_thread(box, session):
    job = session.process()
    job.thread().runs(SECOND, STEP)
    story(job)
    trace = export(box, session)
    names, places = (
        labels(trace, "thread_name", "name"),
        labels(trace, "thread_sort_index", "sort_index"),
    )
    main, main_chart, other, other_chart = sorted(places, key=places.get)
    assert (main, other) == (100, 100100)
    assert (names[main_chart], names[other_chart]) == (
        "thread (stacks of 100)",
        "thread (stacks of 100100)",
    )
    assert Counter(event["tid"] for event in slices(trace)) == {main_chart: 9, other_chart: 2}


def test_windows_and_filters_apply(box, session):
    story(session.process())
    window = "--from", moment(75 * MS), "--to", moment(125 * MS)
    assert outline(export(box, session, *window)) == [
        ("<module> (train.py:9)", 1.5, 1),
        ("load (data.py:31)", 1.5, 1),
        ("[blocked in read]", 1.5, 0.5),
        ("[on_cpu]", 2, 0.5),
    ]
    assert outline(export(box, session, "--min-dur=120ms")) == [
        ("<module> (train.py:9)", 0, 5),
        ("load (data.py:31)", 0, 3),
    ]
    assert slices(export(box, session, "--category=test")) == []
    assert len(slices(export(box, session, "--category=profd.frame"))) == 9


def test_no_reader_takes_a_frame_for_a_span(box, session):
    story(session.process(rank=0))
    box.profctl("export", session, "--per-rank", "ranks")
    assert slices(box.trace("ranks/rank-0.json")) == []
    export(box, session)
    assert "skipped 9 (import_stacks)" in box.profctl("import", "x.json", "-o", "again.db").stderr
    assert box.column("SELECT name FROM spans", "./again.db") == ["work"]
    assert box.column("SELECT tid FROM threads", "./again.db") == [100]


def test_short_threads_share_charts_without_nesting_in_each_other(box, session):
    job = session.process()
    for number in range(300):
        short = job.thread().span("brief", MS)
        short.finish()
        short.wait(-MS).runs(PERIOD * (3 if number % 2 else 1), f"task{number} /job/a.py:1")
        job.wait(PERIOD)
    trace = export(box, session)
    assert len({event["tid"] for event in slices(trace)}) == 2
    ends = {}
    for event in slices(trace)[::2]:
        assert event["name"] == f"task{event['args']['true_tid'] // 100_000 - 1} (a.py:1)"
        assert event["ts"] >= ends.get(event["tid"], 0)
        ends[event["tid"]] = event["ts"] + event["dur"]


@pytest.mark.slow
def test_perfetto_reads_the_charts_of_many_hosts(box):
    hosts, ranks = on_hosts(box, 2)
    story(ranks[0]).thread().runs(SECOND, 'größe" /my job/a\\b\x1b.py:1').runs(PERIOD)
    ranks[1].runs(PERIOD, *(f"f{depth} /job/deep.py:1" for depth in range(256)))
    assert all(host.path for host in hosts)
    names = [e["name"].removesuffix(" (deep.py:1)") for e in slices(export(box, "hosts/"))][-250:]
    assert names[:1] + names[123:126] + names[-2:] == [
        *("f0", "f123", "(frames left out)", "f132", "f255", "[on_cpu]")
    ]
    compare_with_protobuf(box, "hosts/")
    tracks = (
        "SELECT tid, track.name, max(depth) AS depth FROM slice JOIN thread_track AS track"
        " ON track.id = track_id JOIN thread USING (utid) WHERE category = 'profd.frame'"
        " GROUP BY track.id ORDER BY 3"
    )
    assert [json.loads(row) for row in box.perfetto("x.pftrace", tracks).splitlines()] == [
        [100100, "thread (stacks of 100100)", 1],
        [100, "thread (stacks of 100)", 2],
        [100, "thread (stacks of 100)", 249],
    ]


@pytest.mark.slow
def test_a_long_chart_has_just_the_slices_that_its_samples_give(box, session):
    chance = random.Random(15)
    job = session.process()
    wanted = Counter()
    for thread in job, job.thread(), job.thread().wait(30 * SECOND):
        stack, starts = [], []
        for _ in range(1500):
            kept = min(len(stack), chance.choices([0, 1, 2, 5, 30], [1, 3, 30, 900, 300])[0])
            lines = stack[:kept] + [chance.randrange(1, 4) for _ in range(30 - kept)]
            same = len(os.path.commonprefix([stack, lines]))
            wanted.update(
                (line, start, thread.now)
                for line, start in zip(stack[same:], starts[same:], strict=True)
            )
            stack, starts = lines, starts[:same] + [thread.now] * (30 - same)
            thread.runs(PERIOD, *(f"f /job/a.py:{line}" for line in stack))
        wanted.update((line, start, thread.now) for line, start in zip(stack, starts, strict=True))
    assert wanted.total() > 70_000
    frames = [event for event in slices(export(box, session)) if "line" in event["args"]]
    assert wanted == Counter(
        (e["args"]["line"], e["ts"] * 1000, (e["ts"] + e["dur"]) * 1000) for e in frames
    )


def test_a_plain_export_has_the_same_rows_and_each_stack_once(box, session):
    job = session.process(rank=3)
    for step in range(3):
        story(job.step(step)).runs(PERIOD)
    everything = "SELECT * FROM stack_samples ORDER BY ts"
    box.profctl("export", session, "-o", "plain.db")
    assert box.query(everything, "./plain.db") == session.query(everything)
    with contextlib.closing(sqlite3.connect(box.folder / "plain.db")) as plain:
        plain.execute("PRAGMA trusted_schema = OFF")
        rows = plain.execute(everything)
        assert [column[0] for column in rows.description] == list(
            table(box, "query", "-s", session, everything)[0]
        )
        assert len(rows.fetchall()) == 21
        assert plain.execute("SELECT count(*) FROM sample_stacks").fetchone() == (4,)
    box.profctl("export", session, "--steps=1", "-o", "plain.db")
    assert box.query("SELECT DISTINCT step, min(ts) FROM stack_samples", "./plain.db") == [
        (1, EPOCH + 8 * PERIOD)
    ]
