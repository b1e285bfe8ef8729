"""Verdicts on what only the Python package records. tests/verdicts/ has the rest."""

import json
import shutil
import subprocess

import pytest


def diff(box, *words):
    return json.loads(box.profctl("diff", *words, "--format", "json").stdout)


def pick(rows, kind, *columns):
    return [tuple(row[column] for column in columns) for row in rows if row["kind"] == kind]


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
    assert "No findings" in box.profctl("doctor").stdout
    assert "3 ended;" in box.profctl("top").stdout
    commands = [["show"], ["stacks"], ["export", "-o", "-"], ["report", "-o", "r.html"]]
    for output in [done, *(box.profctl(*words) for words in commands)]:
        assert "abrupt" not in output.stdout + output.stderr
    assert "abrupt" not in (box.folder / "r.html").read_text()


def test_an_uncaught_exception_its_spans_and_its_status_are_one_finding(box):
    script = """
        import profd
        profd.step(4)
        with profd.span("epoch"), profd.span("forward"):
            raise ValueError("bad")
    """
    box.record(script, status=1, expected="")
    (finding,) = json.loads(box.profctl("doctor", "--format", "json").stdout)
    evidence = finding["evidence"]
    assert "exited with status 1 after the error 'ValueError: bad' in " in finding["summary"]
    assert "in step 4" in finding["summary"] and finding["fatal"]
    assert (evidence["exit_status"], evidence["exception"]) == (1, "ValueError")
    assert evidence["span"] == "forward"
    assert [span["name"] for span in evidence["open_spans"]] == ["forward", "epoch"]


JOB = """
    import sys, threading, profd, scipy
    profd.flush()
    def wait():
        with profd.span("wait"):
            ready.wait()
            threading.Event().wait()
    ready = threading.Barrier(int(sys.argv[1]) + 1)
    for _ in range(int(sys.argv[1])):
        threading.Thread(target=wait, daemon=True).start()
    ready.wait()
    for step in range(10):
        profd.step(step)
    profd.flush()
    print(flush=True)
    sys.stdin.read()
"""


def test_a_live_job_is_compared_in_packages_threads_and_command(box):
    box.write("__version__ = '1.13.0'", "scipy.py")
    box.record(JOB, "1", session="old", input="")
    shutil.rmtree(box.folder / "__pycache__", ignore_errors=True)
    box.write("__version__ = '1.14.1'", "scipy.py")
    command = [box.programs / "profctl", "run", "-s", "new", "--", box.python, "script.py", "4"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=box.folder, env=box.env, **pipes) as job:
        job.stdout.readline()
        rows = diff(box, "old", "new")
    assert pick(rows, "version", "name", "a", "b") == [("scipy", "1.13.0", "1.14.1")]
    assert pick(rows, "threads", "name", "a", "b") == [("threads", "2", "5")]
    assert pick(rows, "command", "b")[0][0].endswith("script.py 4")


def test_another_driver_and_other_gpus_are_named(box):
    fake = box.build / "programs/fake_nvml_new/libnvidia-ml.so.1"
    if not fake.exists():
        pytest.skip("the fake NVML is not built, as NVIDIA's header could not be fetched")
    box.env |= {"LD_LIBRARY_PATH": str(fake.parent), "FAKE_NVML": str(box.folder)}
    job = """
        import subprocess, sys, time, profd
        profd.step(0)
        profd.flush()
        ask = [sys.argv[1], "query", "SELECT properties FROM processes"]
        deadline = time.monotonic() + 60
        while b"gpu_driver" not in subprocess.run(ask, capture_output=True).stdout:
            assert time.monotonic() < deadline
        import scipy  # The job's own properties change, and must not displace the daemon's.
        profd.flush()
    """
    box.write("__version__ = '1'", "scipy.py")
    for session in ("old", "new"):
        box.record(job, box.programs / "profctl", session=session)
        box.stop_daemons()
        box.daemon = None
        (box.folder / "upgraded").touch()
    box.run("sqlite3", "sessions/new.db", "DELETE FROM gpus WHERE number = 1")
    rows = diff(box, "sessions/old.db", "sessions/new.db")
    assert pick(rows, "driver", "a", "b") == [("550.54.15", "570.86.10")]
    assert pick(rows, "gpu", "a", "b") == [("2 x Fake H100, 80 GiB", "1 x Fake H100, 80 GiB")]
