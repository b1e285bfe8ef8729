"""Why a job hangs: the wait, the worker or the rank behind it, and the user's line."""

import os
import socket
from signal import SIGABRT, SIGKILL, SIGTERM

import pytest
from sessions import EPOCH, MINUTE, MS, SECOND, Session, pick, table

PYTHON = "/env/lib/python3.12"
TORCH = f"{PYTHON}/site-packages/torch"
MAIN = "<module> /job/train.py:9"
STUCK = "fetch /job/io.py:4"
GET = f"Queue.get {PYTHON}/queue.py:171", f"Condition.wait {PYTHON}/threading.py:355"
THREAD = f"Thread.run {PYTHON}/threading.py:1010"
LOADER = f"_MultiProcessingDataLoaderIter._try_get_data {TORCH}/utils/data/dataloader.py:1"
WORKER = f"_worker_loop {TORCH}/utils/data/_utils/worker.py:3"
C10D = f"{TORCH}/distributed/distributed_c10d.py"
HUNG = 12 * SECOND


def blocks(thread, call, *frames):
    return thread.stack_is(*frames, state="blocked", call=call)


def trains(job, steps=20):
    return job.stack_is(MAIN).train(range(steps), forward=50 * MS)


def verdict(session, *words):
    """The only finding that is fatal or a hang, as its cause, function, line and rank."""
    found = [each for each in session.doctor(*words) if each["fatal"] or each["kind"] == "hang"]
    if not found:
        return None
    (finding,) = found
    assert finding["kind"] == "hang"
    where = finding["where"]
    return finding["cause"], where["function"], where["line"], where["rank"]


def summary(session):
    return session.doctor()[0]["summary"]


# ---- One process ----

WAITS = {
    "lock": ("futex",),
    "queue": ("futex", *GET),
    "socket": ("read", f"SSLSocket.read {PYTHON}/ssl.py:1"),
    "file": ("flock",),
    "sleep": ("clock_nanosleep",),
    "child_process": ("poll", f"run {PYTHON}/subprocess.py:5", f"select {PYTHON}/selectors.py:1"),
}


def test_each_wait_is_named_with_its_line_and_the_stop_is_no_finding(session):
    for cause, (call, *frames) in WAITS.items():
        blocks(trains(session.process(job=cause)), call, MAIN, STUCK, *frames)
    trains(session.process()).stack_is(MAIN, STUCK, holds_gil=True)
    for job in session.processes:
        job.wait(HUNG).kill(SIGTERM)
    found = session.doctor()
    assert sorted(pick(found, "cause")) == sorted([*WAITS, "busy_loop"])
    assert set(pick(found, "kind", "function", "line")) == {("hang", "fetch", 4)}
    assert all("at fetch (io.py:4)" in each["summary"] for each in found)
    assert not any("network" in each["advice"] for each in found)


def test_a_wait_is_no_hang_while_it_is_young_or_once_it_has_ended(session):
    job = blocks(trains(session.process()), "futex", MAIN, STUCK).wait(7 * SECOND)
    job.stack_is(MAIN).train(range(20, 30), forward=50 * MS).exit()
    assert verdict(session) is verdict(session, "--to", "+7.9s") is None


def test_work_that_records_nothing_is_no_hang(session):
    job = trains(session.process())
    for line in range(300):
        job.stack_is(MAIN, f"score /job/bleu.py:{line % 40 + 1}", holds_gil=True).wait(50 * MS)
    assert verdict(session) is None


SAVE = f"save {TORCH}/serialization.py:9"
COMPILE = f"build {TORCH}/_inductor/cpp_builder.py:9", f"run {PYTHON}/subprocess.py:5"
LONG_PHASES = {
    "scores": ("", "evaluate /job/eval.py:3", STUCK),
    "syncs": ("fsync", STUCK, SAVE),
    "compiles": ("wait4", STUCK, *COMPILE),
    "pauses": ("clock_nanosleep", "save_checkpoint /job/io.py:8"),
    "opens a pipe": ("openat", STUCK, SAVE),
    "locks": ("futex", "evaluate /job/eval.py:3", STUCK),
}


@pytest.mark.parametrize("steps", [2, 20])
def test_a_long_first_phase_is_no_hang_while_it_may_be_at_work(session, steps):
    for name, (call, *frames) in LONG_PHASES.items():
        job = trains(session.process(job=name), steps)
        blocks(job, call, MAIN, *frames) if call else job.stack_is(MAIN, *frames, holds_gil=True)
        job.wait(40 * SECOND)
    assert sorted(pick(session.doctor("--to", "+20s"), "cause", kind="hang")) == ["file", "lock"]
    assert sorted(pick(session.doctor(), "cause", kind="hang")) == ["file", "lock", "sleep"]


def test_a_stop_while_the_compiler_runs_is_no_hang(session):
    blocks(trains(session.process()), "wait4", MAIN, *COMPILE).wait(MINUTE).kill(SIGTERM)
    assert pick(session.doctor(), "cause", fatal=True) == ["time_limit"]
    assert "stepping well" not in summary(session)


def test_a_long_collection_and_a_stop_in_a_young_wait_are_no_hangs(session):
    job = session.process().repeat("garbage collection", MS, SECOND, category="gc")
    job.begin("garbage collection", category="gc").wait(3 * SECOND)
    for rank in ranks_after(session, 10):
        rank.works(10).enters().wait(2 * SECOND).kill(SIGTERM)
    assert "hang" not in pick(session.doctor(), "kind")


def test_a_frozen_process_is_named_where_it_was_last_seen(session):
    trains(session.process()).runs(200 * MS, MAIN, STUCK).freeze().wait(HUNG)
    assert verdict(session) == ("frozen", "fetch", 4, None)


def test_a_deadlock_names_both_lines_and_not_the_heartbeat(session):
    job = session.process()
    blocks(job.thread(), "clock_nanosleep", THREAD, "beat /job/log.py:2")
    blocks(trains(job).thread(), "futex", THREAD, "flush /job/log.py:8")
    blocks(job, "futex", MAIN, STUCK).wait(HUNG)
    assert verdict(session) == ("lock", "fetch", 4, None)
    assert "flush (log.py:8), as in a deadlock" in summary(session)


def test_a_window_that_ends_in_a_long_span_has_one_hang(session):
    job = session.process().train(range(20), forward=50 * MS)
    job.thread().span("upload", MINUTE)
    job.wait(2 * MINUTE)
    assert pick(session.doctor("--to", "+40s"), "kind") == ["hang"]


@pytest.mark.parametrize("steps", [0, 2])
def test_a_job_that_stands_still_hangs_before_it_has_a_usual_step(session, steps):
    job = session.process(rank=0, world_size=1).stack_is(MAIN).wait(SECOND)
    blocks(trains(job, steps), "recvfrom", MAIN, STUCK).wait(HUNG)
    assert verdict(session) == ("socket", "fetch", 4, 0)
    assert pick(session.rows("top"), "state") == ["stuck"]
    assert verdict(session, "--to", "+8s") is None


def test_a_start_that_waits_for_working_threads_and_an_idle_program_are_no_hangs(session):
    job = blocks(session.process().step(0), "futex", MAIN, STUCK)
    loader = job.thread()
    for line in range(240):
        loader.stack_is(THREAD, f"tokenise /job/data.py:{line % 40 + 1}").wait(50 * MS)
    blocks(session.process(), "accept4", "serve /job/server.py:3")
    assert verdict(session) is None


# ---- Workers ----

PRODUCER = "produce /job/data.py:7"


@pytest.mark.parametrize(
    ("fate", "expected"),
    [
        ("raises", ("dead_worker", "decode", 12)),
        ("is killed", ("dead_worker", "produce", 7)),
        ("returns", ("queue", "fetch", 4)),
        ("sticks", ("stuck_worker", "download", 3)),
        ("is idle", ("queue", "fetch", 4)),
    ],
)
def test_a_wait_for_a_queue_is_traced_to_its_producer(session, fate, expected):
    job = session.process()
    blocks(job.thread(), "clock_nanosleep", THREAD, "beat /job/log.py:2")
    producer = session.process(parent=job) if fate == "is killed" else job.thread()
    producer.runs(900 * MS, THREAD, PRODUCER)
    if fate == "raises":
        producer.raises("KeyError", "7", '  File "/job/data.py", line 12, in decode\n')
    if fate == "sticks":
        blocks(producer, "recvfrom", THREAD, PRODUCER, "download /job/data.py:3")
    elif fate == "is idle":
        blocks(producer, "futex", THREAD, PRODUCER, *GET)
    else:
        producer.kill(SIGKILL) if fate == "is killed" else producer.finish()
    blocks(trains(job), "futex", MAIN, STUCK, *GET).wait(HUNG)
    assert verdict(session) == (*expected, None)
    assert "error" not in pick(session.doctor(), "kind")
    assert ("had ended, and was last seen at produce" in summary(session)) == (fate == "returns")


def test_a_dead_worker_hides_no_earlier_error_and_shows_no_secret(session):
    job = session.process().error("bad checksum").wait(MINUTE)
    job.thread().raises("KeyError", "7", '  File "/job/data.py", line 12, in decode\n').finish()
    blocks(trains(job), "futex", MAIN, STUCK, *GET).wait(HUNG)
    session.change("UPDATE errors SET message = 'password=hunter2' WHERE message GLOB 'Key*'")
    hang, error = session.doctor()
    assert hang["cause"] == "dead_worker" and "hunter2" not in str(hang)
    assert "bad checksum" in error["summary"]


def test_a_stuck_loader_worker_is_named_by_its_own_line(session):
    job = session.process()
    idle, stuck = (session.process(parent=job, name=f"DataLoader worker {n}") for n in range(2))
    blocks(idle, "poll", WORKER, *GET)
    blocks(stuck, "openat", WORKER, "Images.__getitem__ /job/data.py:5")
    blocks(trains(job), "poll", MAIN, LOADER, *GET).wait(HUNG)
    assert verdict(session) == ("stuck_worker", "Images.__getitem__", 5, None)
    assert "DataLoader worker 1" in summary(session) and "on a file" in summary(session)


# ---- Ranks ----

REDUCE, BROADCAST, BARRIER = "c10d::allreduce_", "c10d::broadcast_", "c10d::barrier"
LINES = {REDUCE: "average /job/sync.py:3", BROADCAST: "share /job/sync.py:7"}
LINES |= {BARRIER: "meet /job/sync.py:11"}


class Rank:
    def __init__(self, process, loop=MAIN):
        self.process, self.loop, self.seq = process, loop, 0

    def enters(self, name=REDUCE, size=64, outer=None):
        self.seq += 1
        blocks(self.process, "futex", outer or self.loop, LINES[name], f"call {C10D}:1")
        return self.process.begin(name, group="0", seq=self.seq, bytes=size)

    def trains(self, steps, sizes=(64,), forward=50 * MS):
        for step in steps:
            self.works(step, forward)
            for size in sizes:
                self.enters(size=size).wait(100 * MS).end()
        return self

    def works(self, step, forward=50 * MS):
        self.process.stack_is(self.loop, "model /job/net.py:2").train([step], forward=forward)
        return self


def ranks_after(session, steps, count=2, **habits):
    return [Rank(each).trains(range(steps), **habits) for each in session.ranks(count)]


@pytest.mark.parametrize("ending", ["live", "stopped", "timeout", "abort"])
def test_mismatched_collectives_give_one_finding_with_both_calls(session, ending):
    first, second = (rank.works(10) for rank in ranks_after(session, 10))
    waits = [first.enters(), second.enters(BROADCAST)]
    for process in waits:
        process.wait(200 * MS if ending == "abort" else HUNG)
        if ending == "stopped":
            process.kill(SIGTERM)
        elif ending == "timeout":
            process.raises("RuntimeError", "Timed out waiting for recv").wait(MS).exit(1)
    if ending == "abort":
        waits[0].kill(SIGABRT)
        waits[1].wait(MS).raises("RuntimeError", "Connection reset by peer").wait(MS).exit(1)
    assert verdict(session) == ("mismatched_collectives", "share", 7, 1)
    assert (
        "rank 1 called broadcast at share (sync.py:7) where rank 0 called all_reduce at average"
        " (sync.py:3)"
    ) in summary(session)
    assert "network" not in session.doctor()[0]["advice"]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_many_stalled_ranks_are_all_counted_and_a_frozen_one_is_found(session, is_frozen):
    for number, rank in enumerate(ranks_after(session, 5, count=24)):
        blocks(rank.process, "recvfrom", MAIN, STUCK).wait(200 * MS)
        (rank.process.freeze() if is_frozen and number == 21 else rank.process).wait(HUNG)
    cause, rank = ("frozen", 21) if is_frozen else ("socket", 0)
    assert verdict(session) == (cause, "fetch", 4, rank)
    assert session.doctor()[0]["evidence"]["processes"] == 24


def test_the_rank_with_the_odd_size_is_named_among_many(session):
    for number, rank in enumerate(ranks_after(session, 4, count=20)):
        rank.works(4).enters(size=128 if number == 17 else 64).wait(HUNG)
    assert verdict(session) == ("mismatched_collectives", "average", 3, 17)
    assert "with 128 B" in summary(session) and "with 64 B" in summary(session)


@pytest.mark.parametrize("offset", [0, 1])
def test_only_ranks_that_are_all_in_one_call_suggest_the_network(session, offset):
    for rank, first in zip(ranks_after(session, 10), (10, 10 + offset), strict=True):
        rank.trains(range(first, first + 3)).works(first + 3).enters().wait(HUNG)
    assert verdict(session)[:3] == ("communication", "average", 3)
    assert "network" in session.doctor()[0]["advice"]


def test_a_skipped_collective_is_traced_back_from_the_end_of_the_job(session):
    first, second = ranks_after(session, 30)
    first.trains(range(30, 200)).works(200).enters().wait(HUNG)
    second.works(30, MS).trains(range(31, 201)).enters(BARRIER).wait(HUNG)
    assert verdict(session) == ("skipped_collective", "average", 3, 1)
    assert "rank 0 called in step 30" in summary(session)


def test_a_skip_within_a_step_is_told_from_a_mismatch(session):
    first, second = (rank.works(10) for rank in ranks_after(session, 10, sizes=(4, 64)))
    first.enters(size=64).wait(HUNG)
    second.enters(size=4).wait(HUNG)
    assert verdict(session) == ("skipped_collective", "average", 3, 0)


def test_a_rank_that_is_stuck_is_the_cause_though_its_steps_are_numbered_otherwise(session):
    first, second = ranks_after(session, 10)
    first.trains(range(10, 15)).works(15).enters().wait(HUNG)
    blocks(second.trains(range(11, 16)).works(16).process, "futex", MAIN, STUCK).wait(HUNG)
    assert verdict(session) == ("lock", "fetch", 4, 1)


@pytest.mark.parametrize(
    ("call", "line", "expected"),
    [
        (REDUCE, 22, ("skipped_collective", "average", 3, 1)),
        (REDUCE, 18, ("sleep", "fetch", 4, 1)),
        (BARRIER, 22, ("sleep", "fetch", 4, 1)),
    ],
)
def test_a_rank_that_polls_beyond_a_rare_call_has_skipped_it(session, call, line, expected):
    first, second = ranks_after(session, 10)
    first.enters(call, size=4, outer="<module> /job/train.py:20").wait(HUNG)
    blocks(second.process, "clock_nanosleep", f"<module> /job/train.py:{line}", STUCK)
    assert verdict(session) == expected


@pytest.mark.parametrize("wait", [100 * MS, HUNG])
def test_a_rank_that_exits_early_ran_out_of_data_and_its_peers_error_follows(session, wait):
    first, second = ranks_after(session, 10)
    first.works(10).enters().wait(wait).raises("RuntimeError", "Connection closed by peer")
    first.process.wait(MS).exit(1)
    second.process.stack_is(state="not_sampled").wait(50 * MS).exit()
    assert verdict(session)[::3] == ("out_of_data", 1)


SOURCE = """\
for batch in loader:
    train(
        batch,
    )

    # Now and then.
    if rank == 1:
        meet()
meet()
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [(9, ("out_of_data", "<module>", 1, 1)), (8, ("mismatched_collectives", "meet", 11, 1))],
)
def test_a_barrier_after_the_loop_is_told_from_one_at_its_end(box, session, line, expected):
    path = box.folder / "loop.py"
    path.write_text(SOURCE)
    os.utime(path, ns=(EPOCH, EPOCH))
    first, second = (
        Rank(each, f"<module> {path}:2").trains(range(10)) for each in session.ranks(2)
    )
    first.works(10).enters().wait(HUNG)
    second.works(10, MS).enters(BARRIER, outer=f"<module> {path}:{line}").wait(HUNG)
    assert verdict(session) == expected


def test_a_pipe_in_the_place_of_the_source_is_not_read(box, session):
    path = box.folder / "loop.py"
    os.mkfifo(path)
    os.utime(path, ns=(EPOCH, EPOCH))
    first, second = (
        Rank(each, f"<module> {path}:2").trains(range(10)) for each in session.ranks(2)
    )
    first.works(10).enters().wait(HUNG)
    second.works(10, MS).enters(BARRIER, outer=f"<module> {path}:9").wait(HUNG)
    assert verdict(session)[::3] == ("out_of_data", 1)


@pytest.mark.parametrize("has_exited", [False, True])
def test_a_rank_that_never_joined_is_named_with_what_keeps_it(session, has_exited):
    first, second = session.ranks(2)
    blocks(first.begin("init_process_group"), "poll", MAIN, f"init_process_group {C10D}:1")
    first.wait(HUNG)
    second.wait(SECOND).exit() if has_exited else blocks(second, "flock", MAIN, STUCK)
    place = ("<module>", 9) if has_exited else ("fetch", 4)
    assert verdict(session) == ("never_joined", *place, 1)
    assert pick(session.rows("top"), "rank", state="stuck") == [0]


@pytest.mark.parametrize("work", ["sleeps", "saves", "evaluates"])
def test_ranks_that_wait_for_a_checkpoint_or_an_evaluation_do_not_hang(session, work):
    first, second = ranks_after(session, 10)
    length = 7 * SECOND if work == "sleeps" else MINUTE
    second.enters(BARRIER).wait(length)
    if work == "sleeps":
        blocks(first.process, "clock_nanosleep", MAIN, STUCK)
    elif work == "saves":
        first.process.stack_is(MAIN, f"save {TORCH}/serialization.py:9")
    else:
        first.process.begin("evaluation", category="phase").stack_is(MAIN, STUCK)
    assert verdict(session) is None


# ---- Several sessions ----

HOST = socket.gethostname()


@pytest.mark.parametrize(("stuck", "cause"), [(0, None), (1, "file")])
def test_a_rank_whose_recording_stopped_sooner_is_not_frozen(box, stuck, cause):
    hosts = Session(box, "sooner"), Session(box, "later")
    for number, host in enumerate(hosts):
        process = host.process(job="7", rank=number, world_size=2, host=HOST)
        rank = Rank(process).trains(range(10)).works(10)
        blocks(process, "flock", MAIN, STUCK) if number == stuck else rank.enters()
        process.wait(HUNG + MINUTE * number)
    assert pick(table(box, "doctor", *hosts), "cause", kind="hang") == [cause]


def test_an_earlier_session_of_the_same_host_hides_no_hang_and_freezes_nothing(box):
    earlier, later = Session(box, "earlier"), Session(box, "later")
    blocks(trains(earlier.process(job="a", host=HOST)), "flock", MAIN, STUCK).wait(HUNG)
    job = trains(later.process(job="b", host=HOST, start=MINUTE))
    blocks(job, "recvfrom", MAIN, STUCK).wait(HUNG).kill(SIGTERM)
    assert pick(table(box, "doctor", earlier, later), "cause", kind="hang") == ["socket", "file"]
