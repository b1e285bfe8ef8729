"""All of libprofd's sampler and dumps, in a job that does what it can to trip it."""

import concurrent.futures

import pytest
from interpreters import EACH_VERSION, JOBS, environment, find


@pytest.mark.parametrize("python", EACH_VERSION)
def test_it_survives_threads_recursion_generators_forks_and_shutdown(box, python):
    box.start_daemon()
    box.profctl("start", "s")
    seconds = 0.3 if python == "own" else 4
    words = JOBS / "stress.py", seconds, "--libprofd", box.build / "lib/libprofd.so.1"
    box.run(find(python), "-B", *words, env=environment(box) | {"PROFD_SAMPLE_RATE": "1000"})
    box.profctl("stop", "s")
    assert box.column("SELECT count(*) FROM stack_samples WHERE file LIKE '%stress.py'")[0] > 0
    assert set(box.losses()) <= {"not_connected"}


def preloaded(box):
    """A sanitizer must come first, and the collector of a checked build does not bring libprofd."""
    variables = environment(box)
    own = f"{box.build}/lib/profd/libprofd_preload.so {box.build}/lib/libprofd.so.1"
    return variables | {"LD_PRELOAD": f"{variables.get('LD_PRELOAD', '')} {own}"}


@pytest.mark.slow
@pytest.mark.parametrize("python", EACH_VERSION)
def test_it_survives_dumps_meanwhile(box, python):
    box.start_daemon()
    box.profctl("start", "s")
    words = JOBS / "stress.py", 4, "--libprofd", box.build / "lib/libprofd.so.1"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        job = pool.submit(box.run, find(python), "-B", *words, env=preloaded(box))
        while not job.done():
            box.profctl("stacks", "s", status=None)
    job.result()
    box.profctl("stop", "s")
    assert box.column("SELECT count(*) FROM stack_dumps WHERE stack LIKE '%stress.py%'")[0] > 0


FAILING = """
    import ctypes, multiprocessing, threading
    class Mute(Exception):
        def __str__(self): raise self
    def deep(): deep()
    def mute(): raise Mute
    def long(): raise ValueError("\\udcff" + "é" * 99999)
    ctypes.CDLL("libc.so.6").unshare(0)
    for kind in threading.Thread, multiprocessing.get_context("fork").Process:
        for target in deep, mute, long:
            each = kind(target=target)
            each.start(); each.join()
    deep()
"""


@pytest.mark.slow
@pytest.mark.parametrize("python", EACH_VERSION)
def test_it_survives_odd_uncaught_exceptions(box, python):
    box.start_daemon()
    box.profctl("start", "s")
    box.run(find(python), "-Wignore", box.write(FAILING), env=preloaded(box), status=1)
    box.profctl("stop", "s")
    kinds = box.column("SELECT args ->> 'exception' FROM errors ORDER BY ts")
    assert kinds == ["RecursionError", "Mute", "ValueError"] * 2 + ["RecursionError"]
