"""No password or token is stored, and none leaves a session that an older release stored."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing

SECRET = "hunter2"
URL = f"https://ada:{SECRET}@example.org/data"
WORDS = [f"--api-key={SECRET}", "--token", f"a {SECRET}", "--max-tokens", "512", f"--data={URL}"]
REDACTED_URL = URL.replace(SECRET, "REDACTED")
REDACTED_WORDS = [
    *("--api-key=REDACTED", "--token", "REDACTED", "--max-tokens", "512"),
    f"--data={REDACTED_URL}",
]

# The release imported this as tests/data/format-1-secrets.db.
TRACE = [
    {"ph": "M", "pid": 1, "tid": 1, "name": "process_name", "args": {"name": f"t.py {WORDS[0]}"}},
    {
        "ph": "X",
        "pid": 1,
        "tid": 1,
        "ts": 1,
        "dur": 9,
        "name": "get",
        "args": {"from": URL, "n": 3},
    },
    {"ph": "i", "pid": 1, "tid": 1, "ts": 2, "name": "start", "args": {"argv": WORDS, "key": "a"}},
    {"ph": "i", "pid": 1, "tid": 1, "ts": 3, "name": "error", "cat": "profd.error"}
    | {"args": {"message": f"cannot reach {URL}", "args": json.dumps({"url": URL})}},
]


def everything_in(path):
    data = path.read_bytes()
    return gzip.decompress(data) if path.suffix == ".gz" else data


def assert_clean(box, name):
    data = everything_in(box.folder / name)
    assert SECRET.encode() not in data, name
    assert b"REDACTED" in data, name


def old_session(box):
    shutil.copy(box.source / "tests/data/format-1-secrets.db", box.folder / "old.db")
    with closing(sqlite3.connect(box.folder / "old.db")) as db, db:
        command = f"t.py {WORDS[0]} --token 'a {SECRET}' --max-tokens 512 {WORDS[-1]}"
        stored = (command, json.dumps(WORDS), json.dumps({"XLA_FLAGS": WORDS[0]}))
        db.execute("UPDATE processes SET command = ?, argv = ?, environment = ?", stored)
        db.execute("UPDATE processes SET uid = 0, pid = 1, properties = environment")
        facts = [("trigger", "error"), ("trigger_uid", 0), ("trigger_pid", 1)]
        db.executemany("INSERT INTO meta VALUES (?, ?)", [*facts, ("trigger_detail", URL)])
    return "old.db"


def test_the_job_sends_none(box):
    job = f"""
        import profd
        profd._native.name_process("worker {WORDS[0]}")
        profd._native.set_property("source", "{URL}")
        with profd.span("get", url="{URL}", key="kept"): pass
    """
    box.record(job, *WORDS, env={"XLA_FLAGS": f"--a=1 {WORDS[0]}"})
    assert_clean(box, "sessions/s.db")
    with closing(sqlite3.connect(box.folder / "sessions/s.db")) as db:
        argv, environment = db.execute("SELECT argv, environment FROM processes").fetchone()
    assert json.loads(argv)[2:] == REDACTED_WORDS
    assert json.loads(environment)["XLA_FLAGS"] == "--a=1 --api-key=REDACTED"
    assert box.args("spans", "name = 'get'") == [{"url": REDACTED_URL, "key": "kept"}]


def test_none_leaves_an_older_session(box):
    old = old_session(box)
    for name in ("x.json", "x.pftrace.gz", "x.db"):
        box.profctl("export", old, "-o", name)
        assert_clean(box, name)
        shutil.copy(box.folder / old, box.folder / "twin.db")
        box.profctl("export", old, "twin.db", "-o", f"both-{name}")
        assert_clean(box, f"both-{name}")
    for command, name in (("save", "saved.db"), ("report", "x.html")):
        box.profctl(command, old, "-o", name)
        assert_clean(box, name)
    for name in ("saved.db", "x.db"):
        assert json.loads(*box.column("SELECT argv FROM main.processes", name)) == REDACTED_WORDS
        started = box.column("SELECT args FROM instants", name)
        assert json.loads(*started) == {"argv": REDACTED_WORDS, "key": "a"}


def test_nor_the_last_of_a_long_series(box):
    names = box.profctl("export", old_session(box), "--split=200ns", "-o", "x.db").stdout.split()
    assert len(names) > 40
    assert_clean(box, names[-1])


def test_the_extension_shows_none(box):
    script = """
        import profd, sys
        for table in ("processes", "errors", "meta", "spans", "instants"):
            print(profd.connect(sys.argv[1]).execute(f"SELECT * FROM {table}").fetchall())
    """
    lines = box.script(script, old_session(box)).stdout.splitlines()
    assert [SECRET not in line and "REDACTED" in line for line in lines] == [True] * 5


def test_an_import_stores_none(box):
    box.profctl("import", box.write(json.dumps(TRACE), "t.json"), "-o", "new.db")
    assert_clean(box, "new.db")


def test_a_trigger_says_none(box):
    box.start_daemon("--config", box.folder / box.write("[triggers]\nafter = 10ms\n", "conf"))
    box.script(f"import profd; profd.flush(); profd.error('cannot reach {URL}'); profd.flush()")
    box.wait_until(lambda: list(box.folder.glob("sessions/trigger-*.db")))
    assert_clean(box, next(box.folder.glob("sessions/trigger-*.db")))


def test_an_exceptions_message_is_stored_without(box):
    job = f"""
        import contextlib, profd
        with contextlib.suppress(OSError), profd.span("get"): raise OSError("no {URL}")
    """
    box.record(job)
    assert_clean(box, "sessions/s.db")


def test_no_table_shows_one_of_an_older_session(box):
    old = old_session(box)
    box.profctl("import", box.write(json.dumps(TRACE), "t.json"), "-o", "new.db")
    box.run("sqlite3", "new.db", "UPDATE processes SET command = 'other'")
    for words in (
        ("show",),
        ("doctor",),
        ("doctor", "new.db"),
        ("stacks", "--at", "+2us"),
        ("top",),
        ("diff", "new.db"),
        ("query", "SELECT * FROM processes, errors, meta"),
    ):
        shown = box.profctl(words[0], old, *words[1:], "--format=json").stdout
        assert SECRET not in shown
        assert "REDACTED" in shown
