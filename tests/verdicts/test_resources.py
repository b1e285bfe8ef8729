"""The doctor on threads, cores, memory and losses: each fault, and its healthy twin."""

import contextlib
import sqlite3

import pytest
from sessions import MS, SECOND, US, Session, moment, pick, shown_names, table

MIB = 1 << 20
STACK = "1234 - /app/loader.so\n"


def fetch_in_threads(job, is_pool=False):
    for _ in range(200):
        worker = job.begin("fetch").thread(STACK)
        job.wait(100 * US).end()
        (worker.wait_until(SECOND) if is_pool else worker.wait(50 * US)).finish()
    job.exit()


def test_threads_made_for_each_task_are_churn_and_a_pool_is_not(box, session):
    for rank in session.ranks(2):
        fetch_in_threads(rank)
    fetch_in_threads(session.process(job="pool"), is_pool=True)
    (finding,) = session.doctor()
    figures = pick([finding], "kind", "module", "births", "life_dur", "span", "processes")
    assert figures == [("thread_churn", "/app/loader.so", 200, 50 * US, "fetch", 2)]
    assert pick(finding["evidence"]["stack"], "frame") == ["loader.so+0x1234"]
    assert "thread birth" in shown_names(box, finding)
    assert session.doctor("--job", "pool") == []


@pytest.mark.parametrize(("workers", "threads"), [(2, 4), (1, 1)])
def test_a_team_in_every_worker_is_oversubscription(session, workers, threads):
    for _ in range(workers):
        worker = (
            session.process().wait(MS).sample("cpus allowed", 1).sample("cpu %", 100 // workers)
        )
        worker.sample("cpu wait %", 100 * threads - 100 // workers).wait_until(4 * SECOND)
    keys = ("kind", "cores", "processes", "busy_threads", "waiting_percent", "dur")
    for window, dur in (([], 4 * SECOND), (["--last", "2s"], 2 * SECOND)):
        found = session.doctor(*window)
        assert pick(found, *keys) == [("oversubscription", 1, 2, 8, 88, dur)] * (threads > 1)
        assert all(cost == pytest.approx(dur * 7 / 8) for cost in pick(found, "cost"))


def free_blocks(job, is_sick=True):
    for step in range(3):
        job.step(step).begin("make").alloc(step + 1, 1).wait(MS).end()
        for name in ("release", "clean up")[: 1 + is_sick]:
            job.begin(name).free(step + 1).wait(MS).end()
    if is_sick:
        job.begin("stray").free(9).wait(MS).end()
    job.exit()


def test_bad_frees_name_their_spans(session):
    free_blocks(session.process(job="sick"))
    free_blocks(session.process(job="well"), is_sick=False)
    found = session.doctor()
    assert pick(found, "kind") == ["bad_free"] * 2
    double, unknown = pick(found, "evidence")
    keys = ("kind", "count", "pool", "allocated_in", "first_freed_in", "freed_in")
    spans = ("make", "release", "clean up")
    assert pick([double], *keys) == [("double_free", 3, "heap", *spans)]
    assert pick([unknown], "kind", "count", "freed_in") == [("unknown_free", 1, "stray")]
    assert session.doctor("--job", "well") == []

    narrow = session.doctor("--from", moment(2 * MS), "--to", moment(2 * MS + 1))
    assert pick(narrow, *keys) == [("bad_free", 1, "heap", *spans)]
    # As in an outline, which keeps the errors but not the allocations.
    session.change("DELETE FROM chunks WHERE kind = 6")
    assert pick(session.doctor(), "count") == [3, 1]


def remember(job, cache_size):
    for step in range(90):
        job.step(step).begin("forward").alloc(1000, 8 * MIB).wait(MS).end()
        job.begin("remember").alloc(1 + step, MIB).wait(MS).end()
        if step >= cache_size:
            job.free(1 + step - cache_size)
        job.free(1000).wait(MS)
    job.step_end().exit()


def test_blocks_that_stay_are_growth_and_a_cache_that_fills_is_not(box):
    sick, well = Session(box, "sick"), Session(box, "well")
    remember(sick.process(), cache_size=90)
    remember(well.process(), cache_size=30)
    staying = [{"span": "remember", "blocks": 81, "bytes": 81 * MIB}]
    assert pick(sick.doctor(), "kind", "pool", "staying") == [("memory_growth", "heap", staying)]
    assert pick(sick.doctor(), "to_bytes", "from_bytes", "steps") == [(81 * MIB, 10 * MIB, 70)]
    assert well.doctor() == sick.doctor("--steps", "40..44") == []
    for words in (["--steps", "40..80"], [well]):
        assert pick(sick.doctor(*words), "kind") == ["memory_growth"]


@pytest.mark.parametrize("replaces", [False, True])
def test_blocks_that_replace_unseen_ones_are_no_growth(session, replaces):
    # A forked process has blocks that the session never saw.
    job = session.process(parent=session.process())
    for step in range(64):
        job.step(step).alloc(100 + step, MIB)
        (job.free(1 + step) if replaces else job).wait(MS)
    assert pick(session.doctor(), "kind") == ([] if replaces else ["memory_growth"])


@pytest.mark.parametrize("rise", [2 * MIB, 0])
def test_resident_memory_that_rises_is_growth(session, rise):
    job = session.process()
    for step in range(89):
        job.step(step).sample("memory bytes", 10 * MIB + step * rise).wait(25 * MS)
    expected = [("memory_growth", None, rise)] if rise else []
    assert pick(session.doctor(), "kind", "pool", "step_bytes") == expected


def test_no_findings_says_when_memory_could_not_be_judged(session):
    session.process().sample("memory bytes", MIB).train(range(12), work=500 * MS)
    assert "too brief" in session.text("doctor", "--steps", "3..5")
    assert "too brief" not in session.text("doctor")


def test_a_loss_comes_with_its_remedy_and_is_counted_by_top(session):
    session.process().wait(MS).lose("too_deep", 6).wait(MS)
    advice = "look for a begin without an end"
    assert pick(session.doctor(), "reason", "events", "advice") == [("too_deep", 6, advice)]
    assert pick(session.rows("top"), "lost") == [6]
    assert "6 events lost" in session.text("top")


def test_a_loss_of_one_process_is_not_taken_for_anothers(session):
    for rank, events in zip(session.ranks(2), (7, 0), strict=True):
        rank.lose("ring_full", events, 1).wait(MS)
    session.change("""
        UPDATE losses SET reason = 'no_space';
        UPDATE losses SET process_id = NULL, pid = NULL, events = 0 WHERE pid = 101""")

    def losses(*words):
        return {
            (each.get("rank"), each["events"]) for each in pick(session.doctor(*words), "evidence")
        }

    assert losses() == {(None, 0), (0, 7)}
    assert losses("--rank", 1) == {(None, 0)}


def test_the_views_work_in_a_session_and_in_a_plain_export(box, session):
    fetch_in_threads(session.process())
    free_blocks(session.process())
    session.process().step(7).begin("backward").wait(MS).kill(9)
    session.text("export", "-o", "plain.db")
    expected = {
        "SELECT function, births FROM thread_churn": [("loader.so+0x1234", 200)],
        "SELECT DISTINCT freed_in FROM bad_frees ORDER BY 1": [("clean up",), ("stray",)],
        "SELECT exit_signal, span, step FROM deaths": [(9, "backward", 7)],
    }
    with contextlib.closing(sqlite3.connect(box.folder / "plain.db")) as plain:
        for query, rows in expected.items():
            assert session.query(query) == plain.execute(query).fetchall() == rows


@pytest.mark.slow
def test_real_traces_have_no_faults_of_processes(box, traces):
    of_steps = (
        "slow_step",
        "input_bound",
        "gpu_idle",
        "exposed_communication",
        "straggler",
        "hang",
    )
    files = sorted(traces.glob("*.json*"))
    assert files
    for trace in files:
        path = f"./{trace.name}.db"
        box.profctl("import", trace, "-o", path)
        found = [each for each in table(box, "doctor", path) if each["kind"] not in of_steps]
        skipped = box.column("SELECT DISTINCT reason FROM losses", path)
        assert sorted(pick(found, "reason")) == sorted(skipped), trace
