"""The shares of functions and states in samples, which take seconds to settle."""

import contextlib
import subprocess

import pytest
from sampled_jobs import ONE_CPU, shares

pytestmark = pytest.mark.slow

SPINNING = "until_told(); cpu = time.thread_time(); spin(5); print(time.thread_time() - cpu)"
STEPS = """
    from collections import Counter
    def short(end):
        while time.monotonic() < end: pass
    def long(end):
        while time.monotonic() < end: pass
    def rest(end): time.sleep(max(0, end - time.monotonic()))
    until_told()
    truth = Counter()
    end = began = time.monotonic()
    while end < began + 12:
        for function, share in (short, 0.2), (long, 0.5), (rest, 0.3):
            end += share * STEP
            start = time.monotonic()
            function(end)
            truth[function.__name__] += time.monotonic() - start
    print({name: seconds / truth.total() for name, seconds in truth.items()})
"""


@pytest.mark.parametrize("under", [(), ONE_CPU], ids=["free", "on the sampler's CPU"])
@pytest.mark.parametrize("step", [0.04, 0.031], ids=["in step", "out of step"])
def test_shares_are_those_that_the_job_measures(box, start, under, step):
    job = start(STEPS.replace("STEP", str(step)), 25, under)
    job.wait_for("function = 'until_told'")
    truth = eval(job.finish())
    found = shares(box, "function", "function IN ('short', 'long', 'rest')")
    assert found == pytest.approx(truth, abs=0.08)


@pytest.mark.parametrize("neighbours", [0, 3])
def test_the_wait_for_a_cpu_has_its_true_share(box, start, neighbours):
    spinning = [*map(str, ONE_CPU), "sh", "-c", "while :; do :; done"]
    others = [subprocess.Popen(spinning) for _ in range(neighbours)]
    try:
        job = start(SPINNING, under=ONE_CPU)
        job.wait_for("function = 'until_told'")
        truth = float(job.finish()) / 5
    finally:
        for other in others:
            other.kill()
            other.wait()
    found = shares(box, "state", "function = 'spin'")
    assert set(found) <= {"on_cpu", "waiting_for_cpu"}
    assert found["on_cpu"] == pytest.approx(truth, abs=0.08)


@pytest.fixture
def throttled(box, monkeypatch):
    """Gives the words that run a command with that share of a CPU."""
    monkeypatch.syspath_prepend(box.source / "tests/bench")
    from doctor import conditions

    def words(cpus):
        try:
            conditions.CpuQuota(cpus).arrange(setting)
        except conditions.Unavailable as error:
            pytest.skip(str(error))
        return setting.prefix

    with contextlib.ExitStack() as cleanup:
        setting = conditions.Setting(box.folder, cleanup)
        yield words


@pytest.mark.parametrize("cpus", [0.04, 0.25])
def test_a_throttled_job_waits_for_a_cpu_and_misses_few_samples(box, throttled, start, cpus):
    job = start(SPINNING, 20, throttled(cpus))
    job.wait_for("function = 'until_told'")
    truth = float(job.finish()) / 5
    found = shares(box, "state", "function = 'spin'")
    assert found["waiting_for_cpu"] == pytest.approx(1 - truth, abs=0.08)
    assert job.count("function = 'spin'") > 0.9 * 5 * 20


def test_a_wait_for_the_gil_keeps_its_holder_on_a_busy_cpu(box, start):
    spinning = [*map(str, ONE_CPU), "sh", "-c", "while :; do :; done"]
    others = [subprocess.Popen(spinning) for _ in range(6)]
    script = """
        def hog(): ready.wait(); ctypes.PyDLL(None).sleep(3)
        def waiter():
            ready.set()
            while holder.is_alive(): pass
        ready = threading.Event()
        holder = threading.Thread(target=hog)
        holder.start()
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # it takes no CPU as it wakes
        waiter()
    """
    try:
        start(script, under=ONE_CPU).finish()
    finally:
        for other in others:
            other.kill()
            other.wait()
    held = "SELECT {} FROM stack_samples WHERE function = 'hog' AND holds_gil"
    [(holder, first, last)] = box.query(held.format("tid, min(ts), max(ts)"))
    waiting = f"stack LIKE '%waiter%' AND ts BETWEEN {first} AND {last}"
    assert shares(box, "gil_holder", waiting)[holder] > 0.9
