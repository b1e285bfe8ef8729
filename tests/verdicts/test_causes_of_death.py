"""Why a job died, at which of the user's lines, and that one cause is one finding."""

from signal import SIGBUS, SIGKILL, SIGSEGV, SIGTERM, SIGUSR1, SIGXCPU

import pytest
from sessions import EPOCH, MINUTE, MS, PERIOD, SECOND, pick

MIB, GIB = 1 << 20, 1 << 30
TORCH = "/env/lib/python3.12/site-packages/torch"
MAIN, BURN, KEEP = "main /job/train.py:9", "burn /job/train.py:20", "keep /job/cache.py:4"
PLACE = "cause", "function", "file", "line", "rank"
WORKER_DIED = "DataLoader worker (pid 101) is killed by signal: "


def traceback(*frames):
    parts = [(frame.split()[0], *frame.split()[1].split(":")) for frame in frames]
    return "".join(
        f'  File "{file}", line {line}, in {name}\n    code\n' for name, file, line in parts
    )


IN_LOOP = traceback(MAIN, f"__next__ {TORCH}/utils/data/dataloader.py:700")


def only(session, *keys):
    found = session.doctor()
    assert len(found) == 1, pick(found, "summary")
    (figures,) = pick(found, *keys)
    return figures


def trained(job):
    return job.train(range(10), work=100 * MS)


def grow(job, rise, source=KEEP, seconds=10):
    """Two steps a second. Without a source, no sample sees the growth."""
    job.sample("memory limit bytes", 2 * GIB).sample("oom kills", 0)
    for step in range(2 * seconds):
        job.step(step)
        if step % 2:
            job.sample("memory bytes", 500 * MIB + step * rise)
            job.sample("memory left bytes", 1548 * MIB - step * rise)
        job.stack_is(MAIN, source or BURN, grows_memory=bool(source and rise)).wait(PERIOD)
        job.stack_is(MAIN, f"Tensor.backward {TORCH}/_tensor.py:600").wait(9 * PERIOD)
    return job


# ---- Exceptions, exits and signals ----


def test_an_exception_is_placed_in_the_users_innermost_frame(session):
    frames = traceback(MAIN, "forward /job/model.py:31", f"linear {TORCH}/nn/linear.py:5")
    trained(session.process(rank=3)).raises("RuntimeError", "bad shape", frames).exit(1)
    assert only(session, *PLACE) == ("exception", "forward", "/job/model.py", 31, 3)
    assert "forward (/job/model.py:31)" in only(session, "summary")


def test_an_exception_of_a_worker_has_the_workers_line_and_message(session):
    inner = traceback(f"fetch {TORCH}/fetch.py:5", "__getitem__ /job/data.py:17")
    message = f"Caught KeyError in DataLoader worker process 0.\nOriginal:\n{inner}KeyError: 7\n"
    trained(session.process()).raises("KeyError", message, IN_LOOP).exit(1)
    assert only(session, *PLACE) == ("exception", "__getitem__", "/job/data.py", 17, None)
    assert "'KeyError: 7'" in only(session, "summary")


def test_a_traceback_of_a_framework_alone_takes_its_line_from_the_samples(session):
    job = trained(session.process()).stack_is(MAIN, f"fit {TORCH}/fit.py:1").wait(PERIOD)
    job.raises("TypeError", "deep", traceback(f"inner {TORCH}/a.py:2")).exit(1)
    assert only(session, "function", "line") == ("main", 9)


@pytest.mark.parametrize(("handled", "cause"), [("", "exit_status"), ("KeyError: 7", "exception")])
def test_an_exit_is_placed_at_its_call_or_at_what_it_handled(session, handled, cause):
    details = {"status": "1", "traceback": traceback(MAIN, "give_up /job/train.py:40")}
    details |= {"message": handled} if handled else {}
    trained(session.process()).point("INSTANT", "sys.exit", **details).wait(MS).exit(1)
    assert only(session, "cause", "function", "line") == (cause, "give_up", 40)


def test_a_process_that_is_ended_while_it_exits_was_not_stopped_from_outside(session):
    job = trained(session.process())
    job.point("INSTANT", "sys.exit", status="1", traceback=traceback(MAIN)).wait(MS).kill(SIGTERM)
    assert only(session, "cause", "function") == ("exit_status", "main")


@pytest.mark.parametrize(("stay", "function"), [(SECOND, "burn"), (PERIOD, None)])
def test_a_crash_has_a_line_only_if_it_stayed_there(session, stay, function):
    trained(session.process()).stack_is(MAIN, BURN).wait(stay).kill(SIGSEGV)
    assert only(session, "cause", "function") == ("signal", function)


def test_a_crash_is_not_put_on_a_line_that_holds_whole_steps(session):
    trained(session.process().stack_is(MAIN)).step(10).wait(PERIOD).kill(SIGSEGV)
    found = pick(session.doctor(), "function", "last_sample", cause="signal")
    assert found == [(None, "main (/job/train.py:9)")]


def test_a_crash_is_not_put_on_a_line_that_waited(session):
    trained(session.process()).stack_is(MAIN, BURN, state="blocked").wait(SECOND).kill(SIGSEGV)
    assert only(session, "cause", "function") == ("signal", None)


def test_an_exit_keeps_no_secret(session):
    details = {"status": "bad password=hunter2", "traceback": "KeyError: token=hunter2\n"}
    trained(session.process()).point("INSTANT", "sys.exit", **details).wait(MS).exit(1)
    assert "password=REDACTED" in only(session, "summary")
    assert "hunter2" not in str(session.query("SELECT args FROM instants"))


# ---- One cause, one finding ----


def test_the_peers_the_launcher_and_the_hang_follow_from_a_ranks_exception(session):
    launcher = session.process()
    peer, culprit = (session.process(launcher, rank=n, world_size=2) for n in range(2))
    for rank in (peer, culprit):
        for seq in range(10):
            rank.step(seq).span("gloo:all_reduce", MS, group="0", seq=seq)
    peer.step(10).begin("gloo:all_reduce", group="0", seq=10).wait(3 * SECOND)
    culprit.step(10).wait(MS).raises("ValueError", "bad", traceback(MAIN)).wait(SECOND).exit(1)
    peer.raises("RuntimeError", "Connection closed by peer", traceback(BURN)).wait(MS).exit(1)
    launcher.wait(4 * SECOND).raises("torch.errors.ChildFailedError", "train.py FAILED").exit(1)
    assert only(session, *PLACE) == ("exception", "main", "/job/train.py", 9, 1)
    assert {peer.pid, launcher.pid} == set(pick(only(session, "followers"), "pid"))


@pytest.mark.parametrize(
    ("signal", "cause"), [(None, "exit_status"), (SIGSEGV, "signal"), (SIGKILL, "signal")]
)
def test_a_rank_that_ends_without_an_error_is_the_cause_of_the_others_wait(session, signal, cause):
    peer, culprit = session.ranks(2)
    for rank in (peer, culprit):
        for seq in range(10):
            rank.step(seq).span("gloo:all_reduce", MS, group="0", seq=seq)
    peer.step(10).begin("gloo:all_reduce", group="0", seq=10).wait(4 * SECOND).kill(SIGTERM)
    culprit.step(10).wait(300 * MS)
    culprit.kill(signal) if signal else culprit.exit(1)
    assert only(session, "cause", "rank") == (cause, 1)


def test_two_ranks_with_exceptions_of_their_own_are_two_findings(session):
    for rank, kind in zip(session.ranks(2), ("KeyError", "ValueError"), strict=True):
        trained(rank).raises(kind, "bad", traceback(MAIN)).exit(1)
    assert sorted(pick(session.doctor(), "exception")) == ["KeyError", "ValueError"]


def test_an_idle_workers_death_and_the_loops_error_are_one_finding(session):
    job = session.process()
    worker = session.process(job).wait(SECOND + 5 * MS).kill(SIGKILL)
    trained(job).raises("RuntimeError", WORKER_DIED + "Killed.", IN_LOOP).wait(SECOND).exit(1)
    assert only(session, "cause", "pid", "function") == ("dead_worker", worker.pid, "main")


# ---- Memory ----


@pytest.mark.parametrize("is_counted", [True, False])
def test_a_kill_after_growth_names_the_growth_and_its_source(session, is_counted):
    grow(session.process(), 70 * MIB).sample("oom kills", int(is_counted)).kill(SIGKILL)
    assert only(session, *PLACE) == ("out_of_memory", "keep", "/job/cache.py", 4, None)
    figures = only(session, "from_bytes", "to_bytes", "step_bytes", "limit_bytes")
    assert figures == (570 * MIB, 1830 * MIB, 70 * MIB, 2 * GIB)
    assert ("probably" in only(session, "summary")) != is_counted


def test_no_line_is_named_for_growth_that_no_sample_saw(session):
    grow(session.process(), 70 * MIB, source=None).sample("oom kills", 1).kill(SIGKILL)
    assert only(session, "cause", "function") == ("out_of_memory", None)


def test_a_kill_without_growth_or_long_after_anothers_is_not_for_memory(session):
    job = session.process().sample("oom kills", 1).wait(MS)
    job.train(range(100), work=200 * MS).kill(SIGKILL)
    assert only(session, "cause") == "signal"


def test_the_source_may_be_another_process_than_the_victim(session):
    job = session.process()
    worker = session.process(job).wait(SECOND)
    for second in range(9):
        worker.sample("memory bytes", (100 + 100 * second) * MIB)
        worker.runs(SECOND, KEEP, grows_memory=True)
    grow(job, 0).sample("oom kills", 1).kill(SIGKILL)
    assert only(session, "pid", "function") == (job.pid, "keep")


@pytest.mark.parametrize(("rise", "is_first"), [(20 * MIB, True), (3 * MIB, False)])
def test_only_a_leak_that_will_kill_outranks_a_delay(session, rise, is_first):
    grow(session.process(), rise).exit()
    slow = session.process(job="other").train(range(20), work=10 * MS)
    slow.train([20], work=5 * SECOND).train(range(21, 40), work=10 * MS).exit()
    found = session.doctor()
    assert pick(found, "function", cause="memory_leak") == ["keep"]
    assert len(found) > 1 and (found[0]["cause"] == "memory_leak") == is_first
    left = (1548 * MIB - 19 * rise) / (2 * rise) * SECOND
    assert pick(found, "left_dur", cause="memory_leak") == [pytest.approx(left)]


def test_the_time_that_a_leak_takes_is_no_second_finding(session):
    job = session.process().sample("memory left bytes", GIB).stack_is(MAIN, KEEP, grows_memory=True)
    for step in range(40):
        job.step(step).sample("memory bytes", (500 + 20 * step) * MIB).wait(250 * MS)
    assert only(session, "cause", "function") == ("memory_leak", "keep")


@pytest.mark.parametrize("kind", ["leak", "warming up", "mapped files", "compilation"])
def test_not_all_growth_is_a_leak(session, kind):
    job = session.process()
    for step in range(40):
        size = 500 * MIB + 20 * MIB * (min(step, 16 + step // 4) if kind == "warming up" else step)
        job.step(step).sample("memory bytes", size)
        job.sample("mapped file bytes", size - 400 * MIB if kind == "mapped files" else MIB)
        job.span(kind, 250 * MS, category="phase")
    assert ("memory_growth" in pick(session.doctor(), "kind")) == (kind == "leak")


@pytest.mark.parametrize("rise", [30 * MIB, 0])
def test_a_worker_is_judged_by_the_steps_that_it_serves(session, rise):
    job = session.process()
    worker = session.process(job)
    for second in range(10):
        worker.sample("memory bytes", 300 * MIB + second * rise).wait(SECOND)
    job.train(range(100), work=100 * MS)
    assert pick(session.doctor(), "cause", "pid") == [("memory_leak", worker.pid)] * (rise > 0)


# ---- What an error's words say ----


@pytest.mark.parametrize(
    ("message", "cause", "setting"),
    [
        ("[Errno 28] No space left on device", "disk_full", "save_total_limit"),
        ("[Errno 122] Disk quota exceeded", "disk_full", "quota"),
        ("[enforce fail at inline_container.cc:659] . unexpected pos 7 vs 5", "disk_full", "free"),
        (
            "unable to write to file </torch_1_2_3>: No space left",
            "shared_memory_full",
            "--shm-size",
        ),
        (WORKER_DIED + "Bus error.", "shared_memory_full", "--shm-size"),
        ("DefaultCPUAllocator: can't allocate memory", "out_of_memory", "--mem"),
        ("CUDA out of memory. Tried to allocate 2 GiB", "out_of_memory", "batch size"),
        ("[Errno 27] File too large", "disk_full", "ulimit -f"),
        ("expected 3 channels", "exception", ""),
        ("unexpected positional argument", "exception", ""),
        ("file too large for one batch", "exception", ""),
    ],
)
def test_an_error_may_say_what_ran_out(session, message, cause, setting):
    trained(session.process()).raises("RuntimeError", message, traceback(MAIN)).exit(1)
    assert only(session, "cause", "function") == (cause, "main")
    assert setting in only(session, "advice")


def test_a_full_disk_comes_with_its_free_space(session):
    job = trained(session.process()).raises("RuntimeError", "file write failed", traceback(MAIN))
    job.sample("free bytes in /data", 4096).sample("free bytes in /", MIB).exit(1)
    assert only(session, "mount", "free_bytes") == ("/data", 4096)
    assert "probably" not in only(session, "summary")


@pytest.mark.parametrize(
    ("room", "cause"), [(MIB, "shared_memory_full"), (60 * GIB, "dead_worker")]
)
def test_a_workers_bus_error_is_for_shared_memory_unless_that_is_ample(session, room, cause):
    job = session.process()
    worker = session.process(job).sample("shared memory left bytes", room)
    worker.wait(SECOND).kill(SIGBUS)
    trained(job).raises("RuntimeError", WORKER_DIED + "Bus error.", IN_LOOP).exit(1)
    assert only(session, "cause", "pid") == (cause, worker.pid)


# ---- Time ----


@pytest.mark.parametrize(
    ("counter", "left", "signal", "expected"),
    [
        ("time", 0, SIGTERM, ("time_limit", "timeout", MINUTE)),
        ("time", -5, SIGKILL, ("time_limit", "timeout", MINUTE)),
        ("time", 30, SIGTERM, ("time_limit", None, None)),
        ("time", 30, SIGUSR1, ("time_limit", None, None)),
        ("cpu time", 30, SIGXCPU, ("time_limit", "cpu", MINUTE)),
        ("cpu time", 1, SIGKILL, ("time_limit", "cpu", MINUTE)),
    ],
)
def test_a_time_limit_is_named_only_if_it_was_reached(session, counter, left, signal, expected):
    job = trained(session.process().sample(f"{counter} limit s", 60))
    job.sample(f"{counter} left s", left).kill(signal)
    assert only(session, "cause", "limit", "limit_dur") == expected
    assert "stepping well" in only(session, "summary")


@pytest.mark.parametrize(("end", "limit"), [(1, "slurm"), (3600, None)])
def test_slurms_end_time_tells_its_limit_from_a_preemption(session, end, limit):
    times = {"START": -7200, "END": end}
    variables = [f"SLURM_JOB_{key}_TIME={EPOCH // SECOND + at}" for key, at in times.items()]
    trained(session.process(environment=variables)).kill(SIGTERM)
    assert only(session, "limit") == limit


@pytest.mark.parametrize(("minutes", "cause"), [(60, "time_limit"), (73, "signal")])
def test_a_kill_at_a_round_age_is_probably_a_time_limit(session, minutes, cause):
    session.process().train(range(minutes), work=MINUTE).kill(SIGKILL)
    assert only(session, "cause") == cause


# ---- Samples that are missing ----


@pytest.mark.parametrize(
    ("events", "waiting", "reasons"), [(150, 0, []), (900, 90, []), (900, 0, ["missed_sample"])]
)
def test_missed_samples_are_a_finding_only_if_many_and_unexplained(
    box, session, events, waiting, reasons
):
    session.process().sample("cpu wait %", waiting).lose("missed_sample", events, MINUTE).exit()
    assert pick(session.doctor(), "reason", kind="loss") == reasons
    assert f"{events} stack samples" in box.profctl("doctor", session).stderr


def test_an_exception_in_a_comprehension_is_in_the_function_around_it(session):
    traceback = '  File "/job/a.py", line 4, in encode\n  File "/job/a.py", line 5, in <listcomp>\n'
    job = session.process().wait(MS)
    job.error("KeyError: 1", exception="KeyError", uncaught=1, traceback=traceback).exit(1)
    assert pick(session.doctor(), "function", "line") == [("encode", 5)]
