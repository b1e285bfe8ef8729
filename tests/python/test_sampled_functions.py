"""The functions of real jobs, in `stats` and `diff`. tests/verdicts has the rules."""

import json

import pytest

pytestmark = pytest.mark.slow

JOB = """
    import multiprocessing, sys, threading, time
    from concurrent.futures import ThreadPoolExecutor

    def beat():
        while True:
            time.sleep(0.5)

    def load():
        time.sleep(float(sys.argv[1]))

    def main():
        with multiprocessing.get_context("fork").Pool(3), ThreadPoolExecutor(4) as threads:
            list(threads.map(time.sleep, [0.01] * 4))
            threading.Thread(target=beat, daemon=True).start()
            load()

    main()
"""


def rows(box, *words):
    return json.loads(box.profctl(*words, "--format", "json").stdout)


def test_a_plain_programs_stall_is_found_among_its_idle_threads_and_workers(box):
    box.record(JOB, "0.5", session="quick")
    box.record(JOB, "4", session="slow")
    first, *others = rows(box, "stats", "slow", "--by", "function")
    assert (first["function"], first["system_call"]) == ("load", "clock_nanosleep")
    assert first["self"] == pytest.approx(4e9, rel=0.1) and first["share"] > 0.6
    (beat,) = [row for row in others if row["function"] == "beat"]
    assert beat["idle"] > 3e9
    changes = [row for row in rows(box, "diff", "quick", "slow") if row["kind"] == "function"]
    assert [changes[0][key] for key in ("name", "verdict", "line")] == [
        "load",
        "slower",
        first["line"],
    ]
