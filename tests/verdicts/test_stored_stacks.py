"""Stack samples in the file and in SQL, on made-up times."""

from sessions import EPOCH, MINUTE, MS, PERIOD, SECOND, Session, moment, on_hosts, pick, table

MAIN = "<module> /job/train.py:9"
LOAD = "load /job/data.py:31"
LIBRARY = "read /env/lib/python3.12/site-packages/lib/io.py:7"
SHARES = "SELECT function, count(*), sum(dur) FROM stack_samples GROUP BY 1 ORDER BY 1"


def test_a_run_gives_a_row_for_each_sample(session):
    job = session.process()
    job.step(7).begin("input").runs(3 * PERIOD, MAIN, LOAD, LIBRARY, state="blocked", call="read")
    job.end().step(8).runs(PERIOD, MAIN, holds_gil=1)
    stack = "<module> (/job/train.py:9)\nload (/job/data.py:31)\n"
    stack += "read (/env/lib/python3.12/site-packages/lib/io.py:7)"
    main, load = ("<module>", "/job/train.py", 9), ("load", "/job/data.py", 31)
    assert session.query(
        f"SELECT (ts - {EPOCH}) / {PERIOD}, pid, tid, step, state, system_call, holds_gil,"
        " function, line, user_function, user_file, user_line, stack,"
        " (SELECT name FROM spans WHERE id = span_id) FROM stack_samples ORDER BY ts"
    ) == [
        (slot, 100, 100, 7, "blocked", "read", 0, "read", 7, *load, stack, "input")
        for slot in range(3)
    ] + [(3, 100, 100, 8, "on_cpu", None, 1, "<module>", 9, *main, stack.split("\n")[0], None)]


def test_conditions_and_windows_choose_the_same_rows(box, session):
    job = session.process()
    for step in range(6):
        job.step(step).wait(SECOND)
    job.wait_until(0).runs(6 * SECOND, MAIN)
    rows = session.query("SELECT ts, step FROM stack_samples")
    assert len(rows) == 120
    start, end = EPOCH + 1020 * MS, EPOCH + 3 * SECOND
    within = [row for row in rows if start <= row[0] < end]
    select = "SELECT ts, step FROM stack_samples"
    assert session.query(f"{select} WHERE ts >= {start} AND ts < {end}") == within
    assert session.query(f"{select}({start}, {end})") == within
    assert session.query(f"{select} WHERE step = 4") == rows[80:100]
    assert session.query(f"{select} WHERE step = 9") == []
    either = session.query(f"{select} WHERE step = 4 OR ts >= {EPOCH + 4500 * MS} ORDER BY ts")
    assert either == rows[80:]


def test_a_run_lasts_until_its_process_ends(session):
    session.process().stack_is(MAIN, LOAD).wait(2 * SECOND).kill(9)
    session.process().wait(5 * SECOND)
    assert session.query(SHARES) == [("load", 40, 2 * SECOND)]


def test_a_live_session_shows_the_run_that_goes_on(box):
    session = Session(box, is_stopped=False)
    session.process().stack_is(MAIN, LOAD).wait(2 * SECOND)
    assert session.query(SHARES) == [("load", 40, 2 * SECOND)]


def test_a_saved_window_keeps_its_functions(box, session):
    session.process().runs(SECOND, MAIN, "early /job/a.py:1").runs(SECOND, MAIN, LOAD)
    box.profctl("save", session, "--from", moment(1500 * MS), "-o", "part.db")
    assert box.column("SELECT DISTINCT function FROM stack_samples", "./part.db") == ["load"]
    assert box.column("SELECT name FROM names WHERE name GLOB 'early*'", "./part.db") == []


def test_a_thread_that_is_only_sampled_breaks_no_foreign_key(box, session):
    session.process().thread().runs(SECOND, MAIN)
    box.profctl("save", session, "-o", "part.db")
    for file in session.path, "part.db":
        assert box.run("sqlite3", file, "PRAGMA foreign_key_check").stdout == ""


def test_many_hosts_keep_their_own_functions(box):
    hosts, ranks = on_hosts(box, 3)
    for rank, job in enumerate(ranks):
        for earlier in range(rank):
            job.span(f"only on {rank} {earlier}")
        job.runs(SECOND, MAIN, f"work{rank} /job/w.py:{rank + 1}")
    assert all(host.path for host in hosts)
    assert box.query("SELECT DISTINCT rank, stack FROM stack_samples ORDER BY 1", "hosts/") == [
        (rank, f"<module> (/job/train.py:9)\nwork{rank} (/job/w.py:{rank + 1})")
        for rank in range(3)
    ]


def test_the_kept_session_of_format_2_has_its_samples_and_dumps(box):
    kept = box.source / "tests/data/format-2-stacks.db"
    assert box.query(
        "SELECT state, system_call, gil_holder, stack, count(*) FROM stack_samples"
        " GROUP BY 1, 2, 3, 4 ORDER BY 1",
        kept,
    ) == [
        ("blocked", "read", None, "<module> (/job/train.py:9)\nload (/job/data.py:31)", 3),
        ("on_cpu", None, None, "<module> (/job/train.py:10)", 1),
        ("waiting_for_gil", None, 100, "log (/job/log.py:3)", 2),
    ]
    [(waited, stack)] = box.query("SELECT waited, stack FROM stack_dumps", kept)
    assert waited == SECOND
    assert stack.startswith("<module> (/job/train.py:10)\n") and "0x1234 (libwait.so)" in stack


def test_only_the_users_code_is_the_users(session):
    others = [
        "/usr/lib/python3.11/queue.py",
        "/usr/lib/python3/dist-packages/a.py",
        "<frozen importlib._bootstrap>",
        "<string>",
        "/env/bin/torchrun",
        "/tmp/torchinductor_me/ab/c.py",
    ]
    own = ["train.py", "/home/me/bin/train.py", "<stdin>", "/srv/python3.py"]
    job = session.process()
    for file in others + own:
        job.runs(PERIOD, f"f {file}:1")
    assert session.query("SELECT user_file FROM stack_samples ORDER BY ts") == [
        (file,) for file in [None] * len(others) + own
    ]


def test_a_few_torn_samples_are_shown_and_are_no_finding(box):
    few, many = Session(box, "few"), Session(box, "many")
    few.process().lose("torn_sample", 2).wait(SECOND).lose("torn_sample", 3).wait(MINUTE)
    many.process().lose("missed_sample", 600, MINUTE)
    assert "missing (torn_sample): 5 stack samples" in box.profctl("stats", few).stderr
    assert few.query("SELECT events, dur FROM losses") == [(5, SECOND)]
    assert few.doctor() == []
    assert [finding["evidence"]["reason"] for finding in many.doctor()] == ["missed_sample"]


def test_a_short_window_and_its_copy_tell_a_few_lost_samples_from_all(box):
    window = "--from", moment(20 * SECOND), "--to", moment(25 * SECOND)
    for name, events, reasons in ("few", 50, []), ("all", 1200, ["missed_sample"]):
        session = Session(box, name)
        session.process().lose("missed_sample", events, MINUTE)
        box.profctl("save", session, *window, "-o", f"{name}-part.db")
        assert pick(session.doctor(*window), "reason") == reasons
        assert pick(table(box, "doctor", f"./{name}-part.db"), "reason") == reasons
    session.change("UPDATE losses SET events = NULL")
    assert pick(session.doctor(*window), "reason") == ["missed_sample"]
