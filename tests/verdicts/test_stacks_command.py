"""`profctl stacks` on sessions with made-up samples and dumps: which it shows, in what order."""

import csv
import io
import json
import random
import re
from pathlib import Path

import pytest
from sessions import MS, SECOND, moment, on_hosts, pick, table

TRAIN = "train train.py:10"
REDUCE = "all_reduce comm.py:5"
LOAD = "load data.py:7"
GONE = "thread x86_64 1000 0+1234\nwords\nfile abcd /gone/libwait.so\n"
EVERY_DUMP = "SELECT pid, waited FROM stack_dumps"


def functions(row):
    return [frame["function"] for frame in row["frames"]]


def blocked(thread, *frames, **details):
    return thread.stack_is(*frames, state="blocked", call="futex", **details)


def dumped(thread, *frames, waited=None):
    native = GONE + (f"waited {waited:x}\n" if waited else "")
    return blocked(thread, *frames, is_dump=True, native=native)


def left(thread, ago):
    return thread.stack_is(state="state_unknown", is_dump=True, native=f"left {ago:x}\n")


def at(session, time):
    return session.rows("stacks", "--at", moment(time), "--all-threads")


def hang(ranks, odd):
    for number, rank in enumerate(ranks):
        blocked(rank, TRAIN, LOAD if number == odd else REDUCE).wait(20 * SECOND)


def test_ranks_with_equal_stacks_are_shown_once_and_the_odd_one_first(session):
    ranks = session.ranks(5)
    blocked(ranks[0].thread(), "heartbeat beat.py:1")
    blocked(session.process(parent=ranks[0], rank=0), "worker data.py:1")
    hang(ranks, odd=2)
    text = session.text("stacks")
    headings = [line.split(", ")[0] for line in text.splitlines() if line[:1] not in ("", " ")]
    assert headings == ["rank 2 (1 of 5)", "ranks 0-1,3-4 (4 of 5)", "rank 0", "rank 0"]
    assert text.count("all_reduce (comm.py:5)") == 1
    assert text.index("load (data.py:7)") < text.index("all_reduce") < text.index("worker")
    assert "blocked in futex, in every sample for 20" in text
    assert pick(session.rows("stacks"), "rank", "group")[:3] == [(2, 0), (0, 1), (1, 1)]


# Where each rank has been, and for how many milliseconds. A leading "-" means blocked.
@pytest.mark.parametrize(
    ("places", "odd"),
    [
        ("f:5:50 f:6:50 -g:8:50 f:7:50", [2]),
        ("f:5:50 g:6:50 -h:8:50 i:7:90", [2]),
        ("f:5:50 -g:6:50 h:8:900 -i:7:50", [2]),
        ("f:5:50 -g:6:50 h:8:1500 i:7:50", [2]),
        ("f:5:50 f:6:50 -f:8:300 f:7:50", [2]),
        ("f:5:50 g:6:50 -h:8:1500 i:7:50 -h:8:1400", [2, 4]),
        ("-f:5:3000 -f:5:900 g:8:50 -f:5:3000", [2]),
        ("-f:5:950 -f:5:1050 -g:8:1100 -f:5:1050", [2]),
    ],
)
def test_the_odd_rank_is_first_wherever_the_healthy_ones_are(session, places, odd):
    for rank, place in zip(session.ranks(len(places.split())), places.split(), strict=True):
        name, line, dur = place.split(":")
        rank.stack_is(TRAIN).wait(5 * SECOND - int(dur) * MS)
        state = "blocked" if name[0] == "-" else "on_cpu"
        rank.stack_is(TRAIN, f"{name[-1]} model.py:{line}", state=state).wait(int(dur) * MS + MS)
    assert pick(at(session, 5 * SECOND), "rank")[: len(odd)] == odd


@pytest.mark.parametrize(
    ("reason", "gap"), [("torn_sample", 50 * MS), ("missed_sample", 100 * SECOND)]
)
def test_a_rank_whose_samples_were_lost_is_shown_as_it_was_last_seen(box, session, reason, gap):
    ranks = session.ranks(3)
    ranks[1].thread().runs(500 * MS, "ended helper.py:1")
    ranks[1].thread().runs(SECOND, LOAD).wait(gap).runs(SECOND, LOAD)
    ranks[1].runs(SECOND, TRAIN).lose(reason, 2, dur=gap)
    ranks[1].runs(SECOND, REDUCE)
    for rank in ranks[0], ranks[2]:
        rank.runs(2 * SECOND + gap, TRAIN)
    rows = [row for row in at(session, SECOND + gap // 2 - 1) if row["rank"] == 1]
    assert [(functions(row), row["age"]) for row in rows] == [
        (["train"], gap // 2),
        (["load"], gap // 2),
    ]
    done = box.profctl("stacks", session, "--at", moment(SECOND + gap // 2))
    assert "ranks 0,2 (2 of 3)" in done.stdout and done.stdout.count("last seen") == 2
    assert done.stdout.startswith("rank 1 (1 of 3)")
    assert "samples are missing" in done.stderr and " ns" not in done.stderr
    assert "inside a span" not in done.stderr


def test_a_process_whose_interpreter_has_finished_shows_its_last_stack(box, session):
    job = session.process()
    job.thread().runs(SECOND, LOAD)
    job.runs(SECOND, TRAIN).wait(30 * SECOND).exit()
    assert [(functions(row), row["age"]) for row in at(session, 4 * SECOND - 1)] == [
        (["train"], 3 * SECOND)
    ]
    assert "no Python frames" in box.profctl("stacks", session, "--at", moment(4 * SECOND)).stderr
    later = box.profctl("stacks", session, "--at", moment(20 * SECOND))
    assert later.stdout == "" and "until that finishes" in later.stderr
    assert "no thread is inside a span" in later.stderr


def test_a_worker_is_shown_without_its_parents_frames(session):
    start = "BaseProcess._bootstrap /usr/lib/python3.12/multiprocessing/process.py:314"
    session.process().stack_is(TRAIN, start, LOAD).wait(SECOND)
    assert functions(session.rows("stacks")[0]) == ["BaseProcess._bootstrap", "load"]


def test_an_export_of_many_sessions_is_refused_in_plain_words(box):
    hosts, ranks = on_hosts(box, 2)
    hang(ranks, odd=1)
    box.profctl("export", *hosts, "-o", "all.db")
    assert "exported from" in box.profctl("stacks", "./all.db", status=1).stderr


def test_a_rank_is_not_odd_for_having_no_dump(session):
    ranks = session.ranks(5)
    for number, rank in enumerate(ranks):
        blocked(rank, TRAIN, LOAD if number < 2 else REDUCE).wait(2 * SECOND)
        if number != 4:
            dumped(rank, TRAIN, LOAD if number < 2 else REDUCE, waited=SECOND)
        rank.wait(SECOND)
    assert pick(session.rows("stacks"), "rank") == [0, 1, 2, 3, 4]


def test_hosts_are_grouped_together_and_a_foreign_file_is_named(box):
    hosts, ranks = on_hosts(box, 3)
    for rank in ranks:
        frames = TRAIN, LOAD if rank is ranks[1] else REDUCE
        dumped(blocked(rank, *frames).wait(SECOND), *frames, waited=SECOND).wait(99 * SECOND)
    for words in (), ("--at", moment(90 * SECOND)):
        rows = table(box, "stacks", *hosts, *words)
        assert pick(rows, "host", "group") == [("node1", 0), ("node0", 1), ("node2", 1)]
        assert functions(rows[0]) == [
            "train",
            "load",
            "[C frames are missing: /gone/libwait.so is not on this host as it was]",
            "0x1234",
        ]
    assert "pid 100 (job) on node1" in box.profctl("stacks", *hosts).stdout


def test_a_past_moment_has_its_own_samples_with_the_gil_and_the_spans(session):
    job = session.process()
    other = job.thread()
    job.begin("step").runs(SECOND, TRAIN, holds_gil=True).end().runs(SECOND, TRAIN, LOAD)
    other.runs(SECOND, "log log.py:3", state="waiting_for_gil", gil_holder=job.tid)
    assert pick(at(session, SECOND - 1), "name", "state", "holds_gil", "gil_holder") == [
        ("step", "on_cpu", True, None),
        ("", "waiting_for_gil", False, job.tid),
    ]
    text = session.text("stacks", "--at", moment(SECOND - 1))
    assert f"thread {job.tid} holds it" in text and "holds the GIL" in text
    assert [functions(row) for row in at(session, SECOND)] == [["train", "load"]]


def test_a_dump_stands_for_its_wait_and_for_no_other_time(session):
    job = session.process().wait(10 * SECOND)
    left(dumped(job, waited=2 * SECOND).wait(20 * SECOND), ago=250 * MS).wait(10 * SECOND)
    dumped(job).wait(10 * SECOND)
    seen = {
        time: pick(at(session, time * 100 * MS), "state_dur", "age")
        for time in (79, 81, 200, 301, 399, 405, 415)
    }
    assert seen == {
        79: [],
        81: [(100 * MS, 0)],
        200: [(12 * SECOND, 0)],
        301: [],
        399: [],
        405: [(0, 500 * MS)],
        415: [],
    }
    assert session.query("SELECT waited, state FROM stack_dumps") == [
        (2 * SECOND, "blocked"),
        (None, "blocked"),
    ]


def test_a_saved_window_has_the_dumps_of_the_waits_that_reach_into_it(box, session):
    earlier, later, over, ending, cut = (session.process().wait(SECOND) for _ in range(5))
    dumped(earlier, waited=SECOND).wait(40 * SECOND)
    dumped(later.wait(29 * SECOND), waited=15 * SECOND)
    left(dumped(over, waited=SECOND).wait(5 * SECOND), ago=0).wait(30 * SECOND)
    left(dumped(ending, waited=SECOND).wait(20 * SECOND), ago=3 * SECOND).wait(10 * SECOND)
    dumped(cut, waited=SECOND).wait(SECOND).lose("ring_full", 3, dur=SECOND).wait(30 * SECOND)
    window = "--from", moment(10 * SECOND), "--to", moment(20 * SECOND)
    box.profctl("save", session, *window, "-o", "part.db")
    for time in 12 * SECOND, 16 * SECOND, 19 * SECOND:
        words = "--at", moment(time), "--all-threads", "--format", "json"
        assert json.loads(box.profctl("stacks", "./part.db", *words).stdout) == at(session, time)
    kept = box.column("SELECT pid FROM stack_dumps ORDER BY pid", "./part.db")
    assert kept == [earlier.pid, later.pid, ending.pid]


def test_an_exception_as_format_1_has_it_is_an_uncaught_one(session):
    job = session.process().runs(SECOND, TRAIN)
    job.error("KeyError: 1", exception="KeyError", traceback='  File "a.py", line 1, in f\n').exit(
        1
    )
    assert session.query("SELECT count(*) FROM uncaught_errors") == [(1,)]
    assert "nothing caught" in session.text("stacks")


def test_a_dump_is_not_believed_against_a_sample_or_across_a_hole(session):
    python, plain = session.process(), session.process()
    dumped(blocked(python, TRAIN).wait(SECOND), TRAIN, waited=SECOND).wait(SECOND)
    python.runs(20 * SECOND, TRAIN, LOAD)
    dumped(plain.wait(SECOND), waited=SECOND).wait(4 * SECOND).lose("ring_full", 3, dur=SECOND)
    assert pick(at(session, 4 * SECOND), "pid") == [python.pid, plain.pid]
    assert [functions(row) for row in at(session, 9 * SECOND)] == [["train", "load"]]


def test_a_dead_process_shows_its_last_samples_and_its_exception(session):
    killed, raising, alive = session.ranks(3)
    killed.runs(SECOND, TRAIN).runs(SECOND, LOAD).wait(500 * MS).kill(11)
    raising.wait(SECOND).raises("ValueError", "bad\x1b[2J batch").exit(1)
    blocked(alive, REDUCE).wait(60 * SECOND)
    first, second, third = session.text("stacks").split("\n\n")[:3]
    assert "killed by signal 11" in first and "last seen 500 ms earlier" in first
    assert "load (data.py:7)" in first and "train" not in first
    assert "exited with status 1" in second and "main.py\n    ValueError: bad" in second
    assert "\x1b" not in second and "all_reduce" in third


def test_names_stay_text_in_every_format(session):
    session.process().runs(SECOND, '=f\x1b[2J" a\x07b.py:1').stack_is('=f\x1b[2J" a\x07b.py:1')
    session.processes[0].wait(SECOND)
    assert not {"\x1b", "\x07"} & set(session.text("stacks"))
    frame = {"kind": "python", "function": '=f\x1b[2J"', "module": None, "file": "a\x07b.py"}
    assert session.rows("stacks")[0]["frames"] == [frame | {"line": 1}]
    (row,) = csv.DictReader(io.StringIO(session.text("stacks", "--format", "csv")))
    assert json.loads(row["frames"]) == [frame | {"line": 1}]


def test_garbage_in_a_dump_does_no_harm(session):
    job = session.process().wait(MS)
    texts = "thread", "thread x86_64", "thread vax 1 0+1\nfile", GONE + "entries 5 1 ffffffffff"
    texts += (GONE.replace("words", "words ffffffffffff:1 0:7fff+1 :"), GONE + "waited -1\n")
    texts += (GONE.replace("/gone/libwait.so", "/"), GONE.replace("/gone/libwait.so", __file__))
    for text in texts:
        blocked(job.thread(), TRAIN, is_dump=True, native=text)
    job.wait(MS)
    assert [functions(row)[0] for row in session.rows("stacks")] == ["train"] * len(texts)
    assert len(session.query("SELECT stack FROM stack_dumps WHERE stack GLOB 'train*'")) == len(
        texts
    )


def test_random_words_that_point_into_a_real_file_do_no_harm(box, session):
    path = Path(re.search(r"/\S*/libc[.-]\S*", Path("/proc/self/maps").read_text())[0])
    headers = box.run("readelf", "--notes", "--segments", "--wide", path).stdout
    identity = re.search(r"Build ID: (\w+)", headers)[1]
    start, size = (int(n, 16) for n in re.search(r"LOAD +(\S+) .* (\S+) R E", headers).groups())
    code = path.read_bytes()[start : start + size]
    after_calls = [start + call.end() for call in re.finditer(b"\xe8....", code, re.S)]
    choose = random.Random(1)

    def place():
        edges = 0, 0, 1, start, start + size, 2**48 - 1, 2**64 - 1
        offset = choose.choice(choose.choice((edges, range(start, start + size), after_calls)))
        return f"{choose.choice((0, 0, 0, 0, 0, 1, 2, 0x7FFF)):x}+{offset:x}"

    def word():
        value = place() if choose.random() < 0.8 else f"{8 * choose.randrange(64):x}"
        return f" {choose.choice((0,) * 30 + (1, 2**32 - 1)):x}:{value}"

    job = session.process()
    for _ in range(1000):
        machine = choose.choice(("x86_64",) * 4 + ("aarch64",))
        text = f"thread {machine} {choose.choice((0x1000, 0x1000, 0, 2**48 - 8)):x} {place()}\n"
        text += f"entries {choose.randrange(3)}\nwords{''.join(word() for _ in range(48))}\n"
        text += f"file {identity} {path}\nfile - \n"
        blocked(job.wait(MS), *[TRAIN] * choose.randrange(2), is_dump=True, native=text)
    job.wait(MS)
    stacks = [stack for (stack,) in session.query("SELECT stack FROM stack_dumps")]
    assert len(stacks) == 1000
    assert sum(stack.count("(libc") > 1 for stack in stacks) > 30


def test_a_dump_has_its_step(session):
    job = dumped(session.process().wait(MS)).wait(MS)
    for step in 7, 8:
        dumped(job.step(step).wait(MS)).wait(MS)
    assert session.query("SELECT step FROM stack_dumps ORDER BY ts") == [(None,), (7,), (8,)]
    assert session.query("SELECT count(stack) FROM stack_dumps WHERE step = 8") == [(1,)]


def test_an_earlier_exception_is_shown_for_many_hosts_too(box):
    hosts, ranks = on_hosts(box, 2)
    ranks[1].thread().wait(SECOND).raises("ValueError", "bad batch")
    hang(ranks, odd=1)
    assert "bad batch" in box.profctl("stacks", *hosts, "--at", moment(10 * SECOND)).stdout


def test_a_copy_reads_no_dumps_beyond_each_threads_nearest(box, session):
    ended, job = session.process(), session.process()
    dumped(ended.wait(SECOND), waited=SECOND).wait(SECOND).exit()
    for _ in range(40):  # a chunk holds a MiB
        text = f"{GONE}{job.wait(SECOND).now:060000}\nwaited {job.now:x}\n"
        blocked(job, is_dump=True, native=text)
    job.wait(10 * SECOND)
    session.change(
        "UPDATE chunks SET data = x'00' WHERE last_ts <"
        " (SELECT max(last_ts) FROM chunks WHERE kind = (SELECT max(kind) FROM chunks))"
    )
    assert "damaged" in box.profctl("query", "-s", session, EVERY_DUMP, status=1).stderr
    box.profctl("save", session, "--from", moment(45 * SECOND), "-o", "part.db")
    assert box.query(EVERY_DUMP, "./part.db") == [(job.pid, 40 * SECOND)]


def test_it_says_why_there_are_no_samples(box, session):
    session.process().span("work", SECOND)
    assert "only Python is sampled" in box.profctl("stacks", session).stderr
