"""Stuck spans and stalled jobs, on which `doctor` and `top` must agree."""

from signal import SIGINT, SIGKILL, SIGTERM

import pytest
from sessions import EPOCH, MINUTE, MS, SECOND, pick, shown_names


def hangs(session, *words):
    return [finding for finding in session.doctor(*words) if finding["kind"] == "hang"]


def states(session, *words):
    return pick(session.rows("top", *words), "state")


def stuck_spans(session, seconds):
    """Of a session with one process, that long after its start."""
    window = ("--to", f"+{seconds}s")
    spans = pick(hangs(session, *window), "span")
    assert states(session, *window) == ["stuck" if spans else "running"]
    return spans


# ---- Stuck spans ----


def training(session, warm_up=10 * MS):
    """Twenty steps, each one `iteration`, and one more that has begun. The session has a minute."""
    job = session.process()
    job.thread().wait(MINUTE + warm_up)
    return job.train([0], iteration=warm_up).train(range(1, 20), iteration=10 * MS).step(20)


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_new_name_in_a_step_is_given_time_and_is_then_stuck(session, is_nested):
    job = training(session)
    (job.begin("iteration") if is_nested else job).begin("save_checkpoint")
    assert stuck_spans(session, 20) == ["save_checkpoint"]
    (finding,) = hangs(session)
    assert finding["evidence"]["innermost_span"] == "save_checkpoint"
    assert "'save_checkpoint'" in finding["summary"]
    assert is_nested or stuck_spans(session, 3) == []


def test_a_known_name_is_held_to_its_usual_time(session):
    job = session.process()
    for step in range(10):
        job.step(step).begin("train").begin("wait for batch")
        job.wait(2 * MS).end().end() if step < 9 else job.wait(2 * SECOND)
    found = pick(hangs(session), "span", "open_dur", "usual_dur")
    assert found == [("wait for batch", 2 * SECOND, 2 * MS)]


def test_a_frame_around_the_steps_is_not_stuck(session):
    job = session.process().begin("main").wait(MS).train(range(20), iteration=10 * MS).step_end()
    job.wait(MINUTE).end().exit()
    assert stuck_spans(session, 50) == []


def test_a_span_in_which_others_end_is_stuck_only_once_they_stop(session):
    job = training(session).begin("iteration").begin("evaluate")
    job.repeat("eval_batch", 50 * MS, 20 * SECOND, gap=50 * MS)
    assert stuck_spans(session, 3.58) == stuck_spans(session, 19.98) == []
    assert stuck_spans(session, 40) == ["evaluate"]


def test_a_new_span_in_the_background_of_a_working_process_is_not_stuck(session):
    job = training(session)
    job.thread().begin("upload")
    job.repeat("eval_batch", 50 * MS, 20 * SECOND, gap=50 * MS)
    assert stuck_spans(session, 15.08) == []


def test_a_slow_warm_up_hides_no_hang(session):
    training(session, warm_up=30 * SECOND).begin("iteration")
    assert stuck_spans(session, 40) == ["iteration"]


def test_a_slow_first_span_hides_no_hang_without_steps(session):
    job = session.process().span("iteration", 30 * SECOND).repeat("iteration", 5 * MS, 31 * SECOND)
    job.span("iteration", MINUTE)
    assert stuck_spans(session, 40) == ["iteration"]


def test_a_rare_span_may_take_as_long_as_it_did_in_warm_up(session):
    job = session.process().train([0], save_checkpoint=20 * SECOND)
    job.train(range(1, 20), iteration=10 * MS).step(20).begin("save_checkpoint").wait(MINUTE)
    assert stuck_spans(session, 50) == []
    assert stuck_spans(session, 70) == ["save_checkpoint"]


def test_a_wait_that_timed_out_and_ended_the_job_is_a_hang(session):
    job = session.process().train(range(9), barrier=2 * MS).step(9)
    job.begin("barrier").wait(4 * SECOND).raises("TimeoutError", "").wait(MS).exit(1)
    found = pick(session.doctor(), "kind", "span", "fatal")
    assert found == [("hang", "barrier", True), ("error", "barrier", True)]


def test_a_forked_worker_that_was_slow_once_and_went_on_is_no_hang(session):
    job = session.process()
    worker = session.process(parent=job)
    for item in range(20):
        worker.span("decode", 2 * SECOND if item == 15 else 2 * MS)
    job.wait_until(worker.exit().now + MS).exit()
    assert session.doctor() == []


def test_a_last_checkpoint_that_ended_is_no_hang(session):
    job = session.process().train(range(10), work=2 * MS)
    job.span("save_checkpoint", 6 * SECOND).wait(MS).exit()
    assert session.doctor() == []


# ---- Stalls ----


def train(thread, first=0, end=30):
    return thread.train(range(first, end), forward=10 * MS)


def between_steps(job):
    for step in range(30):
        train(job, step, step + 1).step_end()


SICK = {
    "in a step": train,
    "between steps": between_steps,
    "in a frame": lambda job: train(train(job).begin("epoch"), 30, 60),
    "heartbeat": lambda job: (job.thread().repeat("report", 20 * MS, 10 * SECOND), train(job)),
    "collects garbage": lambda job: train(job).repeat(
        "collect", MS, 10 * SECOND, gap=500 * MS, category="gc"
    ),
    "frozen": lambda job: train(job).freeze(),
}
WELL = {
    "evaluates": lambda job: train(job).repeat("evaluate", 2 * MS, 10 * SECOND, gap=100 * MS),
    "evaluates on a thread": lambda job: train(job).thread().repeat("test", 20 * MS, 10 * SECOND),
    "trains on a thread": lambda job: train(job.thread()).repeat("test", 20 * MS, 10 * SECOND),
    "runs kernels": lambda job: [train(job), *(job.wait(SECOND).kernel("k", MS) for _ in range(9))],
    "server": lambda job: job.span("request"),
    "idle worker": lambda job: job.begin("wait for work"),
}


def stalls(session):
    """A job for each case, ten seconds after they began."""
    jobs = {case: session.process(job=case) for case in SICK | WELL}
    for case, story in (SICK | WELL).items():
        story(jobs[case])
        jobs[case].wait_until(10 * SECOND)
    return jobs


def test_a_stall_is_found_wherever_it_is(session):
    jobs = stalls(session)
    train(session.process(job="finishes")).wait(9 * SECOND).exit()
    cases = {job.pid: case for case, job in jobs.items()}
    found = {cases[each["evidence"]["pid"]]: each for each in hangs(session)}
    assert found.keys() == SICK.keys() and all(pick(found.values(), "fatal"))
    plain, framed, frozen = found["in a step"], found["in a frame"], found["frozen"]
    assert "since step 29" in plain["summary"] and "is in no span" in plain["summary"]
    assert pick([plain], "open_dur", "usual_dur") == [(9710 * MS, 10 * MS)]
    assert pick([framed], "step", "span") == [(59, "epoch")]
    assert "is frozen" in frozen["summary"] and "SIGSTOP" in frozen["advice"]

    expected = dict.fromkeys(WELL, "running") | dict.fromkeys(SICK, "stuck")
    expected |= {"frozen": "silent", "finishes": "ended"}
    assert dict(pick(session.rows("top"), "job", "state")) == expected
    assert "stuck 9.71 s in no span" in session.text("top")


def test_a_stall_is_found_after_the_job_is_killed(session):
    jobs = stalls(session)
    for case, job in jobs.items():
        job.kill({"in a step": SIGTERM, "in a frame": SIGINT}.get(case, SIGKILL))
    assert set(pick(hangs(session), "pid")) == {jobs[case].pid for case in SICK}
    (finding,) = session.doctor("--job", "in a step")
    assert f"signal {SIGTERM:d}" in finding["evidence"]["followers"][0]["summary"]


def test_a_pause_that_the_job_has_come_through_before_is_given_twice_the_time(session):
    job = train(session.process(), 0, 10).wait_until(4600 * MS)
    train(job, 10, 21).wait(MINUTE)
    assert hangs(session, "--to", "+13.7s") == []
    assert pick(hangs(session, "--to", "+13.8s"), "step") == [20]


def test_time_that_was_not_recorded_is_no_stall(session):
    train(session.process()).lose("ring_full", 5, 10 * SECOND)
    other = train(session.process())
    assert pick(hangs(session), "pid") == [other.pid]
    session.change("UPDATE losses SET reason = 'outline_only'")
    assert pick(hangs(session), "pid") == [other.pid]
    session.change("UPDATE losses SET process_id = NULL, pid = NULL")
    assert hangs(session) == []


def fire_stall_trigger(session, job):
    fired = f"('trigger', 'stall'), ('trigger_pid', {job.pid}), ('trigger_ts', {EPOCH + job.now})"
    session.change(f"INSERT INTO meta VALUES {fired}")


def test_the_session_that_a_stall_triggered_shows_it_however_soon_that_fires(session):
    job = train(session.process()).wait(SECOND)
    assert (hangs(session), states(session)) == ([], ["running"])
    fire_stall_trigger(session, job)
    assert (pick(hangs(session), "fatal"), states(session)) == ([True], ["stuck"])


# ---- Ranks ----


def test_ranks_that_wait_for_one_that_evaluates_are_stuck_only_once_that_stops(session):
    evaluator, waiter, _ = (rank.train(range(10), barrier=10 * MS) for rank in session.ranks(3))
    evaluator.repeat("evaluate", MS, 8 * SECOND, gap=50 * MS)
    waiter.begin("barrier").wait(20 * SECOND)
    assert (hangs(session, "--to", "+8s"), states(session, "--to", "+8s")) == ([], ["running"] * 3)
    (finding,) = hangs(session)
    assert finding["evidence"]["pid"] == waiter.pid
    assert "ranks 0 and 2 never entered" in finding["summary"]


def lose_a_rank(session, style):
    """Ranks 0 and 1 wait in their tenth collective. Gives all three, as they were then."""
    ranks = session.ranks(3)
    for rank in ranks:
        rank.begin("main").wait(MS)
        for step in range(10):
            (rank if style == "stepless" else rank.step(step)).span("forward", 5 * MS)
            if step < 9 or rank is not ranks[2]:
                identity = {} if style == "bare" else {"group": "world", "seq": step}
                rank.begin("all_reduce" if style == "bare" else "exchange", **identity)
            if step < 9:
                rank.wait(MS).end()
    ranks[0].wait(10 * SECOND)
    return ranks


@pytest.mark.parametrize("is_killed", [False, True])
@pytest.mark.parametrize("style", ["numbered", "bare", "stepless"])
def test_a_hang_names_the_rank_that_never_entered(box, session, style, is_killed):
    ranks = lose_a_rank(session, style)
    ranks.pop().end().exit() if style == "stepless" else ranks[2].begin("write log")
    for rank in ranks * is_killed:
        rank.wait_until(ranks[0].now).kill(SIGKILL)
    (finding,) = hangs(session)
    assert pick([finding], "fatal", "missing_rank") == [(True, 2)]
    places = finding["evidence"]["ranks"]
    assert pick(places, "ranks", "state") == [("2", "never entered"), ("0 1", "entered")]
    assert ("has ended" if style == "stepless" else "is in 'write log'") in finding["summary"]
    assert places[1]["span"] in shown_names(box, finding)
    assert style == "stepless" or hangs(session, "--steps", "2..6") == []


def test_a_death_takes_in_the_hang_that_it_caused(session):
    lose_a_rank(session, "numbered")[2].begin("backward").wait(100 * MS).kill(SIGKILL)
    (death,) = session.doctor()
    assert pick([death], "kind", "rank") == [("error", 2)]
    (hang,) = death["evidence"]["followers"]
    assert hang["kind"] == "hang" and "rank 2 never entered" in hang["summary"]


@pytest.mark.parametrize(
    ("is_recorded", "words"),
    [
        (True, "rank 1 did not arrive, and is in 'load data'"),
        (False, "ranks 1 and 2 did not arrive, or ran on another host"),
    ],
)
def test_a_rendezvous_names_the_ranks_that_did_not_arrive(session, is_recorded, words):
    first = session.process(rank=0, world_size=3).begin("init_process_group").wait(4 * SECOND)
    first.raises("TimeoutError", "timed out waiting for the other ranks").wait(MS).exit(1)
    if is_recorded:
        session.process(rank=1, world_size=3).begin("load data")
    assert hangs(session, "--to", "+3s") == []
    finding = session.doctor()[0]
    assert pick([finding], "kind", "fatal", "missing_rank") == [("hang", True, 1)]
    assert words in finding["summary"]


@pytest.mark.parametrize(
    ("place", "words"),
    [("init_process_group", "rank 1 did not arrive"), ("load data", "rank 0 has begun no step")],
)
def test_a_rank_that_fired_a_stall_before_any_step_is_a_hang(session, place, words):
    job = session.process(rank=0, world_size=2).begin(place).wait(2 * SECOND)
    assert hangs(session) == []
    fire_stall_trigger(session, job)
    (finding,) = hangs(session)
    assert finding["fatal"] and words in finding["summary"]
