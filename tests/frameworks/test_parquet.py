"""`python -m profd.parquet`, read back by DuckDB and by Spark with two executors on loopback."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
TOOLS = HERE.parent.parent / "build/tools"
PYTHON = TOOLS / "parquet/bin/python"

EVERYTHING = """
    import profd, sys
    for step in range(int(sys.argv[1])):
        profd.step(step)
        with profd.span("outer", step=step):
            profd.alloc("pool", 4096, 64)
            profd.flow_out(step)
            with profd.span("inner"):
                profd.flow_in(step)
                profd.instant("tick")
                profd.counter("loss", step / 2)
            profd.free("pool", 4096)
    profd.step_end()
"""
SAMPLED = (
    EVERYTHING
    + """
    while not profd.connect().execute("SELECT count(*) FROM stack_samples").fetchone()[0]:
        pass
"""
)

# Rank 1 is slow in every step, and rank 0 is far slower in step 5.
TRAINING = """
    import os, time, torch, torch.distributed as dist, profd
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    dist.barrier()
    for step in range(20):
        profd.step(step)
        with profd.span("compute"):
            profd.counter("loss", step / 2)
            time.sleep(0.1 if rank else 0.8 if step == 5 else 0.01)
        dist.all_reduce(torch.ones(8))
    profd.step_end()
    dist.destroy_process_group()
"""

TOTALS = [
    "SELECT host, rank, name, count(*), sum(dur), sum(self_dur), min(ts), max(ts)"
    " FROM spans GROUP BY 1, 2, 3",
    "SELECT host, rank, count(*), sum(dur), min(ts) FROM steps GROUP BY 1, 2",
    "SELECT host, name, count(*), sum(dur) FROM async_spans GROUP BY 1, 2",
    "SELECT host, count(*), sum(value) FROM counters WHERE name = 'loss' GROUP BY 1",
    "SELECT p.host, count(*), min(p.start_ts) FROM spans JOIN processes AS p USING (process_id)"
    " JOIN threads USING (thread_id) GROUP BY 1",
    "SELECT count(*), sum(b.dur) FROM spans AS a JOIN spans AS b ON b.id = a.parent_id",
    "SELECT count(*) FROM kernels",
]

# Each numbers its ids in its own way, and the other columns are storage.
UNLIKE = ("_id", "identity", "used_ts", "serial")

SPARK = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.codegen.wholeStage": "false",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
}


def edit(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        for statement in statements:
            db.execute(*statement)


def collect(box, session, name, host, env=None):
    """Copy a stopped session to hosts/NAME.db, as if from `host`."""
    path = box.folder / "hosts" / f"{name}.db"
    path.parent.mkdir(exist_ok=True)
    shutil.copyfile(box.profctl("path", session, env=env).stdout.strip(), path)
    edit(
        path,
        ("UPDATE meta SET value = ? WHERE key = 'host'", [host]),
        ("UPDATE processes SET host = ?", [host]),
    )
    return path


def convert(box, *words, **options):
    return box.run(PYTHON, "-m", "profd.parquet", *words, "-o", "fleet", **options)


def unordered(results):
    return [sorted(map(tuple, rows), key=repr) for rows in results]


def ask_duckdb(box, *queries):
    done = box.run(PYTHON, HERE / "engines.py", "duckdb", "fleet", json.dumps(queries))
    return unordered(json.loads(done.stdout))


def ask_profctl(box, *queries, flags=()):
    command = ("query", "-s", "hosts", *flags, "--format=json")
    outputs = (box.profctl(*command, sql).stdout for sql in queries)
    values = lambda pairs: [value for _, value in pairs]  # noqa: E731
    return unordered(json.loads(output, object_pairs_hook=values) for output in outputs)


def ask_spark(box, queries):
    """Give the queries' rows, each executor's count of tasks, and the example job's report."""
    settings = " ".join(f"--conf {key}={value}" for key, value in SPARK.items())
    env = {
        "PYSPARK_SUBMIT_ARGS": f"--master local-cluster[2,1,1024] {settings} pyspark-shell",
        "PYSPARK_PYTHON": str(PYTHON),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_LOCAL_DIRS": str(box.folder / "spark"),
        "SPARK_WORKER_DIR": str(box.folder / "spark"),
        "JAVA_TOOL_OPTIONS": f"-Djava.io.tmpdir={box.folder}",
        "LC_ALL": "C.UTF-8",
    }
    job = box.source / "examples/spark/slow_hosts.py"
    done = box.run(PYTHON, HERE / "engines.py", "spark", "fleet", json.dumps(queries), job, env=env)
    rows, tasks, report = map(json.loads, done.stdout.splitlines())
    return unordered(rows), tasks, report


def published(box):
    return {path: path.read_bytes() for path in (box.folder / "fleet").rglob("*.parquet")}


@pytest.fixture
def pair(box):
    box.record(SAMPLED, 30, session="first")
    box.record(EVERYTHING, 20, session="second")
    return collect(box, "first", "a", "alpha"), collect(box, "second", "b", "beta")


def train_under_two_daemons(box, hosts):
    script = box.write(TRAINING)
    places = [
        {"PROFD_SOCKET": f"{box.folder}/socket{rank}", "PROFD_DIR": f"{box.folder}/daemon{rank}"}
        for rank in (0, 1)
    ]
    with contextlib.ExitStack() as stack:

        def start(*command, env):
            process = subprocess.Popen(command, cwd=box.folder, env=box.env | env)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        ranks = []
        for rank, place in enumerate(places):
            start(box.programs / "profd", env=place)
            box.wait_until(
                lambda at=place: not box.profctl("status", status=None, env=at).returncode
            )
            command = ("run", "-s", "s", "--", TOOLS / "frameworks/bin/python", script)
            env = place | {"RANK": str(rank), "PROFD_JOB": "job", "GLOO_SOCKET_IFNAME": "lo"}
            ranks.append(start(box.programs / "profctl", *command, env=env))
        assert [rank.wait(600) for rank in ranks] == [0, 0]
        for rank, place in enumerate(places):
            collect(box, "s", f"rank{rank}", hosts[rank], env=place)


def test_spark_and_duckdb_agree_with_profctl_and_the_job_names_the_slow_host(box):
    train_under_two_daemons(box, ["007", "008"])
    flags = ["--align"]
    convert(box, "hosts", *flags)
    expected = ask_profctl(box, *TOTALS, flags=flags)
    assert all(expected)
    assert [row[:3] for row in expected[1]] == [("007", 0, 20), ("008", 1, 20)]
    assert ask_duckdb(box, *TOTALS) == expected

    # Spark also reads back names that a path cannot hold as they are.
    box.record("import profd; profd.instant('here')", session="small")
    names = ["rack 1/nœud=%41", "null", None]
    for index, name in enumerate(names):
        collect(box, "small", index, name)
    convert(box, "hosts")
    places = "SELECT host FROM instants WHERE name = 'here'"
    queries = [*TOTALS, places]
    rows, tasks, report = ask_spark(box, queries)
    assert rows == ask_profctl(box, *queries)
    assert rows[-1:] == unordered([[[name] for name in names]])
    assert len(tasks) == 2
    assert min(tasks) > 0

    slow, fast = report["hosts"]
    assert (slow["host"], fast["host"]) == ("008", "007")
    assert slow["median_late_ms"] > 40 > fast["median_late_ms"]
    assert slow["mean_step_ms"] == pytest.approx(fast["mean_step_ms"], rel=0.2)
    assert (report["steps"][0]["step"], report["steps"][0]["last_host"]) == (5, "007")


def test_every_table_has_profctls_columns_rows_and_times(box, pair):
    flags = ["--offset", "beta=+1.5ms"]
    convert(box, "hosts", *flags)
    tables = sorted(path.name for path in (box.folder / "fleet").glob("[!_]*"))
    assert {"spans", "flows", "allocations", "kernels", "stack_samples", "sessions"} < set(tables)
    assert ask_profctl(box, "SELECT 1 FROM stack_samples LIMIT 1") == [[(1,)]]
    # profctl sums `op_stats` over the sessions, and the folder keeps each one's.
    apart = ("op_stats", "meta", "wall_clock")
    listed = ask_duckdb(box, *(f"SELECT column_name FROM (DESCRIBE {name})" for name in tables))
    queries = []
    for table, columns in zip(tables, listed, strict=True):
        if table not in apart:
            header = box.profctl("query", "-s", "hosts", "--format=csv", f"SELECT * FROM {table}")
            names = header.stdout.splitlines()[0].split(",")
            assert {name for (name,) in columns} == {*names, "host", "session"}
            names = [name for name in names if name != "id"]
            shared = ", ".join(f'"{name}"' for name in names if not name.endswith(UNLIKE))
            queries.append(f"SELECT {shared} FROM {table}")
    queries.append("SELECT name, sum(count), sum(total) FROM op_stats GROUP BY 1")
    assert ask_duckdb(box, *queries) == ask_profctl(box, *queries, flags=flags)


def test_a_later_run_adds_without_a_clash_and_a_repeat_counts_once(box, pair):
    first, second = pair
    convert(box, first)
    notes = box.folder / "fleet/spans/host=alpha/notes.txt"
    notes.write_text("mine")
    convert(box, second)
    shutil.copy(first, box.folder / "copy.db")
    assert "wrote 2 sessions" in convert(box, second, first, first, "copy.db").stderr
    queries = [
        "SELECT count(*), count(DISTINCT id), count(DISTINCT process_id), count(DISTINCT thread_id)"
        " FROM spans WHERE name IN ('outer', 'inner')",
        "SELECT count(*) FROM flows JOIN spans AS a ON a.id = from_span_id"
        " JOIN spans AS b ON b.id = to_span_id AND b.parent_id = a.id",
        "SELECT count(*), count(DISTINCT session) FROM sessions",
    ]
    assert ask_duckdb(box, *queries) == [[(100, 100, 2, 2)], [(50,)], [(2, 2)]]
    assert notes.read_text() == "mine"
    shutil.rmtree(box.folder / "fleet/_profd")
    assert "ids could clash" in convert(box, second, status=1).stderr


def test_a_live_session_is_replaced_as_it_grows(box):
    box.start_daemon()
    box.profctl("start", "live")
    for steps in (3, 4):
        box.script(EVERYTHING, steps)
        convert(box, "live")
    assert ask_duckdb(box, "SELECT count(*) FROM steps") == [[(7,)]]


@pytest.mark.parametrize(
    "hosts", [["007", "12"], ["2026-01-02"], ["../é ü/%41=*", "NULL", None, "_x", "true"]]
)
def test_host_names_stay_text(box, hosts):
    box.record(EVERYTHING, 1)
    convert(box, *(collect(box, "s", index, host) for index, host in enumerate(hosts)))
    assert ask_duckdb(box, "SELECT host FROM steps") == unordered([[[host] for host in hosts]])
    assert {path.parents[2].name for path in box.folder.rglob("*.parquet")} == {"fleet"}


def test_an_imported_session_of_more_hosts_than_open_files(box):
    events = [{"ph": "X", "name": "work", "pid": pid, "ts": pid, "dur": 1} for pid in range(1, 201)]
    box.profctl("import", box.write(json.dumps(events), "trace.json"), "-o", "many.db")
    edit(box.folder / "many.db", ["UPDATE processes SET host = 'node' || pid"])
    limited = ("sh", "-c", 'ulimit -n 128 && exec "$@"', "sh", PYTHON, "-m", "profd.parquet")
    box.run(*limited, "many.db", "-o", "fleet")
    assert ask_duckdb(box, "SELECT count(*) FROM spans WHERE host = 'node' || pid") == [[(200,)]]


def test_an_unreadable_file_is_named_and_stops_it_unless_skipped(box, pair):
    (box.folder / "hosts/junk.db").write_text("not a session")
    assert "junk.db" in convert(box, "hosts", status=1).stderr
    assert not (box.folder / "fleet").exists()
    assert "junk.db" in convert(box, "hosts", "--skip-unreadable").stderr
    losses = "SELECT reason, session FROM losses WHERE reason NOT LIKE '%sample'"
    queries = ("SELECT count(*) FROM steps", losses)
    assert ask_duckdb(box, *queries) == [[(50,)], [("unreadable", "hosts/junk.db")]]
    shutil.copy(pair[0], box.folder / "hosts/junk.db")
    convert(box, "hosts")
    assert ask_duckdb(box, *queries) == [[(50,)], []]


def test_an_earlier_copy_never_replaces_a_fuller_one(box, pair):
    early = shutil.copy(pair[0], box.folder / "early.db")
    edit(early, ["DELETE FROM steps"], ["UPDATE meta SET value = value - 1 WHERE key = 'last_ts'"])
    for sessions in ([early, pair[0]], [pair[0], early], [early]):
        convert(box, *sessions)
        assert ask_duckdb(box, "SELECT count(*) > 0 FROM steps") == [[(True,)]]


def test_a_session_that_fails_midway_leaves_its_earlier_files(box, pair):
    first, second = pair
    convert(box, first)
    before = published(box)
    edit(first, ["UPDATE chunks SET data = x'00' WHERE kind = (SELECT max(kind) FROM chunks)"])
    assert str(first) in convert(box, first, status=1).stderr
    assert published(box) == before
    assert "wrote 1 session," in convert(box, first, second, "--skip-unreadable").stderr
    assert before.items() < published(box).items()


def test_the_next_run_finishes_a_session_that_was_killed_while_it_moved_in(box, pair):
    first, second = pair
    killed = box.write("""
        import os, pathlib, sys, profd.parquet
        replace = pathlib.Path.replace
        pathlib.Path.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 9))
        profd.parquet.write(sys.argv[1], output="fleet")
    """)
    box.run(PYTHON, killed, first, status=-9)
    assert not list(box.folder.glob("fleet/sessions/*/*"))
    convert(box, second)
    assert ask_duckdb(box, "SELECT count(*) FROM steps") == [[(50,)]]


def test_losses_come_along_and_are_said(box):
    box.record("import profd; profd.counter('loss', 'no number'); profd.instant('tick')")
    said = [line for line in convert(box, "s").stderr.splitlines() if "bad_value" in line]
    assert len(said) == 1
    assert "s.db" in said[0]
    sql = "SELECT reason, events FROM losses WHERE reason NOT LIKE '%sample'"
    assert ask_duckdb(box, sql) == [[("bad_value", 1)]]


@pytest.mark.parametrize("way", ["_open_through_library", "_open_copy"])
def test_a_python_that_loads_no_extension_writes_the_same(box, pair, way):
    script = box.write("""
        import sys, profd.parquet
        from profd import _sql
        _sql._open_with_extension = {
            "_open_through_library": _sql._open_through_library, "_open_copy": lambda path: None
        }[sys.argv[1]]
        print(profd.parquet.write("hosts", output="fleet", offsets={"beta": "-2s"})["steps"])
    """)
    assert box.run(PYTHON, script, way).stdout == "50\n"
    assert ask_duckdb(box, *TOTALS) == ask_profctl(box, *TOTALS, flags=["--offset=beta=-2s"])


def test_memory_does_not_follow_the_sessions_size(box):
    measure = box.write(
        """
        import resource, sys, profd.parquet
        rows = profd.parquet.write(sys.argv[1], output="fleet")
        print(rows["spans"], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
        """,
        "measure.py",
    )
    spans = """
        import profd, sys
        for _ in range(int(sys.argv[1])):
            with profd.span("work", text="x" * 2000): pass
    """
    peaks = []
    for count in (40_000, 200_000):
        box.record(spans, count, session=f"s{count}", env={"PROFD_BLOCK": "1"})
        written, peak = map(int, box.run(PYTHON, measure, f"s{count}").stdout.split())
        assert written >= count
        peaks.append(peak)
    # The second has 320 MB more text.
    assert peaks[1] < peaks[0] + 80


def test_wrong_usage_and_a_folder_that_cannot_be_written(box, pair):
    assert "SESSION" in convert(box, status=2).stderr
    assert "node7=+1.5ms" in convert(box, "hosts", "--offset", "beta", status=2).stderr
    assert "soon" in convert(box, "hosts", "--offset", "beta=soon", status=2).stderr
    (box.folder / "fleet").write_text("mine")
    assert "cannot write to fleet" in convert(box, "hosts", status=1).stderr
    assert (box.folder / "fleet").read_text() == "mine"


def test_without_pyarrow_it_gives_the_remedy(box):
    done = box.run(PYTHON, "-S", "-m", "profd.parquet", "s", "-o", "fleet", status=1)
    assert "pip install 'profd[parquet]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_secrets_of_an_older_session_stay_behind(box):
    old = shutil.copy(HERE.parent / "data/format-1-secrets.db", box.folder / "old.db")
    edit(old, ["UPDATE processes SET command = 'train --token hunter2'"])
    convert(box, old)
    queries = ("command, name FROM processes", "message FROM errors", "args FROM spans")
    for rows in ask_duckdb(box, *(f"SELECT {query}" for query in queries)):
        assert "hunter2" not in repr(rows)
        assert "REDACTED" in repr(rows)


def test_a_flipped_bit_in_a_name_is_refused(box):
    box.record(EVERYTHING, "3")
    data = (box.folder / "sessions/s.db").read_bytes()
    (box.folder / "flipped.db").write_bytes(data.replace(b"inner", b"innes"))
    assert "damaged" in convert(box, "flipped.db", status=1).stderr
