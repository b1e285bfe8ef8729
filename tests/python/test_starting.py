"""Python programs that never import profd: when the library starts, and that it does no harm."""

import platform
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

slow = pytest.mark.slow

# `make interpreters` installs these.
OTHER_PYTHONS = [
    pytest.param(str(folder / "bin/python"), id=folder.name, marks=slow)
    for folder in sorted(Path(__file__).parents[2].glob("build/tools/cpython-*"))
]

# `started` waits until the sender is the only other thread.
PRELUDE = """
    import os, sys, time, warnings
    warnings.simplefilter("error")
    def threads(pid="self"):
        names = []
        for task in os.listdir(f"/proc/{pid}/task"):
            try:
                with open(f"/proc/{pid}/task/{task}/comm") as file: names += file.read().split()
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


@pytest.fixture(params=[pytest.param(sys.executable, id="own"), *OTHER_PYTHONS])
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
    ["fork", *(pytest.param(each, marks=slow) for each in ("forkserver", "spawn"))],
)
def test_a_worker_that_blocks_at_once_is_recorded(box, cpython, method):
    box.python = cpython
    script = """
        import multiprocessing
        def wait_at(gate): gate.acquire()
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            gate = context.Semaphore(0)
            worker = context.Process(target=wait_at, args=(gate,))
            worker.start()
            while "profd-sender" not in threads(worker.pid): time.sleep(0.005)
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


def need_namespaces():
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this host allows no user namespaces")


def need_package(box):
    if box.script("import profd", status=None).returncode != 0:
        pytest.skip("the package does not serve this Python")


@pytest.mark.parametrize("way", ["imported", "preloaded"])
@pytest.mark.parametrize("through", ["os", "ctypes.CDLL('libc.so.6')", "ctypes.CDLL(None)"])
def test_a_user_namespace_can_be_entered(box, cpython, way, through):
    need_namespaces()
    box.python = cpython
    check = f"import ctypes, os; {through}.setns"
    if way == "imported":
        check += "; import sys; assert sys.version_info >= (3, 11) and 't' not in sys.abiflags"
    if box.run(cpython, "-c", check, status=None).returncode != 0:
        pytest.skip("this Python has no os.unshare, or cannot import profd")
    script = f"""
        import ctypes, subprocess
        if sys.argv[1] == "imported":
            import profd; profd.instant("started")
        def call(name, *arguments):
            assert not getattr({through}, name)(*arguments)
        USER = 0x10000000
        started()
        def enter(): call("unshare", USER)
        other = subprocess.Popen("cat", stdin=subprocess.PIPE, preexec_fn=enter)
        call("setns", os.open(f"/proc/{{other.pid}}/ns/user", os.O_RDONLY), USER)
        started()
        assert os.readlink("/proc/self/ns/user") == os.readlink(f"/proc/{{other.pid}}/ns/user")
        other.communicate()
    """
    preload = str(box.build / "lib/profd/libprofd_preload.so") if way == "preloaded" else None
    box.script(program(script), way, env={"LD_PRELOAD": preload})


def test_a_library_that_gave_unshare_still_gives_all_else(preloaded):
    preloaded.script("""
        import ctypes
        libc = ctypes.CDLL("libc.so.6")
        handle = libc._handle
        assert libc.unshare(0) == 0 and not hasattr(libc, "Py_Initialize")
        assert libc._handle == handle
    """)


def test_a_new_pid_namespace_alone_leaves_the_sender(box, cpython):
    need_namespaces()
    box.python = cpython
    need_package(box)
    if box.script("from os import unshare", status=None).returncode != 0:
        pytest.skip("this Python has no os.unshare")
    script = """
        import profd; profd.instant("started")
        started()
        before = os.listdir("/proc/self/task")
        os.unshare(os.CLONE_NEWPID)
        assert os.listdir("/proc/self/task") == before
        try: os.unshare(1)
        except OSError as error: print(error.errno)
    """
    assert box.run("unshare", "-r", cpython, box.write(program(script))).stdout == "22\n"


def test_the_sender_stays_at_a_fork_that_sees_the_jobs_threads(preloaded, cpython):
    preloaded.python = cpython
    script = """
        import threading
        warnings.simplefilter("ignore")
        started()
        threading.Thread(target=time.sleep, args=[999], daemon=True).start()
        before = os.listdir("/proc/self/task")
        if (child := os.fork()) == 0: os._exit(0)
        succeeds(child)
        assert os.listdir("/proc/self/task") == before
    """
    preloaded.script(program(script))


def test_a_fork_sees_no_thread_once_a_library_has_ended_its_own(box, cpython):
    """As OpenBLAS does, in a handler that was registered before profd's."""
    box.python = cpython
    need_package(box)
    script = """
        import ctypes
        libc, is_forking = ctypes.PyDLL(None), (ctypes.c_long * 8)()
        @ctypes.CFUNCTYPE(None)
        def end_pool():
            libc.sem_post(is_forking)
            while len(threads()) > 1 + threads().count("profd-sender"): time.sleep(0.001)
        libc["__register_atfork"](end_pool, None, None, None)
        import profd; profd.instant("started")
        started()
        libc.pthread_create((ctypes.c_long * 1)(), None, libc.sem_wait, is_forking)
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            if (child := os.fork()) == 0: os._exit(0)
        assert not seen, seen[0]
    """
    box.script(program(script))


def test_a_fork_handler_that_is_older_than_profds_may_call_it(box):
    box.start_daemon()
    box.profctl("start", "s")
    box.script("""
        import ctypes, os
        def use(when):
            profd.instant("in " + when, where=when)
            with profd.span("around " + when): profd.counter("of " + when, 1)
            profd.step(1); profd.error(when)
        handlers = [ctypes.PYFUNCTYPE(None)(lambda when=when: use(when)) for when in "abc"]
        ctypes.PyDLL(None)["__register_atfork"](*handlers, None)
        import profd; profd.instant("before")
        if (child := os.fork()) == 0: os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        with profd.span("around a"): pass
    """)
    box.profctl("stop", "s")
    assert box.column("SELECT name FROM spans WHERE name GLOB 'around*'") == ["around a"]


def test_without_the_preload_only_the_children_of_multiprocessing_start(box):
    script = """
        import multiprocessing, profd
        def in_worker():
            worker = multiprocessing.get_context("fork").Process(target=started)
            worker.start(); worker.join()
            return worker.exitcode
        profd.instant("started")
        assert in_worker() == 0
        if (child := os.fork()) == 0: os._exit(len(threads()) - 1 or in_worker())
        succeeds(child)
    """
    box.script(program(script))


@pytest.mark.parametrize(
    ("limit", "tasks", "counts"),
    [("max", 900, "2 2"), (999, 9, "2 2"), (999, 400, "1 2"), (999, 995, "1 1")],
)
def test_a_cgroups_limit_on_tasks_is_left_to_the_job(box, limit, tasks, counts):
    """The cgroups are made-up files, in a mount namespace of the test's."""
    need_namespaces()
    for folder in box.folder / "groups", box.folder / "groups/pids":
        folder.mkdir()
        (folder / "pids.max").write_text(f"{limit}\n")
        (folder / "pids.current").write_text(f"{tasks}\n")
    script = """
        unasked = min(len(threads()), 2)
        import profd; profd.instant("asked")
        print(unasked, min(len(threads()), 2))
    """
    mounted = "unshare", "-rm", "sh", "-ec", 'mount -n --bind groups /sys/fs/cgroup; exec "$@"', "-"
    preload = f"LD_PRELOAD={box.build}/lib/profd/libprofd_preload.so"
    done = box.run(*mounted, "env", preload, box.python, box.write(program(script)))
    assert done.stdout == counts + "\n"


# `filtered` gives two system calls a verdict of seccomp's, on the calling thread or on all.
FILTER = """
        import ctypes, platform, resource, struct
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        libc = ctypes.CDLL(None)
        SECCOMP, EXIT, GETPPID, *COPYING = {
            "x86_64": (317, 60, 110, 311, 296), "aarch64": (277, 93, 173, 271, 70)
        }[platform.machine()]
        def filtered(first, second, verdict, on_all=0):
            code = [(0x20, 0, 0, 0), (0x15, 2, 0, first), (0x15, 1, 0, second),
                    (6, 0, 0, 0x7FFF0000), (6, 0, 0, verdict)]
            rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *x) for x in code))
            program = struct.pack("HP", len(code), ctypes.addressof(rules))
            assert libc.prctl(38, 1, 0, 0, 0) == 0 == libc.syscall(SECCOMP, 1, on_all, program)
"""
KILLED = "filtered(GETPPID, GETPPID, 0); os.getppid()"
knows_system_calls = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "aarch64"), reason="this machine's are not known"
)


@knows_system_calls
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        (KILLED, -signal.SIGSYS),
        ("os.environ['PROFD_DISABLE'] = '1'; " + KILLED, -signal.SIGSYS),
        pytest.param("import profd; profd.step(0); " + KILLED, -signal.SIGSYS, marks=slow),
        pytest.param("started(); libc.syscall(EXIT, 3)", 3, marks=slow),
    ],
    ids=["killed", "disabled", "emitted", "exited"],
)
def test_a_process_ends_as_its_only_thread_did(preloaded, ending, status):
    preloaded.script(program(f"{FILTER}        {ending}"), status=status)


@slow
@knows_system_calls
def test_a_sandbox_that_forbids_copying_the_environment_is_shown(box):
    script = """
        filtered(*COPYING, 0x50001, on_all=1)
        if (child := os.fork()) == 0:
            for number in range(3000): os.environ[f"GROWING_{number}"] = "x"
            started(); os._exit(0)
        succeeds(child)
        print(child)
    """
    (child,) = printed(box.record(program(FILTER + script)))
    assert child in pids(box)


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


@slow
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


EMBEDDING = """
    #include <Python.h>
    #include <sys/wait.h>

    int main(int count, char **words)
    {
        for (int life = 0; life < 2; life++) {
            Py_Initialize();
            if (PyRun_SimpleString(words[1]) != 0 || Py_FinalizeEx() != 0)
                return 1;
        }
        int status = 1;
        if (fork() == 0)
            _exit(0);
        wait(&status);
        return status != 0;
    }
"""


@slow
def test_a_program_may_embed_python_and_outlive_it(box, cpython):
    facts = (
        "import sysconfig; print(*sysconfig.get_config_vars('INCLUDEPY', 'LIBDIR', 'LDVERSION'))"
    )
    headers, libraries, version = box.run(cpython, "-c", facts).stdout.split()
    if not Path(libraries, f"libpython{version}.so").exists():
        pytest.skip("this Python has no shared library")
    linking = (f"-L{libraries}", f"-Wl,-rpath,{libraries}", f"-lpython{version}")
    box.run("cc", f"-I{headers}", box.write(EMBEDDING, "host.c"), *linking, "-o", "host")
    script = """
        started()
        if (child := os.fork()) == 0: started(); os._exit(0)
        succeeds(child)
        print(os.getpid(), child)
    """
    box.start_daemon()
    home = {"PYTHONHOME": box.run(cpython, "-c", "import sys; print(sys.base_prefix)").stdout[:-1]}
    code = textwrap.dedent(program(script))
    done = box.profctl("run", "-s", "s", "--", "./host", code, env=home)
    assert len(printed(done)) == 3 and printed(done) == pids(box)
    assert box.column("SELECT DISTINCT end_reason FROM processes") == ["exit"]
