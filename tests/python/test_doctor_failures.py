"""Which ends are failures, on which the triggers, `deaths`, the doctor and top must agree."""

import json
import signal
import subprocess

import pytest

CONFIG = "[disk]\nmin_free = 0\n[triggers]\nafter = 10ms\nerror = no\nmax_per_hour = 0\n"

# What a trainee does, the signal that it then gets, and whether that is a failure.
ENDINGS = [
    ("step 30; exit 1", None, True),
    ("step 30; step_end; exit 3", None, True),
    ("begin a; exit 1", None, True),
    ("span a; _exit 2", None, True),
    ("exit 1", None, False),
    ("step 30; begin a; exit 0", None, False),
    ("step 30; begin a; _exit 0", None, False),
    ("step 30", signal.SIGTERM, True),
    ("begin a", signal.SIGTERM, True),
    ("step 30; step_end", signal.SIGTERM, False),
    ("step 30; step_end", signal.SIGKILL, True),
    ("span a", signal.SIGKILL, True),
    ("", signal.SIGKILL, False),
    ("", signal.SIGABRT, True),
    ("step 30; begin a", signal.SIGPIPE, False),
    ("worker 0; exit 0", None, False),
]


class Service:
    def __init__(self, box):
        self.box = box
        self.jobs = []
        box.start_daemon("--config", box.folder / box.write(CONFIG, "conf"))

    def start(self, commands="", **variables):
        """A trainee that has done that."""
        command = ["prlimit", "--core=0", self.box.build / "programs/trainee"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.jobs.append(subprocess.Popen(command, env=self.box.env | variables, **pipes))
        self.box.wait_until(lambda: self.tell(self.jobs[-1], "flush 1000") == "0\n")
        self.tell(self.jobs[-1], commands)
        return self.jobs[-1]

    def tell(self, job, commands):
        print(commands, file=job.stdin, flush=True)
        return job.stdout.readline()

    def end(self, job, number=None):
        if number:
            job.send_signal(number)
        job.wait()
        ended = f"SELECT 1 FROM processes WHERE pid = {job.pid} AND properties GLOB '*exit_*'"
        self.box.wait_until(lambda: self.box.query(ended, "recent"))

    def table(self, *words):
        return json.loads(self.box.profctl(*words, "--format", "json").stdout)

    def fatal(self, *words):
        return [each for each in self.table("doctor", *words) if each["fatal"]]


@pytest.fixture
def service(box):
    started = Service(box)
    yield started
    for job in started.jobs:
        job.kill()
        job.communicate()


def test_the_triggers_the_view_the_doctor_and_top_agree(box, service):
    for number, (commands, signal_number, _) in enumerate(ENDINGS):
        service.end(service.start(commands, PROFD_JOB=str(number)), signal_number)
    failed = {str(number) for number, ending in enumerate(ENDINGS) if ending[2]}
    dead = "SELECT job FROM deaths JOIN processes USING (process_id)"
    assert set(box.column(dead, "recent")) == failed
    found = {
        str(number): service.fatal("recent", "--job", number) for number in range(len(ENDINGS))
    }
    assert {job for job, findings in found.items() if len(findings) == 1} == failed
    assert "exited with status 1 in step 30" in found["0"][0]["summary"]
    assert "exited with status 3 after step 30" in found["1"][0]["summary"]
    assert "exited with status 1 in the span 'a'" in found["2"][0]["summary"]
    assert "killed by signal 15 (Terminated) in step 30" in found["7"][0]["summary"]
    states = {row["job"]: row["state"] for row in service.table("top", "recent", "--last", "1h")}
    assert {job for job, state in states.items() if state != "ended"} == failed
    assert (states["0"], states["7"]) == ("failed", "ended abruptly")
    shown = box.profctl("show", "recent").stdout
    assert "exit 3" in shown and "signal 15" in shown and "abrupt" not in shown

    box.daemon.terminate()
    box.daemon.wait()
    triggered = (box.folder / "sessions").glob("trigger-*.db")
    job = "SELECT value FROM meta WHERE key = 'trigger_job'"
    assert {str(box.column(job, path)[0]) for path in triggered} == failed


@pytest.mark.parametrize(
    ("script", "status", "summaries"),
    [
        ("echo 'step 1' | $0; exit 3", 3, ["the command exited with status 3"]),
        ("exit 1", 1, ["the command exited with status 1"]),
        ("echo 'step 1; exit 2' | $0", 2, ["exited with status 2 in step 1"]),
        ("echo 'step 1' | $0; exit 130", 130, []),
    ],
)
def test_a_run_that_fails_is_a_finding_whatever_failed(box, service, script, status, summaries):
    trainee = box.build / "programs/trainee"
    box.profctl("run", "-s", "s", "--", "sh", "-c", script, trainee, status=status)
    found = service.fatal("s")
    assert len(found) == len(summaries)
    assert all(part in each["summary"] for part, each in zip(summaries, found, strict=True))


def test_a_failed_run_is_a_finding_in_its_copy_and_among_other_sessions(box, service):
    trainee = box.build / "programs/trainee"
    box.profctl("run", "-s", "bad", "--", "sh", "-c", "echo step 1 | $0; exit 3", trainee, status=3)
    box.profctl("run", "-s", "good", "--", "sh", "-c", "echo step 1 | $0", trainee)
    box.profctl("save", "bad", "-o", "copy.db")
    box.profctl("save", "bad", "--to", "+1ms", "-o", "start.db")
    (finding,) = service.fatal("copy.db")
    assert "the command exited with status 3" in finding["summary"]
    assert service.fatal("start.db") == []
    (finding,) = service.table("doctor", "good", "bad")
    assert "the command of bad exited with status 3" in finding["summary"]


def test_a_signal_in_mid_step_is_a_death_also_where_the_kernel_does_not_tell_it(box, service):
    for commands in ("step 30", "step 30; step_end"):
        service.end(service.start(commands), signal.SIGTERM)
    box.profctl("save", "recent", "-o", "old-kernel.db")
    box.run("sqlite3", "old-kernel.db", "UPDATE processes SET properties = '{}'")
    assert box.query("SELECT pid, step FROM deaths", "old-kernel.db") == [(service.jobs[0].pid, 30)]
    (finding,) = service.fatal("old-kernel.db")
    assert "in step 30" in finding["summary"]


def test_a_job_that_ends_while_no_daemon_runs_is_a_death_of_unknown_cause(box, service):
    job = service.start("step 7; flush 1000")
    box.wait_until(lambda: box.query("SELECT 1 FROM steps", "recent"))
    box.daemon.kill()
    box.daemon.wait()
    job.kill()
    job.wait()
    box.start_daemon("--config", box.folder / "conf")
    box.wait_until(service.fatal)
    (finding,) = service.fatal()
    assert "ended while no daemon ran, and was last seen in step 7" in finding["summary"]
    box.wait_until(lambda: list((box.folder / "sessions").glob("trigger-*-death.db")))


def test_workers_that_end_normally_or_are_dismissed_are_no_deaths_to_any_command(box):
    done = box.record("""
        import multiprocessing, profd, time
        def work(seconds):
            with profd.span("decode"):
                started.release()
                time.sleep(seconds)
        context = multiprocessing.get_context("fork")
        started = context.Semaphore(0)
        profd.step(0)
        workers = [context.Process(target=work, args=(seconds,)) for seconds in (0, 600)]
        for worker in workers:
            worker.start()
            started.acquire()
        workers[1].terminate()
        for worker in workers:
            worker.join()
    """)
    assert box.query("SELECT * FROM deaths") == []
    assert box.profctl("doctor").stdout.startswith("No findings")
    assert "3 ended;" in box.profctl("top").stdout
    commands = [["show"], ["stacks"], ["export", "-o", "-"], ["report", "-o", "r.html"]]
    for output in [done, *(box.profctl(*words) for words in commands)]:
        assert "abrupt" not in output.stdout + output.stderr
    assert "abrupt" not in (box.folder / "r.html").read_text()


def test_no_findings_is_said_only_of_what_was_looked_at(box):
    box.record("pass")
    assert box.profctl("doctor").stdout.startswith("Nothing to examine")
    box.record("import profd\nwith profd.span('a'): pass", session="stepless")
    assert "There are no steps" in box.profctl("doctor").stdout


def test_an_uncaught_exception_and_its_status_are_one_finding(box):
    box.record("import profd\nprofd.step(4)\nraise ValueError('bad')", status=1, expected="")
    (finding,) = json.loads(box.profctl("doctor", "--format", "json").stdout)
    assert "exited with status 1 after the error 'ValueError: bad' in step 4" in finding["summary"]
    assert (finding["fatal"], finding["evidence"]["exit_status"]) == (True, 1)


RANK = """
    import profd, sys
    for seq in range(1, int(sys.argv[1]) + 1):
        profd.step(seq)
        with profd.span("exchange", group="0", seq=seq):
            pass
    print(flush=True)
    exec(input())
"""


@pytest.mark.parametrize(
    ("victims_end", "culprits_signal"),
    [
        ("raise RuntimeError('Connection closed by peer')", None),
        ("raise RuntimeError('Connection closed by peer')", signal.SIGTERM),
        ("sys.exit(1)", None),
    ],
)
def test_the_rank_that_left_comes_first_though_it_is_the_last_to_end(
    box, service, victims_end, culprits_signal
):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for rank, collectives in (("0", "6"), ("1", "5")):
        command = [box.python, box.folder / box.write(RANK), collectives]
        service.jobs.append(subprocess.Popen(command, env=box.env | {"RANK": rank}, **pipes))
        service.jobs[-1].stdout.readline()
    victim, culprit = service.jobs
    service.tell(victim, victims_end)
    service.end(victim)
    if not culprits_signal:
        service.tell(culprit, "sys.exit(1)")
    service.end(culprit, culprits_signal)
    assert service.fatal()[0]["evidence"]["rank"] == 1


def test_jobs_are_kept_apart_and_the_latest_to_fail_comes_first(service):
    flood = service.start("begin flood")
    earlier = service.start("step 1; exit 1")
    service.end(earlier)
    later = service.start("step 2; exit 1")
    service.end(later)
    service.end(flood, signal.SIGKILL)
    order = [each["evidence"]["pid"] for each in service.fatal()]
    assert order == [later.pid, earlier.pid, flood.pid]


def test_a_worker_that_the_job_outlived_is_not_taken_for_the_cause(box, service):
    job = service.start("worker 2")
    box.wait_until(service.fatal)
    service.tell(job, "; ".join(f"step {step}" for step in range(9)) + "; exit 1")
    service.end(job)
    assert [each["evidence"]["exit_status"] for each in service.fatal()] == [1, 2]
