"""The user's functions in `stats`, `top` and `report`, from made-up stack samples."""

import csv

from sessions import MINUTE, MS, SECOND, Session, moment, on_hosts, pick, report, table

PYTHON = "/env/lib/python3.12"
PACKAGES = f"{PYTHON}/site-packages"
MAIN = "<module> /job/train.py:9"
LOAD = "load /job/data.py:31"
GET = f"Queue.get {PYTHON}/queue.py:171", f"Condition.wait {PYTHON}/threading.py:355"
THREAD = (f"Thread.run {PYTHON}/threading.py:1012",)
WORKER = (
    f"BaseProcess._bootstrap {PYTHON}/multiprocessing/process.py:314",
    f"_worker_loop {PACKAGES}/torch/utils/data/_utils/worker.py:349",
)
LAYER = (
    f"Module._wrapped_call_impl {PACKAGES}/torch/nn/modules/module.py:1736",
    f"Linear.forward {PACKAGES}/torch/nn/modules/linear.py:125",
)
WAITING = {"state": "blocked", "call": "futex"}


def functions(session, *words):
    return session.rows("stats", "--by", "function", *words)


def work(job):
    """For ten seconds."""
    job.runs(SECOND, MAIN).runs(SECOND, MAIN, "load /job/data.py:30", state="waiting_for_gil")
    job.runs(5 * SECOND, MAIN, LOAD, *GET, **WAITING)
    return job.runs(3 * SECOND, MAIN, "net /job/model.py:5", *LAYER)


def test_a_librarys_time_counts_for_the_function_that_called_it(session):
    work(session.process())
    rows = functions(session)
    keys = ("function", "line", "share", "self", "total", "samples", "call", "system_call")
    assert pick(rows, *keys) == [
        ("load", 31, 0.6, 6 * SECOND, 6 * SECOND, 120, "Queue.get", "futex"),
        ("net", 5, 0.3, 3 * SECOND, 3 * SECOND, 60, "Linear.forward", None),
        ("<module>", 9, 0.1, SECOND, 10 * SECOND, 20, None, None),
    ]
    keys = ("file", "line_time", "on_cpu", "waiting_for_gil", "blocked")
    assert pick(rows, *keys)[0] == ("/job/data.py", 5 * SECOND, 0, SECOND, 5 * SECOND)
    assert pick(functions(session, "--sort", "total", "--limit", 1), "function") == ["<module>"]
    lines = session.text("stats", "--by", "function", "--format", "csv").splitlines()
    assert pick(csv.DictReader(lines), "function") == ["load", "net", "<module>"]


def test_a_program_without_spans_has_its_functions_by_default(box, session):
    work(session.process())
    title, _, first, *_ = session.text("stats").splitlines()
    assert title == "Functions, estimated from 200 stack samples"
    assert " ".join(first.split()) == (
        "load 60% 6.00 s 6.00 s 17% 83% /job/data.py:31 Queue.get (queue), futex"
    )
    done = box.profctl("stats", session, "--format", "json")
    assert done.stdout == "[]\n" and "--by function" in done.stderr


def test_spans_come_first_and_are_alone_in_data_and_under_their_filters(box, session):
    work(session.process().begin("epoch")).end()
    spans = session.text("stats", "--by", "span")
    assert spans.startswith("name ") and "load" not in spans
    assert session.text("stats").startswith(f"{spans}\nFunctions")
    assert session.text("stats", "--min-dur", "1ms") == spans
    assert pick(session.rows("stats"), "name") == ["epoch"]
    words = ("stats", session, "--by", "function", "--category", "test")
    assert "leave them out" in box.profctl(*words, status=2).stderr


def test_a_session_without_samples_says_so(box, session):
    session.process().span("work", SECOND)
    assert "Functions" not in session.text("stats")
    assert "no stack samples" in box.profctl("stats", session, "--by", "function").stderr


def test_recursion_counts_once(session):
    walk = "walk /job/tree.py:4"
    session.process().runs(SECOND, MAIN, walk, "visit /job/tree.py:9", walk, walk)
    assert pick(functions(session), "function", "self", "total") == [
        ("walk", SECOND, SECOND),
        ("<module>", 0, SECOND),
        ("visit", 0, SECOND),
    ]


def test_idle_threads_workers_and_launchers_do_not_count(box, session):
    launcher = session.process(job="7")
    agent = f"run {PACKAGES}/torch/distributed/run.py:9"
    job = session.process(launcher, rank=0, job="7").step(0)
    launcher.runs(10 * SECOND, agent, state="blocked", call="clock_nanosleep")
    for _ in range(4):
        job.thread().runs(10 * SECOND, *THREAD, *GET, **WAITING)
        worker = session.process(job, rank=0, job="7")
        worker.runs(9 * SECOND, MAIN, LOAD, *WORKER, *GET, **WAITING)
        worker.runs(250 * MS, MAIN, LOAD, *WORKER, "item /job/data.py:8", state="blocked")
    job.thread().runs(9 * SECOND, *THREAD, "beat /job/log.py:3", state="blocked", call="recvfrom")
    job.runs(9 * SECOND, MAIN, LOAD, *GET, **WAITING)
    assert pick(functions(session), "function", "share", "total", "idle", "line") == [
        ("load", 0.9, 9 * SECOND, 0, 31),
        ("item", 0.1, SECOND, 0, 8),
        ("beat", 0, 0, 9 * SECOND, 3),
        ("<module>", 0, 9 * SECOND, 0, None),
    ]
    assert "leave out 1.58 min of idle threads" in box.profctl("stats", session).stderr


def test_the_waits_of_a_thread_that_trains_count_though_it_is_not_the_main_one(session):
    job = session.process()
    trainer = job.thread().train(range(20), forward=50 * MS).wait_until(0)
    trainer.runs(SECOND, *THREAD, LOAD, *GET, **WAITING)
    job.runs(SECOND, f"_shutdown {PYTHON}/threading.py:1624", **WAITING)
    assert pick(functions(session), "function", "share") == [("load", 1)]


def test_an_installed_program_stands_in_for_the_users_code(session):
    start = "<module> /env/bin/tuner:8", f"main {PACKAGES}/tuner/cli.py:3"
    job = session.process()
    job.runs(3 * SECOND, *start, f"Net.forward {PACKAGES}/tuner/net.py:7", *LAYER)
    job.runs(SECOND, *start, *GET, **WAITING)
    assert pick(functions(session), "function", "share", "call", "is_users") == [
        ("Net.forward", 0.75, "Linear.forward", False),
        ("main", 0.25, "Queue.get", False),
    ]


def test_a_thread_that_blocks_with_the_gil_is_not_idle(session):
    job = session.process()
    hog = job.thread().runs(SECOND, *THREAD, "hog /job/c.py:2", state="blocked")
    hog.runs(3 * SECOND, *THREAD, "hog /job/c.py:2", state="blocked", holds_gil=True)
    job.wait(SECOND).runs(3 * SECOND, MAIN, state="waiting_for_gil")
    assert pick(functions(session), "function", "share", "blocked", "idle")[0] == (
        "hog",
        0.5,
        3 * SECOND,
        SECOND,
    )


def test_a_function_that_exec_made_is_named(session):
    job = session.process().runs(2 * SECOND, MAIN, "<module> <string>:3", "made <string>:2")
    job.runs(SECOND, LOAD, "<module> <string>:1")
    assert pick(functions(session), "call") == ["made", "<module>"]


def test_functions_sort_by_the_time_in_a_state(box, session):
    job = session.process().span("work", MS)
    job.thread().runs(SECOND, *THREAD, "idle /job/log.py:3", state="blocked")
    states = ("on_cpu", "waiting_for_cpu", "waiting_for_gil", "blocked")
    for state in states:
        job.runs(SECOND, f"{state} /job/train.py:1", state=state)
        job.runs(SECOND // 2, "share /job/train.py:1", state=state)
    firsts = {name: name for name in (*states, "idle", "share")}
    for column, first in (firsts | {"no_cpu": states[1], "no_gil": states[2]}).items():
        assert session.rows("stats", "--sort", column)[0]["function"] == first
    spans, table = session.text("stats", "--sort", "no_gil").split("Functions")
    assert "work" in spans and table.splitlines()[2].startswith("waiting_for_gil")
    refusal = box.profctl("stats", session, "--by", "span", "--sort", "idle", status=2)
    assert "--by function" in refusal.stderr


def test_a_librarys_own_thread_counts_while_it_works(session):
    session.process().thread().runs(SECOND, *THREAD, f"dumps {PYTHON}/json/__init__.py:2")
    assert pick(functions(session), "function", "self") == [("dumps", SECOND)]


def test_one_call_that_has_nearly_all_the_time_is_opened(session):
    train = MAIN, f"Trainer.train {PACKAGES}/tuner/trainer.py:2"
    session.process().runs(3 * SECOND, *train, *LAYER).runs(SECOND, *train, *GET, **WAITING)
    own, inner = session.text("stats").split("Innermost functions")
    assert "Trainer.train (tuner)" in own and "torch/nn/modules/linear.py:125" in inner
    rows = session.rows("stats", "--by", "innermost", "--limit", 2)
    assert pick(rows, "function", "share") == [("Linear.forward", 0.75), ("Condition.wait", 0.25)]


def test_windows_ranks_and_many_sessions(box):
    hosts, ranks = on_hosts(box, 2)
    work(ranks[0])
    ranks[1].runs(10 * SECOND, MAIN, LOAD)
    window = ("--from", moment(6 * SECOND), "--to", moment(9 * SECOND))

    def times(*words):
        return pick(table(box, "stats", *hosts, "--by", "function", *words), "function", "self")

    assert times()[0] == ("load", 16 * SECOND)
    assert times(*window)[:2] == [("load", 4 * SECOND), ("net", 2 * SECOND)]
    assert times(*window, "--rank", 0)[:2] == [("net", 2 * SECOND), ("load", SECOND)]


def test_the_outline_keeps_the_shares(box):
    session = Session(box, keep=MINUTE)
    job = session.process()
    for _ in range(50):
        job.stack_is(MAIN, LOAD, *GET, **WAITING).wait(300 * MS).stack_is(MAIN).wait(100 * MS)
    job.stack_is(state="not_sampled").wait(5 * MINUTE)
    assert pick(functions(session), "function", "self") == [
        ("load", 15 * SECOND),
        ("<module>", 5 * SECOND),
    ]
    assert "samples are spread evenly" in box.profctl("stats", session).stderr


def test_top_shows_where_each_process_is(session):
    first, second, crashed, ended = session.ranks(4)
    helper = first.thread()
    work(first).stack_is(MAIN, LOAD, state="blocked", call="read").wait(10 * SECOND)
    helper.wait(15 * SECOND).stack_is(*THREAD, "beat /job/log.py:3").wait(5 * SECOND)
    second.stack_is(MAIN, "net /job/model.py:5", *LAYER).wait(20 * SECOND)
    crashed.stack_is(MAIN, "fault /job/model.py:66").wait(SECOND).kill(11)
    ended.stack_is(MAIN).wait(19 * SECOND).exit()
    assert pick(session.rows("top"), "function", "file", "line", "thread_state", "system_call") == [
        ("load", "/job/data.py", 31, "blocked", "read"),
        ("net", "/job/model.py", 5, "on_cpu", None),
        ("fault", "/job/model.py", 66, "on_cpu", None),
        (None,) * 5,
    ]
    processes, busiest = session.text("top").split("functions (estimated)")
    assert "load (/job/data.py:31), blocked in read" in processes
    assert "job/model.py:5" in busiest.splitlines()[1]
    assert pick(session.rows("top", "--rank", 0, "--to", moment(9 * SECOND)), "function") == ["net"]


def test_the_report_has_the_same_functions_and_their_paths(box, session):
    work(session.process())
    data = report(box, session)["functions"]
    rows = functions(session)
    assert pick(data["rows"], "name", "self", "total") == pick(rows, "function", "self", "total")
    names = {0: None} | {node[0]: node[2].split()[0] for node in data["paths"]}
    assert [
        (names[id], names[parent], time // SECOND) for id, parent, _, time, _ in data["paths"]
    ] == [
        ("<module>", None, 10),
        ("load", "<module>", 6),
        ("Queue.get", "load", 5),
        ("Condition.wait", "Queue.get", 5),
        ("net", "<module>", 3),
        ("Linear.forward", "net", 3),
    ]


def test_a_garbage_collection_counts_for_the_function_that_set_it_off(box, session):
    job = session.process().runs(SECOND, MAIN, LOAD, *LAYER)
    job.runs(3 * SECOND, MAIN, LOAD, *LAYER, "(garbage collection)")
    assert pick(functions(session), "function", "line", "self", "call")[0] == (
        "load",
        31,
        4 * SECOND,
        "(garbage collection)",
    )
    assert "(garbage collection)\n" in session.text("stats", "--by", "function")
    paths = report(box, session)["functions"]["paths"]
    assert paths[-1][2:4] == ["(garbage collection)", 3 * SECOND]


def test_a_function_has_one_row_and_its_own_name_also_where_it_is_a_generator(session):
    session.process().runs(SECOND, LOAD).runs(2 * SECOND, "load* /job/data.py:31")
    assert pick(functions(session), "function", "file", "self") == [
        ("load", "/job/data.py", 3 * SECOND)
    ]


def test_names_stay_text_in_the_terminal(session):
    name, file = "f\x1b[2J", "/job/\x1b]0;x\x07.py"
    session.process().stack_is(f"{name} {file}:1", state="blocked", call="\x1bc").wait(SECOND)
    for command in ("stats", "top"):
        text = session.text(command)
        assert "[2J" in text and "\x1b" not in text and "\x07" not in text
    assert pick(functions(session), "function", "file") == [(name, file)]


def test_the_report_of_many_long_functions_stays_small(box, session):
    job = session.process()
    for stack in range(1, 11):
        job.runs(stack * SECOND, *(f"f{stack}.{n}{'<' * 200} /{'<' * 200}:1" for n in range(100)))
    data = report(box, session)["functions"]
    assert (data["count"], len(data["rows"]), len(data["paths"])) == (1000, 80, 800)
    assert data["pruned"] and (box.folder / "report.html").stat().st_size < 250_000
