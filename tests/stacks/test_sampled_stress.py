"""All of libprofd's sampler, in a job that does what it can to trip it."""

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
