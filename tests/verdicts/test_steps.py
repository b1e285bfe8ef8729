"""The doctor on what slows steps down: each fault, and its healthy twin."""

import json
import shlex

import pytest
from sessions import MS, SECOND, US, on_hosts, pick, shown_names, table

SAVE = 'save <"checkpoint">'


def checkpointing(session, *slow_steps):
    """With what is no fault: a slow first step, an open last one, an idle worker and a frame."""
    job = session.process().begin("main").wait(MS)
    worker = job.thread()
    for step in range(20):
        job.step(step).span("forward", 10 * MS if step else SECOND)
        job.span(SAVE, SECOND * (step in slow_steps))
        worker.span("wait for work", job.now - worker.now)
    worker.begin("wait for work")
    job.wait(1200 * MS).end().exit()


def test_slow_steps_with_one_cause_are_one_finding(box, session):
    checkpointing(session, 7, 14)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "span", "cost") == [("slow_step", SAVE, 2 * SECOND)]
    assert pick(finding["evidence"]["steps"], "step") == [7, 14]
    assert pick(finding["evidence"]["grown"], "span", "more_dur")[0] == (SAVE, SECOND)
    assert SAVE in shown_names(box, finding)
    assert pick(session.doctor("--steps", "10..18"), "step") == [14]
    assert session.doctor("--steps", "8..11") == []


def test_warm_up_an_open_last_step_an_idle_worker_and_a_frame_are_no_faults(session):
    checkpointing(session)
    assert session.doctor() == []


def save_on_rank_0(ranks, between_steps=False):
    """It saves for 400 ms after every tenth all-reduce, and the others wait in their next."""
    for number, rank in enumerate(ranks):
        for step in range(200):
            waits = number > 0 and step % 10 == 6
            rank.train([step], forward=20 * MS, all_reduce=200 * US + 400 * MS * waits)
            if number == 0 and step % 10 == 5:
                (rank.step_end() if between_steps else rank).span("save", 400 * MS)
        rank.step_end().exit()


def test_ranks_that_wait_in_their_next_step_are_not_blamed_or_counted_again(box, session):
    hosts, ranks = on_hosts(box, 3)
    save_on_rank_0(ranks)
    save_on_rank_0(session.ranks(3))
    for found in (session.doctor(), table(box, "doctor", *hosts, "--offset", f"{hosts[0]}=300s")):
        figures = pick(found, "rank", "span", "slow_processes", "cost", kind="slow_step")
        assert figures == [(0, "save", 3, 18 * 400 * MS)]
        assert "waited" not in pick(found, "summary", kind="slow_step")[0]


@pytest.mark.parametrize(("between_steps", "words"), [(True, []), (False, ["--rank", 1])])
def test_growth_in_a_collective_is_called_waiting(session, between_steps, words):
    save_on_rank_0(session.ranks(3), between_steps)
    (finding,) = (each for each in session.doctor(*words) if each["kind"] == "slow_step")
    assert "'all_reduce', where it waited for other ranks" in finding["summary"]
    assert "less often" not in json.dumps(finding)


def test_a_slow_step_is_found_in_a_narrow_window_and_in_the_one_that_is_printed(session):
    save_on_rank_0(session.ranks(3))
    (command,) = pick(session.doctor("--steps", "40..49"), "command", kind="slow_step")
    words = shlex.split(command)
    printed = words[words.index("--from") :][:4]
    for window in (printed, ["--steps", "44..46"], ["--steps", "45..45", "--rank", 0]):
        found = pick(session.doctor(*window), "step", "typical_dur", "grown", kind="slow_step")
        assert [figures[:2] for figures in found] == [(45, 20_200 * US)]
        assert pick(found[0][2], "span", "more_dur") == [("save", 400 * MS)]
    assert session.doctor("--steps", "41..43") == []


def loading(session, name, wait, ends_steps=False):
    job = session.process()
    loader = job.thread()
    for step in range(15):
        job.span(name, wait).train([step], batch=10 * MS)
        loader.span("load batch", job.now - loader.now)
        if ends_steps:
            job.step_end()
    job.exit()


@pytest.mark.parametrize(
    ("name", "ends_steps", "percent"),
    [("wait for batch", False, 80), ("data", True, 78.8), ("## nextBatch ##", False, 80)],
)
def test_a_slow_loader_is_found_in_steps_and_between_them(box, session, name, ends_steps, percent):
    loading(session, name, 40 * MS, ends_steps)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "span", "percent") == [("input_bound", name, percent)]
    assert name in shown_names(box, finding)


def test_a_loader_that_keeps_ahead_is_no_fault(session):
    loading(session, "wait for batch", 100 * US)
    assert session.doctor() == []


def meeting(ranks, style, late_rank):
    """In each step, `late_rank(step)` comes 60 ms after the others."""
    for number, rank in enumerate(ranks):
        rank.begin("main").wait(MS)
        for step in range(18):
            delay = 60 * MS * (number == late_rank(step))
            (rank if style == "stepless" else rank.step(step)).span("forward", 5 * MS)
            identity = {} if style == "bare" else {"group": "world", "seq": step}
            rank.span("augment", delay)
            rank.span("all_reduce" if style == "bare" else "exchange", 61 * MS - delay, **identity)
        rank.end().exit()


@pytest.mark.parametrize("style", ["numbered", "bare", "stepless"])
def test_the_rank_that_the_others_wait_for_is_named(session, style):
    meeting(session.ranks(3), style, lambda _: 1)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "rank", "delay_dur") == [("straggler", 1, 60 * MS)]
    assert style == "stepless" or "'augment'" in finding["summary"]
    assert session.query("SELECT DISTINCT last_rank FROM collective_waits") == [(1,)]


def test_a_straggler_is_found_across_sessions_whose_clocks_differ(box):
    hosts, ranks = on_hosts(box, 3)
    meeting(ranks, "numbered", lambda _: 1)
    found = table(box, "doctor", *hosts, "--offset", f"{hosts[1]}=-30s")
    assert pick(found, "rank", "delay_dur", kind="straggler") == [(1, 60 * MS)]


def test_a_session_that_is_skipped_hides_no_finding_of_the_others(box):
    hosts, ranks = on_hosts(box, 3)
    meeting(ranks, "numbered", lambda _: 1)
    found = table(box, "doctor", *hosts, box.write("junk", "bad.db"), "--skip-unreadable")
    assert pick(found, "rank", kind="straggler") == [1]


def test_ranks_that_take_turns_at_being_late_are_no_fault(session):
    meeting(session.ranks(3), "numbered", lambda step: step % 3)
    assert session.query("SELECT count(*) FROM collective_waits") == [(54,)]
    assert session.doctor() == []
