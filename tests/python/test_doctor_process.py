"""The doctor's checks on processes: each on a program with the fault, and on its healthy twin."""

import contextlib
import json
import os
import shlex
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

KINDS = {
    "thread_churn",
    "oversubscription",
    "library_conflict",
    "bad_free",
    "memory_growth",
    "error",
    "loss",
}


def findings(box, *words):
    found = json.loads(box.profctl("doctor", *words, "--format", "json").stdout)
    return [finding for finding in found if finding["kind"] in KINDS]


def run(box, session, *command, **options):
    if box.daemon is None:
        box.start_daemon()
    box.profctl("run", "-s", session, "--", *command, **options)
    return findings(box, session)


def ail(box, case, health, *words, session=None, **options):
    program = box.build / "programs/ailments"
    return run(box, session or health, program, case, health, *words, **options)


def only(found, kind):
    assert [finding["kind"] for finding in found] == [kind], found
    return found[0]


def has(finding, **expected):
    assert {key: finding["evidence"].get(key) for key in expected} == expected
    return True


def names(rows):
    return [row["name"] for row in rows]


def copy_of(box, session, name, *statements):
    shutil.copy(box.folder / box.profctl("path", session).stdout.strip(), box.folder / name)
    with contextlib.closing(sqlite3.connect(box.folder / name)) as database, database:
        for statement in statements:
            database.execute(statement)
    return f"./{name}"


def test_threads_made_for_each_task_are_churn_and_a_pool_is_not(box):
    finding = only(ail(box, "churn", "sick"), "thread_churn")
    assert has(finding, function="fetch_in_a_new_thread", births=200, span="fetch")
    assert finding["evidence"]["module"].endswith("/ailments")
    assert "fetch_in_a_new_thread" in finding["evidence"]["stack"][0]["frame"]
    box.profctl(*shlex.split(finding["command"])[1:])
    assert "thread birth" in {e.get("name") for e in box.trace("thread_churn.json")["traceEvents"]}
    assert ail(box, "churn", "well") == []


def test_openmp_teams_of_changing_size_are_one_finding_for_all_ranks(box):
    program = box.build / "programs/openmp_teams"
    found = run(box, "s", "sh", "-c", f"RANK=0 {program}; RANK=1 {program}")
    finding = only([each for each in found if each["kind"] != "oversubscription"], "thread_churn")
    assert has(finding, function="wide_phase", processes=2)
    assert "OpenMP" in finding["advice"]


def test_a_team_in_every_worker_is_oversubscription(box):
    if not Path("/proc/self/schedstat").exists():
        pytest.skip("the kernel does not count how long a thread waits for a CPU")
    finding = only(ail(box, "crowd", "sick"), "oversubscription")
    assert has(finding, cores=1, processes=2)
    assert 4 <= finding["evidence"]["busy_threads"] <= 12
    assert finding["cost"] > 0
    assert has(only(findings(box, "sick", "--last", "2s"), "oversubscription"), cores=1)
    assert ail(box, "crowd", "well") == []


def test_bad_frees_name_their_spans(box):
    double, unknown = sorted(ail(box, "frees", "sick"), key=lambda each: each["evidence"]["kind"])
    assert double["kind"] == unknown["kind"] == "bad_free"
    spans = {"allocated_in": "make", "first_freed_in": "release", "freed_in": "clean up"}
    assert has(double, kind="double_free", count=3, pool="heap", **spans)
    assert has(unknown, kind="unknown_free", count=1, freed_in="stray")
    assert ail(box, "frees", "well") == []

    last_of_first = double["evidence"]["first_ts"]
    moment = [f"@{ts // 10**9}.{ts % 10**9:09}" for ts in (last_of_first, last_of_first + 1)]
    narrow = findings(box, "sick", "--from", moment[0], "--to", moment[1])
    assert has(only(narrow, "bad_free"), count=1, **spans)
    outline = copy_of(box, "sick", "outline.db", "DELETE FROM chunks WHERE kind = 6")
    assert sorted(each["evidence"]["count"] for each in findings(box, outline)) == [1, 3]


def test_blocks_that_stay_are_growth_and_a_cache_that_fills_is_not(box):
    finding = only(ail(box, "leak", "sick"), "memory_growth")
    assert has(
        finding, pool="heap", staying=[{"span": "remember", "blocks": 81, "bytes": 81 << 20}]
    )
    assert finding["evidence"]["step_bytes"] == pytest.approx(1 << 20, rel=0.1)
    assert ail(box, "leak", "well") == []
    assert findings(box, "sick", "--steps", "40..44") == []
    assert only(findings(box, "sick", "--steps", "40..80"), "memory_growth")
    assert only(findings(box, "sick", "well"), "memory_growth")


def test_blocks_that_replace_unseen_ones_are_no_growth(box):
    script = """
        import profd, sys
        for block in range(1, 65):
            profd.alloc("heap", block, 1 << 20)
        profd.start("late")
        for step in range(64):
            profd.step(step)
            profd.alloc("heap", 100 + step, 1 << 20)
            if sys.argv[1] == "well":
                profd.free("heap", 1 + step)
        profd.stop()
    """
    box.start_daemon()
    for health, kinds in (("sick", ["memory_growth"]), ("well", [])):
        box.script(script.replace("late", health), health)
        assert [finding["kind"] for finding in findings(box, health)] == kinds


def test_resident_memory_that_rises_is_growth(box):
    box.start_daemon(
        "--config",
        box.folder / box.write("[disk]\nmin_free = 0\n[sampling]\nperiod = 50ms\n", "conf"),
    )
    finding = only(ail(box, "swell", "sick"), "memory_growth")
    assert has(finding, pool=None)
    assert finding["evidence"]["step_bytes"] == pytest.approx(2 << 20, rel=0.5)
    assert ail(box, "swell", "well") == []


def test_no_findings_says_when_memory_could_not_be_judged(box):
    box.record("""
        import profd, time
        for step in range(12):
            profd.step(step)
            time.sleep(0.5)
    """)
    assert "too brief" in box.profctl("doctor", "s", "--steps", "3..5").stdout
    assert "too brief" not in box.profctl("doctor", "s").stdout


@pytest.mark.parametrize("words", [(), ("no flow back",)])
def test_an_error_in_a_wait_names_the_work_waited_for(box, words):
    finding = only(ail(box, "wait", "sick", *words), "error")
    evidence = finding["evidence"]
    assert has(finding, message="bad shape 0", count=3, span="wait_to_read")
    assert names(evidence["open_spans"]) == ["wait_to_read", "epoch"]
    assert (names(evidence["waited_for"]), names(evidence["started_by"])) == (
        ["convolution"],
        ["push"],
    )
    assert "waited for 'convolution'" in finding["summary"]
    assert not finding["fatal"]
    assert ail(box, "wait", "well", *words) == []


def test_an_error_in_a_wait_for_the_gpu_names_the_kernel(box):
    def event(category, name, ts, dur, pid=1, **args):
        place = {"ph": "X", "pid": pid, "tid": 7, "ts": ts, "dur": dur}
        return place | {"cat": category, "name": name, "args": args}

    events = [
        event("cpu_op", "aten::index", 10, 10),
        event("cuda_runtime", "cudaLaunchKernel", 12, 2, correlation=1),
        event("kernel", "index_kernel", 25, 20, pid=0, correlation=1, device=0, stream=7),
        event("cpu_op", "aten::item", 30, 30),
    ]
    box.profctl("import", box.write(json.dumps(events), "gpu.json"), "-o", "gpu.db")
    wait = "SELECT ts + dur - 1, id, process_id, thread_id FROM spans WHERE name = 'aten::item'"
    error = (
        "INSERT INTO errors VALUES ({}, 'error', 'device-side assert', 1, 7, {}, '{{}}', {}, {})"
    )
    failed = copy_of(box, "./gpu.db", "failed.db", error.format(*box.query(wait, "./gpu.db")[0]))
    work = only(findings(box, failed), "error")["evidence"]["gpu_work"]
    assert [(row["name"], row["launched_in"]) for row in work] == [("index_kernel", "aten::index")]


def test_a_kill_is_a_death_and_a_workers_exit_is_not(box):
    finding = only(ail(box, "die", "sick"), "error")
    assert finding["fatal"]
    assert has(finding, exit_signal=9, span="backward", step=7)
    assert names(finding["evidence"]["open_spans"]) == ["backward", "epoch"]
    assert ail(box, "die", "well") == []
    assert findings(box, "sick", "--to", "+1us") == []


def test_a_death_after_an_error_is_one_finding(box):
    finding = only(ail(box, "die", "sick", "check failed\n\x1b[2J"), "error")
    assert finding["fatal"]
    assert "signal 9" in finding["summary"]
    assert "'check failed…'" in finding["summary"]
    assert "\x1b" not in box.profctl("doctor", "sick").stdout


def test_an_uncaught_exception_has_the_spans_that_it_left(box):
    script = """
        import profd
        with profd.span("epoch"), profd.span("forward"):
            raise ValueError("no such layer")
    """
    finding = only(run(box, "s", box.python, box.write(script), status=1), "error")
    assert finding["fatal"]
    assert has(finding, exception="ValueError", span="forward")
    assert names(finding["evidence"]["open_spans"]) == ["forward", "epoch"]


def test_a_loss_comes_with_its_remedy(box):
    finding = only(ail(box, "nest", "sick"), "loss")
    assert has(finding, reason="too_deep", events=6)
    assert finding["advice"] == "look for a begin without an end"
    assert ail(box, "nest", "well") == []


def test_a_loss_of_one_process_is_not_taken_for_anothers(box):
    program = box.build / "programs/ailments"
    run(box, "s", "sh", "-c", f"RANK=0 {program} nest well; RANK=1 {program} nest well")
    add = "INSERT INTO losses SELECT start_ts, 1, {}, 'no_space', {} FROM processes WHERE rank = {}"
    own, hosts = add.format("pid, 7", "process_id", 0), add.format("NULL, 0", "NULL", 1)
    copy = copy_of(box, "s", "copy.db", own, hosts)

    def losses(*words):
        found = findings(box, copy, *words)
        return [(each["evidence"].get("rank"), each["evidence"]["events"]) for each in found]

    assert set(losses()) == {(None, 0), (0, 7)}
    assert losses("--rank", 1) == [(None, 0)]


@pytest.mark.parametrize(
    ("case", "query", "rows"),
    [
        ("churn", "SELECT function, births FROM thread_churn", [("fetch_in_a_new_thread", 200)]),
        (
            "frees",
            "SELECT DISTINCT freed_in FROM bad_frees ORDER BY 1",
            [("clean up",), ("stray",)],
        ),
        ("die", "SELECT exit_signal, span, step FROM deaths", [(9, "backward", 7)]),
    ],
)
def test_the_views_work_in_a_session_and_in_a_plain_export(box, case, query, rows):
    ail(box, case, "sick")
    assert box.query(query, "sick") == rows
    box.profctl("export", "sick", "-o", "plain.db")
    with contextlib.closing(sqlite3.connect(box.folder / "plain.db")) as database:
        assert database.execute(query).fetchall() == rows


def test_a_healthy_job_has_no_findings_live_or_stopped(box):
    box.start_daemon()
    box.profctl("start", "live")
    script = box.write(
        "import profd, sys\nprofd.step(0)\nprofd.flush()\nprint(flush=True)\ninput()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([box.python, script], cwd=box.folder, env=box.env, **pipes) as job:
        job.stdout.readline()
        found = findings(box, "live")
        job.communicate(b"\n")
    assert found == []
    box.profctl("stop", "live")
    assert findings(box, "live") == []


def test_real_traces_have_no_faults_of_processes(box):
    folder = os.environ.get("PROFD_TEST_TRACES")
    if not folder:
        pytest.skip("PROFD_TEST_TRACES does not name a folder of real traces")
    traces = sorted(Path(folder).glob("*.json*"))
    assert traces
    for trace in traces:
        box.profctl("import", trace, "-o", f"{trace.name}.db")
        found = findings(box, f"./{trace.name}.db")
        skipped = box.column("SELECT DISTINCT reason FROM losses", f"./{trace.name}.db")
        assert sorted(each["evidence"].get("reason") for each in found) == sorted(skipped), trace


# ---- Libraries ----


def install(box, build, path):
    target = box.folder.resolve() / path
    target.parent.mkdir(exist_ok=True)
    shutil.copy(box.build / f"programs/part_{build}.so", target)
    return str(target)


def conflict(found, problem, **expected):
    return has(only(found, "library_conflict"), problem=problem, **expected)


def test_two_versions_of_a_library_conflict_unless_a_wheel_renamed_them(box):
    old, new = install(box, 1, "a/libpart.so.1"), install(box, "next", "b/libpart.so.2")
    assert conflict(ail(box, "load", "sick", old, new), "two_versions", path=new, other_path=old)
    twins = [
        install(box, 1, "c/libpart.so.1"),
        install(box, 2, "d/libpart-0a1b2c3d.so.1"),
        install(box, 1, "e/_core.so"),
        install(box, 2, "f/_core.so"),
    ]
    assert ail(box, "load", "well", old, *twins) == []


def test_two_openmp_runtimes_conflict(box):
    found = [*Path("/usr/lib").glob("*/libomp.so.5"), *Path("/usr/lib64").glob("libomp.so*")]
    other = str(found[0].resolve()) if found else install(box, 1, "a/libiomp5.so")
    finding = only(ail(box, "load", "sick", other), "library_conflict")
    assert has(finding, problem="two_openmp_runtimes")
    assert other in finding["summary"]
    assert "libgomp" in finding["summary"]
    assert ail(box, "load", "well") == []


@pytest.mark.parametrize("folder", ["lib", "package"], ids=["runpath", "beside"])
def test_a_stale_library_shadows_the_bundled_one(box, folder):
    user = install(box, "user", "package/libuser.so")
    bundled = install(box, 1, f"{folder}/libpart.so.1")
    stale = install(box, 2, "stale/libpart.so.1")
    found = ail(box, "load", "sick", user, env={"LD_LIBRARY_PATH": str(Path(stale).parent)})
    assert conflict(found, "shadowed", path=stale, other_path=bundled, needed_by=user)
    same = install(box, 1, "same/libpart.so.1")
    assert ail(box, "load", "well", user, env={"LD_LIBRARY_PATH": str(Path(same).parent)}) == []
    assert conflict(findings(box, "sick", "well"), "shadowed", processes=1)


def test_a_replaced_library_is_found_only_on_its_own_host(box):
    path, newer = install(box, 1, "a/libpart.so.1"), install(box, 2, "b/libpart.so.1")
    assert conflict(ail(box, "load", "sick", path, f"{newer}={path}"), "replaced", path=path)
    changes = {
        "other_host.db": "UPDATE processes SET host = 'elsewhere'",
        "same_name.db": "UPDATE meta SET value = 'another' WHERE key = 'boot_id'",
        "container.db": "UPDATE modules SET build_id = 'ff' WHERE path GLOB '*/ld-*'",
    }
    for name, change in changes.items():
        assert findings(box, copy_of(box, "sick", name, change)) == []

    path, same = install(box, 1, "c/libpart.so.1"), install(box, 1, "d/libpart.so.1")
    assert ail(box, "load", "well", path, f"{same}={path}") == []
    install(box, 2, "c/libpart.so.1")
    assert conflict(findings(box, "well"), "replaced_afterwards", path=path)


def test_ranks_with_different_builds_conflict(box):
    usual, odd = install(box, 1, "a/libpart.so.1"), install(box, 2, "b/libpart.so.1")
    program = box.build / "programs/ailments"

    def job(session, *paths):
        ranks = [f"RANK={rank} {program} load well {path} &" for rank, path in enumerate(paths)]
        return run(box, session, "sh", "-c", " ".join(ranks) + " wait")

    finding = only(job("sick", usual, usual, odd), "library_conflict")
    assert has(finding, problem="ranks_differ")
    assert {finding["evidence"]["path"], finding["evidence"]["other_path"]} == {usual, odd}
    assert "rank 2" in finding["summary"]
    assert job("well", usual, install(box, 1, "c/libpart.so.1")) == []

    for rank, path in enumerate((usual, odd)):
        env = {"RANK": str(rank), "PROFD_JOB": "j"}
        assert ail(box, "load", "well", path, session=f"host{rank}", env=env) == []
    found = [each for each in findings(box, "host0", "host1") if each["kind"] != "loss"]
    assert conflict(found, "ranks_differ", rank=1)
