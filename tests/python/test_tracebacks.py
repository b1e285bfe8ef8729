"""Uncaught exceptions of Python programs that never import profd."""

import os
import sys

import pytest

slow = pytest.mark.slow

FAILS = """
import sys, threading
class Bad(Exception): pass
def fails(): raise Bad("no batch")
def in_thread():
    thread = threading.Thread(target=fails)
    thread.start()
    thread.join()
"""

IN_WORKER = """
import multiprocessing
if __name__ == "__main__":
    worker = multiprocessing.get_context(sys.argv[1]).Process(target=fails)
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.fixture(autouse=True, params=os.environ.get("PROFD_TEST_PYTHONS", sys.executable).split())
def cpython(box, request):
    box.python = request.param


def errors_of(box, script, *words):
    """Also checks that the job's output and status are what they are without profd."""
    plain = box.script(script, *words, status=None)
    done = box.record(script, *words, status=None, expected="")
    own = [line for line in done.stderr.splitlines() if not line.startswith(("profctl: ", "  `"))]
    assert own == plain.stderr.splitlines()
    assert done.stdout == plain.stdout
    assert done.returncode == plain.returncode
    sql = "SELECT message, json_extract(args, '$.traceback') FROM errors ORDER BY ts"
    return box.query(sql)


def test_those_of_a_thread_and_the_main_one_are_in_errors_stacks_and_doctor(box):
    script = FAILS + "print(threading.excepthook is threading.__excepthook__)\nin_thread()\n1 / 0"
    (thread, of_thread), (main, of_main) = errors_of(box, script)
    assert (thread, main) == ("Bad: no batch", "ZeroDivisionError: division by zero")
    assert of_thread.endswith('script.py", line 4, in fails\n')
    assert of_main == f'  File "{box.folder}/script.py", line 11, in <module>\n'
    text = box.profctl("stacks", "s").stdout
    assert "line 4, in fails\n    Bad: no batch" in text and main in text
    assert "line 11, in <module>" in box.profctl("doctor", "s", status=None).stdout


@pytest.mark.parametrize("start", ["", "import profd"])
@pytest.mark.parametrize(
    ("raising", "has_cause"),
    [
        ("raise ValueError('last') from error", True),
        pytest.param("raise ValueError('last')", True, marks=slow),
        pytest.param("raise ValueError('last') from None", False, marks=slow),
        pytest.param("raise ExceptionGroup('last', [error]) from None", True, marks=slow),
        pytest.param("error.__cause__ = error; raise ValueError('last')", True, marks=slow),
    ],
)
def test_what_led_to_it_is_kept(box, start, raising, has_cause):
    if box.script(f"{start}\nExceptionGroup", status=None).returncode != 0:
        pytest.skip("this Python has no groups, or the package does not serve it")
    script = f"{start}{FAILS}try: fails()\nexcept Bad as error: {raising}"
    [(message, traceback)] = errors_of(box, script)
    cause, _, own = traceback.rpartition("Bad: no batch\nThat led to:\n")
    assert "last" in message and "line 10, in <module>" in own and "in fails" not in own
    assert ("line 4, in fails" in cause) == has_cause


@slow
def test_an_error_that_the_job_reports_with_a_traceback_is_not_an_uncaught_one(box):
    if box.script("import profd", status=None).returncode != 0:
        pytest.skip("the package does not serve this Python")
    report = "import profd\nprofd.error('retrying', exception='Bad', traceback='here')\n"
    box.record(FAILS + report + "in_thread()", expected="")
    text = box.profctl("stacks", "s").stdout
    assert "Bad: no batch" in text and "retrying" not in text
    assert box.query("SELECT * FROM uncaught_errors") == []


@slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_that_of_a_worker_is_kept_once(box, method):
    ((message, traceback),) = errors_of(box, FAILS + IN_WORKER, method)
    assert message == "Bad: no batch" and traceback.endswith("in fails\n")


@slow
@pytest.mark.parametrize(
    ("ending", "messages"),
    [
        ("sys.exit(3)", []),
        ("raise KeyboardInterrupt", []),
        ("threading.Thread(target=sys.exit).start()", []),
        ("import traceback\ntry: fails()\nexcept Bad: traceback.print_exc()", []),
        ("sys.excepthook = lambda *_: print('own')\nfails()", ["Bad: no batch"]),
        ("import queue\nraise queue.Full", ["queue.Full"]),
        ("Bad.__str__ = lambda _: 1 / 0\nfails()", ["Bad: ?"]),
        ("raise ValueError('\\udcff \\x1b[2J')", ["ValueError: \\udcff \x1b[2J"]),
        ("def deep(): deep()\ndeep()", ["RecursionError: maximum recursion depth exceeded"]),
    ],
)
def test_only_faults_are_kept_however_odd_they_are(box, ending, messages):
    errors = errors_of(box, FAILS + ending)
    assert [message for message, _ in errors] == messages
    assert all(1 <= traceback.count("\n") <= 30 for _, traceback in errors)


@slow
def test_importing_profd_does_not_double_them(box):
    if box.script("import profd", status=None).returncode != 0:
        pytest.skip("the package does not serve this Python")
    box.record(FAILS + "import profd\nin_thread()\nfails()", status=1, expected="")
    assert box.column("SELECT message FROM errors") == ["Bad: no batch"] * 2
