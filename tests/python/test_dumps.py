"""C stacks of real jobs, and `profctl stacks` on live ones."""

import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

slow = pytest.mark.slow

# Python calls C, which calls Python, which waits in C.
NESTED = """
    import ctypes, os, sys, threading, time
    def compare(first, second):
        os.read(0, 1)
        os._exit(0)
    def sort():
        callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
        print(os.getpid(), flush=True)
        ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, callback)
    sort()
"""

WAITER = """
    #include <profd.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <string.h>
    #include <unistd.h>
    #define KEPT __attribute__((noinline))
    KEPT void wait_for_peer(void) { char byte; if (read(0, &byte, 1) < 0) perror(""); }
    KEPT void exchange(void) {
        volatile char secret[64] = "hunter2!hunter2!hunter2!";
        volatile long number = 0x7654321fedcb;
        wait_for_peer();
        secret[0] = (char)number;
    }
    KEPT void *idle(void *unused) { for (;;) pause(); return unused; }
    int main(void) {
        pthread_t thread;
        pthread_create(&thread, NULL, idle, NULL);
        profd_step(0);
        profd_step(1);
        printf("%d\\n", getpid());
        fflush(stdout);
        exchange();
        return 0;
    }
"""


@pytest.fixture(params=os.environ.get("PROFD_TEST_PYTHONS", sys.executable).split())
def cpython(box, request):
    box.python = request.param


@pytest.fixture
def start(box):
    """Starts a command that prints its pid, and ends when its input does."""
    jobs = []

    def start_job(*words, is_recorded=True, flags=(), env=None):
        if is_recorded and not box.daemon:
            box.start_daemon()
        run = (box.programs / "profctl", "run", "-s", "s", *flags, "--") if is_recorded else ()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        job = subprocess.Popen([*run, *words], cwd=box.folder, env=box.env | (env or {}), **pipes)
        jobs.append(job)
        job.own_pid = int(job.stdout.readline())
        return job

    yield start_job
    for job in jobs:
        if job.poll() is None:
            os.kill(job.own_pid, signal.SIGKILL)
            job.communicate()


def compile_waiter(box, *flags, text=WAITER):
    library = box.build / "lib"
    linking = f"-L{library}", f"-Wl,-rpath,{library}", "-lprofd", "-pthread"
    source = box.write(text, "waiter.c")
    box.run("cc", *flags, f"-I{box.build}/include", source, "-o", "waiter", *linking)
    return box.folder / "waiter"


def stacks(box, *words):
    done = box.profctl("stacks", *words, "--all-threads", "--format", "json", status=None)
    return json.loads(done.stdout) if done.returncode == 0 else []


def functions(row):
    return [frame["function"] for frame in row["frames"]]


def has_in_order(row, *parts):
    remaining = iter(functions(row))
    return all(any(part in function for function in remaining) for part in parts)


def await_row(box, words, *parts):
    rows = []

    def is_there():
        rows[:] = [row for row in stacks(box, *words) if has_in_order(row, *parts)]
        return rows

    box.wait_until(is_there)
    return rows[0]


def assert_is_nested(row):
    assert has_in_order(row, "<module>", "sort", "ffi_call", "qsort", "compare", "read")
    python = [frame["function"] for frame in row["frames"] if frame["kind"] == "python"]
    assert python == ["<module>", "sort", "compare"]
    assert not any(frame["kind"] == "gap" for frame in row["frames"])
    assert (row["state"], row["system_call"]) == ("blocked", "read")


# ---- On request ----


def test_c_frames_stand_between_pythons_and_survive_a_save(box, start, cpython):
    job = start(box.python, box.write(NESTED))
    assert_is_nested(await_row(box, ["s"], "compare", "read"))
    box.wait_until(lambda: box.query("SELECT 1 FROM stack_samples WHERE function = 'compare'"))
    box.profctl("save", "s", "--last", "2s", "-o", "saved.db")
    job.communicate("")
    assert_is_nested(*stacks(box, "saved.db"))
    stack = box.column("SELECT stack FROM stack_dumps ORDER BY ts", "saved.db")[-1]
    assert stack.index("sort (") < stack.index("qsort") < stack.index("compare (")


@slow
def test_a_thread_that_waits_for_the_gil_names_the_holder_and_its_c_stack(box, start):
    script = """
        import ctypes, os, threading, time
        def starved():
            while True: time.sleep(0.001)
        threading.Thread(target=starved, daemon=True).start()
        print(os.getpid(), flush=True)
        ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
    """
    job = start(box.python, box.write(script))
    holder = await_row(box, ["s"], "<module>", "ffi_call", "read")
    assert holder["holds_gil"]
    waiter = await_row(box, ["s"], "starved", "pthread_cond")
    assert (waiter["state"], waiter["gil_holder"]) == ("waiting_for_gil", job.own_pid)


@slow
@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fno-omit-frame-pointer", "-O2 -no-pie"])
def test_a_c_program_has_its_stacks_and_stores_none_of_their_data(box, start, flags):
    job = start(compile_waiter(box, "-g", *flags.split()))
    row = await_row(box, ["s"], "main", "exchange", "wait_for_peer", "read")
    assert functions(row)[0] == "_start"
    await_row(box, ["s"], "idle", "pause")
    job.communicate("")
    stored = stored_dumps(box)
    assert b"waiter" in stored
    for secret in b"hunter2", b"hunter2!"[::-1].hex().encode(), b"7654321fedcb":
        assert secret not in stored


def stored_dumps(box):
    """All that zstd can make of any part of their chunks."""
    import ctypes

    chunks = box.column("SELECT hex(data) FROM chunks WHERE kind = 11")
    zstd = ctypes.CDLL("libzstd.so.1")
    zstd.ZSTD_decompress.restype = zstd.ZSTD_findFrameCompressedSize.restype = ctypes.c_ssize_t
    room, size = ctypes.create_string_buffer(1 << 20), ctypes.c_size_t
    found = data = bytes.fromhex("".join(chunks))
    for part in (data[at:] for at in range(len(data)) if data.startswith(b"\x28\xb5\x2f\xfd", at)):
        packed = max(zstd.ZSTD_findFrameCompressedSize(part, size(len(part))), 0)
        found += room[: max(zstd.ZSTD_decompress(room, size(len(room)), part, size(packed)), 0)]
    return found


@slow
@pytest.mark.parametrize("flags", ["-O2", "-O2 -flto"])
def test_an_inlined_function_has_its_frame(box, start, flags):
    text = WAITER.replace("KEPT void wait_for", "static inline void wait_for")
    start(compile_waiter(box, "-g", *flags.split(), text=text))
    assert has_in_order(await_row(box, ["s"], "exchange", "read"), "exchange", "wait_for_peer")


@slow
def test_a_changed_file_gives_no_wrong_name(box, start):
    job = start(compile_waiter(box, "-O1"))
    await_row(box, ["s"], "exchange", "wait_for_peer")
    box.profctl("save", "s", "-o", "saved.db")
    job.communicate("")
    assert any(has_in_order(row, "exchange") for row in stacks(box, "saved.db"))
    compile_waiter(box, "-O1", text=WAITER.replace("wait_for_peer", "wait_for_else") + "int more;")
    text = box.profctl("stacks", "saved.db").stdout
    assert f"{box.folder}/waiter is not on this host as it was" in text
    assert "wait_for" not in text and "exchange" not in text and "read (libc" in text


@slow
def test_asking_interrupts_no_system_call_and_takes_in_every_thread(box, start):
    script = """
        import ctypes, os, threading
        libc = ctypes.CDLL(None)
        def waits(): os._exit(libc.epoll_wait(libc.epoll_create(1), bytes(64), 1, -1))
        for _ in range(70): threading.Thread(target=waits, daemon=True).start()
        print(os.getpid(), flush=True)
        os.read(0, 1)
    """
    job = start(box.python, box.write(script))
    box.wait_until(lambda: sum(has_in_order(row, "epoll_") for row in stacks(box, "s")) == 70)
    assert box.profctl("stacks", "s").stdout.count("waits (") == 1
    job.communicate("")
    assert job.returncode == 0


@slow
def test_a_request_takes_in_threads_that_overfill_the_queue(box, start):
    script = """
        import os, threading, time
        ready = threading.Semaphore(0)
        def descend(depth):
            if depth: list(map(descend, [depth - 1]))
            ready.release(); time.sleep(1000)
        for _ in range(600):
            threading.Thread(target=descend, args=[200], daemon=True).start()
            ready.acquire()
        print(os.getpid(), flush=True)
        os.read(0, 1)
    """
    job = start(box.python, box.write(script), env={"PROFD_QUEUE_SIZE": "8M"})
    tasks = Path(f"/proc/{job.own_pid}/task")

    def senders():
        stats = (path.read_text() for path in tasks.glob("*/stat"))
        return [stat.split()[2] for stat in stats if "(profd-sender)" in stat]

    # The job answers while the daemon acknowledges nothing.
    box.wait_until(lambda: box.query("SELECT 1 FROM stack_samples LIMIT 1"))
    os.kill(job.own_pid, signal.SIGSTOP)
    box.profctl("stacks", "s", status=None)
    box.daemon.send_signal(signal.SIGSTOP)
    try:
        os.kill(job.own_pid, signal.SIGCONT)
        box.wait_until(lambda: all(senders() == ["S"] for _ in range(5)))
    finally:
        box.daemon.send_signal(signal.SIGCONT)
    box.wait_until(lambda: box.column("SELECT count(DISTINCT tid) FROM stack_dumps") == [601])
    job.communicate("")


@slow
def test_a_thread_whose_frames_cannot_be_read_has_no_dump(box, start):
    script = """
        import ctypes, gc, os, threading, time
        gc.disable()
        def spoilt():
            ctypes.memset(id(spoilt.__code__), 0x7F, 40)
            print(os.getpid(), flush=True)
            time.sleep(1000)
        threading.Thread(target=spoilt).start()
        os.read(0, 1)
        os._exit(0)
    """
    job = start(box.python, box.write(script))
    await_row(box, ["s"], "<module>", "read")
    job.communicate("")
    assert box.column("SELECT DISTINCT tid FROM stack_dumps") == [job.own_pid]
    assert box.query("SELECT 1 FROM losses WHERE reason = 'torn_sample'")


@slow
def test_a_dump_closes_no_file_of_the_jobs(box, start):
    script = """
        import os, threading, time
        for _ in range(200): threading.Thread(target=time.sleep, args=[1000], daemon=True).start()
        print(os.getpid(), flush=True)
        def link(number):
            try: return os.readlink(f"/proc/self/fd/{number}")
            except OSError: return ""
        def find():
            return [int(n) for n in os.listdir("/proc/self/fd") if link(n).endswith("/mem")]
        while not (found := find()) or not link(found[0]).endswith("/mem"): pass
        os.dup2(0, found[0])
        print(flush=True)
        os.read(0, 1)
        os.fstat(found[0])
    """
    job = start(box.python, box.write(script))
    box.wait_until(lambda: stacks(box, "s") and select.select([job.stdout], [], [], 0)[0])
    stacks(box, "s")
    job.communicate("")
    assert job.returncode == 0


# ---- Unasked ----


@slow
def test_a_long_wait_is_dumped_and_can_be_read_afterwards(box, start):
    job = start(box.python, box.write(NESTED))
    box.wait_until(lambda: box.query("SELECT 1 FROM stack_dumps WHERE stack GLOB '*qsort*'"))
    job.communicate("")
    ((ts, waited),) = box.query("SELECT ts, waited FROM stack_dumps WHERE stack GLOB '*qsort*'")
    assert waited >= 10**9
    assert_is_nested(*stacks(box, "s", "--at", f"@{(ts - waited // 2) / 1e9:.6f}"))


@slow
def test_a_wait_that_keeps_coming_back_is_dumped_a_few_times_only(box):
    # Python makes the call in another way once the loop is warm.
    box.record("import time\nfor seconds in [0] * 100 + [1.8] * 7: time.sleep(seconds)")
    assert 1 <= box.column("SELECT count(*) FROM stack_dumps")[0] <= 4


@slow
def test_many_deep_threads_use_up_their_allowance_and_not_the_main_threads(box):
    script = """
        import sys, threading, time
        sys.setrecursionlimit(9999)
        def descend(depth): list(map(descend, [depth - 1])) if depth else time.sleep(1000)
        for depth in range(1000, 1040):
            threading.Thread(target=descend, args=[depth], daemon=True).start()
        for _ in range(70): time.sleep(0.1)
        time.sleep(2.5)
    """
    box.record(script)
    ((helpers, main),) = box.query("SELECT sum(tid <> pid), sum(tid = pid) FROM stack_dumps")
    assert 4 < helpers < 16 and main == 1
    # Half of the allowance, and the one dump that passes it.
    words = re.findall(rb"[0-9a-f]+:[0-9a-f+]+ ", stored_dumps(box))
    assert 200 << 10 < sum(map(len, words)) < (512 + 64) << 10


@slow
def test_the_copy_of_a_stall_has_a_thread_that_only_polls(box, start):
    config = "[disk]\nmin_free = 0\n[triggers]\nstall = 1s\nafter = 10ms\nslow_step = 0\n"
    box.start_daemon("--config", box.folder / box.write(config, "conf"))
    polling = WAITER.replace("char byte;", "for (;;) usleep(200000); char byte;")
    start(compile_waiter(box, "-O1", text=polling), is_recorded=False)

    def copies():
        return [row["name"] for row in json.loads(box.profctl("list", "--format", "json").stdout)]

    box.wait_until(lambda: any("stall" in name for name in copies()))
    (copy,) = (name for name in copies() if "stall" in name)
    assert any(has_in_order(row, "exchange", "wait_for_peer", "sleep") for row in stacks(box, copy))


@slow
def test_with_a_rate_of_0_nothing_is_read_and_it_says_so(box, start):
    script = "import profd\nprofd.step(0)\n" + textwrap.dedent(NESTED)
    start(box.python, box.write(script), flags=("--sample-rate", "0"))
    box.wait_until(lambda: "its sample rate is 0" in box.profctl("stacks", "s", status=None).stderr)
    assert box.column("SELECT count(*) FROM stack_dumps") == [0]


# ---- Crashes ----


@slow
@pytest.mark.parametrize(
    ("crash", "number"),
    [("ctypes.string_at(0)", 11), ("os.abort()", 6), ("os.kill(os.getpid(), 9)", 9)],
)
def test_a_crash_keeps_its_last_samples(box, start, crash, number):
    script = f"""
        import ctypes, os, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def last_work():
            os.read(0, 1)
            {crash}
        print(os.getpid(), flush=True)
        last_work()
    """
    job = start(box.python, box.write(script))
    box.wait_until(lambda: box.query("SELECT 1 FROM stack_samples WHERE function = 'last_work'"))
    job.communicate("")
    text = box.profctl("stacks", "s").stdout
    assert f"was killed by signal {number}" in text and "last_work (" in text


@slow
def test_a_live_session_points_to_a_process_that_has_died(box, start):
    box.start_daemon()
    box.profctl("start", "live")
    job = start(box.python, box.write(NESTED))
    await_row(box, ["live"], "compare", "read")
    os.kill(job.own_pid, signal.SIGKILL)
    job.communicate()
    pid = str(job.own_pid)
    box.wait_until(lambda: f"--pid {pid} shows" in box.profctl("stacks", "live").stderr)
    assert "compare (" in box.profctl("stacks", "live", "--pid", pid).stdout


@slow
def test_a_worker_has_neither_its_parents_frames_nor_profds(box, start):
    script = """
        import multiprocessing, os
        def load():
            print(os.getpid(), flush=True)
            os.read(0, 1)
        worker = multiprocessing.get_context("fork").Process(target=load)
        worker.start()
        worker.join()
    """
    start(box.python, box.write(script))
    frames = await_row(box, ["s"], "load", "read")["frames"]
    assert frames[0]["function"].endswith("_bootstrap")
    assert "_native.abi3.so" not in [frame["module"] for frame in frames]


@slow
@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_stopped_process_is_said_to_be_so(box, start, is_recorded):
    script = "import ctypes\nctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))\n"
    job = start(box.python, box.write(script + textwrap.dedent(NESTED)), is_recorded=is_recorded)
    words = ["s"] if is_recorded else ["--pid", job.own_pid]
    if "ptrace_scope" in box.profctl("stacks", *words, status=None).stderr:
        pytest.skip("this host lets nobody but root trace a process")
    assert await_row(box, words, "compare", "read")["stopped"] is False
    os.kill(job.own_pid, signal.SIGSTOP)
    try:
        box.wait_until(lambda: "stopped by a signal" in box.profctl("stacks", *words).stdout)
        assert ("last seen" in box.profctl("stacks", *words).stdout) == is_recorded
    finally:
        os.kill(job.own_pid, signal.SIGCONT)


# ---- From outside ----


def test_a_process_that_never_loaded_profd_is_read_with_no_daemon(box, start, cpython):
    script = "import ctypes\nctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))\n"
    job = start(box.python, box.write(script + textwrap.dedent(NESTED)), is_recorded=False)
    done = box.profctl("stacks", "--pid", job.pid, status=None)
    if "ptrace_scope" in done.stderr:
        pytest.skip("this host lets nobody but root trace a process")
    assert_is_nested(await_row(box, ["--pid", job.pid], "compare", "read"))
    assert "read from the running process" in done.stderr
    job.communicate("")
    assert "no running process" in box.profctl("stacks", "--pid", job.pid, status=1).stderr


@slow
def test_pid_means_the_session_if_that_records_it(box, start):
    recorded = start(box.python, box.write(NESTED))
    other = start(box.python, "script.py", is_recorded=False)
    await_row(box, ["s"], "compare", "read")
    assert "using session s" in box.profctl("stacks", "--pid", recorded.own_pid).stderr
    done = box.profctl("stacks", "--pid", other.pid, status=None)
    assert "using session" not in done.stderr and "matches" not in done.stderr
    assert (
        "no process in session s" in box.profctl("stacks", "s", "--pid", other.pid, status=1).stderr
    )


@slow
def test_it_says_what_would_allow_reading(box, start):
    script = "import ctypes\nctypes.CDLL(None).prctl(4, 0)\n" + textwrap.dedent(NESTED)
    job = start(box.python, box.write(script), is_recorded=False)
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may read any process, and there is no setpriv")
    under = ("setpriv", "--bounding-set", "-sys_ptrace") if os.geteuid() == 0 else ()
    done = box.run(*under, box.programs / "profctl", "stacks", "--pid", job.pid, status=1)
    assert "CAP_SYS_PTRACE" in done.stderr and done.stdout == ""


@slow
def test_a_process_that_may_not_be_read_is_shown_as_it_was_recorded(box, start):
    script = "import ctypes, profd\nctypes.CDLL(None).prctl(4, 0)\nwith profd.span('stuck'):\n"
    script += "    import os\n    print(os.getpid(), flush=True)\n    os.read(0, 1)\n"
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may read any process, and there is no setpriv")
    box.start_daemon()
    box.profctl("start", "s")
    job = start(box.python, box.write(script), is_recorded=False)
    box.wait_until(lambda: box.query("SELECT 1 FROM spans", "s"))
    box.profctl("stop", "s")
    under = ("setpriv", "--bounding-set", "-sys_ptrace") if os.geteuid() == 0 else ()
    done = box.run(*under, box.programs / "profctl", "stacks", "--pid", job.pid)
    assert "CAP_SYS_PTRACE" in done.stderr and "using session s" in done.stderr
    assert "stuck" in done.stdout
