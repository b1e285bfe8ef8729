"""What has one definition, whichever command shows it, and the views that hold such definitions."""

import re
from pathlib import Path

import pytest
from sessions import EPOCH, MS, SECOND, on_hosts, pick, report, table

SOURCE = Path(__file__).parents[2]


@pytest.mark.parametrize(("steps", "warm_up"), [(1, 0), (2, 1), (19, 1), (20, 2), (400, 20)])
def test_warm_up_is_a_tenth_of_the_whole_steps(box, session, steps, warm_up):
    session.process().train(range(steps + 1), work=MS)
    assert session.query("SELECT count(*), sum(warmup) FROM step_times") == [(steps, warm_up)]
    assert pick(session.rows("diff", session), "a_count", kind="step") == [steps - warm_up]
    assert report(box, session)["steps"]["count"] == steps - warm_up


def test_the_median_of_an_even_number_is_the_lower_middle(box, session):
    job = session.process()
    for step, dur in enumerate((10, 10, 10, 10, 12, 12, 900)):
        job.train([step], work=dur * MS)
    job.step(7).begin("work").wait(30 * SECOND)
    found = session.doctor()
    assert pick(found, "typical_dur", kind="slow_step") == [10 * MS]
    assert pick(found, "usual_dur", kind="hang") == [10 * MS]
    assert report(box, session)["steps"]["median"] == pytest.approx(10 * MS, rel=0.02)
    steady = session.rows("stats", "--exact", "--steps", "1..6")
    assert pick(steady, "count", "p50") == [(6, 10 * MS)]


def test_lost_events_leave_out_pauses_and_expiry_and_outlast_their_rows(box, session):
    job = session.process()
    for events in (7, 100, 200):
        job.lose("ring_full", events, MS).span("work", SECOND)
    session.change("""
        UPDATE losses SET reason = 'paused' WHERE events = 100;
        UPDATE losses SET reason = 'outline_only' WHERE events = 200;
        REPLACE INTO meta VALUES ('lost_and_expired', 30)""")
    assert pick(session.rows("top"), "lost") == [7]
    assert pick(table(box, "list", "--dir", "."), "lost") == [37]
    assert re.search(r"^lost: +37$", session.text("show"), re.M)
    assert "; 37 events lost" in session.text("top")
    assert "; 7 events lost" in session.text("top", "--to", "+2s")


@pytest.mark.parametrize("name", ["spans", "collectives"])
def test_a_table_that_is_given_a_window_ignores_the_commands(session, name):
    session.process().train(range(10), all_reduce=10 * MS)
    sql = f"SELECT step FROM {name}({EPOCH + 25 * MS}, {EPOCH + 45 * MS}) ORDER BY ts"
    assert pick(session.rows("query", "--last", "1ms", sql), "step") == [2, 3, 4]
    assert pick(session.rows("query", "--last", "1ms", f"SELECT step FROM {name}"), "step") == [9]


def test_every_view_is_documented_and_can_be_read(box):
    """The doctor's private views are temporary, and tests/unit/doctor_sql_test.c reads those."""
    hosts, ranks = on_hosts(box, 2)
    for rank in ranks:
        rank.load("/libc.so.6", "aa").kernel("gemm", MS).alloc(1, 1).free(1).free(1).error("bad")
        rank.train(range(9), all_reduce=MS).begin("all_reduce").wait(10 * SECOND).kill(9)
    manual = "".join(page.read_text() for page in SOURCE.glob("docs/*.md"))
    sql = "\n".join(file.read_text() for file in SOURCE.glob("client/analysis/sql/**/*.sql"))
    views = re.findall(r"(^--.*\n)?CREATE VIEW (\w+)", sql, re.M)
    assert views
    assert [view for comment, view in views if not comment or f"`{view}`" not in manual] == []
    for _, view in views:
        for sessions in (hosts[:1], hosts):
            box.profctl("query", *sessions, f"SELECT * FROM {view}")
