"""Sessions that the script starts, stops and reads itself."""

import json
import socket

import pytest


def names_in(trace):
    return [e["name"] for e in trace["traceEvents"] if e["ph"] == "X" and e["cat"] == "python"]


def test_record_brings_up_a_daemon_and_works_any_number_of_times(box):
    box.name_no_socket()
    done = box.script("""
        import os, pathlib, profd
        for number in range(5):
            with profd.span("between"): pass
            with profd.record(pathlib.Path(f"-{number}.json")):
                with profd.span(f"round {number}"): pass
    """)
    assert done.stdout + done.stderr == ""
    for number in range(5):
        trace = box.trace(f"./-{number}.json")
        assert (names_in(trace), trace["profd"]["missing"]) == ([f"round {number}"], [])


def test_record_exports_when_its_block_fails_and_refuses_a_bad_path_first(box):
    box.start_daemon()
    done = box.script(
        """
        import os, profd
        try:
            with profd.record("nowhere/trace.json"): print("ran")
        except profd.Error as error: print(error)
        with profd.record("trace.json"), profd.span("x"):
            os.chdir("/")
            raise KeyError("mine")
        """,
        status=1,
    )
    assert done.stdout.startswith(f"cannot write {box.folder}/nowhere/trace.json: No such file")
    assert done.stderr.endswith("KeyError: 'mine'\n")
    assert names_in(box.trace("trace.json")) == ["x"]


def test_start_pause_resume_export_stats_and_stop(box):
    box.start_daemon()
    done = box.script("""
        import json, profd
        def emit(name):
            profd.step()
            with profd.span(name): pass
        for name in ("first", "second"):
            assert profd.start(name) == name
            emit("a"); profd.pause(); emit("b"); profd.resume(); emit("c"); emit("c")
            profd.export(f"{name}-live.json")
            assert profd.stop() == name
            emit("d")
        profd.export("steps.json", "first", steps=range(2, 4), min_dur=0)
        print(json.dumps(profd.stats(category=["python"], sort="count", last=3600)))
    """)
    assert done.stderr == ""
    assert [(row["name"], row["count"]) for row in json.loads(done.stdout)] == [("c", 2), ("a", 1)]
    for name in ("first", "second"):
        assert names_in(box.trace(f"{name}-live.json")) == ["a", "c", "c"]
    assert names_in(box.trace("steps.json")) == ["c", "c"]


def test_a_session_covers_descendants_only_and_stops_with_the_script(box):
    box.start_daemon()
    box.profctl("start", "others")
    box.script("""
        import os, profd, subprocess, sys
        profd.start("s")
        subprocess.run([sys.executable, "-c", "import profd; profd.instant('child')"])
        if os.fork() == 0: sys.exit()
        os.wait()
        profd.instant("parent")
    """)
    assert box.column("SELECT name FROM instants ORDER BY ts") == ["child", "parent"]
    states = json.loads(box.profctl("list", "--format", "json").stdout)
    assert {row["name"]: row["state"] for row in states} == {"s": "stopped", "others": "recording"}


def test_under_run_the_calls_mean_its_session(box):
    box.start_daemon()
    box.record("""
        import profd, subprocess, sys
        subprocess.run([sys.executable, "-c", "import profd; profd.start('newer')"])
        profd.instant("kept"); profd.pause(); profd.instant("left out"); profd.resume()
        assert profd.connect().execute("SELECT name FROM instants").fetchall() == [("kept",)]
    """)
    assert list(box.losses()) == ["paused"]


def test_what_is_missing_is_logged(box):
    box.start_daemon()
    done = box.script("import profd\nwith profd.record('trace.json'): profd.counter('x', None)")
    assert done.stderr.startswith("profd: missing (bad_value): 1 event")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("stop()", "no session that is recording; call profd.start()"),
        ("start('a/b')", "a/b"),
        ("start(keep='soon')", "soon"),
        ("export('x.json', 'nothing')", "nothing"),
        ("connect('script.py')", "script.py"),
    ],
)
def test_a_mistake_is_a_clear_error(box, call, message):
    box.start_daemon()
    box.profctl("start", "others")
    last = box.script(f"import profd; profd.{call}", status=1).stderr.partition("profd.Error: ")[2]
    assert message in last


def test_a_script_that_ignores_its_children_still_learns_of_failures(box):
    box.name_no_socket()
    done = box.script("""
        import profd, signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        with profd.record("trace.json", "s") as session, profd.span("x"): print(session)
        try: profd.export("other.json", "nothing")
        except profd.Error as error: print("nothing" in str(error))
    """)
    assert (done.stdout, done.stderr) == ("s\nTrue\n", "")
    assert names_in(box.trace("trace.json")) == ["x"]


def test_a_daemon_that_a_job_brings_up_says_nothing_to_the_manager_of_that_job(box):
    box.name_no_socket()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(box.folder / "notify"))
        box.profctl("run", "--", "true", env={"NOTIFY_SOCKET": manager.getsockname()})
        with pytest.raises(BlockingIOError):
            manager.recv(100, socket.MSG_DONTWAIT)
