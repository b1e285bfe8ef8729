"""The account of a job's wall time."""

import re

import pytest
from loops import ASLEEP, BACKWARD, FORWARD, LIBRARY, LOADER, TORCH, TORCH_SAVE, line, spend, train
from sessions import MINUTE, MS, SECOND, Session, moment

LIGHTNING = f"{LIBRARY}/site-packages/pytorch_lightning"
CLOSURE = (
    f"Trainer.fit {LIGHTNING}/trainer/trainer.py:1",
    f"Optimizer.profile_hook_step.<locals>.wrapper {TORCH}/optim/optimizer.py:1",
)


def query(session, sql, *window):
    return [tuple(row.values()) for row in session.rows("query", sql, *window)]


def shares(session, *window):
    sql = "SELECT ifnull(iif(part = 'user_code', function, part), ''), round(percent) FROM account"
    return {part: share for part, share in query(session, sql, *window) if share}


@pytest.mark.parametrize(
    ("frames", "part"),
    [
        (CLOSURE, "optimizer"),
        ((*CLOSURE, "Lit.training_step /job/a.py:1"), "Lit.training_step"),
        ((*CLOSURE, "Lit.training_step /job/a.py:1", *FORWARD), "forward"),
        ((*CLOSURE, *BACKWARD), "backward"),
        ((*CLOSURE, "Muon.step /job/a.py:1", "orthogonalize /job/a.py:2"), "optimizer"),
        ((f"run {LIGHTNING}/loops/evaluation_loop.py:1", *LOADER), "evaluation"),
        (("validate /job/a.py:1", *TORCH_SAVE), "checkpoint"),
        ((*FORWARD, "checkpoint /job/a.py:1", "log_softmax /job/a.py:2"), "forward"),
        ((*FORWARD, f"_compile {TORCH}/_dynamo/convert_frame.py:1"), "compilation"),
        ((f"wrapper {TORCH}/distributed/c10d_logger.py:1",), "communication"),
        (("log_prob /job/a.py:1",), "log_prob"),
        (("upload_metrics /job/a.py:1",), "logging"),
        (("helper /job/a.py:1", "lines* /job/a.py:2"), "lines"),
    ],
)
def test_the_part_of_a_stack(session, frames, part):
    job = session.process().step(0).stack_is(*line(21), *BACKWARD).wait(SECOND)
    spend(job, 9 * SECOND, *frames)
    assert shares(session)[part] >= 90


def test_a_loop_is_not_taken_for_what_its_name_says(session):
    loop = "<module> /job/a.py:9", "evaluate /job/a.py:1"
    session.process().step(0).runs(SECOND, *loop, *BACKWARD).runs(SECOND, *loop, *FORWARD)
    assert shares(session) == {"backward": 50, "forward": 50}


@pytest.mark.parametrize("keep", [0, MINUTE])
@pytest.mark.parametrize("window", [(), ("--from", moment(1210 * MS), "--to", moment(4321 * MS))])
def test_it_sums_to_the_wall_time(box, keep, window):
    session = Session(box, keep=keep)
    job = session.process()
    train(job, lambda step: spend(job, 38 * MS, "nap /job/a.py:1", **ASLEEP))
    job.stack_is(state="not_sampled").wait(3 * MINUTE if keep else SECOND).exit()
    whole = 3111 * MS if window else job.now
    sql = "SELECT sum(dur), round(sum(percent), 6) FROM account"
    assert query(session, sql, *window) == [(pytest.approx(whole, abs=1), 100)]
    printed = re.findall(r"^ *(\d+\.\d)% ", session.text("doctor", *window), re.M)
    assert round(sum(map(float, printed)), 1) == 100
    if not keep:
        assert shares(session, *window)["nap"] == pytest.approx(76 if window else 51, abs=8)


def test_spans_give_it_where_there_are_no_samples(session):
    job = session.process().wait(200 * MS).begin("main")
    for step in range(10):
        job.span("load batch", 10 * MS).step(step).span("aten::mm", 5 * MS, category="cpu_op")
        job.begin("backward").span("kernel", 20 * MS).span("all_reduce", 10 * MS).end()
        job.span("solve", 35 * MS).step_end()
    job.end().exit()
    assert shares(session) == {
        "solve": 35,
        "start_up": 21,
        "backward": 20,
        "communication": 10,
        "input": 9,
        "main": 5,
    }


def test_only_ranks_that_train_together_are_averaged(session):
    jobs = [*session.ranks(2, job="a"), *session.ranks(2, job="a", start=MINUTE)]
    for job in [*jobs, session.process(job="a"), session.process(), session.process()]:
        session.process(job).wait(MS).exit()
        job.train(range(3), solve=SECOND).exit()
    ranks = session.query("SELECT ranks, sum(percent) FROM account GROUP BY launch")
    assert ranks == [(2, 100)] * 2 + [(1, 100)] * 3
    assert "2 more jobs are in the view" in session.text("doctor")


def test_a_functions_name_stays_text(session):
    session.process().step(0).runs(SECOND, "\x1b[2J /job/\x1b.py:1")
    assert "\x1b" not in session.text("doctor")
