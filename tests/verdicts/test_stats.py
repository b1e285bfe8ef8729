"""`stats` from the stored statistics, held to `stats --exact`. Only a session with over two million
spans is read that way."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from sessions import MINUTE, MS, SECOND, US, Session, moment

SHORTCUT = "from stored histograms"


def stats(box, *words):
    done = box.profctl("stats", "--format", "json", "--sort", "name", *words)
    return json.loads(done.stdout), done.stderr


def assert_close(rows, exact):
    assert len(rows) == len(exact) > 0
    for row, truth in zip(rows, exact, strict=True):
        for column, value in truth.items():
            near = pytest.approx(value, rel=0.07) if column in ("p50", "p99") else value
            assert row[column] == near, (column, row, truth)


def check(box, *words, is_fast=True):
    rows, messages = stats(box, *words)
    exact, exact_messages = stats(box, "--exact", *words)
    assert SHORTCUT not in exact_messages
    assert is_fast is None or (SHORTCUT in messages) == is_fast, messages
    assert_close(rows, exact)
    return {row["name"]: row for row in rows}


def work(job, pairs):
    """Leaves `root` open."""
    for index in range(10):
        job.span(f"rare {index}", US)
    with job.begin("root").times(pairs // 100):
        for number in range(100):
            job.begin("outer", "a").span("inner", 99 + number % 7 * number, category="b")
            job.wait(US).end()
    return job


def test_the_figures_are_the_same_live_saved_and_among_many(box):
    session = Session(box, is_stopped=False)
    ended, running = session.ranks(2)
    work(ended, 1_050_000).end().exit()
    work(running, 5000)
    live = check(box, session, "--to", moment(ended.now + MS))
    assert (live["inner"]["count"], live["root"]["count"]) == (1_055_000, 2)
    with closing(sqlite3.connect(box.folder / session.path)) as stock:
        assert dict(stock.execute("SELECT name, count FROM op_stats"))["inner"] == 1_055_000

    session.text("save", "-o", "copy.db")
    assert check(box, "copy.db")["root"]["count"] == 2
    assert check(box, "copy.db", "--rank", "0", "--category", "b").keys() == {"inner"}
    check(box, "copy.db", "--min-dur", "1us", is_fast=False)
    assert stats(box, "copy.db", "--rank", "1") == stats(box, "copy.db", "--rank", "1", "--exact")
    old = shutil.copy(box.source / "tests/data/format-1.db", box.folder)
    assert check(box, session, "copy.db", old)["inner"]["count"] >= 2_110_000

    # As after a writer started over.
    box.run("sqlite3", "copy.db", "UPDATE name_stats SET histogram = x'000101' WHERE count > 5000")
    check(box, "copy.db", is_fast=None)


@pytest.mark.slow
def test_spans_that_the_edges_cut_count_in_part(box, session):
    job = session.process()
    job.thread().begin("whole").wait(200 * SECOND).span("part", SECOND).wait_until(8 * MINUTE).end()
    for frame, minutes in (("first", 2), ("middle", 4), ("last", 2)):
        with job.begin(frame).times(1000 * minutes):
            for index in range(300):
                dur = (1 + index * index % 197) * US
                job.span("abc"[index % 3], dur).wait(200 * US - dur)
        job.end()
    assert check(box, session)["a"]["count"] == 800_000
    window = ("--from", "+10.0001s", "--to", "-10.0001s")
    cut = check(box, session, *window)
    assert cut["first"]["total"] == 109_999_900_000
    assert cut["whole"]["self"] == cut["whole"]["total"] - SECOND
    session.text("save", *window, "-o", "cut.db")
    assert_close(list(check(box, "cut.db").values()), list(cut.values()))
    check(box, session, "cut.db")
    check(box, session, "cut.db", "--from", "+5s", is_fast=None)


def test_an_outline_has_percentiles(box):
    whole, rolling = Session(box, "whole"), Session(box, "rolling", keep=SECOND)
    for session in (whole, rolling):
        work(session.process(), 1500).end().exit()
        session.process().wait(2 * MINUTE)
    assert rolling.query("SELECT count(*) FROM spans WHERE name = 'inner'") == [(0,)]
    rolling.text("save", "-o", "copy.db")
    for outline in (rolling, "copy.db"):
        rows, messages = stats(box, outline)
        assert "only the outline is left" in messages
        assert_close(rows, stats(box, whole)[0])
