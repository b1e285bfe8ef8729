"""What lies outside a window says the same of it, whether the ranks are in one session or many."""

import json
import sqlite3
from contextlib import closing

import pytest

SECOND = 1_000_000
HOSTS = "./hosts"


def span(name, ts, dur, **args):
    common = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1}
    return common | {"name": name, "ts": ts * SECOND, "dur": dur * SECOND, "args": args}


def import_ranks(box, *ranks):
    """Each rank's events go into a session of their own in HOSTS, and all into job.db."""
    (box.folder / HOSTS).mkdir()
    for rank, events in enumerate(ranks):
        trace = {"distributedInfo": {"rank": rank, "world_size": len(ranks)}, "traceEvents": events}
        (box.folder / f"{rank}.json").write_text(json.dumps(trace))
        box.profctl("import", f"{rank}.json", "-o", f"{HOSTS}/{rank}.db")
    box.profctl("import", *(f"{rank}.json" for rank in range(len(ranks))), "-o", "job.db")


def import_job(box, last_backward=80):
    """Two ranks with 300 steps of 120 s. Step 250 saves for 900 s more, and the last has so many
    spans that it shares no chunk with an earlier one."""
    events, now = [], 1000
    for step in range(300):
        parts = [("forward", 40), ("backward", 80)]
        if step == 299:
            parts = [("shard", 1 / 256)] * 10_240 + [("backward", last_backward)]
        parts += [("save", 900)] * (step == 250)
        events.append(span(f"ProfilerStep#{step}", now, sum(dur for _, dur in parts)))
        for name, dur in parts:
            events.append(span(name, now, dur))
            now += dur
    import_ranks(box, events, events)


def answer(box, *words):
    return json.loads(box.profctl(*words, "--format", "json").stdout)


def hang_at_the_end(box, sessions, last="30s"):
    found = answer(box, "doctor", sessions, "--last", last)
    (evidence,) = [each["evidence"] for each in found if each["kind"] == "hang"]
    return evidence


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_warm_up_is_the_first_steps_of_the_recording(box, sessions):
    import_job(box)
    sql = "SELECT DISTINCT step FROM step_times WHERE warmup ORDER BY 1"
    for steps, warm_up in (("15..25", [15, 16, 17, 18, 19]), ("200..280", [])):
        rows = answer(box, "query", sessions, "--steps", steps, sql)
        assert [row["step"] for row in rows] == warm_up


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_one_slow_step_is_judged_by_those_around_it(box, sessions):
    import_job(box)
    found = answer(box, "doctor", sessions, "--steps", "250..250")
    (evidence,) = [each["evidence"] for each in found if each["kind"] == "slow_step"]
    assert (evidence["step"], evidence["typical_dur"]) == (250, 120 * 10**9)
    assert [(row["span"], row["more_dur"]) for row in evidence["grown"]] == [("save", 900 * 10**9)]
    box.profctl("report", sessions, "--steps", "250..250", "-o", "report.html")
    assert "step 250 of rank" in (box.folder / "report.html").read_text()


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_a_hang_is_judged_by_the_spans_before_the_window(box, sessions):
    import_job(box, last_backward=3600)
    evidence = hang_at_the_end(box, sessions)
    assert (evidence["span"], evidence["usual_dur"]) == ("backward", 80 * 10**9)


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_a_hang_names_the_rank_that_ended_long_before_the_window(box, sessions):
    past = []
    for step in range(300):
        past.append(span(f"ProfilerStep#{step}", 1000 + step, 1))
        past.append(span("all_reduce", 1000.5 + step, 0.5, group="dp", seq=step))

    def entering_for(dur):
        last = span("all_reduce", 1300.5, dur, group="dp", seq=300)
        return [*past, span("ProfilerStep#300", 1300, 0.5 + dur), last]

    absent = [*past, span("ProfilerStep#300", 1300, 0.5)]
    import_ranks(box, entering_for(600), entering_for(0.25), absent)
    evidence = hang_at_the_end(box, sessions)
    assert (evidence["missing_rank"], evidence["missing_ranks"]) == (2, 1)


def async_span(name, ts, dur, **args):
    common = {"cat": "work", "name": name, "pid": 1, "tid": 1, "id": int(ts * SECOND)}
    begin = common | {"ph": "b", "ts": ts * SECOND, "args": args}
    return [begin, common | {"ph": "e", "ts": (ts + dur) * SECOND}]


def collectives_until(last_dur, is_async=False):
    """Fifty of 250 ms, and one more at 1030 s unless `last_dur` is None."""

    def made(*fields, **args):
        return async_span(*fields, **args) if is_async else [span(*fields, **args)]

    events = []
    for seq in range(50):
        events += made("all_reduce", 1000 + seq / 2, 0.25, group="dp", seq=seq)
    for shard in range(20_000):  # so that the last shares no chunk with its namesakes
        events += made("shard", 1025 + shard / 4096, 1 / 8192)
    return events + (made("all_reduce", 1030, last_dur, group="dp", seq=50) if last_dur else [])


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("age", [40, 600])
def test_a_hang_without_steps_is_judged_by_the_spans_before_it(box, sessions, is_async, age):
    events = collectives_until(age, is_async)
    import_ranks(box, events, events)
    evidence = hang_at_the_end(box, sessions)
    assert (evidence["span"], evidence["usual_dur"]) == ("all_reduce", 250 * 10**6)


def assert_rank_2_is_blamed(box, sessions, last="30s"):
    evidence = hang_at_the_end(box, sessions, last)
    assert (evidence["missing_rank"], evidence["missing_ranks"]) == (2, 1)
    assert evidence["usual_dur"] == 250 * 10**6


def import_hang(box, more_of_rank_0):
    """Rank 0 waits until 1630 s, rank 1 has entered, and rank 2 has not."""
    ranks = [collectives_until(dur, is_async=True) for dur in (600, 0.25, None)]
    import_ranks(box, ranks[0] + more_of_rank_0, *ranks[1:])


def change(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_a_hang_that_timed_out_before_the_window_has_its_past(box, sessions):
    import_hang(box, [span("teardown", 1639, 1)])
    for path in ("job.db", f"{HOSTS}/0.db"):
        dying = "UPDATE processes SET end_reason = 'abrupt', end_ts = last_ts WHERE rank = 0"
        change(box.folder / path, dying)
    assert_rank_2_is_blamed(box, sessions, last="5s")


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
@pytest.mark.parametrize("job", ["NULL", "'77'"])
@pytest.mark.parametrize("own_steps", [[], [span("ProfilerStep#0", 1030, 600)]])
def test_another_process_s_steps_do_not_cut_a_hang_s_past_short(box, sessions, job, own_steps):
    steps = [span(f"ProfilerStep#{step}", 990 + step / 2, 0.5) for step in range(1280)]
    import_hang(box, own_steps + [step | {"pid": 2, "tid": 2} for step in steps])
    for path in (box.folder / "job.db", *(box.folder / HOSTS).glob("*.db")):
        change(path, f"UPDATE processes SET job = {job}")
    assert_rank_2_is_blamed(box, sessions)


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
def test_a_hang_in_the_first_step_has_the_past_before_that(box, sessions):
    import_hang(box, [span("ProfilerStep#0", 1030, 600)])
    assert_rank_2_is_blamed(box, sessions)


@pytest.mark.parametrize("sessions", ["job.db", HOSTS])
@pytest.mark.parametrize(("words", "first"), [([], 260), (["--warmup", 265], 265)])
def test_a_diff_counts_warm_up_from_the_first_step(box, sessions, words, first):
    import_job(box)
    windows = ("--a-steps", "260..279", "--b-steps", "280..299")
    assert f"steps {first}..279" in box.profctl("diff", sessions, *windows, *words).stdout


DIES_IN_STEP_500 = """
    import os, profd, signal
    for step in range(501):
        profd.step(step)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_death_after_the_window_has_its_step(box):
    box.record(DIES_IN_STEP_500, session="a", status=None)
    box.record("import profd; profd.instant('alive')", session="b")
    for sessions in (["a"], ["a", "b"]):
        rows = answer(box, "query", *sessions, "--steps", "1..2", "SELECT step FROM deaths")
        assert rows == [{"step": 500}]


def test_a_saved_part_of_an_import_is_imported_too(box):
    import_ranks(box, [span("work", 1000, 1)], [span("work", 1100, 1)])
    box.profctl("save", f"{HOSTS}/0.db", "-o", "part.db")
    both = ("part.db", f"{HOSTS}/1.db")
    assert answer(box, "query", *both, "SELECT key FROM meta WHERE key = 'imported'")


def test_the_time_that_a_saved_part_of_an_import_leaves_out_is_missing(box):
    events = [span("work", 1000 + second, 1) for second in range(100)]
    import_ranks(box, events, [*events, span("work", 990, 1), span("work", 1110, 1)])
    sql = "SELECT reason, dur / 1000000000 AS seconds FROM losses ORDER BY ts"
    assert answer(box, "query", HOSTS, sql) == []
    box.profctl("save", f"{HOSTS}/0.db", "--from", "+5s", "--to", "+10s", "-o", "part.db")
    assert answer(box, "query", "part.db", f"{HOSTS}/1.db", sql) == [
        {"reason": "not_recorded", "seconds": 5},
        {"reason": "not_recorded", "seconds": 90},
    ]
