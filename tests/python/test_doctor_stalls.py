"""Jobs that stop stepping, wherever they are, and their healthy twins."""

import json
import signal
import subprocess

import pytest

JOB = """
    import gc, os, profd, sys, threading, time
    case = sys.argv[1]
    def repeat(name, dur, gap=0.0):
        while True:
            with profd.span(name):
                time.sleep(dur)
            time.sleep(gap)
    def beside(*words):
        threading.Thread(target=repeat, args=words, daemon=True).start()
    def train(steps):
        for step in steps:
            profd.step(step)
            with profd.span("forward"):
                time.sleep(0.01)
            if case == "between steps":
                profd.step_end()
    def wait():
        profd.flush()
        print(flush=True)
        sys.stdin.read()
    if case == "heartbeat":
        beside("report", 0.02)
    if case == "server":
        with profd.span("request"):
            pass
    elif case == "idle worker":
        with profd.span("wait for work"):
            wait()
    elif case == "trains on a thread":
        threading.Thread(target=lambda: (train(range(30)), repeat("test", 0.02))).start()
    else:
        train(range(30))
    if case == "in a frame":
        with profd.span("epoch"):
            train(range(30, 60))
            wait()
    if case in ("evaluates", "collects garbage", "frozen"):
        print(flush=True)
    if case == "evaluates":
        repeat("evaluate", 0.002, 0.1)
    if case == "evaluates on a thread":
        beside("evaluate", 0.02)
    if case == "frozen":
        train(range(30, 10**9))
    while case == "collects garbage":
        gc.collect()
        time.sleep(0.5)
    wait()
"""
SICK = ["in a step", "between steps", "in a frame", "heartbeat", "collects garbage", "frozen"]
WELL = ["evaluates", "evaluates on a thread", "trains on a thread", "server", "idle worker"]
CONFIG = "[disk]\nmin_free = 0\n[triggers]\nafter = 10ms\nslow_step = 0\n"


@pytest.fixture
def start(box):
    """Starts a script as a job of the service, and returns once it has printed a line."""
    jobs = []

    def start_job(text, *words, config=CONFIG, **variables):
        if not box.daemon:
            box.start_daemon("--config", box.folder / box.write(config, "conf"))
        command = [box.python, box.write(text, f"job{len(jobs)}.py"), *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        jobs.append(subprocess.Popen(command, cwd=box.folder, env=box.env | variables, **pipes))
        jobs[-1].stdout.readline()
        return jobs[-1]

    yield start_job
    for job in jobs:
        job.kill()
        job.communicate()


def table(box, *words):
    return json.loads(box.profctl(*words, "--format", "json").stdout)


def hangs(box, *words):
    found = table(box, "doctor", *words)
    return {each["evidence"]["pid"]: each for each in found if each["kind"] == "hang"}


def test_a_stall_is_found_wherever_it_is_and_after_the_job_is_killed(box, start):
    jobs = {case: start(JOB, case) for case in [*WELL, "finishes", *SICK]}
    jobs["frozen"].send_signal(signal.SIGSTOP)
    sick = {jobs[case].pid for case in SICK}
    box.wait_until(lambda: sick <= set(hangs(box)))
    jobs["finishes"].communicate()
    found = hangs(box)
    assert set(found) == sick and all(each["fatal"] for each in found.values())
    plain, framed, frozen = (found[jobs[c].pid] for c in ("in a step", "in a frame", "frozen"))
    assert "since step 29" in plain["summary"] and "is in no span" in plain["summary"]
    assert plain["evidence"]["open_dur"] >= 5e9 > 20 * plain["evidence"]["usual_dur"] > 0
    assert (framed["evidence"]["step"], framed["evidence"]["span"]) == (59, "epoch")
    assert "is frozen" in frozen["summary"] and "SIGSTOP" in frozen["advice"]

    states = dict.fromkeys(WELL, "running") | dict.fromkeys(SICK, "stuck")
    states |= {"frozen": "silent", "finishes": "ended"}
    expected = {jobs[case].pid: state for case, state in states.items()}
    box.wait_until(lambda: {row["pid"]: row["state"] for row in table(box, "top")} == expected)
    assert " s in no span" in box.profctl("top").stdout

    endings = {"in a step": signal.SIGTERM, "in a frame": signal.SIGINT}
    for case in [*SICK, *WELL]:
        jobs[case].send_signal(endings.get(case, signal.SIGKILL))
        jobs[case].wait()
    box.wait_until(lambda: box.column("SELECT count(end_ts) FROM processes", "recent") == [12])
    assert set(hangs(box)) == sick
    first, second = table(box, "doctor", "--pid", jobs["in a step"].pid)
    assert (first["kind"], second["evidence"]["exit_signal"]) == ("hang", signal.SIGTERM)


def test_a_pause_that_the_job_has_come_through_before_is_given_time(box, start):
    script = """
        import profd, sys, time
        for step in range(20):
            profd.step(step)
            time.sleep(4.5 if step == 10 else 0.01)
        print(flush=True)
        sys.stdin.read()
    """
    start(script)
    box.wait_until(lambda: hangs(box))
    (ts,) = box.column("SELECT ts FROM steps WHERE open", "recent")
    assert hangs(box, "--to", f"@{ts // 10**9 + 8}") == {}


def test_time_that_was_not_recorded_is_no_stall(box, start):
    job = start(JOB, "in a step")
    other = start(JOB, "in a step")
    box.wait_until(lambda: len(hangs(box)) == 2)
    box.profctl("save", "recent", "-o", "copy.db")
    loss = f"""INSERT INTO losses SELECT ts, 3600e9, pid, 5, 'outline_only', process_id
        FROM steps WHERE open AND pid = {job.pid}"""
    box.run("sqlite3", "copy.db", loss)
    assert set(hangs(box, "./copy.db")) == {other.pid}
    box.run("sqlite3", "copy.db", "UPDATE losses SET process_id = NULL, pid = NULL")
    assert hangs(box, "./copy.db") == {}


def test_ranks_that_wait_for_one_that_evaluates_are_stuck_only_once_that_stops(box, start):
    script = """
        import profd, select, sys, time
        for step in range(10):
            profd.step(step)
            with profd.span("barrier"):
                time.sleep(0.01)
        print(flush=True)
        while sys.argv[1] == "evaluate" and not select.select([sys.stdin], [], [], 0.05)[0]:
            with profd.span("evaluate"):
                pass
        if sys.argv[1] == "barrier":
            with profd.span("barrier"):
                time.sleep(900)
        time.sleep(900)
    """
    ranks = [
        start(script, role, RANK=str(rank))
        for rank, role in enumerate(["evaluate", "barrier", "no span"])
    ]
    waited = "SELECT 1 FROM steps WHERE rank = 2 AND dur > 7e9"
    box.wait_until(lambda: box.query(waited, "recent"))
    assert hangs(box) == {}
    assert {row["state"] for row in table(box, "top")} == {"running"}
    ranks[0].stdin.write(b"\n")
    ranks[0].stdin.flush()
    box.wait_until(lambda: hangs(box))
    assert "ranks 0 and 2 never entered" in hangs(box)[ranks[1].pid]["summary"]


def await_stall_trigger(box):
    def saved():
        return [path.stem for path in (box.folder / "sessions").glob("trigger-*-stall.db")]

    box.wait_until(saved)
    return saved()[0]


def test_the_session_that_a_stall_triggered_shows_it_however_soon_that_fires(box, start):
    job = start(JOB, "in a step", config=CONFIG + "stall = 1s\n")

    saved = await_stall_trigger(box)
    assert hangs(box, saved)[job.pid]["fatal"]
    assert [row["state"] for row in table(box, "top", saved)] == ["stuck"]


RENDEZVOUS = """
    import profd, sys, time
    with profd.span(sys.argv[1]):
        print(flush=True)
        sys.stdin.read()
        time.sleep(2)
        raise TimeoutError("timed out waiting for the other ranks")
"""


@pytest.mark.parametrize(
    ("places", "words"),
    [
        (["load data"], "rank 1 did not arrive, and is in 'load data'"),
        ([], "ranks 1 and 2 did not arrive, or ran on another host"),
    ],
)
def test_a_rendezvous_names_the_ranks_that_did_not_arrive(box, start, places, words):
    ranks = [
        start(RENDEZVOUS, place, RANK=str(rank), WORLD_SIZE="3")
        for rank, place in enumerate(["init_process_group", *places])
    ]
    assert hangs(box) == {}
    ranks[0].communicate()
    box.wait_until(lambda: hangs(box))
    first = table(box, "doctor")[0]
    assert (first["kind"], first["fatal"], first["evidence"]["missing_rank"]) == ("hang", True, 1)
    assert words in first["summary"]


@pytest.mark.parametrize(
    ("place", "words"),
    [("init_process_group", "rank 1 did not arrive"), ("load data", "rank 0 has begun no step")],
)
def test_a_rank_that_fired_a_stall_before_any_step_is_a_hang(box, start, place, words):
    start(RENDEZVOUS, place, config=CONFIG + "stall = 2s\n", RANK="0", WORLD_SIZE="2")
    (finding,) = hangs(box, await_stall_trigger(box)).values()
    assert finding["fatal"] and words in finding["summary"]
