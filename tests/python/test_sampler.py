"""The sampler in the job: what it says of each thread, and of the time that it did not observe."""

import contextlib
import os
import platform
import signal
import sqlite3
import subprocess
import textwrap
import time

import pytest
from sampled_jobs import MS, PRELUDE, longest_gap, missed


def test_each_thread_has_its_state_and_system_call(box, start):
    job = start("""
        def sleeps():
            ctypes.CDLL(None).prctl(15, b"sleeper")
            time.sleep(1000)
        def first(): spin(1000)
        def second(): spin(1000)
        for target in sleeps, first, second:
            threading.Thread(target=target, daemon=True).start()
        until_told()
    """)
    job.wait_for("function = 'until_told' AND state = 'blocked' AND system_call = 'read'")
    job.wait_for("function = 'sleeps' AND state = 'blocked' AND system_call GLOB '*[sl]e[le][ep]*'")
    spinners = "(SELECT tid FROM stack_samples WHERE function = 'spin')"
    job.wait_for(f"state = 'waiting_for_gil' AND gil_holder IN {spinners} AND gil_holder <> tid", 5)
    job.wait_for("function = 'spin' AND state = 'on_cpu' AND holds_gil")
    job.wait_for("tid IN (SELECT tid FROM threads WHERE name = 'sleeper')")
    job.finish()
    assert job.count("state = 'waiting_for_gil' AND holds_gil") == 0
    assert job.count("state <> 'blocked' AND system_call IS NOT NULL") == 0


@pytest.mark.slow
def test_a_generator_and_a_collection_are_known_to_the_account(box, start):
    job = start("""
        import gc, profd
        def arbitrary():
            while True:
                spin(0.02)
                yield
        def tidy(): gc.collect()
        gc.callbacks.clear()  # so that no span tells of it
        heap = [[] for _ in range(300_000)]
        for step, _ in enumerate(arbitrary()):
            profd.step(step)
            tidy()
    """)
    job.wait_for("function = '(garbage collection)' AND user_function = 'tidy'", 20)
    parts = {"input", "garbage_collection"}
    box.wait_until(lambda: parts <= set(box.column("SELECT part FROM account")))


@pytest.mark.slow
def test_a_sample_has_the_span_of_its_own_time_though_the_stack_stays(box, start):
    job = start("""
        import profd
        for name in "one", "two":
            with profd.span(name):
                until_told()
    """)
    inside = "function = 'until_told' AND span_id IN (SELECT id FROM spans WHERE name = '{}')"
    job.wait_for(inside.format("one"))
    job.tell()
    job.wait_for(inside.format("two"))


@pytest.mark.parametrize("death", ["os.kill(os.getpid(), 9)", "ctypes.string_at(0)"])
def test_a_crash_keeps_samples_that_no_daemon_had_read(box, start, death):
    job = start(f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def last_words():
            first = sender_sleeps()
            while sender_sleeps() < first + 10: time.sleep(0.01)
            {death}
        until_told()
        last_words()
    """)
    job.wait_for("function = 'until_told'")
    box.daemon.send_signal(signal.SIGSTOP)
    try:
        job.tell()
        box.wait_until(lambda: not os.path.exists(f"/proc/{job.pid}"))
    finally:
        box.daemon.send_signal(signal.SIGCONT)
    job.finish()
    assert job.count("stack LIKE '%last_words%'") > 0


def test_a_forked_child_has_samples_of_its_own_threads_alone(box, start):
    job = start("""
        def in_parent(): time.sleep(1000)
        def in_child(): until_told()
        threading.Thread(target=in_parent, daemon=True).start()
        until_told()
        os.wait() if os.fork() else in_child()
    """)
    job.wait_for("function = 'in_parent'")
    job.tell()
    job.wait_for(
        f"stack LIKE '%in_child%' AND pid <> {job.pid} AND tid = pid AND state = 'blocked'"
    )
    job.finish()
    assert job.count(f"pid <> {job.pid} AND tid <> pid") == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_samples_from_while_the_daemon_was_down_reach_the_next(box, start, ending):
    job = start("""
        def meanwhile():
            first = sender_sleeps()
            while sender_sleeps() < first + 20: time.sleep(0.01)
        def idle(): time.sleep(1000)
        def afterwards(): until_told()
        threading.Thread(target=idle, daemon=True).start()
        until_told()
        meanwhile()
        print("done", flush=True)
        afterwards()
    """)
    job.wait_for("function = 'idle'")
    box.daemon.send_signal(ending)
    box.daemon.wait()
    job.tell()
    assert job.process.stdout.readline() == "done\n"
    box.start_daemon()
    job.wait_for("stack LIKE '%afterwards%'")
    assert job.count("stack LIKE '%meanwhile%'") > 0
    later = "ts > (SELECT min(ts) FROM stack_samples WHERE stack LIKE '%afterwards%')"
    job.wait_for(f"function = 'idle' AND {later}")


@pytest.mark.slow
def test_nothing_is_sampled_while_nothing_records(box):
    box.start_daemon("--config", box.folder / box.write("[recent]\nenabled = no\n", "profd.conf"))
    script = PRELUDE + textwrap.dedent("""
        import profd
        profd.flush(60)
        while True:
            first = sender_sleeps()
            time.sleep(0.5)
            print(sender_sleeps() - first, flush=True)
            if not until_told(): break
    """)
    environment, pipe = box.env | {"PROFD_SAMPLE_RATE": "1000"}, subprocess.PIPE
    command = [box.python, "-c", script]
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, bufsize=0) as job:
        wakes = [int(job.stdout.readline())]
        for verb in "start", "stop":
            box.profctl(verb, "s")
            job.stdin.write(b"\n")
            wakes.append(int(job.stdout.readline()))
    before, during, after = wakes
    assert max(before, after) < 10 < during


@pytest.mark.slow
def test_samples_reach_the_daemon_unasked_and_keep_to_the_start_of_the_queue(box, start):
    script = """
        names = [f"f{index}_" + "x" * 900 for index in range(40)]
        for name, inner in zip(names, [*names[1:], "work"]): exec(f"def {name}(): {inner}()")
        def work():
            for _ in range(1200):
                spin(0.002)
                time.sleep(0.003)
        globals()[names[0]]()
        print(open("/proc/self/status").read().split("RssShmem:")[1].split()[0], flush=True)
        until_told()
    """
    job = start(script, 50)
    assert int(job.process.stdout.readline()) < 4096
    with contextlib.closing(sqlite3.connect(box.folder / "sessions/s.db")) as unflushed:
        sql = "SELECT count(*) FROM names WHERE name LIKE 'until_told%'"
        box.wait_until(lambda: unflushed.execute(sql).fetchone()[0] > 0)


def test_time_in_which_the_job_was_stopped_is_counted_as_missed(box, start):
    job = start("spin(1000)")
    job.wait_for("function = 'spin'")
    os.kill(job.pid, signal.SIGSTOP)
    box.wait_until(lambda: all(state == "T" for state in thread_states(job.pid)))
    stopped = time.monotonic()
    box.wait_until(lambda: time.monotonic() > stopped + 0.5)
    os.kill(job.pid, signal.SIGCONT)
    box.wait_until(lambda: missed(box) >= 45)
    job.wait_for("1", job.count() + 5)
    assert longest_gap(box, "1") >= 450 * MS


def test_samples_missed_before_the_daemon_first_answered_are_salvaged_as_a_loss(box):
    script = """
        import profd
        profd.instant("first")
        def sleeps_pass(count):
            first = sender_sleeps()
            while sender_sleeps() < first + count: time.sleep(0.01)
        def names():
            return [open(each.path + "/comm").read() for each in os.scandir("/proc/self/task")]
        while "profd-sender\\n" not in names(): time.sleep(0.001)
        sleeps_pass(10)
        os.kill(os.getpid(), 19)
        sleeps_pass(3)
        os.kill(os.getpid(), 9)
    """
    box.start_daemon()
    box.profctl("start", "s")
    command = [box.python, box.write(PRELUDE + textwrap.dedent(script))]
    box.daemon.send_signal(signal.SIGSTOP)
    try:
        env = box.env | {"PROFD_SAMPLE_RATE": "200"}
        with subprocess.Popen(command, env=env, cwd=box.folder) as job:
            box.wait_until(lambda: all(state == "T" for state in thread_states(job.pid)))
            stopped = time.monotonic()
            box.wait_until(lambda: time.monotonic() > stopped + 0.15)
            job.send_signal(signal.SIGCONT)
    finally:
        box.daemon.send_signal(signal.SIGCONT)
    box.wait_until(lambda: missed(box) >= 25)


def thread_states(pid):
    for tid in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{tid}/stat") as file:
            yield file.read().rpartition(")")[2].split()[0]


@pytest.mark.slow
def test_a_pause_has_no_samples_and_a_session_that_joins_has_idle_threads(box, start):
    job = start("until_told()")
    job.wait_for("function = 'until_told'")
    box.profctl("pause", "s")
    paused = time.monotonic()
    box.wait_until(lambda: time.monotonic() > paused + 0.3)
    box.profctl("resume", "s")
    box.wait_until(lambda: (longest_gap(box, "1") or 0) >= 250 * MS)
    box.profctl("start", "late")
    box.wait_until(lambda: box.query("SELECT 1 FROM stack_samples WHERE line > 0", "late"))


@pytest.mark.parametrize("rate, period", [("62.5Hz", 16 * MS), ("30", 33_333_000)])
def test_the_rate_sets_the_period(box, start, rate, period):
    job = start("until_told()", rate)
    job.wait_for("1", 2)
    assert box.column(
        "SELECT min(dur) FROM stack_samples WHERE ts = (SELECT min(ts) FROM stack_samples)"
    ) == [period]


@pytest.mark.parametrize("rate", ["-1", "1001", "20ms", "fast", "", "1e3", "2,5"])
def test_a_bad_rate_is_refused(box, rate):
    for words in ("env", "--sample-rate", rate), ("run", "--sample-rate", rate, "--", "true"):
        assert "--sample-rate" in box.profctl(*words, status=2).stderr


def test_env_passes_the_rate_on_and_names_a_bad_one_that_it_inherits(box):
    assert "PROFD_SAMPLE_RATE='0.5'" in box.profctl("env", "--sample-rate", "0.5").stdout
    done = box.profctl("env", env={"PROFD_SAMPLE_RATE": "often"})
    assert "PROFD_SAMPLE_RATE is 'often', which is not a rate" in done.stderr


def test_a_session_has_no_rate_and_says_what_does(box):
    assert "profctl run" in box.profctl("start", "--sample-rate=5", status=2).stderr


@pytest.mark.slow
def test_a_job_with_a_bad_rate_is_silent_and_has_the_default(box, start):
    job = start("until_told()", under=("env", "PROFD_SAMPLE_RATE=often"))
    job.wait_for(f"dur = {50 * MS}")
    job.finish()
    assert all(line.startswith("profctl: ") for line in job.errors.splitlines())


@pytest.mark.slow
def test_a_rate_of_zero_takes_no_samples(box):
    box.record(PRELUDE + "import profd\nprofd.flush(60)\nspin(0.3)", flags=("--sample-rate", "0"))
    assert box.query("SELECT count(*) FROM stack_samples") == [(0,)]


@pytest.mark.slow
def test_a_process_that_is_not_dumpable_has_states(box, start):
    job = start("""
        if os.getuid() == 0: import profd; profd.flush(60); os.setuid(65534)
        ctypes.CDLL(None).prctl(4, 0)
        threading.Thread(target=until_told).start()
    """)
    job.wait_for("function = 'until_told' AND state = 'blocked'")


@pytest.mark.slow
def test_states_are_read_through_the_proc_of_an_outer_pid_namespace(box, start):
    under = "unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child"
    if box.run(*under, "true", status=None).returncode != 0:
        pytest.skip("this user may not make a pid namespace")
    job = start("until_told()", under=under)
    try:
        job.wait_for("function = 'until_told' AND system_call = 'read'")
    finally:
        job.finish()


# Refuses the two calls that copy the job's memory.
FORBID = """
    import platform, struct
    calls = {"x86_64": (311, 296), "aarch64": (271, 70)}[platform.machine()]
    code = [(0x20, 0, 0, 0), (0x15, 2, 0, calls[0]), (0x15, 1, 0, calls[1]),
            (6, 0, 0, 0x7FFF0000), (6, 0, 0, 0x50001)]
    rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(rules))
    libc = ctypes.CDLL(None)
    seccomp, all_threads = {"x86_64": 317, "aarch64": 277}[platform.machine()], 1
    def forbid():
        assert libc.prctl(38, 1, 0, 0, 0) == 0 == libc.syscall(seccomp, 1, all_threads, program)
"""


@pytest.mark.parametrize("is_at_once", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_sandbox_that_forbids_reading_is_shown_and_spans_go_on(box, start, is_at_once):
    if platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("the test does not know this machine's system calls")
    rest = "import profd, sys; profd.instant('after'); sys.stdin.read()"
    again = f"os.execv(sys.executable, [sys.executable, '-c', {rest!r}])"
    job = start(FORBID + f"    until_told(); forbid(); {again if is_at_once else rest}")
    job.wait_for("function = 'until_told'")
    job.tell()
    box.wait_until(lambda: "may not copy its own memory" in shown(box))
    job.finish()
    assert job.process.returncode == 0
    assert box.column("SELECT name FROM instants") == ["after"]


def test_a_shortage_of_descriptors_in_a_sandbox_costs_only_its_own_samples(box, start):
    if platform.machine() not in ("x86_64", "aarch64"):
        pytest.skip("the test does not know this machine's system calls")
    script = """
    import resource
    def sandboxed(): until_told()
    def relieved(): until_told()
    forbid()
    sandboxed()
    names = {each.name: os.readlink(each.path) for each in os.scandir("/proc/self/fd")}
    landing, = (int(number) for number, name in names.items() if "profd-stacks" in name)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    os.close(landing)
    until_told()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    relieved()
    """
    job = start(FORBID.replace("calls[1]", "calls[0]") + script)
    job.wait_for("stack LIKE '%sandboxed%'", 5)
    before = missed(box)
    job.tell()
    box.wait_until(lambda: missed(box) >= before + 20)
    job.tell()
    job.wait_for("stack LIKE '%relieved%'")
    assert "Python's stacks" not in shown(box)


def test_a_c_program_without_a_free_descriptor_misses_no_python(box):
    source = """
        #include <dlfcn.h>
        #include <profd.h>
        #include <sys/resource.h>
        static long sleeps(void) {
            struct rusage usage;
            getrusage(RUSAGE_SELF, &usage);
            return usage.ru_nvcsw;
        }
        int main(void) {
            profd_flush(60000);
            dlopen("libresolv.so.2", RTLD_NOW);
            setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
            /* The sender searches in one round, and tells of it in the next. */
            for (long first = sleeps(); sleeps() < first + 4;) continue;
        }
    """
    flags = f"-I{box.build}/include", f"-L{box.build}/lib", f"-Wl,-rpath,{box.build}/lib"
    box.run("cc", box.write(source, "plain.c"), *flags, "-lprofd", "-ldl", "-o", "plain")
    box.start_daemon()
    box.profctl("run", "-s", "s", "--", box.folder / "plain")
    assert "Python's stacks" not in shown(box)
    assert missed(box) == 0


def shown(box):
    done = box.profctl("show", "s")
    return " ".join((done.stdout + done.stderr).split())


def test_an_unknown_interpreter_is_shown(box):
    source = """
        #include <profd.h>
        #include <stdio.h>
        char _PyRuntime[4096], Py_Initialize, Py_NewRef;
        unsigned long Py_Version = 0x036300f0;
        int main(void) { profd_flush(60000); return getchar() != EOF; }
    """
    flags = f"-I{box.build}/include", f"-L{box.build}/lib", f"-Wl,-rpath,{box.build}/lib"
    box.run("cc", box.write(source, "future.c"), "-rdynamic", *flags, "-lprofd", "-o", "future")
    box.start_daemon()
    box.profctl("start", "s")
    with subprocess.Popen(box.folder / "future", env=box.env, stdin=subprocess.PIPE) as job:
        box.wait_until(lambda: "Python 3.99 is newer than this profd" in shown(box))
    assert job.returncode == 0


@pytest.mark.slow
def test_thousands_of_deep_threads_lower_the_rate(box, start):
    job = start("""
        def deep(left): return deep(left - 1) if left else gate.wait()
        gate = threading.Event()
        threading.stack_size(1 << 19)
        for _ in range(2000): threading.Thread(target=deep, args=(300,), daemon=True).start()
        until_told()
    """)
    waiting = "SELECT count(DISTINCT tid) FROM stack_samples WHERE function LIKE '%wait'"
    job.wait_for("function = 'until_told' AND dur > 10 * 1000 * 1000")
    box.wait_until(lambda: box.column(waiting)[0] >= 2000)


@pytest.mark.slow
def test_samples_leave_the_queue_to_events_and_their_loss_is_counted(box, start):
    script = """
        import profd
        names = [f"f{index}_" + "x" * 900 for index in range(100)]
        for name, inner in zip(names, [*names[1:], "emit"]): exec(f"def {name}(): {inner}()")
        def emit():
            for _ in range(2000):
                with profd.span("event"): spin(0.001)
        until_told()
        globals()[names[0]]()
        print("done", flush=True)
        until_told()
    """
    job = start(script, env={"PROFD_BLOCK": "1", "PROFD_QUEUE_SIZE": "8M"})
    job.wait_for("function = 'until_told'")
    box.daemon.send_signal(signal.SIGSTOP)
    try:
        job.tell()
        assert job.process.stdout.readline() == "done\n"
    finally:
        box.daemon.send_signal(signal.SIGCONT)
    box.wait_until(lambda: missed(box) > 0 and longest_gap(box, "1") > 500 * MS)
    job.finish()
    assert box.column("SELECT count(*) FROM spans WHERE name = 'event'") == [2000]
