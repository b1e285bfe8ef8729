"""`profctl diff`. Times that must be exact come from traces that are made up."""

import contextlib
import csv
import json
import os
import random
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

MS = 1_000_000
TIMED = ("step", "duration", "operation", "kernel")


def diff(box, *words):
    return json.loads(box.profctl("diff", *words, "--format", "json").stdout)


def pick(rows, kind, *columns):
    return [tuple(row[column] for column in columns) for row in rows if row["kind"] == kind]


def write_trace(box, name, costs, steps=40, rank=0, marks_steps=True):
    """`costs(step)` gives each operation's milliseconds. One named "kernel…" runs on a GPU."""
    events, now = [], 1000

    def add(category, name, ts, dur, place=(1, 1), **args):
        event = {"ph": "X", "cat": category, "name": name, "ts": ts, "dur": dur, "args": args}
        events.append(event | {"pid": place[0], "tid": place[1]})

    for step in range(steps):
        start, first = now, len(events)
        for operation, cost in costs(step).items():
            dur = round(cost * 1000)
            if operation.startswith("kernel"):
                link = len(events)
                add("cuda_runtime", "cudaLaunchKernel", now, 1, correlation=link)
                later = now + 25_000
                add("kernel", operation, later, dur, (0, 7), correlation=link, device=0, stream=7)
                now += 1
            else:
                add("cpu_op", operation, now, dur)
                now += dur
        if marks_steps:
            add("user_annotation", f"ProfilerStep#{step}", start, now - start)
            events.insert(first, events.pop())
    trace = {"distributedInfo": {"rank": rank}, "traceEvents": events}
    (box.folder / name).write_text(json.dumps(trace))
    return name


def make(box, name, costs, **options):
    (box.folder / name).parent.mkdir(exist_ok=True)
    box.profctl("import", write_trace(box, "trace.json", costs, **options), "-o", name)
    return name


def steady(**costs):
    return lambda _: costs


def change(box, name, statement, *rows):
    with contextlib.closing(sqlite3.connect(box.folder / name)) as session, session:
        session.executemany(statement, rows or [()])


def add_libraries(box, name, *libraries):
    insert = "INSERT INTO modules SELECT process_id, 0, ?, ?, 1, start_ts, pid FROM processes"
    change(box, name, insert, *libraries)


def run_solver(box, session, *builds, **env):
    if box.daemon is None:
        box.start_daemon()
    programs = box.build / "programs"
    env["LD_LIBRARY_PATH"] = ":".join(str(programs / f"solver-{build}") for build in builds)
    box.profctl("run", "-s", session, "--", programs / "solver_user", env=env)


def test_a_stale_library_is_named_with_both_paths_near_the_top(box):
    run_solver(box, "good", "current")
    run_solver(box, "bad", "stale", "current")
    paths = [str(box.build / f"programs/solver-{b}/libsolver.so.1") for b in ("current", "stale")]
    top = "\n".join(box.profctl("diff", "good", "bad").stdout.splitlines()[:12])
    assert all(path in top for path in paths), top
    rows = diff(box, "good", "bad")
    assert (rows[0]["kind"], rows[0]["verdict"]) == ("step", "slower")
    assert pick(rows, "library", "name", "a", "b") == [("libsolver", *paths)]
    assert len({rows[1]["a_build_id"], rows[1]["b_build_id"], None}) == 3
    assert pick(rows, "environment", "name") == [("LD_LIBRARY_PATH",)]
    assert pick(rows, "operation", "name", "verdict")[0] == ("solve", "slower")


def test_two_runs_of_one_program_differ_in_no_setting(box):
    run_solver(box, "one", "current", MASTER_PORT="29500", SLURM_JOB_ID="7")
    run_solver(box, "two", "current", MASTER_PORT="29501", SLURM_JOB_ID="8")
    assert [row for row in diff(box, "one", "two") if row["kind"] not in TIMED] == []
    assert "Left out: 4 variables" in box.profctl("diff", "one", "two").stdout


def test_noise_is_no_difference_but_a_change_within_the_same_noise_is(box):
    def noisy(seed, more=0):
        dice = random.Random(seed)
        return lambda _: {f"op{n}": dice.uniform(1, 3) + more * (n == 4) for n in range(10)}

    make(box, "a.db", noisy(0), steps=100)
    for seed in range(1, 6):
        output = box.profctl("diff", "a.db", make(box, f"{seed}.db", noisy(seed), steps=100)).stdout
        assert "within noise" in output
        assert "No difference" in output
    rows = diff(box, "a.db", make(box, "b.db", noisy(9, more=2), steps=100))
    assert pick(rows, "operation", "name") == [("op4",)]
    # Each side has 90 steps, and op4 a deviation of 2 ms over the root of 12.
    assert rows[1]["noise"] == pytest.approx(2 * MS / 12**0.5 * (2 / 90) ** 0.5, rel=0.5)


def test_one_slow_step_is_not_taken_for_a_slower_run(box):
    make(box, "a.db", steady(work=10))
    make(box, "b.db", lambda step: {"work": 200 if step == 20 else 10})
    assert [row["verdict"] for row in diff(box, "a.db", "b.db")] == ["within noise"]


@pytest.mark.parametrize("stalled", ["a", "b", "ab"])
def test_a_stall_does_not_hide_that_every_step_is_slower(box, stalled):
    for side, usual in (("a", 1), ("b", 40)):
        stall = 800 * (side in stalled)
        make(box, f"{side}.db", lambda step, u=usual, s=stall: {"work": u + s * (step == 30)})
    assert [row["verdict"] for row in diff(box, "a.db", "b.db")] == ["slower"] * 2
    assert [row["verdict"] for row in diff(box, "b.db", "a.db")] == ["faster"] * 2


def test_a_stall_that_outweighs_slower_steps_is_said(box):
    make(box, "a.db", lambda step: {"work": 5000 if step == 30 else 10})
    output = box.profctl("diff", "a.db", make(box, "b.db", steady(work=20))).stdout
    assert "within noise" in output
    assert "Most of B's steps are slower" in output


def test_runs_on_a_loaded_host_are_alike(box):
    for seed in range(6):
        dice = random.Random(seed)
        costs = [10 + seed / 3 + 50 * (dice.random() < 0.2) for _ in range(40)]
        make(box, f"{seed}.db", lambda step, costs=costs: {"work": costs[step]})
        assert [row["verdict"] for row in diff(box, "0.db", f"{seed}.db")] == ["within noise"]


def test_work_between_steps_counts(box):
    for name, load in (("a.db", 1), ("b.db", 40)):
        make(box, name, steady(load_data=load, work=10))
        change(box, name, f"UPDATE steps SET ts = ts + {load * MS}, dur = dur - {load * MS}")
    for window in ([], ["--steps", "10..20"]):
        rows = diff(box, "a.db", "b.db", *window)
        assert pick(rows, "step", "a", "b", "verdict") == [(11 * MS, 50 * MS, "slower")]
        assert pick(rows, "operation", "name", "a", "b") == [("load_data", MS, 40 * MS)]
    assert "includes a mean of 40.0 ms between" in box.profctl("diff", "a.db", "b.db").stdout


def test_steps_that_were_not_recorded_are_no_time_between_steps(box):
    make(box, "a.db", steady(work=10))
    make(box, "b.db", steady(work=10))
    change(box, "b.db", "DELETE FROM steps WHERE step BETWEEN 10 AND 19")
    assert pick(diff(box, "a.db", "b.db"), "step", "a", "b") == [(10 * MS, 10 * MS)]


def test_operations_and_kernels_are_ranked_by_their_change_for_each_step(box):
    make(box, "a.db", steady(load=2, forward=10, old=1, same=5, kernel_a=3), steps=30)
    make(box, "b.db", steady(load=8, forward=7, new=2, same=5, kernel_a=4), steps=60)
    rows = diff(box, "a.db", "b.db")
    assert pick(rows, "step", "change", "a_count", "b_count") == [(4 * MS, 27, 54)]
    assert pick(rows, "operation", "name", "change", "verdict") == [
        ("load", 6 * MS, "slower"),
        ("forward", -3 * MS, "faster"),
        ("new", 2 * MS, "only in B"),
        ("old", -MS, "only in A"),
    ]
    assert pick(rows, "kernel", "name", "a", "b") == [("kernel_a", 3 * MS, 4 * MS)]
    assert len(pick(diff(box, "a.db", "b.db", "--limit", "2"), "operation")) == 2
    assert "and 2 more" in box.profctl("diff", "a.db", "b.db", "--limit", "2").stdout


def test_a_side_without_gpu_work_is_not_said_to_have_faster_kernels(box):
    make(box, "a.db", steady(work=10, kernel_a=3))
    output = box.profctl("diff", "a.db", make(box, "b.db", steady(work=10))).stdout
    assert "kernel_a" not in output
    assert "GPU work" in output


def test_warm_up_is_left_out(box):
    make(box, "a.db", steady(work=10))
    make(box, "b.db", lambda step: {"work": 100 if step < 4 else 10})

    def step(*words):
        return pick(diff(box, "a.db", "b.db", *words), "step", "b", "b_count")

    assert step() == [(10 * MS, 36)]
    assert step("--warmup", "0") == [(19 * MS, 40)]
    assert step("--warmup", "30") == [(10 * MS, 10)]
    assert step("--steps", "0..9") == [(10 * MS, 6)]
    assert step("--steps", "0..3") == [(100 * MS, 4)]
    assert "leaves none" in box.profctl("diff", "a.db", "b.db", "--warmup", "40", status=1).stderr


def test_two_windows_of_one_session_however_it_is_named(box):
    make(box, "s.db", lambda step: {"work": 10 if step < 50 else 15}, steps=101)
    windows = ("--a-steps", "10..20", "--b-steps", "90..100")
    rows = diff(box, "s.db", *windows)
    assert pick(rows, "step", "a", "b", "a_count", "b_count") == [(10 * MS, 15 * MS, 11, 11)]
    assert [row["name"] for row in rows] == ["step time", "work"]
    assert diff(box, "s.db", "s.db", *windows) == rows
    assert diff(box, "--dir", ".", *windows) == rows


def test_folders_are_compared_rank_by_rank(box):
    for rank in range(5):
        a = make(box, f"a/{rank}.db", steady(load=2, work=10), rank=rank)
        add_libraries(box, a, ("/lib/libnccl.so.2", "aa"), ("/lib/libc.so.6", "cc"))
    for rank in range(4):
        b = make(box, f"b/{rank}.db", steady(load=9 if rank == 2 else 2, work=12), rank=rank)
        libc = "dd" if rank == 1 else "cc"
        add_libraries(box, b, ("/lib/libnccl.so.2", "bb"), ("/lib/libc.so.6", libc))
    rows = diff(box, "a/", "b/")
    assert pick(rows, "step", "ranks", "change") == [("2", 9 * MS), ("0..1,3", 2 * MS)]
    assert pick(rows, "rank", "ranks", "verdict") == [("4", "only in A")]
    assert pick(rows, "library", "name", "ranks") == [("libc", "1"), ("libnccl", "0..3")]
    assert pick(rows, "operation", "name", "ranks") == [("load", "2"), ("work", "0..3")]
    assert "libnccl of all ranks" in box.profctl("diff", "a/", "b/").stdout
    assert pick(diff(box, "a/", "b/", "--rank", "3"), "operation", "name") == [("work",)]


def test_a_thousand_ranks_fit_on_a_screen(box):
    for side, slower in (("a", 0), ("b", 1)):
        traces = [
            write_trace(box, f"{rank}.json", steady(work=9 + slower * (rank % 7)), 6, rank)
            for rank in range(1000)
        ]
        box.profctl("import", *traces, "-o", f"{side}.db")
        setting = f"json_object('CUDA_VISIBLE_DEVICES', rank + {slower})"
        change(box, f"{side}.db", f"UPDATE processes SET environment = {setting}")
    lines = box.profctl("diff", "a.db", "b.db").stdout.splitlines()
    assert "1,000 ranks" in lines[0]
    assert len(lines) < 50
    assert max(map(len, lines)) < 140
    assert pick(diff(box, "a.db", "b.db"), "environment", "ranks")[-1] == ("3..999",)


def test_libraries_are_matched_across_versions_paths_and_hashes(box):
    pairs = {
        "libgomp": ("libgomp-a34b3233.so.1", "libgomp.so.1.0.0", "1", "1.0.0"),
        "libcudnn": ("libcudnn.so.8", "libcudnn.so.9", "8", "9"),
        "libblas": ("libblas-r0-15028c96.3.21.so", "libblas-r0.3.27.so", "0.3.21", "0.3.27"),
        "libpython": ("libpython3.11.so.1.0", "libpython3.12.so.1.0", "3.11", "3.12"),
        "_C": ("_C.cpython-311-x86_64-linux-gnu.so", "_C.abi3.so", None, None),
    }
    for place, side in enumerate("ab"):
        files = [(f"/{side}/{pair[place]}", side) for pair in pairs.values()]
        files += [(f"/{side}/libz.so.1", "same"), (f"/lib/lib{side}.so", "1"), ("/lib/libm.so", "")]
        add_libraries(box, make(box, f"{side}.db", steady(work=1)), *files)
    rows = pick(diff(box, "a.db", "b.db"), "library", "name", "verdict", "a_version", "b_version")
    assert set(rows[:5]) == {(name, "differs", *pair[2:]) for name, pair in pairs.items()}
    assert [row[:2] for row in rows[5:]] == [
        ("liba", "only in A"),
        ("libb", "only in B"),
        ("libz", "moved"),
    ]


def test_without_steps_totals_are_compared_and_it_says_so(box):
    make(box, "a.db", steady(work=10, same=5), marks_steps=False)
    make(box, "b.db", steady(work=20, same=5))
    rows = diff(box, "a.db", "b.db")
    assert rows[0]["kind"] == "duration"
    assert pick(rows, "operation", "name", "a", "b", "noise") == [
        ("work", 400 * MS, 800 * MS, None)
    ]
    assert "A has no whole steps, so totals" in box.profctl("diff", "a.db", "b.db").stdout


def test_steps_whose_detail_has_expired_do_not_thin_out_the_operations(box):
    make(box, "a.db", steady(work=10))
    make(box, "b.db", lambda step: {"work" if step >= 20 else "gone": 10})
    change(box, "b.db", "REPLACE INTO meta SELECT 'detail_ts', ts FROM steps WHERE step = 20")
    output = box.profctl("diff", "a.db", "b.db").stdout
    assert "No difference" in output
    assert "B's operations are from 20 of its 36 steps" in output


def test_losses_are_said_with_their_side(box):
    make(box, "a.db", steady(work=1))
    make(box, "b.db", steady(work=1))
    assert box.profctl("diff", "a.db", "b.db").stderr == ""
    lose = "INSERT INTO losses SELECT ts, 1, pid, 77, 'ring_full', process_id FROM steps LIMIT 1"
    change(box, "b.db", lose)
    first, second = box.profctl("diff", "a.db", "b.db").stderr.splitlines()
    assert "B (b.db) is incomplete" in first
    assert "(ring_full): 77 events" in second


def test_names_stay_text(box):
    name = '=\x1b[2J\n"x",\x07'
    make(box, "a.db", steady(work=1))
    make(box, "b.db", steady(work=1, **{name: 5}))
    add_libraries(box, "a.db", (f"/a/{name}.so", "1"))
    add_libraries(box, "b.db", (f"/{name}/{name}.so", "2"))
    assert [row["name"] for row in diff(box, "a.db", "b.db")] == ["step time", name, name]
    shown = box.profctl("diff", "a.db", "b.db").stdout
    assert shown.count("[2J") == 5
    assert all(line.isprintable() for line in shown.split("\n"))
    lines = box.profctl("diff", "a.db", "b.db", "--format", "csv").stdout.splitlines(True)
    assert [row["name"] for row in csv.DictReader(lines)][1:] == ["'" + name] * 2


JOB = """
    import sys, threading, profd, scipy
    profd.flush()
    def wait():
        with profd.span("wait"):
            ready.wait()
            threading.Event().wait()
    ready = threading.Barrier(int(sys.argv[1]) + 1)
    for _ in range(int(sys.argv[1])):
        threading.Thread(target=wait, daemon=True).start()
    ready.wait()
    for step in range(10):
        profd.step(step)
    profd.flush()
    print(flush=True)
    sys.stdin.read()
"""


def test_a_live_job_is_compared_in_packages_threads_and_command(box):
    box.write("__version__ = '1.13.0'", "scipy.py")
    box.record(JOB, "1", session="old", input="")
    shutil.rmtree(box.folder / "__pycache__", ignore_errors=True)
    box.write("__version__ = '1.14.1'", "scipy.py")
    command = [box.programs / "profctl", "run", "-s", "new", "--", box.python, "script.py", "4"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=box.folder, env=box.env, **pipes) as job:
        job.stdout.readline()
        rows = diff(box, "old", "new")
    assert pick(rows, "version", "name", "a", "b") == [("scipy", "1.13.0", "1.14.1")]
    assert pick(rows, "threads", "name", "a", "b") == [("threads", "2", "5")]
    assert pick(rows, "command", "b")[0][0].endswith("script.py 4")


def test_another_driver_and_other_gpus_are_named(box):
    fake = box.build / "programs/fake_nvml_new/libnvidia-ml.so.1"
    if not fake.exists():
        pytest.skip("the fake NVML is not built, as NVIDIA's header could not be fetched")
    box.env |= {"LD_LIBRARY_PATH": str(fake.parent), "FAKE_NVML": str(box.folder)}
    job = """
        import subprocess, sys, time, profd
        profd.step(0)
        profd.flush()
        ask = [sys.argv[1], "query", "SELECT properties FROM processes"]
        deadline = time.monotonic() + 60
        while b"gpu_driver" not in subprocess.run(ask, capture_output=True).stdout:
            assert time.monotonic() < deadline
        import scipy  # The job's own properties change, and must not displace the daemon's.
        profd.flush()
    """
    box.write("__version__ = '1'", "scipy.py")
    for session in ("old", "new"):
        box.record(job, box.programs / "profctl", session=session)
        box.stop_daemons()
        box.daemon = None
        (box.folder / "upgraded").touch()
    change(box, "sessions/new.db", "DELETE FROM gpus WHERE number = 1")
    rows = diff(box, "sessions/old.db", "sessions/new.db")
    assert pick(rows, "driver", "a", "b") == [("550.54.15", "570.86.10")]
    assert pick(rows, "gpu", "a", "b") == [("2 x Fake H100, 80 GiB", "1 x Fake H100, 80 GiB")]


def test_real_traces_agree_with_sql_on_their_kernels(box):
    traces = Path(os.environ.get("PROFD_TEST_TRACES", ""))
    if not (traces / "kineto_128rank_rank0.json.gz").exists():
        pytest.skip("PROFD_TEST_TRACES does not name the folder of real traces")
    for rank in "01":
        box.profctl("import", traces / f"kineto_128rank_rank{rank}.json.gz", "-o", f"{rank}.db")
    row = next(r for r in diff(box, "0.db", "1.db", "--warmup", "0") if r["kind"] == "kernel")
    mean = f"""SELECT total(dur) / (SELECT count(*) FROM steps WHERE NOT open) FROM kernels
               WHERE name = '{row["name"]}' AND step NOTNULL"""
    expected = [box.column(mean, f"{rank}.db")[0] for rank in "01"]
    assert [row["a"], row["b"]] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("a.db", 2, "name two sessions"),
        ("a.db a.db a.db", 2, "compares two"),
        ("a.db --a-steps 1..2", 2, "both --a-steps and --b-steps"),
        ("a.db a.db --b-steps x", 2, "--b-steps 'x' is not a range"),
        ("a.db a.db --steps 1 --a-steps 2", 2, "either --steps"),
        ("a.db a.db --warmup -1", 2, "--warmup"),
        ("a.db a.db --b-steps 500", 1, "side B"),
        ("a.db missing.db", 1, "missing.db"),
    ],
)
def test_wrong_usage_names_its_cause(box, words, status, message):
    make(box, "a.db", steady(work=1))
    done = box.profctl("diff", *words.split(), status=status)
    assert message in done.stderr
    assert done.stdout == ""


def test_a_library_that_one_side_lacks_is_null_there(box, prepared):
    sides = (prepared[0] / "sessions" / name for name in ("die.db", "baseline.db"))
    rows = json.loads(box.profctl("diff", *sides, "--format", "json").stdout)
    lacking = [
        row["b"] for row in rows if (row["kind"], row["verdict"]) == ("library", "only in A")
    ]
    assert lacking and set(lacking) == {None}
