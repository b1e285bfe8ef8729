"""The sampler in a job that does all it can to trip it. This runs under ASan too."""

import re

import pytest

JOB = """
    import ctypes, gc, os, sys, threading, time, warnings
    warnings.simplefilter("ignore")
    library = ctypes.CDLL(sys.argv[1])
    library.profd_flush(60000)
    sys.setrecursionlimit(10000)

    def recurse(left): return recurse(left - 1) if left else time.sleep(0.001)
    def numbers(depth):
        yield from numbers(depth - 1) if depth else range(300)
    def generate(): sum(numbers(30))
    def make_code(count=[0]):
        count[0] += 1
        exec(f"def made_{count[0]}(): sum(range(9000))\\nmade_{count[0]}()", {})
        gc.collect(0)
    def churn():
        works = lambda: recurse(3000), generate, make_code
        threads = [threading.Thread(target=work) for work in works]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    def until_shutdown():
        while True: generate(); recurse(50)
    def fork():
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
            return
        library.profd_flush(60000)
        for _ in range(20): generate(); recurse(500)
        os._exit(0)

    end = time.monotonic() + float(sys.argv[2])
    while time.monotonic() < end:
        for _ in range(10): churn()
        fork()
    for _ in range(3): threading.Thread(target=until_shutdown, daemon=True).start()
    churn()
"""


@pytest.mark.parametrize("runs, seconds", [(1, 0.3), pytest.param(8, 2, marks=pytest.mark.slow)])
def test_threads_recursion_generators_forks_and_shutdown(box, runs, seconds):
    library = box.build / "lib/libprofd.so.1"
    needed = box.run("ldd", library).stdout
    if "libtsan" in needed:
        pytest.skip("ThreadSanitizer cannot be loaded into a plain Python")
    environment = {
        "LD_PRELOAD": " ".join(re.findall(r"/\S+/libasan\S+", needed)),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PROFD_SAMPLE_RATE": "1000",
    }
    box.start_daemon()
    box.profctl("start", "s")
    for _ in range(runs):
        assert box.script(JOB, library, seconds, env=environment).stderr == ""
    box.profctl("stop", "s")
    assert "recurse" in box.column("SELECT DISTINCT function FROM stack_samples")
    assert set(box.losses()) <= {"not_connected"}
