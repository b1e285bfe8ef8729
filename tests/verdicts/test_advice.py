"""What the doctor and the messages tell a user whose job has stack samples."""

import re
import shlex

import pytest
from sessions import MINUTE, MS, SECOND, pick

MAIN = "<module> /job/train.py:9"
REBUILD = "rebuild /job/io.py:2"
JOIN = "Thread.join /env/lib/python3.12/threading.py:1149"


def advised_stacks(box, finding):
    (command,) = re.findall(r"`profctl (stacks [^`]*--at [^`]*)`", finding["advice"])
    return box.profctl(*shlex.split(command)).stdout


def loop(thread, pause, usual=2 * SECOND):
    """Each step takes `usual` outside spans, and step 12 also rebuilds an index."""
    for step in range(20):
        thread.step(step).span("forward", MS).runs(usual, MAIN, "augment /job/data.py:5")
        if step == 12:
            thread.runs(pause, MAIN, REBUILD, "dump /env/lib/python3.12/pickle.py:1")
    thread.step_end()


@pytest.mark.parametrize("is_on_main_thread", [True, False])
def test_a_slow_step_outside_spans_names_the_line_that_grew(box, session, is_on_main_thread):
    job = session.process()
    job.thread().runs(MINUTE, "spin /job/log.py:3")
    loop(job if is_on_main_thread else job.thread(), 5 * SECOND)
    if not is_on_main_thread:
        job.runs(MINUTE, MAIN, JOIN, state="blocked")
    (finding,) = (each for each in session.doctor() if each["kind"] == "slow_step")
    assert finding["where"] == {
        "function": "rebuild",
        "file": "/job/io.py",
        "line": 2,
        "rank": None,
    }
    assert "5.00 s more computing in rebuild (/job/io.py:2), which calls dump" in finding["summary"]
    assert "pickle.py" in advised_stacks(box, finding)


def test_one_sample_is_no_finding(session):
    loop(session.process(), 60 * MS, usual=MS)
    assert session.doctor() == []


def test_without_samples_a_slow_step_needs_spans(session):
    job = session.process()
    for step in range(20):
        job.step(step).span("forward", 10 * MS).wait(SECOND * (step == 12))
    job.step_end()
    (finding,) = session.doctor()
    assert "put spans" in finding["advice"] and "stacks" not in finding["advice"]


@pytest.mark.parametrize("is_in_span", [False, True])
def test_a_hang_names_its_line(box, session, is_in_span):
    job = session.process().train(range(20), forward=10 * MS)
    job.thread().runs(MINUTE, "spin /job/log.py:3")
    (job.begin("forward") if is_in_span else job).runs(SECOND, MAIN)
    job.stack_is(MAIN, "read_shard /job/data.py:2", state="blocked").wait(MINUTE)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "function", "line") == [("hang", "read_shard", 2)]
    assert finding["advice"].startswith("look at read_shard (/job/data.py:2)")
    assert "read_shard" in advised_stacks(box, finding)


def test_the_line_of_a_hung_job_is_that_of_the_rank_that_never_entered(session):
    waiting, absent = session.ranks(2)
    for rank in (waiting, absent):
        for step in range(10):
            rank.step(step).span("all_reduce", 5 * MS, group="world", seq=step)
        rank.step(10)
    waiting.begin("all_reduce", group="world", seq=10).stack_is(MAIN).wait(MINUTE)
    absent.stack_is(MAIN, REBUILD).wait(MINUTE)
    (finding,) = session.doctor()
    assert "in rank 1, look at rebuild (/job/io.py:2)" in finding["advice"]


def test_a_traceback_is_printed_as_safe_lines(session):
    traceback = '  File "a.py", line 4, in f\n  File "\x1b[2J.py", line 1, in g\n'
    job = session.process().wait(MS)
    job.error("KeyError: 1", exception="KeyError", uncaught=1, traceback=traceback).exit(1)
    lines = session.text("doctor").splitlines()
    first = lines.index("     traceback:") + 1
    assert [line.strip() for line in lines[first : first + 3]] == [
        'File "a.py", line 4, in f',
        r'File "\x1b[2J.py", line 1, in g',
        "distinct_errors: 1",
    ]
    assert pick(session.doctor(), "traceback") == [traceback]


def test_lost_samples_do_not_read_as_a_hole(box, session):
    session.process().lose("missed_sample", 18, 18 * SECOND).wait(SECOND)
    assert "18 stack samples within 18.0 s" in box.profctl("show", session).stderr


@pytest.mark.parametrize(("name", "right"), [("x.svg", "x.folded"), ("x.prof", "x.pprof")])
def test_a_profiles_name_leads_to_a_profile(box, session, name, right):
    session.process().runs(SECOND, MAIN)
    assert f"use -o {right}" in box.profctl("export", session, "-o", name, status=2).stderr


def test_each_package_is_shown_once(session):
    session.process().wait(MS)
    session.process().wait(MS)
    session.change(
        "UPDATE processes SET properties = json_object('packages',"
        " iif(pid = 100, 'numpy==2.4', 'numpy==2.4 triton==3.9'))"
    )
    assert pick(session.rows("show"), "versions") == ["packages numpy==2.4 triton==3.9"]
