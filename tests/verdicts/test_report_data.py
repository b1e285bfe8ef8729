"""`profctl report`, by the data in its page. tests/frameworks/test_report.py looks at the page."""

import pytest
from sessions import MS, SECOND, US, moment, on_hosts, pick, report


def train(job):
    """Step n loads for n + 1 ms, then has three layers of 2 ms, and 1 ms of its own."""
    job.begin("epoch").wait(MS)
    for step in range(12):
        job.step(step).alloc(4096 + step, 1000).span("load", (step + 1) * MS).begin("forward")
        for _ in range(3):
            job.span("layer", 2 * MS)
        job.wait(MS).end()
    job.step_end().wait(MS).end().exit()


@pytest.mark.parametrize("window", [(), ("--from", moment(14 * MS), "--to", moment(142 * MS))])
def test_operations_agree_with_stats_and_the_flame_graph_adds_up(box, session, window):
    train(session.process())
    data = report(box, session, *window)
    keys = ("name", "count", "total", "self", "max")
    rows = pick(data["operations"]["rows"], *keys)
    assert len(rows) == 4 and set(rows) == set(pick(session.rows("stats", *window), *keys))
    nodes = {name: (id, parent, total, own) for id, parent, name, _, total, own in data["flame"]}
    assert nodes["layer"][1] == nodes["forward"][0] and nodes["forward"][1] == nodes["epoch"][0]
    assert nodes["forward"][2] == nodes["forward"][3] + nodes["layer"][2]
    assert not data["flamePruned"]


def test_spans_between_steps_are_parts_and_the_time_between_is_given(box, session):
    job = session.process()
    for step in range(20):
        job.span("load_data", 40 * MS).wait(MS).train([step], work=10 * MS).wait(MS).step_end()
    steps = report(box, session)["steps"]
    assert steps["partNames"] == ["load_data", "work"]
    assert steps["parts"] == [40 * MS, 10 * MS, 0, MS]
    assert [steps["median"], steps["medianGap"]] == pytest.approx([11 * MS, 41 * MS], rel=0.01)


def test_each_step_is_made_of_its_outermost_spans(box, session):
    train(session.process())
    data = report(box, session)
    steps = data["steps"]
    assert (steps["partNames"], steps["count"]) == (["load", "forward"], 11)
    assert pick(steps["columns"], "warmup", "max", "parts") == [
        (step == 0, (step + 8) * MS, [(step + 1) * MS, 7 * MS, 0, 0]) for step in range(12)
    ]
    assert pick(data["pools"]["series"], "name", "peak") == [("heap", 12000)]
    assert pick(report(box, session, "--steps", "3..5")["steps"]["columns"], "first") == [3, 4, 5]


def test_a_part_that_stalls_keeps_its_name_and_a_wrapper_loses_it(box, session):
    job = session.process()
    for step, load in enumerate([50 * US] * 4 + [90 * MS]):
        job.step(step).wait(US).begin("train").begin("load").span("read", load - US).wait(US).end()
        job.span("work", 500 * US).end().wait(US)
    job.step_end().exit()
    steps = report(box, session)["steps"]
    assert steps["partNames"] == ["load", "work"]
    assert steps["columns"][-1]["parts"] == [90 * MS, 500 * US, 0, 2 * US]


def test_many_sessions_stand_side_by_side(box):
    hosts, ranks = on_hosts(box, 2)
    for rank in ranks:
        train(rank)
    data = report(box, *hosts)
    expected = [(f"rank {rank}", 11, [7 * MS, 7 * MS, 0, 0]) for rank in range(2)]
    assert pick(data["steps"]["ranks"], "label", "count", "parts") == expected
    assert data["command"] == f"profctl export {hosts[0]} {hosts[1]}"
    assert pick(report(box, *hosts, "--rank", 1)["steps"]["ranks"], "label") == ["rank 1"]


def test_the_account_is_the_doctors_and_no_findings_have_their_checks(box, session):
    session.process().train(range(40), forward=10 * MS, solve=30 * MS).step_end().exit()
    data, text = report(box, session), session.text("doctor")
    (account,) = data["accounts"]
    assert pick(account["lines"], "part", "place", "tenths", "step") == [
        ("your code", "solve", 750, 30 * MS),
        ("forward", "forward", 250, 10 * MS),
    ]
    assert account["title"] in text and data["findings"] == []
    assert data["checks"] and all(check["subject"] in text for check in data["checks"])


def test_the_rank_that_comes_last_waits_least(box):
    hosts, ranks = on_hosts(box, 2)
    for rank, dur in zip(ranks, (70 * US, 10 * US), strict=True):
        for step in range(5):
            rank.step(step).wait(90 * US - dur).span("all_reduce", dur, group="0", seq=step)
        rank.wait(US).step_end().exit()
    data = report(box, *hosts)
    labels = dict(pick(data["steps"]["ranks"], "process", "label"))
    waits = {labels[process]: figures for process, *figures in data["waits"]["rows"]}
    assert waits == {"rank 0": [4, 240 * US, 0], "rank 1": [4, 0, 4]}


def test_a_live_session_shows_what_it_misses(box, service):
    service.start_daemon()
    box.profctl("start", "live")
    service.start("step 0; step 1; step_end; flush 60000")
    box.profctl("pause", "live")
    box.profctl("resume", "live")
    data = report(box, "live")
    assert data["state"] == "recording" and len(data["steps"]["columns"]) == 2
    assert any(sentence.startswith("(paused): ") for sentence in data["missing"])


def test_steps_of_the_outline_have_no_parts(box, session):
    train(session.process())
    session.change("REPLACE INTO meta SELECT 'detail_ts', ts FROM steps WHERE step = 8")
    data = report(box, session)
    assert ["parts" in column for column in data["steps"]["columns"]] == [False] * 8 + [True] * 4
    assert pick(data["operations"]["rows"], "count", name="forward") == [4]


@pytest.mark.slow
def test_one_slow_step_of_a_million_still_shows(box, session):
    session.process().train([0], work=US).step_end().wait(100 * SECOND)
    session.change("""
        WITH numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 999999)
        INSERT INTO steps SELECT job, rank, pid, n, ts + n * 50000, iif(n = 654321, 49000, 1000), 0,
            args, process_id FROM numbers, steps""")
    columns = report(box, session)["steps"]["columns"]
    assert sum(pick(columns, "count")) == 1_000_000 and len(columns) <= 400
    assert [(c["slowest"], c["max"]) for c in columns if c["max"] > 1000] == [(654321, 49000)]


@pytest.mark.slow
def test_a_heavy_name_after_a_million_others_is_still_first(box, session):
    job = session.process()
    for number in range(1_000_000):
        job.span(f"n{number}", US)
    job.span("heavy", 500 * MS)
    data = report(box, session)
    operations = data["operations"]
    assert operations["rows"][0]["name"] == "heavy" and operations["inexact"]
    assert (operations["count"], operations["total"]) == (1_000_001, 1_500_000_000)
    assert data["flamePruned"] and "heavy" in [node[2] for node in data["flame"]]


def test_long_names_deep_stacks_and_a_thousand_ranks_fit(box, session):
    def name(number, size):
        return f"{number}" + "<\x01" * (size // 2)

    jobs = [session.process(name=name(number, 400), rank=number) for number in range(1100)]
    deep, wide = jobs[0].thread(), jobs[0].thread()
    nest(deep, [name(number, 65000 if number < 50 else 400) for number in range(1024)])
    for number in range(4000):
        wide.span(name(number, 400), (4000 + number) * US, category=name(number, 99))
    for job in jobs:
        for step in range(3):
            job.step(step).wait(90 * US).step_end()
    data = report(box, session)
    assert data["flamePruned"] and len(data["flame"]) > 2000
    assert (len(data["steps"]["ranks"]), data["steps"]["rankCount"]) == (1024, 1100)
    assert len(data["operations"]["rows"]) == 500
    assert sum(row["name"].endswith("…[cut]") for row in data["operations"]["rows"]) > 490


def nest(thread, names):
    for name in names:
        thread.begin(name).wait(2 * US)
    for _ in names:
        thread.wait(2 * US).end()


def test_a_deep_stack_is_cut_and_says_so(box, session):
    nest(session.process(), ["f"] * 1024)
    data = report(box, session)
    assert data["flamePruned"] and len(data["flame"]) == 100
    assert pick(data["operations"]["rows"], "count") == [1024]


def test_many_sessions_are_called_imported_only_if_each_is(box, session):
    train(session.process())
    trace = '[{"ph": "X", "name": "f", "ts": 0, "dur": 1, "pid": 1, "tid": 1}]'
    for path in ("a.db", "b.db"):
        box.profctl("import", "-", "-o", path, input=trace)
    assert report(box, "a.db", "b.db")["imported"]
    assert not report(box, "a.db", "b.db", session)["imported"]


def test_gpu_figures_agree_with_sql(box, traces):
    box.profctl("import", traces / "kineto_nccl_rank0.json.gz", "-o", "gpu.db")
    data = report(box, "gpu.db")
    expected = box.query("SELECT count(*), sum(dur) FROM kernels GROUP BY name", "gpu.db")
    assert sorted((r["count"], r["total"]) for r in data["kernels"]["rows"]) == sorted(expected)
    (series,), (gpu,) = data["gpuBusy"]["series"], data["gpus"]
    mean = sum(slice[3] for slice in series["slices"]) / len(series["slices"])
    assert mean == pytest.approx(100 * gpu["busy"] / data["dur"], abs=0.5)
    assert {"## forward ##", "## backward ##"} <= set(data["steps"]["partNames"])


def test_a_failure_leaves_the_old_file(box, session):
    train(session.process())
    path = session.path
    assert "-o report.html" in box.profctl("report", path, status=2).stderr
    (box.folder / "link").symlink_to(path)
    assert "is a session" in box.profctl("report", path, "-o", "link", status=1).stderr
    (box.folder / "old.html").write_text("old")
    command = f"ulimit -f 8; exec {box.programs}/profctl report {path} -o old.html"
    assert "it is as it was" in box.run("sh", "-c", command, status=1).stderr
    assert (box.folder / "old.html").read_text() == "old"
