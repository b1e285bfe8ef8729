"""Python programs that never import profd: when the library starts, and that it does no harm."""

import os
import subprocess
import sys

import pytest

# `started` waits until the sender is the only other thread.
PRELUDE = """
    import os, sys, time, warnings
    warnings.simplefilter("error")
    def threads():
        names = []
        for task in os.listdir("/proc/self/task"):
            try:
                with open(f"/proc/self/task/{task}/comm") as file: names.append(file.read().strip())
            except OSError: pass
        return names
    def started():
        deadline = time.monotonic() + 60
        while "profd-sender" not in threads() or len(threads()) != 2:
            assert time.monotonic() < deadline, threads()
            time.sleep(0.005)
    def succeeds(child):
        assert os.waitpid(child, 0)[1] == 0
"""


def program(text):
    return PRELUDE + "".join(line[4:] + "\n" for line in text.splitlines())


def pids(box, session="s"):
    return set(box.column("SELECT pid FROM processes", session))


def printed(done):
    return {int(word) for word in done.stdout.split()}


@pytest.fixture(params=os.environ.get("PROFD_TEST_PYTHONS", sys.executable).split())
def cpython(request):
    return request.param


@pytest.fixture
def preloaded(box):
    box.env["LD_PRELOAD"] = str(box.build / "lib/profd/libprofd_preload.so")
    return box


def test_it_starts_whatever_the_options_and_the_path(box, cpython):
    box.start_daemon()
    box.write(program("        started(); print(os.getpid())"))
    ways = ("{} -I -S", "PYTHONPATH=/nowhere {} -X dev")
    line = " & ".join(f"{way.format(cpython)} script.py" for way in ways)
    done = box.profctl("run", "-s", "s", "--", "sh", "-c", f"{line}; wait")
    assert "Warning" not in done.stderr
    assert len(printed(done)) == 2
    assert printed(done) <= pids(box)
    assert box.query("SELECT * FROM deaths") == []


@pytest.mark.parametrize(
    "method",
    ["fork", *(pytest.param(each, marks=pytest.mark.slow) for each in ("forkserver", "spawn"))],
)
def test_a_worker_that_blocks_at_once_is_recorded(box, cpython, method):
    box.python = cpython
    script = """
        import multiprocessing
        def wait_at(gate): gate.acquire()
        def has_sender(pid):
            return any(os.readlink(f"/proc/{pid}/fd/{number}").startswith("/memfd:profd")
                       for number in os.listdir(f"/proc/{pid}/fd") if int(number) > 100)
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            gate = context.Semaphore(0)
            worker = context.Process(target=wait_at, args=(gate,))
            worker.start()
            while not has_sender(worker.pid): time.sleep(0.005)
            gate.release(); worker.join()
            print(worker.pid)
    """
    (worker,) = printed(box.record(program(script), method))
    ends = f"SELECT end_reason FROM processes WHERE pid = {worker}"
    assert box.column(ends) == ["exit"]


def test_a_fork_sees_no_thread_of_profds(box, cpython):
    box.python = cpython
    script = """
        import logging
        os.register_at_fork(after_in_parent=lambda: sum(range(9)))
        for is_late in (False, True):
            for _ in range(10):
                if is_late: started()
                with warnings.catch_warnings(record=True) as seen:
                    warnings.simplefilter("always")
                    if (child := os.fork()) == 0:
                        if os.fork() == 0: os._exit(0)
                        os._exit(os.wait()[1] or len(seen))
                assert not seen, seen[0]
                succeeds(child)
    """
    box.record(program(script))


def test_a_daemonised_program_that_closes_every_descriptor_is_recorded(box, cpython):
    box.python = cpython
    script = """
        started()
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            os.setsid()
            if os.fork(): os._exit(0)
            os.closerange(0, writing); os.closerange(writing + 1, 4096)
            assert os.open("/dev/null", os.O_RDWR) == 0
            started()
            os.closerange(writing + 1, 4096)
            with warnings.catch_warnings(record=True) as seen:
                warnings.simplefilter("always")
                if (child := os.fork()) == 0: os._exit(0)
            succeeds(child)
            os.write(writing, b"%d" % os.getpid() * (not seen))
            os._exit(0)
        os.close(writing)
        succeeds(child)
        print(os.read(reading, 99).decode())
    """
    (daemon,) = printed(box.record(program(script)))
    assert daemon in pids(box)


@pytest.mark.parametrize("way", ["preloaded", "imported"])
def test_a_user_namespace_can_be_entered(box, cpython, way):
    if subprocess.run(["unshare", "--user", "true"], capture_output=True).returncode != 0:
        pytest.skip("this host allows no user namespaces")
    box.python = cpython
    has_calls = (
        "import os, sysconfig as s; os.setns; assert not s.get_config_var('Py_GIL_DISABLED')"
    )
    if way == "imported" and box.run(cpython, "-c", has_calls, status=None).returncode != 0:
        pytest.skip("this Python has no os.unshare, or cannot import profd")
    script = """
        import ctypes, subprocess
        if sys.argv[1] == "imported":
            import profd; profd.instant("started")
        def call(name, *arguments):
            assert not getattr(os if hasattr(os, name) else ctypes.CDLL(None), name)(*arguments)
        USER = 0x10000000
        started()
        def enter(): call("unshare", USER)
        other = subprocess.Popen("cat", stdin=subprocess.PIPE, preexec_fn=enter)
        call("setns", os.open(f"/proc/{other.pid}/ns/user", os.O_RDONLY), USER)
        started()
        assert os.readlink("/proc/self/ns/user") == os.readlink(f"/proc/{other.pid}/ns/user")
        other.communicate()
    """
    preload = str(box.build / "lib/profd/libprofd_preload.so") if way == "preloaded" else None
    box.script(program(script), way, env={"LD_PRELOAD": preload})


def test_a_short_helper_never_connects(preloaded):
    """On a busy host some are not short."""
    script = """
        import subprocess
        def is_short_and_silent():
            began = time.monotonic()
            done = subprocess.run([sys.executable, "-S", "-c", ""], capture_output=True,
                                  env=os.environ | {"PROFD_DEBUG": "1"})
            is_short = time.monotonic() - began < 0.1
            assert not (is_short and done.stderr), done.stderr
            return is_short
        while not is_short_and_silent(): pass
    """
    preloaded.script(program(script))


@pytest.mark.parametrize("variable", ["PROFD_DISABLE=1", "PROFD_SAMPLE_RATE=0"])
def test_there_is_no_thread_if_nothing_is_to_be_sampled(preloaded, variable):
    script = """
        assert len(threads()) == 1
        if (child := os.fork()) == 0: os._exit(len(threads()) - 1)
        succeeds(child)
    """
    preloaded.script(program(script), env=dict([variable.split("=")]))


def test_a_child_of_a_program_that_only_imports_profd_has_no_thread(box):
    script = """
        import profd
        if (child := os.fork()) == 0: os._exit(len(threads()) - 1)
        succeeds(child)
        assert len(threads()) == 1
    """
    box.script(program(script))


def test_variables_that_a_worker_sets_at_once_count(box):
    script = """
        def work():
            began = time.monotonic()
            if (child := os.fork()) == 0:
                os.environ["RANK"] = "5"
                if time.monotonic() - began > 0.09: os._exit(1)
                for number in range(3000): os.environ[f"GROWING_{number}"] = "x"
                started()
                os._exit(0)
            return os.waitpid(child, 0)[1] == 0 and child
        while not (child := work()): pass
        print(child)
    """
    (worker,) = printed(box.record(program(script)))
    assert box.column(f"SELECT rank FROM processes WHERE pid = {worker}") == [5]


@pytest.mark.slow
def test_an_exit_during_the_start_is_no_death(box):
    script = """
        for number in range(50):
            if (child := os.fork()) == 0:
                time.sleep(0.098 + number / 10000)
                (os._exit if number % 2 else sys.exit)(0)
            succeeds(child)
    """
    box.record(program(script))
    assert box.column("SELECT DISTINCT end_reason FROM processes") == ["exit"]
