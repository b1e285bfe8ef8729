"""Real jobs, where the point is that the daemon records what the verdicts go by."""

import os
import subprocess
from pathlib import Path
from signal import SIGABRT, SIGKILL, SIGPIPE, SIGSTOP, SIGTERM

import pytest
from sessions import pick, table

# What a trainee does, the signal that it then gets, and whether that is a failure.
ENDINGS = [
    ("step 30; exit 1", None, True),
    ("step 30; step_end; exit 3", None, True),
    ("begin a; exit 1", None, True),
    ("span a; _exit 2", None, True),
    ("exit 1", None, False),
    ("step 30; begin a; exit 0", None, False),
    ("step 30; begin a; _exit 0", None, False),
    ("step 30", SIGTERM, True),
    ("begin a", SIGTERM, True),
    ("step 30; step_end", SIGTERM, False),
    ("step 30; step_end", SIGKILL, True),
    ("span a", SIGKILL, True),
    ("", SIGKILL, False),
    ("", SIGABRT, True),
    ("step 30; begin a", SIGPIPE, False),
    ("worker 0; exit 0", None, False),
]


def fatal(box, *words):
    return [finding for finding in table(box, "doctor", *words) if finding["fatal"]]


def triggered(box, kind):
    return list((box.folder / "sessions").glob(f"trigger-*-{kind}*.db"))


def test_the_triggers_the_view_the_doctor_and_top_agree_on_deaths(box, service):
    for number, (commands, signal, _) in enumerate(ENDINGS):
        job = service.start(commands, PROFD_JOB=str(number))
        if signal:
            job.send_signal(signal)
        job.wait()
        ended = f"SELECT 1 FROM processes WHERE pid = {job.pid} AND properties GLOB '*exit_*'"
        box.wait_until(lambda ended=ended: box.query(ended, "recent"))
    failed = {str(number) for number, ending in enumerate(ENDINGS) if ending[2]}
    dead = "SELECT job FROM deaths JOIN processes USING (process_id)"
    assert set(box.column(dead, "recent")) == failed
    found = {str(number): fatal(box, "recent", "--job", number) for number in range(len(ENDINGS))}
    assert {job for job, findings in found.items() if len(findings) == 1} == failed
    assert "exited with status 1 in step 30" in found["0"][0]["summary"]
    assert "exited with status 3 after step 30" in found["1"][0]["summary"]
    assert "exited with status 1 in the span 'a'" in found["2"][0]["summary"]
    assert "killed by signal 15 (Terminated) in step 30" in found["7"][0]["summary"]
    states = dict(pick(table(box, "top", "recent", "--last", "1h"), "job", "state"))
    assert {job for job, state in states.items() if state != "ended"} == failed
    assert (states["0"], states["7"]) == ("failed", "ended abruptly")
    shown = box.profctl("show", "recent").stdout
    assert "exit 3" in shown and "signal 15" in shown and "abrupt" not in shown

    box.daemon.terminate()
    box.daemon.wait()
    job = "SELECT value FROM meta WHERE key = 'trigger_job'"
    assert {str(box.column(job, path)[0]) for path in triggered(box, "")} == failed


def run_script(box, session, script, program="trainee", **options):
    if not box.daemon:
        box.start_daemon()
    program = box.build / "programs" / program
    box.profctl("run", "-s", session, "--", "sh", "-c", script, program, **options)


@pytest.mark.parametrize(
    ("script", "status", "summary"),
    [
        ("echo 'step 1' | $0; exit 3", 3, "the command exited with status 3"),
        ("exit 1", 1, "the command exited with status 1"),
        ("echo 'step 1; exit 2' | $0", 2, "exited with status 2 in step 1"),
        ("echo 'step 1' | $0; exit 130", 130, None),
    ],
)
def test_a_run_that_fails_is_a_finding_whatever_failed(box, script, status, summary):
    run_script(box, "s", script, status=status)
    assert [summary in each["summary"] for each in fatal(box, "s")] == [True] * bool(summary)


def test_a_failed_run_is_a_finding_in_its_copy_and_among_other_sessions(box):
    run_script(box, "bad", "echo step 1 | $0; exit 3", status=3)
    run_script(box, "good", "echo step 1 | $0")
    box.profctl("save", "bad", "-o", "copy.db")
    box.profctl("save", "bad", "--to", "+1ms", "-o", "start.db")
    (finding,) = fatal(box, "copy.db")
    assert "the command exited with status 3" in finding["summary"]
    assert fatal(box, "start.db") == []
    (finding,) = table(box, "doctor", "good", "bad")
    assert "the command of bad exited with status 3" in finding["summary"]


def test_a_job_that_ends_while_no_daemon_runs_is_a_death_of_unknown_cause(box, service):
    job = service.start("step 7; flush 1000")
    box.wait_until(lambda: box.query("SELECT 1 FROM steps", "recent"))
    for process in (box.daemon, job):
        process.kill()
        process.wait()
    service.start_daemon()
    box.wait_until(lambda: fatal(box))
    (finding,) = fatal(box)
    assert "ended while no daemon ran, and was last seen in step 7" in finding["summary"]
    box.wait_until(lambda: triggered(box, "death"))


def test_a_healthy_job_has_no_findings_live_or_stopped(box, service):
    service.start_daemon()
    box.profctl("start", "s")
    job = service.start("step 0; flush 60000")
    assert table(box, "doctor", "s") == []
    service.tell(job, "exit 0")
    box.profctl("stop", "s")
    assert table(box, "doctor", "s") == []


def test_openmp_teams_of_changing_size_are_one_finding_for_all_ranks(box):
    run_script(box, "s", "RANK=0 $0; RANK=1 $0", program="openmp_teams")
    (finding,) = (each for each in table(box, "doctor") if each["kind"] == "thread_churn")
    assert pick([finding], "function", "processes") == [("wide_phase", 2)]
    assert any("wide_phase" in frame for frame in pick(finding["evidence"]["stack"], "frame"))
    assert "OpenMP" in finding["advice"]


def test_two_runs_differ_only_in_the_library_that_the_loader_found(box):
    for build, session in ((1, "one"), (1, "two"), (2, "stale")):
        (box.folder / str(build)).mkdir(exist_ok=True)
        (box.folder / f"{build}/libpart.so.1").write_bytes(
            (box.build / f"programs/part_{build}.so").read_bytes()
        )
        env = {"MASTER_PORT": session, "SLURM_JOB_ID": session}
        env["LD_LIBRARY_PATH"] = str(box.folder / str(build))
        run_script(box, session, "exec $0 load libpart.so.1", program="ailments", env=env)

    def settings(*sessions):
        rows = pick(table(box, "diff", *sessions), "kind", "name")
        return [row for row in rows if row[0] not in ("duration", "part", "operation")]

    assert settings("one", "two") == []
    assert "Left out: 4 variables" in box.profctl("diff", "one", "two").stdout
    assert settings("one", "stale") == [("library", "libpart"), ("environment", "LD_LIBRARY_PATH")]


@pytest.mark.slow
def test_threads_that_share_a_core_are_sampled_as_oversubscription(box, service):
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("the kernel does not count how long a thread waits for a CPU")
    core = str(min(os.sched_getaffinity(0)))
    service.start("burn; burn; burn; burn", launcher=("taskset", "-c", core))
    box.wait_until(lambda: pick(table(box, "doctor"), "cores", kind="oversubscription") == [1])


@pytest.mark.slow
def test_an_unrecorded_program_on_the_same_core_is_named(box, service):
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("the kernel does not count how long a thread waits for a CPU")
    pinned = ("taskset", "-c", str(min(os.sched_getaffinity(0))))
    service.start("burn", launcher=pinned)
    hogs = [subprocess.Popen([*pinned, "sha256sum", "/dev/zero"]) for _ in range(4)]
    service.jobs += hogs
    box.wait_until(lambda: pick(table(box, "doctor"), "pid", neighbour="sha256sum"))
    (pid,) = pick(table(box, "doctor"), "neighbour_pid", neighbour="sha256sum")
    assert pid in [hog.pid for hog in hogs]


def test_the_session_that_a_stall_triggered_shows_it(box, service):
    service.start_daemon("stall = 1s")
    job = service.start("; ".join(f"step {step}; nap 1" for step in range(30)))
    box.wait_until(lambda: triggered(box, "stall"))
    saved = triggered(box, "stall")[0]
    assert pick(fatal(box, saved), "kind", "pid") == [("hang", job.pid)]
    assert pick(table(box, "top", saved), "state") == ["stuck"]


@pytest.mark.slow
def test_live_jobs_that_are_stuck_frozen_or_dead_are_told_from_a_healthy_one(box, service):
    steps = "; ".join(f"step {step}; nap 1" for step in range(30))
    stories = ("train", f"{steps}; begin all_reduce", f"{steps}; flush 60000", steps)
    _, stuck, frozen, dead = (service.start(story) for story in stories)
    frozen.send_signal(SIGSTOP)
    dead.kill()
    states = ["running", "stuck", "silent", "ended abruptly"]
    expected = {job.pid: state for job, state in zip(service.jobs, states, strict=True)}
    box.wait_until(lambda: dict(pick(table(box, "top"), "pid", "state")) == expected)
    box.wait_until(lambda: set(pick(fatal(box), "pid", kind="hang")) == {stuck.pid, frozen.pid})
    frozen.kill()
    box.wait_until(lambda: box.column("SELECT count(end_ts) FROM processes", "recent") == [2])
    assert pick(fatal(box), "frozen", kind="hang", pid=frozen.pid) == [1]
