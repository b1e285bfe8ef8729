"""What commands say of a session whose detail has been thinned to a history."""

import contextlib
import math
import sqlite3
import subprocess

import pytest
from sessions import MINUTE, MS, SECOND, US, Session, moment, pick, report, table

STEP = 100 * MS
SLOW_STEP = 100
TRAIN = "main train.py:5"


def train(job, steps, is_late=False, is_sampled=False, backward=60 * MS):
    def work(name, dur, line):
        if is_sampled:
            job.stack_is(TRAIN, f"{name}_pass train.py:{line}")
        with job.times(2):
            job.begin(name).span("aten::mm", dur // 4, category="cpu_op").wait(dur // 4).end()

    for step in steps:
        job.step(step)
        if step == SLOW_STEP:
            if is_sampled:
                frame = "refresh hooks.py:17" if is_late else "barrier /lib/site-packages/dist.py:9"
                job.stack_is(TRAIN, frame, state="blocked", call="clock_nanosleep")
            if is_late:
                with job.times(20):
                    job.begin("refresh").span("fetch", 45 * MS).wait(5 * MS).end()
            else:
                job.span("all_reduce", SECOND, group="0", seq=step)
        work("forward", 40 * MS, 20)
        work("backward", backward, 30)
    return job.step_end()


def later(session):
    """So much later that only the history is left."""
    session.process(start=10 * MINUTE).span("idle", MS)
    return session


@pytest.fixture
def night(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    for rank, job in enumerate(session.ranks(2, job="7")):
        train(job, range(200), is_late=rank == 1).exit()
    return later(session)


WHOLE = sorted({*range(0, 200, 17), 1, 2, 99, 100, 101, 197, 198, 199})


def test_queries_say_which_steps_are_whole_and_how_many_events_went(night):
    assert night.query("SELECT step FROM step_times WHERE whole AND rank = 0") == [
        (step,) for step in WHOLE
    ]
    told = night.query(
        "SELECT first_step, last_step, whole, kept_for, thinned FROM history"
        " WHERE rank = 1 AND first_step BETWEEN 85 AND 102 ORDER BY ts"
    )
    assert told == [
        (85, 85, 1, "sample", 0),
        (86, 98, 0, None, 13 * 8),
        (99, 99, 1, "neighbour", 0),
        (100, 100, 1, "slow", 0),
        (101, 101, 1, "neighbour", 0),
        (102, 102, 1, "sample", 0),
    ]
    phases = "SELECT phase, dur FROM step_phases WHERE step = 90 AND rank = 0 ORDER BY 1"
    assert night.query(phases) == [("backward", 60 * MS), ("forward", 40 * MS)]
    assert pick(night.rows("show"), "lost") == [0]
    assert pick(night.rows("stats"), "count", name="forward") == [800]
    assert pick(night.rows("stats", "--steps", "100"), "count", name="forward") == [4]


def test_an_export_lists_what_was_thinned(box, night):
    done = box.profctl("export", night, "--steps", "85..102", "--rank", "0", "-o", "t.json")
    assert "(thinned): 104 events over 1.30 s" in done.stderr
    trace = box.trace("t.json")
    assert pick(trace["profd"]["missing"], "reason", "events") == [("thinned", 104)]
    assert len(pick(trace["traceEvents"], "ts", name="forward")) == 10
    done = box.profctl("export", night, "--steps", "100", "-o", "t.json")
    assert "thinned" not in done.stderr


def test_copies_plain_exports_and_merges_know_the_same(box, night):
    window = "--from", moment(8 * SECOND), "--to", moment(12 * SECOND)
    box.profctl("save", night, *window, "-o", "copy.db")
    box.profctl("export", night, *window, "-o", "plain.db")
    other = Session(box, "other")
    other.process(host="other").span("idle", MS)
    steps = "SELECT step FROM steps WHERE whole AND rank = 0 AND step BETWEEN 80 AND 109"
    phases = "SELECT count(*) FROM step_phases WHERE rank = 0 AND step BETWEEN 80 AND 99"
    thinned = "SELECT thinned FROM history WHERE rank = 0 AND first_step = 86"
    with contextlib.closing(sqlite3.connect(box.folder / "plain.db")) as plain:
        for sql, expected in (steps, [85, 99, 100, 101, 102]), (phases, [40]), (thinned, [104]):
            assert [value for (value,) in box.query(sql, "./copy.db")] == expected
            assert [value for (value,) in plain.execute(sql)] == expected
            merged = table(box, "query", "-s", night, "-s", other, sql)
            assert [next(iter(row.values())) for row in merged] == expected


def test_the_extension_knows_the_whole_steps_and_lets_its_connection_close(box, night):
    if not (box.build / "lib/profd/profd.so").exists():
        pytest.skip("a sanitized build has no extension, as sqlite3 could not load it")
    sql = "SELECT count(*) FROM steps WHERE whole AND rank = 0"
    words = box.build / "bin/profctl", "shell", night.path
    done = subprocess.run(
        words, input=sql, text=True, capture_output=True, cwd=box.folder, check=True
    )
    assert (done.stdout.split()[-1], "close" in done.stderr) == (str(len(WHOLE)), False)


def test_the_doctor_names_the_span_of_an_old_slow_step(box, night):
    assert pick(night.doctor(), "kind", "step", "rank", "span") == [("slow_step", 100, 1, "fetch")]
    assert "(thinned)" in box.profctl("doctor", night).stderr


def test_the_doctor_names_the_line_of_an_old_slow_step(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    train(session.process(rank=0), range(60, 140), is_late=True, is_sampled=True).exit()
    assert pick(later(session).doctor(), "function", "line") == [("refresh", 17)]


def test_thinning_is_no_idle_gpu_and_no_finding(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    job = session.process(rank=0)
    for step in range(60):
        job.step(step).kernel("gemm", 10 * MS - 10 * US).span("forward", 10 * MS)
    job.step_end().exit()
    assert later(session).doctor() == []
    assert session.query("SELECT max(dur) FROM gpu_gaps") == [(10 * US,)]
    assert session.query("SELECT max(idle) < 100000, count(*) > 3 FROM gpu_time") == [(1, 1)]


def test_diff_compares_two_stretches_of_history_by_their_samples(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    job = train(session.process(rank=0), range(300), is_late=True)
    train(job, range(300, 500), backward=80 * MS).exit()
    rows = table(box, "diff", later(session), "--a-steps", "30..290", "--b-steps", "320..490")
    assert pick(rows, "a", "b", name="aten::mm") == [(50 * MS, 60 * MS)]
    assert pick(rows, "name", name="fetch", kind="operation") == []


def test_a_worker_keeps_the_steps_of_its_own_rank(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    ranks = session.ranks(2, job="7")
    worker = session.process(parent=ranks[1], rank=1, job="7")
    worker.wait(30 * MS).repeat("decode", 10 * MS, 6 * SECOND).exit()
    for lag, job in zip((0, 30 * MS), ranks, strict=True):
        train(job.wait(lag), range(60)).exit()
    window = "--steps", "34", "--rank", "1"
    done = box.profctl("export", later(session), *window, "-o", "t.json")
    assert "thinned" not in done.stderr
    assert len(pick(box.trace("t.json")["traceEvents"], "ts", name="decode")) == 10


def test_a_report_has_the_operations_of_whole_steps_alone(box, night):
    assert "thinned" in str(report(box, night)["missing"])
    assert "fetch" not in str(report(box, night)["operations"])
    assert "fetch" in str(report(box, night, "--steps", "100")["operations"])


@pytest.mark.parametrize("history", [0, 60 * MINUTE])
def test_a_passing_nan_outlasts_the_detail_of_a_job_without_steps(box, history):
    session = Session(box, keep=MINUTE, history=history)
    job = session.process(rank=0)
    for turn in range(200):
        job.span("forward", 20 * MS).counter("loss", math.nan if turn in (0, 110) else turn + 1)
    job.exit()
    values = later(session).query("SELECT value FROM counters WHERE name = 'loss' ORDER BY ts")
    assert values[:2] == [(None,), (2,)]
    assert history == 0 or values[values.index((110,)) + 1] == (None,)


def test_top_says_that_thinned_spans_are_counted_by_the_minute(box, night):
    assert "by whole minutes" in box.profctl("top", night, "--steps", "20..30").stdout
    assert "by whole minutes" not in box.profctl("top", night, "--steps", "100").stdout


def test_diff_takes_no_odd_one_among_a_few_samples_for_a_change(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    job = session.process(rank=0)
    for step in range(200):
        odd = 15 * MS if step == 102 else 0
        update = 20 * MS if step >= 150 else 10 * MS
        job.train([step], forward=40 * MS + odd, backward=60 * MS - odd, optimizer=update)
    job.step_end().exit()
    later(session)
    for b_steps, changed in ("90..130", []), ("152..195", ["optimizer"]):
        rows = table(box, "diff", session, "--a-steps", "30..70", "--b-steps", b_steps)
        assert pick(rows, "name", kind="operation") == changed


def test_the_account_counts_an_unusual_step_once_and_the_detail_no_more_than_the_history(box):
    session = Session(box, keep=10 * SECOND, history=60 * MINUTE)
    job = session.process(rank=0)
    for step in range(340):
        job.train([step], **{"forward" if step < 170 else "backward": STEP})
        if step == 60:
            job.span("save_checkpoint", 5 * SECOND)
    job.step_end().exit()
    box.profctl("save", session, "-o", "copy.db")
    for source in str(session), "./copy.db":
        times = dict(box.query("SELECT part, total(dur) FROM account GROUP BY 1", source))
        expected = {"forward": 17 * SECOND, "backward": 17 * SECOND, "checkpoint": 5 * SECOND}
        assert {part: times.get(part) for part in expected} == pytest.approx(expected, rel=0.02)


def test_diff_explains_a_window_without_a_whole_step_by_its_phases(box):
    session = Session(box, keep=MINUTE, history=60 * MINUTE)
    train(train(session.process(rank=0), range(60)), range(60, 95), backward=80 * MS).exit()
    rows = table(box, "diff", later(session), "--a-steps", "36..49", "--b-steps", "70..83")
    assert pick(rows, "a", "b", kind="part")[0] == (60 * MS, 80 * MS)
