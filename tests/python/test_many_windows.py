"""What lies outside a window says the same of it, whether the ranks are in one session or many."""

import json

import pytest

SECOND = 1_000_000
HOSTS = "./hosts"


def import_job(box, last_backward=80):
    """Two ranks with 300 steps of 120 s. Step 250 saves for 900 s more, and the last has so many
    spans that it shares no chunk with an earlier one."""
    (box.folder / HOSTS).mkdir()
    for rank in range(2):
        events, now = [], 1000
        for step in range(300):
            parts = [("forward", 40), ("backward", 80)]
            if step == 299:
                parts = [("shard", 1 / 256)] * 10_240 + [("backward", last_backward)]
            parts += [("save", 900)] * (step == 250)
            events.append((f"ProfilerStep#{step}", now, sum(dur for _, dur in parts)))
            for name, dur in parts:
                events.append((name, now, dur))
                now += dur
        common = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1}
        spans = [
            common | {"name": name, "ts": ts * SECOND, "dur": dur * SECOND}
            for name, ts, dur in events
        ]
        trace = {"distributedInfo": {"rank": rank}, "traceEvents": spans}
        (box.folder / f"{rank}.json").write_text(json.dumps(trace))
        box.profctl("import", f"{rank}.json", "-o", f"{HOSTS}/{rank}.db")
    box.profctl("import", "0.json", "1.json", "-o", "job.db")


def answer(box, *words):
    return json.loads(box.profctl(*words, "--format", "json").stdout)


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
    found = answer(box, "doctor", sessions, "--last", "30s")
    (evidence,) = [each["evidence"] for each in found if each["kind"] == "hang"]
    assert (evidence["span"], evidence["usual_dur"]) == ("backward", 80 * 10**9)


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
