"""multiprocessing, fork, and the interpreter's exit."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

BY_PROCESS = (
    "SELECT processes.name, spans.name, count(*), max(depth), max(open) FROM spans"
    " JOIN processes USING (process_id) WHERE category <> 'gc' GROUP BY 1, 2 ORDER BY 1, 2"
)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_are_named_processes_with_all_their_spans(box, method):
    script = """
        import multiprocessing, profd, sys
        def work(fails):
            for _ in range(1000):
                with profd.span("item"): pass
            if fails: raise ValueError("in a worker")
        if __name__ == "__main__":
            context = multiprocessing.get_context(sys.argv[1])
            with profd.span("parent"):
                for name in ("Good", "Bad"):
                    worker = context.Process(target=work, args=(name == "Bad",), name=name)
                    worker.start(); worker.join()
                    assert worker.exitcode == (name == "Bad")
    """
    done = box.record(script, method, expected="")
    assert box.query(BY_PROCESS) == [
        ("Bad", "item", 1000, 0, 0),
        ("Good", "item", 1000, 0, 0),
        (Path(box.python).name, "parent", 1, 0, 0),
    ]
    assert box.column("SELECT message FROM errors") == ["ValueError: in a worker"]
    assert "_runtime.py" not in done.stderr
    assert box.losses() == {}


def ends_after(box, script, *words, count, **options):
    """The daemon meets the processes too late to ask the kernel how they ended."""
    box.start_daemon()
    box.profctl("start", "s")
    box.daemon.send_signal(signal.SIGSTOP)
    try:
        box.script(script, *words, **options)
    finally:
        box.daemon.send_signal(signal.SIGCONT)
    ends = (
        "SELECT instants.name, end_reason, coalesce(properties ->> 'exit_status', 'unknown')"
        " FROM instants JOIN processes USING (process_id) WHERE end_reason NOTNULL"
        " AND instants.name != 'sys.exit' ORDER BY 1"
    )
    box.wait_until(lambda: len(box.query(ends)) == count)
    return [(name, reason, str(status)) for name, reason, status in box.query(ends)]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_tells_its_exit_status(box, method):
    script = """
        import multiprocessing, profd, sys
        def work(code):
            profd.instant(code)
            eval(code)
        if __name__ == "__main__":
            multiprocessing.set_start_method(sys.argv[1])
            for code in ("0", "1 / 0", "sys.exit(7)"):
                worker = multiprocessing.Process(target=work, args=(code,))
                worker.start(); worker.join()
    """
    failure = "exit" if method == "spawn" else "abrupt"
    assert ends_after(box, script, method, count=3) == [
        ("0", "exit", "0"),
        ("1 / 0", failure, "1"),
        ("sys.exit(7)", failure, "7"),
    ]


def test_the_preloaded_collector_tells_the_status_of_any_exit_but_a_vfork_childs(box):
    script = """
        import ctypes, os, profd, subprocess
        def failed_vfork(_):
            try: subprocess.run("/nowhere")
            finally: os.kill(os.getpid(), 9)
        ways = {"a": (os._exit, 0), "b": (ctypes.CDLL(None)._Exit, 5), "c": (failed_vfork, -9)}
        for name, (leave, status) in ways.items():
            if os.fork() == 0:
                profd.instant(name)
                leave(status)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == status
    """
    preload = {"LD_PRELOAD": str(box.build / "lib/profd/libprofd_preload.so")}
    assert ends_after(box, script, count=3, env=preload) == [
        ("a", "exit", "0"),
        ("b", "abrupt", "5"),
        ("c", "abrupt", "unknown"),
    ]


def test_a_forked_child_may_leave_the_blocks_of_its_parent(box):
    box.record("""
        import asyncio, os, profd
        def forking():
            with profd.span("suspended"):
                yield
                yield os.fork()
        with profd.span("plain"):
            *_, child = forking()
        with profd.span("after"): pass
        if child: os.waitpid(child, 0)
    """)
    counts = "SELECT name, count(*), max(depth) FROM spans WHERE category <> 'gc' GROUP BY 1"
    assert box.query(counts) == [("after", 2, 0), ("plain", 1, 0)]
    assert box.column("SELECT count(*) FROM async_spans") == [1]
    assert box.losses() == {}


def test_events_until_the_interpreters_very_end_are_kept(box):
    box.record("""
        import atexit, threading
        atexit.register(lambda: profd.instant("atexit"))
        import profd
        class Last:
            def __del__(self, span=profd.span):
                with span("destructor"): pass
        last = Last()
        busy = threading.Event()
        def forever():
            with profd.span("daemon"):
                busy.set()
                threading.Event().wait()
        threading.Thread(target=forever, daemon=True).start()
        busy.wait()
        import sys; sys.last = last; del last
    """)
    spans = box.query("SELECT name, open FROM spans WHERE category <> 'gc' ORDER BY ts")
    assert spans == [("daemon", 1), ("destructor", 0)]
    assert box.column("SELECT name FROM instants") == ["atexit"]


def newer_pythons():
    found = [shutil.which(f"python3.{minor}") for minor in range(12, 20)]
    found += Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob(
        "versions/*/bin/python3"
    )
    check = "import sys; sys.exit(sys.version_info < (3, 12) or 't' in sys.abiflags)"
    return [
        str(python)
        for python in filter(None, found)
        if subprocess.run([python, "-c", check], capture_output=True).returncode == 0
    ]


def test_a_fork_in_a_newer_python_sees_no_thread_of_profds(box):
    pythons = newer_pythons()
    if not pythons:
        pytest.skip("there is no Python 3.12 or later, which are those that warn")
    for index, box.python in enumerate(pythons):
        script = """
            import logging, os, profd, warnings
            warnings.simplefilter("always")
            for _ in range(20):
                with profd.span("fork"):
                    if os.fork() == 0: os._exit(0)
                    assert len(os.listdir("/proc/self/task")) == 2
                    os.wait()
        """
        box.record(script, session=f"s{index}")
        assert box.column("SELECT count FROM op_stats WHERE name = 'fork'", f"s{index}") == [20]


@pytest.mark.parametrize(
    "again",
    [
        "importlib.reload(profd)",
        "[sys.modules.pop(name) for name in list(sys.modules) if name.startswith('profd')]",
        "sys.meta_path.insert(1, Asking())",
    ],
)
def test_a_second_import_or_another_import_hook_changes_nothing(box, again):
    script = f"""
        import gc, importlib, profd, sys
        class Asking:
            def find_spec(self, *details):
                found = (each.find_spec(*details) for each in sys.meta_path if each is not self)
                return next(filter(None, found), None)
        {again}
        import multiprocessing, profd
        worker = multiprocessing.get_context("fork").Process(target=gc.collect, name="Worker")
        worker.start(); worker.join()
        raise ValueError("once")
    """
    box.record(script, status=1, expected="")
    assert box.column("SELECT message FROM errors") == ["ValueError: once"]
    assert box.column(
        "SELECT count(*) FROM spans JOIN processes USING (process_id)"
        " WHERE processes.name = 'Worker' AND args ->> 'generation' = 2"
    ) == [1]


def test_a_worker_can_give_its_own_method_to_a_spawned_one(box):
    done = box.record("""
        import multiprocessing, profd
        context = multiprocessing.get_context("spawn")
        class Worker(context.Process):
            def help(self): print("helped")
            def run(self):
                helper = context.Process(target=self.help)
                helper.start(); helper.join()
        if __name__ == "__main__":
            worker = Worker()
            worker.start(); worker.join()
    """)
    assert done.stdout == "helped\n"
