"""`profctl report`, by the data in its page. tests/frameworks/test_report.py looks at the page."""

import json
import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

JOB = """
    import gc, os, sys, time
    import profd

    gc.disable()
    with profd.span("epoch"):
        for step in range(12):
            profd.step(step)
            profd.alloc("pool", 4096 + step, 1000)
            with profd.span("load"):
                time.sleep(0.001)
            with profd.span("forward"):
                for _ in range(3):
                    with profd.span("layer"):
                        time.sleep(0.001)
        profd.step_end()
"""


def report(box, *words):
    box.profctl("report", *words, "-o", "report.html")
    page = (box.folder / "report.html").read_bytes()
    assert len(page) < 5_000_000
    return json.loads(re.search(r'id="data">(.*?)</script>', page.decode(), re.S)[1])


def span(name, ts, dur, tid=1, pid=1, **more):
    return {"ph": "X", "name": name, "ts": ts, "dur": dur, "pid": pid, "tid": tid, **more}


def imported(box, events, name="made"):
    with open(box.folder / f"{name}.json", "w") as file:
        file.write("[" + ",".join(map(json.dumps, events)) + "]")
    box.profctl("import", f"{name}.json", "-o", f"{name}.db")
    return f"{name}.db"


@pytest.mark.parametrize("cuts_spans", [False, True])
def test_operations_agree_with_stats_and_the_flame_graph_adds_up(box, cuts_spans):
    box.record(JOB)
    middles = box.column("SELECT ts + dur / 2 FROM spans WHERE name = 'layer' ORDER BY ts")
    start, end = (f"@{ts // 10**9}.{ts % 10**9:09}" for ts in (middles[4], middles[-5]))
    window = ("--from", start, "--to", end) if cuts_spans else ()
    data = report(box, "s", *window)
    stats = json.loads(box.profctl("stats", "s", *window, "--format", "json").stdout)
    keys = ("name", "count", "total", "self", "max")
    rows = data["operations"]["rows"]
    assert len(rows) >= 4
    assert {tuple(map(row.get, keys)) for row in rows} == {tuple(map(r.get, keys)) for r in stats}
    nodes = {name: (id, parent, total, own) for id, parent, name, _, total, own in data["flame"]}
    assert nodes["layer"][1] == nodes["forward"][0] and nodes["forward"][1] == nodes["epoch"][0]
    assert nodes["forward"][2] == nodes["forward"][3] + nodes["layer"][2]
    assert not data["flamePruned"]


def test_spans_between_steps_are_parts_and_the_time_between_is_given(box):
    events = []
    for step in range(20):
        ts = 1000 + step * 52_000
        events += [
            span("load_data", ts, 40_000),
            span(f"ProfilerStep#{step}", ts + 41_000, 11_000, cat="user_annotation"),
            span("work", ts + 41_500, 10_000),
        ]
    steps = report(box, imported(box, events))["steps"]
    assert steps["partNames"] == ["load_data", "work"]
    assert steps["parts"] == [40_000_000, 10_000_000, 0, 1_000_000]
    assert [steps["median"], steps["medianGap"]] == pytest.approx([11e6, 41e6], rel=0.01)


def test_each_step_is_made_of_its_outermost_spans(box):
    box.record(JOB)
    data = report(box, "s")
    steps = data["steps"]
    assert sorted(steps["partNames"]) == ["forward", "load"]
    assert [c["max"] for c in steps["columns"]] == box.column("SELECT dur FROM steps ORDER BY ts")
    assert [c["warmup"] for c in steps["columns"]] == [1] + [0] * 11 and steps["count"] == 11
    for index, name in enumerate(steps["partNames"]):
        expected = box.column(f"SELECT dur FROM spans WHERE name = '{name}' ORDER BY ts")
        assert [column["parts"][index] for column in steps["columns"]] == expected
    assert all(sum(column["parts"]) == column["max"] for column in steps["columns"])
    assert [(pool["name"], pool["peak"]) for pool in data["pools"]["series"]] == [("pool", 12000)]
    some = report(box, "s", "--steps", "3..5")["steps"]["columns"]
    assert [column["first"] for column in some] == [3, 4, 5]


def test_a_part_that_stalls_keeps_its_name_and_a_wrapper_loses_it(box):
    events = []
    for step, load in enumerate((50, 50, 50, 50, 90000)):
        ts = 1000 * step
        events += [span(f"ProfilerStep#{step}", ts, load + 502), span("train", ts + 1, load + 500)]
        events += [span("load", ts + 1, load), span("read", ts + 2, load - 2)]
        events.append(span("work", ts + 1 + load, 500))
    steps = report(box, imported(box, events))["steps"]
    assert steps["partNames"] == ["load", "work"]
    assert steps["columns"][-1]["parts"] == [90_000_000, 500_000, 0, 2000]


def test_many_sessions_stand_side_by_side(box):
    for rank in "01":
        box.record(JOB, session=f"r{rank}", env={"RANK": rank})
    data = report(box, "r0", "r1")
    ranks = data["steps"]["ranks"]
    assert [(rank["label"], rank["count"]) for rank in ranks] == [("rank 0", 11), ("rank 1", 11)]
    assert all(min(rank["parts"][:2]) >= 1_000_000 for rank in ranks)
    assert data["command"] == "profctl export r0 r1"
    assert len(report(box, "r0", "r1", "--rank", "1")["steps"]["ranks"]) == 1


def test_the_rank_that_comes_last_waits_least(box):
    for rank, dur in enumerate((70, 10)):
        events = [span(f"ProfilerStep#{step}", 100 * step, 100) for step in range(5)]
        for step in range(5):
            args = {"group": "0", "seq": step}
            events.append(span("all_reduce", 100 * step + 90 - dur, dur, args=args))
        trace = {"distributedInfo": {"rank": rank}, "traceEvents": events}
        box.profctl("import", box.write(json.dumps(trace), "rank.json"), "-o", f"{rank}.db")
    data = report(box, "0.db", "1.db")
    labels = {rank["process"]: rank["label"] for rank in data["steps"]["ranks"]}
    waits = {labels[process]: figures for process, *figures in data["waits"]["rows"]}
    assert waits == {"rank 0": [4, 240_000, 0], "rank 1": [4, 0, 4]}


def test_a_live_session_shows_what_it_misses(box):
    box.start_daemon()
    box.profctl("start", "live")
    box.script(JOB + "    profd.flush()\n")
    box.profctl("pause", "live")
    box.profctl("resume", "live")
    data = report(box, "live")
    assert data["state"] == "recording" and len(data["steps"]["columns"]) == 12
    assert any(sentence.startswith("(paused): ") for sentence in data["missing"])


def test_steps_of_the_outline_have_no_parts(box):
    box.record(JOB)
    box.profctl("save", "s", "-o", "aged.db")
    with closing(sqlite3.connect(box.folder / "aged.db")) as session, session:
        session.execute("INSERT INTO meta SELECT 'detail_ts', ts FROM steps WHERE step = 8")
    data = report(box, "aged.db")
    assert ["parts" in column for column in data["steps"]["columns"]] == [False] * 8 + [True] * 4
    assert {row["name"]: row["count"] for row in data["operations"]["rows"]}["forward"] == 4


def test_one_slow_step_of_a_million_still_shows(box):
    path = imported(box, [span("ProfilerStep#0", 0, 1), span("end", 10**8, 1)])
    with closing(sqlite3.connect(box.folder / path)) as session, session:
        session.execute(
            "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers"
            " WHERE n < 999999) INSERT INTO steps SELECT job, rank, pid, n, ts + n * 50000,"
            " iif(n = 654321, 49000, 1000), 0, args, process_id FROM numbers, steps"
        )
    columns = report(box, path)["steps"]["columns"]
    assert sum(column["count"] for column in columns) == 1_000_000 and len(columns) <= 400
    assert [(c["slowest"], c["max"]) for c in columns if c["max"] > 1000] == [(654321, 49000)]


def test_a_heavy_name_after_a_million_others_is_still_first(box):
    events = (span(f"n{n}", 2 * n, 1) for n in range(1_000_000))
    data = report(box, imported(box, [*events, span("heavy", 3_000_000, 500_000)]))
    operations = data["operations"]
    assert operations["rows"][0]["name"] == "heavy" and operations["inexact"]
    assert (operations["count"], operations["total"]) == (1_000_001, 1_500_000_000)
    assert data["flamePruned"] and "heavy" in [node[2] for node in data["flame"]]


def test_long_names_deep_stacks_and_a_thousand_ranks_fit(box):
    def name(number, size):
        return f"{number}" + "<\x01" * (size // 2)

    events = [span(name(n, 65000 if n < 50 else 400), n, 4000 - 2 * n, tid=2) for n in range(1024)]
    events += [span(name(n, 400), 9000 * n, 4000 + n, tid=3, cat=name(n, 99)) for n in range(4000)]
    for pid in range(1, 1101):
        label = {"name": name(pid, 400)}
        events.append({"ph": "M", "name": "process_name", "pid": pid, "args": label})
        events += [span(f"ProfilerStep#{step}", 100 * step, 90, 1, pid) for step in range(3)]
    data = report(box, imported(box, events))
    assert data["flamePruned"] and len(data["flame"]) > 2000
    assert (len(data["steps"]["ranks"]), data["steps"]["rankCount"]) == (1024, 1100)
    assert len(data["operations"]["rows"]) == 500
    assert sum(row["name"].endswith("…[cut]") for row in data["operations"]["rows"]) > 490


def test_a_deep_stack_is_cut_and_says_so(box):
    data = report(box, imported(box, [span("f", n, 4000 - 2 * n) for n in range(1024)]))
    assert data["flamePruned"] and len(data["flame"]) == 100
    assert data["operations"]["rows"][0]["count"] == 1024


def test_many_sessions_are_called_imported_only_if_each_is(box):
    box.record(JOB)
    paths = [imported(box, [span("f", 0, 1)], name) for name in "ab"]
    assert report(box, *paths)["imported"]
    assert not report(box, *paths, "s")["imported"]


def test_gpu_figures_agree_with_sql(box):
    trace = Path(os.environ.get("PROFD_TEST_TRACES", "/none"), "kineto_nccl_rank0.json.gz")
    if not trace.exists():
        pytest.skip("PROFD_TEST_TRACES does not name the real traces")
    box.profctl("import", trace, "-o", "gpu.db")
    data = report(box, "gpu.db")
    expected = box.query("SELECT count(*), sum(dur) FROM kernels GROUP BY name", "gpu.db")
    assert sorted((r["count"], r["total"]) for r in data["kernels"]["rows"]) == sorted(expected)
    (series,), (gpu,) = data["gpuBusy"]["series"], data["gpus"]
    mean = sum(slice[3] for slice in series["slices"]) / len(series["slices"])
    assert mean == pytest.approx(100 * gpu["busy"] / data["dur"], abs=0.5)
    assert {"## forward ##", "## backward ##"} <= set(data["steps"]["partNames"])


def test_a_failure_leaves_the_old_file(box):
    path = imported(box, [span("f", 0, 1)])
    assert "-o report.html" in box.profctl("report", path, status=2).stderr
    (box.folder / "link").symlink_to(path)
    assert "is a session" in box.profctl("report", path, "-o", "link", status=1).stderr
    (box.folder / "old.html").write_text("old")
    command = f"ulimit -f 8; exec {box.programs}/profctl report {path} -o old.html"
    assert "it is as it was" in box.run("sh", "-c", command, status=1).stderr
    assert (box.folder / "old.html").read_text() == "old"
