"""The reader of Python's stacks, in real interpreters. The jobs hold most of the assertions."""

import errno
import os
import subprocess
import sys

import pytest
from interpreters import EACH_BUILD, EACH_VERSION, TOOLS, VERSIONS, environment, find, run_job, slow

each_build = pytest.mark.parametrize("python", EACH_BUILD)
each_version = pytest.mark.parametrize("python", EACH_VERSION)
each_version_slowly = pytest.mark.parametrize("python", slow(*VERSIONS))
each_way = pytest.mark.parametrize("way", ["own", "other"])
needs_two_cpus = pytest.mark.skipif(
    len(os.sched_getaffinity(0)) < 2, reason="on one CPU, no stack moves while it is read"
)
MEMORY_CALLS = ("process_vm_readv", "process_vm_writev")
WAITING = ("-c", "import sys; print(1); sys.stdout.flush(); sys.stdin.read()")


@each_build
@each_way
def test_stacks_are_what_python_says(box, python, way):
    run_job(box, python, "still", "everything", way)


@each_version_slowly
def test_every_line_is_what_python_says(box, python):
    run_job(box, python, "still", "every_line", "own", 3000)


@each_build
def test_gil_and_fork(box, python):
    run_job(box, python, "still", "gil_and_fork", "own")


@each_build
@each_way
def test_a_garbage_collection_is_a_frame_of_its_own_thread_alone(box, python, way):
    run_job(box, python, "garbage", "everything", way)


@each_version_slowly
@each_way
def test_subinterpreter_continues_the_stack_of_its_thread(box, python, way):
    run_job(box, python, "still", "subinterpreter", way)


@pytest.mark.slow
@pytest.mark.parametrize(("count", "expected"), [(500, [501, 0]), (4200, [4096, 105])])
def test_many_threads(box, count, expected):
    assert run_job(box, "own", "still", "many_threads", "own", count) == expected


@each_version
def test_code_at_a_reused_address_has_its_own_name(box, python):
    run_job(box, python, "still", "reused_code", "own", 100)


@pytest.mark.slow
def test_memory_is_bounded(box):
    if "LD_PRELOAD" in environment(box):
        pytest.skip("a sanitizer keeps freed memory")
    assert run_job(box, "own", "still", "growth", "other") < 8 << 20


@needs_two_cpus
@each_version_slowly
@each_way
def test_no_torn_stack_is_returned(box, python, way):
    count = 2000 if way == "own" else 200
    for name, result in run_job(box, python, "moving", "trees", way, count).items():
        assert result["wrong"] == 0, name
        assert result["different"] > 3, name
        assert result["torn"] < count / 5, name


@needs_two_cpus
@each_version_slowly
def test_short_calls_keep_their_share(box, python):
    if "LD_PRELOAD" in environment(box):
        pytest.skip("a sanitized reader is too slow for phases as short as this job's")
    for result in run_job(box, python, "moving", "shares", "own", 10_000).values():
        assert result["seen"] == pytest.approx(result["true"], abs=0.04)


@each_version_slowly
def test_code_that_is_freed_meanwhile_is_not_misnamed(box, python):
    result = run_job(box, python, "moving", "changing_code", "own", 5000)
    assert result["made"] > 0
    assert result["wrong"] == []


@each_version_slowly
def test_a_new_thread_is_not_taken_for_another(box, python):
    result = run_job(box, python, "moving", "short_threads", "own", 5000)
    assert result["named"] > 0
    assert result["wrong"] == []


@each_version
def test_stress(box, python):
    seconds = 0.2 if python == "own" else 5
    last_read = run_job(box, python, "stress", seconds, "--probe")
    assert (last_read["error"], last_read["threads"]) == (0, [])


def outermost(read):
    return [thread["frames"][0][0] for thread in read["threads"]]


@pytest.mark.parametrize("when", ["sandbox_first", *slow("sandbox_later")])
@pytest.mark.parametrize("action", ["KILL", *slow("EPERM", "ENOSYS")])
def test_a_sandbox_needs_no_process_vm_calls(box, when, action):
    assert outermost(run_job(box, "own", "refusals", when, action, *MEMORY_CALLS)) == ["<module>"]


@pytest.mark.parametrize("when", ["sandbox_first", *slow("sandbox_later")])
@pytest.mark.parametrize("action", ["EPERM", *slow("ENOSYS")])
@pytest.mark.parametrize("call", ["pwritev", *slow("memfd_create")])
def test_a_sandbox_that_leaves_no_way_is_reported(box, when, action, call):
    read = run_job(box, "own", "refusals", when, action, *MEMORY_CALLS, call)
    assert read["error"] == errno.EPERM
    assert os.strerror(getattr(errno, action)) in read["message"]
    assert call in read["message"]


def test_a_file_of_the_job_is_never_written(box):
    assert outermost(run_job(box, "own", "refusals", "stolen_descriptor")) == ["<module>"]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ("after_its_end", errno.ESRCH, ["there is no process"]),
        ("in_sandbox", errno.EPERM, ["CAP_SYS_PTRACE", "--cap-add SYS_PTRACE", "own user"]),
        ("as_nobody", errno.EPERM, ["belongs to user 0", "CAP_SYS_PTRACE"]),
    ],
)
@pytest.mark.slow
def test_another_process_that_cannot_be_read(box, change, error, words):
    if change == "as_nobody" and os.getuid() != 0:
        pytest.skip("only root can become another user")
    read = run_job(box, "own", "refusals", "other", change, sys.executable, *WAITING)
    assert read["error"] == error
    assert all(word in read["message"] for word in words), read


@pytest.mark.slow
def test_a_process_without_python(box):
    read = run_job(box, "own", "refusals", "other", "", "sh", "-c", "echo; cat")
    assert read["error"] == errno.ENOENT


@pytest.mark.parametrize("python", slow("2.7", "3.6", "3.9"))
def test_an_old_python_is_refused(box, python):
    read = run_job(box, "own", "refusals", "other", "", find(python), *WAITING)
    assert read["error"] == errno.ENOTSUP
    assert "need CPython 3.10 to 3.14" in read["message"]


@pytest.mark.parametrize(
    ("python", "symbol", "offset", "value", "reason"),
    [
        ("3.12", "Py_Version", 0, 0x031400F0, "Python 3.20 is newer"),
        ("3.12", "Py_Version", 0, 0x030B00F0, "laid out"),
        ("3.11", "Py_Version", 0, 0x030C00F0, "laid out"),
        ("3.13", "Py_Version", 0, 0x030E00F0, "laid out"),
        ("3.13", "_PyRuntime", 0, 0, "laid out"),
        ("3.13", "_PyRuntime", 232, 4096, "laid out"),
        ("3.14", "_PyRuntime", 384, 8, "laid out"),
    ],
)
@pytest.mark.slow
def test_an_unknown_layout_is_refused(box, python, symbol, offset, value, reason):
    read = run_job(box, python, "refusals", "overwrite", symbol, offset, value)
    assert read["error"] == errno.ENOTSUP
    assert reason in read["message"]


@pytest.mark.slow
def test_the_layouts_are_those_of_the_headers(box):
    headers = [path for name in VERSIONS for path in TOOLS.glob(f"cpython-{name}/include/python3*")]
    if len(headers) < len(VERSIONS):
        pytest.skip("`make interpreters` needs micromamba")
    made = subprocess.check_output(
        [sys.executable, box.source / "scripts/python_layouts.py", *headers]
    )
    assert made == (box.source / "client/stacks/python_layouts.inc").read_bytes()
