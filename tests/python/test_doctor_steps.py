"""The doctor on steps and ranks: programs with each fault, and their healthy twins."""

import json
import shlex
import signal
import subprocess

import pytest

MS = 1_000_000


def findings(box, kind, *words):
    output = box.profctl("doctor", *(words or ["s"]), "--format", "json").stdout
    return [finding for finding in json.loads(output) if finding["kind"] == kind]


def shown_spans(box, finding):
    """The names in the trace that the finding's command exports."""
    words = shlex.split(finding["command"])
    box.profctl(*words[1:])
    return {event["name"] for event in box.trace(words[-1])["traceEvents"]}


CHECKPOINTS = """
    import profd, sys, threading, time
    turn = threading.Semaphore(0)
    def worker():
        while True:
            with profd.span("wait for work"):
                turn.acquire()
    threading.Thread(target=worker, daemon=True).start()
    with profd.span("main"):
        for step in range(20):
            profd.step(step)
            with profd.span("forward"):
                time.sleep(1 if step == 0 else 0.01)
            with profd.span("save <\\"checkpoint\\">"):
                time.sleep(1 if str(step) in sys.argv else 0)
            turn.release()
        time.sleep(1.2)
"""


def test_slow_steps_with_one_cause_are_one_finding(box):
    box.record(CHECKPOINTS, 7, 14)
    finding = findings(box, "slow_step")[0]
    evidence = finding["evidence"]
    assert evidence["span"] == evidence["grown"][0]["span"] == 'save <"checkpoint">'
    assert {7, 14} <= {step["step"] for step in evidence["steps"]}
    assert evidence["grown"][0]["more_dur"] > 900 * MS
    assert finding["cost"] > 1500 * MS
    assert evidence["span"] in shown_spans(box, finding)
    assert findings(box, "slow_step", "s", "--steps", "10..18")[0]["evidence"]["step"] == 14
    assert findings(box, "slow_step", "s", "--steps", "8..11") == []


def import_checkpoints(box, saves_between_steps=False):
    """Rank 0 saves for 400 ms after every tenth all-reduce, and the others wait in their next."""
    for rank in range(3):
        events, now = [], 1000
        for step in range(200):
            saves = rank == 0 and step % 10 == 5
            waits = rank > 0 and step % 10 == 6
            parts = [("forward", 20_000), ("all_reduce", 200 + 400_000 * waits)]
            parts += [("save", 400_000)] * saves
            dur = sum(dur for _, dur in parts) - 400_000 * (saves and saves_between_steps)
            events.append((f"ProfilerStep#{step}", now, dur))
            for name, dur in parts:
                events.append((name, now, dur))
                now += dur
        common = {"ph": "X", "cat": "user_annotation", "pid": 1, "tid": 1}
        spans = [common | {"name": name, "ts": ts, "dur": dur} for name, ts, dur in events]
        trace = {"distributedInfo": {"rank": rank}, "traceEvents": spans}
        (box.folder / f"{rank}.json").write_text(json.dumps(trace))
    box.profctl("import", "0.json", "1.json", "2.json", "-o", "job.db")


def test_ranks_that_wait_in_their_next_step_are_not_blamed_or_counted_again(box):
    import_checkpoints(box)
    for rank in range(3):
        box.profctl("save", "job.db", "--rank", rank, "-o", f"host{rank}.db")
    skewed = ["./host0.db", "./host1.db", "./host2.db", "--offset", "./host0.db=300s"]
    for sessions in (["job.db"], skewed):
        (finding,) = findings(box, "slow_step", *sessions)
        evidence = finding["evidence"]
        assert (evidence["rank"], evidence["span"], evidence["slow_processes"]) == (0, "save", 3)
        assert finding["cost"] == 18 * 400 * MS
        assert "waited" not in finding["summary"]


@pytest.mark.parametrize(("saves_between_steps", "words"), [(True, []), (False, ["--rank", 1])])
def test_growth_in_a_collective_is_called_waiting(box, saves_between_steps, words):
    import_checkpoints(box, saves_between_steps)
    (finding,) = findings(box, "slow_step", "job.db", *words)
    assert "'all_reduce', where it waited for other ranks" in finding["summary"]
    assert "less often" not in json.dumps(finding)


def test_a_slow_step_is_found_in_a_narrow_window_and_in_the_one_that_is_printed(box):
    import_checkpoints(box)
    (finding,) = findings(box, "slow_step", "job.db", "--steps", "40..49")
    words = shlex.split(finding["command"])
    printed = words[words.index("--from") :][:4]
    for window in (printed, ["--steps", "44..46"], ["--steps", "45..45", "--rank", 0]):
        (finding,) = findings(box, "slow_step", "job.db", *window)
        evidence = finding["evidence"]
        assert (evidence["step"], evidence["typical_dur"]) == (45, 20_200_000)
        assert [(row["span"], row["more_dur"]) for row in evidence["grown"]] == [("save", 400 * MS)]
    assert findings(box, "slow_step", "job.db", "--steps", "41..43") == []


def test_warm_up_an_open_last_step_an_idle_worker_and_a_frame_are_no_faults(box):
    box.record(CHECKPOINTS)
    assert findings(box, "hang") == []
    # A loaded machine may really hold up a step, but none is blamed that it did not.
    usual = box.column("SELECT dur FROM steps WHERE step BETWEEN 1 AND 18")
    assert findings(box, "slow_step") == [] or max(usual) > min(usual) + 50 * MS
    assert all(0 < each["evidence"]["step"] < 19 for each in findings(box, "slow_step"))


LOADING = """
    import profd, queue, sys, threading, time
    name, load, work, ends = sys.argv[1], float(sys.argv[2]), float(sys.argv[3]), len(sys.argv) > 4
    batches = queue.Queue(4)
    def loader():
        while True:
            with profd.span("load batch"):
                time.sleep(load)
                batches.put(1)
    threading.Thread(target=loader, daemon=True).start()
    for step in range(15):
        with profd.span(name):
            batches.get()
        profd.step(step)
        with profd.span("batch"):
            time.sleep(work)
        if ends:
            profd.step_end()
"""


@pytest.mark.parametrize(
    ("name", "ends"), [("wait for batch", []), ("data", ["ends"]), ("## nextBatch ##", [])]
)
def test_a_slow_loader_is_found_within_steps_and_between_them(box, name, ends):
    box.record(LOADING, name, 0.05, 0.002, *ends)
    (finding,) = findings(box, "input_bound")
    assert finding["evidence"]["span"] == name
    assert finding["evidence"]["percent"] > 40
    assert name in shown_spans(box, finding)


def test_a_loader_that_keeps_ahead_is_no_fault(box):
    box.record(LOADING, "wait for batch", 0.001, 0.06)
    assert findings(box, "input_bound") == []


# Three ranks meet at a real barrier. One is late or stuck, by the arguments.
RANKS = """
    import multiprocessing, os, profd, sys, time
    style, fault = sys.argv[1:]
    def train(rank, barrier):
        os.environ["RANK"] = str(rank)
        with profd.span("main"):
            for step in range(18):
                if style != "stepless":
                    profd.step(step)
                with profd.span("forward"):
                    time.sleep(0.005)
                with profd.span("augment"):
                    is_late = rank == {"late": 1, "turns": step % 3}.get(fault)
                    time.sleep(0.06 if is_late else 0)
                if fault == "killed" and (rank, step) == (2, 9):
                    with profd.span("backward"):
                        time.sleep(0.1)
                        os.kill(os.getpid(), 9)
                if fault in ("stuck", "gone") and (rank, step) == (2, 9):
                    if fault == "gone":
                        return
                    with profd.span("write log"):
                        time.sleep(600)
                identity = {} if style == "bare" else {"group": "world", "seq": step}
                with profd.span("all_reduce" if style == "bare" else "exchange", **identity):
                    barrier.wait()
    if __name__ == "__main__":
        context = multiprocessing.get_context("spawn")
        barrier = context.Barrier(3)
        ranks = [context.Process(target=train, args=(rank, barrier)) for rank in range(3)]
        for rank, process in enumerate(ranks):
            os.environ["RANK"] = str(rank)
            process.start()
        for process in ranks:
            process.join()
"""


@pytest.mark.parametrize("style", ["numbered", "bare", "stepless"])
def test_the_rank_that_the_others_wait_for_is_named(box, style):
    box.record(RANKS, style, "late")
    (finding,) = findings(box, "straggler")
    assert finding["evidence"]["rank"] == 1
    assert finding["evidence"]["delay_dur"] > 20 * MS
    assert style == "stepless" or "'augment'" in finding["summary"]
    last = "SELECT last_rank FROM collective_waits GROUP BY 1 ORDER BY count(*) DESC"
    assert box.column(last)[0] == 1


def test_a_straggler_is_found_across_sessions_whose_clocks_differ(box):
    box.record(RANKS, "numbered", "late")
    for rank in range(3):
        box.profctl("save", "s", "--rank", rank, "-o", f"host{rank}.db")
    files = [f"./host{rank}.db" for rank in range(3)]
    (finding,) = findings(box, "straggler", *files, "--offset", "./host1.db=-30s")
    assert finding["evidence"]["rank"] == 1


def test_ranks_that_take_turns_at_being_late_are_no_fault(box):
    box.record(RANKS, "numbered", "turns")
    assert box.column("SELECT count(*) FROM collective_waits") == [54]
    assert findings(box, "straggler") == findings(box, "hang") == []


@pytest.fixture
def launch(box):
    """Starts a script under the live session `s`, and gives the function that kills it."""
    box.start_daemon()
    box.profctl("start", "s")
    jobs = []

    def kill():
        for job in jobs:
            if job.returncode is None:
                box.run("kill", f"-{signal.SIGKILL}", "--", f"-{job.pid}")
                job.wait()

    def start(text, *words):
        command = [box.python, box.write(text), *words]
        env = box.env | {"PROFD_JOB": "job"}
        jobs.append(subprocess.Popen(command, cwd=box.folder, env=env, start_new_session=True))
        return kill

    yield start
    kill()


@pytest.mark.parametrize(
    ("style", "fault"), [("numbered", "stuck"), ("bare", "stuck"), ("stepless", "gone")]
)
def test_a_hang_names_the_rank_that_never_entered(box, launch, style, fault):
    kill = launch(RANKS, style, fault)
    box.wait_until(lambda: any("never" in each["summary"] for each in findings(box, "hang")))

    def check():
        (finding,) = findings(box, "hang")
        assert finding["fatal"]
        assert finding["evidence"]["missing_rank"] == 2
        absent, waiting = finding["evidence"]["ranks"]
        assert (absent["ranks"], absent["state"]) == ("2", "never entered")
        assert (waiting["ranks"], waiting["state"]) == ("0 1", "entered")
        assert ("is in 'write log'" if fault == "stuck" else "has ended") in finding["summary"]
        assert waiting["span"] in shown_spans(box, finding)

    check()
    kill()
    box.profctl("stop", "s")
    check()
    if style != "stepless":
        assert findings(box, "hang", "s", "--steps", "2..6") == []


def test_a_death_comes_before_the_hang_that_it_caused(box, launch):
    launch(RANKS, "numbered", "killed")
    box.wait_until(lambda: any("has ended" in each["summary"] for each in findings(box, "hang")))
    death, hang = json.loads(box.profctl("doctor", "s", "--format", "json").stdout)[:2]
    assert (death["kind"], death["evidence"]["rank"]) == ("error", 2)
    assert (hang["kind"], hang["evidence"]["missing_rank"]) == ("hang", 2)
    assert "why that rank ended" in hang["advice"]
    assert "py-spy" not in hang["advice"]


def test_a_span_that_is_stuck_in_one_process_is_a_hang(box, launch):
    launch("""
        import profd, time
        for step in range(10):
            profd.step(step)
            with profd.span("train"), profd.span("wait for batch"):
                time.sleep(600 if step == 9 else 0.002)
    """)
    box.wait_until(lambda: findings(box, "hang"))
    (finding,) = findings(box, "hang")
    assert finding["evidence"]["span"] == "wait for batch"
    assert finding["evidence"]["open_dur"] > 20 * finding["evidence"]["usual_dur"] > 0


def test_a_wait_that_timed_out_and_ended_the_job_is_a_hang(box):
    script = """
        import profd, time
        for step in range(10):
            profd.step(step)
            with profd.span("barrier"):
                time.sleep(0.002)
                if step == 9:
                    time.sleep(4)
                    raise TimeoutError
    """
    box.record(script, status=1, expected="")
    (finding,) = findings(box, "hang")
    assert (finding["evidence"]["span"], finding["fatal"]) == ("barrier", True)
    first, second = json.loads(box.profctl("doctor", "s", "--format", "json").stdout)[:2]
    assert (first["kind"], second["kind"]) == ("hang", "error")


def test_a_forked_worker_that_was_slow_once_and_went_on_is_no_hang(box):
    box.record("""
        import multiprocessing, profd, time
        def work():
            for item in range(20):
                with profd.span("decode"):
                    time.sleep(2 if item == 15 else 0.002)
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """)
    assert box.column("SELECT end_reason FROM processes") == ["exit", "exit"]
    assert findings(box, "hang") == []


FIRST_CHECKPOINT = """
    import os, profd, sys, time
    for step in range(10):
        profd.step(step)
        with profd.span("train_step"):
            time.sleep(0.002)
            if step == 9 and sys.argv[1] == "stuck":
                with profd.span("save_checkpoint"):
                    time.sleep(600)
    with profd.span("save_checkpoint"):
        time.sleep(6)
    profd.flush()
    os._exit(0)
"""


def test_a_live_hang_names_the_innermost_span(box, launch):
    launch(FIRST_CHECKPOINT, "stuck")
    box.wait_until(lambda: findings(box, "hang"))
    (finding,) = findings(box, "hang")
    assert finding["evidence"]["innermost_span"] == "save_checkpoint"
    assert "'save_checkpoint'" in finding["summary"]


def test_a_last_checkpoint_that_ended_is_no_hang(box):
    box.record(FIRST_CHECKPOINT, "healthy")
    assert box.column("SELECT end_reason FROM processes") == ["exit"]
    assert findings(box, "hang") == []
