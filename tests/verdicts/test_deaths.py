"""Errors and deaths: which ends are failures, where they came, and which was the cause."""

from signal import SIGKILL, SIGPIPE, SIGTERM

import pytest
from sessions import MINUTE, MS, SECOND, US, pick


def test_a_kill_is_a_death_with_its_open_spans_and_a_workers_exit_is_not(session):
    job = session.process().wait(MS)
    for worker in (session.process(parent=job).kill(SIGKILL), session.process(parent=job).exit()):
        worker.step(7).begin("epoch").begin("backward").wait(MS)
    (finding,) = session.doctor()
    figures = pick([finding], "kind", "fatal", "pid", "exit_signal", "span", "step")
    assert figures == [("error", True, 101, SIGKILL, "backward", 7)]
    assert pick(finding["evidence"]["open_spans"], "name") == ["backward", "epoch"]
    assert session.doctor("--to", "+1500us") == []


def test_a_death_after_an_error_is_one_finding(session):
    session.process().step(7).error("check failed\n\x1b[2J").wait(MS).kill(SIGKILL)
    (finding,) = session.doctor()
    assert finding["fatal"]
    assert "signal 9" in finding["summary"] and "'check failed…'" in finding["summary"]
    assert "\x1b" not in session.text("doctor")


def test_a_signal_in_mid_step_is_a_death_also_where_the_kernel_does_not_tell_it(session):
    dead = session.process().step(30).wait(MS).kill()
    session.process().step(30).wait(MS).step_end().wait(MS).kill()
    assert session.query("SELECT pid, step FROM deaths") == [(dead.pid, 30)]
    (finding,) = session.doctor()
    assert finding["fatal"] and "in step 30" in finding["summary"]


def test_a_closed_pipe_is_no_death(session):
    session.process().step(30).begin("print").wait(MS).kill(SIGPIPE)
    assert session.query("SELECT * FROM deaths") == session.doctor() == []
    assert pick(session.rows("top"), "state") == ["ended"]


@pytest.mark.parametrize(
    ("victim_raises", "culprits_signal"), [(True, None), (True, SIGTERM), (False, None)]
)
def test_the_rank_that_left_comes_first_though_it_is_the_last_to_end(
    session, victim_raises, culprits_signal
):
    victim, culprit = session.ranks(2)
    for rank, collectives in ((victim, 6), (culprit, 5)):
        for seq in range(collectives):
            rank.step(seq).span("exchange", MS, group="0", seq=seq)
    if victim_raises:
        victim.raises("RuntimeError", "Connection closed by peer")
    victim.wait(MS).exit(1)
    culprit.wait(100 * MS)
    culprit.kill(culprits_signal) if culprits_signal else culprit.exit(1)
    assert pick(session.doctor(), "rank", fatal=True)[0] == 1


def test_jobs_are_kept_apart_and_the_latest_to_fail_comes_first(session):
    flood = session.process().begin("flood").wait(3 * SECOND).kill(SIGKILL)
    earlier = session.process().step(1).wait(SECOND).exit(1)
    later = session.process().step(2).wait(2 * SECOND).exit(1)
    assert pick(session.doctor(), "pid") == [later.pid, earlier.pid, flood.pid]


def test_a_worker_that_the_job_outlived_is_not_taken_for_the_cause(session):
    job = session.process()
    session.process(parent=job).begin("worker").wait(MS).exit(2)
    job.wait(2 * MS).train(range(9), work=MS).exit(1)
    assert pick(session.doctor(), "exit_status") == [1, 2]


@pytest.mark.parametrize("flows_back", [True, False])
def test_an_error_in_a_wait_names_the_work_waited_for(session, flows_back):
    job = session.process().begin("epoch").begin("push").point("FLOW_OUT", identity=1)
    job.wait(MS).end().begin("wait_to_read").wait(MS)
    worker = job.thread().begin("convolution").point("FLOW_IN", identity=1).wait(MS)
    job.wait(3 * MS)
    if flows_back:
        worker.point("FLOW_OUT", identity=2)
        job.point("FLOW_IN", identity=2)
    worker.wait(MS).end()
    for number in range(3):
        job.wait(MS).error(f"bad shape {number}")
    job.wait(MS).end().end().exit()
    (finding,) = session.doctor()
    figures = pick([finding], "message", "count", "span", "fatal")
    assert figures == [("bad shape 0", 3, "wait_to_read", False)]
    lists = ("open_spans", "waited_for", "started_by")
    names = [pick(finding["evidence"][key], "name") for key in lists]
    assert names == [["wait_to_read", "epoch"], ["convolution"], ["push"]]
    assert "waited for 'convolution'" in finding["summary"]
    assert session.doctor("--to", "+5500us") == []


def test_an_error_in_a_wait_for_the_gpu_names_the_kernel(session):
    job = session.process().begin("aten::index").kernel("index_kernel", 20 * US).wait(10 * US).end()
    job.begin("aten::item").wait(30 * US).error("device-side assert").wait(US).end().exit()
    (work,) = pick(session.doctor(), "gpu_work")
    assert pick(work, "name", "launched_in") == [("index_kernel", "aten::index")]


def test_no_findings_is_said_only_of_what_was_looked_at(session):
    session.process(start=MINUTE).span("a", MS).exit()
    assert session.text("doctor", "--to", "+1s").startswith("Nothing to examine")
    assert "Not checked, as there are no steps" in session.text("doctor")
